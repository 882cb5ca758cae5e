"""Sizes around every tile and block, where a kernel's tail can read, write or add too much or too little."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import POISON, WEIGHT_KINDS, as_cold, every_weight_kind, exact_weights, pack_codes
from reference import EPS32, FP8, WIDE, assert_same_bits, bits, dtype_of, grid_shape, small_integers, wide

ROWS = range(14)
COLUMNS = [0, 1, 15, 16, 17, 32, 33, 63, 64, 65]
DEPTHS = [0, 1, 2, 3, 4, 5, 31, 32, 33, 255, 256, 257]
ALPHAS_AND_BETAS = list(itertools.product([0.0, 1.0, 0.7], [0.0, 1.0, 1.3]))


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


def check_inside_a_frame(a, packed, *expectation):
    """Float32 weights take another way once they count as cached."""
    packed = as_cold(packed)
    for _ in range(2 if packed.dtype == np.float32 else 1):
        check_once(a, packed, *expectation)


def check_once(a, packed, product, old, alpha, beta):
    m, n = product.shape
    frame = np.full((m + 2, n + 32), POISON, np.uint32)
    out = frame.view(np.float32)[1:-1, 16:-16]
    if beta:
        out[...] = old
    fb.packed_gemm(a, packed, alpha=alpha, beta=beta, out=out)
    scaled, kept = alpha * product, beta * old
    case = f"{m}x{n}x{a.shape[1]}, alpha={alpha}, beta={beta}"
    assert (abs(out - (scaled + kept)) <= 2 * EPS32 * (abs(scaled) + abs(kept))).all(), case
    assert np.count_nonzero(frame == POISON) == frame.size - out.size, case


@every_weight_kind
def test_every_small_shape_fills_out_and_nothing_around_it(isa, rng, kind):
    """Each kind starts at another alpha and beta, so that together they give every pair to every shape."""
    factors = itertools.islice(itertools.cycle(ALPHAS_AND_BETAS), WEIGHT_KINDS.index(kind), None)
    for n, k in itertools.product(COLUMNS, DEPTHS):
        packed, weights = exact_weights(rng, (k, n), kind)
        a, old = small_integers(rng, (max(ROWS), k)), wide(small_integers(rng, (max(ROWS), n)))
        product = wide(a) @ weights
        for m in ROWS:
            check_inside_a_frame(a[:m], packed, product[:m], old[:m], *next(factors))


@every_weight_kind
def test_shapes_around_the_larger_blocks_fill_out_and_nothing_around_it(isa, rng, kind):
    factors = itertools.islice(itertools.cycle(ALPHAS_AND_BETAS), WEIGHT_KINDS.index(kind), None)
    shapes = [
        *((m, 23, 261) for m in around(12, 16, 18, 24, 30, 36, 40, 48, 252, 504)),
        *((7, n, k) for n in around(48, 128, 256, 1024) for k in (3, 65)),
        *((m, n, 37) for n in around(128, 208, 1024, 1136) for m in (1, 2)),
        *((m, 23, k) for k in around(64, 128, 512, 1024) for m in (1, 130)),
        *((130, 33, k) for k in around(768, 1024)),
        *((m, n, k) for k in around(2048, 4096) for m, n in [(2, 23), (5, 3)]),
        *((5, n, k) for n in range(1, 10) for k in around(16 * n)),
    ]
    for m, n, k in shapes:
        packed, weights = exact_weights(rng, (k, n), kind)
        a, old = small_integers(rng, (m, k)), wide(small_integers(rng, (m, n)))
        check_inside_a_frame(a, packed, wide(a) @ weights, old, *next(factors))


@pytest.mark.parametrize("alpha", [1.0, 0.7])
@pytest.mark.parametrize("kind", [("float32", None), ("float8_e4m3fn", "channel")], ids=str)
def test_many_rows_by_a_small_matrix_fill_out_and_nothing_around_it(isa, rng, kind, alpha):
    shapes = [
        *((m, n, k) for n in range(1, 82) for m, k in [(13, 5), (97, 7)]),
        *((m, 41, 11) for m in [*range(1, 26), *around(96, 192)]),
        *((25, n, k) for n in around(512, 1024) for k in (1, 13, 32)),
        *((m, n, 9) for m in around(8, 16, 24) for n in (5, 8, 16)),
        (70, 1030, 64),
        (130, 530, 125),
        *((260, n, k) for n, k in [(7, 513), (9, 513), (255, 258), (258, 255), (256, 256)]),
    ]
    for m, n, k in shapes:
        packed, weights = exact_weights(rng, (k, n), kind)
        a = small_integers(rng, (m, k))
        check_inside_a_frame(a, packed, wide(a) @ weights, 0, alpha, 0)


@pytest.mark.parametrize("kind", [("float32", None), ("float8_e4m3fn", "channel")], ids=str)
@pytest.mark.parametrize(("n", "k"), [(64, 130), (147, 48), (200, 255), (6, 2100)])
def test_an_a_that_exceeds_the_caches_fills_out_and_nothing_around_it(isa, rng, kind, n, k):
    """Other tiles take it, which prefetch its rows. Each number of rows ends in another tile."""
    packed, weights = exact_weights(rng, (k, n), kind)
    a = np.resize(small_integers(rng, (101, k)), (10**7 // 4 // max(k, n) + 6, k))
    product = np.resize(wide(a[:101]) @ weights, (len(a), n)).astype(np.float32)
    for m in range(len(a) - 5, len(a) + 1):
        frame = np.full((m + 1, n), POISON, np.uint32)
        assert np.array_equal(fb.packed_gemm(a[:m], packed, out=frame.view(np.float32)[:m]), product[:m])
        assert (frame[m] == POISON).all()


@pytest.mark.parametrize("kind", [("float32", None), ("float8_e4m3fn", "channel")], ids=str)
@pytest.mark.parametrize(("n", "k"), [(100, 3), (200, 12), (1100, 7), (1100, 20)])
def test_a_result_that_exceeds_the_caches_is_filled_and_nothing_around_it(isa, rng, kind, n, k):
    """Other tiles take it, which prefetch its rows."""
    packed, weights = exact_weights(rng, (k, n), kind)
    a, bias = small_integers(rng, (10**7 // 4 // n + 3, k)), small_integers(rng, n)
    product = (wide(a) @ weights).astype(np.float32)
    for m, options, expected in [
        (len(a), {}, product),
        (len(a) - 1, {"bias": bias}, product + bias),
        (len(a) - 2, {"activation": "relu"}, np.maximum(product, 0)),
        (len(a) - 3, {"precision": "bfloat16"}, product),
    ]:
        frame = np.full((m + 1, n), POISON, np.uint32)
        fb.packed_gemm(a[:m], packed, out=frame.view(np.float32)[:m], **options)
        assert np.array_equal(frame.view(np.float32)[:m], expected[:m]), options
        assert (frame[m] == POISON).all()


@pytest.mark.parametrize("k", [*range(1, 10), 100])
def test_rows_of_out_that_lie_end_to_end_leave_what_follows_them(isa, rng, k):
    """Rows shorter than a vector are stored whole, each over the start of the next."""
    for n in [*range(1, 18), 24, 25, 40]:
        packed, weights = exact_weights(rng, (k, n), ("float32", None))
        for m in (31, 32, 47, 300):
            a, frame = small_integers(rng, (m, k)), np.full(m * n + 32, POISON, np.uint32)
            out = frame.view(np.float32)[16:-16].reshape(m, n)
            fb.packed_gemm(a, packed, out=out)
            assert_array_equal(out, wide(a) @ weights, err_msg=f"{m}x{n}")
            assert np.count_nonzero(frame == POISON) == 32, f"{m}x{n}"


@pytest.mark.parametrize("k", range(1, 10))
def test_a_k_of_a_few_by_every_number_of_panels_that_registers_hold(isa, rng, k):
    for n in [*range(17, 146, 16), *range(32, 145, 16), 250, 384, 385]:
        packed, weights = exact_weights(rng, (k, n), ("float32", None))
        a, bias = small_integers(rng, (33, k)), small_integers(rng, n)
        check_inside_a_frame(a, packed, wide(a) @ weights, 0, 1.0, 0)
        assert_array_equal(fb.packed_gemm(a[::-1], packed, bias=bias), wide(a[::-1]) @ weights + bias)


@pytest.mark.parametrize("k", range(1, 10))
def test_a_k_of_a_few_takes_each_columns_scale(isa, rng, k):
    for m, n in itertools.product([6, 23, 70], [5, 16, 40, 75]):
        a, b, scale = small_integers(rng, (m, k)), small_integers(rng, (k, n)), np.arange(1.0, n + 1)
        packed = fb.pack_quantized(b.astype(dtype_of("float8_e4m3fn")), scale)
        assert_array_equal(a @ packed, wide(a) @ (wide(b) * scale), err_msg=f"{m}x{n}")


@pytest.mark.parametrize("kind", [("float32", None), ("float8_e4m3fn", (32, 1))], ids=str)
def test_rows_that_share_a_last_panel_fill_out_and_nothing_around_it(isa, rng, kind):
    """Two or four share each vector of it. The longest K takes its chunks in one slice."""
    for whole, rest, k in itertools.product([2, 3, 4], [4, 5, 8], [97, 513]):
        packed, weights = exact_weights(rng, (k, 16 * whole + rest), kind)
        a = small_integers(rng, (110, k))
        product = wide(a) @ weights
        for m in (4, 7, 8, 9, 14, 110):
            check_inside_a_frame(a[:m], packed, product[:m], 0, 0.7 if m % 2 else 1.0, 0)


@every_weight_kind
def test_stacks_of_tall_tiles_fill_out_and_nothing_around_it(isa, rng, kind):
    """With an alpha of 1 a stack runs to its end, and otherwise it pauses every few tiles."""
    packed, weights = exact_weights(rng, (600, 80), kind)
    a = small_integers(rng, (101, 600))
    product = wide(a) @ weights
    for m, alpha in itertools.product([15, 16, 20, 23, 24, 33, 35, 96, 101], [1.0, 0.7]):
        check_inside_a_frame(a[:m], packed, product[:m], 0, alpha, 0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", [("float32", None), ("float8_e4m3fn", (32, 1))], ids=str)
def test_a_slab_may_be_full_with_a_k_that_is_no_multiple_of_a_chunk(isa, rng, kind, precision):
    for m, k in [(248, 527), (192, 671), (120, 1087), (248, 1055), (192, 1343), (64, 1021), (7, 18_719)]:
        packed, weights = exact_weights(rng, (k, 300), kind)
        a = small_integers(rng, (m, k))
        result = fb.packed_gemm(a, packed, precision=precision, threads=1)
        assert_array_equal(result, wide(a) @ weights, err_msg=f"{m}x{k}")


@pytest.mark.parametrize("block", ["channel", (32, 1), (96, 40)], ids=str)
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_every_relay_of_tiles_fills_out_and_nothing_around_it(isa, rng, name, block):
    """Its leader decodes 16 k ahead, which is more than some last chunks have. One K takes two slabs."""
    factors = itertools.cycle(ALPHAS_AND_BETAS[3:8])
    for n, k in [(64, 128), (80, 257), (67, 269), (60, 530), (70, 2400)]:
        packed, weights = exact_weights(rng, (k, n), (name, block))
        a, old = small_integers(rng, (29, k)), wide(small_integers(rng, (29, n)))
        product = wide(a) @ weights
        for m in range(7, 30):
            check_inside_a_frame(a[:m], packed, product[:m], old[:m], *next(factors))


@pytest.mark.parametrize("name", FP8)
def test_every_tile_of_the_decoders_for_huge_activations(isa, rng, name):
    """Some CPUs take these decoders for nothing else."""
    a = small_integers(rng, (max(ROWS), 300)) * np.float32(2**40)
    for n in (16, 32, 48, 64, 130):
        packed, weights = exact_weights(rng, (300, n), (name, (128, 128)))
        for m in ROWS:
            assert_array_equal(a[:m] @ packed, wide(a[:m]) @ weights, err_msg=f"{m}x{n}")


@pytest.mark.parametrize("name", [*WIDE, "float8_e4m3fn", "float8_e5m2"])
def test_few_rows_by_a_matrix_that_exceeds_l2(isa, rng, name):
    """Such a matrix is prefetched in other ways, by other copies of the loops."""
    packed, weights = exact_weights(rng, (2100, 1050), (name, None))
    a = small_integers(rng, (8, 2100))
    product = wide(a) @ weights
    for m, precision in itertools.product(range(1, 9), ["float32", "bfloat16"]):
        packed = as_cold(packed)
        assert_array_equal(fb.packed_gemm(a[:m], packed, precision=precision), product[:m])


@pytest.mark.parametrize("name", WIDE)
def test_few_rows_by_many_short_panels_from_memory(isa, rng, name):
    """Tiles may take those two at a time. The last groups have five, six and seven."""
    a, b = small_integers(rng, (6, 40)), small_integers(rng, (40, 101), name)
    for n in (104 * 1024 + rest for rest in (70, 96, 100)):
        columns = np.arange(n) % 101
        packed, product = fb.pack(b[:, columns]), (wide(a) @ wide(b))[:, columns]
        for m in (1, 2, 5, 6):
            packed = as_cold(packed)
            assert np.array_equal(fb.packed_gemm(a[:m], packed, threads=1), product[:m]), f"{m}x{n}"


@pytest.mark.parametrize("shape", [(256, 4200), (301, 2090), (11_100, 330)], ids=str)
def test_float32_from_memory_fills_out_and_nothing_around_it(isa, rng, shape):
    """Narrow tiles then take their panels from all over the matrix. The longest K takes two slabs."""
    packed, weights = exact_weights(rng, shape, ("float32", None))
    a, old = small_integers(rng, (13, shape[0])), wide(small_integers(rng, (13, shape[1])))
    product, bias = wide(a) @ weights, small_integers(rng, shape[1])
    for m in range(2, 14):
        check_inside_a_frame(a[:m], packed, product[:m], old[:m], *ALPHAS_AND_BETAS[3 + m % 6])
        packed = as_cold(packed)
        result = fb.packed_gemm(a[:m], packed, bias=bias, activation="relu", threads=1 + m % 3)
        assert_array_equal(result, np.maximum(product[:m] + bias, 0), err_msg=f"{m=}")


@pytest.mark.parametrize(
    ("block", "segment"), [("channel", 256), ((32, 1), 32), ((96, 40), 32), ((128, 128), 128)], ids=str
)
def test_slices_with_as_many_segments_as_a_tile_holds(isa, rng, block, segment):
    """That is 128, or 64 for one panel. With the longest segments, eight rows take several slabs."""
    for k in (64 * segment, 128 * segment, 129 * segment + 1):
        packed, weights = exact_weights(rng, (k, 150), ("float8_e4m3fn", block))
        a = small_integers(rng, (8, k))
        product = wide(a) @ weights
        for m in (1, 2, 4, 8):
            assert_array_equal(fb.packed_gemm(a[:m], packed, threads=1), product[:m], err_msg=f"{m}x{k}")


@pytest.mark.parametrize("factor", [1, 2**10])
def test_a_wide_slice_has_room_for_the_scales_of_short_blocks(isa, rng, factor):
    """They stay where they are, unless large activations make the shift decoder raise a copy of them."""
    packed, weights = exact_weights(rng, (4096, 1100), ("float8_e4m3fn", (32, 1)))
    a, bias = small_integers(rng, (4, 4096)) * np.float32(factor), small_integers(rng, 1100) * factor
    expected = wide(a) @ weights + bias
    for m in (1, 4):
        assert_array_equal(fb.packed_gemm(a[:m], packed, bias=bias, threads=1), expected[:m])


@pytest.mark.parametrize("source", ["float32", "float16"])
def test_ragged_rows_are_amplified_once(isa, rng, source):
    """A row's last vector overlaps the one before it, and converted rows are amplified in place."""
    for m, k in itertools.product([1, 5], [13, 16, 17, 31, 47, 300]):
        packed, weights = exact_weights(rng, (k, 200), ("float8_e4m3fn", "channel"))
        a = small_integers(rng, (m, k), source)
        assert_array_equal(a @ packed, wide(a) @ weights, err_msg=f"{m}x{k}")


