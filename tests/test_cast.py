import json

import ml_dtypes
import numpy as np
import pytest

import fbgemm_py as fb

from optional import shared_file
from reference import FP8, STORAGE, assert_same_bits, assert_same_values, bits, dtype_of, every_code, wide

NARROW = STORAGE[1:]


def ladder(name):
    """Every finite magnitude in order, and then the step above the largest."""
    values = wide(every_code(name))
    values = np.unique(np.abs(values[np.isfinite(values)]))
    return np.append(values, 2 * values[-1] - values[-2])


def around_every_tie(name, source):
    steps = ladder(name)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(source)
    x = np.concatenate(
        [steps[:-1].astype(source), ties, np.nextafter(ties, source(0)), np.nextafter(ties, source(np.inf))]
    )
    x = np.append(x, np.array([np.finfo(source).max, np.finfo(source).smallest_subnormal, np.inf], source))
    return np.concatenate([x, -x])


def round_once(x, name, saturate):
    """Rounds by searching the ladder. ml_dtypes can't be the judge for float64, which it may round twice."""
    steps, x = ladder(name), wide(x)
    ties = (steps[:-1] + steps[1:]) / 2
    below, above = np.searchsorted(ties, np.abs(x), "left"), np.searchsorted(ties, np.abs(x), "right")
    magnitude = steps[np.where(below % 2 == 0, below, above)]
    magnitude[magnitude == steps[-1]] = steps[-2] if saturate else np.inf
    return np.copysign(magnitude, x).astype(np.float32).astype(dtype_of(name))


@pytest.mark.parametrize("name", NARROW)
def test_float32_rounds_as_ml_dtypes_does_at_every_boundary(isa, name):
    x = around_every_tie(name, np.float32)
    with np.errstate(over="ignore"):
        assert_same_values(fb.cast(x, name), x.astype(dtype_of(name)))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("name", NARROW)
def test_rounds_once_at_every_boundary(isa, name, source, saturate):
    x = around_every_tie(name, source)
    assert_same_values(fb.cast(x, name, saturate=saturate), round_once(x, name, saturate))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("name", FP8)
def test_long_runs_round_alike_before_and_after_a_nan_or_a_huge_value(isa, name, saturate):
    """AVX2 has a quicker way for runs that have neither."""
    ties = around_every_tie(name, np.float32)
    usual = np.append(ties[np.abs(ties) < 2.0**100], np.float32([2.0**100 - 2.0**76, -(2.0**99), 3e5]))
    x = np.resize(usual, 4001)
    assert_same_values(fb.cast(x, name, saturate=saturate), round_once(x, name, saturate))
    for place, unusual in enumerate([2.0**100, -(2.0**107), 2.0**108, 3e38, -np.inf, np.nan]):
        y = x.copy()
        y[700 * place + 17] = unusual
        expected = np.where(np.isnan(y), np.nan, wide(round_once(y, name, saturate)))
        assert_same_values(fb.cast(y, name, saturate=saturate), expected)


@pytest.mark.parametrize("name", FP8)
def test_quantizing_rounds_once_at_every_boundary(isa, name):
    ties = around_every_tie(name, np.float32)
    b = np.resize(ties[np.abs(ties) <= ladder(name)[-2]], (301, 35))
    for source in (b, b.copy("F"), b.T):
        codes, scale = fb.quantize(source, name, block="tensor")
        assert scale.item() == 1
        assert_same_values(codes, round_once(source, name, saturate=True))


@pytest.mark.parametrize("target", STORAGE)
@pytest.mark.parametrize("source", NARROW)
def test_every_code_to_every_type(isa, source, target):
    codes = every_code(source)
    with np.errstate(all="ignore"):
        expected = codes.astype(np.float32).astype(dtype_of(target))
    assert_same_values(fb.cast(codes, target), expected)


