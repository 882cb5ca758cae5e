"""Blocks of weights that share a scale, and the grids of those scales."""

import operator
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from ._arrays import as_any_array
from ._dtypes import Array

Block: TypeAlias = Literal["channel", "tensor"] | tuple[int, int]

_WHOLE_AXIS = 2**60  # longer than any axis, and safe to add to in 64 bits
_NAMED_SIZES = {"channel": (_WHOLE_AXIS, 1), "tensor": (_WHOLE_AXIS, _WHOLE_AXIS)}


def _complaint(block: object) -> str:
    return f"block is {block!r}, but must be 'channel', 'tensor' or a pair of positive integers (k, n)"


def checked_block(block: Any) -> Block:
    if isinstance(block, str):
        if block not in _NAMED_SIZES:
            raise ValueError(_complaint(block))
        return "channel" if block == "channel" else "tensor"
    if not isinstance(block, tuple | list) or bool in map(type, block):
        raise TypeError(_complaint(block))
    try:
        sizes = list(map(operator.index, block))
    except TypeError:
        raise TypeError(_complaint(block)) from None
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(_complaint(block))
    return sizes[0], sizes[1]


def block_sizes(block: Block) -> tuple[int, int]:
    k, n = _NAMED_SIZES[block] if isinstance(block, str) else block
    return min(k, _WHOLE_AXIS), min(n, _WHOLE_AXIS)


def grid_shape(shape: tuple[int, ...], block: Block) -> tuple[int, int]:
    if isinstance(block, str):
        return 1, shape[1] if block == "channel" else 1
    return -(-shape[0] // block[0]), -(-shape[1] // block[1])


def _is_float(array: Array) -> bool:
    if array.dtype.type.__module__.startswith("ml_dtypes"):
        return array.dtype.type.__name__.startswith(("float", "bfloat"))
    return array.dtype.kind == "f"


def checked_grid(scale: Any, shape: tuple[int, ...], block: Block | None) -> tuple[Array, Block]:
    """The user's scales as a new float32 grid, and their block, inferred only where it is certain."""
    given = as_any_array(scale, "scale")
    if not _is_float(given):
        raise TypeError(f"scale has elements of type {given.dtype}, but must be of a floating-point type")

    short_forms = {"tensor": given.size == 1, "channel": given.shape in ((shape[1],), (1, shape[1]))}
    if block is None:
        if not any(short_forms.values()):
            raise ValueError(
                f"scale has shape {given.shape}, which for codes of shape {shape} is neither one element nor "
                f"({shape[1]},); pass block=(k, n), since a block size is never guessed"
            )
        block = "tensor" if short_forms["tensor"] else "channel"
    expected = grid_shape(shape, block)
    if not (short_forms[block] if isinstance(block, str) else given.shape == expected):
        raise ValueError(
            f"scale has shape {given.shape}, but codes of shape {shape} with block={block!r} need {expected}"
        )

    if given.dtype.type is ml_dtypes.bfloat16 and not given.dtype.isnative:  # ml_dtypes ignores byte order
        given = given.view(np.uint16).byteswap().view(ml_dtypes.bfloat16)
    with np.errstate(all="ignore"):
        grid = given.astype(np.float32, order="C").reshape(expected)
    finite = np.isfinite(grid)
    if not finite.all():
        row, col = np.unravel_index(finite.argmin(), expected)
        raise ValueError(f"scale[{row}, {col}] is {grid[row, col]} as float32, but scales must be finite")
    return grid, block
