"""The edges of the kernels that use bfloat16 instructions. AMX takes 16 or 32 rows, 32 columns and 32 k."""

import ctypes
import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from amx_permission import system_allows_amx
from child_process import in_child_process
from operands import exact_weights
from placement import against_guard_page
from reference import (
    ACTIVATIONS,
    EPS32,
    FP8,
    WIDE,
    assert_same_bits,
    assert_same_values,
    bits,
    dtype_of,
    every_code,
    grid_shape,
    small_integers,
    wide,
)

multiply = partial(fb.packed_gemm, precision="bfloat16")

KINDS = [
    ("bfloat16", None),
    ("float8_e4m3fn", "channel"),
    ("float8_e4m3fn", (128, 128)),
    ("float8_e4m3fnuz", (32, 1)),
    ("float8_e5m2", (96, 24)),
    ("float8_e5m2fnuz", (1024, 16)),
]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: f"{kind[0]}-{kind[1]}")


@pytest.fixture(autouse=True, params=[name for name in fb.available_isas() if name.endswith("bf16")])
def bf16_set(request, restore_settings):
    fb.set_isa(request.param)
    return request.param


def check_exact_products(rng, kind, n, k, row_counts, **options):
    packed, weights = exact_weights(rng, (k, n), kind)
    a = small_integers(rng, (max(row_counts), k))
    expected = wide(a) @ weights
    for m in row_counts:
        out = np.full((m, n), np.nan, np.float32)
        assert_array_equal(multiply(a[:m], packed, out=out, **options), expected[:m], f"{m}x{n}x{k}")


@every_kind
def test_every_number_of_rows(rng, kind):
    check_exact_products(rng, kind, 53, 547, range(1, 82))


@every_kind
def test_every_end_of_k(rng, kind):
    for k in [*range(30, 70), 95, 96, 129, 160, 255, 256, 480, 511, 512, 513, 543, 544, 1024, 1057]:
        check_exact_products(rng, kind, 48, k, [1, 32, 35])


@every_kind
def test_the_ends_of_panels_and_groups(rng, kind):
    for n, k in itertools.product([25, 32, 33, 64, 80, 255, 256, 272, 1024, 1073], [70, 520]):
        check_exact_products(rng, kind, n, k, [3, 33])
    for n in (11, 16, 17):
        check_exact_products(rng, kind, n, 2050, [1, 3, 33])


@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_a_short_k_or_a_few_columns_at_every_edge(rng, kind, name):
    """These take the plain kernel, which stores a bfloat16 result itself."""
    shapes = [(n, k) for n in (13, 16, 17, 32, 33, 48, 49, 64, 65, 130, 257) for k in (4, 15, 30, 33, 100)]
    for n, k in [*shapes, (9, 16), (12, 515), (20, 1030), (300, 1), (1100, 2)]:
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = small_integers(rng, (61, k), name), small_integers(rng, n)
        for m, added in itertools.product([1, 2, 3, 4, 5, 7, 8, 11, 61], [None, bias]):
            frame = np.full((m + 1, n + 1), 7, dtype_of(name))
            expected = frame.copy()
            expected[:m, :n] = wide(a[:m]) @ weights + (0 if added is None else added)
            multiply(a[:m], packed, bias=added, out=frame[:m, :n])
            assert_array_equal(wide(frame), wide(expected), f"{m}x{n}x{k}")


@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
@pytest.mark.parametrize(("n", "k"), [(14, 1101), (70, 9), (70, 130), (300, 600)])
def test_the_plain_kernel_and_the_tiles_give_the_same_bits(rng, kind, n, k):
    a = rng.standard_normal((200, k)).astype(dtype_of("bfloat16"))
    packed = fb.pack(rng.standard_normal((k, n)), kind[0], block=kind[1])
    one_by_one = np.stack([multiply(row, packed) for row in a])
    for same_a in (a, a.astype(np.float32), a.astype(np.float64), a.copy("F")):
        assert_same_bits(multiply(same_a, packed), one_by_one)
        assert_same_bits(multiply(same_a, packed, out_dtype="bfloat16"), one_by_one.astype(a.dtype))


