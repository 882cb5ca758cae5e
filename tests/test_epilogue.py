"""alpha, beta, bias, activations and the result's type."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from reference import ACTIVATIONS, WIDE, assert_same_bits, dtype_of, small_integers, wide


def activate(x, activation):
    return fb.packed_gemm(np.ones(1), fb.pack(np.asarray(x, np.float32)[None]), activation=activation)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("out_type", WIDE)
@pytest.mark.parametrize("shape", [(1, 64, 20), (9, 83, 300)], ids=str)
def test_all_terms_together(isa, rng, shape, out_type, order):
    m, n, k = shape
    a, b, bias = small_integers(rng, (m, k)), small_integers(rng, (k, n)), small_integers(rng, n, out_type)
    out = small_integers(rng, (m, n), out_type).copy(order)
    expected = np.maximum(-0.5 * wide(a) @ wide(b) + 3 * wide(out) + wide(bias), 0).astype(np.float32)
    fb.packed_gemm(a, fb.pack(b), alpha=-0.5, beta=3, bias=bias, activation="relu", out=out)
    assert_same_bits(out, expected.astype(out.dtype))


@pytest.mark.parametrize("out_type", WIDE)
def test_a_narrow_result_is_the_float32_one_rounded_once(isa, rng, out_type):
    a, packed = rng.standard_normal((7, 300)), fb.pack(rng.standard_normal((300, 70)))
    expected = fb.packed_gemm(a, packed, activation="silu").astype(dtype_of(out_type))
    for spelling in (out_type, expected.dtype, expected.dtype.type):
        assert_same_bits(fb.packed_gemm(a, packed, activation="silu", out_dtype=spelling), expected)


@pytest.mark.parametrize("out_type", ["float16", "bfloat16"])
@pytest.mark.parametrize("last", [0.3, np.nan, 1e-39, 1e-6, 1e30])
def test_a_ragged_16_bit_result_is_rounded_and_ends_at_its_last_column(isa, rng, out_type, last):
    for n in range(9, 50):
        bias = np.append(rng.standard_normal(n - 1), last).astype(np.float32)
        frame = np.full((7, n + 1), 7, dtype_of(out_type))
        expected = frame.copy()
        with np.errstate(over="ignore"):
            expected[:-1, :n] = bias
        fb.packed_gemm(np.zeros((6, 3)), fb.pack(np.ones((3, n))), bias=bias, out=frame[:-1, :n])
        assert_array_equal(wide(frame), wide(expected))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_within_their_bound(isa, activation):
    far = np.geomspace(1e-38, 3e38, 2000)
    x = np.concatenate([np.linspace(-12, 12, 40001), np.linspace(-110, 110, 2001), far, -far]).astype(
        np.float32
    )
    exact = ACTIVATIONS[activation](wide(x))
    assert (np.abs(activate(x, activation) - exact) <= 1e-6 * np.maximum(1, np.abs(exact))).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_nan_and_infinity_but_zero_minus_infinity(isa, activation):
    assert_array_equal(
        activate([np.nan, -np.nan, np.inf, -np.inf, 0], activation), [np.nan, np.nan, np.inf, 0, 0]
    )


def test_alpha_zero_does_not_suppress_nan(isa):
    assert_array_equal(fb.packed_gemm([[np.nan], [1]], fb.pack([[1.0]]), alpha=0), [[np.nan], [0]])


@pytest.mark.parametrize(
    "alpha", [2, np.float16(2), np.array(2.0), np.int8(2), dtype_of("bfloat16").type(2)], ids=repr
)
def test_alpha_may_be_any_real_scalar(alpha):
    assert fb.packed_gemm([3], fb.pack([[5]]), alpha=alpha) == 30


def test_out_may_overlap_a_and_bias(isa, rng):
    x, b = small_integers(rng, (40, 300)), small_integers(rng, (300, 300))
    expected = wide(x) @ wide(b) + wide(x) + wide(x[0])
    assert_array_equal(fb.packed_gemm(x, fb.pack(b), beta=1, bias=x[0], out=x), expected)


def test_out_may_have_leading_axes_that_no_stride_joins(rng):
    a, b = small_integers(rng, (3, 4, 5)), small_integers(rng, (5, 6))
    frame = np.ones((4, 5, 6), np.float32)
    out = frame[:, :3].transpose(1, 0, 2)
    assert fb.packed_gemm(a, fb.pack(b), beta=2, out=out) is out
    assert_array_equal(out, a @ b + 2)
    assert (frame[:, 3:] == 1).all()
