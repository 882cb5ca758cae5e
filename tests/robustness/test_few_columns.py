"""Many rows by few columns, where a vector holds sums from several rows."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import each_simd_set, exact_weights
from placement import LAYOUTS, against_guard_page
from reference import ACTIVATIONS, WIDE, assert_same_bits, dtype_of, small_integers, wide
from summation_order import product_in_order

COLUMNS = [*range(1, 26), 65, 68, 78, 83, 88]
KINDS = [("float32", None), ("float8_e4m3fn", "channel"), ("float8_e5m2", (3, 7)), ("float8_e4m3fn", (32, 8))]
some_kinds = pytest.mark.parametrize("kind", KINDS, ids=str)


@some_kinds
@pytest.mark.parametrize("end", ["first", "last"])
def test_the_product_stays_within_a_and_out(isa, rng, kind, end):
    for n, k in itertools.product(COLUMNS, [2, 3, 9, 14, 43, 44, 261]):
        packed, weights = exact_weights(rng, (k, n), kind)
        for m in (48, 59):  # whole tiles of every height, and some rows more
            a = against_guard_page(small_integers(rng, (m, k)), end)
            out = against_guard_page(np.full((m, n), np.nan, np.float32), end, writable=True)
            assert_array_equal(fb.packed_gemm(a, packed, out=out), wide(a) @ weights, err_msg=f"{m}x{n}x{k}")


def test_nothing_between_the_rows_is_read_or_written(isa, rng):
    for n, k in itertools.product(COLUMNS, [3, 41]):
        packed, weights = exact_weights(rng, (k, n), KINDS[0])
        a, out = np.full((50, k + 3), np.nan, np.float32), np.full((50, n + 1), 0.5, np.float32)
        a[:, :k] = small_integers(rng, (50, k))
        fb.packed_gemm(a[::-1, :k], packed, out=out[::-1, :n])
        assert_array_equal(out, np.c_[wide(a[:, :k]) @ weights, np.full(50, 0.5)], err_msg=f"{n}x{k}")


@each_simd_set
@pytest.mark.parametrize(
    "n, k", [(1, 3), (1, 15), (4, 63), (7, 50), (11, 600), (16, 600), (19, 515), (23, 515), (35, 515)]
)
@pytest.mark.parametrize("block", ["channel", (32, 1), (96, 5), (512, 128)], ids=str)
def test_sums_keep_the_stated_order(isa, rng, n, k, block):
    a = rng.standard_normal((35, k), np.float32)
    packed = fb.pack(rng.standard_normal((k, n)), "float8_e4m3fn", block=block)
    assert_same_bits(a @ packed, product_in_order(a, packed.codes(), packed.scale, packed.block))


@pytest.mark.parametrize("end", ["first", "last"])
@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
def test_one_short_column_takes_each_row_by_itself(isa, rng, kind, end):
    """Its loads overlap, and with a K below 4 they run on into the next rows."""
    for m, k in itertools.product([15, 16, 17, 18, 19, 35, 800], range(1, 16)):
        packed, weights = exact_weights(rng, (k, 1), kind)
        a, bias = small_integers(rng, (m, k)), small_integers(rng, 1)
        a[7, 0] = np.nan
        expected = wide(a) @ weights
        a = against_guard_page(a, end)
        out = against_guard_page(np.zeros((m, 1), np.float32), end, writable=True)
        assert_array_equal(fb.packed_gemm(a, packed, out=out), expected, err_msg=f"{m}x{k}")
        assert_array_equal(fb.packed_gemm(a[::-1], packed, bias=bias), expected[::-1] + bias)


@some_kinds
def test_a_last_panel_that_is_half_empty_stays_within_a_and_out(isa, rng, kind):
    """Zen 5 takes that half for two rows at once, in tiles of six."""
    for n, (m, k) in itertools.product([33, 40, 49, 56, 101], [(132, 20), (71, 45), (58, 300), (61, 515)]):
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = small_integers(rng, (m, k)), small_integers(rng, n)
        a[2, 0] = a[9, -1] = np.nan
        a = against_guard_page(a, "last")
        out = against_guard_page(np.zeros((m, n), np.float32), "last", writable=True)
        fb.packed_gemm(a, packed, bias=bias, out=out, threads=1)
        assert_array_equal(out, wide(a) @ weights + bias, err_msg=f"{m}x{n}x{k}")


@pytest.mark.parametrize("block", [(32, 1), (96, 40)], ids=str)
def test_blocks_in_tiles_of_every_size_stay_within_out(isa, rng, block):
    """A short K takes the plain kernel, which adds a bias to the first chunk itself."""
    for n, k in itertools.product([13, 32, 40, 61, 64, 130], [block[0] + 1, 3 * block[0]]):
        packed, weights = exact_weights(rng, (k, n), ("float8_e4m3fn", block))
        a, bias = small_integers(rng, (136, k)), small_integers(rng, n)
        exact = wide(a) @ weights
        for m in range(130, 137):
            frame = np.full((m + 1, n + 1), 0.5, np.float32)
            expected = frame.copy()
            expected[:m, :n] = exact[:m] + bias * (m % 2)
            fb.packed_gemm(a[:m], packed, bias=bias if m % 2 else None, out=frame[:m, :n])
            assert_array_equal(frame, expected, err_msg=f"{m}x{n}x{k}")


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("end", ["first", "last"])
def test_a_narrow_matrix_reads_16_bit_rows_within_their_array(isa, rng, name, end):
    for n, (m, k) in itertools.product([*range(1, 13), 17, 22], [(4, 256), (13, 301), (22, 2070)]):
        packed = fb.pack(rng.standard_normal((k, n)))
        a = against_guard_page(rng.standard_normal((m, k)).astype(dtype_of(name)), end)
        for rows in (a, a[::-2]):
            assert_same_bits(fb.packed_gemm(rows, packed), fb.packed_gemm(rows.astype(np.float32), packed))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5])
def test_a_narrow_matrix_rounds_float64_rows_as_a_cast_does(isa, rng, n):
    """Tiles round them in registers. The last `a` counts as in memory."""
    for m, k in [(3, 16), (9, 47), (13, 48), (70, 81), (6, 2063), (11, 4200), (1100, 1000)]:
        a, packed = rng.standard_normal((m, k)), fb.pack(rng.standard_normal((k, n), np.float32))
        a[1] *= 1e-42
        a[2, -9] = 1e300
        with np.errstate(over="ignore"):
            expected = a.astype(np.float32) @ packed
        guarded = [against_guard_page(a, end) for end in ("first", "last")]
        for same_a in guarded + [place(a) for place in LAYOUTS.values() if m < 100]:
            assert_same_bits(same_a @ packed, expected)


@pytest.mark.parametrize("kind", [*KINDS, ("bfloat16", None)], ids=str)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_last_few_columns_of_a_wide_matrix_go_their_own_way(isa, rng, kind, precision):
    """The longest K takes two slabs, between which their sums wait beside the others'."""
    for n, k in [(257, 530), (272, 259), (277, 600), (67, 4300)]:
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = small_integers(rng, (62, k)), small_integers(rng, n)
        out = against_guard_page(np.zeros((62, n), np.float32), "last", writable=True)
        fb.packed_gemm(a, packed, bias=bias, out=out, precision=precision, threads=1)
        assert_array_equal(out, wide(a) @ weights + bias, err_msg=f"{n}x{k}")


