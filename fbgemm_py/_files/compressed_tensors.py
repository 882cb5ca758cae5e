"""Writing the `quantization_config` of the compressed-tensors format, which `schemes` reads."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from .._blocks import Block
from .documents import JsonObject
from .own_format import FORMAT_VERSION
from .schemes import PRIVATE_FORMAT

_STANDARD_FORMAT = "float-quantized"
# The format can't name an fp8 type. Its readers convert codes to this one, which ruins those of e5m2.
STANDARD_DTYPE = "float8_e4m3fn"


def describe(blocks: Mapping[str, Block], unscaled_layers: Collection[str]) -> JsonObject:
    """Describe a model from the blocks of its scaled layers and the names of its other linear layers."""
    layers_by_block: dict[Block, list[str]] = defaultdict(list)
    for layer, block in blocks.items():
        layers_by_block[block].append(layer)
    groups = [
        {
            "targets": layers if len(layers_by_block) > 1 else ["Linear"],
            "weights": {"type": "float", "num_bits": 8, "symmetric": True, "dynamic": False}
            | _strategy(block),
            "input_activations": None,
            "output_activations": None,
        }
        for block, layers in layers_by_block.items()
    ]
    return {
        "quant_method": "compressed-tensors",
        "format": _STANDARD_FORMAT,
        "quantization_status": "compressed",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": sorted(unscaled_layers),
    }


def make_private(
    description: JsonObject, byte_layers: Collection[str], conv1d_layers: Collection[str]
) -> None:
    """Extend a description for a model that the standard format can't describe."""
    description |= {
        "format": PRIVATE_FORMAT,
        "format_version": FORMAT_VERSION,
        "e4m3b11fnuz_layers": sorted(byte_layers),
        "conv1d_layers": sorted(conv1d_layers),
    }
    for group in description["config_groups"].values():
        group["weights"]["readable_only_by"] = "fbgemm_py"  # other readers refuse unknown fields here


def _strategy(block: Block) -> JsonObject:
    if isinstance(block, str):
        return {"strategy": block}
    inputs, outputs = block
    return {"strategy": "block", "block_structure": [outputs, inputs]}
