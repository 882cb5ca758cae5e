"""`packed_gemm` takes common calls in the bridge. Nothing but the time may tell it from a Python function."""

import copy
import inspect
import itertools
import pickle
import pydoc
import sys
import typing
import weakref
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import fbgemm_py as fb

A = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
B = np.arange(20, dtype=np.float32).reshape(4, 5) % 7
BIAS = np.arange(5, dtype=np.float32)
# Elements that overlap wholly or in part, that just miss each other, and whose axes cross.
STRIDES = [(0, 4), (20, 0), (16, 4), (19, 4), (4, 11), (20, 3), (21, 4), (4, 13), (20, 12)]


def read_only(array):
    array.flags.writeable = False
    return array


def choices():
    """Good and bad values of each argument."""
    return {
        "a": [A[0], A[None], A.T, A.astype(">f2"), A.astype(int), A.astype(complex), A.tolist(), np.array(1)],
        "b": [B, None],
        "alpha": [0.5, 2, np.float32(3), np.float64(3), 1e300, float("nan"), None, "1", 1e-60, 2**70, True],
        "beta": [0.0, -0.0, 0.5, 1, 1e-60, float("nan"), None, 0, -1, np.float64(1e-60), 2**40 + 1, -(2**70)],
        "bias": [None, BIAS, BIAS[:4], BIAS[None], BIAS.astype(complex), BIAS.tolist(), np.array(1.0)],
        "activation": [None, "relu", "silu", "tanh", 1, []],
        "out": [
            *(None, [], np.array(1, np.float32), read_only(np.ones((3, 5), np.float32))),
            *(np.ones(shape, np.float32) for shape in [(3, 5), (3, 4), (2, 5), (1, 3, 5), (5,)]),
            *(np.ones((3, 5), dtype) for dtype in ["f2", "f8", "i4", ">f4", ml_dtypes.float8_e5m2]),
            np.ones((5, 3), np.float32).T,
            np.ones((3, 11), np.float32)[::-1, 1::2],
            *(as_strided(np.ones(40, np.float32), (3, 5), strides) for strides in STRIDES),
        ],
        "out_dtype": [None, "float32", np.float16, np.dtype(ml_dtypes.bfloat16), "f2", "float64", []],
        "precision": ["float32", "bfloat16", "half", None, True, []],
        "threads": [None, 1, 2, 0, -1, 2**32 + 1, 2**70, True, 1.0, np.int64(2)],
        "other": [None, 1.0],
    }


def outcome(function, picks):
    values = choices()
    keywords = {name: values[name][index] for name, index in picks}
    a, b = keywords.pop("a", A), keywords.pop("b", fb.pack(B))
    try:
        result = function(a, b, **keywords)
    except (TypeError, ValueError) as error:
        return type(error), str(error), error.__context__ is None
    return result.dtype, result.shape, result.tobytes(), result is keywords.get("out")


def test_any_two_arguments_give_what_the_long_way_gives():
    picks = [(name, index) for name, values in choices().items() for index in range(len(values))]
    for pair in itertools.combinations_with_replacement(picks, 2):
        assert outcome(fb.packed_gemm, pair) == outcome(fb.packed_gemm.__wrapped__, pair), pair


def test_common_calls_need_no_long_way(monkeypatch):
    monkeypatch.setattr(fb.packed_gemm, "__wrapped__", None)
    w, out = fb.pack(B), np.ones((3, 5), np.float32)
    assert_array_equal(fb.packed_gemm(A, w), A @ B)
    halves = fb.packed_gemm(A, w, bias=BIAS, activation="relu", out_dtype="float16", precision="bfloat16")
    assert_array_equal(halves, np.maximum(A @ B + BIAS, 0).astype(np.float16), strict=True)
    assert fb.packed_gemm(A, w, alpha=2.0, beta=3.0, out=out, out_dtype=None, threads=2) is out
    assert_array_equal(out, 2 * (A @ B) + 3)
    for out in np.ones((5, 3), np.float32).T, np.ones((3, 9), np.float32)[::-1, 2:7]:
        fb.packed_gemm(A, w, alpha=np.float64(2), beta=1, out=out, out_dtype=np.float32)
        assert_array_equal(out, 2 * (A @ B) + 1)
    assert_array_equal(fb.packed_gemm(A, w, alpha=np.float32(2)), 2 * (A @ B))


def test_arguments_may_have_names_of_any_origin():
    keywords = {"b": fb.pack(B), "a": A, "".join("bias"): BIAS}
    assert_array_equal(fb.packed_gemm(**keywords), A @ B + BIAS)
    assert_array_equal(fb.packed_gemm(keywords.pop("a"), keywords.pop("b"), **keywords), A @ B + BIAS)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_wrong_number_of_arguments_is_explained(count):
    with pytest.raises(TypeError, match=r"^packed_gemm\(\) (missing|takes 2)"):
        fb.packed_gemm(*[A, fb.pack(B), 1.0][:count])


@pytest.mark.parametrize("alpha", [1.0, 1, np.int8(1)])
def test_calls_keep_no_references(alpha):
    w = fb.pack(B)
    held = A.copy(), w, BIAS.copy(), np.ones((3, 5), np.float32), w._native
    before = list(map(sys.getrefcount, held))
    for _ in range(10):
        fb.packed_gemm(*held[:2], alpha=alpha, bias=held[2], out=held[3])
        result = weakref.ref(fb.packed_gemm(*held[:2], alpha=alpha))
    assert list(map(sys.getrefcount, held)) == before
    assert result() is None


def test_it_can_be_inspected():
    assert inspect.isfunction(fb.packed_gemm)
    parameters = inspect.signature(fb.packed_gemm).parameters
    assert (parameters["alpha"].default, parameters["b"].annotation) == (1.0, fb.PackedMatrix)
    assert inspect.getfullargspec(fb.packed_gemm).args == ["a", "b"]
    assert typing.get_args(typing.get_type_hints(fb.packed_gemm)["precision"]) == ("float32", "bfloat16")
    assert "def packed_gemm(" in inspect.getsource(fb.packed_gemm)
    assert "The GIL is released" in pydoc.render_doc(fb.packed_gemm)
    assert repr(fb.packed_gemm).startswith("<function packed_gemm")
    with pytest.raises(TypeError, match="'b'"):
        mock.create_autospec(fb.packed_gemm)(A)


def test_it_is_pickled_and_copied_by_name():
    assert pickle.dumps(fb.packed_gemm, 0).startswith(b"cfbgemm_py._gemm\npacked_gemm\n")
    assert pickle.loads(pickle.dumps(fb.packed_gemm)) is fb.packed_gemm
    assert copy.deepcopy(fb.packed_gemm) is weakref.ref(fb.packed_gemm)() is fb.packed_gemm


def test_it_binds_as_a_method():
    class Rows(np.ndarray):
        times = fb.packed_gemm

    assert Rows.times is fb.packed_gemm
    assert_array_equal(A.view(Rows).times(fb.pack(B), bias=BIAS), A @ B + BIAS)
