"""Write a dense model as an fp8 model folder in the compressed-tensors format."""

import argparse
import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from ._blocks import Block
from ._cast import cast
from ._dtypes import FP8_DTYPES, Array
from ._files import compressed_tensors
from ._files.container import NAMELESS_DTYPE, Shard, StoredTensor, draft_beside, write_shard
from ._files.conventions import is_weight_scale
from ._files.documents import JsonObject, blaming, read_object
from ._files.folders import INDEX_NAME, WEIGHTS_NAME, entry_file, read_shards
from ._files.hub import SIDE_FILES, model_folder
from ._files.schemes import CONFIG_NAME, MODELOPT_CONFIG_NAME, quantization_config
from ._files.weights import is_fp8, stored_scale
from ._pack import pack

# sentence-transformers' modules, and transformers' extra chat templates.
_SIDE_FOLDERS = ("[0-9]_*", "additional_chat_templates")
_WORST_LAYERS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("source", metavar="SOURCE", help="a dense model's folder, or its name on the hub")
    parser.add_argument("dest", metavar="DEST", help="the folder to create")
    parser.add_argument(
        "--dtype",
        metavar="TYPE",
        default=compressed_tensors.STANDARD_DTYPE,
        help="an fp8 type (default: %(default)s, the only one that vLLM and transformers read)",
    )
    parser.add_argument(
        "--block",
        metavar="channel|tensor|KxN",
        default="channel",
        help="the weights that share a scale; KxN is inputs by outputs (default: channel)",
    )
    parser.add_argument(
        "--skip", metavar="GLOB", action="append", default=[], help="modules to leave dense; may be repeated"
    )


def run(args: argparse.Namespace) -> None:
    """Quantize the model and print a report."""
    if args.dtype not in FP8_DTYPES:
        raise ValueError(f"--dtype is {args.dtype!r}; expected one of {', '.join(FP8_DTYPES)}")
    block, dest = _parse_block(args.block), Path(args.dest)
    _check_absent(dest)

    # Imported here, so that the other commands run without torch.
    from .torch._quantize_plan import plan_quantization

    source = model_folder(args.source, "SOURCE")
    config = read_object(source / CONFIG_NAME)
    shards = read_shards(entry_file(source))
    tensors = [tensor for shard in shards for tensor in shard.tensors.values()]
    _check_dense(source, config, tensors)
    plan = plan_quantization(source, tensors, args.skip)
    blocks = dict.fromkeys(plan.converted.values(), block)
    config["quantization_config"] = compressed_tensors.describe(blocks, plan.dense_layers)
    is_standard = args.dtype == compressed_tensors.STANDARD_DTYPE
    if not is_standard:
        byte_keys = plan.converted if args.dtype == NAMELESS_DTYPE.name else {}
        byte_layers = [key.removesuffix(".weight") for key in byte_keys]
        compressed_tensors.make_private(config["quantization_config"], byte_layers, ())

    dest.absolute().parent.mkdir(parents=True, exist_ok=True)
    draft = draft_beside(dest.absolute())
    draft.mkdir()
    try:
        _copy_side_files(source, draft)
        _write_json(draft / CONFIG_NAME, config)
        errors, size = _write_weights(draft, shards, plan.converted, args.dtype, block)
        _check_absent(dest)
        draft.rename(dest)
    finally:
        shutil.rmtree(draft, ignore_errors=True)

    print(f"Wrote {dest}: {len(errors)} layers in {args.dtype}, block {args.block}.")
    if not is_standard:
        print(f"Only fbgemm_py reads it: vLLM and transformers need {compressed_tensors.STANDARD_DTYPE}.")
    source_size = sum(tensor.nbytes for tensor in tensors)
    print(
        f"Weights: {source_size / 1e6:.1f} MB before, {size / 1e6:.1f} MB after ({size / source_size:.0%})."
    )
    print("Worst layers, by the relative error of their weights:")
    for key in sorted(errors, key=errors.__getitem__, reverse=True)[:_WORST_LAYERS_SHOWN]:
        print(f"  {errors[key]:6.2%}  {plan.converted[key]}")


