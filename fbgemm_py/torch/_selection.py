"""Which modules of a model are layers that can be packed."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn


def linear_base(module: nn.Module) -> type[nn.Module] | None:
    """Return `nn.Linear` or transformers' `Conv1D`, if `module` is one."""
    # A model can't hold a Conv1D unless transformers is imported already.
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    return next((base for base in (nn.Linear, conv1d) if isinstance(module, base)), None)


def is_conv1d(module: nn.Module) -> bool:
    """Whether `module` is a linear layer that holds its weight as `[in, out]`."""
    return linear_base(module) not in (None, nn.Linear)


def is_plain_linear(module: nn.Module) -> bool:
    """Whether `module` computes just `x @ weight + bias`, from a weight that it stores."""
    base = linear_base(module)
    return base is not None and type(module).forward is base.forward and _is_unaltered(module)


def is_plain_embedding(module: nn.Module) -> bool:
    """Whether `module` is an embedding that only reads its weight."""
    return isinstance(module, nn.Embedding) and module.max_norm is None and _is_unaltered(module)


def _is_unaltered(module: nn.Module) -> bool:
    """Pruning and parametrizations compute the weight or the bias; offloading replaces `forward`."""
    stored = module._parameters
    computes_bias = "bias" not in stored and hasattr(module, "bias")
    return stored.get("weight") is not None and not computes_bias and "forward" not in vars(module)


def module_names(model: nn.Module) -> dict[nn.Module, list[str]]:
    """Return every module with all the names under which the model holds it."""
    names = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        names[module].append(name)
    return dict(names)


def output_head(model: nn.Module) -> nn.Module | None:
    """Return the layer that gives a language model's logits, if it has one."""
    getter = getattr(model, "get_output_embeddings", None)
    return getter() if getter else None


def glob_patterns(skip: str | Iterable[str]) -> list[str]:
    """Check the `skip` argument. A lone string is one pattern."""
    patterns = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"skip is {skip!r}; expected glob patterns of module names, as strings")
    return patterns


def is_skipped(names: Iterable[str], patterns: list[str]) -> bool:
    """Whether a pattern matches one of a module's names, or a module that contains it."""
    return any(
        fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        for name in names
        for pattern in patterns
    )
