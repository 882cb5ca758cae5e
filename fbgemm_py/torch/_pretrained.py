"""Loading a transformers model straight into packed layers."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._blocks import Block
from .._dtypes import storage_dtype
from .._files.checkpoint import open_checkpoint
from .._files.conventions import is_bookkeeping, is_weight_scale
from .._files.hub import model_folder
from . import _architecture, _selection
from ._pack_model import Storage, replace_layers
from ._unread import Entry, UnreadTensor

_ACTIVATION_TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_NAMES_IN_MESSAGES = 5


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    dtype: object = None,
    *,
    block: Block | None = None,
    skip: str | Iterable[str] = (),
    head: bool = False,
    model_class: type | None = None,
    activation_dtype: object = None,
    revision: str | None = None,
    token: str | bool | None = None,
) -> Any:
    """Load a transformers model with packed layers, from an fp8 or a dense safetensors checkpoint.

    Tensors are read and packed one at a time, so the dense model is never built.

    Args:
        name_or_path: a model's folder, or its name on the Hugging Face hub.
        dtype: the storage type of dense weights, which otherwise keep the file's type. Weights that
            are fp8 in the file are adopted unchanged.
        block, skip, head: as for `pack_model`.
        model_class: a transformers model or Auto class; `AutoModelForCausalLM` by default.
        activation_dtype: float32 (the default), bfloat16 or float16.
        revision, token: passed to huggingface_hub.

    Raises:
        ValueError: as `load` does, or the checkpoint does not fit the model.
        OSError: a file is missing, or the download failed.
    """
    storage, patterns = Storage(dtype, block).checked(), _selection.glob_patterns(skip)
    activations = _activation_type(activation_dtype)
    model_class = _checked_class(model_class)
    folder = model_folder(name_or_path, "name_or_path", revision, token)

    entries = _entries(folder)
    config = _architecture.read_config(folder)
    model, report = _architecture.build_model(folder, config, model_class, entries, activations)
    _check_report(folder, model, report)
    merged = [entry for entry in entries if entry.widened]
    model = replace_layers(model, storage, patterns, head)
    _read_remaining(model)
    if widened := [entry.key for entry in merged if not entry.adopted]:
        warnings.warn(
            f"{type(model).__name__} merges or splits these fp8 weights, so they are held in {activations}: "
            f"{_listing(widened)}",
            stacklevel=2,
        )

    model.name_or_path = model.config.name_or_path = os.fspath(name_or_path)
    if model.can_generate():
        model.generation_config = _architecture.read_generation_config(folder)
    return model.requires_grad_(False)


def _activation_type(activation_dtype: object) -> torch.dtype:
    try:
        return _ACTIVATION_TYPES[
            "float32" if activation_dtype is None else storage_dtype(activation_dtype).name
        ]
    except (KeyError, TypeError):
        expected = ", ".join(_ACTIVATION_TYPES)
        raise TypeError(f"activation_dtype is {activation_dtype!r}; expected one of {expected}") from None


def _checked_class(model_class: type | None) -> Any:
    transformers = _architecture.import_transformers()
    if model_class is None:
        return transformers.AutoModelForCausalLM
    if isinstance(model_class, type) and (
        issubclass(model_class, transformers.PreTrainedModel) or hasattr(model_class, "from_config")
    ):
        return model_class
    raise TypeError(f"model_class is {model_class!r}; expected a transformers model or Auto class")


def _entries(folder: Path) -> list[Entry]:
    contents, scheme = open_checkpoint(folder)
    entries = [
        Entry(
            key,
            stored,
            flipped=key.endswith(".weight") and key[: -len(".weight")] in scheme.transposed_layers,
        )
        for key, stored in contents.items()
    ]
    for entry in entries:
        if entry.key.endswith(".weight") and entry.tensor.dtype.kind in "iu":
            raise ValueError(f"{entry.tensor}: integer weights are not supported")
    if any(entry.is_fp8 for entry in entries):
        return [entry for entry in entries if not is_bookkeeping(entry.key)]
    return entries


def _check_report(folder: Path, model: nn.Module, report: dict[str, Any]) -> None:
    """transformers only warns of these, and goes on with random or unscaled weights."""
    # Encoders have a pooler that most checkpoints leave out and most callers never read.
    if missing := [key for key in report["missing_keys"] if "pooler" not in key.split(".")]:
        raise ValueError(
            f"{folder} lacks tensors that {type(model).__name__} needs (is model_class right?): "
            + _listing(missing)
        )
    if scales := [key for key in report["unexpected_keys"] if is_weight_scale(key)]:
        raise ValueError(f"{folder} has scales that belong to no fp8 weight: {_listing(scales)}")


def _read_remaining(model: nn.Module) -> None:
    """Turn the placeholders that no packed layer took into dense tensors, keeping their ties."""
    read: dict[torch.Tensor, torch.Tensor] = {}
    for module in model.modules():
        for name, tensor in [*module._parameters.items(), *module._buffers.items()]:
            if isinstance(tensor, UnreadTensor):
                if tensor not in read:
                    values = tensor.compute()
                    read[tensor] = nn.Parameter(values) if isinstance(tensor, nn.Parameter) else values
                setattr(module, name, read[tensor])


def _listing(names: list[str]) -> str:
    more = len(names) - _NAMES_IN_MESSAGES
    return ", ".join(sorted(names)[:_NAMES_IN_MESSAGES]) + (f" and {more} more" if more > 0 else "")