@every_weight_kind
def test_one_row_by_a_lone_panel_gives_the_bits_of_a_batch(isa, rng, kind):
    """Once the weights are cached, it multiplies several segments side by side."""
    for n, k in itertools.product([9, 70], [127, 128, 512, 633, 1000, 1024, 1030, 2303, 4500]):
        packed, _ = exact_weights(rng, (k, n), kind)
        a = rng.standard_normal((2, k), np.float32)
        for factor, precision in [(1, "float32"), (2.0**40, "float32"), (1, "bfloat16")]:
            batch, row = (fb.packed_gemm(rows * factor, packed, precision=precision) for rows in (a, a[:1]))
            assert_same_bits(row, batch[:1])


@pytest.mark.parametrize("rows", [5, 6, 13, 29])
def test_sums_pass_between_slabs_that_decode_in_different_ways(isa, rng, rows):
    """Huge activations, met by zero weights, rule out the quickest decoders for part of K."""
    codes, a = small_integers(rng, (27_000, 100), "float8_e4m3fn"), small_integers(rng, (rows, 27_000))
    for k in (0, -1):
        codes[k], a[:, k] = 0, 0
    packed, expected = fb.pack(codes), wide(a) @ wide(codes)
    for k in (0, -1):
        spiked = a.copy()
        spiked[:, k] = 2.0**125
        assert_array_equal(fb.packed_gemm(spiked, packed, threads=1), expected)


