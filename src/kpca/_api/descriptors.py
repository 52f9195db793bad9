"""Attributes that exist only in some states of an estimator, and say why not."""

from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar, Self, cast, overload


class Reported[Value]:
    """A fitted attribute that only reports on the model.

    Subclasses of scikit-learn's class often compute such a one for themselves, so it
    may be assigned to. The next fit drops that value.
    """

    names: ClassVar[set[str]] = set()  # These are the names of all such attributes.

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.name = compute, compute.__name__
        self.__doc__ = compute.__doc__
        self.names.add(self.name)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Value: ...
    def __get__(self, instance: Any, owner: type) -> Self | Value:
        if instance is None:
            return self
        if self.name in vars(instance):
            return vars(instance)[self.name]
        instance._check_attribute_exists(self.name)  # noqa: SLF001
        return self.compute(instance)

    def __set__(self, instance: object, value: Value) -> None:
        vars(instance)[self.name] = value


class Fixed[Value](Reported[Value]):
    """A fitted attribute whose assignment would change scikit-learn's `transform`."""

    def __set__(self, instance: object, value: Value) -> None:
        raise AttributeError(
            f"{self.name} cannot be assigned to, because the fitted model would not "
            "follow it. Use truncate for fewer components, change the signs of the "
            "scores themselves, or fit again."
        )


class _StreamingOnly:
    def __init__(self, method: Callable[..., object]) -> None:
        self.method = method

    def __get__(self, instance: Any, owner: type) -> Callable[..., object]:
        if instance is None:
            return self.method
        if instance.method == "exact":
            raise AttributeError(
                f"An exact fit needs all rows at once, so it has no "
                f'{self.method.__name__}. Use method="nystrom" or "fourier".'
            )
        return MethodType(self.method, instance)


def streaming_only[Method: Callable[..., object]](method: Method) -> Method:
    """Hide a method from `hasattr` under the exact method, with the remedy.

    scikit-learn's `available_if` would replace the message with one of its own.
    """
    return cast("Method", _StreamingOnly(method))
