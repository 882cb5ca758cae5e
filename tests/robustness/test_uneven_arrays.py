"""Arrays whose leading axes no single stride walks. Large ones are taken in parts, and small ones copied."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import assert_same_bits, small_integers

UNEVEN = {
    "sliced": lambda x: np.concatenate([x[..., :1, :], x], axis=-2)[..., 1:, :],
    "swapped": lambda x: x.swapaxes(0, -2).copy().swapaxes(0, -2),
    "reversed": lambda x: x[::-1].copy()[::-1],
    "column-major": lambda x: x.swapaxes(-1, -2).copy().swapaxes(-1, -2),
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


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_parts_have_the_bits_of_a_copy(isa, rng, name, precision, threads):
    """A thread's next task often has the same rows as its last, but of another part."""
    shapes = [(9, 3, 1, 900), (5, 2, 30, 2100), (41, 70, 20, 64), (3, 300, 130, 300), (7, 260, 200, 9)]
    for (parts, m, n, k), order in itertools.product(shapes, "CF"):
        packed, options = fb.pack(rng.standard_normal((k, n)), name), {"beta": 1, "precision": precision}
        a, old = (rng.standard_normal((parts, m, size), np.float32) for size in (k, n))
        uneven = UNEVEN["sliced" if order == "C" else "column-major"]
        expected = fb.packed_gemm(a, packed, out=old.copy(), threads=1, **options)
        assert_same_bits(
            fb.packed_gemm(uneven(a), packed, out=uneven(old), threads=threads, **options), expected
        )


@pytest.mark.parametrize("gap", [1, 2, 4])
def test_parts_that_are_aligned_differently(rng, gap):
    a, b, old = (
        small_integers(rng, (5, 2, 4200)),
        small_integers(rng, (4200, 16)),
        small_integers(rng, (5, 2, 16)),
    )
    strides = (a.strides[0] + gap, *a.strides[1:])
    shifted = np.ndarray(a.shape, a.dtype, bytearray(a.nbytes + 5 * gap), strides=strides)
    shifted[...] = a
    for threads in 1, 8:
        out = fb.packed_gemm(shifted, fb.pack(b), beta=1, out=old.copy(), threads=threads)
        assert_array_equal(out, a @ b + old)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("leading", [(4, 2000), (100, 80)], ids=str)
def test_large_parts_are_not_copied(rng, leading, threads):
    a, out = (UNEVEN["sliced"](small_integers(rng, (*leading, 32))) for _ in range(2))
    b = small_integers(rng, (32, 32))
    packed = fb.pack(b)
    tracemalloc.start()
    try:
        fb.packed_gemm(a, packed, out=out, threads=threads)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < a[0].nbytes
    assert_array_equal(out, a @ b)


def test_an_out_is_refused_just_if_its_elements_overlap(rng):
    a, b = small_integers(rng, (2, 3, 5)), small_integers(rng, (5, 2))
    packed, memory, refused = fb.pack(b), np.zeros(200, np.float32), 0
    for strides in itertools.product([0, 2, 4, -4, 8, 12, -16, 22, 24, 48], repeat=3):
        out = np.ndarray((2, 3, 2), np.float32, memory, 400, strides)
        places = sorted(np.dot(index, strides) for index in np.ndindex(out.shape))
        if np.diff(places).min() >= 4:
            assert_array_equal(fb.packed_gemm(a, packed, out=out), a @ b, str(strides))
            continue
        refused += 1
        with pytest.raises(ValueError, match="overlap each other"):
            fb.packed_gemm(a, packed, out=out)
    assert 0 < refused < 1000


@pytest.mark.parametrize("out_type", ["<f4", ">f4", "f2"])
@pytest.mark.parametrize("layout", UNEVEN)
def test_a_small_out_is_not_read_without_beta(rng, layout, out_type):
    a, b = small_integers(rng, (3, 4, 6)), small_integers(rng, (6, 5))
    out = UNEVEN[layout](np.full((3, 4, 5), np.nan, out_type))
    assert fb.packed_gemm(a, fb.pack(b), out=out) is out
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