def test_padding_never_changes_the_sign_of_a_zero(isa):
    """Both chunks underflow to -0. One row is padded to whole steps of k, and many rows are not."""
    packed = fb.pack_quantized(np.full((257, 20), 2.0**-9, dtype_of("float8_e4m3fn")), 2.0**-100)
    a = np.full((40, 257), -(2.0**-100), np.float32)
    a[:, -1] = -(2.0**-149)
    assert_same_bits(a[:1] @ packed, (a @ packed)[:1])


@pytest.mark.parametrize("block_depth", [3, 32, 1000])
def test_a_block_may_end_at_any_column_of_a_panel(isa, rng, block_depth):
    a = small_integers(rng, (7, 40))
    for width in [*range(1, 66), *around(128, 256)]:
        packed, weights = exact_weights(rng, (40, 300), ("float8_e4m3fn", (block_depth, width)))
        assert_array_equal(packed.unpack(), weights)
        for m in (1, 7):
            assert_array_equal(a[:m] @ packed, wide(a[:m]) @ weights, err_msg=f"{width=}")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("out_type", WIDE)
def test_with_beta_zero_nan_in_out_never_reaches_the_result(isa, rng, out_type, order):
    for m, n, k in itertools.product([1, 7], [1, 16, 33], [0, 5, 300]):
        packed, weights = exact_weights(rng, (k, n), ("bfloat16", None))
        a, bias = small_integers(rng, (m, k)), small_integers(rng, n)
        frame = np.full((m + 2, n + 32), np.nan, np.float32).astype(dtype_of(out_type), order=order)
        expected = frame.copy()
        expected[1:-1, 16:-16] = (2 * wide(a) @ weights + bias).astype(np.float32).astype(frame.dtype)
        fb.packed_gemm(a, packed, alpha=2, beta=-0.0, bias=bias, out=frame[1:-1, 16:-16])
        assert_array_equal(wide(frame), wide(expected))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@every_weight_kind
