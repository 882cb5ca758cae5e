"""`load` and `save`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._dtypes import Array
from .._matrix import PackedMatrix
from . import own_format
from .container import write_shard
from .conventions import is_weight_scale, pair_weights
from .folders import INDEX_NAME, as_path, entry_file, read_shards, tensors_in_other_shards
from .schemes import Scheme, read_scheme
from .weights import Contents, StoredWeight


class Checkpoint(NamedTuple):
    """A checkpoint whose headers and configuration have been read, and whose tensors have not."""

    contents: Contents
    scheme: Scheme


def open_checkpoint(path: Path) -> Checkpoint:
    """Read and check all that describes the tensors of a file, an index or a folder."""
    entry = entry_file(path)
    shards = read_shards(entry)
    foreign = [shard for shard in shards if own_format.METADATA_KEY not in shard.metadata]
    scheme = read_scheme(entry.parent) if foreign else Scheme({})
    contents = pair_weights(foreign, scheme)
    if [shard.path for shard in foreign] == [entry]:
        _check_no_scale_is_elsewhere(entry, contents)
    for shard in shards:
        if own_format.METADATA_KEY in shard.metadata:
            contents |= own_format.decode(shard)
    return Checkpoint(contents, scheme)


def _check_no_scale_is_elsewhere(file: Path, contents: Contents) -> None:
    """One shard may be loaded alone, unless that would leave a weight without its scale."""
    unscaled = {
        key for key, stored in contents.items() if isinstance(stored, StoredWeight) and not stored.scale
    }
    for name in tensors_in_other_shards(file) if unscaled else ():
        if is_weight_scale(name) and f"{name.rpartition('.')[0]}.weight" in unscaled:
            raise ValueError(f"{file}: a scale is missing; {INDEX_NAME} puts {name} in another shard")


def load(path: str | os.PathLike[str]) -> dict[str, PackedMatrix | Array]:
    """Read a `.safetensors` file, an index JSON or a model folder.

    A file that `save` wrote comes back as it was given. In any other, each 2-D fp8 weight `[out, in]`
    and its scale become one `PackedMatrix` of shape `(in, out)` under the key `<layer>.weight`, and
    every other tensor is an array under its own name. The block size is read from `config.json` or
    `hf_quant_config.json` beside the file. Nothing in the result refers to the files.

    Raises:
        ValueError: a file is damaged, a scale is missing or has the wrong shape, a grid of scales has
            no stated block, or the quantization scheme is not supported.
        OSError: a file is missing or can't be read.
    """
    contents = open_checkpoint(as_path(path, "path")).contents
    return {name: stored.read() for name, stored in contents.items()}


def save(path: str | os.PathLike[str], tensors: Mapping[str, object]) -> None:
    """Write packed matrices and arrays as one safetensors file, which `load` gives back bit for bit.

    A `PackedMatrix` is stored `[out, in]`, with its scale, if it has one, under `<key>_scale`. The write
    is atomic: if it fails, a file that was at `path` stays whole.

    Raises:
        TypeError: a key is not a str, or a value is neither a `PackedMatrix` nor an array.
        ValueError: a key collides with the name of a scale.
        OSError: the file can't be written.
    """
    target = as_path(path, "path")
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"tensors is of type {type(tensors).__name__}; expected a mapping of names to tensors"
        )
    write_shard(target, *own_format.encode(tensors))
