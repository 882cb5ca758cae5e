"""`load` pairs weights with scales as other libraries write them, and never drops or guesses a scale."""

import json

import ml_dtypes
import numpy as np
import pytest

import fbgemm_py as fb

from checkpoint_files import (
    SAMPLE_FOLDERS,
    compressed_tensors_config,
    file_parts,
    powers_of_two,
    random_codes,
    real_values,
    relative_error,
    write_folder,
    write_json,
    write_parts,
)

OUT, IN = 10, 14
CODES = random_codes((OUT, IN))
ONE = np.ones(1, np.float32)
FP8 = {"quant_method": "fp8"}

NAMES = [
    ("weight", "weight_scale"),
    ("weight", "weight_scale_inv"),
    ("weight", "scale_weight"),
    ("weight", "scale"),
    ("_weight_qdata", "_weight_scale"),
]
SCALE_TYPES = {
    "F32": lambda grid: grid,
    "BF16": lambda grid: grid.astype(ml_dtypes.bfloat16),
    "F16": lambda grid: grid.astype(np.float16),
    "U8": lambda grid: (np.log2(grid) + 127).astype(np.uint8),
    "F8_E8M0": lambda grid: (np.log2(grid) + 127).astype(np.uint8).view(ml_dtypes.float8_e8m0fnu),
}


def quark(**weight):
    return {"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3", **weight}}}


