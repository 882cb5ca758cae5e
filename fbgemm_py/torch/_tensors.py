"""Between NumPy arrays and tensors, without copies."""

import torch

from .._arrays import as_array
from .._dtypes import STORAGE_DTYPES, Array, DType

_BFLOAT16 = STORAGE_DTYPES["bfloat16"]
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


def as_numpy(tensor: torch.Tensor, argument: str) -> Array:
    """`as_array`, with a short cut for the usual activations."""
    try:
        if tensor.dtype is torch.float32:
            return tensor.numpy()
        if tensor.dtype is torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(_BFLOAT16)
    except (TypeError, RuntimeError):
        pass  # as_array copes, or says why it can't
    return as_array(tensor, argument)
