"""Conversion between element types."""

from typing import Any

from . import _kernels
from ._arrays import as_array
from ._dtypes import Array, storage_dtype


def cast(x: Any, dtype: Any, *, saturate: bool = False) -> Array:
    """Convert `x` to a storage type, as a new C-contiguous array.

    Each value is rounded once, to nearest even. Overflow gives infinity, or NaN in a type that has none.
    With `saturate`, overflow and infinity give the largest finite value of that sign. NaN stays NaN.
    """
    return _kernels.cast(as_array(x, "x"), storage_dtype(dtype), bool(saturate))
