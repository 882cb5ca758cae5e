"""Pairing weights with scales in checkpoints that other libraries wrote."""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from .._blocks import Block
from .container import NAMELESS_DTYPE, Shard, StoredTensor
from .documents import blaming, expect, field, parse_object, size_pair
from .schemes import Scheme
from .weights import Contents, StoredWeight, is_fp8, matching_block


class _Naming(NamedTuple):
    codes: str
    scale: str


# What follows `<layer>.` in the names of a weight's tensors. Every scale multiplies, whatever its name.
_NAMINGS = (
    _Naming("weight", "weight_scale"),  # compressed-tensors, AutoFP8, fbgemm_fp8, ModelOpt, Quark
    _Naming("weight", "weight_scale_inv"),  # DeepSeek, Qwen, transformers
    _Naming("weight", "scale_weight"),  # older ComfyUI
    _Naming("weight", "scale"),  # DeepSeek's inference code
    _Naming("_weight_qdata", "_weight_scale"),  # torchao
)
# Codes under any other name, such as fused experts, have their scale under that name plus one of these.
_SCALE_SUFFIXES = ("_scale", "_scale_inv")

# Tensors that show an unsupported scheme wherever they are.
_UNSUPPORTED = {
    "qweight": "integer weights (GPTQ or AWQ)",
    "weight_packed": "weights of fewer than 8 bits",
    "weight_compressed": "sparse storage",
    "weight_g_idx": "reordered scales",
    "weight_scale_2": "two levels of scales (NVFP4)",
    "weight_global_scale": "two levels of scales (NVFP4)",
    "pre_quant_scale": "a scale on the inputs (AWQ or SmoothQuant)",
    "SCB": "integer weights (bitsandbytes)",
    "quant_map": "4-bit weights (bitsandbytes)",
}
_ZERO_POINTS = ("weight_zero_point", "_weight_zero_point")

# These serve the quantization of activations and of the key-value cache, which we don't do.
_ACTIVATION_SCALES = frozenset(
    [
        f"{what}_{part}"
        for what in ("input", "output", "q", "k", "v", "kv")
        for part in ("scale", "zero_point")
    ]
    + ["input_scale_ub", "activation_scale", "act_scale", "scale_input", "prob_scale"]
)
_COMFY_MARKER = "scaled_fp8"
_COMFY_LAYER_SETTINGS = "comfy_quant"
_COMFY_PLAIN_FORMATS = ("float8_e4m3fn", "float8_e5m2")


def _split(name: str) -> tuple[str, str]:
    """Return `<layer>.` (empty at the top level) and the rest."""
    layer, dot, leaf = name.rpartition(".")
    return layer + dot, leaf


def is_bookkeeping(name: str) -> bool:
    """Whether a tensor of a quantized checkpoint plays no part in a model with float activations."""
    return _split(name)[1] in {*_ACTIVATION_SCALES, *_ZERO_POINTS, _COMFY_MARKER, _COMFY_LAYER_SETTINGS}


def is_weight_scale(name: str) -> bool:
    """Whether a tensor is named as the scale of a weight."""
    return any(_split(name)[1] == naming.scale for naming in _NAMINGS)


def pair_weights(shards: list[Shard], scheme: Scheme) -> Contents:
    """Join each fp8 weight with its scale, which may be in another shard."""
    layers: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
    metadata: dict[str, str] = {}
    for shard in shards:
        _check_comfy_metadata(shard)
        metadata |= shard.metadata
        for name, tensor in shard.tensors.items():
            prefix, leaf = _split(name)
            _check_supported(tensor, leaf)
            if leaf == "weight" and prefix[:-1] in scheme.byte_layers and tensor.dtype == np.uint8:
                tensor = dataclasses.replace(tensor, dtype=NAMELESS_DTYPE)
            layers[prefix][leaf] = tensor

    contents: Contents = {tensor.name: tensor for layer in layers.values() for tensor in layer.values()}
    for prefix, layer in layers.items():
        for leaf, codes in layer.items():
            with blaming(codes):
                scale = _find_scale(leaf, layer)
                if scale is None:
                    if not (_is_weight(leaf) and is_fp8(codes.dtype)):
                        continue
                    _check_needs_no_scale(codes, layers, scheme)
                    if len(codes.shape) != 2:
                        continue
                key = f"{prefix}weight" if _is_weight(leaf) else codes.name
                del contents[codes.name]
                if key in contents:
                    raise ValueError(f"there is a {key} as well")
                if scale is None:
                    contents[key] = StoredWeight(codes)
                else:
                    stated = _torchao_block(metadata.get(key), codes) or scheme.block(prefix[:-1])
                    block = matching_block(codes.shape, scale.shape, stated)
                    contents[key] = StoredWeight(codes, scale, block)
                    contents.pop(scale.name, None)
    return contents


