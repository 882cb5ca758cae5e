"""What a checkpoint's configuration says about its weights: which have scales, and in which blocks."""

import fnmatch
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._blocks import Block
from .documents import JsonObject, blaming, expect, field, read_object, size, size_pair, strings
from .own_format import check_version

CONFIG_NAME = "config.json"
MODELOPT_CONFIG_NAME = "hf_quant_config.json"

# The compressed-tensors "format" of a model that other readers would get wrong.
PRIVATE_FORMAT = "fbgemm-py"
_FP8_FORMATS = ("float-quantized", "naive-quantized", "mxfp8-quantized", "mixed-precision", "dense")
_ALL_LAYERS = "Linear"

Target = re.Pattern[str] | str


@dataclass(frozen=True)
class Scheme:
    """The fp8 layers of a model."""

    # For each layer name or pattern; None leaves the choice of tensor or channel to the scale's shape.
    blocks: dict[Target, Block | None]
    ignored: tuple[Target, ...] = ()
    # Only in the private format: layers that hold e4m3b11fnuz as uint8, and Conv1D stored `[out, in]`.
    byte_layers: frozenset[str] = frozenset()
    transposed_layers: frozenset[str] = frozenset()

    def has_scale(self, layer: str) -> bool:
        """Whether an fp8 weight of this layer must come with a scale."""
        return self._target(layer) is not None and not any(_matches(name, layer) for name in self.ignored)

    def block(self, layer: str) -> Block | None:
        """The block that is stated for this layer."""
        target = self._target(layer)
        return None if target is None else self.blocks[target]

    def _target(self, layer: str) -> Target | None:
        """A name goes before a pattern, and a pattern before a class."""
        if layer in self.blocks:
            return layer
        for target in self.blocks:
            if isinstance(target, re.Pattern) and target.match(layer):
                return target
        return _ALL_LAYERS if _ALL_LAYERS in self.blocks else None


def _matches(target: Target, layer: str) -> bool:
    return target == layer if isinstance(target, str) else target.match(layer) is not None


def _name_or_regex(target: str) -> Target:
    if not target.startswith("re:"):
        return target
    try:
        return re.compile(target.removeprefix("re:"))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{target!r} is not a regular expression ({error})") from None


def _glob(pattern: str) -> Target:
    return re.compile(fnmatch.translate(pattern))


def _ignored(config: JsonObject, *fields: str) -> tuple[Target, ...]:
    """Writers other than compressed-tensors name layers, or their parents, by globs or last parts."""
    patterns = [pattern for name in fields for pattern in strings(config, name)]
    return tuple(_glob(form.format(pattern)) for pattern in patterns for form in ("{}", "{}.*", "*.{}"))


def _unsupported(what: str, expected: str = "fp8 weights") -> ValueError:
    return ValueError(f"{what} is not supported; expected {expected}")


def _block_from_rows_and_columns(value: object, name: str) -> Block:
    outputs, inputs = size_pair(value, name)
    return inputs, outputs


def _group_block(weights: JsonObject) -> Block | None:
    """Read the "weights" of one of compressed-tensors' config_groups."""
    kind, bits = field(weights, "type", str) or "int", field(weights, "num_bits", int) or 8
    if (kind, bits) != ("float", 8):
        raise _unsupported(f"quantization to {bits}-bit {kind} weights")
    if weights.get("actorder") in (True, "group", "dynamic"):
        raise _unsupported("a reordered scale (actorder)", "scales in the weight's own order")
    strategy = field(weights, "strategy", str).lower()
    if strategy == "tensor":
        return "tensor"
    if strategy == "channel" or (not strategy and weights.get("group_size") == -1):
        return "channel"
    if strategy == "block" or (not strategy and weights.get("block_structure") is not None):
        structure = weights.get("block_structure")
        if isinstance(structure, str) and re.fullmatch(r"\d+x\d+", structure):  # the older spelling
            structure = [int(side) for side in structure.split("x")]
        return _block_from_rows_and_columns(structure, "block_structure")
    if strategy == "group" or (not strategy and weights.get("group_size") is not None):
        return size(weights.get("group_size"), "group_size"), 1
    if strategy:
        raise _unsupported(f"the strategy {strategy!r}", "tensor, channel, group or block")
    return None


def _group_blocks(config: JsonObject) -> dict[Target, Block | None]:
    blocks: dict[Target, Block | None] = {}
    for name, group in field(config, "config_groups", dict).items():
        with blaming(name):
            _check_format(expect(group, dict, "the group"))
            if group.get("weights") is None:  # it quantizes activations only
                continue
            block = _group_block(field(group, "weights", dict))
            for target in map(_name_or_regex, strings(group, "targets") or [_ALL_LAYERS]):
                if blocks.setdefault(target, block) != block:
                    raise ValueError(f"another group gives {target!r} a different block")
    return blocks


def _check_format(config: JsonObject) -> None:
    name = field(config, "format", str)
    if name and name not in (*_FP8_FORMATS, PRIVATE_FORMAT):
        raise _unsupported(f"the format {name!r}")


def _reject_run_time_transforms(config: JsonObject) -> None:
    """Rotations that were folded into the weights are harmless; the others must be applied to inputs."""
    for name, group in field(field(config, "transform_config", dict), "config_groups", dict).items():
        for use in field(expect(group, dict, name), "apply", list):
            if expect(use, dict, f"an entry of {name}").get("location") not in (
                "weight_input",
                "weight_output",
            ):
                raise _unsupported(f"the run-time transform {name!r}", "transforms folded into the weights")


