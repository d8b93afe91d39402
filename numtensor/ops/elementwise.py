"""Arithmetic and comparisons, with TensorFlow's dtype rules: operands share one dtype, and nothing is promoted."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.dtypes import BY_NUMPY
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.storage import Array, Dense, Masked, missing_mask, with_gaps
from numtensor.tensor.strings import Strings
from numtensor.tensor.tensor import Tensor, TensorLike

_NUMBERS, _SIGNED, _FLOATS, _ANYTHING = "iuf", "if", "f", "biufO"


def _elementwise(name: str, compute: Callable[..., Array], kinds: str) -> Op:
    def evaluate(*inputs: Dense) -> Dense:
        names = [BY_NUMPY[data.dtype].name for data in inputs]
        if len(set(names)) > 1 or inputs[0].dtype.kind not in kinds:
            raise DTypeError(f"{name} is not defined for {' and '.join(names)}. Convert with nt.cast first.")
        try:
            shape = np.broadcast_shapes(*[data.shape for data in inputs])
        except ValueError:
            shapes = " and ".join(str(data.shape) for data in inputs)
            raise InvalidArgumentError(f"{name} cannot broadcast the shapes {shapes}.") from None
        with np.errstate(all="ignore"):
            result = np.asarray(compute(*map(_filled, inputs)))
        gaps = [missing_mask(data) for data in inputs if not isinstance(data, np.ndarray)]
        return with_gaps(result, np.broadcast_to(~functools.reduce(np.logical_or, gaps), shape)) if gaps else result

    return Op(name, evaluate)


def _filled(data: Dense) -> Array:
    """Gaps become 1, which no op refuses."""
    if isinstance(data, Masked):
        return np.where(data.valid, data.values, data.dtype.type(1))
    return data.to_objects() if isinstance(data, Strings) else data


def _nonzero(divisor: Array) -> Array:
    if divisor.dtype.kind != "f" and not divisor.all():
        raise InvalidArgumentError("Integer division by zero.")
    return divisor


def _divide(x: Array, y: Array) -> Array:
    return np.divide(x, y, dtype=x.dtype if x.dtype.kind == "f" else np.float32 if x.itemsize <= 2 else np.float64)


def _floordiv(x: Array, y: Array) -> Array:
    return np.floor(x / y) if x.dtype.kind == "f" else x // _nonzero(y)


def _pow(x: Array, y: Array) -> Array:
    if y.dtype.kind == "i" and (y < 0).any():
        raise DTypeError("An integer cannot be raised to a negative power. Convert it to a float with nt.cast first.")
    return np.power(x, y)


def _unary(name: str, compute: Callable[..., Array], kinds: str, meaning: str) -> Callable[..., Tensor]:
    op = _elementwise(name, compute, kinds)

    def function(x: Any, name: str | None = None) -> Tensor:
        return apply(op, convert_to_tensor(x))

    return _published(function, op, meaning)


def _binary(name: str, compute: Callable[..., Array], kinds: str, meaning: str) -> Callable[..., Tensor]:
    op = _elementwise(name, compute, kinds)

    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        if isinstance(y, TensorLike) and not isinstance(x, TensorLike):
            x = convert_to_tensor(x, y.dtype)
        x = convert_to_tensor(x)
        return apply(op, x, convert_to_tensor(y, None if isinstance(y, TensorLike) else x.dtype))

    return _published(function, op, meaning)


def _published(function: Callable[..., Tensor], op: Op, meaning: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"Elementwise {meaning}."
    return operator(function)


add = _binary("add", np.add, _NUMBERS, "`x + y`")
subtract = _binary("subtract", np.subtract, _NUMBERS, "`x - y`")
multiply = _binary("multiply", np.multiply, _NUMBERS, "`x * y`")
divide = _binary("divide", _divide, _NUMBERS, "`x / y`; integers give float32 up to 16 bits, and float64 above")
floordiv = _binary("floordiv", _floordiv, _NUMBERS, "`x / y`, rounded down")
floormod = _binary("floormod", lambda x, y: x % _nonzero(y), _NUMBERS, "remainder, with the sign of `y`")
pow = _binary("pow", _pow, _NUMBERS, "`x ** y`")
maximum = _binary("maximum", np.maximum, _NUMBERS, "larger of `x` and `y`")
minimum = _binary("minimum", np.minimum, _NUMBERS, "smaller of `x` and `y`")
equal = _binary("equal", np.equal, _ANYTHING, "`x == y`")
not_equal = _binary("not_equal", np.not_equal, _ANYTHING, "`x != y`")
less = _binary("less", np.less, _NUMBERS, "`x < y`")
less_equal = _binary("less_equal", np.less_equal, _NUMBERS, "`x <= y`")
greater = _binary("greater", np.greater, _NUMBERS, "`x > y`")
greater_equal = _binary("greater_equal", np.greater_equal, _NUMBERS, "`x >= y`")
negative = _unary("negative", np.negative, _SIGNED, "`-x`")
abs = _unary("abs", np.abs, _NUMBERS, "absolute value")
log1p = _unary("log1p", np.log1p, _FLOATS, "`log(1 + x)`")