def _is_weight(leaf: str) -> bool:
    return any(leaf == naming.codes for naming in _NAMINGS)


def _find_scale(leaf: str, layer: dict[str, StoredTensor]) -> StoredTensor | None:
    """Return the scale that goes with these codes. One beside a float tensor stays a tensor of its own."""
    codes = layer[leaf]
    names = [naming.scale for naming in _NAMINGS if naming.codes == leaf]
    scales = [layer[name] for name in names or [leaf + end for end in _SCALE_SUFFIXES] if name in layer]
    if scales and _is_weight(leaf) and codes.dtype.kind in "iu":
        raise ValueError(f"integer and 4-bit weights are not supported; this one is stored as {codes.dtype}")
    if not scales or not is_fp8(codes.dtype):
        return None
    if len(scales) > 1:
        raise ValueError(f"it has two scales, {scales[0].name} and {scales[1].name}")
    if len(codes.shape) != 2:
        raise ValueError(
            f"scaled weights that are not 2-D are not supported; its shape is {list(codes.shape)}"
        )
    return scales[0]


def _check_needs_no_scale(
    codes: StoredTensor, layers: dict[str, dict[str, StoredTensor]], scheme: Scheme
) -> None:
    prefix, leaf = _split(codes.name)
    for tensor in [*layers[prefix].values(), *layers.get(f"{codes.name}.", {}).values()]:
        if "scale" in _split(tensor.name)[1] and not is_bookkeeping(tensor.name):
            raise ValueError(f"{tensor.name} may be its scale, but follows no supported convention")
    if len(codes.shape) < 2:
        return
    expected = next(naming.scale for naming in _NAMINGS if naming.codes == leaf)
    # ComfyUI has no configuration; it marks the layer, or the part of the model that holds it.
    marked = _COMFY_LAYER_SETTINGS in layers[prefix] or any(
        _COMFY_MARKER in layers.get(prefix[:end], ()) for end in range(len(prefix) + 1)
    )
    if marked or leaf != "weight" or scheme.has_scale(prefix[:-1]):
        raise ValueError(f"its scale (such as {prefix}{expected}) is missing, but the checkpoint is scaled")


def _check_supported(tensor: StoredTensor, leaf: str) -> None:
    if leaf in _UNSUPPORTED:
        raise ValueError(f"{tensor}: quantization with {_UNSUPPORTED[leaf]} is not supported")
    if leaf in _ZERO_POINTS and (tensor.read() != 0).any():
        raise ValueError(f"{tensor}: asymmetric quantization is not supported; expected zeros")
    if leaf == _COMFY_LAYER_SETTINGS:
        text = tensor.read().tobytes()
        with blaming(tensor):
            _check_comfy_format(parse_object(text))


def _check_comfy_metadata(shard: Shard) -> None:
    if text := shard.metadata.get("_quantization_metadata"):
        with blaming(f"{shard.path}: _quantization_metadata"):
            for layer, settings in field(parse_object(text), "layers", dict).items():
                with blaming(layer):
                    _check_comfy_format(settings)


def _check_comfy_format(settings: object) -> None:
    """ComfyUI stores MXFP8 scales in tiles, which a matching shape would not show."""
    name = settings if isinstance(settings, str) else expect(settings, dict, "the entry").get("format")
    if name not in _COMFY_PLAIN_FORMATS:
        raise ValueError(
            f"ComfyUI's format {name!r} is not supported (its scales are reordered, or its weights not fp8)"
        )


def _torchao_block(description: str | None, codes: StoredTensor) -> Block | None:
    """torchao describes each weight in the file's metadata."""
    if description is None or not codes.name.endswith("_weight_qdata"):
        return None
    with blaming("torchao's metadata"):
        tensor = parse_object(description)
        if tensor.get("_type") != "Float8Tensor":
            raise ValueError(f"{tensor.get('_type')} is not supported, as its scales may be reordered")
        rows, columns = size_pair(field(tensor, "_data", dict).get("block_size"), "block_size")
    named: dict[tuple[int, ...], Block] = {(1, codes.shape[1]): "channel", codes.shape: "tensor"}
    return named.get((rows, columns), (columns, rows))