def _compressed_tensors(config: JsonObject) -> Scheme:
    blocks = _group_blocks(config)
    _check_format(config)
    _reject_run_time_transforms(config)
    sparsity = field(field(config, "sparsity_config", dict), "format", str)
    if sparsity not in ("", "dense"):
        raise _unsupported(f"the sparse format {sparsity!r}", "dense storage")
    ignored = tuple(map(_name_or_regex, strings(config, "ignore")))
    if config.get("format") != PRIVATE_FORMAT:
        return Scheme(blocks, ignored)
    check_version(config)
    byte_layers, transposed_layers = strings(config, "e4m3b11fnuz_layers"), strings(config, "conv1d_layers")
    return Scheme(blocks, ignored, frozenset(byte_layers), frozenset(transposed_layers))


def _fp8(config: JsonObject) -> Scheme:
    """DeepSeek, Qwen, transformers, AutoFP8 and fbgemm_fp8."""
    block = None
    if config.get("weight_block_size") is not None:
        block = _block_from_rows_and_columns(config["weight_block_size"], "weight_block_size")
    elif config.get("group_size") not in (None, -1):
        block = size(config["group_size"], "group_size"), 1
    return Scheme({_ALL_LAYERS: block}, _ignored(config, "modules_to_not_convert", "ignored_layers"))


def _modelopt_block(config: JsonObject) -> Block | None:
    algorithm = field(config, "quant_algo", str).upper()
    if algorithm in ("FP8", "FP8_PER_CHANNEL_PER_TOKEN"):
        return None
    if algorithm not in ("FP8_PB_WO", "MXFP8"):
        raise _unsupported(f"the quant_algo {algorithm!r}")
    if config.get("group_size") is None:
        return None
    side = size(config["group_size"], "group_size")
    return side, (1 if algorithm == "MXFP8" else side)


def _modelopt(config: JsonObject) -> Scheme:
    config = field(config, "quantization", dict) or config
    blocks = _group_blocks(config)
    if config.get("quant_algo") == "MIXED_PRECISION":
        for layer, settings in field(config, "quantized_layers", dict).items():
            blocks.setdefault(layer, _modelopt_block(expect(settings, dict, layer)))
    elif config.get("quant_algo") is not None:
        block = _modelopt_block(config)
        blocks[_ALL_LAYERS] = blocks.get(_ALL_LAYERS) or block
    return Scheme(blocks, _ignored(config, "ignore", "exclude_modules"))


def _quark_block(layer_config: JsonObject) -> Block | None:
    weight = field(layer_config, "weight", dict)
    if not weight:
        return None
    if not field(weight, "dtype", str).startswith("fp8"):
        raise _unsupported(f"quantization to {weight.get('dtype')} weights")
    kind, axis = weight.get("qscheme"), weight.get("ch_axis")
    if kind in (None, "per_tensor") or (kind == "per_channel" and axis in (None, 0, -2)):
        return None
    if kind == "per_group" and axis in (None, 1, -1):
        return size(weight.get("group_size"), "group_size"), 1
    if kind == "per_block":
        return _block_from_rows_and_columns(weight.get("block_size"), "block_size")
    raise _unsupported(f"the qscheme {kind!r} on axis {axis}", "scales per tensor, output, group or block")


def _quark(config: JsonObject) -> Scheme:
    blocks: dict[Target, Block | None] = {
        _glob(pattern): _quark_block(expect(settings, dict, pattern))
        for pattern, settings in field(config, "layer_quant_config", dict).items()
    }
    blocks[_ALL_LAYERS] = _quark_block(field(config, "global_quant_config", dict))
    return Scheme(blocks, _ignored(config, "exclude"))


def _torchao(config: JsonObject) -> Scheme:
    """Its blocks are in the files' metadata."""
    kind = field(field(field(config, "quant_type", dict), "default", dict), "_type", str)
    if "Int" in kind or "FP4" in kind or "MX" in kind:  # its MX scales may be reordered
        raise _unsupported(f"torchao's {kind}", "a Float8 configuration")
    return Scheme({_ALL_LAYERS: None}, _ignored(config, "modules_to_not_convert"))


_READERS: dict[str, Callable[[JsonObject], Scheme]] = {
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "modelopt": _modelopt,
    "quark": _quark,
    "torchao": _torchao,
}


def quantization_config(model_config: JsonObject) -> JsonObject:
    """Return the part of a config.json that describes quantization; it is empty for a dense model."""
    for parent in (model_config, field(model_config, "text_config", dict)):
        for name in ("quantization_config", "compression_config"):
            if config := field(parent, name, dict):
                return config
    return {}


def _parse(config: JsonObject) -> Scheme:
    method = field(config, "quant_method", str).lower()
    if not method:  # older writers leave it out
        is_modelopt = "quant_algo" in config or "quantization" in config
        method = "modelopt" if is_modelopt else "compressed-tensors" if "config_groups" in config else ""
    if method not in _READERS:
        raise _unsupported(f"the quant_method {method!r}", f"fp8 weights by one of {', '.join(_READERS)}")
    return _READERS[method](config)


def read_scheme(folder: Path) -> Scheme:
    """Read the configuration files of a folder. Without any, no layer is said to have a scale."""
    scheme = Scheme({})
    for name in (CONFIG_NAME, MODELOPT_CONFIG_NAME):
        if not (folder / name).is_file():
            continue
        document = read_object(folder / name)
        with blaming(folder / name):
            if name == MODELOPT_CONFIG_NAME:
                found = _modelopt(document)
            elif config := quantization_config(document):
                found = _parse(config)
            else:
                continue
        # The second file only fills in what the first leaves open.
        stated = {target: block for target, block in scheme.blocks.items() if block is not None}
        scheme = Scheme(
            scheme.blocks | found.blocks | stated,
            scheme.ignored + found.ignored,
            scheme.byte_layers | found.byte_layers,
            scheme.transposed_layers | found.transposed_layers,
        )
    return scheme
