"""The shorter ways from a kernel's sums to `out`, which must give what the usual epilogue does."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import POISON, as_cold, each_simd_set, exact_weights
from placement import LAYOUTS, against_guard_page
from reference import FP8, assert_same_bits, assert_same_values, bits, dtype_of, small_integers, wide
from summation_order import epilogue_in_order, product_in_order


@pytest.mark.parametrize("k", [1, 4, 7])
def test_a_chain_that_underflows_to_minus_zero_gives_plus_zero(isa, k):
    """It is added to sums that start at +0, whichever kernel takes it."""
    for m, n in itertools.product([1, 9, 40], [3, 16, 70, 260]):
        product = np.full((m, k), -(2.0**-100), np.float32) @ fb.pack(np.full((k, n), 2.0**-100, np.float32))
        assert_same_bits(product, np.zeros((m, n), np.float32))


@pytest.mark.parametrize("k", [1, 7, 12, 40])
def test_a_bias_of_minus_zero_leaves_that_plus_zero(isa, k):
    for m, n in itertools.product([1, 9, 40], [20, 64, 70, 260]):
        a, packed = np.full((m, k), -(2.0**-100), np.float32), fb.pack(np.full((k, n), 2.0**-100, np.float32))
        assert_same_bits(fb.packed_gemm(a, packed, bias=np.full(n, -0.0)), np.zeros((m, n), np.float32))


def underflowing_operands(m, n, k, tiny):
    """Only the last row and column have a chain that underflows, to -0 if it is fused."""
    a, b = np.zeros((m, k), np.float32), np.zeros((k, n), np.float32)
    small, large = -(2.0**-120), 2.0**-35
    a[-1, -1], b[-1, -1] = (small, large) if tiny == "a" else (large, small)
    return a, b


@pytest.mark.parametrize("tiny", ["a", "weights"])
@pytest.mark.parametrize("name, precision", [("float32", "float32"), ("bfloat16", "bfloat16")])
def test_that_plus_zero_is_what_meets_an_out_of_minus_zero(isa, name, precision, tiny):
    """Kernels that add to `out` would add the chain itself."""
    layouts = ["row-major", "column-major", "padded rows", "byte-swapped"]
    for m, (n, k) in itertools.product([1, 5, 12, 70, 301], [(16, 3), (64, 4), (80, 17), (256, 200)]):
        a, b = underflowing_operands(m, n, k, tiny)
        packed = fb.pack(b, name)
        for layout, order in itertools.product(layouts, "CF"):
            out = np.full((m, n), -0.0, np.float32, order)
            fb.packed_gemm(LAYOUTS[layout](a), packed, beta=1, out=out, precision=precision)
            assert not bits(out).any(), f"{m}x{n}x{k}, {layout}, {order}"


def test_so_it_is_with_weights_that_their_scales_make_tiny(isa):
    packed = fb.pack_quantized(np.ones((4, 64), dtype_of("float8_e4m3fn")), np.full(64, 2.0**-120))
    out = np.full((40, 64), -0.0, np.float32)
    assert not bits(fb.packed_gemm(np.full((40, 4), -(2.0**-35)), packed, beta=1, out=out)).any()


def test_a_sum_that_alpha_makes_underflow_keeps_its_minus_zero(isa):
    for m, n, k in itertools.product([1, 9, 40], [8, 64, 70], [4, 20, 200]):
        product = fb.packed_gemm(np.full((m, k), -(2.0**-100)), fb.pack(np.ones((k, n))), alpha=2.0**-100)
        assert_same_bits(product, np.full((m, n), -0.0, np.float32))


@each_simd_set
@pytest.mark.parametrize("name", FP8)
def test_up_to_a_k_of_twelve_the_weights_take_the_scales(isa, rng, name):
    for k, (n, block) in itertools.product(
        [1, 2, 5, 12, 13], [(7, "tensor"), (70, (128, 24)), (1100, "channel")]
    ):
        a, bias = rng.standard_normal((13, k), np.float32), rng.standard_normal(n, np.float32)
        packed = fb.pack(rng.standard_normal((k, n)), name, block=block)
        expected = product_in_order(a, packed.codes(), packed.scale, packed.block)
        assert_same_bits(a[0] @ packed, expected[0])
        assert_same_bits(fb.packed_gemm(a, packed, bias=bias), expected + bias)


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
@pytest.mark.parametrize("k", [0, 1, 2, 6, 8, 9, 37, 256, 257])
def test_a_bias_alone_is_added_to_the_finished_sums(isa, rng, k, name):
    """Up to a K of 256, the kernels for small matrices add it themselves."""
    for n in (1, 3, 8, 12, 16, 21, 64, 67, 130, 1100):
        packed, bias = fb.pack(rng.standard_normal((k, n)), name), rng.standard_normal(n, np.float32)
        a = rng.standard_normal((300, k), np.float32)
        expected = a @ packed + bias
        for m in (*range(1, 15), 45, 300):
            frame = np.full(m * n + 32, POISON, np.uint32)
            out = frame.view(np.float32)[16:-16].reshape(m, n)
            assert_same_bits(fb.packed_gemm(a[:m], packed, bias=bias, out=out), expected[:m])
            assert np.count_nonzero(frame == POISON) == 32, f"{m}x{n}"


def in_frame(old):
    """A copy of `old`, and the array that holds it with a border of POISON."""
    frame = np.full(np.add(old.shape, 2), POISON, np.uint32)
    out = frame.view(np.float32)[1:-1, 1:-1]
    out[...] = old
    return out, frame


@pytest.mark.parametrize(
    "name, block, precision",
    [
        ("float32", None, "float32"),
        ("float8_e4m3fn", None, "float32"),
        ("float8_e4m3fn", None, "bfloat16"),
        ("float8_e5m2", (32, 1), "float32"),
    ],
    ids=str,
)
def test_bias_and_relu_follow_the_scaled_sums(isa, rng, name, block, precision):
    """Zen 5's lean tiles apply them in registers. The last shapes have an `out` or an `a` that exceeds L2."""
    shapes = [(m, n, k) for m in (3, 4, 5, 7, 8, 13, 45) for n, k in [(64, 3), (100, 13), (200, 40)]]
    for m, n, k in [*shapes, (1103, 256, 2), (1103, 256, 20), (5003, 128, 100)]:
        packed, bias = (
            fb.pack(rng.standard_normal((k, n)), name, block=block),
            rng.standard_normal(n, np.float32),
        )
        a = rng.standard_normal((m, k), np.float32)
        a[1, 0], a[2], bias[1:4] = np.nan, 0, [-0.0, -np.inf, np.inf]
        sums = fb.packed_gemm(a, packed, precision=precision)
        for added, activation in [(bias, None), (bias, "relu"), (None, "relu")]:
            out, frame = in_frame(sums)
            fb.packed_gemm(a, packed, bias=added, activation=activation, out=out, precision=precision)
            expected = sums if added is None else sums + added
            assert_same_values(out, np.where(expected <= 0, 0, expected) if activation else expected)
            assert np.count_nonzero(frame == POISON) == frame.size - out.size, f"{m}x{n}x{k}"


