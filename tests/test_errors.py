"""Each mistake raises the documented type, with a message that names the argument and the cause."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fbgemm_py as fb

from reference import dtype_of

E4M3 = "float8_e4m3fn"
A, B = np.ones((2, 4), np.float32), np.ones((4, 3), np.float32)
CODES = B.astype(dtype_of(E4M3))


def with_element(value):
    b = np.ones((4, 3))
    b[2, 1] = value
    return b


PACKING = [
    (ValueError, r"b has shape \(3,\).*2-D", lambda: fb.pack(B[0])),
    (ValueError, "b is not a rectangular", lambda: fb.pack([[1], [1, 2]])),
    (TypeError, "b is .*complex", lambda: fb.pack(B.astype(complex))),
    (TypeError, "b is .*object", lambda: fb.pack(B.astype(object))),
    (TypeError, "b is .*U", lambda: fb.pack([["1"]])),
    (TypeError, "b is a masked", lambda: fb.pack(np.ma.array(B))),
    (TypeError, "dtype is 'int8'", lambda: fb.pack(B, "int8")),
    (ValueError, "block .*dtype is None", lambda: fb.pack(CODES, block="tensor")),
    (ValueError, "block .*float16 takes no", lambda: fb.pack(B, "float16", block="channel")),
    (ValueError, "block .*float32 takes no", lambda: fb.pack(B, "float32", block="channel")),
    (ValueError, "block is 'row'", lambda: fb.pack(B, E4M3, block="row")),
    (ValueError, r"block is \(0, 1\)", lambda: fb.pack(B, E4M3, block=(0, 1))),
    (ValueError, r"block is \(1, 2, 3\)", lambda: fb.pack(B, E4M3, block=(1, 2, 3))),
    (TypeError, r"block is \(1.5, 1\)", lambda: fb.pack(B, E4M3, block=(1.5, 1))),
    (TypeError, "block is 128", lambda: fb.pack(B, E4M3, block=128)),
    (ValueError, r"b\[2, 1\] is 65520.0.*float16", lambda: fb.pack(with_element(65520), "float16")),
    (ValueError, r"b\[2, 1\] .*bfloat16", lambda: fb.pack(with_element(3.4e38), "bfloat16")),
    (ValueError, r"b\[2, 1\] .*float32", lambda: fb.pack(with_element(-1e39))),
    (ValueError, r"b\[2, 1\] is NaN", lambda: fb.pack(with_element(np.nan), E4M3)),
    (ValueError, r"b\[2, 1\] is infinity", lambda: fb.quantize(with_element(-np.inf), E4M3)),
    (ValueError, r"b\[1, 2\] is beyond float32", lambda: fb.quantize(with_element(1e39).T, E4M3)),
    (ValueError, "dtype is float16.*float8", lambda: fb.quantize(B, "float16")),
    (TypeError, "codes .*float32.*float8", lambda: fb.pack_quantized(B, 1.0)),
    (TypeError, "scale .*int", lambda: fb.pack_quantized(CODES, [1, 2, 3])),
    (ValueError, r"scale has shape \(2, 3\).*never guessed", lambda: fb.pack_quantized(CODES, B[:2])),
    (ValueError, r"scale has shape \(3, 1\)", lambda: fb.pack_quantized(CODES, B[:3, :1])),
    (ValueError, r"scale has shape \(4, 3\).*\(2, 2\)", lambda: fb.pack_quantized(CODES, B, block=(2, 2))),
    (ValueError, r"scale\[0, 1\] is nan", lambda: fb.pack_quantized(CODES, [1, np.nan, 1])),
    (ValueError, r"scale\[0, 0\] is inf", lambda: fb.pack_quantized(CODES, 1e39)),
    (ValueError, "block .*scale is None", lambda: fb.pack_quantized(CODES, None, block="tensor")),
    (ValueError, "threads.* is 0", lambda: fb.set_num_threads(0)),
    (ValueError, "threads.* is 1025", lambda: fb.set_num_threads(1025)),
    (TypeError, r"threads.* is 2\.0", lambda: fb.set_num_threads(2.0)),
    (ValueError, "'mmx'.*generic", lambda: fb.set_isa("mmx")),
]

PRODUCT = [
    (TypeError, r"b is a ndarray.*pack\(b\)", {"b": B}),
    (ValueError, r"a has shape \(2, 3\).*\(4, 3\)", {"a": A[:, :3]}),
    (ValueError, r"a has shape \(\)", {"a": 1.0, "out": None}),
    (TypeError, "a is .*complex", {"a": A.astype(complex)}),
    (ValueError, r"bias has shape \(1, 3\).*\(3,\)", {"bias": B[:1]}),
    (TypeError, "bias is a masked", {"bias": np.ma.ones(3)}),
    (TypeError, "alpha is a str", {"alpha": "1"}),
    (TypeError, "alpha is a complex", {"alpha": 1j}),
    (TypeError, r"beta has shape \(3,\)", {"beta": B[0]}),
    (ValueError, r"beta is 1\.0.*no out", {"beta": 1, "out": None}),
    (ValueError, r"beta is 0\.5.*no out", {"beta": 0.5, "out": None}),
    (ValueError, "activation is 'tanh'.*'silu'", {"activation": "tanh"}),
    (TypeError, r"activation is \[\]", {"activation": []}),
    (ValueError, "precision is 'float16'", {"precision": "float16"}),
    (ValueError, "threads is 0", {"threads": 0}),
    (ValueError, "threads is 1025", {"threads": 1025}),
    (TypeError, "threads is True", {"threads": True}),
    (TypeError, "threads is '2'", {"threads": "2"}),
    (TypeError, "out_dtype is 'float8_e5m2'", {"out_dtype": "float8_e5m2"}),
    (ValueError, "out_dtype is float16.*float32", {"out_dtype": "float16"}),
    (TypeError, "out is a list", {"out": [[0.0] * 3] * 2}),
    (TypeError, "out is .*float64", {"out": np.zeros((2, 3))}),
    (TypeError, "out is a masked", {"out": np.ma.zeros((2, 3), np.float32)}),
    (ValueError, r"out has shape \(3, 2\).*\(2, 3\)", {"out": np.zeros((3, 2), np.float32)}),
    (ValueError, r"out has shape \(2, 1, 3\)", {"out": np.zeros((2, 1, 3), np.float32)}),
    (
        ValueError,
        r"out has shape \(2, 1, 3\).*\(1, 2, 3\)",
        {"a": A[None], "out": np.zeros((2, 1, 3), np.float32)},
    ),
    (ValueError, r"out has shape \(2, 4\)", {"out": np.zeros((2, 4), np.float32)}),
    (ValueError, "out is read-only", {"out": np.frombuffer(bytes(24), np.float32).reshape(2, 3)}),
    (ValueError, "out .*overlap", {"out": as_strided(np.zeros(6, np.float32), (2, 3), (0, 4))}),
    (ValueError, "out .*overlap", {"out": as_strided(np.zeros(6, np.float32), (2, 3), (8, 4))}),
    (ValueError, "out .*overlap", {"out": as_strided(np.zeros(9, np.float32), (2, 3), (16, 2))}),
]


@pytest.mark.parametrize(("error", "message", "call"), PACKING, ids=[row[1] for row in PACKING])
def test_mistakes_in_packing_and_settings(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("error", "message", "mistake"), PRODUCT, ids=[row[1] for row in PRODUCT])
def test_mistakes_in_a_product_leave_out_unwritten(error, message, mistake):
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=message):
        fb.packed_gemm(**{"a": A, "b": fb.pack(B), "out": out, **mistake})
    assert (out == 7).all()


def test_an_out_whose_rows_interleave_without_overlapping_is_fine():
    out = as_strided(np.zeros(8, np.float32), (2, 3), (12, 8))
    assert (fb.packed_gemm(A, fb.pack(B), out=out) == 4).all()
