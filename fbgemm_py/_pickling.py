"""The pickled state of a PackedMatrix: only built-in types, and nothing of the in-memory layout."""

import math
from typing import Any

import numpy as np

from ._blocks import Block, checked_block, checked_grid, grid_shape
from ._dtypes import FP8_DTYPES, Array, DType, storage_dtype

FORMAT_VERSION = 1
_KEYS = {"version", "dtype", "shape", "codes", "scale", "block"}


def to_state(codes_by_output: Array, grid: Array | None, block: Block | None) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "dtype": codes_by_output.dtype.name,
        "shape": codes_by_output.shape[::-1],
        "codes": codes_by_output.tobytes(),
        "scale": None if grid is None else grid.tobytes(),
        "block": block,
    }


def _array_from(data: object, key: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    expected = math.prod(shape) * dtype.itemsize
    if not isinstance(data, bytes) or len(data) != expected:
        found = f"{len(data)} bytes" if isinstance(data, bytes) else f"a {type(data).__name__}"
        raise ValueError(f"{key} is {found}, but must be {expected} bytes")
    return np.frombuffer(data, dtype).reshape(shape)


def _parse(state: object) -> tuple[Array, Array | None, Block | None]:
    if not isinstance(state, dict) or type(state.get("version")) is not int or state["version"] < 1:
        raise ValueError("it has no valid format version")
    if state["version"] > FORMAT_VERSION:
        raise ValueError(
            f"its format version {state['version']} is newer than {FORMAT_VERSION}; upgrade fbgemm_py"
        )
    if state.keys() != _KEYS:
        raise ValueError(f"its keys are {list(state)}, but must be {sorted(_KEYS)}")

    dtype, shape = storage_dtype(state["dtype"]), state["shape"]
    if not isinstance(shape, tuple) or len(shape) != 2 or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError(f"shape is {shape!r}, but must be two sizes")
    codes = _array_from(state["codes"], "codes", dtype, shape[::-1]).T
    if state["scale"] is None and state["block"] is None:
        return codes, None, None
    if dtype.name not in FP8_DTYPES:
        raise ValueError(f"it has a scale or block, but {dtype} takes none")
    block = checked_block(state["block"])
    scale = _array_from(state["scale"], "scale", np.dtype(np.float32), grid_shape(shape, block))
    return codes, *checked_grid(scale, shape, block)


def from_state(state: object) -> tuple[Array, Array | None, Block | None]:
    """The codes (K, N), scale grid and block, checked against each other."""
    try:
        return _parse(state)
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot unpickle a PackedMatrix: {error}") from None