@each_simd_set
def test_a_bias_of_minus_zero_keeps_a_scaled_sum_that_underflows_to_it(isa):
    packed = fb.pack_quantized(np.ones((20, 64), dtype_of("float8_e4m3fn")), np.full(64, 2.0**-100))
    for m in (1, 40):
        result = fb.packed_gemm(np.full((m, 20), -(2.0**-100)), packed, bias=np.full(64, -0.0))
        assert_same_bits(result, np.full((m, 64), -0.0, np.float32))


@pytest.mark.parametrize("alpha, beta", [(0.3, 0), (-0.3, 0), (1, 1), (-0.3, 1), (0.3, 0.7)])
@pytest.mark.parametrize(
    "name, precision", [("float32", "float32"), ("bfloat16", "bfloat16"), ("float8_e5m2", "float32")]
)
def test_alpha_and_out_join_the_sums_in_the_stated_order(isa, rng, name, precision, alpha, beta):
    """With one chunk and no scales, the kernels take them in place of scales and earlier sums."""
    sizes = [(16, 8), (23, 9), (70, 2), (70, 16), (128, 256), (128, 257), (530, 130)]
    for m, (n, k) in zip(itertools.cycle([1, 3, 6, 10, 16, 29, 70, 4]), sizes * 4):
        packed, a = fb.pack(rng.standard_normal((k, n)), name), rng.standard_normal((m, k), np.float32)
        old, a[0] = rng.standard_normal((m, n), np.float32), 0
        sums = fb.packed_gemm(a, packed, precision=precision)
        expected = epilogue_in_order(sums, alpha, beta, old, None)
        packed = as_cold(packed)
        for out in in_frame(old)[0], against_guard_page(old, "last", writable=True):
            fb.packed_gemm(a, packed, alpha=alpha, beta=beta, out=out, precision=precision)
            if isa == "generic" and beta:
                np.testing.assert_allclose(out, expected, 1e-6, 1e-6)
            else:
                assert_same_bits(out, expected)


