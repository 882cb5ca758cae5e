"""pack, quantize, pack_quantized and PackedMatrix."""

import copy
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import FP8, STORAGE, WIDE, assert_same_bits, dtype_of, grid_shape, quantize_with_numpy

E4M3 = "float8_e4m3fn"
BLOCKS = ["channel", "tensor", (128, 128), (32, 1), (1, 1), (3, 7), (1, 40), (10**30, 16)]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("name", FP8)
def test_quantize_follows_its_formula_and_pack_agrees(isa, rng, name, block, order):
    for shape in [(545, 35), (37, 530)]:
        b = (rng.standard_normal(shape) * 10.0 ** rng.integers(-3, 3, shape)).astype(np.float32, order=order)
        b[:, 3] = 0
        expected_codes, expected_scale = quantize_with_numpy(b, name, block)
        codes, scale = fb.quantize(b, name, block=block)
        assert_same_bits(codes, expected_codes)
        assert_same_bits(scale, expected_scale)
        for packed in (fb.pack(b, name, block=block), fb.pack_quantized(codes, scale, block=block)):
            assert (packed.shape, packed.dtype, packed.block) == (shape, dtype_of(name), block)
            assert_same_bits(packed.codes(), expected_codes)
            assert_same_bits(packed.scale, expected_scale)


@pytest.mark.parametrize("shape", [(19, 33_001), (33_001, 19)], ids=str)
@pytest.mark.parametrize("block", [*BLOCKS, (2, 2), (5000, 5000)], ids=str)
@pytest.mark.parametrize("source_type", ["float32", "bfloat16"])
def test_lines_longer_than_the_scratch_are_quantized_whole(rng, source_type, block, shape):
    values = np.ldexp(rng.standard_normal(shape, np.float32), rng.integers(-9, 9, shape, np.int32))
    values = values.astype(dtype_of(source_type))
    expected_codes, expected_scale = quantize_with_numpy(values.astype(np.float32), E4M3, block)
    for b in (values.copy("C"), values.copy("F")):
        codes, scale = fb.quantize(b, E4M3, block=block)
        assert_same_bits(codes, expected_codes)
        assert_same_bits(scale, expected_scale)

        b[-1, -2] = np.inf
        with pytest.raises(ValueError, match=rf"b\[{shape[0] - 1}, {shape[1] - 2}\] is infinity"):
            fb.pack(b, E4M3, block=block)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("name", FP8)
def test_scales_from_quantizing_the_largest_floats_meet_large_activations(isa, name, order):
    b = np.zeros((2, 20), np.float32, order=order)
    b[1] = 2.0**127
    packed = fb.pack(b, name)
    assert_array_equal([2.0**20, 0.5] @ packed, packed.unpack()[1] / 2)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("name", WIDE)
def test_wide_types_round_and_keep_nan_and_infinity(isa, rng, name, order):
    b = rng.standard_normal((545, 530)).astype(np.float32, order=order)
    b[0, 0], b[-1, -1], b[5, 7] = np.inf, -np.inf, np.nan
    packed = fb.pack(b, name)
    assert (packed.block, packed.scale) == (None, None)
    assert_array_equal(packed.unpack(), b.astype(dtype_of(name)).astype(np.float32))


@pytest.mark.parametrize("source", [*STORAGE, "float64", "int64", "bool"])
def test_the_default_type_is_that_of_b_or_else_float32(source):
    packed = fb.pack(np.ones((2, 3), dtype_of(source)))
    assert packed.dtype == dtype_of(source if source in STORAGE else "float32")
    assert packed.scale is None


def test_fp8_is_kept_unscaled_only_in_its_own_type_with_no_block():
    b = np.full((2, 3), 7, dtype_of(E4M3))
    assert fb.pack(b, E4M3).scale is None
    assert_array_equal(fb.pack(b, E4M3, block="tensor").scale, [[7 / 448]])
    assert fb.pack(b, "float8_e5m2").block == "channel"


@pytest.mark.parametrize(
    ("scale", "block"),
    [
        (2.0, "tensor"),
        ([[[2.0]]], "tensor"),
        ([2.0, 2, 2], "channel"),
        (np.full((1, 3), 2, np.float16), "channel"),
        (np.full(3, 2, ml_dtypes.float8_e8m0fnu), "channel"),
        (np.full(3, 2, ml_dtypes.bfloat16), "channel"),
    ],
)
def test_short_forms_of_scale(scale, block):
    codes = np.ones((4, 3), dtype_of(E4M3))
    for packed in (fb.pack_quantized(codes, scale), fb.pack_quantized(codes, scale, block=block)):
        assert (packed.block, packed.scale.shape) == (block, grid_shape(block, (4, 3)))
        assert_array_equal(packed.unpack(), np.full((4, 3), 2))


@pytest.mark.parametrize(
    ("shape", "block", "grid"),
    [
        ((0, 3), "channel", (1, 3)),
        ((3, 0), "channel", (1, 0)),
        ((0, 0), "tensor", (1, 1)),
        ((0, 5), (2, 2), (0, 3)),
    ],
)
def test_empty_matrices_have_grids_of_ones(shape, block, grid):
    packed = pickle.loads(pickle.dumps(fb.pack(np.empty(shape), E4M3, block=block)))
    assert packed.scale.shape == grid
    assert (packed.scale == 1).all()
    assert packed.codes().shape == packed.unpack().shape == shape


def test_a_packed_matrix_shares_nothing_and_cannot_change():
    codes, scale = np.ones((4, 3), dtype_of(E4M3)), np.ones(3, np.float32)
    packed = fb.pack_quantized(codes, scale)
    codes[:] = scale[:] = packed.codes()[:] = packed.unpack()[:] = 0
    assert_array_equal(packed.unpack(), np.ones((4, 3)))
    assert not packed.scale.flags.writeable
    for name in ("shape", "dtype", "block", "scale", "nbytes", "anything"):
        with pytest.raises(AttributeError):
            setattr(packed, name, None)
    with pytest.raises(TypeError, match="made by pack"):
        fb.PackedMatrix()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("name", STORAGE)
def test_pickles_and_copies_are_equal(rng, name, protocol):
    packed = fb.pack(rng.standard_normal((70, 19)), name, block=(32, 5) if name in FP8 else None)
    for other in (pickle.loads(pickle.dumps(packed, protocol)), copy.copy(packed), copy.deepcopy(packed)):
        assert repr(other) == repr(packed)
        assert_same_bits(other.codes(), packed.codes())
        assert_same_bits(other.unpack(), packed.unpack())


def test_repr():
    packed = fb.pack(np.ones((4, 3)), E4M3, block=(2, 2))
    assert repr(packed) == f"PackedMatrix(shape=(4, 3), dtype={E4M3}, block=(2, 2), nbytes={packed.nbytes})"


@pytest.mark.parametrize("block", ["channel", "tensor", (128, 128), (32, 1), (32, 2)], ids=str)
def test_packing_takes_little_more_than_codes_and_scales(block):
    b = np.ones((1001, 1001))
    tracemalloc.start()
    packed = fb.pack(b, E4M3, block=block)
    temporary = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 <= packed.nbytes / (b.size + packed.scale.nbytes) < 1.03
    assert temporary < b.size
