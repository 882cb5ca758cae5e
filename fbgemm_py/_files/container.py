"""One safetensors file.

The safetensors library validates and writes files. Its NumPy reader can't return fp8 tensors, so the
bytes of a validated file are read here.
"""

import contextlib
import math
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors

from .._dtypes import Array, DType
from .documents import blaming, reject_lfs_pointer

DTYPES: dict[str, DType] = {
    code: np.dtype(scalar)
    for code, scalar in {
        "BOOL": np.bool_,
        "U8": np.uint8,
        "I8": np.int8,
        "U16": np.uint16,
        "I16": np.int16,
        "U32": np.uint32,
        "I32": np.int32,
        "U64": np.uint64,
        "I64": np.int64,
        "F16": np.float16,
        "BF16": ml_dtypes.bfloat16,
        "F32": np.float32,
        "F64": np.float64,
        "C64": np.complex64,
        "F8_E4M3": ml_dtypes.float8_e4m3fn,
        "F8_E5M2": ml_dtypes.float8_e5m2,
        "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
        "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
        "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    }.items()
}
# safetensors and torch have no name for this type, so they hold its bytes as uint8.
NAMELESS_DTYPE: DType = np.dtype(ml_dtypes.float8_e4m3b11fnuz)

_LENGTH_BYTES = 8  # a file starts with the length of its header


@dataclass(frozen=True)
class StoredTensor:
    """A tensor that is still in its file."""

    path: Path
    name: str
    dtype: DType
    shape: tuple[int, ...]
    offset: int
    file_stamp: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.path}: {self.name}"

    @property
    def nbytes(self) -> int:
        """The size of its data."""
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        """Copy it into a new array."""
        data = np.empty(self.nbytes, np.uint8)
        with blaming(self), self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(data.data) != data.size or _stamp(file.fileno()) != self.file_stamp:
                raise ValueError("the file changed while it was being read")
            return data.view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Shard:
    """The header of a file."""

    path: Path
    metadata: dict[str, str]
    tensors: dict[str, StoredTensor]


def _stamp(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def read_shard(path: Path) -> Shard:
    """Validate a file and read its header."""
    with blaming(path), path.open("rb") as file:
        stamp = _stamp(file.fileno())
        start = file.read(64)
        reject_lfs_pointer(start)
        try:
            with safetensors.safe_open(path, framework="numpy", backend="pread") as header:
                metadata = header.metadata() or {}
                slices = {name: header.get_slice(name) for name in header.offset_keys()}
                layout = {name: (part.get_dtype(), part.get_shape()) for name, part in slices.items()}
        except safetensors.SafetensorError as error:
            raise ValueError(f"truncated, damaged or not a safetensors file ({error})") from None

        # The library has checked that the tensors follow the header without gaps, in this order.
        offset = _LENGTH_BYTES + int.from_bytes(start[:_LENGTH_BYTES], "little")
        tensors = {}
        for name, (code, shape) in layout.items():
            if code not in DTYPES:
                raise ValueError(f"{name} has the type {code}; types of fewer than 8 bits are not supported")
            tensors[name] = StoredTensor(path, name, DTYPES[code], tuple(shape), offset, stamp)
            offset += tensors[name].nbytes
    return Shard(path, metadata, tensors)


def write_shard(path: Path, arrays: Mapping[str, Array], metadata: dict[str, str]) -> None:
    """Write a file atomically: `path` holds either all of its old content or all of the new."""
    # The library reads raw memory, which must be in C order and stay alive until it returns.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    specs = {
        name: safetensors.TensorSpec(
            dtype=array.dtype.name, shape=array.shape, data_ptr=array.ctypes.data, data_len=array.nbytes
        )
        for name, array in contiguous.items()
    }
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it exists and is not a regular file")
    draft = draft_beside(target)
    try:
        draft.touch(exist_ok=False)
        mode = (target if target.exists() else draft).stat().st_mode  # the library's own is 0600
        safetensors.serialize_file(specs, draft, metadata)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {path}: {error}") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def draft_beside(path: Path) -> Path:
    """Return an unused hidden name on the same file system, from which a rename to `path` is atomic."""
    return path.with_name(f".{uuid.uuid4().hex[:16]}.partial")