def test_padding_never_turns_an_infinite_activation_into_nan(isa, kind, precision):
    name, block = kind
    for n, k in itertools.product([1, 17, 33], [1, 2, 3, 5, 33, 258]):
        scale = np.ones(grid_shape(block or "tensor", (k, n)), np.float32)
        packed, _ = pack_codes(np.ones((k, n), dtype_of(name)), scale, block)
        for m in (1, 7, 40):
            a = np.full((m, k + 4), np.inf, np.float32)[:, :k]  # infinity lies after each row too
            assert np.isposinf(fb.packed_gemm(a, packed, precision=precision)).all(), f"{m}x{n}x{k}"


@every_weight_kind
def test_a_few_long_rows_are_padded_only_at_their_end(isa, rng, kind):
    """The last slice then comes from scratch. The infinity after each row would show a read beyond it."""
    for n, k in [(16, 897), (28, 1151), (28, 2305), (64, 4739), (130, 1409)]:
        packed, weights = exact_weights(rng, (k, n), kind)
        a = np.full((24, k + 3), np.inf, np.float32)[:, :k]
        a[...] = small_integers(rng, a.shape)
        for m in (2, 7, 8, 11, 24):
            packed = as_cold(packed)
            for state in ("cold", "cached"):
                found = fb.packed_gemm(a[:m], packed, threads=1)
                assert_array_equal(found, wide(a[:m]) @ weights, err_msg=f"{m}x{n}x{k}, {state}")


