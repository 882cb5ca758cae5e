"""Products of small integers, which must be exactly right."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import FP8, STORAGE, WIDE, assert_same_bits, dtype_of, expand, grid_shape, small_integers, wide

# Around the tiles' heights, the limits of decoding in registers, the panels, steps, chunks and slabs.
ROWS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 36, 37]
COLUMNS = [1, 15, 16, 17, 31, 33, 48, 63, 64, 65, 129]
DEPTHS = [1, 2, 3, 4, 5, 31, 32, 33, 255, 256, 257, 513]
EDGE_SHAPES = (
    [(m, 81, 37) for m in ROWS]
    + [(m, n, 9) for m in (1, 7) for n in COLUMNS]
    + [(m, 17, k) for m in (2, 7) for k in DEPTHS]
)
BLOCKS = [
    "tensor",
    "channel",
    (128, 128),
    (32, 1),
    (64, 16),
    (96, 24),
    (256, 5),
    (512, 1),
    (1, 1),
    (3, 7),
    (48, 1),
]


@pytest.mark.parametrize("weight_type", STORAGE)
@pytest.mark.parametrize("activation_type", STORAGE)
def test_every_pair_of_types_around_every_tile_edge(isa, rng, activation_type, weight_type):
    for m, n, k in EDGE_SHAPES:
        a, b = small_integers(rng, (m, k), activation_type), small_integers(rng, (k, n), weight_type)
        result = fb.packed_gemm(a, fb.pack(b))
        assert result.dtype == np.float32
        assert_array_equal(result, wide(a) @ wide(b), err_msg=f"{m}x{n}x{k}")


@pytest.mark.parametrize("weight_type", STORAGE)
def test_rows_on_both_sides_of_every_limit_of_decoding_in_registers(isa, rng, weight_type):
    """N and K are too large for the plain kernel, which widens the weights beforehand."""
    a, b = small_integers(rng, (55, 261)), small_integers(rng, (261, 80), weight_type)
    packed, expected = fb.pack(b), wide(a) @ wide(b)
    for m in range(1, len(a) + 1):
        assert_array_equal(fb.packed_gemm(a[:m], packed, threads=1), expected[:m], err_msg=f"{m} rows")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("k", [257, 384, 385, 448, 449, 640, 672, 673, 768, 769, 896, 1792])
def test_a_short_last_chunk_is_summed_apart_though_it_shares_a_slice(isa, rng, k, precision):
    """A lone row takes all of K in one slice, so its bits show whether the others cut K as it does."""
    a, b = rng.standard_normal((55, k), np.float32), rng.standard_normal((k, 144))
    blocks = ["channel", (32, 1), (96, 24), (48, 5)]
    for packed in [fb.pack(b, name) for name in WIDE] + [fb.pack(b, FP8[0], block=block) for block in blocks]:
        alone = np.stack([fb.packed_gemm(row, packed, precision=precision) for row in a])
        for m in (7, 12, 31, 55):
            assert_same_bits(fb.packed_gemm(a[:m], packed, precision=precision), alone[:m])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("weight_type", STORAGE)
def test_random_shapes_overwrite_nan_in_out(isa, rng, weight_type, order, precision):
    for _ in range(12):
        m, n, k = rng.integers(1, [45, 150, 600])
        a, b = small_integers(rng, (m, k)), small_integers(rng, (k, n), weight_type)
        out = np.full((m, n), np.nan, np.float32)
        assert fb.packed_gemm(a, fb.pack(b.copy(order)), out=out, precision=precision) is out
        assert_array_equal(out, wide(a) @ wide(b), err_msg=f"{m}x{n}x{k}")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("weight_type", FP8)
def test_each_scale_meets_its_own_block(isa, rng, weight_type, block, precision):
    k, n = 601, 150
    codes = small_integers(rng, (k, n), weight_type)
    scale = rng.integers(-7, 8, grid_shape(block, (k, n))).astype(np.float32) / 4
    weights = wide(codes) * expand(scale, block, (k, n))
    packed = fb.pack_quantized(codes, scale, block=block)
    assert_array_equal(packed.unpack(), weights)
    for m in (1, 4, 38):
        a = small_integers(rng, (m, k))
        assert_array_equal(fb.packed_gemm(a, packed, precision=precision), wide(a) @ weights)


@pytest.mark.parametrize("magnitude", [1, 2.0**8, 2.0**17, 2.0**24, 2.0**34, 2.0**100, 2.0**-130])
@pytest.mark.parametrize("weight_type", FP8)
def test_every_decoder_that_the_size_of_a_can_select(isa, rng, weight_type, magnitude):
    b = small_integers(rng, (70, 83), weight_type)
    packed = fb.pack(b)
    for m in ROWS:
        a = small_integers(rng, (m, 70)) * np.float32(magnitude)
        assert_array_equal(a @ packed, wide(a) @ wide(b))


@pytest.mark.parametrize("block", ["channel", "tensor", (32, 1), (64, 24), (128, 128)], ids=str)
@pytest.mark.parametrize("weight_type", FP8)
def test_a_row_of_large_activations_changes_no_other_row(isa, rng, weight_type, block):
    packed = fb.pack(rng.standard_normal((600, 150)) ** 5, weight_type, block=block)
    for m, exponent in itertools.product([2, 6, 16, 30], [0, -90, -100, -115]):
        a = np.ldexp(rng.standard_normal((m, 600), np.float32), exponent)
        alone = a[1:] @ packed
        a[0, 77] = 2.0**20
        assert_same_bits((a @ packed)[1:], alone)


@pytest.mark.parametrize("exponent", [-149, 111, 112, 120])
@pytest.mark.parametrize("weight_type", FP8)
def test_large_activations_meet_scales_of_any_size(isa, weight_type, exponent):
    codes = np.zeros((32, 20), dtype_of(weight_type))
    codes[1] = 1
    scale = np.ones(20, np.float32)
    scale[18] = -(2.0**exponent)
    assert_array_equal([2.0**20, 3, *[0] * 30] @ fb.pack_quantized(codes, scale), 3 * scale)


@pytest.mark.parametrize(
    "shape",
    [(800, 40, 700), (130, 1700, 1100), (250, 3200, 600), (1, 70, 140_000), (20, 70, 14_000)],
    ids=str,
)
@pytest.mark.parametrize("weight_type", ["float32", "float8_e4m3fn"])
def test_products_of_several_tasks_and_slabs(isa, rng, weight_type, shape):
    m, n, k = shape
    a, b = small_integers(rng, (m, k)), small_integers(rng, (k, n), weight_type)
    expected, packed = wide(a) @ wide(b), fb.pack(b)
    for threads in (1, 3):
        assert_array_equal(fb.packed_gemm(a, packed, threads=threads), expected)


@pytest.mark.parametrize("shape", [(40, 148, 420), (50, 276, 400), (7, 161, 2600), (4, 770, 4400)], ids=str)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("weight_type", ["float32", "float8_e4m3fn"])
def test_threads_that_share_a_group_of_columns(isa, rng, weight_type, precision, shape):
    m, n, k = shape
    a, b = small_integers(rng, (m, k)), small_integers(rng, (k, n), weight_type)
    bias = small_integers(rng, n)
    expected, packed = wide(a) @ wide(b) + bias, fb.pack(b)
    for threads in (1, 2, 3, 5, 8):
        result = fb.packed_gemm(a, packed, bias=bias, precision=precision, threads=threads)
        assert_array_equal(result, expected, err_msg=f"{threads} threads")


@pytest.mark.parametrize(
    "shape", [(3, 1100), (12, 210), (13, 1217), (64, 448), (256, 330), (300, 200)], ids=str
)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("weight_type", ["float32", "bfloat16"])
def test_a_few_rows_by_the_same_wide_matrix_again(isa, rng, weight_type, precision, shape):
    b, bias = small_integers(rng, shape, weight_type), small_integers(rng, shape[1])
    packed = fb.pack(b)
    for rows in (1, 1, 2, 3):  # the first call makes the matrix count as cached
        a = small_integers(rng, (rows, shape[0]))
        product = wide(a) @ wide(b)
        assert_array_equal(fb.packed_gemm(a, packed, precision=precision), product)
        assert_array_equal(fb.packed_gemm(a, packed, bias=bias, precision=precision), product + bias)


@pytest.mark.parametrize("leading", [(), (1,), (2, 3), (2, 1, 3), (2, 0, 3)], ids=str)
def test_leading_axes_are_kept(rng, leading):
    a, b = small_integers(rng, (*leading, 5)), small_integers(rng, (5, 7))
    result = a @ fb.pack(b)
    assert result.shape == (*leading, 7)
    assert_array_equal(result, a @ b)


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 0, 0)], ids=str)
@pytest.mark.parametrize("weight_type", STORAGE)
def test_empty_products_leave_the_bias(isa, weight_type, shape):
    m, n, k = shape
    bias = np.arange(n, dtype=np.float32)
    result = fb.packed_gemm(np.ones((m, k)), fb.pack(np.ones((k, n)), dtype_of(weight_type)), bias=bias)
    assert result.shape == (m, n)
    assert_array_equal(result, np.broadcast_to(bias, (m, n)))
