"""Finding the safetensors files of a checkpoint."""

import dataclasses
import errno
import os
import re
from pathlib import Path, PureWindowsPath

from .container import Shard, read_shard
from .documents import blaming, expect, read_object

WEIGHTS_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"

# What stands for a folder, in order of preference. The first two are in transformers' order.
_ENTRY_PATTERNS = (WEIGHTS_NAME, INDEX_NAME, "*.safetensors.index.json", "*.safetensors")
_NUMBERED_SHARD = re.compile(r"-\d+-of-(?!0*1\.)\d+\.safetensors$")


def as_path(path: object, name: str) -> Path:
    """Convert an argument to a Path."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{name} is of type {type(path).__name__}; expected a str or a path")
    return Path(os.fsdecode(path))


def entry_file(path: Path) -> Path:
    """Return the safetensors file or the index that `path` stands for."""
    if not path.is_dir():
        return _existing_file(path, "No such file or folder")
    names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    for pattern in _ENTRY_PATTERNS:
        found = [name for name in names if Path(name).match(pattern)]
        if any(_NUMBERED_SHARD.search(name) for name in found):
            raise FileNotFoundError(errno.ENOENT, "The shards have no index", str(path / INDEX_NAME))
        if len(found) > 1:
            raise ValueError(f"{path} holds several checkpoints ({', '.join(found)}); name one of them")
        if found:
            return _existing_file(path / found[0], "Broken link")
    raise FileNotFoundError(errno.ENOENT, "No .safetensors file in the folder", str(path))


def read_index(index: Path) -> dict[str, str]:
    """Return the file name that an index gives for each tensor."""
    document = read_object(index)
    with blaming(index):
        weight_map = expect(document.get("weight_map"), dict, "weight_map")
        if not weight_map:
            raise ValueError("weight_map is empty")
        for tensor, file_name in weight_map.items():
            # Judged by spelling, as the hub's cache links every file to one outside the folder.
            # Windows' rules cover both separators, and drives.
            spelling = PureWindowsPath(expect(file_name, str, f"the shard of {tensor}"))
            if spelling.anchor or ".." in spelling.parts:
                raise ValueError(f"the shard {file_name!r} is outside the index's folder")
    return weight_map


def read_shards(entry: Path) -> list[Shard]:
    """Read the headers of a file, or of all the files that an index lists. No tensor name repeats."""
    if entry.suffix.lower() != ".json":
        return [read_shard(entry)]
    weight_map = read_index(entry)
    shards = {
        file_name: read_shard(_existing_file(entry.parent / file_name, f"{entry.name} lists a missing shard"))
        for file_name in sorted(set(weight_map.values()))
    }
    for tensor, file_name in weight_map.items():
        if tensor not in shards[file_name].tensors:
            raise ValueError(f"{shards[file_name].path}: {tensor} is missing, though {entry.name} lists it")

    # A tensor that the index leaves out is kept: it may be a scale.
    homes = dict(weight_map)
    for file_name, shard in shards.items():
        for tensor in shard.tensors.keys() - weight_map.keys():
            if homes.setdefault(tensor, file_name) != file_name:
                raise ValueError(f"{entry}: {tensor} is in both {homes[tensor]} and {file_name}")
    return [
        dataclasses.replace(
            shard, tensors={name: part for name, part in shard.tensors.items() if homes[name] == file_name}
        )
        for file_name, shard in shards.items()
    ]


def tensors_in_other_shards(file: Path) -> list[str]:
    """Return what the index beside a file lists for the other shards, if it lists this one."""
    index = file.with_name(INDEX_NAME)
    weight_map = read_index(index) if index.is_file() else {}
    if file.name not in weight_map.values():
        return []
    return [tensor for tensor, file_name in weight_map.items() if file_name != file.name]


def _existing_file(path: Path, complaint: str) -> Path:
    if not os.path.exists(path):
        raise FileNotFoundError(errno.ENOENT, complaint, str(path))
    if not path.is_file():  # opening a pipe would hang
        raise ValueError(f"{path} is not a regular file")
    return path
