"""Tiles that go another way than the rest: the first by cold weights, and the last of a panel or two."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import as_cold, each_main_kind, exact_weights
from placement import against_guard_page
from reference import dtype_of, small_integers, wide

each_precision = pytest.mark.parametrize("precision", ["float32", "bfloat16"])


def guarded_out(m, n, dtype=np.float32):
    return against_guard_page(np.full((m, n), np.nan, dtype), "last", writable=True)


@each_main_kind
@each_precision
def test_last_rows_of_a_panel_or_two_are_each_added_once(isa, rng, kind, precision):
    """Seven have a tile of their own, and nine to eleven two that overlap. Later chunks add to their sums."""
    for n, k in [(11, 70), (15, 250), (16, 1030), (29, 530)]:
        packed, weights = exact_weights(rng, (k, n), kind)
        a = against_guard_page(small_integers(rng, (47, k)), "last")
        expected = (wide(a) @ weights).astype(np.float32)
        for m, dtype in itertools.product(
            [7, 9, 10, 11, 15, 19, 21, 23, 31, 34, 47], ["float32", "bfloat16"]
        ):
            out = fb.packed_gemm(a[-m:], packed, out=guarded_out(m, n, dtype_of(dtype)), precision=precision)
            assert_array_equal(wide(out), wide(expected[-m:].astype(out.dtype)), err_msg=f"{m}x{n}x{k}")


@each_main_kind
@each_precision
def test_a_tile_that_fetches_its_own_slice_is_taken_once(isa, rng, kind, precision):
    """Each thread has one for each slab."""
    for n, k in [(300, 200), (130, 4500)]:
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = small_integers(rng, (50, k)), small_integers(rng, n)
        expected = wide(a) @ weights + bias
        for m, threads in itertools.product([7, 13, 18, 26, 50], [1, 3]):
            out, cold = guarded_out(m, n), as_cold(packed)
            fb.packed_gemm(a[:m], cold, bias=bias, out=out, precision=precision, threads=threads)
            assert_array_equal(out, expected[:m], err_msg=f"{m}x{n}x{k}")
