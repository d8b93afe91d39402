"""Comparisons, logic, and choosing between values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import coordinates
from numtensor.kernels.gpu.array import as_array
from numtensor.ops.arguments import borrowed, of_one_dtype, operand
from numtensor.ops.elementwise import ANYTHING, BITS, BOOL, FLOATS, NUMBERS, Elementwise, binary, unary
from numtensor.ops.string_pairs import equal_pairwise
from numtensor.tensor import dtypes
from numtensor.tensor.op import Op, apply
from numtensor.tensor.storage import Dense, Masked, combined, missing_mask, rearranged, to_array, with_gaps
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

__all__ = [
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "invert",
    "is_finite",
    "is_inf",
    "is_missing",
    "is_nan",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "where",
]


def _test(name: str, numpy: Callable[..., Any], kinds: str, text: Callable[..., Dense] | None = None) -> Elementwise:
    return Elementwise(name, numpy, kinds, result=lambda _: BOOL, text=text)


equal = binary(_test("equal", np.equal, ANYTHING, equal_pairwise), "`x == y`")
not_equal = binary(
    _test("not_equal", np.not_equal, ANYTHING, lambda x, y: _INVERT.evaluate(equal_pairwise(x, y))), "`x != y`"
)
less = binary(_test("less", np.less, NUMBERS), "`x < y`")
less_equal = binary(_test("less_equal", np.less_equal, NUMBERS), "`x <= y`")
greater = binary(_test("greater", np.greater, NUMBERS), "`x > y`")
greater_equal = binary(_test("greater_equal", np.greater_equal, NUMBERS), "`x >= y`")
is_nan = unary(_test("is_nan", np.isnan, FLOATS), "test for NaN")
is_inf = unary(_test("is_inf", np.isinf, FLOATS), "test for either infinity")
is_finite = unary(_test("is_finite", np.isfinite, FLOATS), "test for being neither NaN nor infinite")

_INVERT: Elementwise = Elementwise("invert", np.invert, BITS)
invert = unary(_INVERT, "`~x`, for integers and booleans")
bitwise_and = binary(Elementwise("bitwise_and", np.bitwise_and, BITS), "`x & y`, for integers and booleans")
bitwise_or = binary(Elementwise("bitwise_or", np.bitwise_or, BITS), "`x | y`, for integers and booleans")
bitwise_xor = binary(Elementwise("bitwise_xor", np.bitwise_xor, BITS), "`x ^ y`, for integers and booleans")


def logical_and(x: Any, y: Any, name: str | None = None) -> Any:
    """Elementwise `x and y`, for booleans."""
    return bitwise_and(borrowed(x, dtypes.bool), y)


def logical_or(x: Any, y: Any, name: str | None = None) -> Any:
    """Elementwise `x or y`, for booleans."""
    return bitwise_or(borrowed(x, dtypes.bool), y)


def logical_xor(x: Any, y: Any, name: str | None = None) -> Any:
    """Elementwise `x != y`, for booleans."""
    return bitwise_xor(borrowed(x, dtypes.bool), y)


def logical_not(x: Any, name: str | None = None) -> Any:
    """Elementwise `not x`, for booleans."""
    return invert(borrowed(x, dtypes.bool))


_IS_MISSING = Op("is_missing", missing_mask, lambda x: Abstract(x.shape, BOOL), missing_mask, per_value=True)


def is_missing(x: Any, name: str | None = None) -> Any:
    """Elementwise test for a gap in any dtype: NaN, or a missing integer, boolean or string."""
    return ops.ragged.map_flat_values(lambda flat: apply(_IS_MISSING, operand(flat)), x)


class _Select(Elementwise):
    """Its first operand is a condition, and only the chosen value's gaps count."""

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]], **attributes: Any) -> np.dtype[Any]:
        return super().result_dtype(dtypes[1:])

    def _with_gaps_or_text(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> Dense:
        condition, *choices = inputs
        decided = ~missing_mask(condition)
        chosen = combined(choices, lambda pair: np.where(getattr(condition, "values", condition), *pair))
        if isinstance(chosen, Strings):
            return rearranged(chosen, lambda codes: np.where(decided, codes, -1))
        if isinstance(chosen, Masked):
            return with_gaps(chosen.values, as_array(chosen.valid & decided))
        return with_gaps(chosen, np.broadcast_to(decided, chosen.shape))


_SELECT = _Select(
    "select",
    np.where,
    ANYTHING,
    lambda *_: None,
    lambda g, z, condition, x, y: where(condition, g, 0),
    lambda g, z, condition, x, y: where(condition, 0, g),
)
_NONZERO = Op("nonzero", lambda x: coordinates.nonzero(to_array(x)), lambda x: Abstract((None, len(x.shape)), np.int64))


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`x` where `condition` is true and `y` elsewhere. With neither, the int64 coordinates of the true values."""
    if x is None and y is None:
        return apply(_NONZERO, operand(condition))
    if x is None or y is None:
        raise InvalidArgumentError("where takes both x and y, or neither.")
    if type(condition) is type(x) is type(y) is Tensor:
        return apply(_SELECT, operand(condition, dtypes.bool), x, y)
    return _SELECT(borrowed(condition, dtypes.bool), *of_one_dtype((x, y), borrowed))