@every_kind
@pytest.mark.parametrize("name", WIDE)
def test_many_long_rows_are_rounded_within_their_array(rng, kind, name):
    """The tiles do that themselves, in pieces of 32 k."""
    shapes = [(12, 2049), (16, 2080), (25, 257), (32, 287), (47, 513), (64, 545), (65, 289), (130, 320)]
    for (n, k), spare_rows, end in zip(shapes, range(8), itertools.cycle(["first", "last"])):
        packed, weights = exact_weights(rng, (k, n), kind)
        a = against_guard_page(small_integers(rng, (max(64, 2 * n) + spare_rows, k), name), end)
        bias, exact = small_integers(rng, n), wide(a) @ weights
        out = against_guard_page(np.zeros(exact.shape, dtype_of(name)), end, writable=True)
        assert_same_values(
            multiply(a, packed, bias=bias, out=out, threads=1), (exact + bias).astype(out.dtype)
        )
        assert_array_equal(multiply(a[::-1], packed, threads=1), exact[::-1], f"{n}x{k}")


@every_kind
@pytest.mark.parametrize("name", WIDE)
def test_rows_that_the_tiles_round_have_the_same_bits_as_alone(rng, kind, name):
    for n, k in [(14, 2101), (70, 601)]:
        a = rng.standard_normal((140, k)).astype(dtype_of(name))
        a[7, 0] = a[20, -1] = np.inf  # which the row before or after must not read
        packed = fb.pack(rng.standard_normal((k, n)), kind[0], block=kind[1])
        rows = [0, 6, 7, 11, 21, 77, 139]
        alone = np.stack([multiply(a[row], packed) for row in rows])
        for threads in (1, 3):
            assert_same_values(multiply(a, packed, threads=threads)[rows], alone)


@pytest.mark.parametrize("n", [13, 30])
def test_every_rest_of_k_and_of_rows_beside_the_tallest_tiles(rng, n):
    for k in [*range(96, 130), *range(481, 578, 8)]:
        check_exact_products(rng, KINDS[0], n, k, [64 + k % 12], threads=1)
    check_exact_products(rng, KINDS[1], n, 300, range(17, 45), threads=1)


@pytest.mark.parametrize("kind", KINDS[:3], ids=str)
def test_later_columns_find_the_rows_that_the_first_have_rounded(rng, kind):
    """A thread may start at any group of 64 columns, or half of one, and so at a lone last panel."""
    for (n, k), threads in itertools.product([(65, 1103), (130, 2050), (160, 600), (200, 259)], [1, 2, 7]):
        check_exact_products(rng, kind, n, k, [131, 18, 23, 48], threads=threads)


@pytest.mark.parametrize("kind", KINDS[:4], ids=str)
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_a_last_panel_that_rows_share(rng, kind, name):
    """Zen 5 gives a vector to two or four rows, if the panel is at least half empty."""
    shapes = [
        (33, 64),
        (36, 300),
        (37, 70),
        (40, 514),
        (52, 258),
        (56, 90),
        (65, 200),
        (72, 1026),
        (100, 520),
    ]
    for (n, k), spare_rows in zip(shapes, range(9), strict=True):
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = small_integers(rng, (2 * n + spare_rows, k), name), small_integers(rng, n)
        frame = np.full((len(a) + 1, n + 1), 7, dtype_of(name))
        expected = frame.copy()
        expected[:-1, :n] = wide(a) @ weights + bias
        multiply(a, packed, bias=bias, out=frame[:-1, :n], threads=1)
        assert_array_equal(wide(frame), wide(expected), f"{n}x{k}")


@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
def test_five_last_panels_are_cut_alike_in_every_slab(rng, kind):
    """The first slabs round their rows as they multiply, and a short last one does so beforehand."""
    for n, k in [(66, 2100), (133, 2200)]:
        check_exact_products(rng, kind, n, k, [270, 512], threads=1)


@pytest.mark.parametrize("special", [np.nan, 1e-39])
def test_a_lone_nan_or_subnormal_in_a_bfloat16_result_is_rounded_as_any_other(special):
    for m, n, column in itertools.product([1, 13, 96], [30, 100], [0, 17, -1]):
        bias = np.ones(n, np.float32)
        bias[column] = special
        packed = fb.pack(np.zeros((32, n)), "bfloat16")
        result = multiply(np.ones((m, 32)), packed, bias=bias, out_dtype="bfloat16")
        assert_same_values(result, np.tile(bias, (m, 1)).astype(result.dtype))