@pytest.mark.parametrize(
    "m, n, k", [(2300, 1000, 16), (2300, 1000, 40), (300, 1100, 128), (70, 320, 768), (9000, 64, 130)]
)
def test_a_large_out_is_added_to_once(isa, rng, m, n, k):
    a, b, old = small_integers(rng, (m, k)), small_integers(rng, (k, n)), small_integers(rng, (m, n))
    assert_array_equal(fb.packed_gemm(a, fb.pack(b), alpha=-2, beta=1, out=old.copy()), old - 2 * (a @ b))


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_an_out_that_is_swept_is_added_to_once_in_every_row_and_column(isa, rng, name):
    """Zen 5's lean tiles take six rows by 64 columns, and leave the rest."""
    for m, n, k in [(1103, 256, 9), (1104, 300, 20), (2101, 130, 32), (1001, 335, 2)]:
        a, b, old = small_integers(rng, (m, k)), small_integers(rng, (k, n)), small_integers(rng, (m, n))
        out, frame = in_frame(old)
        fb.packed_gemm(a, fb.pack(b, name), alpha=-2, beta=1, out=out, precision=name)
        assert np.array_equal(out, old - 2 * a @ b), f"{m}x{n}x{k}"
        assert np.count_nonzero(frame == POISON) == frame.size - out.size


@pytest.mark.parametrize("k", range(1, 10))
def test_a_k_of_a_few_takes_alpha_and_out_within_out(isa, rng, k):
    """On Zen 5, the last shape's `out` is swept."""
    for m, n in [*itertools.product([6, 11, 37], [9, 16, 24, 32, 41, 64, 100, 1100]), (1100, 257)]:
        a, b, old = small_integers(rng, (m, k)), small_integers(rng, (k, n)), small_integers(rng, (m, n))
        packed, out = fb.pack(b), against_guard_page(old, "last", writable=True)
        assert np.array_equal(fb.packed_gemm(a, packed, alpha=-2, beta=1, out=out), old - 2 * a @ b), (m, n)
        assert np.array_equal(fb.packed_gemm(a, packed, alpha=3, out=out), 3 * a @ b), (m, n)


def test_a_ragged_panel_is_added_to_within_out(isa, rng):
    """With AVX-512, the kernel reads it under a mask."""
    for m, n, k in itertools.product([4, 7, 16, 23], [17, 35, 63, 65, 79, 100, 143], [1, 5, 40]):
        a, b, old = small_integers(rng, (m, k)), small_integers(rng, (k, n)), small_integers(rng, (m, n))
        packed, (framed, frame) = fb.pack(b), in_frame(old)
        for out in framed, against_guard_page(old, "last", writable=True):
            assert_array_equal(fb.packed_gemm(a, packed, alpha=2, beta=1, out=out), 2 * a @ b + old)
        assert np.count_nonzero(frame == POISON) == frame.size - old.size, f"{m}x{n}x{k}"


@pytest.mark.parametrize("k", [1, 5, 12, 13])
def test_a_few_rows_of_thousands_of_columns_get_each_once(isa, rng, k):
    """With no epilogue and a K of up to 12, their slices are four times as wide as usual."""
    for n in (1025, 4096, 4100, 9001):
        b, bias = small_integers(rng, (k, n)), small_integers(rng, n)
        packed = fb.pack(b)
        for m in range(1, 6):
            a, (out, frame) = small_integers(rng, (m, k)), in_frame(np.ones((m, n)))
            assert_array_equal(fb.packed_gemm(a, packed, out=out), a @ b)
            assert_array_equal(fb.packed_gemm(a, packed, bias=bias, out=out), a @ b + bias)
            assert np.count_nonzero(frame == POISON) == frame.size - out.size, f"{m}x{n}"


