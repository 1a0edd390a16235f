"""Attributes that are set once, because kernels, caches or checkpoints are built on them."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

Value = TypeVar("Value")


class FixedError(AttributeError, ValueError):
    """An assignment that could not take effect."""


class Fixed(Generic[Value]):
    """With no `__get__`, the value is read straight from the instance's dict."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: Value) -> None:
        if self._name in vars(instance):
            self.__delete__(instance)
        vars(instance)[self._name] = value

    def __delete__(self, instance: object) -> None:
        kind = type(instance).__name__
        raise FixedError(f"{self._name} is fixed when the {kind} is made: make another {kind}")

    if TYPE_CHECKING:

        def __get__(self, instance: Any, owner: Any = None) -> Value: ...