def test_blocks_whose_sum_underflows_to_minus_zero_give_plus_zero(isa):
    """They are added to a total that starts at +0."""
    codes, scale = np.ones((64, 3), dtype_of("float8_e4m3fn")), np.full((2, 3), 2.0**-100, np.float32)
    packed = fb.pack_quantized(codes, scale, block=(32, 1))
    for m in (1, 40):
        assert_same_bits(np.full((m, 64), -(2.0**-100), np.float32) @ packed, np.zeros((m, 3), np.float32))


@pytest.mark.parametrize("out_type", WIDE)
def test_the_epilogue_gives_each_column_its_own_bias_and_old_value(isa, rng, out_type):
    for m, n, k in itertools.product([9, 50, 770], range(1, 10), [0, 3, 13]):
        packed, weights = exact_weights(rng, (k, n), KINDS[1])
        a, bias = small_integers(rng, (m, k)), small_integers(rng, n)
        out = small_integers(rng, (m, n), out_type)
        exact = np.maximum(2 * (wide(a) @ weights) - wide(out) + bias, 0)
        fb.packed_gemm(a, packed, alpha=2, beta=-1, bias=bias, activation="relu", out=out)
        assert_array_equal(wide(out), wide(exact.astype(dtype_of(out_type))), err_msg=f"{m}x{n}x{k}")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_row_has_the_same_bits_alone(isa, rng, activation):
    a = rng.standard_normal((40, 12), np.float32)
    for n in (1, 3, 6):
        packed, options = fb.pack(rng.standard_normal((12, n))), {"activation": activation}
        alone = np.array([fb.packed_gemm(row, packed, **options) for row in a])
        assert_same_bits(fb.packed_gemm(a, packed, **options), alone)


