"""The ways to make a PackedMatrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _kernels
from ._arrays import as_matrix
from ._blocks import Block, checked_block, checked_grid, grid_shape
from ._dtypes import FP8_DTYPES, STORAGE_DTYPES, Array, DType, storage_dtype
from ._matrix import PackedMatrix, allocate

_FLOAT32 = STORAGE_DTYPES["float32"]
_SEARCH_ELEMENTS = 1 << 16


def _as_numpy_floats(b: Array) -> Array:
    """The same values, near enough, in a type that NumPy's own functions understand."""
    return b if b.dtype.type is np.float64 else _kernels.cast(b, _FLOAT32, False)


def _find(b: Array, predicate: Callable[[Array], Array]) -> tuple[str, float] | None:
    """The place and value of the first element that satisfies `predicate`, looking at a band at a time."""
    band = max(1, _SEARCH_ELEMENTS // b.shape[1])
    for start in range(0, len(b), band):
        values = _as_numpy_floats(b[start : start + band])
        with np.errstate(all="ignore"):
            hits = predicate(values)
        if hits.any():
            row, col = np.unravel_index(hits.argmax(), hits.shape)
            return f"b[{start + row}, {col}]", float(values[row, col])
    return None


def _is_infinite_as(values: Array, dtype: DType) -> Array:
    return np.asarray(np.isinf(_kernels.cast(_kernels.cast(values, dtype, False), _FLOAT32, False)))


def _pack_as_is(
    b: Array, dtype: DType, grid: Array | None = None, block: Block | None = None
) -> PackedMatrix:
    return object.__new__(PackedMatrix)._fill(b, dtype, grid, block)


def _pack_with_new_scales(b: Array, dtype: DType, block: Block) -> PackedMatrix:
    native = allocate(dtype, b.shape, block)
    if not native.quantize(b):
        place, value = _find(b, lambda x: np.isnan(x) | _is_infinite_as(x, _FLOAT32)) or ("b", np.nan)
        kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else "beyond float32's range"
        raise ValueError(f"{place} is {kind} ({value}), but only finite float32 values can be quantized")
    grid = None if b.size else np.ones(grid_shape(b.shape, block), np.float32)
    return object.__new__(PackedMatrix)._own(native, dtype, block, grid)


def pack(b: Any, dtype: Any = None, *, block: Block | None = None) -> PackedMatrix:
    """Copy the (K, N) matrix `b` into the kernels' layout, so that `a @ pack(b)` approximates `a @ b`.

    `dtype=None` keeps a storage type, and takes float32 for any other. An fp8 `dtype` quantizes, with a scale
    for each `block` ("channel" by default), unless `b` has that type already and no block is given.
    """
    b = as_matrix(b, "b")
    own_dtype = STORAGE_DTYPES.get(b.dtype.type.__name__)
    if dtype is None and block is not None:
        raise ValueError(f"block is {block!r}, but dtype is None; name the fp8 type to quantize to")
    target = (_FLOAT32 if own_dtype is None else own_dtype) if dtype is None else storage_dtype(dtype)

    if target is own_dtype and block is None:
        return _pack_as_is(b, target)
    if target.itemsize == 1:
        return _pack_with_new_scales(b, target, "channel" if block is None else checked_block(block))
    if block is not None:
        raise ValueError(f"block is {block!r}, but {target} takes no scales; only the fp8 types do")

    packed = _pack_as_is(b, target)
    if packed._native.has_infinity and (
        found := _find(b, lambda x: np.isfinite(x) & _is_infinite_as(x, target))
    ):
        raise ValueError(f"{found[0]} is {found[1]}, which overflows {target} to infinity; use a wider dtype")
    return packed


def quantize(b: Any, dtype: Any, *, block: Block = "channel") -> tuple[Array, Array]:
    """Return the fp8 codes of the (K, N) matrix `b` and their float32 scale grid.

    Each block's largest magnitude becomes the largest value of `dtype`. `b` must be finite.
    """
    b, target = as_matrix(b, "b"), storage_dtype(dtype)
    if target.itemsize != 1:
        raise ValueError(f"dtype is {target}, but quantize needs one of {', '.join(FP8_DTYPES)}")
    packed = _pack_with_new_scales(b, target, checked_block(block))
    return packed.codes(), np.array(packed.scale)


def pack_quantized(codes: Any, scale: Any, *, block: Block | None = None) -> PackedMatrix:
    """Adopt fp8 `codes`, (K, N), without changing a bit. Each weight is `code * scale`.

    `scale` is None, one element, one for each column, or the grid of the given `block`.
    """
    codes = as_matrix(codes, "codes")
    dtype = storage_dtype(codes.dtype, "the type of codes", FP8_DTYPES)
    if scale is None:
        if block is not None:
            raise ValueError(f"block is {block!r}, but scale is None; pass the scales, or no block")
        return _pack_as_is(codes, dtype)
    return _pack_as_is(
        codes, dtype, *checked_grid(scale, codes.shape, None if block is None else checked_block(block))
    )
