"""Operations that CUDA spells in its own way. Each has a plain Python body, which the simulator runs."""

import math
from typing import Any

import numpy as np
from numba import types

from numtensor.kernels import intrinsics, scalars
from numtensor.kernels.compiling import scalar
from numtensor.kernels.gpu.array import array_at
from numtensor.kernels.gpu.target import SIMULATED, cuda

_UNBOUNDED = 1 << 40
_GLOBAL = 1  # The address space of a GPU's main memory.


def pointer_at(address: Any, example: Any) -> Any:
    """The values, of the type of `example`, from an address on."""
    return array_at(int(address), (_UNBOUNDED,), example.dtype)


class _Texts:
    def __init__(self, address: Any) -> None:
        self._addresses = pointer_at(address, np.int64(0))

    def __getitem__(self, index: int) -> Any:
        return pointer_at(self._addresses[index] % 2**56, np.uint8(0))  # A gap's address may be anything.


def texts_at(address: Any) -> Any:
    """The pointers to text from an address on."""
    return _Texts(address)


@scalar
def divided(number: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` of positive numbers, without the corrections for a sign."""
    quotient = np.int64(np.uint64(number) // np.uint64(divisor))
    return quotient, number - quotient * divisor


def for_atomics(pointer: Any) -> Any:
    """Numba's atomic operations take arrays, not pointers."""
    return pointer


def _register() -> None:
    from numba.cuda import extending, libdevice

    def implement(function: Any, **options: Any) -> Any:
        return extending.overload(function, target="cuda", strict=False, **options)

    def _typed(typing: Any, address: Any, example: Any) -> Any:
        kind = types.CPointer(example)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            anywhere = context.get_value_type(kind)  # Loads are quicker when the compiler knows which memory it is.
            return builder.addrspacecast(builder.inttoptr(arguments[0], anywhere.pointee.as_pointer(_GLOBAL)), anywhere)

        return kind(types.int64, example), generate

    def _as_array(typing: Any, pointer: Any) -> Any:
        kind = types.Array(pointer.dtype, 1, "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array, size = context.make_array(kind)(context, builder), pointer.dtype.bitwidth // 8
            length, step = (context.get_constant(types.intp, number) for number in (_UNBOUNDED, size))
            context.populate_array(
                array, data=arguments[0], shape=[length], strides=[step], itemsize=step, meminfo=None
            )
            return array._getvalue()

        return kind(pointer), generate

    typed, as_array = extending.intrinsic(_typed), extending.intrinsic(_as_array)

    def add_to(totals: Any, index: int, amount: int) -> None:
        cuda.atomic.add(as_array(totals), index, amount)

    implement(pointer_at)(lambda address, example: lambda address, example: typed(address, example))
    implement(texts_at)(lambda address: lambda address: typed(address, typed(address, np.uint8(0))))
    implement(for_atomics, inline="always")(lambda pointer: lambda pointer: as_array(pointer))
    implement(intrinsics.add_to)(lambda *_: add_to)
    implement(scalars.sqrt)(lambda x: lambda x: math.sqrt(x))
    products = {
        types.float32: lambda x, y: libdevice.fmul_rn(x, y),
        types.float64: lambda x, y: libdevice.dmul_rn(x, y),
    }
    implement(scalars.product)(lambda x, y: products.get(x, scalars.product))
    for function in intrinsics.PORTABLE:
        implement(function)(lambda *_, body=function: body)
    for rounding in scalars.ROUNDINGS:
        implement(rounding)(_by_width(*[getattr(libdevice, rounding.__name__ + suffix) for suffix in ("f", "")]))


def _by_width(narrow: Any, wide: Any) -> Any:
    return lambda x: (lambda x: narrow(x)) if x.bitwidth == 32 else (lambda x: wide(x))


if not SIMULATED:
    _register()