@pytest.mark.parametrize("name", ["float32", "float8_e4m3fn"])
def test_nan_touches_no_other_row_or_column(isa, name):
    a, b = np.ones((48, 11), np.float32), np.ones((11, 3), dtype_of(name))
    a[21, 10] = b[4, 1] = np.nan
    expected = np.full((48, 3), 11.0)
    expected[21] = expected[:, 1] = np.nan
    assert_array_equal(a @ fb.pack(b), expected)
    assert_array_equal(fb.packed_gemm(a, fb.pack(b), bias=np.ones(3)), expected + 1)


@pytest.mark.parametrize("kind", [*KINDS, ("bfloat16", None)], ids=str)
@pytest.mark.parametrize("input_type", ["float32", "float64"])
def test_the_tall_blocks_of_a_tiny_matrix(isa, rng, kind, input_type):
    for m, (k, n) in itertools.product([768, 769], [(64, 64), (63, 17), (64, 4), (65, 4)]):
        packed, weights = exact_weights(rng, (k, n), kind)
        a = small_integers(rng, (m, k), input_type)
        for precision in ("float32", "bfloat16"):
            result = fb.packed_gemm(a, packed, precision=precision, out_dtype="float32", threads=1)
            assert_array_equal(result, wide(a) @ weights, err_msg=f"{m}x{n}x{k}")


def test_activations_from_memory(isa, rng):
    """The tiles prefetch rows then, in loops of their own."""
    a = small_integers(rng, (8003, 275))
    for n in (11, 16, 20, 28, 32, 47, 49, 64):
        packed, weights = exact_weights(rng, (275, n), KINDS[n in (11, 20)])  # in float32, those are narrow
        assert_array_equal(a @ packed, a @ weights.astype(np.float32), err_msg=str(n))


@each_simd_set
def test_a_result_in_memory(isa, rng):
    """Zen 5 takes a few tiles of quads at a time then, and prefetches between them."""
    values = small_integers(rng, 5_700_000)
    for m, n, k in [(1_300_001, 3, 2), (140_003, 7, 40), (70_005, 19, 33)]:
        a, b = values[: m * k].reshape(m, k), small_integers(rng, (k, n))
        packed, bias, exact = fb.pack(b), small_integers(rng, n), a @ b
        assert np.array_equal(a @ packed, exact)
        assert np.array_equal(fb.packed_gemm(a, packed, alpha=2, bias=bias), 2 * exact + bias)


@some_kinds
@pytest.mark.parametrize("n", [15, 16, 78])
def test_a_lone_panel_takes_every_rest_of_its_rows_once(isa, rng, kind, n):
    """Zen 5 takes twelve rows at a time, and nine to eleven in a tile whose parts overlap."""
    for k in (35, 300):
        packed, weights = exact_weights(rng, (k, n), kind)
        for m in range(24, 37):
            a = against_guard_page(small_integers(rng, (m, k)), "last")
            out = against_guard_page(np.full((m, n), np.nan, np.float32), "last", writable=True)
            assert_array_equal(fb.packed_gemm(a, packed, out=out), wide(a) @ weights, err_msg=f"{m}x{k}")
