"""Rows of `out` with fewer than 64 columns, which the epilogue joins if they lie end to end."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import each_simd_set, exact_weights
from placement import against_guard_page
from reference import assert_same_bits, dtype_of, small_integers, wide
from summation_order import epilogue_in_order, product_in_order


@each_simd_set
@pytest.mark.parametrize("end", ["first", "last"])
def test_every_width_meets_its_own_bias_and_stays_within_out(isa, rng, end):
    """The last of the heights has more rows than are finished at once."""
    for n, k in zip(range(1, 66), itertools.cycle([2, 7, 13, 30])):
        a, b = rng.standard_normal((6200 // n + 67, k), np.float32), rng.standard_normal((k, n), np.float32)
        old, bias = rng.standard_normal((len(a), n), np.float32), rng.standard_normal(n, np.float32)
        packed, expected = (
            fb.pack(b),
            epilogue_in_order(product_in_order(a, b, None, None), 0.3, 0.7, old, bias),
        )
        for m in (16, 31, 65, len(a)):
            out = against_guard_page(old[:m], end, writable=True)
            fb.packed_gemm(a[:m], packed, alpha=0.3, beta=0.7, bias=bias, out=out)
            assert_same_bits(out, expected[:m])


@pytest.mark.parametrize("out_type", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name, block", [("float32", None), ("float8_e4m3fn", (32, 1))], ids=str)
def test_the_bits_are_those_of_rows_that_lie_apart(isa, rng, name, block, out_type):
    for n, k in [(1, 3), (2, 40), (5, 4), (12, 70), (16, 9), (23, 300), (48, 5), (63, 20)]:
        packed, bias = fb.pack(rng.standard_normal((k, n)), name, block=block), rng.standard_normal(n)
        for m, options in itertools.product(
            [2, 15, 37, 100], [{"activation": "silu"}, {"bias": bias, "activation": "gelu"}, {"beta": -2}]
        ):
            a = rng.standard_normal((m, k), np.float32)
            apart = rng.standard_normal((m, n + 1)).astype(dtype_of(out_type))[:, :n]
            joined = apart.copy()
            assert_same_bits(*(fb.packed_gemm(a, packed, out=out, **options) for out in (joined, apart)))


def test_an_fp8_nan_fills_only_its_own_column(isa, rng):
    for n in (3, 12, 21, 32):
        a, codes = small_integers(rng, (70, 5)), small_integers(rng, (5, n), "float8_e4m3fn")
        expected = -(wide(a) @ wide(codes))
        codes[2, 1] = expected[:, 1] = np.nan
        assert_array_equal(fb.packed_gemm(a, fb.pack(codes), alpha=-1), expected)


@pytest.mark.parametrize("kind", [("float32", None), ("float8_e5m2", "channel")], ids=str)
@pytest.mark.parametrize(
    "n, k",
    [
        (1, 2),
        (2, 3),
        (5, 16),
        (8, 1),
        (13, 9),
        (16, 16),
        (17, 3),
        (41, 8),
        (64, 16),
        (1, 20),
        (3, 40),
        (9, 256),
    ],
)
def test_thousands_of_rows_in_a_block_are_each_finished_once(isa, rng, kind, n, k):
    packed, weights = exact_weights(rng, (k, n), kind)
    a, bias = small_integers(rng, (13001, k)), small_integers(rng, n)
    product = wide(a) @ weights
    assert np.array_equal(a @ packed, product)
    for width in (n, n + 1):
        frame = small_integers(rng, (len(a), width))
        expected = wide(frame)
        expected[:, :n] = np.maximum(product + 2 * frame[:, :n] + bias, 0)
        fb.packed_gemm(a, packed, beta=2, bias=bias, activation="relu", out=frame[:, :n])
        assert np.array_equal(frame, expected)
