"""A column-major `a` by up to 64 columns, which is not transposed."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import each_simd_set, exact_weights
from placement import LAYOUTS, against_guard_page
from reference import assert_same_bits, assert_same_values, dtype_of, small_integers, wide
from summation_order import product_in_order


@each_simd_set
@pytest.mark.parametrize(
    "n, k", [(1, 15), (1, 2063), (2, 2064), (3, 45), (7, 100), (9, 1100), (16, 600), (22, 530)]
)
def test_sums_keep_the_stated_order(isa, rng, n, k):
    a, b = rng.standard_normal((k, 100), np.float32).T, rng.standard_normal((k, n), np.float32)
    assert_same_bits(a @ fb.pack(b), product_in_order(a, b, None, None))


@each_simd_set
@pytest.mark.parametrize(
    "name, block",
    [("float32", None), ("bfloat16", None), ("float8_e4m3fn", "channel"), ("float8_e5m2", (32, 1))],
    ids=str,
)
def test_the_bits_are_those_of_row_major(isa, rng, name, block):
    """Columns that lie whole pages apart, as with 256 or 1024 rows, are read fewer at a time."""
    values = rng.standard_normal(1024 * 700, np.float32)
    depths = itertools.cycle([1, 16, 17, 31, 48, 90, 130, 257, 700])
    for n, m in itertools.product(range(1, 24), [33, 97, 256, 531, 1024]):
        k = next(depths)
        a, packed = values[: m * k].reshape(k, m).T, fb.pack(rng.standard_normal((k, n)), name, block=block)
        expected = a.copy("C") @ packed
        assert_same_bits(a @ packed, expected)
        assert_same_bits(fb.packed_gemm(a, packed, out=np.full((m, n), np.nan, np.float32, "F")), expected)


@each_simd_set
@pytest.mark.parametrize("end", ["first", "last"])
@pytest.mark.parametrize("input_type", ["float32", "float64", "bfloat16"])
def test_every_row_counts_once_and_nothing_else_is_touched(isa, rng, input_type, end):
    """The last vector overlaps the one before it."""
    for (n, k), m in itertools.product([(1, 21), (2, 5), (5, 9)], [16, 20, 31, 63, 64, 65, 113, 1030, 4100]):
        packed, weights = exact_weights(rng, (k, n), ("float32", None))
        a, bias = (
            against_guard_page(small_integers(rng, (m, k), input_type), end, "F"),
            small_integers(rng, n),
        )
        out = against_guard_page(small_integers(rng, (m, n)), end, writable=True)
        expected = wide(a) @ weights + out + bias
        assert_array_equal(fb.packed_gemm(a, packed, beta=1, bias=bias, out=out), expected, f"{m}x{n}x{k}")


@each_simd_set
@pytest.mark.parametrize("input_type", ["float32", "float64", "float16", "int8"])
def test_long_columns_in_any_layout_and_among_threads(isa, rng, input_type):
    """Those that need converting fill the scratch, and 130 rows of them leave a last block of two."""
    layouts = ["column-major", "column-major unaligned", "column-major byte-swapped"]
    for m, n, k in [(130, 1, 4111), (130, 2, 4111), (1100, 12, 527)]:
        packed, weights = exact_weights(rng, (k, n), ("float32", None))
        a = small_integers(rng, (m, k)).astype(dtype_of(input_type))
        expected = wide(a) @ weights
        for layout, threads in zip(layouts, [1, 3, 2], strict=True):
            assert_array_equal(fb.packed_gemm(LAYOUTS[layout](a), packed, threads=threads), expected)
        assert_array_equal(a[:, ::-1].copy("F")[:, ::-1] @ packed, expected)


@each_simd_set
@pytest.mark.parametrize("input_type", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 3])
def test_every_branch_and_tail_of_the_tree(isa, rng, n, input_type):
    """A pass takes several chains of a short K, and part of a long one. K % 16 of them have one more k."""
    for whole, rest in itertools.product(
        [16, 32, 48, 64, 80, 112, 128, 144, 256, 528, 2048, 4112], range(16)
    ):
        k = whole + rest
        a = against_guard_page(rng.standard_normal((83, k), np.float32).astype(input_type), "last", "F")
        packed = fb.pack(rng.standard_normal((k, n)))
        assert_same_bits(a @ packed, a.astype(np.float32, "C") @ packed)


@each_simd_set
@pytest.mark.parametrize("input_type", ["float32", "float64", "float16"])
def test_one_column_wherever_a_and_out_start_in_a_cache_line(isa, rng, input_type):
    """The second vector starts where the sums are aligned, and those of a short K wait in `out`."""
    for m, k in itertools.product([16, 17, 27, 33, 63, 64, 79, 81], [*range(1, 16), 20, 50, 140]):
        values, b = small_integers(rng, m * k + 16, input_type), small_integers(rng, (k, 1))
        packed = fb.pack(b)
        for start in range(16):
            a, frame = values[start : start + m * k].reshape(k, m).T, np.full((m + 32, 1), 7, np.float32)
            expected, rows = frame.copy(), slice(start + 1, start + 1 + m)
            expected[rows] = wide(a) @ b
            fb.packed_gemm(a, packed, out=frame[rows])
            assert_array_equal(frame, expected, f"{m}x{k} from {start}")


@each_simd_set
@pytest.mark.parametrize("input_type", ["float32", "float64", "int8"])
def test_one_column_by_several_blocks_of_rows(isa, rng, input_type):
    """Blocks that need converting fill the slab."""
    for (m, k), threads in itertools.product([(2048, 256), (16389, 11), (16390, 130), (1024, 6200)], [1, 3]):
        packed, weights = exact_weights(rng, (k, 1), ("float8_e4m3fn", "channel" if k > 15 else None))
        a, bias = small_integers(rng, (m, k)).astype(input_type, "F"), small_integers(rng, 1)
        assert_array_equal(fb.packed_gemm(a, packed, bias=bias, threads=threads), wide(a) @ weights + bias)


@each_simd_set
def test_a_sum_that_underflows_is_a_positive_zero(isa):
    for n, k in [(1, 3), (1, 13), (1, 40), (1, 300), (4, 7), (2, 300)]:
        a, packed = np.full((70, k), -1e-30, np.float32, "F"), fb.pack(np.full((k, n), 1e-30))
        assert_same_bits(a @ packed, np.zeros((70, n), np.float32))


@each_simd_set
def test_the_gaps_between_rows_of_out_are_left_alone(isa, rng):
    for n, m in itertools.product(range(1, 23), [61, 130]):
        a, b = small_integers(rng, (m, 270)).copy("F"), small_integers(rng, (270, n))
        frame, expected = np.full((2, m, n + 3), 7, np.float32)
        expected[:, 1:-2] = a @ b
        fb.packed_gemm(a, fb.pack(b), out=frame[:, 1:-2])
        assert_array_equal(frame, expected, f"{m}x{n}")


@pytest.mark.parametrize("input_type", ["float32", "float64", "float16"])
def test_a_few_dozen_rows_by_a_narrow_matrix(isa, rng, input_type):
    """Up to 64 are converted at once, which fills the scratch."""
    for (n, k), m in itertools.product([(2, 2063), (22, 527)], [2, 17, 19, 63, 64, 65]):
        packed, weights = exact_weights(rng, (k, n), ("float32", None))
        a = against_guard_page(small_integers(rng, (m, k), input_type), "last", "F")
        assert_array_equal(a @ packed, wide(a) @ weights, f"{m}x{n}x{k}")


@each_simd_set
@pytest.mark.parametrize("k", [40, 300])
def test_nan_touches_only_its_own_row_or_column(isa, rng, k):
    a, codes = small_integers(rng, (70, k)).copy("F"), small_integers(rng, (k, 6), "float8_e4m3fn")
    a[55, k - 1] = codes[3, 4] = np.nan
    expected = np.nan_to_num(wide(a)) @ np.nan_to_num(wide(codes))
    expected[55] = expected[:, 4] = np.nan
    assert_same_values(a @ fb.pack(codes), expected)


@each_simd_set
@pytest.mark.parametrize(
    "name, block", [("float32", None), ("float16", None), ("float8_e4m3fn", "channel")], ids=str
)
def test_tall_tiles_give_the_bits_of_row_major(isa, rng, name, block):
    """With AVX-512 they have 12 or 16 rows, and the last starts among earlier ones."""
    depths, heights = itertools.cycle([2, 9, 40, 255, 257, 600, 13]), itertools.cycle(range(64, 81))
    for n, options in itertools.product(range(3, 66), [{}, {"alpha": -0.3, "beta": 1}]):
        m, k = next(heights), next(depths)
        a, old = rng.standard_normal((m, k), np.float32), rng.standard_normal((m, n), np.float32)
        packed = fb.pack(rng.standard_normal((k, n)), name, block=block)
        assert_same_bits(
            *(fb.packed_gemm(a.copy(order), packed, out=old.copy(), **options) for order in "FC")
        )


@each_simd_set
@pytest.mark.parametrize("end", ["first", "last"])
def test_tall_tiles_stay_within_a_and_out(isa, rng, end):
    for (n, k), m in itertools.product(
        [(13, 7), (30, 20), (57, 9), (32, 300)], [*range(15, 41), 65, 270, 1030]
    ):
        a = against_guard_page(small_integers(rng, (m, k)), end, "F")
        b, bias = small_integers(rng, (k, n)), small_integers(rng, n)
        packed, out = fb.pack(b), against_guard_page(np.full((m, n), np.nan, np.float32), end, writable=True)
        assert_array_equal(fb.packed_gemm(a, packed, bias=bias, out=out), a @ b + bias, f"{m}x{n}x{k}")
        assert_array_equal(fb.packed_gemm(a, packed, beta=1, out=out), 2 * a @ b + bias, f"{m}x{n}x{k}")
        assert_array_equal(fb.packed_gemm(a, packed, activation="relu", out=out), np.maximum(a @ b, 0))


@pytest.mark.parametrize("end", ["first", "last"])
def test_a_few_rows_or_a_k_of_a_few_are_transposed_within_a(isa, rng, end):
    for few, many in itertools.product(range(2, 9), [15, 16, 17, 35, 64]):
        for m, k in (few, many), (many, few):
            a, b = against_guard_page(small_integers(rng, (m, k)), end, "F"), small_integers(rng, (k, 70))
            assert_array_equal(a @ fb.pack(b), a @ b, f"{m}x{k}")


def test_bfloat16_precision_rounds_it_as_it_does_row_major(isa, rng):
    for n, k in [(8, 300), (12, 100), (16, 2100)]:
        a, packed = (
            rng.standard_normal((100, k), np.float32),
            fb.pack(rng.standard_normal((k, n)), "bfloat16"),
        )
        assert_same_bits(*(fb.packed_gemm(a.copy(order), packed, precision="bfloat16") for order in "FC"))
