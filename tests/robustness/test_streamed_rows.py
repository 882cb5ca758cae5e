"""Many rows by a few columns, which Zen 5 reads in ways of their own if they are long or in memory."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from placement import against_guard_page
from reference import assert_same_bits, dtype_of, ieee_product, small_integers, wide

IN_MEMORY = 4_300_000  # floats


def overlapping_rows(values, k):
    """They count as a large array, and end at a guard page."""
    return sliding_window_view(against_guard_page(values.astype(np.float32), "last"), k)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz"])
@pytest.mark.parametrize("k", [2049, 4096, 4099, 8500])
def test_long_rows_by_a_lone_panel_have_the_same_bits_as_in_small_batches(isa, rng, name, k):
    a = overlapping_rows(rng.standard_normal(k + IN_MEMORY // k), k)
    packed = fb.pack(rng.standard_normal((k, 15), np.float32), name)
    options = {"bias": rng.standard_normal(15), "activation": "gelu", "out_dtype": "float16"} if k % 2 else {}
    batches = [fb.packed_gemm(part, packed, **options) for part in np.array_split(a, 7)]
    assert_same_bits(fb.packed_gemm(a, packed, threads=1, **options), np.concatenate(batches))


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_long_rows_by_a_lone_panel_are_each_taken_once(isa, rng, threads):
    """Blocks of these heights leave tiles of nine to twelve rows, or are too short for them."""
    k = 40_000
    a, b = overlapping_rows(small_integers(rng, k + 288), k), small_integers(rng, (k, 14))
    packed, expected = fb.pack(b), np.stack([row @ b for row in a])
    for m in (109, 120, 131, 265, 289):
        out = against_guard_page(np.full((m, 14), np.nan, np.float32), "last", writable=True)
        assert_array_equal(fb.packed_gemm(a[-m:], packed, out=out, threads=threads), expected[-m:])


@pytest.mark.parametrize("n", [2, 3, 4, 7, 8, 11, 12])
def test_short_rows_that_lie_end_to_end(isa, rng, n):
    for k in (9, 14, 15 if n < 4 else 55):
        a = against_guard_page(small_integers(rng, (IN_MEMORY // 4 // k + 5, k)), "last")
        b, scale = small_integers(rng, (k, n), "float8_e4m3fn"), np.arange(1, n + 1, dtype=np.float32)
        result = fb.packed_gemm(a, fb.pack_quantized(b, scale), bias=scale)
        assert_array_equal(result, a @ (b.astype(np.float32) * scale) + scale, err_msg=str(k))


@pytest.mark.parametrize("name", ["float32", "float8_e5m2"])
@pytest.mark.parametrize("n", [7, 8, 9, 10])
def test_rows_taken_in_twos_have_the_same_bits_as_alone(isa, rng, name, n):
    for k in (131, 256, 301, 1024, 1039, 2100):
        a = against_guard_page(rng.standard_normal((13, k), np.float32), "last")
        packed = fb.pack(rng.standard_normal((k, n), np.float32), name)
        one_by_one = np.stack([row @ packed for row in a])
        for m in (2, 11, 12, 13):
            assert_same_bits(a[-m:] @ packed, one_by_one[-m:])
            assert_same_bits(a[::-1][:m] @ packed, one_by_one[::-1][:m])


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
@pytest.mark.parametrize("n", [7, 10])
def test_an_infinity_that_a_tail_overlaps_counts_once(isa, rng, name, n):
    a, b = small_integers(rng, (13, 1001)), small_integers(rng, (1001, n))
    a[0, 986] = a[12, 990] = b[987, 0] = b[989, -1] = np.inf
    b = b.astype(dtype_of(name))
    assert_array_equal(a @ fb.pack(b), ieee_product(a, b))


@pytest.mark.parametrize("n", [1, 3, 4, 6])
def test_a_dozen_long_rows_have_the_same_bits_as_alone(isa, rng, n):
    a, b = rng.standard_normal((21, 5003), np.float32), rng.standard_normal((5003, n), np.float32)
    packed = fb.pack(b)
    one_by_one = np.stack([row @ packed for row in a])
    assert np.abs(one_by_one - wide(a) @ wide(b)).max() < 1e-3
    for m in (5, 11, 13, 16, 21):
        assert_same_bits(a[:m] @ packed, one_by_one[:m])


@pytest.mark.parametrize(
    ("name", "n", "k"),
    [
        ("float32", 9, 1039),
        ("float32", 10, 1300),
        ("float32", 11, 1024),
        ("float32", 22, 2048),
        ("bfloat16", 9, 386),
        ("float8_e4m3fn", 10, 2063),
    ],
)
def test_columns_laid_end_to_end_give_the_bits_of_small_batches(isa, rng, name, n, k):
    a = overlapping_rows(rng.standard_normal(k + IN_MEMORY // k), k)
    packed = fb.pack(rng.standard_normal((k, n), np.float32), name)
    batches = [a[row : row + 100] @ packed for row in range(0, len(a), 100)]
    assert_same_bits(fb.packed_gemm(a, packed, threads=1), np.concatenate(batches))
