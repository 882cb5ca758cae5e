"""Runs the cases: prepare, check against float64, then time the contenders in turns."""

import re
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_info
from tqdm import tqdm

import fbgemm_py as fb
from fbgemm_py._info import cpu_name
from fbgemm_py._timing import Calls, copies_to_stay_cold, median_seconds

from .cases import CASES, CONVERSIONS, Case
from .contenders import CONTENDERS
from .conversions import packing_memory, time_conversion
from .limits import peak_calls, read_calls, two_thread_peak_calls

_ROUNDS = 11  # at least; with fewer, the medians of long calls follow the host's other guests
_READS = {f"read {streams}": streams for streams in (2, 4, 8, 16)}  # machines differ in which is best


class Weights:
    """One matrix and every contender's copies of it, kept while consecutive cases share it."""

    def __init__(self, case: Case) -> None:
        self.values = np.random.default_rng(0).standard_normal((case.k, case.n), np.float32)
        self._copies: dict[str, list[Any]] = {}

    def copies(self, name: str, case: Case) -> list[Any]:
        contender = CONTENDERS[name]
        count = copies_to_stay_cold(self.values.size * contender.weight_bytes) if case.cold else 1
        copies = [] if contender.packs_for_rows else self._copies.setdefault(name, [])
        copies += [contender.pack(self.values, case.m) for _ in range(count - len(copies))]
        return copies[:count]


def _check(name: str, case: Case, result: Any, product: np.ndarray) -> None:
    expected = CONTENDERS[name].expect(product)
    actual = np.asarray(result.float() if isinstance(result, torch.Tensor) else result).reshape(
        expected.shape
    )
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error <= CONTENDERS[name].tolerance:
        raise SystemExit(f"{name} is wrong at {case.shape}: its relative error is {error:.2g}")


def _time_case(case: Case, weights: Weights, seconds: float, avx2: bool) -> dict[str, Any]:
    a = np.random.default_rng(1).standard_normal((case.m, case.k), np.float32)
    product = a.astype(np.float64) @ weights.values
    calls: dict[str, Calls] = {}
    for name in case.contenders:
        if name == "read":
            calls |= {read: read_calls(case.n * case.k, streams) for read, streams in _READS.items()}
        elif name == "peak":
            calls[name] = peak_calls(case.m * case.n * case.k)
        elif name == "peak 2 threads":
            calls[name] = two_thread_peak_calls(case.m * case.n * case.k)
        elif CONTENDERS[name].can_run and (CONTENDERS[name].can_be_held_to_avx2 or not avx2):
            calls[name] = [CONTENDERS[name].bind(a, copy) for copy in weights.copies(name, case)]
            _check(name, case, calls[name][0](), product)
    times = {name: time * 1e6 for name, time in median_seconds(calls, seconds, fewest_rounds=_ROUNDS).items()}
    if "read" in case.contenders:
        times["read"] = min(times.pop(read) for read in _READS)
    return {"group": case.group, "m": case.m, "n": case.n, "k": case.k, "cold": case.cold, "us": times}


def measure(only: str, seconds: float, avx2: bool) -> dict[str, Any]:
    torch.set_num_threads(1)
    fb.set_num_threads(1)
    rows, weights = [], None
    cases = [case for case in CASES if re.search(only, f"{case.group}:{case.shape}")]
    with torch.inference_mode(), tqdm(cases, unit="case", disable=None) as progress:
        for case in progress:
            progress.set_postfix_str(f"{case.group} {case.shape}")
            if weights is None or weights.values.shape != (case.k, case.n):
                weights = Weights(case)
            rows.append(_time_case(case, weights, seconds, avx2))
    shapes = CONVERSIONS if re.search(only, "conversions") else []
    conversions = [
        time_conversion(*shape, seconds, _ROUNDS) for shape in tqdm(shapes, unit="case", disable=None)
    ]
    return {
        "cpu": cpu_name(),
        "isa": fb.get_isa(),
        "blas": [info["architecture"] for info in threadpool_info() if "architecture" in info],
        "versions": {
            name: version(name) for name in ("numpy", "scipy", "ml_dtypes", "torch", "onnxruntime", "numkong")
        },
        "cases": rows,
        "conversions": conversions,
        "memory": packing_memory() if conversions else None,
    }
