"""Packing reads its source in pieces whose form depends on the shape, the type and the memory order."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import (
    STORAGE,
    assert_same_bits,
    dtype_of,
    every_code,
    ieee_product,
    quantize_with_numpy,
    small_integers,
    wide,
)

E4M3 = "float8_e4m3fn"
# (K, N): tiny, short columns, few columns, narrow, and either side of where columns stop counting as short.
SHAPES = [(1, 1), (2, 7), (1, 300), (5, 1100), (31, 530), (64, 129), (900, 16), (700, 19), (1300, 3), (65, 1)]
SHAPES += [(129, 20), (384, 20), (385, 20), (640, 20), (641, 20)]
# Rows that are read beyond their ends, and narrow columns that are longer than a piece.
SHAPES += [(65, 11), (133, 7), (12_301, 5)]
BLOCKS = ["channel", "tensor", (32, 1), (1, 32), (2, 16), (6, 17), (128, 128)]


def uneven(rng, shape, name):
    """Neighbours differ so much that a wrong one would show in a scale."""
    values = np.ldexp(rng.standard_normal(shape, np.float32), rng.integers(-9, 9, shape, np.int32))
    return values.astype(dtype_of(name))


def layouts(b):
    """Both orders, alone and amid larger values that must not be read."""
    for order in "CF":
        yield b.copy(order)
        surrounded = np.full((b.shape[0] + 2, b.shape[1] + 2), 60_000, b.dtype, order)
        surrounded[1:-1, 1:-1] = b
        yield surrounded[1:-1, 1:-1]


def assert_quantized_by_the_formula(b, block):
    codes, scale = quantize_with_numpy(b.astype(np.float32), E4M3, block)
    for source in layouts(b):
        packed = fb.pack(source, E4M3, block=block)
        assert_same_bits(packed.codes(), codes)
        assert_same_bits(packed.scale, scale)


@pytest.mark.parametrize("source_type", ["float32", "bfloat16"])
@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_quantizing_small_and_thin_matrices(isa, rng, block, source_type):
    for shape in SHAPES:
        assert_quantized_by_the_formula(uneven(rng, shape, source_type), block)


@pytest.mark.parametrize("block", ["channel", (6, 17)], ids=str)
def test_quantizing_a_matrix_whose_codes_bypass_the_cache(isa, rng, block):
    assert_quantized_by_the_formula(uneven(rng, (1027, 1030), "float32"), block)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", E4M3])
def test_packing_small_and_thin_matrices_pads_them_with_zeros(isa, rng, name):
    for shape in SHAPES:
        a, b = small_integers(rng, (3, shape[0])), small_integers(rng, shape, name)
        sources = [b] if name == E4M3 else [b, b.astype(np.float64)]
        for source in (source for values in sources for source in layouts(values)):
            fb.pack(np.full((80, 1100), np.nan, dtype_of(name)))  # what scratch holds must not matter
            packed = fb.pack(source, name)
            assert_same_bits(packed.codes(), b)
            assert_array_equal(a @ packed, ieee_product(a, b))


@pytest.mark.parametrize("shape", [(300, 5), (2500, 10)], ids=str)
def test_packing_a_narrow_matrix_keeps_every_bit_of_a_float32(isa, rng, shape):
    b = rng.integers(0, 2**32, shape, np.uint32)
    b[::3] |= 0x7F80_0000  # NaNs of any payload, quiet or not
    for source in layouts(b):
        assert_array_equal(fb.pack(source.view(np.float32)).codes().view(np.uint32), b)


@pytest.mark.parametrize("name", STORAGE[3:])
def test_a_lone_nan_or_infinity_is_noticed_in_each_byte_of_a_lane(isa, name):
    codes = every_code(name)
    a = np.ones((1, 9), np.float32)
    for special in codes[~np.isfinite(wide(codes))]:
        for place in [(0, 0), (1, 1), (2, 18), (3, 19), (8, 20)]:
            b = np.ones((9, 21), codes.dtype)
            b[place] = special
            for order in "CF":
                assert_array_equal(a @ fb.pack(b.copy(order)), ieee_product(a, b))


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_quantizing_names_a_nan_in_the_last_corner(rng, block):
    for k, n in SHAPES:
        b = uneven(rng, (k, n), "float32")
        b[-1, -1] = np.nan
        for source in layouts(b):
            with pytest.raises(ValueError, match=rf"b\[{k - 1}, {n - 1}\] is NaN"):
                fb.pack(source, E4M3, block=block)
