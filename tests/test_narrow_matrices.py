"""Matrices of a few long columns, which have a layout and a kernel of their own."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import fbgemm_py as fb

from reference import (
    FP8,
    STORAGE,
    WIDE,
    assert_same_bits,
    dtype_of,
    expand,
    ieee_product,
    small_integers,
    wide,
)

WIDTHS, MORE_WIDTHS = [1, 2, 3, 4, 7, 10], [11, 13, 17, 22]  # 16 bits have only the first
every_width = pytest.mark.parametrize("n", WIDTHS + MORE_WIDTHS[::3])
every_type_and_width = pytest.mark.parametrize(
    ("name", "n"), [*itertools.product(STORAGE, WIDTHS), *itertools.product(["float32", FP8[0]], MORE_WIDTHS)]
)


@every_type_and_width
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_bits_come_back_and_take_little_more_room(isa, rng, name, order, n):
    k, dtype = 9001, dtype_of(name)
    codes = np.frombuffer(rng.bytes(k * n * dtype.itemsize), dtype).reshape(k, n).copy(order)
    packed = fb.pack(codes)
    assert_same_bits(packed.codes(), codes)
    assert_same_bits(pickle.loads(pickle.dumps(packed)).codes(), codes)
    assert_array_equal(packed.unpack(), wide(codes))
    assert codes.nbytes <= packed.nbytes < 1.03 * codes.nbytes


@every_width
@pytest.mark.parametrize("block", ["channel", "tensor", (10**6, 2), (32, 1), (96, 3), (128, 128)], ids=str)
def test_quantizing_agrees_with_a_wider_matrix(isa, rng, block, n):
    b = np.zeros((13_000, 23), np.float32)
    b[:, :n] = rng.standard_normal((len(b), n)) * 10.0 ** np.arange(n)
    narrow, wider = (fb.pack(part, FP8[0], block=block) for part in (b[:, :n], b))
    assert_same_bits(narrow.codes(), wider.codes()[:, :n])
    assert_same_bits(narrow.unpack(), wider.unpack()[:, :n])
    a = np.eye(5, len(b), 12_000)
    assert_array_equal(a @ narrow, wider.unpack()[12_000:12_005, :n])


@pytest.mark.parametrize("block", [(32, 1), (96, 1), (128, 3), (2080, 16)], ids=str)
@pytest.mark.parametrize("name", FP8)
def test_each_block_takes_its_own_scale(isa, rng, name, block):
    """Blocks end within, with and after a piece of K, and the last may have a single row."""
    for m, n, k in [
        (1, 1, 33),
        (1, 10, 6401),
        (3, 7, 2049),
        (14, 4, 4128),
        (13, 10, 8223),
        (1, 19, 2100),
        (5, 22, 1100),
    ]:
        a, b = small_integers(rng, (m, k)), small_integers(rng, (k, n))
        scale = small_integers(rng, (-(-k // block[0]), -(-n // block[1])))
        packed = fb.pack_quantized(b.astype(dtype_of(name)), scale, block=block)
        values = wide(b) * expand(scale, block, b.shape)
        assert_array_equal(packed.scale, scale)
        assert_array_equal(packed.unpack(), values)
        assert_array_equal(a @ packed, wide(a) @ values)


@every_width
def test_the_scales_of_blocks_are_not_padded(rng, n):
    packed = fb.pack(rng.standard_normal((9001, n)), FP8[0], block=(32, 1))
    assert packed.nbytes < 1.03 * (packed.codes().nbytes + packed.scale.nbytes)


@every_type_and_width
def test_nan_and_infinity_touch_no_other_row_or_column(isa, rng, name, n):
    for special in (np.nan, np.inf):
        a, b = small_integers(rng, (21, 301)), small_integers(rng, (301, n))
        a[9, 300], b[299, -1] = -special, special
        a[10, 286], b[287, 0] = special, -special  # the last vector of a row overlaps these
        b = b.astype(dtype_of(name))
        assert_array_equal(a @ fb.pack(b), ieee_product(a, b))


@pytest.mark.parametrize("n", WIDTHS + MORE_WIDTHS)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("out_type", WIDE)
def test_the_epilogue_reaches_out_and_nothing_around_it(isa, rng, out_type, order, n):
    b, bias = small_integers(rng, (260, n)), small_integers(rng, n)
    for m in [*range(1, 19), 257]:
        a = small_integers(rng, (m, len(b)))
        frame = small_integers(rng, (m + 2, n + 2)).astype(dtype_of(out_type), order=order)
        out, expected = frame[1:-1, 1:-1], frame.copy()
        exact = np.maximum(2 * wide(a) @ b - wide(out) + bias, 0)
        expected[1:-1, 1:-1] = exact.astype(np.float32).astype(frame.dtype)
        fb.packed_gemm(a, fb.pack(b), alpha=2, beta=-1, bias=bias, activation="relu", out=out)
        assert_array_equal(wide(frame), wide(expected))


@pytest.mark.parametrize(
    ("weight_type", "n"),
    [*itertools.product(STORAGE, range(1, 12)), *((FP8[0], n) for n in (13, 14, 17, 22, 23))],
)
def test_products_on_both_sides_of_each_limit(isa, rng, weight_type, n):
    for m, k in [
        (1, 16 * n - 1),
        (3, 16 * n),
        (6, 32),
        (5, 16 * n + 17),
        (4, 2048),
        (11, 255),
        (11, 256),
        (14, 301),
        (257, 2063),
        (1, 2064),
        (2, 5000),
        (3, 5000),
    ]:
        a, b, out = (small_integers(rng, shape) for shape in [(m, k), (k, n), (m, n)])
        codes, scale = b.astype(dtype_of(weight_type)), np.arange(1.0, n + 1) if weight_type in FP8 else 1
        packed = fb.pack_quantized(codes, scale) if weight_type in FP8 else fb.pack(codes)
        expected = 2 * wide(a) @ (wide(b) * scale) + wide(out) + wide(b[0])
        for same_a in (a, a.astype(np.float16, order="F")):
            result = fb.packed_gemm(same_a, packed, alpha=2, beta=1, bias=b[0], out=out.copy(), threads=3)
            assert_array_equal(result, expected)


@pytest.mark.parametrize("n", range(1, 23))
def test_a_row_has_the_same_bits_in_whichever_tile_it_falls(isa, rng, n):
    a = rng.standard_normal((18, 301), np.float32)
    packed = fb.pack(rng.standard_normal((301, n), np.float32))
    one_by_one = np.stack([row @ packed for row in a])
    for m in range(2, len(a) + 1):
        assert_array_equal(a[:m] @ packed, one_by_one[:m])


@pytest.mark.parametrize(
    ("name", "n"),
    [
        *itertools.product(["float32", FP8[0]], [1, 2, 3, 5, 8, 10]),
        ("float32", 12),
        ("float32", 19),
        (FP8[0], 19),
    ],
)
def test_long_rows_have_the_same_bits_in_a_batch_as_alone(isa, rng, name, n):
    """A few rows take their pieces from end to end, and more take one at a time."""
    for k in (527, 528, 1039, 1040, 1551, 2063, 2064, 4111, 4112, 7000):
        a = rng.standard_normal((14, k + 3), np.float32)[:, :k]
        packed = fb.pack(rng.standard_normal((k, n), np.float32), name)
        one_by_one = np.stack([row @ packed for row in a])
        assert_allclose(one_by_one, wide(a) @ wide(packed.unpack()), atol=k * 1e-6)
        for m in (3, 8, 10, 12, 14):
            assert_array_equal(fb.packed_gemm(a[:m], packed, threads=1), one_by_one[:m])


@pytest.mark.parametrize(("name", "n"), [("float32", 1), (FP8[0], 2), (FP8[0], 5), ("float32", 11)])
@pytest.mark.parametrize("input_type", ["float32", "bfloat16"])
def test_rows_that_count_as_in_memory_have_the_same_bits_as_alone(isa, rng, name, n, input_type):
    """They are prefetched, and a few columns then take spans of as many pieces as scratch holds."""
    span = 66_480 // n // 2048 * 2048
    for k in (span + 15, span + 1100):
        rows = rng.standard_normal(k + 9_000_000 // k, np.float32).astype(dtype_of(input_type))
        a = sliding_window_view(rows, k)
        packed = fb.pack(rng.standard_normal((k, n), np.float32), name)
        result = fb.packed_gemm(a, packed, threads=1)
        for row in (0, 1, len(a) // 2, -2, -1):
            assert_same_bits(result[row], a[row] @ packed)
            assert_allclose(result[row], wide(a[row]) @ wide(packed.unpack()), atol=k * 1e-6)


@pytest.mark.parametrize("n", [4, 7, 12, 17, 22])
def test_columns_that_count_as_in_memory_give_the_same_bits(isa, rng, n):
    """Then the tiles take four of them, in place of four rows."""
    a, b = rng.standard_normal((17, 4200), np.float32), rng.standard_normal((4200, n), np.float32)
    packed, twin = fb.pack(b), fb.pack(b)
    expected = a @ packed
    for m in range(2, 17):
        for matrix in (twin, packed):
            assert_same_bits(fb.packed_gemm(a[:m], matrix, threads=1), expected[:m])


@pytest.mark.parametrize(
    ("name", "block"),
    [("float16", None), ("bfloat16", None), (FP8[1], "channel")] + [(x, (96, 3)) for x in FP8],
)
def test_a_lone_row_that_decodes_in_registers_has_the_same_bits_as_in_a_batch(isa, rng, name, block):
    """It takes whole steps of 64 k itself, and leaves a rest of 16 to 79 to widened weights."""
    for n, k in [
        (4, 512),
        (4, 527),
        (5, 528),
        (6, 577),
        (7, 592),
        (8, 1039),
        (9, 1040),
        (10, 4096 + 191),
        (21, 1100),
    ]:
        a = rng.standard_normal((2, k), np.float32)
        packed = fb.pack(rng.standard_normal((k, n), np.float32), name, block=block)
        assert_allclose(a[0] @ packed, wide(a[0]) @ wide(packed.unpack()), atol=k * 1e-6)
        for rows in (a, a.astype(np.float16)):
            assert_same_bits(rows[1] @ packed, (rows @ packed)[1])


@pytest.mark.parametrize("n", [*range(2, 11), 13, 21])
def test_rows_taken_in_threes_have_the_same_bits_as_alone(isa, rng, n):
    """Each half of a tail has its own mask. The last K has more pieces, which add to the first."""
    for k in (128, 256, 257, 264, 265, 271, 768, 769, 1039, 1040, 2048 + 203):
        a = rng.standard_normal((17, k + 3), np.float32)[:, :k]
        a[4, -16] = np.inf  # among the lanes that a tail must clear
        packed = fb.pack(rng.standard_normal((k, n), np.float32))
        one_by_one = np.stack([row @ packed for row in a])
        assert_allclose(one_by_one, wide(a) @ wide(packed.unpack()), atol=k * 1e-6)
        for m in (2, 3, 4, 6, 7, 11, 15, 17):
            assert_array_equal(fb.packed_gemm(a[:m], packed, threads=1), one_by_one[:m])


@pytest.mark.parametrize("name", FP8)
def test_a_nan_weight_spoils_its_own_column_whichever_that_is(isa, rng, name):
    """With few rows, a long K is widened four columns at a time."""
    for n, column in [*((10, column) for column in range(10)), (22, 15), (22, 16), (22, 21)]:
        a, b = small_integers(rng, (3, 2500)), small_integers(rng, (2500, n))
        b[110 * column + 99, column] = np.nan
        b = b.astype(dtype_of(name))
        assert_array_equal(a @ fb.pack(b), ieee_product(a, b))


@pytest.mark.parametrize("name", STORAGE[1:])
def test_every_finite_code_is_multiplied_exactly(isa, name):
    dtype = dtype_of(name)
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    codes = np.where(np.isfinite(wide(codes)), codes, np.zeros_like(codes))
    for part in codes.reshape(-1, 256, 1 if dtype.itemsize == 1 else 8):
        assert_array_equal(np.eye(256, dtype=np.float32) @ fb.pack(part), wide(part))
