"""Python's operators on tensors. They call the functions that `numtensor.ops` registers here."""

from collections.abc import Callable
from typing import Any

_REGISTRY: dict[str, Callable[..., Any]] = {}


def operator[Function: Callable[..., Any]](function: Function) -> Function:
    """Register `function`, by its name, as the meaning of an operator or method."""
    _REGISTRY[function.__name__] = function
    return function


def registered(name: str) -> Callable[..., Any]:
    """The function that `numtensor.ops` registered under this name."""
    return _REGISTRY[name]


def _unary(name: str) -> Callable[..., Any]:
    return lambda self: _REGISTRY[name](self)


def _binary(name: str) -> Callable[..., Any]:
    return lambda self, other: _REGISTRY[name](self, other)


def _both_ways(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _binary(name), lambda self, other: _REGISTRY[name](other, self)


class Operators:
    __slots__ = ()
    __array_priority__ = 100  # Makes `array * tensor` a tensor.
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv")
    __mod__, __rmod__ = _both_ways("floormod")
    __pow__, __rpow__ = _both_ways("pow")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("invert")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __getitem__ = _binary("index")

    def __eq__(self, other: object) -> Any:
        return False if other is None else _REGISTRY["equal"](self, other)

    def __ne__(self, other: object) -> Any:
        return True if other is None else _REGISTRY["not_equal"](self, other)