@every_weight_kind
def test_scratch_from_one_call_never_reaches_the_next(isa, rng, kind):
    nan = np.full((70, 600), np.nan, np.float32)

    def fill_scratch_with_nan():
        out = nan[:40, :70].astype(np.float16)
        a = nan[:40].astype(np.float16)  # not float32, so that it is copied
        fb.packed_gemm(a, fb.pack(nan.T.astype(np.float16)), beta=1, bias=out[0], out=out, threads=1)
        fb.cast(nan.T, "bfloat16")

    for m, n, k in [(1, 1, 1), (3, 17, 5), (7, 33, 35), (38, 5, 258), (2, 3, 0)]:
        fill_scratch_with_nan()
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias, out = (small_integers(rng, shape) for shape in [(m, k), n, (m, n)])
        expected = wide(a) @ weights + bias + out
        fill_scratch_with_nan()
        assert_array_equal(fb.packed_gemm(a, packed, beta=1, bias=bias, out=out), expected)


def test_an_array_changed_in_place_is_read_again(isa, rng):
    packed, weights = exact_weights(rng, (300, 600), ("float8_e4m3fn", None))
    a = np.empty((20, 300), np.float32)
    for threads in (1, 1, 4, 4):
        a[...] = small_integers(rng, a.shape)
        assert_array_equal(fb.packed_gemm(a, packed, threads=threads), wide(a) @ weights)


@pytest.mark.parametrize("shape", [(33, 17), (700, 500)], ids=str)
def test_a_freed_matrix_leaves_nothing_in_the_next(isa, rng, shape):
    codes = small_integers(rng, shape, "float8_e4m3fn")
    fb.pack(np.full_like(bits(codes), 0xFF).view(codes.dtype))  # all NaN
    packed = fb.pack(codes)
    assert_same_bits(packed.codes(), codes)
    assert_array_equal(np.ones(shape[0]) @ packed, wide(codes).sum(axis=0))


@pytest.mark.parametrize("k", [0, 2, 16, 17, 300])
@pytest.mark.parametrize(("m", "n"), [(5, 70_000), (100, 3300), (601, 701), (2000, 150)])
def test_threads_that_work_from_both_ends_add_to_each_element_once(rng, m, n, k):
    a, b, old = (small_integers(rng, shape) for shape in [(m, k), (k, n), (m, n)])
    packed, expected = fb.pack(b), wide(a) @ wide(b) + wide(old)
    for threads in (2, 3, 16):
        assert_array_equal(fb.packed_gemm(a, packed, beta=1, out=old.copy(), threads=threads), expected)
