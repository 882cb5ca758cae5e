"""Values that conversions and scales are known to get wrong."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fbgemm_py as fb

from reference import (
    FP8,
    STORAGE,
    WIDE,
    assert_same_bits,
    bits,
    dtype_of,
    expand,
    grid_shape,
    small_integers,
    wide,
)

FNUZ = [name for name in FP8 if name.endswith("fnuz")]
FLOAT32 = np.finfo(np.float32)
BLOCKS = ["channel", "tensor", (32, 1), (3, 7)]
NAN_BITS = {
    "float32": [0x7F800001, 0x7F801000, 0x7F807FFF, 0x7F808000, 0x7FFF8000, 0x7FFFFFFF],
    "float64": [0x7FF0000000000001, 0x7FF0000010000000, 0x7FF000FFFFFFFFFF, 0x7FFFFFFFFFFFFFFF],
    "float16": [0x7C01, 0x7C7F, 0x7FFF],
    "bfloat16": [0x7F81, 0x7FFF],
}


def awkward_nans(name):
    """NaNs that become infinity if the payload is cut off, or zero if rounding carries out of it."""
    size = dtype_of(name).itemsize
    positive = np.array(NAN_BITS[name] * 5, f"u{size}")
    return np.concatenate([positive, positive | positive.dtype.type(1 << (8 * size - 1))]).view(
        dtype_of(name)
    )


def just_beside_ties(name):
    """Float64 values that float32 would move onto a tie, with what a single rounding gives."""
    info = ml_dtypes.finfo(dtype_of(name))
    step, tiny, nudge = float(info.eps), float(info.smallest_subnormal), 2.0**-40
    pairs = [
        (1 + step / 2 + nudge, 1 + step),
        (1 + 3 * step / 2 - nudge, 1 + step),
        (tiny / 2 * (1 + nudge), tiny),
        (3 * tiny / 2 * (1 - nudge), tiny),
    ]
    return np.array(pairs + [(-x, -y) for x, y in pairs]).T


@pytest.mark.parametrize("name", STORAGE[1:])
def test_float64_is_rounded_once(isa, name):
    x, expected = just_beside_ties(name)
    assert_array_equal(wide(fb.cast(x, name)), expected)
    if name in WIDE:
        for order in "CF":
            assert_array_equal(fb.pack(np.tile(x, (9, 1)).copy(order), name).unpack(), [expected] * 9)


def test_an_integer_too_long_for_float32_is_rounded_once(isa):
    above_a_tie = np.array([[2**30 + 2**22 + 1]])
    assert wide(fb.cast(above_a_tie, "bfloat16")) == 2**30 + 2**23
    assert fb.pack(above_a_tie, "bfloat16").unpack() == 2**30 + 2**23


@pytest.mark.parametrize(("name", "tie"), [("float16", 65520.0), ("bfloat16", 2.0**128 - 2.0**119)])
def test_float64_just_below_overflow_is_packed_as_the_largest_value(isa, name, tie):
    assert fb.pack([[np.nextafter(tie, 0)]], name).unpack() == float(ml_dtypes.finfo(dtype_of(name)).max)
    with pytest.raises(ValueError, match=r"b\[0, 1\].*overflows"):
        fb.pack([[np.inf, tie]], name)


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64", "float8_e5m2"])
@pytest.mark.parametrize("name", FNUZ)
def test_negative_zero_does_not_become_the_nan_of_a_fnuz_type(isa, name, source):
    vanishing = -float(ml_dtypes.finfo(dtype_of(name)).smallest_subnormal) / 2
    x = np.array([[-0.0, vanishing] * 10]).astype(dtype_of(source))
    for saturate in (False, True):
        assert not bits(fb.cast(x, name, saturate=saturate)).any()
    b = np.array([[-0.0, -1e-30, 1.0]] * 5, np.float32).T
    assert not bits(fb.quantize(b, name)[0])[:2].any()
    assert_array_equal(np.array([1.0, 1.0, 0.0]) @ fb.pack(b, name), np.zeros(5))


@pytest.mark.parametrize("source", NAN_BITS)
@pytest.mark.parametrize("name", STORAGE)
def test_nan_of_any_payload_stays_nan(isa, name, source):
    nans = awkward_nans(source)
    for saturate in (False, True):
        assert np.isnan(wide(fb.cast(nans, name, saturate=saturate))).all()
    if name in WIDE:
        assert np.isnan(fb.pack(nans[None], name).unpack()).all()
    else:
        for nan in nans.reshape(-1, 1, 1):
            with pytest.raises(ValueError, match=r"b\[0, 0\] is NaN"):
                fb.quantize(nan, name)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "gelu_tanh", "silu"])
@pytest.mark.parametrize("source", NAN_BITS)
def test_nan_of_any_payload_survives_a_product(isa, source, activation, precision):
    nans = awkward_nans(source)
    ones = np.ones((1, len(nans)))
    for out_dtype in WIDE:
        options = {"activation": activation, "precision": precision, "out_dtype": out_dtype}
        results = [
            fb.packed_gemm(nans[:, None], fb.pack(ones, "bfloat16"), **options),
            fb.packed_gemm(nans[:, None], fb.pack(ones, "float8_e4m3fn"), alpha=0, **options),
            fb.packed_gemm(np.tile(nans[:, None], 32), fb.pack(np.ones((32, 32)), "bfloat16"), **options),
            fb.packed_gemm([1.0], fb.pack(nans[None]), **options),
            fb.packed_gemm([1.0], fb.pack(ones), bias=nans, **options),
        ]
        assert all(np.isnan(wide(result)).all() for result in results)


@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("name", FP8)
def test_a_block_of_zeros_has_scale_one(isa, name, block):
    b = np.zeros((70, 19), np.float32)
    b[::2] = -0.0
    packed = fb.pack(b, name, block=block)
    assert_array_equal(packed.scale, np.ones(grid_shape(block, b.shape)))
    assert_array_equal(np.ones(70) @ packed, np.zeros(19))


@pytest.mark.parametrize("peak", [2.0**-149, 2.0**-135, 2.0**-126, 2.0**-118, float(FLOAT32.max)])
@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("name", FP8)
def test_blocks_at_the_ends_of_float32_are_quantized_by_the_formula(isa, rng, name, block, peak):
    b = (rng.uniform(-1, 1, (70, 19)) * peak).astype(np.float32)
    b[::3], b[1] = peak, -peak
    largest = np.float32(ml_dtypes.finfo(dtype_of(name)).max)
    scale = max(np.float32(peak) / largest, FLOAT32.smallest_normal)
    with np.errstate(all="raise"):  # the caller's error state is not ours to trip
        packed = fb.pack(b, name, block=block)
    assert_array_equal(packed.scale, np.full(grid_shape(block, b.shape), scale))
    assert_same_bits(packed.codes(), np.clip(b / scale, -largest, largest).astype(dtype_of(name)))
    assert np.isfinite(packed.unpack()).all()


@pytest.mark.parametrize(
    ("magnitude", "activation"), [(2.0**-149, 2.0**100), (2.0**-126, 2.0**10), (2.0**125, 2.0**-100)]
)
@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("name", FP8)
def test_scales_at_the_ends_of_float32_multiply_exactly(isa, rng, name, block, magnitude, activation):
    codes = small_integers(rng, (70, 19), name)
    scale = (rng.integers(-1, 2, grid_shape(block, codes.shape)) * magnitude).astype(np.float32)
    weights = wide(codes) * expand(scale, block, codes.shape)
    packed = fb.pack_quantized(codes, scale, block=block)
    assert_array_equal(packed.unpack(), weights)
    for m in (1, 40):
        a = wide(small_integers(rng, (m, 70))) * activation
        assert_array_equal(a @ packed, a @ weights)


@pytest.mark.parametrize("name", FP8)
def test_the_largest_scale_is_not_enlarged_on_the_way(isa, name):
    packed = fb.pack_quantized(np.full((1, 1), 0.5).astype(dtype_of(name)), FLOAT32.max)
    for m in (1, 40):
        assert_allclose(np.ones((m, 1)) @ packed, float(FLOAT32.max) / 2, rtol=0)


@pytest.mark.parametrize("scale", [1e39, -1e39, np.inf, np.nan])
def test_a_scale_beyond_float32_is_refused(scale):
    with pytest.raises(ValueError, match=r"scale.*finite"):
        fb.pack_quantized(np.ones((2, 2), dtype_of("float8_e4m3fn")), [1.0, scale])
