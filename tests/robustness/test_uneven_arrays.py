"""Arrays whose leading axes no single stride walks. Large ones are taken in parts, and small ones copied."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import small_integers

UNEVEN = {
    "sliced": lambda x: np.concatenate([x[..., :1, :], x], axis=-2)[..., 1:, :],
    "swapped": lambda x: x.swapaxes(0, -2).copy().swapaxes(0, -2),
    "reversed": lambda x: x[::-1].copy()[::-1],
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("layout", UNEVEN)
@pytest.mark.parametrize("leading", [(3, 5), (3, 700), (2, 3, 300), (2, 300, 3)], ids=str)
def test_each_row_of_a_meets_its_row_of_out(rng, leading, layout, threads):
    a, b, bias = small_integers(rng, (*leading, 40)), small_integers(rng, (40, 15)), small_integers(rng, 15)
    packed, old, uneven = fb.pack(b), small_integers(rng, (*leading, 15)), UNEVEN[layout]
    assert_array_equal(fb.packed_gemm(uneven(a), packed, bias=bias, threads=threads), a @ b + bias)
    for source, out in [(uneven(a), old.copy()), (a, uneven(old)), (uneven(a), uneven(old))]:
        assert fb.packed_gemm(source, packed, beta=2, bias=bias, out=out, threads=threads) is out
        assert_array_equal(out, a @ b + 2 * old + bias)


def test_large_parts_are_not_copied(rng):
    a, out = (UNEVEN["sliced"](small_integers(rng, (4, 2000, 32))) for _ in range(2))
    b = small_integers(rng, (32, 32))
    packed = fb.pack(b)
    tracemalloc.start()
    try:
        fb.packed_gemm(a, packed, out=out, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < a[0].nbytes
    assert_array_equal(out, a @ b)


def test_no_part_overwrites_what_a_later_one_reads(rng):
    x, b = small_integers(rng, (4, 701, 20)), small_integers(rng, (20, 20))
    a, bias, out = x[:-1, 1:], x[1, 5], x[1:, 1:]
    expected = a @ b + bias
    assert_array_equal(fb.packed_gemm(a, fb.pack(b), bias=bias, out=out, threads=1), expected)


def test_errors_are_raised_before_any_part_is_written(rng):
    a, out = (UNEVEN["sliced"](np.ones((3, 700, 20), np.float32)) for _ in range(2))
    with pytest.raises(ValueError, match=r"bias has shape \(19,\)"):
        fb.packed_gemm(a, fb.pack(np.ones((20, 20))), bias=np.ones(19), out=out, threads=1)
    with pytest.raises(ValueError, match=r"a has shape \(3, 700, 20\)"):
        fb.packed_gemm(a, fb.pack(np.ones((21, 20))), out=out, threads=1)
    assert (out == 1).all()
