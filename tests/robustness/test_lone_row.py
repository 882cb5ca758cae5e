"""One row by a few panels of float32, whose chunks are taken out of order and partly from a folded copy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from placement import against_guard_page
from reference import assert_same_bits, dtype_of, small_integers, wide
from summation_order import product_in_order

COLUMNS = [11, 16, 17, 20, 21, 24, 25, 33, 56, 68, 104, 113, 144, 145]
DEPTHS = [1, 255, 256, 300, 768, 1281, 2047, 2048, 2305, 3071, 3072, 4700, 5120]


def multiply_twice(a, packed, **options):
    """The second time, the weights count as cached."""
    fb.packed_gemm(a, packed, threads=1)
    return fb.packed_gemm(a, packed, threads=1, **options)


@pytest.mark.parametrize("order", "CF")
def test_every_weight_counts_once_and_nothing_else_is_touched(isa, rng, order):
    for n, k in [*itertools.product(COLUMNS, DEPTHS), (17, 65_536), (17, 65_537)]:
        b = small_integers(rng, (k, n)).copy(order)
        a = against_guard_page(small_integers(rng, (1, k)), "last")
        out = against_guard_page(np.full((1, n), np.nan, np.float32), "last", writable=True)
        assert_array_equal(multiply_twice(a, fb.pack(b), out=out), wide(a) @ wide(b), err_msg=f"{n}x{k}")


@pytest.mark.parametrize(("n", "k"), [(48, 1100), (23, 5700)])
def test_sums_keep_the_stated_order(isa, rng, n, k):
    if isa == "generic":
        pytest.skip("it does not fuse")
    a, b = rng.standard_normal((1, k), np.float32), rng.standard_normal((k, n), np.float32)
    assert_same_bits(multiply_twice(a, fb.pack(b)), product_in_order(a, b, None, None))


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_a_row_with_an_epilogue_gives_the_bits_of_a_batch(isa, rng, name):
    for n, k in [(20, 100), (37, 3000), (130, 700)]:
        a, packed = rng.standard_normal((3, k)).astype(dtype_of(name)), fb.pack(rng.standard_normal((k, n)))
        options = {"alpha": 0.1, "bias": rng.standard_normal(n), "activation": "gelu", "out_dtype": name}
        assert_same_bits(multiply_twice(a[:1], packed, **options), fb.packed_gemm(a, packed, **options)[:1])


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_nan_and_infinity_in_a_folded_column_touch_no_other(isa, rng, special):
    a, b = np.ones((1, 2400), np.float32), small_integers(rng, (2400, 22))
    for k, col in itertools.product([0, 300, 1023, 1800, 2399], [16, 19, 21]):
        spoiled = b.copy()
        spoiled[k, col] = special
        assert_array_equal(multiply_twice(a, fb.pack(spoiled))[0], wide(spoiled).sum(0))
