"""Reading plainly written numbers from the cells of `csv_cells`. Any other spelling is left to the caller, as ODD.

A float is its digits times a power of ten, of which the first 128 bits are tabulated (Eisel and Lemire's method).
"""

import functools
from typing import Any

import numpy as np
from numpy import float64, int64, uint64

from numtensor.kernels.byte_vectors import (
    NUMERAL_BYTES,
    digit_groups,
    leading_zeros,
    non_digits,
    trailing_zeros,
    wide_product,
)
from numtensor.kernels.codes import DECIMAL, GAP, ODD, UNCLEAR, WHOLE
from numtensor.kernels.compiling import Bytes, Inputs, Int32s, Kernel, Outputs, UInt64, scalar

_MOST_INTEGER_DIGITS, _MOST_WHOLE_DIGITS, _MOST_EXPONENT_DIGITS = 18, 16, 4
_FEW_DIGITS = 12  # Up to 15 are exact in a float64, but a column of 15 to 17 should always take the same branch.
_MOST_EXPONENT = 64
_TENS = 10.0 ** np.arange(_FEW_DIGITS + 1)
_ROWS_AT_ONCE = 128  # Their text stays in the cache from one column to the next.


@functools.cache
def powers_of_ten() -> Any:
    """For each exponent, the two words that lead the power, and the float's exponent field that goes with them."""
    rows = []
    for exponent in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1):
        scaled = (10 ** max(exponent, 0) << 512) // 10 ** max(-exponent, 0)
        bits = scaled.bit_length()
        rows.append([*divmod(scaled >> (bits - 128), 2**64), bits - 512 + 1023 + 63])
    return np.array(rows, np.uint64).reshape(-1)


@scalar
def _number(data: Any, stop: int, count: int, last: int) -> tuple[UInt64, Any]:
    """The value of `digit_groups`, and whether it has at most 19 digits."""
    top, high, middle, low = digit_groups(data, stop, count, last)
    return high * uint64(10**16) + middle * uint64(10**8) + low, (top == 0) & (high < uint64(1000))


@scalar
def _nearest(number: UInt64, exponent: int, bits: int, powers: Any) -> Any:
    """The float with a mantissa of `bits`, or NaN where the table cannot tell which of two is nearer."""
    zeros, row = leading_zeros(number), 3 * (exponent + _MOST_EXPONENT)
    high, low = wide_product(number << zeros, powers[row])
    middle = low + wide_product(number << zeros, powers[row + 1])[0]
    high += uint64(middle < low)
    short = uint64(1) - (high >> uint64(63))
    dropped = uint64(64 - bits) - short
    half = uint64(1) << (dropped - uint64(1))
    rest = high & (half + half - uint64(1))
    if (rest == half and not middle) or (rest == half - uint64(1) and ~middle < uint64(2)):
        return float64(np.nan)
    mantissa = (high >> dropped) + uint64(rest >= half)
    field = powers[row + 2] - zeros - short - uint64(1)  # The mantissa's leading bit adds that 1 again.
    return uint64((field << uint64(52)) + (mantissa << uint64(53 - bits))).view(float64)


@scalar
def _whole_part(data: Any, start: int, stop: int) -> tuple[Any, Any, Any, Any]:
    """Where its digits start and end, a bit for each other byte from their start on, and whether they are plain."""
    first = start + ((data[uint64(start)] == ord("-")) & (start < stop))
    length = min(stop - first, NUMERAL_BYTES)
    others = non_digits(data, first) & ((1 << length) - 1)
    count = trailing_zeros(others | (1 << length))
    return first, first + count, others, (count == 1) | ((count > 1) & (data[uint64(first)] != ord("0")))


@scalar
def _integer(data: Any, start: int, stop: int, point: int, bits: int, powers: Any) -> tuple[Any, int]:
    first, end, _, plain = _whole_part(data, start, stop)
    number = int64(_number(data, stop, stop - first, NUMERAL_BYTES)[0])
    plain &= (end == stop) & (end - first <= _MOST_INTEGER_DIGITS)
    return -number if first > start else number, WHOLE if plain else ODD


@scalar
def _exponent(data: Any, at: int, stop: int) -> Any:
    """Of a text such as e-07. Any other gets one that is too large."""
    sign = data[at + 1]
    first = at + 1 + (sign in (ord("-"), ord("+")))
    count = stop - first
    if data[at] | 32 != ord("e") or not 0 < count <= _MOST_EXPONENT_DIGITS or non_digits(data, first) % (1 << count):
        return 10**_MOST_EXPONENT_DIGITS
    power = int64(_number(data, stop, count, NUMERAL_BYTES)[0])
    return -power if sign == ord("-") else power


@scalar
def _float(data: Any, start: int, stop: int, point: int, bits: int, powers: Any) -> tuple[Any, int]:
    first, end, others, plain = _whole_part(data, start, stop)
    has_point = (end < stop) & (data[uint64(end)] == point)
    others &= others - has_point
    last = first + trailing_zeros(others) if others else stop
    decimals, count = last - end - has_point, last - first - has_point
    exponent = (_exponent(data, last, stop) if others else 0) - decimals
    number, fits = _number(data, last, count, decimals if has_point else NUMERAL_BYTES)
    plain &= fits & (end - first <= _MOST_WHOLE_DIGITS) & (stop - first <= NUMERAL_BYTES)
    if not plain or abs(exponent) > _MOST_EXPONENT:
        return 0.0, ODD
    if (bits == 53) & (count <= _FEW_DIGITS) & (exponent == -decimals):
        value = float64(int64(number)) / _TENS[uint64(decimals)]  # Both are exact, so it is rounded only once.
    else:
        value = _nearest(number, exponent, bits, powers) if number else float64(0)
    unclear = (decimals == 3) if has_point else (others != 0)  # 1.234 might be over a thousand.
    return -value if first > start else value, UNCLEAR if unclear else DECIMAL if has_point else WHOLE


read_one: Any = None


@Kernel
def _read(
    data: Bytes,
    spans: Int32s,
    width: int,
    places: Inputs,
    point: int,
    bits: int,
    powers: Inputs,
    limits: Inputs,
    out: Outputs,
    kinds: Bytes,
) -> None:
    """`out` and `kinds` hold the columns at `places`, one after the other.

    Each number is from `limits[0]` to `limits[1]`, and is zero or has a size of at least `limits[2]`.
    """
    rows = len(out) // len(places)
    for first in range(0, rows, _ROWS_AT_ONCE):
        for column in range(len(places)):
            for row in range(first, min(first + _ROWS_AT_ONCE, rows)):
                cell, at = uint64(2 * (row * width + places[column])), uint64(column * rows + row)
                start, stop = int64(spans[cell]), int64(spans[cell + uint64(1)])
                value, kind = read_one(data, start, stop, point, bits, powers)
                fits = (limits[0] <= value) & (value <= limits[1]) & ((value == 0) | (abs(value) >= limits[2]))
                out[at], kinds[at] = value, GAP if start == stop else kind if fits else ODD


read_integers, read_floats = (
    _read.specialised("integers", read_one=_integer),
    _read.specialised("floats", read_one=_float),
)
