"""A few rows by a few panels of float32, whose chunks are taken out of order, some from a folded copy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import each_simd_set
from placement import against_guard_page
from reference import assert_same_bits, dtype_of, small_integers, wide
from summation_order import product_in_order

COLUMNS = [15, 16, 23, 24, 25, 33, 36, 37, 56, 68, 104, 113, 144, 145]
DEPTHS = [1, 255, 256, 300, 768, 1281, 2047, 2048, 2305, 3071, 3072, 4700, 5120]


def multiply_twice(a, packed, **options):
    """The second time, the weights count as cached."""
    fb.packed_gemm(a, packed, threads=1)
    return fb.packed_gemm(a, packed, threads=1, **options)


@pytest.mark.parametrize("order", "CF")
def test_every_weight_counts_once_and_nothing_else_is_touched(isa, rng, order):
    for n, k in [*itertools.product(COLUMNS, DEPTHS), (23, 65_536), (23, 65_537)]:
        b = small_integers(rng, (k, n)).copy(order)
        a = against_guard_page(small_integers(rng, (1, k)), "last")
        out = against_guard_page(np.full((1, n), np.nan, np.float32), "last", writable=True)
        assert_array_equal(multiply_twice(a, fb.pack(b), out=out), wide(a) @ wide(b), err_msg=f"{n}x{k}")


@pytest.mark.parametrize("n", [15, 16, 24, 32, 33, 36, 56, 65, 80])
def test_every_number_of_rows_stays_within_a_and_out(isa, rng, n):
    for k in (512, 769, 1280, 2048, 3900):
        b = small_integers(rng, (k, n))
        packed = fb.pack(b)
        for m in range(2, 17 if n <= 16 or n > 64 else 5):
            a = against_guard_page(small_integers(rng, (m, k)), "last")[:: (-1) ** m]
            out = against_guard_page(np.full((m, n), np.nan, np.float32), "last", writable=True)
            assert_array_equal(multiply_twice(a, packed, out=out), wide(a) @ wide(b), err_msg=f"{m}x{k}")


@each_simd_set
@pytest.mark.parametrize(("m", "n", "k"), [(1, 48, 1100), (1, 23, 5700), (3, 35, 2400), (11, 15, 900)])
def test_sums_keep_the_stated_order(isa, rng, m, n, k):
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    assert_same_bits(multiply_twice(a, fb.pack(b)), product_in_order(a, b, None, None))


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_rows_with_an_epilogue_give_the_bits_of_a_batch(isa, rng, name):
    for m, n, k in [(1, 20, 100), (1, 37, 3000), (1, 130, 700), (2, 37, 3000), (10, 15, 600)]:
        a, packed = rng.standard_normal((20, k)).astype(dtype_of(name)), fb.pack(rng.standard_normal((k, n)))
        options = {"alpha": 0.1, "bias": rng.standard_normal(n), "activation": "gelu", "out_dtype": name}
        assert_same_bits(multiply_twice(a[:m], packed, **options), fb.packed_gemm(a, packed, **options)[:m])


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_nan_and_infinity_in_a_folded_column_touch_no_other(isa, rng, special):
    a, b = np.ones((1, 2400), np.float32), small_integers(rng, (2400, 38))
    for k, col in itertools.product([0, 300, 1023, 1800, 2399], [32, 35, 37]):
        spoiled = b.copy()
        spoiled[k, col] = special
        assert_array_equal(multiply_twice(a, fb.pack(spoiled))[0], wide(spoiled).sum(0))
