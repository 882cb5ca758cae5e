"""JSON from files that may be damaged: every fault becomes a ValueError that names its place."""

import contextlib
import json
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

JsonObject = dict[str, Any]
_Value = TypeVar("_Value")

_KIND_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
_LFS_POINTER_START = b"version https://git-lfs"


@contextlib.contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put `place` in front of the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def reject_lfs_pointer(start: bytes) -> None:
    """Raise if a file that begins with `start` only stands in for the real one."""
    if start.startswith(_LFS_POINTER_START):
        raise ValueError("this is a Git LFS pointer, not the file itself; run `git lfs pull`")


def parse_object(text: str | bytes) -> JsonObject:
    """Parse a JSON object. Bytes may be UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from None
    return expect(document, dict, "the JSON")


def read_object(path: Path) -> JsonObject:
    """Read a file that holds a JSON object."""
    text = path.read_bytes()
    with blaming(path):
        reject_lfs_pointer(text)
        return parse_object(text)


def expect(value: object, kind: type[_Value], name: str) -> _Value:
    """Return `value` if it is of this JSON kind."""
    if type(value) is not kind:  # isinstance would take true for an integer
        raise ValueError(f"{name} is {reprlib.repr(value)}; expected {_KIND_NAMES[kind]}")
    return value


def field(parent: JsonObject, name: str, kind: type[_Value]) -> _Value:
    """Return an optional field, or its kind's empty value if it is absent or null."""
    value = parent.get(name)
    return kind() if value is None else expect(value, kind, name)


def strings(parent: JsonObject, name: str) -> list[str]:
    """Return an optional list of strings."""
    return [expect(item, str, f"an entry of {name}") for item in field(parent, name, list)]


def size(value: object, name: str) -> int:
    """Return `value` if it is a positive 64-bit integer."""
    if type(value) is not int or not 0 < value < 2**63:
        raise ValueError(f"{name} is {reprlib.repr(value)}; expected a positive integer")
    return value


def size_pair(value: object, name: str) -> tuple[int, int]:
    """Return `value` if it is a list of two positive integers."""
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError(f"{name} is {reprlib.repr(value)}; expected two positive integers")
    return size(value[0], f"{name}[0]"), size(value[1], f"{name}[1]")