@pytest.mark.parametrize("out_type", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", [("float32", None), ("float8_e4m3fn", (32, 1))], ids=str)
def test_a_column_major_out_is_filled_and_nothing_around_it(isa, rng, kind, out_type):
    """It is written many rows at a time, in squares of eight."""
    for n, k in [(7, 5), (8, 40), (9, 300), (70, 5), (150, 40), (270, 300)]:
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = small_integers(rng, (270, k)), small_integers(rng, n)
        product = wide(a) @ weights + bias
        for m, beta in itertools.product([7, 8, 15, 16, 17, 97, 128, 129, 270], [0, 1]):
            frame = small_integers(rng, (m + 9, n + 2), out_type).copy("F")
            expected, out = frame.copy(), frame[1:-8, 1:-1]
            expected[1:-8, 1:-1] = (product[:m] + beta * wide(out)).astype(np.float32).astype(frame.dtype)
            fb.packed_gemm(a[:m], packed, beta=beta, bias=bias, out=out)
            assert_array_equal(wide(frame), wide(expected), err_msg=f"{m}x{n}x{k}")


def test_short_columns_that_lie_end_to_end_are_written_within_out(isa, rng):
    for m, n in itertools.product([2, 3, 4, 9], [2, 5, 19, 1100]):
        a, b = small_integers(rng, (m, 5)), small_integers(rng, (5, n))
        out = against_guard_page(np.full((m, n), np.nan, np.float32), "last", "F", writable=True)
        assert_array_equal(fb.packed_gemm(a, fb.pack(b), out=out), a @ b)


@pytest.mark.parametrize("k", range(1, 9))
def test_each_number_of_panels_that_stay_in_registers_meets_its_own_bias(isa, rng, k):
    """Zen 5 has a loop for each of the first few, and takes the widest rows in several passes."""
    for n in [*range(17, 146, 16), *range(32, 146, 16), 270, 384]:
        a, b, bias = small_integers(rng, (33, k)), small_integers(rng, (k, n)), small_integers(rng, n)
        frame = np.full((35, n + 2), 7, np.float32)
        expected = frame.copy()
        expected[1:-1, 1:-1] = wide(a) @ wide(b) + bias
        fb.packed_gemm(a, fb.pack(b), bias=bias, out=frame[1:-1, 1:-1])
        assert_array_equal(frame, expected, err_msg=f"{n} columns")


@pytest.mark.parametrize("k", [1, 2])
def test_long_rows_of_a_tiny_k_fill_out_and_nothing_around_it(isa, rng, k):
    """Zen 5 stores them one at a time."""
    for m, n in [(6, 256), (7, 257), (50, 271), (9, 1025), (5000, 70)]:
        a, b = small_integers(rng, (m, k)), small_integers(rng, (k, n))
        frame = np.full((m + 2, n + 2), 7, np.float32)
        expected = frame.copy()
        expected[1:-1, 1:-1] = wide(a) @ wide(b)
        fb.packed_gemm(a, fb.pack(b), out=frame[1:-1, 1:-1])
        assert_array_equal(frame, expected, err_msg=f"{m}x{n}")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", [("float32", None), ("float8_e4m3fn", (128, 24))], ids=str)
def test_rows_that_are_stored_in_parts_get_each_column_once(isa, rng, kind, precision):
    """On Zen 5, their width depends on K, and on the size and type of `out`."""
    for m, n, k, out_type in [
        (17, 1100, 5, "float32"),
        (40, 1283, 3, "float16"),
        (40, 1100, 8, "bfloat16"),
        (2900, 777, 13, "float32"),
        (3900, 1100, 2, "float32"),
    ]:
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = small_integers(rng, (m, k)), small_integers(rng, n)
        frame = np.full((m, n + 1), 7, dtype_of(out_type))
        fb.packed_gemm(a, packed, bias=bias, out=frame[:, :n], precision=precision)
        expected = (a @ weights.astype(np.float32) + bias).astype(frame.dtype)
        assert np.array_equal(frame[:, :n], expected), f"{m}x{n}x{k}"
        assert (frame[:, n] == 7).all()


@pytest.mark.parametrize("out_type", ["float16", "bfloat16"])
@pytest.mark.parametrize("odd_value", [3 * 2.0**-133, np.nan], ids=["subnormal", "nan"])
def test_each_panel_of_a_16_bit_result_is_rounded_in_full(isa, rng, out_type, odd_value):
    """Panels go in twos, and then singly. The CPU's own rounding would alter the odd value."""
    for n in (16, 17, 31, 32, 48, 61, 80):
        packed, bias = fb.pack(np.zeros((3, n), np.float32)), rng.standard_normal(n, np.float32)
        for col in range(n - 1, -1, -15):
            row = bias.copy()
            row[col] = odd_value
            frame = np.full((5, n + 1), 7, dtype_of(out_type))
            expected = frame.copy()
            expected[:, :n] = row.astype(frame.dtype)
            fb.packed_gemm(np.ones((5, 3), np.float32), packed, bias=row, out=frame[:, :n])
            assert_same_values(frame, expected)
