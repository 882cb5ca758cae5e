"""What makes the bridge's shortcut look like the Python function that it stands in for."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any


class StandIn:
    """Calls, binds, pickles and prints as `__wrapped__` does, and has its attributes."""

    __wrapped__: Callable[..., Any]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType  # `inspect` and `mock` ask with `isinstance`

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __reduce__(self) -> str:
        return self.__wrapped__.__qualname__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