# The stored shape, the rows and columns of a block, and the configuration. The grids are ragged in such a
# way that dividing the weight's shape by theirs gives a wrong block.
LAYOUTS = [
    ((), OUT, IN, None),
    ((1,), OUT, IN, FP8),
    ((1, 1), OUT, IN, compressed_tensors_config(strategy="tensor")),
    ((), OUT, IN, quark(qscheme="per_tensor")),
    ((OUT,), 1, IN, None),
    ((OUT,), 1, IN, quark(qscheme="per_channel", ch_axis=0)),
    ((OUT, 1), 1, IN, {"quant_method": "fbgemm_fp8"}),
    ((OUT, 1), 1, IN, compressed_tensors_config(strategy="channel")),
    ((2, 3), 8, 6, FP8 | {"weight_block_size": [8, 6]}),
    ((2, 3), 8, 6, compressed_tensors_config(strategy="block", block_structure=[8, 6])),
    ((2, 3), 8, 6, compressed_tensors_config(strategy="block", block_structure="8x6")),
    ((2, 1, 2, 1), 8, 8, {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO", "group_size": 8}),
    ((OUT, 2), 1, 8, {"quant_method": "modelopt", "quant_algo": "MXFP8", "group_size": 8}),
    ((OUT, 2), 1, 8, compressed_tensors_config(strategy="group", group_size=8)),
    ((OUT, 2), 1, 8, quark(qscheme="per_group", group_size=8, ch_axis=-1)),
]


@pytest.mark.parametrize("folder", SAMPLE_FOLDERS)
def test_sample_checkpoints_give_their_expected_layer_outputs(folder):
    tensors, expected = fb.load(folder), np.load(folder / "expected.npz")
    layers = [name.removesuffix(".x") for name in expected if name.endswith(".x")]
    assert len(layers) == 2
    for layer in layers:
        assert (
            relative_error(expected[f"{layer}.x"] @ tensors[f"{layer}.weight"], expected[f"{layer}.y"]) < 1e-5
        )
    assert not [name for name in tensors if "weight_" in name]


@pytest.mark.parametrize(("shape", "rows", "columns", "config"), LAYOUTS)
def test_names_shapes_and_scale_types_combine_freely(tmp_path, shape, rows, columns, config):
    grid = powers_of_two((-(-OUT // rows), -(-IN // columns)))
    tensors, layers = {}, []
    for codes_name, scale_name in NAMES:
        for type_name, convert in SCALE_TYPES.items():
            layers.append(f"{scale_name}.{type_name}")
            tensors[f"{layers[-1]}.{codes_name}"] = CODES
            tensors[f"{layers[-1]}.{scale_name}"] = convert(grid).reshape(shape)
    loaded = fb.load(write_folder(tmp_path, tensors, config))
    assert set(loaded) == {f"{layer}.weight" for layer in layers}
    for packed in loaded.values():
        np.testing.assert_array_equal(packed.unpack().T, real_values(CODES, grid, rows, columns))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_every_code_is_adopted_unchanged(tmp_path, dtype):
    codes = np.arange(256, dtype=np.uint8).reshape(8, 32).view(dtype)
    packed = fb.load(write_folder(tmp_path, {"weight": codes, "weight_scale": ONE}))["weight"]
    assert (packed.dtype, packed.shape, packed.block) == (dtype, (32, 8), "tensor")
    assert packed.codes().T.tobytes() == codes.tobytes()


def test_all_other_tensors_stay_arrays(tmp_path):
    others = {
        "a.input_scale": 3 * ONE,
        "a.bias": np.arange(OUT, dtype=np.float16),
        "a.weight_zero_point": np.zeros(1, ml_dtypes.float8_e4m3fn),
        "norm.weight": random_codes(5),
        "table": CODES,
        "dense.weight": random_codes((3, 4), ml_dtypes.bfloat16),
        "dense.scale_weight": ONE,
        "step": np.array(7),
    }
    loaded = fb.load(write_folder(tmp_path, {"a.weight": CODES, "a.weight_scale": 2 * ONE, **others}))
    np.testing.assert_array_equal(loaded.pop("a.weight").unpack().T, 2 * CODES.astype(np.float32))
    assert loaded.keys() == others.keys()
    for name, array in others.items():
        found = loaded[name]
        assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize(
    "config",
    [
        None,
        FP8 | {"modules_to_not_convert": ["mlp"]},
        FP8 | {"ignored_layers": ["mlp.a"]},
        compressed_tensors_config(strategy="channel") | {"ignore": ["re:.*a$"]},
        {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["mlp*"]},
    ],
)
def test_a_weight_that_needs_no_scale_is_packed_unscaled(tmp_path, config):
    packed = fb.load(write_folder(tmp_path, {"mlp.a.weight": CODES}, config))["mlp.a.weight"]
    assert packed.scale is None
    np.testing.assert_array_equal(packed.unpack().T, CODES.astype(np.float32))


def test_each_layer_takes_the_block_of_its_most_specific_target(tmp_path):
    config = compressed_tensors_config(strategy="group", group_size=7)
    for target, size in [("re:mlp", 8), ("mlp.down", 9)]:
        weights = {"type": "float", "strategy": "group", "group_size": size}
        config["config_groups"][target] = {"targets": [target], "weights": weights}
    sizes, grid = {"attention": 7, "mlp.up": 8, "mlp.down": 9}, powers_of_two((OUT, 2))
    tensors = {f"{layer}.weight": CODES for layer in sizes} | {
        f"{layer}.weight_scale": grid for layer in sizes
    }
    loaded = fb.load(write_folder(tmp_path, tensors, config))
    assert {layer: loaded[f"{layer}.weight"].block for layer in sizes} == {
        n: (s, 1) for n, s in sizes.items()
    }


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8_PB_WO", "group_size": 8}}),
        ("config.json", {"text_config": {"quantization_config": FP8 | {"weight_block_size": [8, 8]}}}),
        ("config.json", {"compression_config": compressed_tensors_config(block_structure=[8, 8])}),
    ],
)
def test_the_block_is_found_wherever_writers_put_it(tmp_path, name, document):
    write_folder(tmp_path, {"a.weight": CODES, "a.weight_scale": powers_of_two((2, 2))})
    write_json(tmp_path / name, document)
    assert fb.load(tmp_path / "model.safetensors")["a.weight"].block == (8, 8)


def test_torchao_states_its_block_in_the_metadata(tmp_path):
    grid = powers_of_two((2, 3))
    metadata = {"a.weight": json.dumps({"_type": "Float8Tensor", "_data": {"block_size": [8, 6]}})}
    write_folder(tmp_path, {"a._weight_qdata": CODES, "a._weight_scale": grid}, metadata=metadata)
    np.testing.assert_array_equal(fb.load(tmp_path)["a.weight"].unpack().T, real_values(CODES, grid, 8, 6))


def text_tensor(document):
    return np.frombuffer(json.dumps(document).encode(), np.uint8)


SCALED = {"a.weight": CODES, "a.weight_scale": ONE}
BLOCKS = FP8 | {"weight_block_size": [8, 8]}


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        ({"a.weight": CODES}, FP8, "a.weight_scale.* is missing"),
        ({"a.weight": CODES}, compressed_tensors_config(strategy="channel"), "is missing"),
        ({"a._weight_qdata": CODES}, None, "a._weight_scale.* is missing"),
        ({"a.weight": CODES, "scaled_fp8": random_codes(2)}, None, "is missing"),
        ({"a.weight": CODES, "a.qscale_weight": ONE}, None, "a.qscale_weight may be its scale"),
        ({"a.weight": CODES, "a.weight.scale": ONE}, None, "a.weight.scale may be its scale"),
        (SCALED | {"a.weight_scale_inv": ONE}, None, "two scales"),
        (SCALED | {"a._weight_qdata": CODES, "a._weight_scale": ONE}, None, "a.weight as well"),
        (SCALED | {"a.weight_scale": powers_of_two((2, 2))}, None, "no block size is stated"),
        (SCALED | {"a.weight_scale": powers_of_two((2, 2))}, FP8, "no block size is stated"),
        (SCALED | {"a.weight_scale": powers_of_two((1, OUT))}, None, r"shape \[1, 10\]"),
        (SCALED | {"a.weight_scale": powers_of_two(IN)}, None, r"shape \[14\]"),
        (SCALED | {"a.weight_scale": powers_of_two(4)}, BLOCKS, r"shape \[4\].* takes \[2, 2\]"),
        (SCALED, compressed_tensors_config(strategy="channel"), r"takes \[10, 1\]"),
        (SCALED | {"a.weight_scale": np.nan * ONE}, None, "NaN|nan|finite"),
        (SCALED | {"a.weight_scale": np.array([255], np.uint8)}, None, "NaN|nan|finite"),
        (SCALED | {"a.weight_scale": np.array([1], np.int32)}, None, "type int32"),
        (SCALED | {"a.weight": np.ones((OUT, IN), np.int8)}, None, "integer"),
        (SCALED | {"a.weight": np.ones((OUT, IN // 2), np.uint8)}, None, "4-bit"),
        (SCALED | {"a.weight": random_codes((2, OUT, IN))}, None, "not 2-D"),
        ({"experts.up": random_codes((2, OUT, IN)), "experts.up_scale_inv": ONE}, None, "not 2-D"),
        (SCALED | {"a.weight_zero_point": ONE}, None, "asymmetric"),
        (SCALED | {"a.weight_g_idx": np.arange(IN)}, None, "reordered"),
        (SCALED | {"a.pre_quant_scale": np.ones(IN)}, None, "scale on the inputs"),
        (SCALED | {"a.comfy_quant": text_tensor({"format": "mxfp8"})}, None, "reordered"),
        ({"a.weight_packed": np.ones((OUT, 2), np.int32)}, None, "fewer than 8 bits"),
        ({"a.qweight": np.ones((OUT, 2), np.int32)}, None, "integer"),
    ],
)
def test_doubtful_tensors_are_refused_by_file_and_cause(tmp_path, tensors, config, cause):
    with pytest.raises(ValueError, match=rf"model\.safetensors.*({cause})"):
        fb.load(write_folder(tmp_path, tensors, config))


ROTATION = {"transform_config": {"config_groups": {"R4": {"apply": [{"location": "input"}]}}}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4"),
        ({"quant_method": "torchao", "quant_type": {"default": {"_type": "Int4WeightOnlyConfig"}}}, "Int4"),
        (quark(dtype="int8"), "int8"),
        (quark(qscheme="per_channel", ch_axis=1), "axis 1"),
        (compressed_tensors_config(type="int"), "8-bit int"),
        (compressed_tensors_config(num_bits=4), "4-bit float"),
        (compressed_tensors_config(strategy="tensor_group", group_size=16), "tensor_group"),
        (compressed_tensors_config(strategy="group", group_size=8, actorder="group"), "reordered"),
        (compressed_tensors_config() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse"),
        (compressed_tensors_config() | ROTATION, "transform 'R4'"),
        (compressed_tensors_config() | {"ignore": ["re:("]}, "regular expression"),
        (FP8 | {"weight_block_size": [0, 8]}, "positive integer"),
        (FP8 | {"weight_block_size": 128}, "two positive integers"),
    ],
)
def test_unsupported_schemes_are_refused_by_file_and_cause(tmp_path, config, cause):
    with pytest.raises(ValueError, match=rf"config\.json.*{cause}"):
        fb.load(write_folder(tmp_path, SCALED, config))


@pytest.mark.parametrize(
    "metadata",
    [
        {"_quantization_metadata": json.dumps({"layers": {"a": {"format": "mxfp8"}}})},
        {"a.weight": json.dumps({"_type": "MXTensor", "_data": {"is_swizzled_scales": True}})},
    ],
)
def test_reordered_scales_are_refused_though_their_shape_fits(tmp_path, metadata):
    tensors = {"a._weight_qdata": CODES, "a._weight_scale": np.full((OUT, 2), 127, np.uint8)}
    write_folder(tmp_path, tensors, compressed_tensors_config(group_size=8), metadata)
    with pytest.raises(ValueError, match="reordered"):
        fb.load(tmp_path)


def test_four_bit_tensors_are_refused(tmp_path):
    header, data = file_parts({"a.weight": np.zeros((4, 4), np.uint8)})
    header["a.weight"] |= {"dtype": "F4", "shape": [4, 8]}
    with pytest.raises(ValueError, match=r"a\.weight has the type F4"):
        fb.load(write_parts(tmp_path / "model.safetensors", header, data))
