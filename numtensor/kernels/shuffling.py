"""TensorFlow's sliding shuffle buffer, run over row numbers with counter-based random draws."""

from numpy import int64, uint64

from numtensor.kernels.compiling import Int64s, Kernel, UInt64, scalar

_GOLDEN = uint64(0x9E3779B97F4A7C15)


@scalar
def random_bits(key: int, counter: int) -> UInt64:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    bits = uint64(key) + uint64(counter + 1) * _GOLDEN
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@Kernel
def draw(buffer: Int64s, held: int, arrivals: Int64s, width: int, key: int, drawn: int, out: Int64s) -> int:
    """Fill `out` with random elements, `width` words each, of the `held` in `buffer`; return how many are left.

    An arrival takes the place of each one drawn. When there are no more, the buffer's last element does.
    """
    for i in range(len(out) // width):
        place = int64(random_bits(key, drawn + i) % uint64(held)) * width
        arrived = i * width < len(arrivals)
        held -= not arrived
        for k in range(width):
            out[uint64(i * width + k)] = buffer[uint64(place + k)]
            buffer[uint64(place + k)] = arrivals[uint64(i * width + k)] if arrived else buffer[uint64(held * width + k)]
    return held
