"""Checks on the `out` of a product."""

import numpy as np

from ._arrays import as_any_array
from ._dtypes import RESULT_DTYPES, Array, DType, storage_dtype

_RESULT_TYPES = frozenset(dtype.type for dtype in RESULT_DTYPES.values())
_OVERLAP_EFFORT = 100_000  # deciding overlap exactly can take exponential time


def may_overlap(a: Array, b: Array) -> bool:
    if not np.may_share_memory(a, b):
        return False
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: Array) -> bool:
    """Overlapping elements first differ on some axis, and can be slid back until one has index 0 there."""
    while array.ndim:
        if may_overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def check_out(out: object, shape: tuple[int, ...], out_dtype: DType | None) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out is a {type(out).__name__}, but must be a NumPy array")
    array = out if type(out) is np.ndarray else as_any_array(out, "out")
    if array.dtype.type not in _RESULT_TYPES:
        storage_dtype(array.dtype, "the type of out", RESULT_DTYPES)
    if out_dtype is not None and array.dtype.type is not out_dtype.type:
        raise ValueError(f"out_dtype is {out_dtype}, but out has type {array.dtype}; they must agree")
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, but the result has shape {shape}")
    flags = array.flags
    if not flags.writeable:
        raise ValueError("out is read-only, but must be writable")
    if not flags.forc and _overlaps_itself(array):
        raise ValueError(
            f"out has strides {array.strides}, so its elements overlap each other; they must not"
        )
