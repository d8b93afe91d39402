"""Exponentials, logarithms and angles without branches or library calls, so that LLVM can vectorise a loop around them.

Each reduces its argument to a small range and sums a Taylor series there. All are within 4 ulp.
"""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from numtensor.kernels.codes import PERIODIC, WIDEST_ANGLE
from numtensor.kernels.compiling import approximation, scalar
from numtensor.kernels.scalars import sqrt

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
_WIDE_ROUNDER = 1.5 * 2**52


def _in_parts(number: Fraction, count: int) -> tuple[float, ...]:
    """Floats that add up to it. All but the last have so few digits that their products with 20 bits are exact."""
    if count == 1:
        return (float(number),)
    scale = 2 ** (33 - math.frexp(number)[1])
    head = Fraction(round(number * scale), scale)
    return float(head), *_in_parts(number - head, count - 1)


@approximation
def polynomial(x: Any, coefficients: tuple[Any, ...]) -> Any:
    """Highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _functions(
    real: Any, integer: Any, exp_degree: int, log_terms: int, angle_terms: int, arc_terms: int
) -> dict[str, Any]:
    info = np.finfo(real)
    digits, bias, smallest = info.nmant, info.maxexp - 1, info.smallest_normal
    zero, quarter, one_half, one, two, infinity, nan = map(real, (0, 0.25, 0.5, 1, 2, math.inf, math.nan))
    pi, tan_of_eighth = real(math.pi), real(math.tan(math.pi / 8))
    pi_low = real(math.pi - float(pi) + math.sin(math.pi))  # The sine is what `math.pi` lacks.
    # The high part has few digits, so its product with any exponent is exact.
    ln2_high = real(math.floor(math.log(2) * 2 ** (digits // 2)) / 2 ** (digits // 2))
    ln2_low, per_ln2 = real(Decimal(2).ln() - Decimal(float(ln2_high))), real(1 / math.log(2))
    rounder = real(1.5 * 2**digits)  # Adding it leaves the nearest integer in the low bits.
    rounder_bits, root_half_bits = rounder.view(integer), real(math.sqrt(0.5)).view(integer)
    overflow, underflow, flat = real((bias + 3) * math.log(2)), real(-(bias + digits + 2) * math.log(2)), real(40)
    denormal_scale = real(2**digits)
    exp_series = tuple(real(1 / math.factorial(power)) for power in range(exp_degree, 1, -1))
    log_series = tuple(real(2 / (2 * term + 1)) for term in range(log_terms, 0, -1))
    sinh_series = tuple(real(1 / math.factorial(2 * term + 1)) for term in range(log_terms, 0, -1))
    angle_series = tuple(real((-1) ** term / (2 * term + 1)) for term in range(angle_terms, 0, -1))
    arc_series = tuple(real(math.comb(2 * term, term) / 4**term / (2 * term + 1)) for term in range(arc_terms, 0, -1))
    size = np.dtype(real).itemsize
    sine_series = tuple(real((-1) ** term / math.factorial(2 * term + 1)) for term in range(size, 0, -1))
    cosine_series = tuple(real((-1) ** term / math.factorial(2 * term)) for term in range(size, 0, -1))
    right_angle = _in_parts(_PI / 2, size // 2)

    @approximation
    def power_of_two(exponent: Any) -> Any:
        return integer((exponent + bias) << digits).view(real)

    @approximation
    def reduced(x: Any, lowest: Any) -> Any:
        """`a`, `b` and `p` such that `exp(x)` is `(1 + p) * 2**(a + b)`. One power of two could not reach the ends."""
        x = overflow if x > overflow else lowest if x < lowest else x
        rounded = real(x * per_ln2 + rounder)
        exponent, steps = integer(rounded.view(integer) - rounder_bits), rounded - rounder
        rest = (x - steps * ln2_high) - steps * ln2_low
        half = integer(exponent >> 1)
        return half, integer(exponent - half), rest + rest * rest * polynomial(rest, exp_series)

    @approximation
    def exp(x: Any) -> Any:
        a, b, p = reduced(x, underflow)
        return (one + p) * power_of_two(a) * power_of_two(b)

    @approximation
    def expm1(x: Any) -> Any:
        a, b, p = reduced(x, -flat)
        return (power_of_two(a) * p + (power_of_two(a) - power_of_two(-b))) * power_of_two(b) if x != zero else x

    @approximation
    def tanh(x: Any) -> Any:
        doubled = two * abs(x)
        grown = expm1(flat if doubled > flat else doubled)
        return math.copysign(grown / (grown + two), x)

    @approximation
    def sigmoid(x: Any) -> Any:
        small = exp(-abs(x))
        return (one if x >= zero else small) / (one + small)

    @approximation
    def half_exp(x: Any) -> Any:
        """It is finite a little further than `exp`."""
        a, b, p = reduced(x, zero)
        return (one + p) * power_of_two(a) * power_of_two(b - 1)

    @approximation
    def cosh(x: Any) -> Any:
        half = half_exp(abs(x))
        return half + quarter / half

    @approximation
    def sinh(x: Any) -> Any:
        size = abs(x)
        half, near = half_exp(size), size + size * size * size * polynomial(size * size, sinh_series)
        return math.copysign(near if size < one else half - quarter / half, x)

    @approximation
    def atan2(y: Any, x: Any) -> Any:
        """The nearest multiple of pi / 4, and a series for the rest."""
        rise, run = abs(y), abs(x)
        steep, backward = rise > run, math.copysign(one, x) < zero
        slope = (run if steep else rise) / (rise if steep else run)
        slope = (one if rise > zero else zero) if rise == run else slope
        diagonal = slope > tan_of_eighth
        rest = (slope - one) / (slope + one) if diagonal else slope
        turn = quarter if diagonal else two * quarter if steep else zero
        turn, rest = one - turn if backward else turn, -rest if steep != backward else rest
        tail = rest * rest * rest * polynomial(rest * rest, angle_series) + turn * pi_low
        return math.copysign(turn * pi + (rest + tail), y)

    @approximation
    def atan(x: Any) -> Any:
        return atan2(x, one)

    @approximation
    def small_arc(x: Any) -> Any:
        """The arcsine of `abs(x)` up to a half. Beyond that, half of what it lacks of a right angle."""
        size = abs(x)
        square = size * size if size <= one_half else one_half - one_half * size
        sine = size if size <= one_half else sqrt(square)
        return sine + sine * square * polynomial(square, arc_series)

    @approximation
    def asin(x: Any) -> Any:
        arc = small_arc(x)
        return math.copysign(arc if abs(x) <= one_half else one_half * pi - (two * arc - one_half * pi_low), x)

    @approximation
    def acos(x: Any) -> Any:
        arc = math.copysign(small_arc(x), x)
        turn = one_half if abs(x) <= one_half else one if x < zero else zero
        return turn * pi + ((-arc if abs(x) <= one_half else two * arc) + turn * pi_low)

    @approximation
    def turned(x: Any) -> Any:
        """The nearest number of right angles, and the sine and the cosine of the rest."""
        wide = np.float64(x)
        rounded = np.float64(wide * (2 / math.pi) + _WIDE_ROUNDER)
        for part in right_angle:
            wide -= (rounded - _WIDE_ROUNDER) * part
        rest = real(wide)
        square = rest * rest
        sine = rest + rest * square * polynomial(square, sine_series)
        return integer(rounded.view(np.int64)), sine, one + square * polynomial(square, cosine_series)

    @approximation
    def sin(x: Any) -> Any:
        turns, sine, cosine = turned(x)
        value = cosine if turns & 1 else sine
        return x if x == zero else -value if turns & 2 else value

    @approximation
    def cos(x: Any) -> Any:
        turns, sine, cosine = turned(x)
        value = -sine if turns & 1 else cosine
        return -value if turns & 2 else value

    @approximation
    def tan(x: Any) -> Any:
        turns, sine, cosine = turned(x)
        value = (-cosine if turns & 1 else sine) / (sine if turns & 1 else cosine)
        return x if x == zero else value

    @approximation
    def exponent_of(x: Any) -> Any:
        """The power of two that brings a normal `x` between the root of a half and the root of two."""
        return integer(integer(real(x).view(integer) - root_half_bits) >> digits)

    @approximation
    def log_of(x: Any, exponent: Any, f: Any) -> Any:
        """The logarithm of `x`, which is `(1 + f) * 2**exponent` if it is positive and finite."""
        steps, s = real(np.int32(exponent)), f / (two + f)  # log(1 + f) is 2 atanh(s), and 2s is f - sf.
        tail = s * (f - s * s * polynomial(s * s, log_series)) - steps * ln2_low
        special = -infinity if x == zero else x if x > zero else nan
        return steps * ln2_high + (f - tail) if (x > zero) & (x < infinity) else special

    @approximation
    def log(x: Any) -> Any:
        normal = real(x * denormal_scale if x < smallest else x)
        exponent = exponent_of(normal)
        f = integer(normal.view(integer) - (exponent << digits)).view(real) - one
        return log_of(x, exponent - digits if x < smallest else exponent, f)

    @approximation
    def log1p(x: Any) -> Any:
        total = one + x
        exponent = exponent_of(total)
        # Scaling `x`, and not the rounded total, keeps its low digits. The factor 4 keeps the scale a normal number.
        scale = power_of_two(2 - exponent)
        return log_of(total, exponent, x * quarter * scale + (scale * quarter - one)) if total != one else x

    functions = (exp, expm1, tanh, sigmoid, cosh, sinh, atan2, atan, asin, acos, sin, cos, tan, log, log1p)
    return {f"{function.__name__}_{real.__name__}": function for function in functions}


@scalar
def is_too_wide(angle: Any) -> bool:
    return abs(angle) > WIDEST_ANGLE


RULES = _functions(np.float32, np.int32, 7, 4, 8, 9) | _functions(np.float64, np.int64, 13, 10, 19, 23)
RULES |= {f"refuses_{name}_{real}": is_too_wide for name in PERIODIC for real in ("float32", "float64")}
