"""The few machine operations that Numba has no spelling for."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from numtensor.kernels.compiling import Bytes, UInt64

MOST_OPERANDS = 15

_WORD = ir.IntType(64)


def load64(data: Bytes, start: int) -> UInt64:
    """The little-endian number in 8 bytes, at any alignment."""
    return np.uint64(int.from_bytes(bytes(data[start : start + 8]), "little"))


def load32(data: Bytes, start: int) -> UInt64:
    """The little-endian number in 4 bytes, at any alignment."""
    return np.uint64(int.from_bytes(bytes(data[start : start + 4]), "little"))


def _first_element(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value


def _compile_as_one_load(function: Callable[..., Any], bits: int) -> None:
    def load(typing: Any, data: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            place = builder.gep(_first_element(context, builder, data, arguments[0]), [arguments[1]])
            return builder.zext(builder.load(builder.bitcast(place, ir.IntType(bits).as_pointer()), align=1), _WORD)

        return types.uint64(data, types.int64), generate

    compiled = intrinsic(load)
    overload(function, inline="always")(lambda data, start: lambda data, start: compiled(data, start))


_compile_as_one_load(load64, 64)
_compile_as_one_load(load32, 32)


def _copy_elements(typing: Any, target: Any, target_start: Any, source: Any, source_start: Any, count: Any) -> Any:
    """`memcpy`, for runs too short for the loops that LLVM vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, origin = builder.gep(arguments[0], [arguments[1]]), builder.gep(arguments[2], [arguments[3]])
        cgutils.raw_memcpy(builder, to, origin, arguments[4], target.dtype.bitwidth // 8)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


def _prefetch(typing: Any, values: Any, index: Any) -> Any:
    """Start loading `values[index]` into the cache. Any address is allowed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, every_level, of_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [place, for_reading, every_level, of_data])

    return types.void(values, types.int64), generate


def _call_step(typing: Any, address: Any, rows: Any, operands: Any) -> Any:
    """Call a step with `rows` and the first words of `operands`. The C convention lets it ignore the spare ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _first_element(context, builder, operands, arguments[2])
        words = [builder.load(builder.gep(first, [_WORD(index)])) for index in range(MOST_OPERANDS)]
        kind = ir.FunctionType(_WORD, [_WORD] * (1 + MOST_OPERANDS))
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1], *words])

    return types.int64(types.int64, types.int64, operands), generate


copy_elements = intrinsic(_copy_elements)
prefetch = intrinsic(_prefetch)
call_step = intrinsic(_call_step)
