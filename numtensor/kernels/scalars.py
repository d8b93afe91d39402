"""What each elementwise op does to one value, for any device.

An op's function has its name, or for one family of dtypes its name and `_float` or `_integer`. The caller converts the
result to the op's dtype. Where `refuses_` and the name is true of the arguments, the op raises.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, float64, int32, uint16, uint32, uint64

from numtensor.kernels.compiling import scalar

Number = Any


def _rules(**functions: Any) -> dict[str, Any]:
    return {name: scalar(function) for name, function in functions.items()}


# CUDA lacks these ufuncs, and Python's own functions raise where they give NaN. `gpu/portable.py` has its forms.


@scalar
def floor(x: Number) -> Number:
    return np.floor(x)


@scalar
def ceil(x: Number) -> Number:
    return np.ceil(x)


@scalar
def rint(x: Number) -> Number:
    return np.rint(x)


@scalar
def trunc(x: Number) -> Number:
    return np.trunc(x)


@scalar
def sqrt(x: Number) -> Number:
    return np.sqrt(x)


@scalar
def product(x: Number, y: Number) -> Number:
    """Rounded by itself. CUDA would fuse a plain product with the next sum, and so get other bits."""
    return x * y


ROUNDINGS = floor, ceil, rint, trunc


@scalar
def _narrow_floordiv(x: Number, y: Number) -> Number:
    """Float division is exact enough up to 32 bits, and unlike integer division it is vectorised."""
    return np.int64(floor(float64(x) / float64(y if y else 1)))


@scalar
def _negated(x: Number) -> Number:
    return np.int64(uint64(0) - uint64(x))


@scalar
def _power(x: Number, y: Number) -> Number:
    """By squaring, in integers that wrap. Numba would go through floats for a large exponent."""
    result, factor, rest = uint64(1), uint64(x), uint64(y)
    while rest:
        result *= factor if rest & uint64(1) else uint64(1)
        factor, rest = factor * factor, rest >> uint64(1)
    return result


@scalar
def _larger(x: Number, y: Number) -> Number:
    return x if (x > y) | (x != x) else y


@scalar
def _smaller(x: Number, y: Number) -> Number:
    return x if (x < y) | (x != x) else y


RULES = _rules(
    add=lambda x, y: x + y,
    subtract=lambda x, y: x - y,
    multiply=lambda x, y: x * y,
    multiply_float=lambda x, y: product(x, y),
    square_float=lambda x: product(x, x),
    # LLVM assumes that signed sums and products never wrap. Narrower integers are computed in 64 bits, and so cannot.
    add_int64=lambda x, y: uint64(x) + uint64(y),
    subtract_int64=lambda x, y: uint64(x) - uint64(y),
    multiply_int64=lambda x, y: uint64(x) * uint64(y),
    square_int64=lambda x: uint64(x) * uint64(x),
    negative_int64=lambda x: _negated(x),
    abs_int64=lambda x: _negated(x) if x < 0 else x,
    divide=lambda x, y: x / y,
    divide_no_nan=lambda x, y: x / y if y != 0 else type(x)(0),
    floordiv_float=lambda x, y: floor(x / y),
    floordiv_integer=lambda x, y: x // y,
    floordiv_int64=lambda x, y: _negated(x) if y == -1 else x // y,  # Numba would give 0 where NumPy wraps.
    floordiv_int32=lambda x, y: _narrow_floordiv(x, y),
    floormod=lambda x, y: x % y,
    floormod_int32=lambda x, y: x - y * _narrow_floordiv(x, y),
    refuses_floordiv_integer=lambda x, y: y == 0,
    refuses_floormod_integer=lambda x, y: y == 0,
    pow=lambda x, y: x**y,
    pow_integer=lambda x, y: _power(x, y),
    refuses_pow_integer=lambda x, y: y < 0,
    maximum=lambda x, y: _larger(x, y),
    minimum=lambda x, y: _smaller(x, y),
    clip_by_value=lambda x, low, high: _larger(_smaller(x, high), low),
    select=lambda condition, x, y: x if condition else y,
    equal=lambda x, y: x == y,
    not_equal=lambda x, y: x != y,
    less=lambda x, y: x < y,
    less_equal=lambda x, y: x <= y,
    greater=lambda x, y: x > y,
    greater_equal=lambda x, y: x >= y,
    bitwise_and=lambda x, y: x & y,
    bitwise_or=lambda x, y: x | y,
    bitwise_xor=lambda x, y: x ^ y,
    invert=lambda x: ~x,
    negative=lambda x: -x,
    abs=lambda x: abs(x),
    sign=lambda x: type(x)(1) if x > 0 else type(x)(-1) if x < 0 else x,
    square=lambda x: x * x,
    sqrt=lambda x: sqrt(x),
    rsqrt=lambda x: type(x)(1) / sqrt(x),
    floor=lambda x: floor(x),
    ceil=lambda x: ceil(x),
    rint=lambda x: rint(x),
    trunc=lambda x: trunc(x),
    is_nan=lambda x: x != x,
    is_inf=lambda x: abs(x) == math.inf,
    is_finite=lambda x: abs(x) < math.inf,
    sin=lambda x: np.sin(x),
    cos=lambda x: np.cos(x),
    tan=lambda x: np.tan(x),
    cast=lambda x: x,
)


@scalar
def is_outside(x: Number, low: float, beyond: float) -> bool:
    """Whether a float has no value in an integer range. Both ends are powers of two or 0, so every float holds them."""
    return not ((trunc(x) >= type(x)(low)) & (x < type(x)(beyond)))


@scalar
def from_half(bits: Number) -> Number:
    """The float32 for the bits of a float16, which Numba lacks on the CPU."""
    moved = uint32((uint32(bits) & 0x7FFF) << 13)
    size = uint32(moved | 0x7F800000).view(float32) if moved >= 0x0F800000 else moved.view(float32) * float32(2.0**112)
    return -size if bits & 0x8000 else size


@scalar
def to_half(x: Number) -> Number:
    """The bits of the float16 nearest to a float32."""
    size = abs(x)
    bits = float32(size).view(int32)
    # Adding a half shifts a denormal's bits to the bottom, and rounds them.
    tiny = int32(float32(size + float32(0.5)).view(int32) - 0x3F000000)
    normal = int32(int32(bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13)
    half = int32(0x7E00) if x != x else int32(0x7C00) if size >= 65520 else tiny if size < 2.0**-14 else normal
    return uint16(half | ((float32(x).view(int32) >> 16) & 0x8000))
