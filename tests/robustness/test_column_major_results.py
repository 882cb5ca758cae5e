"""A column-major `out` with a short K, where `a` and the weights change roles."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import POISON, each_simd_set
from placement import LAYOUTS, against_guard_page
from reference import assert_same_bits, assert_same_values, dtype_of, small_integers, wide
from summation_order import product_in_order

SHAPES = [(32, 16, 1), (9, 40, 3), (47, 21, 7), (100, 5, 13), (300, 2, 5), (130, 250, 33), (530, 90, 255)]


def column_major(m, n, name="float32"):
    return np.full((m, n), np.nan, dtype_of(name), order="F")


@each_simd_set
@pytest.mark.parametrize("m, n, k", [*SHAPES, (530, 90, 256)])
def test_sums_keep_the_stated_order_and_the_bias_comes_last(isa, rng, m, n, k):
    """The bias is one more k, for which a whole chunk has no room."""
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    packed, bias = fb.pack(b), rng.standard_normal(n, np.float32)
    expected = product_in_order(a, b, None, None)
    assert_same_bits(fb.packed_gemm(a, packed, out=column_major(m, n)), expected)
    assert_same_bits(fb.packed_gemm(a, packed, bias=bias, out=column_major(m, n)), expected + bias)


@pytest.mark.parametrize("out_type", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_every_epilogue_gives_the_bits_of_row_major(isa, rng, name, out_type):
    for m, n, k in SHAPES[:-1]:
        a, bias = rng.standard_normal((m, k), np.float32), rng.standard_normal(n, np.float32)
        packed = fb.pack(rng.standard_normal((k, n)).astype(dtype_of(name)))
        old = rng.standard_normal((m, n)).astype(dtype_of(out_type))
        for options in [
            {},
            {"bias": bias, "activation": "gelu"},
            {"bias": bias, "alpha": 0.3},
            {"bias": bias, "beta": 1},
            {"alpha": 0.3},
            {"alpha": -0.3, "beta": 1},
            {"beta": 0.7, "activation": "relu"},
        ]:
            assert_same_bits(*(fb.packed_gemm(a, packed, out=old.copy(order), **options) for order in "FC"))


@pytest.mark.parametrize("end", ["first", "last"])
@pytest.mark.parametrize("order", "CF")
def test_the_product_stays_within_a_bias_and_out(isa, rng, order, end):
    for m, (n, k) in itertools.product(
        [9, 16, 33, 48, 79, 270], [(3, 2), (17, 3), (40, 4), (35, 7), (64, 9)]
    ):
        a = against_guard_page(small_integers(rng, (m, k)), end, order)
        b, bias = small_integers(rng, (k, n)), against_guard_page(small_integers(rng, n), end)
        out = against_guard_page(column_major(m, n), end, "F", writable=True)
        assert_array_equal(fb.packed_gemm(a, fb.pack(b), bias=bias, out=out), a @ b + bias, f"{m}x{n}x{k}")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_may_have_any_layout_and_type(isa, rng, layout):
    b = small_integers(rng, (6, 37))
    for name in ("float32", "float64", "bfloat16", "int8"):
        a = small_integers(rng, (75, 6), name)
        assert_array_equal(
            fb.packed_gemm(LAYOUTS[layout](a), fb.pack(b), out=column_major(75, 37)), wide(a) @ b
        )


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("m, n, k", [(17000, 70, 2), (3000, 300, 60), (40, 9000, 5), (100, 3000, 40)])
def test_blocks_and_slabs_add_to_each_element_once(isa, rng, m, n, k, threads):
    a, b, old = small_integers(rng, (m, k)), small_integers(rng, (k, n)), small_integers(rng, (m, n))
    frame = np.full((m + 2, n + 2), POISON, np.uint32, order="F")
    out, bias = frame.view(np.float32)[1:-1, 1:-1], small_integers(rng, n)
    fb.packed_gemm(a, fb.pack(b), bias=bias, out=out, threads=threads)
    assert np.array_equal(out, a @ b + bias)
    out[...] = old
    fb.packed_gemm(a, fb.pack(b), beta=1, out=out, threads=threads)
    assert np.array_equal(out, a @ b + old)
    assert np.count_nonzero(frame == POISON) == frame.size - out.size


@pytest.mark.parametrize("name", ["float32", "float8_e4m3fn"])
def test_nan_touches_only_its_own_row_or_column(isa, rng, name):
    a, codes, bias = small_integers(rng, (70, 5)), small_integers(rng, (5, 40), name), small_integers(rng, 40)
    expected = wide(a) @ wide(codes) + bias
    a[69, 4] = codes[3, 4] = bias[39] = expected[69] = expected[:, [4, 39]] = np.nan
    assert_array_equal(fb.packed_gemm(a, fb.pack(codes), bias=bias, out=column_major(70, 40)), expected)


def test_a_chain_that_underflows_to_minus_zero_gives_plus_zero(isa):
    a, packed = np.full((40, 7), -(2.0**-100), np.float32), fb.pack(np.full((7, 20), 2.0**-100, np.float32))
    for bias in None, np.full(20, -0.0):
        assert_same_values(fb.packed_gemm(a, packed, bias=bias, out=column_major(40, 20)), np.zeros((40, 20)))
