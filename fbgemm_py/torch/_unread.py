"""Placeholders for the tensors of a checkpoint.

transformers' loader knows how each architecture renames, ties and merges tensors. It moves these
placeholders into place, and only a merge makes it read one.
"""

from dataclasses import dataclass
from typing import Any

import torch

from .._dtypes import Array
from .._files.container import StoredTensor
from .._files.weights import StoredWeight, is_fp8
from .._matrix import PackedMatrix
from . import _ops
from ._lazy import LazyTensor
from ._tensors import as_tensor


@dataclass
class Entry:
    """One tensor of a checkpoint, and what has become of it."""

    key: str
    stored: StoredWeight | StoredTensor
    # A Conv1D weight that the file holds `[out, in]`, though the model wants `[in, out]`.
    flipped: bool = False
    widened: bool = False
    adopted: bool = False

    @property
    def tensor(self) -> StoredTensor:
        """The codes or the plain tensor."""
        return self.stored.codes if isinstance(self.stored, StoredWeight) else self.stored

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that the model expects."""
        return self.tensor.shape[::-1] if self.flipped else self.tensor.shape

    @property
    def is_fp8(self) -> bool:
        """Whether it is a weight that can be adopted."""
        return isinstance(self.stored, StoredWeight) and is_fp8(self.tensor.dtype)


class UnreadTensor(LazyTensor):
    """A floating-point tensor that is still in its file."""

    source: Entry

    def to(self, *args: Any, **kwargs: Any) -> "UnreadTensor":
        """Change the type without reading."""
        dtype = torch.empty(0, dtype=self.dtype, device="cpu").to(*args, **kwargs).dtype
        return type(self)(self.source, self.shape, dtype)

    def compute(self) -> torch.Tensor:
        """Read the real values."""
        entry = self.source
        if isinstance(entry.stored, StoredWeight) and entry.is_fp8:
            entry.widened = True
            values = _ops.unpack(entry.stored.read(), self.dtype)
            return values.T.contiguous() if entry.flipped else values
        return as_tensor(self.read_stored()).to(self.dtype).contiguous()

    def read_stored(self) -> Array:
        """Read an unscaled tensor in the file's type."""
        values = self.source.tensor.read()
        return values.T if self.source.flipped else values

    def adopt_fp8(self, *, transposed: bool) -> PackedMatrix | None:
        """Pack fp8 codes unchanged, for a layer that wants `[in, out]` if `transposed`. None if not fp8."""
        entry = self.source
        if not (isinstance(entry.stored, StoredWeight) and entry.is_fp8):
            return None
        entry.adopted = True
        return entry.stored.read(transposed=transposed != entry.flipped)

    def is_stored_narrower(self) -> bool:
        """Whether its real values would take more memory than it does in the file."""
        return self.source.tensor.dtype.itemsize < self.dtype.itemsize


class UnreadableTensor(UnreadTensor):
    """A placeholder for finding out where a tensor goes. What is merged from it holds no values."""

    def compute(self) -> torch.Tensor:
        """Return a tensor on the meta device."""
        return torch.empty(self.shape, dtype=self.dtype, device="meta")
