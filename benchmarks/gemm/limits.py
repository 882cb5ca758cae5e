"""Calls that take as long as reading the weights, or multiplying at the FMA peak, and do nothing else."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

import fbgemm_py as fb
from fbgemm_py._timing import COLD_BYTES, Calls

_FLAGS = {
    "avx2": ["-mavx2", "-mfma", "-mf16c"],
    "avx512": ["-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
_SINK = (ctypes.c_float * 16)()


@cache
def _library() -> ctypes.CDLL:
    isa = fb.get_isa().partition("_")[0].replace("amx", "avx512")
    source = Path(__file__).with_name("limits.c")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-shared", "-fPIC", f"-I{source.parents[2] / 'include'}", *_FLAGS.get(isa, [])]
        command = [*shlex.split(os.environ.get("CC", "cc")), *flags, f'-DSIMD_HEADER="simd/{isa}.h"', source]
        subprocess.run([*command, "-o", f"{folder}/limits.so"], check=True)
        return ctypes.CDLL(f"{folder}/limits.so")


@cache
def _cold_memory(streams: int) -> np.ndarray:
    """One for each number of streams, so that none finds in the cache what another has just read."""
    return np.ones(COLD_BYTES + 4096, np.uint8)  # NumPy asks for huge pages at this size, as packing does


def read_calls(nbytes: int, streams: int) -> Calls:
    nbytes -= nbytes % (64 * streams)  # each stream is whole lines
    start = -(-_cold_memory(streams).ctypes.data // 4096) * 4096
    addresses = range(start, start + COLD_BYTES - nbytes + 1, nbytes)
    sizes = ctypes.c_int64(nbytes), ctypes.c_int64(streams)
    return [partial(_library().read_memory, ctypes.c_void_p(at), *sizes, _SINK) for at in addresses]


def peak_calls(multiply_adds: int) -> Calls:
    return [partial(_library().multiply_add, ctypes.c_int64(multiply_adds), ctypes.c_float(1e-3), _SINK)]


def two_thread_peak_calls(multiply_adds: int) -> Calls:
    """What a second core can add: less than double where the two share hardware or a power budget."""
    [half] = peak_calls(multiply_adds // 2)
    helper = ThreadPoolExecutor(1)

    def both_halves() -> None:
        other = helper.submit(half)
        half()
        other.result()

    return [both_halves]
