"""Exponentials, logarithms and angles without branches or library calls, so that LLVM can vectorise a loop around them.

Each reduces its argument to a small range and sums a Taylor series there. All are within 4 ulp.
"""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from numtensor.kernels.compiling import approximation
from numtensor.kernels.scalars import sqrt


@approximation
def polynomial(x: Any, coefficients: tuple[Any, ...]) -> Any:
    """Highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _functions(real: Any, integer: Any, exp_degree: int, log_terms: int, angle_terms: int) -> dict[str, Any]:
    info = np.finfo(real)
    digits, bias, smallest = info.nmant, info.maxexp - 1, info.smallest_normal
    zero, quarter, one, two, infinity, nan = map(real, (0, 0.25, 1, 2, math.inf, math.nan))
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
    def asin(x: Any) -> Any:
        return atan2(x, sqrt((one - x) * (one + x)))

    @approximation
    def acos(x: Any) -> Any:
        return atan2(sqrt((one - x) * (one + x)), x)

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

    functions = (exp, expm1, tanh, sigmoid, cosh, sinh, atan2, atan, asin, acos, log, log1p)
    return {f"{function.__name__}_{real.__name__}": function for function in functions}


RULES = _functions(np.float32, np.int32, 7, 4, 8) | _functions(np.float64, np.int64, 13, 10, 19)
