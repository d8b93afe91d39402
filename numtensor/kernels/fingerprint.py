"""FarmHash Fingerprint64, from which TensorFlow derives every hashed id.

Every operand is a uint64: Numba makes a mix of uint64 and a plain integer signed, and the hash wrong.
"""

from numpy import int64, uint64

from numtensor.kernels.compiling import Bytes, UInt64, scalar
from numtensor.kernels.intrinsics import load32, load64

_K0 = uint64(0xC3A5C85C97CB3127)
_K1 = uint64(0xB492B66FBE98F273)
_K2 = uint64(0x9AE16A3B2F90404F)
_CAT = uint64(0xC6A4A7935BD1E995)
_LONG_X = uint64(81 * int(_K2) % 2**64)
_LONG_Y = uint64((81 * int(_K1) + 113) % 2**64)
_LONG_Z_SEED = uint64((int(_LONG_Y) * int(_K2) + 113) % 2**64)


@scalar
def fingerprint(data: Bytes, start: int, length: int) -> UInt64:
    """The fingerprint of `data[start : start + length]`."""
    if length > 64:
        return _over_64_bytes(data, start, length)
    if length >= 8:
        return _from_8_to_64_bytes(data, start, length)
    size = uint64(length)
    if length >= 4:
        head = size + (load32(data, start) << uint64(3))
        return _merge(head, load32(data, start + length - 4), _K2 + size + size)
    if length == 0:
        return _K2
    front = uint64(data[start]) + (uint64(data[start + int64(size >> uint64(1))]) << uint64(8))
    back = size + (uint64(data[start + length - 1]) << uint64(2))
    return _mix(front * _K2 ^ back * _K0) * _K2


@scalar
def fingerprint_cat(state: UInt64, value: UInt64) -> UInt64:
    """Fold one more key into the hash of a cross."""
    return _mix(_mix((state ^ _CAT ^ _mix(value * _CAT) * _CAT) * _CAT) * _CAT)


@scalar
def _mix(value: UInt64) -> UInt64:
    return value ^ (value >> uint64(47))


@scalar
def _rotate(value: UInt64, bits: int) -> UInt64:
    return (value >> uint64(bits)) | (value << uint64(64 - bits))


@scalar
def _merge(first: UInt64, second: UInt64, factor: UInt64) -> UInt64:
    return _mix((second ^ _mix((first ^ second) * factor)) * factor) * factor


@scalar
def _from_8_to_64_bytes(data: Bytes, start: int, length: int) -> UInt64:
    end = start + length
    factor = _K2 + uint64(2 * length)
    a, last = load64(data, start), load64(data, end - 8)
    if length <= 16:
        a += _K2
        return _merge(_rotate(last, 37) * factor + a, (_rotate(a, 25) + last) * factor, factor)
    a *= _K1 if length <= 32 else _K2
    b, c = load64(data, start + 8), last * factor
    y = _rotate(a + b, 43) + _rotate(c, 30) + load64(data, end - 16) * _K2
    z = _merge(y, a + _rotate(b + _K2, 18) + c, factor)
    if length <= 32:
        return z
    e, f = load64(data, start + 16) * factor, load64(data, start + 24)
    g, h = (y + load64(data, end - 32)) * factor, (z + load64(data, end - 24)) * factor
    return _merge(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


@scalar
def _absorb_32_bytes(data: Bytes, start: int, a: UInt64, b: UInt64) -> tuple[UInt64, UInt64]:
    last = load64(data, start + 24)
    a += load64(data, start)
    total = a + load64(data, start + 8) + load64(data, start + 16)
    return total + last, _rotate(b + a + last, 21) + _rotate(total, 44) + a


@scalar
def _over_64_bytes(data: Bytes, start: int, length: int) -> UInt64:
    x, y, z = _LONG_X + load64(data, start), _LONG_Y, _mix(_LONG_Z_SEED) * _K2
    v0 = v1 = w0 = w1 = uint64(0)
    factor, boost = _K1, uint64(1)
    whole_blocks = int64(uint64(length - 1) >> uint64(6))
    for block in range(whole_blocks + 1):
        at = start + 64 * block
        if block == whole_blocks:  # The last 64 bytes, which overlap the block before, are mixed harder.
            at = start + length - 64
            factor, boost = _K1 + ((z & uint64(255)) << uint64(1)), uint64(9)
            w0 += uint64((length - 1) & 63)
            v0 += w0
            w0 += v0
        x = _rotate(x + y + v0 + load64(data, at + 8), 37) * factor ^ w1 * boost
        y = _rotate(y + v1 + load64(data, at + 48), 42) * factor + v0 * boost + load64(data, at + 40)
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb_32_bytes(data, at, v1 * factor, x + w0)
        w0, w1 = _absorb_32_bytes(data, at + 32, z + w1, y + load64(data, at + 16))
        x, z = z, x
    return _merge(_merge(v0, w0, factor) + _mix(y) * _K0 + z, _merge(v1, w1, factor) + x, factor)
