"""Arrays against guard pages, and unaligned, read-only, reversed and overlapping ones."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import every_weight_kind, exact_weights
from placement import LAYOUTS, against_guard_page, native_bits
from reference import STORAGE, WIDE, assert_same_bits, bits, dtype_of, grid_shape, small_integers, wide

INPUT_TYPES = [*STORAGE, "float64", "int8", "int64"]
SHAPES = [
    (1, 1, 1),
    (1, 64, 4),
    (2, 17, 3),
    (4, 16, 260),
    (7, 31, 33),
    (9, 65, 8),
    (40, 15, 257),
    (5, 2, 131),
]
both_ends = pytest.mark.parametrize("end", ["first", "last"])
every_layout = pytest.mark.parametrize("lay_out", LAYOUTS.values(), ids=LAYOUTS.keys())


def rounded(exact, name):
    return exact.astype(np.float32).astype(dtype_of(name))


@both_ends
@every_weight_kind
def test_a_product_stays_within_a_bias_and_out(isa, rng, kind, end):
    others = zip(itertools.cycle(INPUT_TYPES), itertools.cycle(WIDE))
    for (m, n, k), order in itertools.product(SHAPES, "CF"):
        packed, weights = exact_weights(rng, (k, n), kind)
        for input_type, out_type in [("float32", "float32"), next(others)]:
            a = against_guard_page(small_integers(rng, (m, k), input_type), end, order)
            bias = against_guard_page(small_integers(rng, n, input_type), end)
            out = against_guard_page(small_integers(rng, (m, n), out_type), end, order, writable=True)
            product = wide(a) @ weights
            expected = rounded(product + wide(bias) + wide(out), out_type)
            fb.packed_gemm(a, packed, beta=1, bias=bias, out=out)
            assert_array_equal(wide(out), wide(expected))
            fb.packed_gemm(a[::-1], packed, out=out[::-1], precision="bfloat16")
            assert_array_equal(wide(out), wide(rounded(product, out_type)))


@both_ends
@pytest.mark.parametrize("input_type", ["float32", "float16", "float8_e5m2", "float64", "int8"])
def test_short_rows_are_converted_within_their_array(isa, rng, input_type, end):
    """Those that lie end to end are taken as one run, and the last vector or square overlaps another."""
    for k, order in itertools.product([1, 2, 7, 9, 15, 17, 31, 33, 49, 63, 65], "CF"):
        packed, weights = exact_weights(rng, (k, 17), ("float32", None))
        plain = small_integers(rng, (1030 // k + 9, k), input_type)
        a = against_guard_page(plain, end, order)
        assert_array_equal(a @ packed, wide(plain) @ weights, err_msg=f"{k}, {order}")
        assert_array_equal(np.flip(a) @ packed, wide(np.flip(plain)) @ weights, err_msg=f"{k}, {order}")


@both_ends
def test_bfloat16_precision_stays_within_bfloat16_activations(isa, rng, end):
    for m, k in itertools.product([1, 7, 13], [0, 2, 34, 35, 36, 260]):
        packed, weights = exact_weights(rng, (k, 70), ("bfloat16", None))
        a = against_guard_page(small_integers(rng, (m, k), "bfloat16"), end)
        result = fb.packed_gemm(a, packed, precision="bfloat16", out_dtype="float32")
        assert_array_equal(result, wide(a) @ weights)


@every_layout
@pytest.mark.parametrize("input_type", WIDE)
def test_bfloat16_precision_takes_activations_in_any_layout(isa, rng, input_type, lay_out):
    """The last shape has several slabs, which are converted in several pieces."""
    for m, k in [(1, 32), (5, 37), (13, 260), (140, 1900)]:
        packed, weights = exact_weights(rng, (k, 33), ("bfloat16", None))
        a = small_integers(rng, (m, k), input_type)
        result = fb.packed_gemm(lay_out(a), packed, precision="bfloat16", out_dtype="float32", threads=1)
        assert_array_equal(result, wide(a) @ weights)


@both_ends
@pytest.mark.parametrize("input_type", INPUT_TYPES)
def test_packing_and_casting_stay_within_their_input(isa, rng, input_type, end):
    shapes = [
        (1, 1),
        (3, 15),
        (8, 16),
        (9, 17),
        (33, 7),
        (17, 1025),
        (64, 3),
        (68, 3),
        (65, 11),
        (64, 17),
        (3, 64),
    ]
    for shape, order in itertools.product(shapes, "CF"):
        plain = small_integers(rng, shape, input_type)
        b = against_guard_page(plain, end, order)
        for name in (None, *WIDE):
            assert_array_equal(fb.pack(b, name).unpack(), wide(plain))
        assert_array_equal(wide(fb.cast(b, "float8_e5m2")), wide(plain))
        for block in ("channel", "tensor", (2, 5)):
            codes, scale = fb.quantize(b, "float8_e4m3fn", block=block)
            plain_codes, plain_scale = fb.quantize(plain, "float8_e4m3fn", block=block)
            assert_same_bits(codes, plain_codes)
            assert_same_bits(scale, plain_scale)


@both_ends
@pytest.mark.parametrize("block", ["tensor", "channel", (32, 1), (128, 128), (3, 7)], ids=str)
def test_adopting_stays_within_codes_and_scales(isa, rng, block, end):
    for shape in [(1, 1), (33, 17), (130, 129)]:
        codes = against_guard_page(small_integers(rng, shape, "float8_e4m3fn"), end)
        scale = against_guard_page(rng.random(grid_shape(block, shape), np.float32), end)
        packed = fb.pack_quantized(codes, scale, block=block)
        assert_same_bits(packed.codes(), codes)
        assert_same_bits(packed.scale, scale)


@every_layout
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "float64", "int16"])
def test_any_layout_of_a_read_only_input_gives_the_same_result(isa, rng, name, lay_out):
    def placed(array):
        array = lay_out(array)
        array.flags.writeable = False
        return array

    for m, n, k in [(1, 16, 4), (3, 17, 8), (21, 70, 261)]:
        a, b, bias = (small_integers(rng, shape, name) for shape in [(m, k), (k, n), n])
        result = fb.packed_gemm(placed(a), fb.pack(placed(b)), bias=placed(bias))
        assert_array_equal(result, wide(a) @ wide(b) + wide(bias))
        assert_array_equal(wide(fb.cast(placed(b), "float16")), wide(b))
        quantized = [fb.pack(x, "float8_e5m2", block=(32, 3)).unpack() for x in (placed(b), b)]
        assert_array_equal(*quantized)


@every_layout
@pytest.mark.parametrize("name", [*WIDE, "float64"])
def test_any_layout_of_scales_gives_the_same_matrix(rng, name, lay_out):
    codes, scale = small_integers(rng, (70, 9), "float8_e4m3fn"), small_integers(rng, (3, 5), name)
    packed = fb.pack_quantized(lay_out(codes), lay_out(scale), block=(32, 2))
    assert_same_bits(packed.codes(), codes)
    assert_array_equal(packed.scale, wide(scale))


@every_layout
@pytest.mark.parametrize("name", WIDE)
def test_any_layout_of_out_is_read_and_written(isa, rng, name, lay_out):
    for leading, n, beta in itertools.product([(1,), (13,), (3, 4)], [1, 32, 37], [0, 1]):
        packed, weights = exact_weights(rng, (9, n), ("float16", None))
        a, old = small_integers(rng, (*leading, 9)), small_integers(rng, (*leading, n), name)
        out = lay_out(old)
        assert fb.packed_gemm(lay_out(a), packed, beta=beta, out=out) is out
        assert_array_equal(native_bits(out), bits(rounded(wide(a) @ weights + beta * wide(old), name)))


def test_inputs_may_repeat_their_elements(isa, rng):
    line = small_integers(rng, 79)
    repeating = [
        sliding_window_view(line, 40),
        np.broadcast_to(line[:40], (40, 40)),
        np.broadcast_to(line[:40, None], (40, 40)),
        np.broadcast_to(np.float32(3), (40, 40)),
    ]
    for a, b in itertools.product(repeating, repeating):
        assert_array_equal(fb.packed_gemm(a, fb.pack(b), bias=b[0]), wide(a) @ wide(b) + b[0])


@pytest.mark.parametrize("beta", [0, 1])
@pytest.mark.parametrize("threads", [1, 4])
def test_out_that_overlaps_a_or_bias_acts_as_if_they_were_copied(isa, rng, threads, beta):
    size = 272
    packed, weights = exact_weights(rng, (size, size), ("float32", None))
    places_of_out = [
        lambda memory: memory[:size, :size],
        lambda memory: memory[1:, 1:],
        lambda memory: memory[:size, :size].T,
        lambda memory: memory[:0:-1, :size],
    ]
    for place in places_of_out:
        memory = small_integers(rng, (size + 1, size + 1))
        a, bias, out = memory[:size, :size], memory[1, :size], place(memory)
        expected = wide(a) @ weights + bias + beta * out
        fb.packed_gemm(a, packed, beta=beta, bias=bias, out=out, threads=threads)
        assert_array_equal(out, expected)


@pytest.mark.parametrize("step", [1, -1, 2, -2])
@pytest.mark.parametrize("operand", ["a", "bias"])
def test_a_contiguous_out_may_touch_either_end_of_a_or_bias(rng, operand, step):
    """Several blocks of rows and slices of columns, so that early stores would reach later loads."""
    m, n, k = 300, 1100, 1
    packed, weights = exact_weights(rng, (k, n), ("float32", None))
    count = m * k if operand == "a" else n
    span = (count - 1) * abs(step) + 1
    for start in (0, 1, span - 1, span, m * n, m * n + span - 1, m * n + span):
        memory = small_integers(rng, m * n + 2 * span) + np.float32(100)
        out, shared = memory[span:-span].reshape(m, n), memory[start : start + span][::step]
        a = shared.reshape(m, k) if operand == "a" else small_integers(rng, (m, k))
        bias = shared if operand == "bias" else small_integers(rng, n)
        expected = wide(a) @ weights + bias
        assert_array_equal(fb.packed_gemm(a, packed, bias=bias, out=out, threads=1), expected)


@pytest.mark.parametrize("strides", [(0, 4), (16, 0), (4, 4), (12, 4), (16, 2), (14, 4), (-8, 4)], ids=str)
def test_out_whose_elements_overlap_is_refused_untouched(strides):
    memory = np.zeros(64, np.float32)
    out = as_strided(memory[32:], (3, 4), strides)
    with pytest.raises(ValueError, match=r"out .*overlap"):
        fb.packed_gemm(np.ones((3, 2)), fb.pack(np.ones((2, 4))), out=out)
    assert not memory.any()


def test_out_whose_rows_interleave_without_overlapping_is_accepted(isa, rng):
    out = as_strided(np.zeros(16, np.float32), (3, 2), (8, 12))
    a, b = small_integers(rng, (3, 5)), small_integers(rng, (5, 2))
    assert_array_equal(fb.packed_gemm(a, fb.pack(b), out=out), wide(a) @ wide(b))


def test_out_in_read_only_pages_is_refused():
    out = against_guard_page(np.zeros((3, 4), np.float32), "last")
    with pytest.raises(ValueError, match="out is read-only"):
        fb.packed_gemm(np.ones((3, 2)), fb.pack(np.ones((2, 4))), out=out)


@every_layout
@pytest.mark.parametrize("out_type", ["float16", "bfloat16"])
def test_a_16_bit_result_is_rounded_once_in_any_layout(isa, rng, out_type, lay_out):
    a, codes = rng.standard_normal((13, 20)), small_integers(rng, (20, 117), "float8_e4m3fn")
    codes[:, 40:44] = 0
    bias = rng.standard_normal(117).astype(np.float32)
    bias[40:44] = 1e-39, -3e-6, np.inf, 1e5  # subnormal or too large for one of the types
    with_nan = codes.copy()
    with_nan[3, 70] = np.nan
    for b, options in [(codes, {}), (codes, {"bias": bias}), (with_nan, {})]:
        out = lay_out(np.zeros((13, 117), dtype_of(out_type)))
        fb.packed_gemm(a, fb.pack(b), out=out, **options)
        with np.errstate(over="ignore"):
            expected = rounded(fb.packed_gemm(a, fb.pack(b), **options), out_type)
        assert_array_equal(wide(native_bits(out).view(dtype_of(out_type))), wide(expected))
