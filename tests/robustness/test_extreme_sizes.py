"""Sizes that are very long, impossible, or ten times the usual."""

import pickle
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from child_process import in_child_process, memory_cap, process_status
from operands import SharedProduct
from reference import dtype_of

E4M3 = dtype_of("float8_e4m3fn")


def ones(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def use_the_smallest_stack_for_new_threads():
    for kibibytes in (64, 128, 256, 512):
        try:
            threading.stack_size(kibibytes << 10)
            return
        except ValueError:
            continue
    pytest.skip("threads cannot be given a small stack")


@in_child_process
def test_k_in_the_millions_on_a_thread_with_a_small_stack():
    k = 2_000_003
    a = np.resize(np.array([1, -1, 2, 0, 1], np.int8), k)
    b = np.resize(np.array([1, 0, -1, 2, 1, 1, 0], np.int8), (2, k)).T
    expected = a.astype(np.int64) @ b

    def work():
        for isa in fb.available_isas():
            fb.set_isa(isa)
            packed = fb.pack_quantized(fb.cast(b, E4M3), ones(-(-k // 32), 2), block=(32, 1))
            assert_array_equal(a @ packed, expected)
        assert_array_equal(packed.unpack(), b)
        assert_array_equal(np.broadcast_to(a, (8, k)) @ fb.pack(b, "float16"), [expected] * 8)
        np.testing.assert_allclose(a @ fb.pack(b, E4M3, block="tensor"), expected, rtol=1e-3)

    use_the_smallest_stack_for_new_threads()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()


@in_child_process
def test_a_size_that_cannot_be_had_fails_at_once_and_harms_nothing():
    side, product = 2**30, SharedProduct()
    one_row, empty = fb.pack(ones(1, 4096)), fb.pack(ones(0, side))
    impossible = [
        *(lambda name=name: fb.pack(ones(side, side), name) for name in (None, "bfloat16", E4M3)),
        lambda: fb.pack(ones(2**62, 1, dtype=E4M3)),
        lambda: fb.pack(ones(1, 2**62, dtype=E4M3)),
        lambda: fb.pack(ones(2**15, 2**15)),
        lambda: fb.pack(ones(2**13, 2**13), E4M3, block=(1, 1)),
        lambda: fb.pack(ones(0, 2**40), E4M3),
        lambda: fb.quantize(ones(side, side), E4M3, block="tensor"),
        lambda: fb.pack_quantized(ones(side, side, dtype=E4M3), 1.0),
        lambda: fb.pack_quantized(ones(side, side, dtype=E4M3), ones(side)),
        lambda: fb.pack_quantized(ones(side, side, dtype=E4M3), ones(side, side), block=(1, 1)),
        lambda: fb.cast(ones(side, side), E4M3),
        lambda: fb.cast(ones(2**31, 2**31, dtype=E4M3), "float32"),
        lambda: ones(side, 1) @ one_row,
        lambda: ones(side, side, 1) @ one_row,
        lambda: ones(side, 0) @ empty,
    ]
    with memory_cap(200 << 20):
        for index, call in enumerate(impossible):
            start = time.process_time()
            with pytest.raises((MemoryError, ValueError)):
                call()
            assert time.process_time() - start < 2, index
            assert product.is_right(threads=2)


def test_an_empty_array_with_a_vast_axis_costs_nothing():
    vast = 2**40
    for shape in [(vast, 0), (0, vast)]:
        assert fb.cast(ones(*shape), E4M3).shape == shape
        for packed in (
            fb.pack(ones(*shape)),
            fb.pack(ones(*shape), E4M3, block="tensor"),
            fb.pack(ones(*shape), E4M3, block=(1, 1)),
        ):
            copy = pickle.loads(pickle.dumps(packed))
            assert copy.codes().shape == copy.unpack().shape == shape
            assert copy.nbytes < 1000
            assert (ones(0, shape[0]) @ copy).shape == (0, shape[1])
    assert (ones(vast, 3) @ fb.pack(ones(3, 0))).shape == (vast, 0)


def cpu_seconds(call):
    """The best of three, each long enough for a clock that ticks 64 times a second."""

    def one_batch():
        start, calls = time.thread_time(), 0
        while (spent := time.thread_time() - start) < 0.02:
            call()
            calls += 1
        return spent / calls

    return min(one_batch() for _ in range(3))


def peak_array_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("axis", range(3), ids=list("MNK"))
def test_time_and_memory_grow_in_proportion(axis):
    def costs(factor):
        m, n, k = (size * factor if index == axis else size for index, size in enumerate((32, 512, 512)))
        a, b = np.ones((m, k), np.float32), np.ones((k, n), np.float32)
        packed = fb.pack(b, E4M3, block=(32, 1))
        calls = [lambda: fb.packed_gemm(a, packed, threads=1), lambda: fb.pack(b, E4M3, block=(32, 1))]
        return np.array([*map(cpu_seconds, calls)]), np.array([*map(peak_array_bytes, calls), packed.nbytes])

    (usual_time, usual_memory), (tenfold_time, tenfold_memory) = costs(1), costs(10)
    assert (tenfold_time < 50 * usual_time).all()  # quadratic growth would give 100
    assert (tenfold_memory < 11 * usual_memory).all()


@in_child_process
def test_a_product_needs_no_memory_that_grows_with_its_operands():
    packed, out = fb.pack(ones(4096, 16), "bfloat16"), np.ones((8192, 16), np.float32)
    a = ones(8192, 4096, dtype=np.float16)  # 128 MB, were it converted whole
    fb.packed_gemm(a[:800], packed, out=out[:800], threads=2)
    before = process_status("VmHWM")
    fb.packed_gemm(a, packed, out=out, threads=2)
    assert process_status("VmHWM") - before < 32 << 20
    assert (out == 4096).all()
