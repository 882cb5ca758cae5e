"""Calls give back what they take, also when they fail. native/allocation_failures.c counts C's bytes."""

import gc
import pickle
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import fbgemm_py as fb

from child_process import in_child_process, process_status


def use_everything(a, b, bias, out, packed):
    codes, scale = fb.quantize(b, "float8_e4m3fn", block=(2, 2))
    pickle.loads(pickle.dumps(fb.pack_quantized(codes, scale, block=(2, 2)))).unpack()
    fb.cast(a.transpose(1, 0, 2), "bfloat16")
    fb.packed_gemm(a @ packed, packed, bias=bias, beta=0.5, out=out.transpose(1, 0, 2))
    for mistake in (
        lambda: a[..., 1:] @ packed,
        lambda: fb.packed_gemm(a, packed, bias=bias[1:]),
        lambda: fb.pack(b * 1e9, "float16"),
        lambda: fb.pack(b * np.inf, "float8_e5m2"),
    ):
        try:
            mistake()
        except ValueError:
            continue
        pytest.fail("a mistake was accepted")


def test_calls_keep_no_references_and_no_python_memory():
    b = np.ones((4, 4))
    operands = np.ones((3, 3, 4)), b, np.ones(4), np.ones((3, 3, 4), np.float32), fb.pack(b)
    watched = [*operands, operands[-1]._native]

    def held_after(rounds):
        for _ in range(rounds):
            use_everything(*operands)
        gc.collect()
        # Python's cache of attribute lookups holds on to the strings that NumPy looks up.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return [sys.getrefcount(item) for item in watched], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (references, memory), (later_references, later_memory) = held_after(100), held_after(300)
    finally:
        tracemalloc.stop()
    assert later_references == references
    assert later_memory - memory < 300 * 24  # less than the smallest object for each round


@in_child_process
def test_matrices_and_finished_threads_give_their_memory_back():
    a, b = np.ones((8, 1024), np.float32), np.ones((1024, 2100), np.float32)

    def resident_after(rounds):
        for _ in range(rounds):
            for columns in (40, 300, 2100):  # each is allocated in another way
                thread = threading.Thread(target=lambda n=columns: a @ fb.pack(b[:, :n]))
                thread.start()
                thread.join()
        return process_status("VmRSS")

    before = resident_after(5)
    assert resident_after(40) - before < 24 << 20
