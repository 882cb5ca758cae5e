"""Whatever is done to a header, our metadata or a configuration, only documented errors come out."""

import copy
import json
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import fbgemm_py as fb

from checkpoint_files import (
    TYPE_CODES,
    compressed_tensors_config,
    file_parts,
    powers_of_two,
    random_codes,
    write_folder,
    write_json,
    write_parts,
)

CODES = random_codes((4, 6))
TENSORS = {
    "a.weight": CODES,
    "a.weight_scale": powers_of_two((2, 2)),
    "a.weight_zero_point": np.zeros(1, np.int8),
    "a.bias": np.ones(4, np.float32),
    "empty.weight": random_codes((0, 0)),
    "empty.weight_scale": powers_of_two((0, 0)),
}
BLOCKS = {"quant_method": "fp8", "weight_block_size": [3, 3], "modules_to_not_convert": ["b"]}
CONFIGS = [
    BLOCKS,
    compressed_tensors_config(strategy="block", block_structure=[3, 3], group_size=None, actorder=None)
    | {
        "ignore": ["re:b.*"],
        "sparsity_config": {"format": "dense"},
        "transform_config": {"config_groups": {"R1": {"apply": [{"location": "weight_input"}]}}},
    },
    compressed_tensors_config(block_structure=[3, 3])
    | {"format": "fbgemm-py", "format_version": 1, "e4m3b11fnuz_layers": ["a"], "conv1d_layers": ["a"]},
    {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO", "group_size": 3, "ignore": ["b*"]},
    {
        "quant_algo": "MIXED_PRECISION",
        "quantized_layers": {"a": {"quant_algo": "FP8_PB_WO", "group_size": 3}},
    },
    {
        "quant_method": "quark",
        "global_quant_config": {
            "weight": {"dtype": "fp8_e4m3", "qscheme": "per_block", "block_size": [3, 3]}
        },
        "layer_quant_config": {
            "b*": {"weight": {"dtype": "fp8_e4m3", "qscheme": "per_channel", "ch_axis": 0}}
        },
        "exclude": ["c"],
    },
    {"quant_method": "torchao", "quant_type": {"default": {"_type": "Float8WeightOnlyConfig"}}},
]
OWN_TENSORS = {"w": CODES, "w_scale": powers_of_two((2, 2)), "b": CODES.view(np.uint8), "x": np.ones(3)}
OWN_METADATA = {
    "format_version": 1,
    "packed": {"w": {"block": [3, 3]}, "b": {"block": None}},
    "dtypes": {"b": "float8_e4m3b11fnuz"},
}

WORDS = st.sampled_from(
    [
        *TYPE_CODES.values(),
        *TENSORS,
        *OWN_TENSORS,
        *["F4", "BOOL", "C64", "tensor", "channel", "group", "block", "Linear", "re:", "re:[", "3x3", "fp8"],
        *["", ".", "\0", "\ud800", "x" * 300, "config.json", "model.safetensors"],
    ]
)
NUMBERS = st.integers(-2, 30) | st.sampled_from([2**31, 2**32, 2**62, 2**63 - 1, 2**63, 2**64 - 1, 10**30])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
) | st.lists(NUMBERS, max_size=4)


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@st.composite
def damaged(draw, document):
    """A copy of a JSON document with up to two values replaced, removed or renamed."""
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        candidates = list(places(document))
        if not candidates:
            break
        parent, key = candidates[draw(st.integers(0, len(candidates) - 1))]
        action = draw(st.sampled_from(["replace", "remove", "rename"]))
        if action == "remove":
            del parent[key]
        elif action == "rename" and isinstance(parent, dict):
            parent[draw(WORDS)] = parent.pop(key)
        else:
            parent[key] = draw(VALUES)
    return document


def check_load(write):
    """Loading gives matrices and arrays, or an error that names a file."""
    with tempfile.TemporaryDirectory() as name:
        write(Path(name))
        try:
            tensors, message = fb.load(name), None
        except (ValueError, OSError) as error:
            tensors, message = {}, str(error)
        assert message is None or Path(name).name in message
        assert all(isinstance(value, fb.PackedMatrix | np.ndarray) for value in tensors.values())


@given(damaged(file_parts(TENSORS, {"format": "pt"})[0]), st.booleans())
def test_damaged_headers(header, has_config):
    def write(folder):
        write_folder(folder, {}, BLOCKS if has_config else None)
        write_parts(folder / "model.safetensors", header, file_parts(TENSORS)[1])

    check_load(write)


@given(st.lists(NUMBERS, max_size=2), st.lists(NUMBERS, max_size=2), st.booleans(), st.booleans())
def test_empty_tensors_of_any_claimed_shape(codes_shape, scale_shape, has_scale, zero_first):
    """The library checks shapes against sizes, which says nothing about the other sides of an empty one."""
    header = {
        name: {"dtype": code, "shape": [0, *shape] if zero_first else [*shape, 0], "data_offsets": [0, 0]}
        for name, code, shape in [
            ("a.weight", "F8_E4M3", codes_shape),
            ("a.weight_scale", "F32", scale_shape),
        ]
        if has_scale or name == "a.weight"
    }
    check_load(lambda folder: write_parts(folder / "model.safetensors", header, b""))


@given(st.integers(0, 500), st.binary(min_size=1, max_size=8))
def test_overwritten_bytes(position, noise):
    def write(folder):
        with (write_folder(folder, TENSORS, BLOCKS) / "model.safetensors").open("rb+") as file:
            file.seek(position)
            file.write(noise)

    check_load(write)


@given(damaged(OWN_METADATA))
def test_damaged_metadata_of_our_own(description):
    check_load(
        lambda folder: write_folder(folder, OWN_TENSORS, metadata={"fbgemm_py": json.dumps(description)})
    )


@given(
    damaged(
        {
            "a.weight": {"_type": "Float8Tensor", "_data": {"block_size": [3, 3]}},
            "_quantization_metadata": {"layers": {"a": {"format": "float8_e4m3fn"}}},
        }
    )
)
def test_damaged_metadata_of_others(descriptions):
    tensors = {"a._weight_qdata": CODES, "a._weight_scale": powers_of_two((2, 2))}
    metadata = {key: json.dumps(value) for key, value in descriptions.items()}
    check_load(lambda folder: write_folder(folder, tensors, metadata=metadata))


@given(st.sampled_from(CONFIGS).flatmap(lambda config: damaged({"quantization_config": config})))
def test_damaged_configurations(document):
    check_load(lambda folder: write_json(write_folder(folder, TENSORS) / "config.json", document))


@given(damaged({"quantization": {"quant_algo": "FP8_PB_WO", "group_size": 3, "exclude_modules": ["b"]}}))
def test_damaged_modelopt_configurations(document):
    check_load(lambda folder: write_json(write_folder(folder, TENSORS) / "hf_quant_config.json", document))


@given(damaged({"weight_map": dict.fromkeys(TENSORS, "shard.safetensors")}))
def test_damaged_indexes(index):
    def write(folder):
        (write_folder(folder, TENSORS, BLOCKS) / "model.safetensors").rename(folder / "shard.safetensors")
        write_json(folder / "model.safetensors.index.json", index)

    check_load(write)