@pytest.mark.parametrize("column", [0, 17, 40, 63, 99])
@pytest.mark.parametrize("weight", [np.nan, np.inf, 2.0**-70])
def test_an_odd_sum_without_a_bias_is_rounded_as_its_float32_would_be(weight, column):
    """The NaN has a payload, and the small weight makes a product that would be subnormal."""
    b = np.zeros((32, 100)).astype(dtype_of("bfloat16"))
    b[3, column] = weight
    b.view(np.uint16)[3, column] |= 5 * bool(np.isnan(weight))
    a, packed = np.full((96, 32), 2.0**-60, np.float32), fb.pack(b)
    for m in (1, 13, 96):
        expected = fb.cast(multiply(a[:m], packed), "bfloat16")
        assert_same_bits(multiply(a[:m], packed, out_dtype="bfloat16"), expected)


@pytest.mark.parametrize(
    ("n", "least_k", "least_k_with_amx"),
    [(9, 16, np.inf), (12, 16, 2048), (13, 4, 2048), (24, 4, 2048), (25, 4, 32), (255, 4, 32), (256, 1, 32)],
)
def test_activations_are_rounded_from_the_stated_depth_on(bf16_set, n, least_k, least_k_with_amx):
    if bf16_set == "amx_bf16":
        least_k = least_k_with_amx if system_allows_amx() else np.inf
    for k in (1, 3, 4, 15, 16, 31, 32) + (2047, 2048) * (n > 10):
        result = multiply(np.full(k, 1 + 2.0**-10), fb.pack(np.eye(k, n), "bfloat16"))
        assert result[0] == (1 if k >= least_k else 1 + 2.0**-10)


@pytest.mark.parametrize("kind", KINDS[2:5], ids=str)
def test_blocks_by_a_few_columns(rng, bf16_set, kind):
    for n, k in [(9, 130), (12, 255), (14, 545), (16, 1025), (17, 161), (23, 288), (24, 700)]:
        check_exact_products(rng, kind, n, k, [1, 7, 10, 16, 25, 131])
        codes, scale = np.eye(k, n).astype(dtype_of(kind[0])), np.ones(grid_shape(kind[1], (k, n)))
        packed = fb.pack_quantized(codes, scale, block=kind[1])
        assert multiply(np.full(k, 1 + 2.0**-10), packed)[0] == (1 + 2.0**-10 if "amx" in bf16_set else 1)


@every_kind
@pytest.mark.parametrize("threads", [1, 5])
def test_sums_outlast_slices_slabs_and_blocks_of_rows(rng, kind, threads):
    for m, n, k in [(2, 40, 66_000), (30, 100, 9000), (270, 150, 2100), (800, 64, 64)]:
        check_exact_products(rng, kind, n, k, [m], threads=threads)


@every_kind
def test_a_row_has_the_same_bits_in_any_batch(rng, kind):
    name, block = kind
    a = rng.standard_normal((150, 4500), np.float32)
    packed = fb.pack(rng.standard_normal((4500, 48)), name, block=block)
    whole = multiply(a, packed, threads=1)
    for rows, threads in itertools.product([1, 15, 17, 32, 33, 49, 100], [1, 3]):
        assert_same_bits(multiply(a[-rows:], packed, threads=threads), whole[-rows:])


@pytest.mark.parametrize("kind", KINDS[:4], ids=str)
def test_long_positive_sums_are_accurate(rng, kind):
    name, block = kind
    a = rng.random((3, 65_536)).astype(dtype_of("bfloat16"))
    packed = fb.pack(rng.random((65_536, 16)), name, block=block)
    exact = wide(a) @ wide(packed.unpack())
    assert (np.abs(multiply(a, packed) - exact) <= 32 * EPS32 * exact).all()


@pytest.mark.parametrize("name", FP8)
def test_every_code_is_decoded_and_stays_in_its_column(rng, name):
    codes = np.zeros((70, 256), dtype_of(name))
    codes[rng.integers(0, 70, 256), range(256)] = every_code(name)
    for m in (1, 40):
        assert_array_equal(multiply(np.ones((m, 70)), fb.pack(codes)), [wide(every_code(name))] * m)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_an_activation_touches_only_its_own_row_and_product(name, value):
    """Scratch still holds the first product's rows, beyond both edges of the second's."""
    for m, k in itertools.product([5, 21, 37], [5, 6, 33, 64, 90]):
        multiply(np.full((64, 128), value), fb.pack(np.ones((128, 40), dtype_of(name))))
        a, expected = np.ones((m, k)), np.full((m, 40), float(k))
        a[m - 2, -1] = expected[m - 2] = value
        assert_array_equal(multiply(a, fb.pack(np.ones((k, 40), dtype_of(name)))), expected)


