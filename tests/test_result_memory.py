"""Large results start on a cache line, and are otherwise like any array that NumPy makes."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

try:
    from numpy._core.multiarray import get_handler_name
except ImportError:
    from numpy.core.multiarray import get_handler_name


def counting_product(rows, **options):
    """Each row holds its own index."""
    a = np.arange(rows, dtype=np.float32)[:, None]
    return fb.packed_gemm(a, fb.pack(np.ones((1, 128), np.float32)), **options)


@pytest.mark.parametrize("out_dtype", ["float32", "float16"])
def test_large_results_start_on_a_cache_line(out_dtype):
    results = [counting_product(rows, out_dtype=out_dtype) for rows in [*range(256, 276), 40_000]]
    assert {result.ctypes.data % 64 for result in results} == {0}


@pytest.mark.parametrize("size", [0, 1, 200, 128 * 300, 3_000_000])
def test_a_large_result_owns_its_data_and_can_be_resized(size):
    result = counting_product(300)
    assert result.flags.owndata and result.base is None
    result.resize(size, refcheck=False)
    expected = np.concatenate([np.repeat(np.arange(300), 128), np.zeros(size)])[:size]
    assert_array_equal(result, expected)


def test_a_large_result_can_take_the_state_of_another_array():
    result = counting_product(300)
    result.__setstate__(np.arange(5).__reduce__()[2])
    assert_array_equal(pickle.loads(pickle.dumps(result)), np.arange(5))


def test_a_large_result_is_traced_and_freed():
    tracemalloc.start()
    try:
        result = counting_product(8192)
        held = tracemalloc.get_traced_memory()[0]
        del result
        assert held - tracemalloc.get_traced_memory()[0] == pytest.approx(8192 * 128 * 4, rel=0.01)
    finally:
        tracemalloc.stop()


def test_other_arrays_keep_their_allocator_even_after_a_failure():
    before = get_handler_name()
    counting_product(300)
    assert get_handler_name() == before
    with pytest.raises(MemoryError):
        np.broadcast_to(np.float32(1), (2**52, 1)) @ fb.pack(np.ones((1, 128), np.float32))
    assert get_handler_name() == before
    assert get_handler_name(counting_product(300)) == "fbgemm_py"
