"""More than 2^31 elements in an operand. Set FBGEMM_TESTS_HUGE=1 to run these; they need 5 GB of memory.

The inputs are zeros, whose pages cost nothing to read, with numbers in a few places on both sides of 2^31.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import bits, dtype_of, small_integers, wide

pytestmark = pytest.mark.skipif(not os.environ.get("FBGEMM_TESTS_HUGE"), reason="needs FBGEMM_TESTS_HUGE=1")

LONG, SHORT = 2**16 + 70, 2**15 + 4
MARKED = [0, 2**15, 2**31 // SHORT, 2**16, LONG - 1]
E4M3 = dtype_of("float8_e4m3fn")


def marked_rows(rng, dtype):
    """LONG by SHORT, and the values of its MARKED rows."""
    array = np.zeros((LONG, SHORT), dtype)
    array[MARKED] = small_integers(rng, (len(MARKED), SHORT)).astype(dtype)
    assert array.size > 2**31
    return array, wide(array[MARKED])


def assert_only_marked_rows_are_set(result, rows):
    assert_array_equal(wide(result[MARKED]), rows)
    assert np.count_nonzero(bits(result)) == np.count_nonzero(bits(result[MARKED]))


@pytest.mark.parametrize("dtype", [np.float32, E4M3], ids=["read in place", "converted"])
def test_a_is_huge(isa, rng, dtype):
    a, rows = marked_rows(rng, dtype)
    b = small_integers(rng, (SHORT, 1))
    assert_only_marked_rows_are_set(a @ fb.pack(b), rows @ wide(b))


def test_b_is_huge(isa, rng):
    codes, columns = marked_rows(rng, E4M3)
    scale = rng.integers(1, 4, (-(-SHORT // 128), -(-LONG // 128))).astype(np.float32)
    packed = fb.pack_quantized(codes.T, scale, block=(128, 128))
    weights = columns * scale[np.ix_(np.arange(SHORT) // 128, np.array(MARKED) // 128)].T
    a = small_integers(rng, SHORT)
    assert_only_marked_rows_are_set(a @ packed, weights @ wide(a))


def test_out_is_huge(isa, rng):
    a, b = np.zeros((LONG, 1), np.float32), np.abs(small_integers(rng, (1, SHORT)))
    a[MARKED, 0] = np.arange(1, len(MARKED) + 1)
    assert_only_marked_rows_are_set(fb.packed_gemm(a, fb.pack(b), out_dtype="bfloat16"), a[MARKED] * b)


@pytest.mark.parametrize("beta", [0, 1])
def test_rows_of_float32_lie_more_than_2_to_the_31_elements_apart(isa, rng, beta):
    memory = np.zeros(2**31 + 128, np.float32)
    rows = np.lib.stride_tricks.as_strided(memory, (2, 64), (4 * (2**31 + 64), 4))
    rows[...] = small_integers(rng, rows.shape)
    b, old = small_integers(rng, (64, 64)), rows.copy()
    assert_array_equal(rows @ fb.pack(b), wide(old) @ b)
    fb.packed_gemm(old, fb.pack(b), beta=beta, out=rows)
    assert_array_equal(rows, wide(old) @ b + beta * old)


def test_a_huge_array_is_cast(rng):
    x, rows = marked_rows(rng, np.float16)
    assert_only_marked_rows_are_set(fb.cast(x, E4M3), rows)


def test_a_huge_matrix_is_quantized_and_read_back():
    b = np.zeros((LONG, SHORT), np.float32)
    b[MARKED] = np.arange(1, len(MARKED) + 1)[:, None] * 448
    codes, scale = fb.quantize(b, E4M3, block=(1, SHORT))
    assert_only_marked_rows_are_set(codes, np.full((len(MARKED), SHORT), 448))
    assert_array_equal(scale[MARKED, 0], np.arange(1, len(MARKED) + 1))