def test_float64_to_float32(isa):
    largest = float(np.finfo(np.float32).max)
    x = np.array([1 + 2.0**-24, 1 + 2.0**-24 + 2.0**-52, 1e39, -np.inf, 2.0**-150, -(2.0**-149), np.nan])
    assert_same_values(fb.cast(x, "float32"), [1, 1 + 2.0**-23, np.inf, -np.inf, 0, -(2.0**-149), np.nan])
    assert_same_values(fb.cast(x[2:4], "float32", saturate=True), [largest, -largest])


@pytest.mark.parametrize("name", STORAGE)
def test_nan_stays_nan_when_saturating(isa, name):
    assert np.isnan(wide(fb.cast([np.nan, -np.nan], name, saturate=True))).all()


def test_float16_keeps_only_the_sign_of_a_nan(isa):
    """The CPU's own rounding would keep part of the payload."""
    x = np.resize(np.uint32([0x7F800001, 0xFFA54321, 0x7FFFFFFF]), 51).view(np.float32)
    expected = np.resize(np.uint16([0x7E00, 0xFE00, 0x7E00]), 51).view(np.float16)
    assert_same_bits(fb.cast(x, "float16"), expected)
    result = fb.packed_gemm([0], fb.pack(np.zeros((1, 51))), bias=x, out_dtype="float16")
    assert (bits(result) & 0x7FFF == 0x7E00).all()


@pytest.mark.parametrize("source", [*np.typecodes["AllInteger"], "?"])
def test_integers_go_through_float64(isa, source):
    extremes = [False, True] if source == "?" else [np.iinfo(source).min, np.iinfo(source).max, 0, 1, 77]
    x = np.array(extremes * 20, source)
    assert_same_values(fb.cast(x, "float32"), x.astype(np.float64).astype(np.float32))
    assert_same_values(fb.cast(x, "bfloat16"), round_once(x, "bfloat16", False))


@pytest.mark.parametrize(
    "shape", [(), (0,), (1,), (17,), (3, 0, 2), (300, 130), (2, 5000), (3, 4, 5)], ids=str
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_result_is_new_and_c_contiguous(isa, rng, shape, order):
    x = np.array(rng.standard_normal(shape), np.float32, order=order)
    for name in ("float32", "float8_e5m2"):
        result = fb.cast(x, name)
        assert (result.shape, result.dtype, result.flags.c_contiguous) == (shape, dtype_of(name), True)
        assert not np.shares_memory(result, x)
        assert_same_values(result.reshape(-1), x.astype(dtype_of(name)).reshape(-1))


def test_views_whose_rows_lie_end_to_end_or_nearly(rng):
    x = rng.standard_normal((90, 12), np.float32)
    views = [
        x[::-1, ::-1],
        x[:, ::2],
        x[:, 1::5],
        x[:, 3:4],
        x[::-1],
        x[2:3],
        np.broadcast_to(x[0, 0], (7, 9)),
    ]
    for view in views:
        assert_same_values(fb.cast(view, "float8_e4m3fn"), view.astype(ml_dtypes.float8_e4m3fn))


@pytest.mark.parametrize("name", NARROW)
def test_long_runs_keep_their_order_and_their_tails(isa, rng, name):
    x = rng.standard_normal(13_000, np.float32)
    for count in (4095, 4096, 4097, 4112, 4223, 8191, 8193, 13_000):
        assert_same_values(fb.cast(x[:count], name), x[:count].astype(dtype_of(name)))


def test_onnx_cast_vectors(isa):
    cases = json.loads(shared_file("onnx_cast_vectors.json").read_text())["cases"]
    assert cases
    for case in cases.values():
        x = np.frombuffer(bytes.fromhex(case["input"]), dtype_of(case["source"]))
        expected = np.frombuffer(bytes.fromhex(case["output"]), dtype_of(case["target"]))
        assert_same_values(fb.cast(x, case["target"], saturate=case["saturate"]), expected)


@pytest.mark.parametrize(
    "dtype", ["float64", "f4", "fp8", None, int, np.int8, ml_dtypes.float8_e8m0fnu, 3], ids=str
)
def test_an_unknown_dtype_is_a_type_error(dtype):
    with pytest.raises(TypeError, match=r"dtype is .*float8_e4m3fn"):
        fb.cast([1.0], dtype)
