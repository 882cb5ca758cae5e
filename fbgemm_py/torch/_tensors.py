"""From NumPy arrays to tensors, without copies."""

import torch

from .._dtypes import STORAGE_DTYPES, Array, DType

# torch.from_numpy refuses the types of ml_dtypes, so they cross as integers. e4m3b11fnuz stays uint8.
_EXTENDED_TYPES: dict[DType, torch.dtype] = {
    dtype: getattr(torch, name, torch.uint8)
    for name, dtype in STORAGE_DTYPES.items()
    if name not in ("float32", "float16")
}


def as_tensor(array: Array) -> torch.Tensor:
    """Return a tensor that shares the memory of a writable array."""
    if array.dtype not in _EXTENDED_TYPES:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(_EXTENDED_TYPES[array.dtype])
