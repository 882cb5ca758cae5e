"""Each library, called in its fastest way. Nobody's packing is timed.

Everyone returns a new result, except those who add to `out`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numkong
import numpy as np
import onnx
import onnxruntime
import torch
from scipy.linalg.blas import sgemm

import fbgemm_py as fb

Call = Callable[[], Any]


class Contender(NamedTuple):
    pack: Callable[[np.ndarray, int], Any]  # (weights (K, N), rows) -> one prepared copy
    bind: Callable[[np.ndarray, Any], Call]  # (activations, copy) -> the call to time
    weight_bytes: int = 4
    tolerance: float = 1e-5  # of the relative error against float64
    packs_for_rows: bool = False
    expect: Callable[[np.ndarray], np.ndarray] = np.asarray  # the result, given the plain product
    can_run: bool = True
    can_be_held_to_avx2: bool = True


def _torch_weight(b: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(b).T.clone(memory_format=torch.contiguous_format)


def _onednn(dtype: torch.dtype, **options: Any) -> Contender:
    linear = torch.ops.mkldnn._linear_pointwise.default
    return Contender(
        lambda b, rows: torch.ops.mkldnn._reorder_linear_weight(_torch_weight(b).to(dtype), rows),
        lambda a, w: partial(linear, torch.from_numpy(a).to(dtype), w, None, "none", [], ""),
        weight_bytes=dtype.itemsize,
        packs_for_rows=True,
        **options,
    )


def _mkl_pack(b: np.ndarray, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    weight = _torch_weight(b)
    shape_only = torch.empty(1).expand(weight.shape)
    return torch.ops.mkl._mkl_reorder_linear_weight(weight, rows), shape_only


def _onnx_session(b: np.ndarray, rows: int) -> onnxruntime.InferenceSession:
    def value(name: str, width: int) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width])

    node = onnx.helper.make_node("MatMul", ["a", "b"], ["y"])
    weights = [onnx.numpy_helper.from_array(b, "b")]
    graph = onnx.helper.make_graph([node], "g", [value("a", b.shape[0])], [value("y", b.shape[1])], weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _ours(dtype: str, block: Any = None, **options: Any) -> Contender:
    size = np.dtype(getattr(ml_dtypes, dtype, dtype)).itemsize
    return Contender(
        lambda b, rows: fb.pack(b, dtype, block=block),
        lambda a, w: partial(fb.packed_gemm, a, w, **options),
        weight_bytes=size,
        tolerance={4: 1e-5, 2: 1e-2, 1: 0.08}[size],
    )


def _with_bias_and_gelu(plain: Contender) -> Contender:
    return plain._replace(
        bind=lambda a, w: partial(
            fb.packed_gemm, a, w, bias=np.ones(w.shape[1], np.float32), activation="gelu"
        ),
        expect=lambda y: torch.nn.functional.gelu(torch.from_numpy(y + 1)).numpy(),
    )


def _with_activations_times(factor: float, plain: Contender) -> Contender:
    return plain._replace(bind=lambda a, w: plain.bind(a * factor, w), expect=lambda y: y * factor)


def _with_column_major_a(plain: Contender) -> Contender:
    return plain._replace(bind=lambda a, w: plain.bind(a.copy("F"), w))


def _zeros_for(a: np.ndarray, w: Any) -> np.ndarray:
    return np.zeros((len(a), w.shape[1]), np.float32)


def _add_with_sgemm(a: np.ndarray, w: np.ndarray) -> Call:
    """BLAS is column-major, so it makes the transposed result. Keywords would slow its call."""
    is_transposed = w.flags.f_contiguous
    return partial(
        sgemm, 1.0, w if is_transposed else w.T, a.T, 1.0, _zeros_for(a, w).T, is_transposed, False, True
    )


def _add_with_packed_gemm(a: np.ndarray, w: fb.PackedMatrix) -> Call:
    out = _zeros_for(a, w)
    return lambda: fb.packed_gemm(a, w, beta=1, out=out)


_E4M3 = "float8_e4m3fn"
_DOT = _ours("bfloat16", precision="bfloat16")._replace(can_run="bf16" in fb.get_isa())

CONTENDERS = {
    "NumPy": Contender(lambda b, rows: b.copy(), lambda a, w: partial(np.matmul, a, w)),
    "NumPy (N, K)": Contender(lambda b, rows: b.copy("F"), lambda a, w: partial(np.matmul, a, w)),
    "torch": Contender(
        lambda b, rows: _torch_weight(b),
        lambda a, w: partial(torch.nn.functional.linear, torch.from_numpy(a), w),
    ),
    "torch packed": Contender(
        _mkl_pack,
        lambda a, w: partial(torch.ops.mkl._mkl_linear.default, torch.from_numpy(a), *w, None, len(a)),
        packs_for_rows=True,
        can_run=torch.backends.mkl.is_available(),
    ),
    "oneDNN": _onednn(torch.float32),
    "oneDNN bf16": _onednn(
        torch.bfloat16, tolerance=1e-2, can_run=torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ),
    "ONNX Runtime": Contender(
        _onnx_session, lambda a, session: partial(session.run, ["y"], {"a": a}), can_be_held_to_avx2=False
    ),
    "FBGEMM fp16": Contender(
        lambda b, rows: torch.ops.quantized.linear_prepack_fp16(_torch_weight(b)),
        lambda a, w: partial(torch.ops.quantized.linear_dynamic_fp16.default, torch.from_numpy(a), w),
        weight_bytes=2,
        tolerance=1e-3,
        can_run="fbgemm" in torch.backends.quantized.supported_engines,
    ),
    "NumKong fp8": Contender(  # it needs fp8 activations too, which it is given for free
        lambda b, rows: numkong.dots_pack(fb.cast(b.T, _E4M3), dtype="e4m3"),
        lambda a, w: partial(numkong.dots_packed, fb.cast(a, _E4M3), w),
        weight_bytes=1,
        tolerance=0.1,
        can_be_held_to_avx2=False,
    ),
    "fp32": _ours("float32"),
    "fp16": _ours("float16"),
    "bf16": _ours("bfloat16"),
    "bf16 dot": _DOT,
    "bf16 dot, bf16 in and out": _DOT._replace(  # as oneDNN's are
        bind=lambda a, w: partial(_DOT.bind(fb.cast(a, "bfloat16"), w), out_dtype="bfloat16")
    ),
    **{name: _ours(f"float8_{name}") for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz")},
    "e4m3fn 128x128": _ours(_E4M3, (128, 128)),
    "e4m3fn 32x1": _ours(_E4M3, (32, 1)),
    "e4m3fn large a": _with_activations_times(2.0**10, _ours(_E4M3)),
    # These rule out the shift decoder, so on AMD CPUs up to Zen 4 this times the next best.
    "e4m3fn huge a": _with_activations_times(2.0**30, _ours(_E4M3)),
    "fp32 bias gelu": _with_bias_and_gelu(_ours("float32")),
    "e4m3fn bias gelu": _with_bias_and_gelu(_ours(_E4M3)),
    **{f"fp32 threads={count}": _ours("float32", threads=count) for count in (1, 2)},
    **{f"e4m3fn threads={count}": _ours(_E4M3, threads=count) for count in (1, 2)},
}
CONTENDERS |= {
    **{
        f"{name}, column-major a": _with_column_major_a(CONTENDERS[name])
        for name in ("NumPy", "NumPy (N, K)", "fp32")
    },
    "SciPy, adding": CONTENDERS["NumPy"]._replace(bind=_add_with_sgemm, expect=np.transpose),
    "SciPy (N, K), adding": CONTENDERS["NumPy (N, K)"]._replace(bind=_add_with_sgemm, expect=np.transpose),
    "fp32, adding": CONTENDERS["fp32"]._replace(bind=_add_with_packed_gemm),
}
