"""Copies of an array with the same values, laid out in memory in awkward ways."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from reference import bits


def _filled(target, array):
    bits(target)[...] = bits(array)
    return target


def _spaced(array):
    spread = np.zeros([2 * size + 1 for size in array.shape], array.dtype)
    return _filled(spread[(slice(1, None, 2),) * array.ndim], array)


def _padded_rows(array):
    return _filled(np.zeros((*array.shape[:-1], array.shape[-1] + 3), array.dtype)[..., 1:-2], array)


def _unaligned(array):
    return _filled(np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1), array)


def _odd_row_stride(array):
    """The first row is aligned and the others are not."""
    if array.ndim != 2:
        return _unaligned(array)
    stride = array.shape[1] * array.itemsize + 1
    memory = bytearray(stride * len(array) + 1)
    return _filled(np.ndarray(array.shape, array.dtype, memory, strides=(stride, array.itemsize)), array)


def _byte_swapped(array):
    return bits(array).byteswap().view(array.dtype.newbyteorder())


def native_bits(array):
    return bits(array) if array.dtype.isnative else bits(array).byteswap()


LAYOUTS = {
    "row-major": lambda array: array.copy("C"),
    "column-major": lambda array: array.copy("F"),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "rows reversed": lambda array: array[::-1].copy()[::-1],
    "column-major reversed": lambda array: np.flip(np.flip(array).copy("F")),
    "spaced": _spaced,
    "padded rows": _padded_rows,
    "unaligned": _unaligned,
    "column-major unaligned": lambda array: _unaligned(array.T).T,
    "odd row stride": _odd_row_stride,
    "byte-swapped": _byte_swapped,
    "column-major byte-swapped": lambda array: _byte_swapped(array.T.copy()).T,
}


def _protect(address, size, readable):
    address, size = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        no_access, read_only, before = 1, 2, ctypes.c_ulong()
        protection = read_only if readable else no_access
        done = ctypes.windll.kernel32.VirtualProtect(address, size, protection, ctypes.byref(before))
    else:
        done = ctypes.CDLL(None).mprotect(address, size, mmap.PROT_READ if readable else 0) == 0
    if not done:
        pytest.skip("pages cannot be protected here")


def against_guard_page(array, end, order="C", writable=False):
    """A copy whose "first" or "last" byte borders a page that kills the process if it is touched."""
    page = mmap.PAGESIZE
    inner = (array.nbytes // page + 1) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    offset = page if end == "first" else page + inner - array.nbytes
    copy = _filled(np.ndarray(array.shape, array.dtype, memory, offset, order=order), array)
    _protect(memory.ctypes.data, page, readable=False)
    _protect(memory.ctypes.data + page + inner, page, readable=False)
    if not writable:
        _protect(memory.ctypes.data + page, inner, readable=True)
        copy.flags.writeable = False
    return copy
