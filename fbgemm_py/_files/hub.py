"""Turning a model's name into a local folder, through huggingface_hub."""

import errno
import re
from pathlib import Path

from .folders import INDEX_NAME, WEIGHTS_NAME, as_path, read_index

# The configuration and tokenizer files of a model, as opposed to its weights in one format or another.
SIDE_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.spm", "*.codes", "LICENSE*")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def model_folder(
    name_or_path: object, argument: str, revision: str | None = None, token: str | bool | None = None
) -> Path:
    """Return a local folder as it is, or download a model's safetensors and side files."""
    path = as_path(name_or_path, argument)
    if path.is_dir():
        return path
    if path.exists():
        raise NotADirectoryError(errno.ENOTDIR, "Expected a model's folder, not a file", str(path))
    if not isinstance(name_or_path, str) or not _HUB_NAME.fullmatch(name_or_path):
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path))

    folder = _download(name_or_path, [*SIDE_FILES, WEIGHTS_NAME], revision, token)
    if (folder / INDEX_NAME).exists() and not (folder / WEIGHTS_NAME).exists():
        shards = sorted(set(read_index(folder / INDEX_NAME).values()))
        folder = _download(name_or_path, shards, revision, token)
    return folder


def _download(name: str, patterns: list[str], revision: str | None, token: str | bool | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, revision=revision, token=token))
    except Exception as error:  # the HTTP client's errors share no base with OSError
        cause = " ".join(str(error).split())
        raise OSError(f"{name} is not a local folder, and downloading it failed: {cause}") from error
