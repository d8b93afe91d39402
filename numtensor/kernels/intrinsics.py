"""The few machine operations that Numba has no spelling for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.target_extension import current_target
from numba.extending import intrinsic, overload

from numtensor.kernels.compiling import Bytes, UInt64, scalar

MOST_OPERANDS = 15
MOST_LANES = 32
HEAD_BYTES = 32
STAGED = 256
LOW_BITS = np.uint64(0x0101010101010101)
TEXT_LOOKAHEAD = 2048  # Bytes. A tile's text is too short for the processor to start fetching ahead by itself.

WORD = ir.IntType(64)
_PAGE_BYTES = 4096
_OBJECT_HEADER_BYTES = object.__basicsize__


def load64(data: Bytes, start: int) -> UInt64:
    """The little-endian number in 8 bytes, at any alignment."""
    return np.uint64(int.from_bytes(bytes(data[start : start + 8]), "little"))


def load32(data: Bytes, start: int) -> UInt64:
    """The little-endian number in 4 bytes, at any alignment."""
    return np.uint64(int.from_bytes(bytes(data[start : start + 4]), "little"))


@scalar
def count_flagged(word: UInt64) -> UInt64:
    """How many of the 8 bytes have their lowest bit set."""
    return ((word & LOW_BITS) * LOW_BITS) >> np.uint64(56)


def first_element(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value


def load_unaligned(builder: Any, place: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(place, kind.as_pointer()), align=1)


def splat(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(vector(None), value, WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)(None))


def _compile_as_one_load(function: Callable[..., Any], bits: int) -> None:
    def load(typing: Any, data: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            place = builder.gep(first_element(context, builder, data, arguments[0]), [arguments[1]])
            return builder.zext(load_unaligned(builder, place, ir.IntType(bits)), WORD)

        return types.uint64(data, types.int64), generate

    compiled = intrinsic(load)
    overload(function, inline="always")(lambda data, start: lambda data, start: compiled(data, start))


_compile_as_one_load(load64, 64)
_compile_as_one_load(load32, 32)


def _copy_head(typing: Any, target: Any, target_start: Any, text: Any, length: Any) -> Any:
    """Like the C library's string functions, this loads a whole vector unless that would reach into another page."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, start = ir.VectorType(WORD, HEAD_BYTES // 8), arguments[2]
        first = first_element(context, builder, target, arguments[0])
        to = builder.bitcast(builder.gep(first, [arguments[1]]), vector.as_pointer())
        size = builder.and_(arguments[3], WORD(2**63 - 1))
        count = builder.select(builder.icmp_unsigned("<", size, WORD(HEAD_BYTES)), size, WORD(HEAD_BYTES))
        # A text of no bytes may start anywhere, even on a page's first byte. Subtracting 1 sends that the slow way too.
        in_page = builder.and_(builder.sub(builder.ptrtoint(start, WORD), WORD(1)), WORD(_PAGE_BYTES - 1))
        near_edge = builder.icmp_unsigned(">=", in_page, WORD(_PAGE_BYTES - HEAD_BYTES))
        with builder.if_else(near_edge, likely=False) as (slowly, at_once):
            with slowly:
                builder.store(vector(None), to, align=1)
                cgutils.raw_memcpy(builder, builder.bitcast(to, start.type), start, count, 1)
            with at_once:
                ones_then_zeros = cgutils.make_bytearray(b"\xff" * HEAD_BYTES + b"\0" * HEAD_BYTES)
                masks = cgutils.global_constant(builder, "masks", ones_then_zeros)
                mask = builder.gep(masks, [WORD(0), builder.sub(WORD(HEAD_BYTES), count)])
                builder.store(builder.and_(*(load_unaligned(builder, at, vector) for at in (start, mask))), to, align=1)

    return types.void(target, types.int64, text, types.int64), generate


