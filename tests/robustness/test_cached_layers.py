"""Small layers that take turns count as cached from their second round on, and so go other ways."""

import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import as_cold, each_main_kind, exact_weights
from placement import against_guard_page
from reference import small_integers, wide

SHAPES = [(12, 700), (24, 300), (36, 199), (80, 130), (144, 33), (520, 7)]


@each_main_kind
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("input_type", ["float32", "bfloat16"])
def test_layers_in_turn_are_exact_in_each_round(isa, rng, kind, precision, input_type):
    layers = []
    for n, k in SHAPES:
        packed, weights = exact_weights(rng, (k, n), kind)
        a = against_guard_page(small_integers(rng, (80, k), input_type), "last")
        layers.append((a, packed, wide(a) @ weights))
    for m in (2, 5, 8, 9, 12, 13, 32, 41, 47, 80):
        layers = [(a, as_cold(packed), expected) for a, packed, expected in layers]
        for state in ("cold", "cached"):
            for a, packed, expected in layers:
                found = fb.packed_gemm(a[-m:], packed, precision=precision, out_dtype="float32")
                assert_array_equal(found, expected[-m:], err_msg=f"{m} rows by {packed}, {state}")
