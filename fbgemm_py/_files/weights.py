"""A weight as files hold it: `[out, in]` codes, and a scale in the same orientation."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from .._blocks import Block, grid_shape
from .._dtypes import FP8_DTYPES, Array, DType
from .._matrix import PackedMatrix
from .._pack import pack, pack_quantized
from .container import StoredTensor
from .documents import blaming

Shape = tuple[int, ...]

# The file's size bounds every other shape. Packing costs memory for each column, even an empty one.
_LONGEST_EMPTY_SIDE = 2**24
_SCALE_TYPES = ("float32", "bfloat16", "float16", "float64", "float8_e8m0fnu", "uint8")


def is_fp8(dtype: DType) -> bool:
    """Whether this is one of the fp8 storage types."""
    return dtype in FP8_DTYPES.values()


def _stored_grid_shape(weight_shape: Shape, block: Block) -> Shape:
    return grid_shape(weight_shape[::-1], block)[::-1]


def _scale_shapes(weight_shape: Shape, block: Block) -> list[Shape]:
    rows, columns = _stored_grid_shape(weight_shape, block)
    shapes: list[Shape] = [(rows, columns), (rows, 1, columns, 1)]
    if columns == 1:
        shapes.append((rows,))
    if (rows, columns) == (1, 1):
        shapes.append(())
    return shapes


def matching_block(weight_shape: Shape, scale_shape: Shape, stated: Block | None) -> Block:
    """Return the block of a scale. Only "tensor" and "channel" can be told from shapes alone."""
    candidates: tuple[Block, ...] = ("tensor", "channel") if stated is None else (stated,)
    for block in candidates:
        if scale_shape in _scale_shapes(weight_shape, block):
            return block
    found = f"its scale has the shape {list(scale_shape)}, but a {list(weight_shape)} weight"
    if stated is None:
        raise ValueError(
            f"{found} takes [1] or [{weight_shape[0]}, 1] when no block size is stated "
            "(in config.json or hf_quant_config.json)"
        )
    raise ValueError(
        f"{found} with the block {stated!r} takes {list(_stored_grid_shape(weight_shape, stated))}"
    )


def scale_grid(scale: Array, weight_shape: Shape, block: Block) -> Array:
    """Return a stored scale as a 2-D grid of floats."""
    if scale.dtype.name not in _SCALE_TYPES:
        raise ValueError(f"its scale has the type {scale.dtype}; expected one of {', '.join(_SCALE_TYPES)}")
    if scale.dtype == np.uint8:
        scale = scale.view(ml_dtypes.float8_e8m0fnu)
    return scale.reshape(_stored_grid_shape(weight_shape, block))


def stored_scale(grid: Array, block: Block) -> Array:
    """Return a copy of a (K, N) matrix's grid in the shape that compressed-tensors stores."""
    return (grid.reshape(1) if block == "tensor" else grid.T).copy()


@dataclass(frozen=True)
class StoredWeight:
    """A weight that is still in its files. It has both a scale and a block, or neither."""

    codes: StoredTensor
    scale: StoredTensor | None = None
    block: Block | None = None

    def read(self, *, transposed: bool = False) -> PackedMatrix:
        """Pack it as `(in, out)`. With `transposed`, the file holds `[in, out]` already."""
        if not self.codes.nbytes and max(self.codes.shape) > _LONGEST_EMPTY_SIDE:
            raise ValueError(f"{self.codes}: the shape {list(self.codes.shape)} is not that of a weight")
        codes = self.codes.read()
        if self.scale is None or self.block is None:
            with blaming(self.codes):
                return pack(codes if transposed else codes.T)
        scale = self.scale.read()
        with blaming(self.codes):
            grid = scale_grid(scale, codes.shape, self.block)
            if transposed:
                return pack_quantized(codes, grid, block=_transposed_block(self.block, codes.shape))
            return pack_quantized(codes.T, grid.T, block=self.block)


def _transposed_block(block: Block, stored_shape: Shape) -> Block:
    if isinstance(block, str):
        return (1, stored_shape[1]) if block == "channel" else block
    return block[1], block[0]


# What a checkpoint holds, by the names under which `load` returns it.
Contents = dict[str, StoredWeight | StoredTensor]