@pytest.mark.parametrize("end", ["first", "last"])
@pytest.mark.parametrize("input_type", ["float32", "bfloat16"])
def test_a_product_stays_within_its_arrays(rng, input_type, end):
    for m, n, k in itertools.product([1, 15, 16, 17, 32, 40, 48], [32, 48, 50], [6, 32, 47, 48, 64]):
        packed, weights = exact_weights(rng, (k, n), ("bfloat16", None))
        a = against_guard_page(small_integers(rng, (m, k), input_type), end)
        bias = against_guard_page(small_integers(rng, n), end)
        out = against_guard_page(np.zeros((m, n), dtype_of(input_type)), end, writable=True)
        assert_array_equal(
            multiply(a, packed, bias=bias, out=out), (wide(a) @ weights + bias).astype(out.dtype)
        )


def test_bfloat16_rows_may_run_backwards_or_repeat(rng):
    packed, weights = exact_weights(rng, (64, 32), ("bfloat16", None))
    rows = small_integers(rng, (48, 64), "bfloat16")
    for a in (rows[::-1], rows[::3], np.broadcast_to(rows[0], rows.shape)):
        assert_array_equal(multiply(a, packed), wide(a) @ weights)


@pytest.mark.parametrize("out_type", WIDE)
@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_the_epilogue_is_right_and_the_same_for_any_out(rng, activation, out_type):
    for kind, k, alpha, has_bias in itertools.product(KINDS[:3:2], [40, 700], [1, 0.03], [False, True]):
        packed, weights = exact_weights(rng, (k, 80), kind)
        a, bias = small_integers(rng, (37, k)), rng.standard_normal(80, np.float32) if has_bias else None
        fused = partial(multiply, a, packed, alpha=alpha, bias=bias, activation=activation)
        before = np.float32(alpha) * (a @ weights).astype(np.float32) + (bias if has_bias else 0)
        result = fused()
        expected = ACTIVATIONS[activation](wide(before)) if activation else before
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)
        for order in "CF":
            out = np.zeros(result.shape, dtype_of(out_type), order)
            assert_same_bits(fused(out=out), result.astype(out.dtype))


def test_beta_adds_what_out_held(rng):
    packed, weights = exact_weights(rng, (600, 64), KINDS[2])
    a, old = small_integers(rng, (37, 600)), small_integers(rng, (37, 64))
    assert_array_equal(multiply(a, packed, beta=2, out=old.copy()), wide(a) @ weights + 2 * old)


@pytest.mark.parametrize("out_type", ["float16", "bfloat16"])
def test_ties_subnormals_and_nan_in_the_result_are_rounded_as_any_other(rng, out_type):
    upper = bits(every_code("bfloat16"))[1::7][:9344].astype(np.uint32)
    lower = rng.choice(np.uint32([0, 1, 0x1000, 0x7FFF, 0x8000, 0x8001, 0xFFFF]), upper.size)
    bias = (upper << 16 | lower).view(np.float32)
    packed = fb.pack(np.zeros((32, bias.size)), "bfloat16")
    with np.errstate(over="ignore", invalid="ignore"):
        expected = bias.astype(dtype_of(out_type))
    assert_same_values(multiply(np.zeros(32), packed, bias=bias, out_dtype=out_type), expected)


class SignalStack(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t))


@pytest.mark.skipif("amx_bf16" not in fb.available_isas(), reason="needs AMX")
@pytest.mark.parametrize("bf16_set", [None], ids=["amx_bf16"])
@in_child_process
def test_a_process_that_is_refused_amx_computes_in_float32():
    libc, too_small = ctypes.CDLL(None), 8192
    libc.malloc.restype = ctypes.c_void_p
    failed = libc.sigaltstack(ctypes.byref(SignalStack(libc.malloc(too_small), 0, too_small)), None)
    if failed or system_allows_amx():
        pytest.skip("the system does not refuse")
    rng = np.random.default_rng(0)
    a, packed = rng.standard_normal((40, 100)), fb.pack(rng.standard_normal((100, 50)), "bfloat16")
    assert fb.get_isa() == "amx_bf16"
    assert_same_bits(multiply(a, packed), a @ packed)
