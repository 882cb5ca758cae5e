"""A read-only tensor without storage, whose values are made when an operation needs them."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

# These reach for memory without going through the dispatcher.
_READERS = {
    torch.Tensor.numpy,
    torch.Tensor.tolist,
    torch.Tensor.__array__,
    torch.Tensor.__dlpack__,
    torch.Tensor.__reduce_ex__,
    torch.Tensor.__repr__,
    torch.Tensor.__format__,
}
_WRITERS = {torch.Tensor.__setitem__, torch.Tensor.data.__set__}  # type: ignore[attr-defined]
_ALIASES = (torch.ops.aten.detach.default, torch.ops.aten.alias.default)


class LazyTensor(torch.Tensor):
    """Shape, type and device are free to read. Subclasses say where the values come from."""

    source: Any

    @staticmethod
    def __new__(cls: type[Self], source: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Self:
        with torch.inference_mode(False):  # so that it can be used in either mode
            tensor = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=torch.device("cpu"))
        tensor.source = source
        return tensor

    def __init__(self, source: Any, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        pass

    def compute(self) -> torch.Tensor:
        """Return the values in a new contiguous tensor."""
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.compute()

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in _WRITERS and isinstance(args[0], LazyTensor):
            raise _read_only()
        if func in _READERS or func in _WRITERS:
            args = _computed(args)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func in _ALIASES:
            return cls(args[0].source, args[0].shape, args[0].dtype)
        for position, argument in enumerate(func._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                written = args[position] if position < len(args) else kwargs.get(argument.name)
                if any(isinstance(tensor, LazyTensor) for tensor in tree_leaves(written)):
                    raise _read_only()
        return func(*_computed(args), **_computed(kwargs))


def _computed(arguments: Any) -> Any:
    with torch.inference_mode(False):  # a view of an ordinary tensor must be an ordinary tensor
        return tree_map_only(LazyTensor, lambda tensor: tensor.compute(), arguments)


def _read_only() -> RuntimeError:
    return RuntimeError(
        "a packed weight can't be changed in place; assign to `weight`, or use load_state_dict"
    )
