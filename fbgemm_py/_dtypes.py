"""The element types, and the ways in which users name them."""

import contextlib
import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

_FP8_NAMES = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e4m3b11fnuz")
_OTHER_INPUTS = ("float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool")

FP8_DTYPES: dict[str, DType] = {name: np.dtype(getattr(ml_dtypes, name)) for name in _FP8_NAMES}
RESULT_DTYPES: dict[str, DType] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}
STORAGE_DTYPES: dict[str, DType] = RESULT_DTYPES | FP8_DTYPES

# In the order of the C enum fb_type.
READABLE_DTYPES: tuple[DType, ...] = (*STORAGE_DTYPES.values(), *map(np.dtype, _OTHER_INPUTS))

_NAMES_OF_TYPES = {dtype.type: name for name, dtype in STORAGE_DTYPES.items()}


def _name_of(dtype: Any) -> str | None:
    if isinstance(dtype, str):
        return dtype
    scalar_type = dtype.type if isinstance(dtype, np.dtype) else dtype
    if type(scalar_type) is type and scalar_type in _NAMES_OF_TYPES:
        return _NAMES_OF_TYPES[scalar_type]
    if isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())):
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, type):
        with contextlib.suppress(TypeError, ValueError):
            return str(np.dtype(dtype).type.__name__)
    return None


def storage_dtype(
    dtype: object, argument: str = "dtype", allowed: dict[str, DType] = STORAGE_DTYPES
) -> DType:
    """The NumPy dtype for a name, or for a NumPy, ml_dtypes, JAX or torch object."""
    name = _name_of(dtype)
    if name not in allowed:
        raise TypeError(f"{argument} is {dtype!r}, but must be one of {', '.join(allowed)}")
    return allowed[name]
