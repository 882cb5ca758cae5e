"""Which tensors of a dense checkpoint the quantize command converts."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from .._files.container import StoredTensor
from .._files.schemes import CONFIG_NAME
from . import _architecture, _selection
from ._unread import Entry, UnreadableTensor


class Plan(NamedTuple):
    """Layers go by the model's names, and also by the file's where transformers renames them."""

    converted: dict[str, str]  # the layer's name for each tensor name
    dense_layers: set[str]


def plan_quantization(folder: Path, tensors: list[StoredTensor], skip: list[str]) -> Plan:
    """Find the weights of `nn.Linear` layers by building the model without its values."""
    transformers = _architecture.import_transformers()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    config = _architecture.read_config(folder)
    model_class = _architecture.saved_class(config) or transformers.AutoModelForCausalLM
    entries = [Entry(tensor.name, tensor) for tensor in tensors]
    model, _ = _architecture.build_model(
        folder, config, model_class, entries, torch.float32, UnreadableTensor
    )

    names = _selection.module_names(model)
    for pattern in skip:
        if not any(_selection.is_skipped(aliases, [pattern]) for aliases in names.values()):
            raise ValueError(f"--skip {pattern!r} matches no module of {type(model).__name__}")
    users: dict[str, list[nn.Module]] = defaultdict(list)
    for module in names:
        for parameter in module.parameters(recurse=False):
            if isinstance(parameter, UnreadableTensor):
                users[parameter.source.key].append(module)

    head = _selection.output_head(model)
    converted = {
        key: names[layer][0]
        for key, (layer, *tied) in users.items()
        if isinstance(layer, nn.Linear)
        and _selection.is_plain_linear(layer)
        and not (tied or layer is head or _selection.is_skipped(names[layer], skip))
    }
    if not converted:
        raise ValueError(
            f"{folder / CONFIG_NAME}: {type(model).__name__} has no nn.Linear layer to quantize "
            "(the head, Conv1D, subclasses with their own forward and skipped layers don't count)"
        )

    layers = set(converted.values())
    dense_layers = {
        name
        for module, aliases in names.items()
        if isinstance(module, nn.Linear) and aliases[0] not in layers
        for name in aliases
    }
    # Other readers go by the file's names, and take what transformers merges (experts) for linear layers.
    for tensor in tensors:
        is_linear = all(isinstance(module, nn.Linear) for module in users[tensor.name])
        if (
            is_linear
            and len(tensor.shape) == 2
            and tensor.name.endswith(".weight")
            and tensor.name not in converted
        ):
            dense_layers.add(tensor.name.removesuffix(".weight"))
    return Plan(converted, dense_layers)
