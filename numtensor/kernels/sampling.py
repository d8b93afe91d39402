"""Random numbers as functions of a key and a position, so that threads, blocks and devices all draw the same."""

import functools
import math
from typing import Any

import numpy as np
from numpy import float32, float64, int64, uint64

from numtensor.kernels import transcendentals
from numtensor.kernels.compiling import Inputs, Kernel, Outputs, UInt64, approximation, scalar
from numtensor.kernels.transcendentals import polynomial

_GOLDEN = uint64(0x9E3779B97F4A7C15)

distribution: Any = None


@scalar
def random_bits(key: Any, counter: int) -> UInt64:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    bits = uint64(key) + uint64(counter + 1) * _GOLDEN
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


def _distributions(real: Any, whole: Any, sine_terms: int) -> dict[str, Any]:
    digits, log = np.finfo(real).nmant + 1, transcendentals.RULES[f"log_{real.__name__}"]
    drop, unit, one, half, two = uint64(64 - digits), real(2.0**-digits), real(1), real(0.5), real(2)
    powers = range(2 * sine_terms - 1, 0, -2)
    sine_series = tuple(real((-1) ** (power // 2) * math.pi**power / math.factorial(power)) for power in powers)
    reuse_bits = 2 * digits <= 64

    @scalar
    def fraction(bits: UInt64) -> Any:
        return real(whole(bits >> drop)) * unit

    @scalar
    def uniform(key: int, position: int) -> Any:
        return fraction(random_bits(key, position))

    @approximation
    def normal(key: int, position: int) -> Any:
        """Box and Muller's transform. Half a turn of the sine already takes each of its values."""
        bits = random_bits(key, position)
        turn = fraction(bits << uint64(32) if reuse_bits else random_bits(int64(bits), 0)) - half
        return math.sqrt(-two * log(one - fraction(bits))) * turn * polynomial(turn * turn, sine_series)

    @scalar
    def truncated_normal(key: Any, position: int) -> Any:
        value = normal(key, position)
        while abs(value) > two:
            key = int64(random_bits(~key, 0))
            value = normal(key, position)
        return value

    return {f"{function.__name__}_{real.__name__}": function for function in (uniform, normal, truncated_normal)}


DISTRIBUTIONS = _distributions(float32, np.int32, 6) | _distributions(float64, int64, 11) | {"bits_uint64": random_bits}


@Kernel
def _fill(keys: Inputs, count: int, out: Outputs, start: int, stop: int) -> None:
    """Places `start` to `stop` of `out`, which holds `count` draws for each key."""
    row = start // count
    while start < stop:
        key, first = keys[row], start - row * count
        drawn = min(count - first, stop - start)
        for i in range(drawn):
            out[uint64(start + i)] = distribution(key, first + i)
        start += drawn
        row += 1


@functools.cache
def filler(name: str, dtype: np.dtype[Any]) -> Kernel:
    return _fill.specialised(name, distribution=DISTRIBUTIONS[f"{name}_{dtype.name}"])