def _parse_block(text: str) -> Block:
    if text == "channel":
        return "channel"
    if text == "tensor":
        return "tensor"
    if sides := re.fullmatch(r"([1-9]\d{0,17})[xX]([1-9]\d{0,17})", text):
        return int(sides[1]), int(sides[2])
    raise ValueError(f"--block is {text!r}; expected channel, tensor or positive sizes such as 128x128")


def _check_absent(dest: Path) -> None:
    if os.path.lexists(dest):
        raise FileExistsError(errno.EEXIST, "DEST exists already", str(dest))


def _check_dense(source: Path, config: JsonObject, tensors: list[StoredTensor]) -> None:
    with blaming(source / CONFIG_NAME):
        if quantization_config(config) or (source / MODELOPT_CONFIG_NAME).exists():
            raise ValueError("the model is already quantized")
    for tensor in tensors:
        is_scale = is_weight_scale(tensor.name) and not tensor.name.endswith(".scale")  # norms have those too
        if is_fp8(tensor.dtype) or is_scale:
            raise ValueError(f"{tensor}: the model is already quantized")


def _copy_side_files(source: Path, dest: Path) -> None:
    for path in source.iterdir():
        if path.is_dir():
            if any(fnmatch(path.name, pattern) for pattern in _SIDE_FOLDERS):
                shutil.copytree(path, dest / path.name, copy_function=shutil.copyfile)
        elif any(fnmatch(path.name, pattern) for pattern in SIDE_FILES) and ".index." not in path.name:
            shutil.copyfile(path, dest / path.name)


def _write_json(path: Path, document: JsonObject) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def _write_weights(
    dest: Path, shards: list[Shard], converted: Collection[str], dtype: str, block: Block
) -> tuple[dict[str, float], int]:
    """Write one shard for each of the source's. Return each converted tensor's error, and the total size."""
    from tqdm import tqdm

    errors: dict[str, float] = {}
    weight_map: dict[str, str] = {}
    size = 0
    total = sum(tensor.nbytes for shard in shards for tensor in shard.tensors.values())
    with tqdm(
        total=total, desc="Quantizing", unit="B", unit_scale=True, leave=False, file=sys.stderr
    ) as progress:
        for number, shard in enumerate(shards, 1):
            arrays: dict[str, Array] = {}
            for key, tensor in shard.tensors.items():
                arrays[key] = tensor.read()
                if key in converted:
                    with blaming(tensor):
                        arrays[key], arrays[f"{key}_scale"], errors[key] = _quantize(
                            arrays[key], dtype, block
                        )
                progress.update(tensor.nbytes)
            name = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else WEIGHTS_NAME
            write_shard(dest / name, arrays, {"format": "pt"})
            weight_map |= dict.fromkeys(arrays, name)
            size += sum(array.nbytes for array in arrays.values())
    if len(shards) > 1:
        _write_json(dest / INDEX_NAME, {"metadata": {"total_size": size}, "weight_map": weight_map})
    return errors, size


def _quantize(weight: Array, dtype: str, block: Block) -> tuple[Array, Array, float]:
    """Return the codes and the scale of an `[out, in]` weight, and their error relative to its norm."""
    packed = pack(weight.T, dtype, block=block)
    assert packed.scale is not None
    exact = cast(weight.T, "float32")
    difference = packed.unpack()
    difference -= exact
    error, norm = (np.sqrt(np.einsum("ij,ij", part, part, dtype=np.float64)) for part in (difference, exact))
    codes = packed._codes_by_output()
    if codes.dtype == NAMELESS_DTYPE:
        codes = codes.view(np.uint8)
    return codes, stored_scale(packed.scale, block), float(error / norm) if norm else 0.0
