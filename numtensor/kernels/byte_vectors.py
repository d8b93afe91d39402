"""Machine operations for scanning text many bytes at a time. LLVM maps them to whatever vectors the CPU has."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

from numtensor.kernels.intrinsics import WORD, first_element, load_unaligned, splat

MASKED_BYTES = 64
NUMERAL_BYTES = 32

_NUMERAL = ir.VectorType(ir.IntType(8), NUMERAL_BYTES)


def _digits_at(builder: Any, first: Any, start: Any) -> Any:
    return builder.sub(
        load_unaligned(builder, builder.gep(first, [start]), _NUMERAL), _NUMERAL([ord("0")] * NUMERAL_BYTES)
    )


def _non_digits(typing: Any, data: Any, start: Any) -> Any:
    """A bit for each of the 32 bytes from `start` on, set where it is not a digit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        digits = _digits_at(builder, first_element(context, builder, data, arguments[0]), arguments[1])
        others = builder.icmp_unsigned(">", digits, _NUMERAL([9] * NUMERAL_BYTES))
        return builder.zext(builder.bitcast(others, ir.IntType(NUMERAL_BYTES)), WORD)

    return types.int64(data, types.int64), generate


def _digit_groups(typing: Any, data: Any, stop: Any, count: Any, last: Any) -> Any:
    """The `count` digits before `stop` as four numbers of 8 digits. The byte before the `last` so many is skipped."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, from_end = first_element(context, builder, data, arguments[0]), _NUMERAL([*range(NUMERAL_BYTES)][::-1])
        after, before = (_digits_at(builder, first, builder.sub(arguments[1], WORD(NUMERAL_BYTES + n))) for n in (0, 1))
        is_digit, is_last = (
            builder.icmp_signed("<", from_end, splat(builder, _NUMERAL, builder.trunc(limit, _NUMERAL.element)))
            for limit in arguments[2:]
        )
        groups = builder.select(is_digit, builder.select(is_last, after, before), _NUMERAL(None))
        for size in (1, 2, 4):  # Neighbouring groups of so many digits become one.
            kind = ir.VectorType(ir.IntType(16 * size), NUMERAL_BYTES // (2 * size))
            pairs = builder.bitcast(groups, kind)
            mask, scale, shift = (kind([value] * kind.count) for value in (256**size - 1, 10**size, 8 * size))
            groups = builder.add(builder.mul(builder.and_(pairs, mask), scale), builder.lshr(pairs, shift))
        parts = [builder.extract_element(groups, WORD(place)) for place in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.uint64, 4)(data, types.int64, types.int64, types.int64), generate


def _places_of(typing: Any, data: Any, start: Any, byte: Any) -> Any:
    """A bit for each of the 64 bytes from `start` on, set where it equals `byte`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), MASKED_BYTES)
        place = builder.gep(first_element(context, builder, data, arguments[0]), [arguments[1]])
        wanted = splat(builder, vector, builder.trunc(arguments[2], vector.element))
        return builder.bitcast(builder.icmp_unsigned("==", load_unaligned(builder, place, vector), wanted), WORD)

    return types.uint64(data, types.int64, types.int64), generate


def _count_bits(typing: Any, word: Any) -> Any:
    return word(word), lambda _, builder, __, given: builder.ctpop(*given)


def _wide_product(typing: Any, first: Any, second: Any) -> Any:
    """The high and the low word of the product of two words."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.mul(*(builder.zext(word, ir.IntType(128)) for word in arguments))
        halves = builder.lshr(product, product.type(64)), product
        return context.make_tuple(builder, signature.return_type, [builder.trunc(half, WORD) for half in halves])

    return types.UniTuple(types.uint64, 2)(types.uint64, types.uint64), generate


non_digits, digit_groups = intrinsic(_non_digits), intrinsic(_digit_groups)
places_of = intrinsic(_places_of)
count_bits = intrinsic(_count_bits)
leading_zeros, trailing_zeros = numbers.leading_zeros, numbers.trailing_zeros
wide_product = intrinsic(_wide_product)
