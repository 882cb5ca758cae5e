"""Narrow matrices by the dot instructions: two rows by up to 12 columns, in pieces of 1024 k."""

import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import exact_weights
from placement import against_guard_page
from reference import (
    EPS32,
    FP8,
    WIDE,
    assert_same_bits,
    assert_same_values,
    dtype_of,
    every_code,
    small_integers,
    wide,
)

pytestmark = pytest.mark.skipif("avx512_bf16" not in fb.available_isas(), reason="needs AVX512-BF16")

multiply = partial(fb.packed_gemm, precision="bfloat16")

BFLOAT16, E4M3 = ("bfloat16", None), ("float8_e4m3fn", "channel")
MATRICES = [(BFLOAT16, n) for n in range(7, 11)] + [(E4M3, n) for n in (7, 11, 12, 13, *range(17, 23))]
every_matrix = pytest.mark.parametrize(("kind", "n"), MATRICES, ids=str)


@pytest.fixture(autouse=True)
def dot_set(restore_settings):
    fb.set_isa("avx512_bf16")


@every_matrix
@pytest.mark.parametrize("name", WIDE)
def test_products_are_exact_and_stay_within_their_arrays(rng, kind, n, name):
    shapes = [(1, 256), (2, 257), (3, 272), (5, 287), (17, 1023), (65, 1025), (4, 1024), (259, 2081)]
    for (m, k), end in zip(shapes, itertools.cycle(["first", "last", "last"])):
        packed, weights = exact_weights(rng, (k, n), kind)
        a, bias = against_guard_page(small_integers(rng, (m, k), name), end), small_integers(rng, n)
        out = against_guard_page(np.zeros((m, n), np.float32), end, writable=True)
        assert_array_equal(multiply(a, packed, bias=bias, out=out), wide(a) @ weights + bias, f"{m}x{k}")


@every_matrix
def test_a_row_has_the_same_bits_in_any_batch_and_layout(rng, kind, n):
    a = rng.standard_normal((71, 2100)).astype(dtype_of("bfloat16"))
    packed = fb.pack(rng.standard_normal((2100, n)), kind[0], block=kind[1])
    alone = np.stack([multiply(row, packed, out_dtype="float32") for row in a])
    floats = a.astype(np.float32)
    for same_a, threads in itertools.product([a, floats, wide(a), a.copy("F"), floats.astype(">f4")], [1, 3]):
        assert_same_bits(multiply(same_a, packed, out_dtype="float32", threads=threads), alone)
    assert_same_bits(multiply(floats[::-1], packed), alone[::-1])
    assert_same_bits(multiply(np.broadcast_to(floats[3], floats.shape), packed)[-1], alone[3])


@pytest.mark.parametrize(
    ("name", "block", "n", "k", "is_rounded"),
    [
        ("bfloat16", None, 7, 256, True),
        ("bfloat16", None, 7, 255, False),
        ("bfloat16", None, 6, 4096, False),
        ("float16", None, 8, 4096, False),
        ("float8_e5m2", "tensor", 22, 256, True),
        ("float8_e5m2", (128, 128), 22, 256, False),
    ],
)
def test_activations_are_rounded_only_where_stated(name, block, n, k, is_rounded):
    a, packed = np.full(k, 1 + 2.0**-10), fb.pack(np.eye(k, n), name, block=block)
    assert_same_bits(multiply(a, packed), fb.packed_gemm(np.ones(k) if is_rounded else a, packed))


@pytest.mark.parametrize("name", FP8)
def test_every_code_is_decoded_and_stays_in_its_column(rng, name):
    for some_codes in np.resize(every_code(name), (20, 13)):
        codes = np.zeros((1100, 13), dtype_of(name))
        codes[rng.integers(0, 1100, 13), range(13)] = some_codes
        assert_array_equal(multiply(np.ones((3, 1100)), fb.pack(codes)), [wide(some_codes)] * 3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", WIDE)
def test_an_activation_touches_only_its_own_row(name, value):
    for k, place in itertools.product([257, 300, 1040], [0, -1]):
        a, expected = np.ones((5, k), dtype_of(name)), np.full((5, 9), k, np.float32)
        a[1, place] = expected[1] = value
        assert_same_values(multiply(a, fb.pack(np.ones((k, 9)), "bfloat16"), out_dtype="float32"), expected)


@pytest.mark.parametrize("kind", [BFLOAT16, E4M3], ids=str)
def test_long_positive_sums_are_accurate(rng, kind):
    a = rng.random((3, 65_536)).astype(dtype_of("bfloat16"))
    packed = fb.pack(rng.random((65_536, 8)), kind[0], block=kind[1])
    exact = wide(a) @ wide(packed.unpack())
    assert (np.abs(multiply(a, packed, out_dtype="float32") - exact) <= 32 * EPS32 * exact).all()
