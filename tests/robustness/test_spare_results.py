"""With glibc, large results leave their memory to the next ones, within a bound."""

import os
import platform
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from child_process import in_child_process, process_status

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or "LD_PRELOAD" in os.environ, reason="needs the malloc of glibc"
)

MIB = 1 << 20


def filled(mebibytes, value):
    a = np.full((mebibytes * 16, 1), value, np.float32)
    return fb.packed_gemm(a, fb.pack(np.ones((1, MIB // 64), np.float32)), threads=1)


def lazily_freed():
    path = Path("/proc/self/smaps_rollup")
    found = path.exists() and re.search(r"LazyFree: +(\d+)", path.read_text())
    if not found:
        pytest.skip("the system does not report lazily freed pages")
    return int(found[1]) * 1024


@in_child_process
def test_a_result_takes_the_smallest_spare_that_holds_it_and_shares_it_with_none():
    results = [filled(size, size) for size in (40, 32, 64)]
    places = [result.ctypes.data for result in results]
    kept = filled(33, 1)
    del results
    others = [np.empty(size * MIB, np.uint8) for size in (40, 32, 64)]  # they would take any holes
    results = [filled(size, -size) for size in (33, 32, 34, 35)]
    assert [result.ctypes.data for result in results[:3]] == places
    assert not any(np.shares_memory(result, other) for result in results for other in others)
    for result, value in zip([kept, *results], (1, -33, -32, -34, -35), strict=True):
        assert result.min() == result.max() == value


@pytest.mark.parametrize(("size", "count", "kept"), [(32, 6, 4), (100, 3, 2), (257, 1, 0)])
@in_child_process
def test_spares_are_bounded_and_the_system_may_take_them(size, count, kept):
    filled(1, 0)
    resident, lazy = process_status("VmRSS"), lazily_freed()
    results = [filled(size, 1) for _ in range(count)]
    del results
    assert process_status("VmRSS") - resident < (kept * size + 16) * MIB
    assert kept * (size - 8) * MIB <= lazily_freed() - lazy <= kept * size * MIB


@in_child_process
def test_a_spare_adds_nothing_to_a_larger_or_smaller_result():
    filled(1, 0)
    resident = process_status("VmRSS")
    for size in (40, 80, 33):
        result = filled(size, 1)
        assert process_status("VmRSS") - resident < (size + 16) * MIB
        del result


def test_a_resized_result_is_not_reused_at_its_old_size():
    for size in (33, 48):
        result = filled(40, 1)
        result.resize(size * MIB // 4, refcheck=False)
        del result
        assert_array_equal(filled(40, size)[::64], size)
