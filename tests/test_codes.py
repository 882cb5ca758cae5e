"""Promise 1: every code is decoded exactly, and NaN and infinity go where IEEE arithmetic sends them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import (
    FP8,
    STORAGE,
    assert_same_bits,
    assert_same_values,
    dtype_of,
    every_code,
    ieee_product,
    wide,
)

NARROW = STORAGE[1:]


def special_values(name):
    """Those of 0, 1, the smallest, the largest, infinity and NaN that the type has, with both signs."""
    info = ml_dtypes.finfo(dtype_of(name))
    values = [
        0,
        1,
        float(info.smallest_subnormal),
        float(info.smallest_normal),
        float(info.max),
        np.inf,
        np.nan,
    ]
    return np.array(values + [-value for value in values], np.float32).astype(dtype_of(name))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("name", NARROW)
def test_every_code_survives_packing(isa, name, order):
    codes = every_code(name).reshape(-1, 32).copy(order)
    packed = fb.pack(codes)
    assert_same_bits(packed.codes(), codes)
    assert_same_values(packed.unpack(), codes)


@pytest.mark.parametrize("name", NARROW)
def test_every_code_as_a_weight_in_every_place_of_a_step(isa, name):
    codes = every_code(name)
    for place in range(4):
        b = np.zeros((4, len(codes)), codes.dtype)
        b[place] = codes
        assert_array_equal(np.ones(4) @ fb.pack(b), wide(codes))


@pytest.mark.parametrize("rows", [1, 2, 3, 6, 40, 48])
@pytest.mark.parametrize("activation", [1.0, 2.0**20, 2.0**40])
@pytest.mark.parametrize("name", FP8)
def test_every_finite_fp8_code_through_every_decoder(isa, name, activation, rows):
    """With as many rows as K, the weights are widened for the plain kernel."""
    codes = every_code(name)
    codes = codes[np.isfinite(wide(codes))]
    for place in range(4):
        b = np.zeros((48, len(codes)), codes.dtype)
        b[place] = codes
        a = np.full((rows, len(b)), activation)
        for precision in ("float32", "bfloat16"):
            assert_array_equal(fb.packed_gemm(a, fb.pack(b), precision=precision), a @ wide(b))


@pytest.mark.parametrize("rows", [8, 16])
@pytest.mark.parametrize("name", FP8)
def test_every_fp8_code_that_one_tile_decodes_for_others(isa, name, rows):
    """The first k of a chunk are decoded beforehand, and the rest among the multiplications."""
    codes = every_code(name)
    a = np.ones((rows, 300), np.float32)
    for place in [*range(14, 20), 255, 256, 299]:
        b = np.zeros((300, len(codes)), codes.dtype)
        b[place] = codes
        assert_array_equal(a @ fb.pack(b), np.tile(wide(codes), (rows, 1)))


@pytest.mark.parametrize("name", NARROW)
def test_every_code_as_an_activation(isa, name):
    codes = every_code(name)
    assert_array_equal(fb.packed_gemm(codes[:, None], fb.pack([[1.0]]))[:, 0], wide(codes))
    finite = codes[np.isfinite(wide(codes))][:240].reshape(-1, 40)
    assert_array_equal(finite @ fb.pack(np.eye(40)), wide(finite))


@pytest.mark.parametrize("weight_type", STORAGE)
@pytest.mark.parametrize("activation_type", STORAGE)
def test_special_values_times_special_values(isa, activation_type, weight_type):
    a, b = special_values(activation_type)[:, None], special_values(weight_type)[None]
    packed = fb.pack(b)
    assert_same_bits(packed.codes(), b)
    assert_same_values(packed.unpack(), b)
    with np.errstate(over="ignore"):
        expected = ieee_product(a, b).astype(np.float32)
    assert_array_equal(a @ packed, expected)
    assert_array_equal([row @ packed for row in a], expected)


@pytest.mark.parametrize("rows", [1, 5, 40])
@pytest.mark.parametrize("name", STORAGE)
def test_nan_and_infinity_touch_no_other_row_or_column(isa, rng, name, rows):
    a = rng.integers(-2, 3, (rows, 301)).astype(np.float32)
    b = rng.integers(-2, 3, (301, 70)).astype(np.float32)
    b[7, 3], b[300, 69], b[258, 17], b[1, 40] = np.nan, np.nan, np.inf, -np.inf
    b = b.astype(dtype_of(name))
    assert_array_equal(a @ fb.pack(b), ieee_product(a, b))
    a[0, 299], a[-1, 0] = np.inf, np.nan if rows > 1 else 0
    assert_array_equal(a @ fb.pack(b), ieee_product(a, b))
