"""Replacing the layers of a model."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from .._arrays import as_array
from .._blocks import Block
from .._files import compressed_tensors
from .._files.container import NAMELESS_DTYPE
from .._files.documents import blaming
from .._matrix import PackedMatrix
from .._pack import pack
from . import _selection
from ._layers import PackedEmbedding, PackedLinear, packed_replacement, value_dtype
from ._unread import UnreadTensor
from ._weight import SharedWeight

_Model = TypeVar("_Model", bound=nn.Module)

# torch's fused encoder needs dense weights. These attributes turn it off, in compiled code too.
_FUSED_PATH_SWITCHES = {
    nn.TransformerEncoder: "use_nested_tensor",
    nn.TransformerEncoderLayer: "activation_relu_or_gelu",
}


class Storage(NamedTuple):
    """The arguments of `pack`."""

    dtype: object = None
    block: Block | None = None

    def checked(self) -> "Storage":
        """Raise what `pack` would, before any work is done."""
        pack(np.zeros((1, 1), np.float32), self.dtype, block=self.block)
        return self


def pack_model(
    model: _Model,
    dtype: object = None,
    *,
    block: Block | None = None,
    skip: str | Iterable[str] = (),
    head: bool = False,
) -> _Model:
    """Replace the `nn.Linear` and transformers' `Conv1D` layers of a model in place, and return it.

    Args:
        model: any module on the CPU. If packing fails, it is unchanged.
        dtype: the storage type, as for `pack`; by default each weight keeps its own.
        block: the weights that share a scale, inputs by outputs, as for `pack`.
        skip: glob patterns of the names of modules to leave alone, with all that they contain.
        head: whether the layer that `get_output_embeddings()` returns takes `dtype` and `block` too.
            Otherwise it is packed in its own type. An embedding that is tied to it shares its matrix.

    A layer with its own `forward` or a computed weight is left alone, and a warning names it.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; expected an nn.Module")
    return replace_layers(model, Storage(dtype, block).checked(), _selection.glob_patterns(skip), head)


def replace_layers(model: _Model, storage: Storage, skip: list[str], head: bool) -> _Model:
    """`pack_model`, for checked arguments. Weights may still be in their files."""
    names = _selection.module_names(model)
    chosen = [module for module in names if not _selection.is_skipped(names[module], skip)]
    head_layer = _selection.output_head(model)

    weights: dict[tuple[int, bool], SharedWeight] = {}  # by the dense weight's identity and orientation
    replacements: dict[nn.Module, nn.Module] = {}
    # The head goes first, so that it decides the type of whatever is tied to it.
    linears = sorted(filter(_selection.is_plain_linear, chosen), key=lambda layer: layer is not head_layer)
    for layer in [*linears, *filter(_selection.is_plain_embedding, chosen)]:
        weight, is_embedding = layer.get_parameter("weight"), isinstance(layer, nn.Embedding)
        key = id(weight), _selection.is_conv1d(layer)
        if key not in weights:
            if is_embedding and not (isinstance(weight, UnreadTensor) and weight.is_stored_narrower()):
                continue
            keeps_type = is_embedding or (layer is head_layer and not head)
            with blaming(names[layer][0] or "model"):
                packed = _pack_weight(weight, Storage() if keeps_type else storage, transposed=key[1])
            weights[key] = SharedWeight(packed, value_dtype(weight))
        replacements[layer] = packed_replacement(layer, weights[key])

    _warn_of_dense_layers([names[module][0] for module in chosen if _stays_dense(module)])
    if model in replacements:
        return replacements[model]  # type: ignore[return-value]
    for layer, replacement in replacements.items():
        for name in names[layer]:
            parent, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(parent), attribute, replacement)
    _turn_off_fused_paths(model)
    _adapt_transformers_models(model)
    return model


def _pack_weight(weight: torch.Tensor, storage: Storage, *, transposed: bool) -> PackedMatrix:
    if isinstance(weight, UnreadTensor):
        adopted = weight.adopt_fp8(transposed=transposed)
        if adopted is not None:
            return adopted
        values = weight.read_stored()
    else:
        values = as_array(weight, "weight")
    return pack(values if transposed else values.T, storage.dtype, block=storage.block)


def _stays_dense(module: nn.Module) -> bool:
    return _selection.linear_base(module) is not None and not _selection.is_plain_linear(module)


def _warn_of_dense_layers(names: list[str]) -> None:
    if names:
        warnings.warn(
            "these layers have their own forward or a computed weight, and were left dense "
            f"(list them in `skip` to silence this): {', '.join(names)}",
            stacklevel=4,
        )


def _turn_off_fused_paths(model: nn.Module) -> None:
    for module in model.modules():
        for kind, switch in _FUSED_PATH_SWITCHES.items():
            if isinstance(module, kind) and any(isinstance(part, PackedLinear) for part in module.modules()):
                setattr(module, switch, False)


def _adapt_transformers_models(model: nn.Module) -> None:
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    if not isinstance(model, base):
        for child in model.children():
            _adapt_transformers_models(child)
        return
    for layer in model.modules():
        if isinstance(layer, PackedLinear | PackedEmbedding):
            layer._list_weight_among_buffers()
    _describe_for_saving(model)


def _describe_for_saving(model: Any) -> None:
    """Put what a state dict leaves unsaid, such as blocks, into the model's configuration."""
    modules = dict(model.named_modules(remove_duplicate=False))
    layers = {
        name: layer for name, layer in modules.items() if isinstance(layer, PackedLinear | PackedEmbedding)
    }
    blocks = {name: layer.packed.block for name, layer in layers.items() if layer.packed.block is not None}
    byte_layers = [name for name, layer in layers.items() if layer.packed.dtype == NAMELESS_DTYPE]
    conv1d_layers = [name for name, layer in layers.items() if getattr(layer, "_replaces_conv1d", False)]
    if not (blocks or byte_layers or conv1d_layers):
        return
    linears = {name for name, layer in modules.items() if isinstance(layer, nn.Linear | PackedLinear)}
    description = compressed_tensors.describe(blocks, linears - blocks.keys())
    has_other_types = any(
        layers[name].packed.dtype.name != compressed_tensors.STANDARD_DTYPE for name in blocks
    )
    has_scaled_embedding = not linears.issuperset(blocks)
    if byte_layers or conv1d_layers or has_other_types or has_scaled_embedding:
        compressed_tensors.make_private(description, byte_layers, conv1d_layers)
    model.config.quantization_config = description
    # Otherwise save_pretrained would rename, split or permute codes back into their original file's layout.
    model._weight_conversions = []
