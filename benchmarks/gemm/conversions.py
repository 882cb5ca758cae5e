"""Times `cast` and `pack` beside ml_dtypes' `astype`, and weighs what packing keeps and borrows."""

import tracemalloc
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import fbgemm_py as fb
from fbgemm_py._timing import median_seconds

_FP8 = ml_dtypes.float8_e4m3fn


def _normal(k: int, n: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((k, n), np.float32)


def time_conversion(group: str, n: int, k: int, seconds: float, rounds: int) -> dict[str, Any]:
    b = _normal(k, n)
    by_columns = np.asfortranarray(b)
    np.testing.assert_array_equal(fb.cast(b, _FP8).view(np.uint8), b.astype(_FP8).view(np.uint8))
    for source in (b, by_columns):
        np.testing.assert_allclose(fb.pack(source, _FP8).unpack(), b, rtol=0.07, atol=1e-4)
    calls = {
        "astype": [partial(b.astype, _FP8)],
        "cast": [partial(fb.cast, b, _FP8)],
        "pack C": [partial(fb.pack, b, _FP8)],
        "pack F": [partial(fb.pack, by_columns, _FP8)],
    }
    times = median_seconds(calls, seconds, fewest_rounds=rounds)
    return {"group": group, "n": n, "k": k, "us": {name: time * 1e6 for name, time in times.items()}}


def packing_memory() -> dict[str, float]:
    b = _normal(4096, 4096)
    tracemalloc.start()
    packed = [fb.pack(b, _FP8, block=block) for block in ("channel", "tensor", (128, 128))]
    temporary_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    overhead = max(w.nbytes / (b.size + w.scale.nbytes) for w in [*packed, fb.pack(b, _FP8, block=(32, 1))])
    return {"nbytes_ratio": overhead, "temporary_share": temporary_bytes / b.nbytes}
