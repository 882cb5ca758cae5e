"""The layout that `save` writes. docs/formats.md specifies it."""

import dataclasses
import json
from collections.abc import Mapping

import ml_dtypes
import numpy as np

from .._arrays import as_any_array
from .._blocks import Block
from .._dtypes import STORAGE_DTYPES, Array
from .._matrix import PackedMatrix
from .container import DTYPES, NAMELESS_DTYPE, Shard, StoredTensor
from .documents import JsonObject, blaming, expect, parse_object, size, size_pair
from .weights import Contents, StoredWeight, is_fp8, matching_block, stored_scale

FORMAT_VERSION = 1
METADATA_KEY = "fbgemm_py"
_RESERVED_NAME = "__metadata__"


def check_version(description: JsonObject) -> None:
    """Refuse what a later release wrote in a layout that this one does not know."""
    version = size(description.get("format_version"), "format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"format version {version} is newer than {FORMAT_VERSION}, the last that this release reads; "
            "upgrade fbgemm_py"
        )


def encode(tensors: Mapping[str, object]) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the arrays and the metadata that stand for a mapping."""
    arrays: dict[str, Array] = {}
    blocks: dict[str, Block | None] = {}
    for key, value in tensors.items():
        _check_key(key)
        if not isinstance(value, PackedMatrix):
            arrays[key] = _storable(value, f"tensors[{key!r}]")
            continue
        arrays[key] = value._codes_by_output()
        blocks[key] = value.block
        if value.scale is not None and value.block is not None:
            if f"{key}_scale" in tensors:
                raise ValueError(
                    f"the names in tensors collide: '{key}_scale' is needed for the scale of {key!r}"
                )
            arrays[f"{key}_scale"] = stored_scale(value.scale, value.block)
    dtypes = {key: array.dtype.name for key, array in arrays.items() if array.dtype == NAMELESS_DTYPE}
    arrays |= {key: arrays[key].view(np.uint8) for key in dtypes}
    packed = {key: {"block": block} for key, block in blocks.items()}
    description = {"format_version": FORMAT_VERSION, "packed": packed, "dtypes": dtypes}
    return arrays, {METADATA_KEY: json.dumps(description)}


def _check_key(key: object) -> None:
    if not isinstance(key, str):
        raise TypeError(f"tensors has the key {key!r}; expected a str")
    if key == _RESERVED_NAME:
        raise ValueError(f"tensors has the key {key!r}, which collides with safetensors' own use of it")
    with blaming(f"tensors has the key {key!r}"):
        key.encode()


def _storable(value: object, name: str) -> Array:
    array = as_any_array(value, name)
    if not array.dtype.isnative and array.dtype.kind in "iufc":
        array = array.astype(array.dtype.newbyteorder("="))
    elif not array.dtype.isnative and array.dtype.type is ml_dtypes.bfloat16:  # its astype ignores byte order
        array = array.view(np.uint16).byteswap().view(ml_dtypes.bfloat16)
    if array.dtype not in (*DTYPES.values(), NAMELESS_DTYPE):
        raise TypeError(f"{name} has the type {array.dtype}, which a safetensors file can't hold")
    return array


def decode(shard: Shard) -> Contents:
    """Return what a file that `save` wrote holds."""
    with blaming(f"{shard.path}: the {METADATA_KEY} metadata"):
        description = parse_object(shard.metadata[METADATA_KEY])
        check_version(description)
        tensors = dict(shard.tensors)
        for key, dtype_name in expect(description.get("dtypes"), dict, "dtypes").items():
            if dtype_name != NAMELESS_DTYPE.name or _take(tensors, key).dtype != np.uint8:
                raise ValueError(f"{key} can't be read as {dtype_name!r}")
            tensors[key] = dataclasses.replace(shard.tensors[key], dtype=NAMELESS_DTYPE)
        weights: Contents = {}
        for key, settings in expect(description.get("packed"), dict, "packed").items():
            with blaming(key):
                weights[key] = _take_weight(tensors, key, expect(settings, dict, "its entry"))
    return {**weights, **tensors}


def _take(tensors: dict[str, StoredTensor], name: str) -> StoredTensor:
    if name not in tensors:
        raise ValueError(f"the tensor {name} is missing")
    return tensors.pop(name)


def _take_weight(tensors: dict[str, StoredTensor], key: str, settings: JsonObject) -> StoredWeight:
    codes = _take(tensors, key)
    if len(codes.shape) != 2 or codes.dtype not in STORAGE_DTYPES.values():
        raise ValueError(
            f"it is {codes.dtype} of shape {list(codes.shape)}; expected a matrix of a storage type"
        )
    if "block" not in settings:
        raise ValueError("its block is missing")
    block = settings["block"]
    if block is None:
        return StoredWeight(codes)
    if not is_fp8(codes.dtype):
        raise ValueError(f"it has a block, but its type is {codes.dtype}; only fp8 types are scaled")
    if block not in ("tensor", "channel"):
        block = size_pair(block, "block")
    scale = _take(tensors, f"{key}_scale")
    return StoredWeight(codes, scale, matching_block(codes.shape, scale.shape, block))
