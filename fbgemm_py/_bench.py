"""Time packed_gemm beside NumPy on this machine."""

import argparse
import json
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import numpy as np

from . import __version__
from ._dtypes import STORAGE_DTYPES
from ._gemm import packed_gemm
from ._info import cpu_name
from ._pack import pack
from ._runtime import checked_thread_count, get_isa, set_isa
from ._timing import COLD_BYTES, Calls, copies_to_stay_cold, median_seconds

_SHAPES = [(1, 4096, 4096), (16, 4096, 4096), (16, 512, 512), (512, 2048, 2048)]
_DTYPES = ["float32", "float8_e4m3fn"]
_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_BLAS_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def _shape(text: str) -> tuple[int, int, int]:
    if not (match := re.fullmatch(r"([1-9][0-9]*)x([1-9][0-9]*)x([1-9][0-9]*)", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not three positive sizes, such as 1x4096x4096")
    return int(match[1]), int(match[2]), int(match[3])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", type=_shape, action="append", metavar="MxNxK", help="may be repeated")
    parser.add_argument(
        "--dtype", choices=STORAGE_DTYPES, action="append", metavar="TYPE", help="may be repeated"
    )
    parser.add_argument(
        "--threads", type=int, default=1, metavar="N", help="for both contenders (default: 1)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def _measure(shape: tuple[int, int, int], dtypes: list[str], threads: int, isa: str) -> list[dict[str, Any]]:
    set_isa(isa)
    m, n, k = shape
    random = np.random.default_rng(0)
    a, b = random.random((m, k), np.float32) - 0.5, random.standard_normal((k, n), np.float32)
    # Large layers with few rows are bound by memory, and a model never finds them in the cache.
    is_cold = m <= 64 and n * k >= 2**20

    def copies(nbytes: int) -> range:
        return range(copies_to_stay_cold(nbytes) if is_cold else 1)

    contenders: dict[str, Calls] = {"numpy": [partial(np.matmul, a, b.copy()) for _ in copies(b.nbytes)]}
    for dtype in dtypes:
        weights = [pack(b, dtype) for _ in copies(b.size * STORAGE_DTYPES[dtype].itemsize)]
        contenders[dtype] = [partial(packed_gemm, a, w, threads=threads) for w in weights]
    seconds = median_seconds(contenders, 0.5, settle=0.15 if threads > 1 else 0)
    return [
        {
            "shape": f"{m}x{n}x{k}",
            "dtype": dtype,
            "cold": is_cold,
            "numpy_us": seconds["numpy"] * 1e6,
            "packed_us": seconds[dtype] * 1e6,
            "speedup": seconds["numpy"] / seconds[dtype],
        }
        for dtype in dtypes
    ]


def _blas_name() -> str:
    try:
        from threadpoolctl import threadpool_info
    except ImportError:
        return "its BLAS"
    found = [f"{i['internal_api']} {i['architecture']}" for i in threadpool_info() if "architecture" in i]
    return found[0].strip() if found else "its BLAS"


def _print_row(row: dict[str, Any]) -> None:
    cache = "cold" if row["cold"] else "warm"
    print(
        f"{row['shape']:<17}{cache:<7}{row['dtype']:<19}"
        f"{row['numpy_us']:>10.1f}{row['packed_us']:>11.1f}{row['speedup']:>9.2f}x",
        flush=True,
    )


def _report(args: argparse.Namespace, threads: int, process: ProcessPoolExecutor) -> None:
    blas = process.submit(_blas_name).result()
    if not args.json:
        print(f"fbgemm_py ({get_isa()}) and NumPy float32 ({blas}) on {cpu_name()}, {threads} thread(s).")
        print(f"Medians of interleaved runs. Cold rows rotate through {COLD_BYTES >> 20} MB of weights.\n")
        print(
            f"{'M x N x K':<17}{'cache':<7}{'weights':<19}{'NumPy us':>10}{'packed us':>11}{'speed-up':>10}"
        )
    rows = []
    for shape in args.shape or _SHAPES:
        for row in process.submit(_measure, shape, args.dtype or _DTYPES, threads, get_isa()).result():
            rows.append(row)
            if not args.json:
                _print_row(row)
    if args.json:
        about = {
            "version": __version__,
            "cpu": cpu_name(),
            "isa": get_isa(),
            "blas": blas,
            "threads": threads,
        }
        print(json.dumps({**about, "results": rows}, indent=2))


def run(args: argparse.Namespace) -> None:
    threads = checked_thread_count(args.threads, "--threads")
    # A BLAS reads its settings when it is loaded, so the timing is done by a new process.
    before = dict(os.environ)
    os.environ.update(dict.fromkeys(_BLAS_THREADS, str(threads)))
    for name in _BLAS_HANDICAPS:
        os.environ.pop(name, None)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            _report(args, threads, process)
    except BrokenProcessPool as error:
        raise OSError(
            "the timing process was killed, perhaps for lack of memory; try a smaller --shape"
        ) from error
    finally:
        os.environ.clear()
        os.environ.update(before)