def _same_head(typing: Any, first: Any, first_start: Any, second: Any, second_start: Any) -> Any:
    """Compare 32 bytes at once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = builder.gep(arguments[0], [arguments[1]]), builder.gep(arguments[2], [arguments[3]])
        heads = [load_unaligned(builder, place, ir.VectorType(WORD, HEAD_BYTES // 8)) for place in places]
        differences = builder.bitcast(builder.icmp_unsigned("!=", *heads), ir.IntType(HEAD_BYTES // 8))
        return builder.icmp_unsigned("==", differences, differences.type(0))

    return types.boolean(first, types.int64, second, types.int64), generate


def _copy_eight(typing: Any, target: Any, target_start: Any, source: Any, source_start: Any) -> Any:
    """Copy 8 elements in one move. LLVM's vectorised loops, and `memcpy`, only pay off on longer runs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, origin = builder.gep(arguments[0], [arguments[1]]), builder.gep(arguments[2], [arguments[3]])
        vector = ir.VectorType(context.get_data_type(target.dtype), 8)
        builder.store(load_unaligned(builder, origin, vector), builder.bitcast(to, vector.as_pointer()), align=1)

    return types.void(target, types.int64, source, types.int64), generate


def _transpose_eight(typing: Any, target: Any, place: Any, stride: Any, source: Any, start: Any, step: Any) -> Any:
    """Eight runs of 8 values, `step` apart from `start` on, become the columns of eight rows `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, lanes = ir.VectorType(context.get_data_type(target.dtype), 8), ir.VectorType(cgutils.int32_t, 8)

        def places(first: Any, offset: Any, apart: Any) -> list[Any]:
            return [builder.gep(first, [builder.add(offset, builder.mul(apart, WORD(n)))]) for n in range(8)]

        runs = [load_unaligned(builder, at, vector) for at in places(*arguments[3:])]
        for bit in (1, 2, 4):  # Each round exchanges one bit between the numbers of a value's run and its lane.
            masks = [lanes([(lane & ~bit) + high + 8 * bool(lane & bit) for lane in range(8)]) for high in (0, bit)]
            runs = [builder.shuffle_vector(runs[n & ~bit], runs[n | bit], masks[bool(n & bit)]) for n in range(8)]
        for run, at in zip(runs, places(*arguments[:3]), strict=True):
            builder.store(run, builder.bitcast(at, vector.as_pointer()), align=1)

    return types.void(target, types.int64, types.int64, source, types.int64, types.int64), generate


def _registers(typing: Any) -> Any:
    """Room for MOST_LANES floats, all zero. LLVM keeps it in registers if only `add_lanes` touches it in a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once_value(builder, ir.VectorType(ir.FloatType(), MOST_LANES)(None))
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(), generate


def _add_lanes(typing: Any, sums: Any, source: Any, start: Any, factor: Any, lanes: Any) -> Any:
    """`sums[:lanes] += factor * source[start : start + lanes]` as one vector. `lanes` is a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), lanes.literal_value)
        factors = splat(builder, vector, arguments[3])
        scaled = builder.fmul(factors, load_unaligned(builder, builder.gep(arguments[1], [arguments[2]]), vector))
        total = builder.fadd(load_unaligned(builder, arguments[0], vector), scaled)
        builder.store(total, builder.bitcast(arguments[0], vector.as_pointer()), align=1)

    return types.void(sums, source, types.int64, types.float32, lanes), generate


def _prefetch(typing: Any, values: Any, index: Any) -> Any:
    """Start loading `values[index]` into the cache. Any address is allowed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = first_element(context, builder, values, arguments[0])
        place = builder.bitcast(builder.gep(first, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, every_level, of_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [place, for_reading, every_level, of_data])

    return types.void(values, types.int64), generate


def _interleave_loops(typing: Any) -> Any:
    """Have LLVM work on four vectors at a time in the loops above the call. One alone would wait on its own results."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        blocks, module = builder.function.blocks, builder.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.interleave.count"), cgutils.int32_t(4)])
        for position, block in enumerate(blocks):
            if block.is_terminated and any(target in blocks[: position + 1] for target in block.terminator.operands):
                loop = ir.MDValue(module, [], str(len(module.metadata)))
                loop.operands = (loop, hint)  # A loop's metadata starts with itself.
                block.terminator.set_metadata("llvm.loop", loop)

    return types.void(), generate


def _staging(typing: Any, out: Any) -> Any:
    """Room on the stack for STAGED values of the dtype of `out`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(out.dtype), STAGED)

    return types.CPointer(out.dtype)(out), generate


