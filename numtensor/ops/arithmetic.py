"""Arithmetic and the functions of one real number. As in TensorFlow, operands share a dtype and none is promoted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels.broadcasting import by_kernel
from numtensor.ops.arguments import borrowed, of_one_dtype, operand
from numtensor.ops.elementwise import FLOATS, NUMBERS, SIGNED, Elementwise, binary, unary
from numtensor.ops.fusing import fused
from numtensor.ops.string_pairs import joined_pairwise
from numtensor.tensor.operators import operator
from numtensor.tensor.storage import Array

__all__ = [
    "abs",
    "acos",
    "add",
    "add_n",
    "asin",
    "atan",
    "atan2",
    "ceil",
    "clip_by_value",
    "cos",
    "cosh",
    "divide",
    "divide_no_nan",
    "exp",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "pow",
    "reciprocal",
    "relu",
    "rint",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softplus",
    "sqrt",
    "square",
    "squared_difference",
    "subtract",
    "tan",
    "tanh",
    "truediv",
]


_SHORT_CUTS = (0.5, np.sqrt), (2, np.square), (-1, np.reciprocal)


def _nonzero(divisor: Array) -> Array:
    if divisor.dtype.kind != "f" and (np.count_nonzero(divisor) < divisor.size if divisor.ndim else not divisor):
        raise InvalidArgumentError("Integer division by zero.")
    return divisor


def quotient_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind == "f" else np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else np.divide(x, y, dtype=quotient_dtype(x.dtype))


def _floordiv(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return x // _nonzero(y)
    return np.floor(np.divide(x, y, dtype=np.promote_types(x.dtype, np.float32))).astype(x.dtype, copy=False)


def _pow(x: Array, y: Array) -> Array:
    if y.dtype.kind == "i" and (y < 0).any():
        raise DTypeError("An integer cannot be raised to a negative power. Convert it to a float with nt.cast first.")
    result = np.power(x, y)
    # NumPy takes these short cuts only for a lone exponent, which a batch of one row has and a longer one has not.
    for exponent, short_cut in _SHORT_CUTS if y.ndim and y.dtype.kind == "f" else ():
        if np.count_nonzero(chosen := y == exponent):
            short_cut(x, out=result, where=chosen)
    return result


def _rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x) if x.itemsize > 2 else _rsqrt(x.astype(np.float32)).astype(x.dtype)


def _approximated(name: str, *gradients: Callable[..., Any]) -> Elementwise:
    """A value must not depend on the size of its batch: one that is a learned boundary would change its bucket."""
    return Elementwise(name, by_kernel(name), FLOATS, *gradients)


def _only_where(condition: Any, g: Any) -> Any:
    return ops.where(condition, g, 0)


def _safe(value: Any, g: Any, x: Any) -> Any:
    """A root that is not used, such as that of 0 behind a `where`, must not make the gradient NaN."""
    return ops.where((g == 0) & ~(x > 0), 1, value)


add = binary(
    Elementwise("add", np.add, NUMBERS + "O", lambda g, *_: g, lambda g, *_: g, text=joined_pairwise),
    "`x + y`; strings are joined",
)
subtract = binary(Elementwise("subtract", np.subtract, NUMBERS, lambda g, *_: g, lambda g, *_: -g), "`x - y`")
multiply = binary(
    Elementwise("multiply", np.multiply, NUMBERS, lambda g, z, x, y: g * y, lambda g, z, x, y: g * x), "`x * y`"
)
divide = truediv = binary(
    Elementwise(
        "divide", _divide, NUMBERS, lambda g, z, x, y: g / y, lambda g, z, x, y: -g * z / y, result=quotient_dtype
    ),
    "`x / y`; integers give float32 up to 16 bits, and float64 above",
)
divide_no_nan: Callable[..., Any] = binary(
    Elementwise(
        "divide_no_nan",
        lambda x, y: np.where(y == 0, 0, x / y),
        FLOATS,
        lambda g, z, x, y: divide_no_nan(g, y),
        lambda g, z, x, y: divide_no_nan(-g * z, y),
    ),
    "`x / y`, or 0 where `y` is 0",
)
floordiv = binary(Elementwise("floordiv", _floordiv, NUMBERS), "`x / y`, rounded down")
floormod = mod = binary(
    Elementwise("floormod", lambda x, y: x % _nonzero(y), NUMBERS, lambda g, *_: g, lambda g, z, x, y: -g * (x // y)),
    "remainder, with the sign of `y`",
)
maximum = binary(
    Elementwise(
        "maximum",
        np.maximum,
        NUMBERS,
        lambda g, z, x, y: _only_where(x >= y, g),
        lambda g, z, x, y: _only_where(x < y, g),
    ),
    "larger of `x` and `y`",
)
minimum = binary(
    Elementwise(
        "minimum",
        np.minimum,
        NUMBERS,
        lambda g, z, x, y: _only_where(x <= y, g),
        lambda g, z, x, y: _only_where(x > y, g),
    ),
    "smaller of `x` and `y`",
)
_atan2 = binary(
    _approximated(
        "atan2",
        lambda g, z, y, x: g * x / (x * x + y * y),
        lambda g, z, y, x: -g * y / (x * x + y * y),
    ),
    "angle",
)

negative = unary(Elementwise("negative", np.negative, SIGNED, lambda g, y, x: -g), "`-x`")
abs = unary(Elementwise("abs", np.abs, NUMBERS, lambda g, y, x: g * sign(x)), "absolute value")
sign: Callable[..., Any] = unary(Elementwise("sign", np.sign, NUMBERS, lambda g, y, x: ops.zeros_like(x)), "-1, 0 or 1")
square = unary(Elementwise("square", np.square, NUMBERS, lambda g, y, x: 2 * g * x), "`x * x`")
sqrt = unary(Elementwise("sqrt", np.sqrt, FLOATS, lambda g, y, x: g / (2 * _safe(y, g, x))), "square root")
rsqrt = unary(
    Elementwise("rsqrt", _rsqrt, FLOATS, lambda g, y, x: -g * _safe(y, g, x) / (2 * _safe(x, g, x))), "`1 / sqrt(x)`"
)
floor = unary(Elementwise("floor", np.floor, FLOATS), "largest whole number that is not above `x`")
ceil = unary(Elementwise("ceil", np.ceil, FLOATS), "smallest whole number that is not below `x`")
rint = unary(Elementwise("rint", np.rint, FLOATS), "nearest whole number, with ties to even")
sigmoid = unary(_approximated("sigmoid", lambda g, y, x: g * y * (1 - y)), "`1 / (1 + exp(-x))`")
exp = unary(_approximated("exp", lambda g, y, x: g * y), "`e ** x`")
expm1 = unary(_approximated("expm1", lambda g, y, x: g * exp(x)), "`exp(x) - 1`")
log = unary(_approximated("log", lambda g, y, x: g / x), "natural logarithm")
log1p = unary(_approximated("log1p", lambda g, y, x: g / (1 + x)), "`log(1 + x)`")
tanh = unary(_approximated("tanh", lambda g, y, x: g * (1 - y * y)), "hyperbolic tangent")
sin = unary(_approximated("sin", lambda g, y, x: g * cos(x)), "sine")
cos: Callable[..., Any] = unary(_approximated("cos", lambda g, y, x: -g * sin(x)), "cosine")
tan = unary(_approximated("tan", lambda g, y, x: g * (1 + y * y)), "tangent")
asin = unary(_approximated("asin", lambda g, y, x: g * rsqrt(1 - x * x)), "arcsine")
acos = unary(_approximated("acos", lambda g, y, x: -g * rsqrt(1 - x * x)), "arccosine")
atan = unary(_approximated("atan", lambda g, y, x: g / (1 + x * x)), "arctangent")
sinh = unary(_approximated("sinh", lambda g, y, x: g * cosh(x)), "hyperbolic sine")
cosh: Callable[..., Any] = unary(_approximated("cosh", lambda g, y, x: g * sinh(x)), "hyperbolic cosine")

_POW = Elementwise(
    "pow",
    _pow,
    NUMBERS,
    lambda g, z, x, y: g * y * x ** ops.where(y == 0, y, y - 1),
    lambda g, z, x, y: g * z * log(ops.where(x > 0, x, 1)),
    vectorised=False,
)
_CLIP = Elementwise(
    "clip_by_value",
    lambda x, low, high: np.maximum(np.minimum(x, high), low),
    NUMBERS,
    lambda g, z, x, low, high: _only_where((x >= low) & (x <= high), g),
    lambda g, z, x, low, high: _only_where(minimum(x, high) < low, g),
    lambda g, z, x, low, high: _only_where((x > high) & (high >= low), g),
)


@operator
def pow(x: Any, y: Any, name: str | None = None) -> Any:
    """Elementwise `x ** y`."""
    base, exponent = of_one_dtype((x, y), borrowed)
    return square(base) if type(y) in (int, float) and y == 2 else _POW(base, exponent)


def atan2(y: Any, x: Any, name: str | None = None) -> Any:
    """Elementwise angle of the point `(x, y)`."""
    return _atan2(y, x)


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """Raise values below the minimum to it, and lower those above the maximum."""
    return _CLIP(*of_one_dtype((borrowed(t), clip_value_min, clip_value_max), borrowed))


def round(x: Any, name: str | None = None) -> Any:
    """Elementwise nearest whole number, with ties to even. Integers stay as they are."""
    tensor = x if isinstance(x, ops.ragged.RaggedTensor) else ops.arguments.operand(x)
    return tensor if tensor.dtype.is_integer else rint(tensor)


def reciprocal(x: Any, name: str | None = None) -> Any:
    """Elementwise `1 / x`."""
    return divide(1, borrowed(x))


@fused
def squared_difference(x: Any, y: Any, name: str | None = None) -> Any:
    """Elementwise `(x - y) ** 2`."""
    return square(subtract(x, y))


def relu(features: Any, name: str | None = None) -> Any:
    """Elementwise `max(x, 0)`."""
    x = borrowed(features)
    return maximum(operand(0, x.dtype), x)


@fused
def softplus(features: Any, name: str | None = None) -> Any:
    """Elementwise `log(1 + exp(x))`, without overflow."""
    x = borrowed(features)
    return maximum(x, 0) + log1p(exp(ops.where(x >= 0, -x, x)))


def add_n(inputs: Sequence[Any], name: str | None = None) -> Any:
    """The elementwise sum of a list of tensors of one shape."""
    tensors = of_one_dtype(list(inputs))
    if len({tensor._data.shape for tensor in tensors}) > 1 and not all(
        tensor.shape.is_compatible_with(tensors[0].shape) for tensor in tensors
    ):
        raise InvalidArgumentError(f"add_n needs equal shapes; got {', '.join(str(t.shape) for t in tensors)}.")
    return _added(*tensors)


@fused
def _added(*tensors: Any) -> Any:
    return functools.reduce(add, tensors)
