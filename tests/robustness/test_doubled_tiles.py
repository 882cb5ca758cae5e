"""9 to 16 rows by weights that count as cold, which Zen 5 mostly takes in one tile."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from placement import against_guard_page
from reference import assert_same_bits, small_integers, wide

ROWS = range(9, 17)
both_precisions = pytest.mark.parametrize("name", ["float32", "bfloat16"])


def multiply_cold(a, packed, **options):
    """Weights count as cached only if the last product had them."""
    fb.packed_gemm(np.ones(1), fb.pack(np.ones((1, 1))))
    return fb.packed_gemm(a, packed, precision=packed.dtype.name, **options)


@both_precisions
@pytest.mark.parametrize("n", [16, 32, 47, 100, 1100])
def test_every_number_of_rows_stays_within_a_and_out(isa, rng, name, n):
    for k in (257, 1024, 12_000 if n <= 100 else 40):
        b = small_integers(rng, (k, n))
        packed = fb.pack(b, name)
        for m in ROWS:
            a = against_guard_page(small_integers(rng, (m, k)), "last")[:: (-1) ** m]
            out = against_guard_page(np.full((m, n), np.nan, np.float32), "last", writable=True)
            assert_array_equal(multiply_cold(a, packed, out=out), wide(a) @ wide(b), err_msg=f"{m}x{k}")


@both_precisions
def test_rows_with_an_epilogue_give_the_bits_of_a_batch(isa, rng, name):
    a, packed = rng.standard_normal((40, 1100), np.float32), fb.pack(rng.standard_normal((1100, 300)), name)
    options = {"alpha": 0.1, "bias": rng.standard_normal(300), "activation": "gelu", "out_dtype": name}
    batch = multiply_cold(a, packed, **options)
    for m, threads in itertools.product(ROWS, (1, 3)):
        assert_same_bits(multiply_cold(a[:m], packed, threads=threads, **options), batch[:m])