def _stream(typing: Any, out: Any, start: Any, staged: Any, staged_start: Any) -> Any:
    """Store STAGED values at the start of a cache line without first reading the lines, as an ordinary store does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(WORD, 8).as_pointer()
        target = builder.bitcast(builder.gep(first_element(context, builder, out, arguments[0]), [arguments[1]]), line)
        source = builder.bitcast(builder.gep(arguments[2], [arguments[3]]), line)
        hint = builder.module.add_metadata([cgutils.int32_t(1)])
        for index in map(WORD, range(STAGED * context.get_abi_sizeof(arguments[2].type.pointee) // 64)):
            value = builder.load(builder.gep(source, [index]), align=1)
            builder.store(value, builder.gep(target, [index]), align=64).set_metadata("nontemporal", hint)

    return types.void(out, types.int64, staged, types.int64), generate


def _finish_streams(typing: Any) -> Any:
    return types.void(), lambda _, builder, *__: builder.fence("seq_cst") and None


def _word_at(typing: Any, address: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, at: builder.load(builder.inttoptr(*at, WORD.as_pointer()))


def _text_at(typing: Any, address: Any) -> Any:
    pointer = types.CPointer(types.uint8)
    return pointer(types.int64), lambda _, builder, __, at: builder.inttoptr(*at, cgutils.voidptr_t)


@scalar
def array_data(identity: int) -> int:
    """The data address of the NumPy array with this `id`: in NumPy's C API, the first field after the object header."""
    return word_at(identity + _OBJECT_HEADER_BYTES)


def _call_step(typing: Any, address: Any, rows: Any, operands: Any) -> Any:
    """Call a step with `rows` and the first words of `operands`. The C convention lets it ignore the spare ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = first_element(context, builder, operands, arguments[2])
        words = [builder.load(builder.gep(first, [WORD(index)])) for index in range(MOST_OPERANDS)]
        kind = ir.FunctionType(WORD, [WORD] * (1 + MOST_OPERANDS))
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1], *words])

    return types.int64(types.int64, types.int64, operands), generate


def copy_head(target: Any, target_start: int, text: Bytes, length: int) -> None:
    """Store the first 32 bytes of a text, padded with zeros. A length of MISSING counts as 0."""
    for word in range(HEAD_BYTES // 8):
        bits = np.uint64(0)
        for byte in range(min(max(length, 0) - 8 * word, 8)):
            bits |= np.uint64(text[8 * word + byte]) << np.uint64(8 * byte)
        target[target_start + word] = bits


def same_head(first: Any, first_start: int, second: Any, second_start: int) -> Any:
    same = True
    for word in range(HEAD_BYTES // 8):
        same &= first[first_start + word] == second[second_start + word]
    return same


def prefetch(values: Any, index: Any) -> None:
    """A hint, which only the CPU takes."""


@scalar
def add_to(totals: Any, index: int, amount: int) -> None:
    """A GPU's many threads do this atomically. The CPU's few may lose an amount."""
    totals[index] += amount


def _on_cpu(function: Callable[..., Any], body: Callable[..., Any]) -> None:
    """CUDA's compiler also tries the overloads for the CPU, so this one has to decline."""
    choose = functools.wraps(body)(lambda *_: body if current_target() == "cpu" else None)
    overload(function, target="cpu", inline="always", strict=False)(choose)


# The CPU has quicker forms of these than their Python bodies, which serve everywhere else.
PORTABLE = copy_head, same_head, prefetch
_copy, _same, _fetch = map(intrinsic, (_copy_head, _same_head, _prefetch))
_on_cpu(copy_head, lambda a, b, c, d: _copy(a, b, c, d))
_on_cpu(same_head, lambda a, b, c, d: _same(a, b, c, d))
_on_cpu(prefetch, lambda a, b: _fetch(a, b))

copy_eight = intrinsic(_copy_eight)
transpose_eight = intrinsic(_transpose_eight)
registers = intrinsic(_registers)
add_lanes = intrinsic(prefer_literal=True)(_add_lanes)
interleave_loops = intrinsic(_interleave_loops)
staging = intrinsic(_staging)
stream = intrinsic(_stream)
finish_streams = intrinsic(_finish_streams)
word_at = intrinsic(_word_at)
text_at = intrinsic(_text_at)
call_step = intrinsic(_call_step)
