"""One CUDA kernel for a chain of elementwise ops, from the statements that the CPU's loop has."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor.kernels import chains
from numtensor.kernels.broadcasting import Link
from numtensor.kernels.codes import PERIODIC
from numtensor.kernels.compiling import function_from, scalar
from numtensor.kernels.gpu.array import DeviceArray, on_device
from numtensor.kernels.gpu.launching import GpuKernel, stored_dtype
from numtensor.kernels.gpu.target import cuda

_AT_ONCE = 4  # One load a thread would leave the memory idle.
_PACKED = 0  # In place of a rank, where every array is contiguous.
# CUDA's own sine takes any angle, so no launch has to be awaited for a refusal.
_RULES = set(chains.RULES) - {rule for rule in chains.RULES if set(rule.split("_")) & set(PERIODIC)} | set(PERIODIC)
_broadcast_shapes = functools.lru_cache(1024)(np.broadcast_shapes)
_VALUE = """
def value({parameters}):
    refused = False
    {body}
    return result, refused
"""
_KERNEL = """
def chain(count, flag, {parameters}):
    step = cuda.gridsize(1)
    for first in range(cuda.grid(1), count, {at_once} * step):
        {loads}
        {stores}
"""
_STORE = """if first + {turn} * step < count:
            result, refused = value({values})
            a0[{place}] = result
            if refused:
                flag[0] = 1
        """


def _value(dtypes: tuple[np.dtype[Any], ...], links: tuple[Link, ...]) -> str:
    readers = {"e": "from_half(s{})", "?": "s{} != 0"}
    loads = [f"v{n} = " + readers.get(dtype.char, "s{}").format(n) for n, dtype in enumerate(dtypes)]
    body = [*loads, *chains.statements(list(dtypes), links, "result", _RULES)]
    return _VALUE.format(parameters=", ".join(f"s{n}" for n in range(len(dtypes))), body="; ".join(body))


def _loop(by_value: tuple[bool, ...], rank: int) -> str:
    """Array 0 is the result. Each strided one is followed by its origin and its strides."""
    parameters, loads, stores = [f"n{axis}" for axis in range(1, rank)], [], []
    for n, single in enumerate((False, *by_value)):
        parameters += [f"a{n}", *([] if single or rank == _PACKED else [f"o{n}", *(f"s{n}_{k}" for k in range(rank))])]
    turns = _AT_ONCE if rank == _PACKED else 1
    for turn in range(turns):
        loads.append(f"i{turn} = min(first + {turn} * step, count - 1)")
        for axis in reversed(range(1, rank)):
            loads.append(f"k{axis} = np.int64(np.uint64(i0) % np.uint64(n{axis}))")
            loads.append(f"i0 = np.int64(np.uint64(i0) // np.uint64(n{axis}))")
        places = [
            " + ".join([f"o{n} + i0 * s{n}_0", *(f"k{k} * s{n}_{k}" for k in range(1, rank))]) if rank else f"i{turn}"
            for n in range(len(by_value) + 1)
        ]
        loads += [f"x{turn}_{n} = a{n}" + ("" if single else f"[{places[n]}]") for n, single in enumerate(by_value, 1)]
        values = ", ".join(f"x{turn}_{n + 1}" for n in range(len(by_value)))
        stores.append(_STORE.format(turn=turn, values=values, place=places[0]))
    return _KERNEL.format(
        parameters=", ".join(parameters), at_once=turns, loads="; ".join(loads), stores="".join(stores)
    )


@functools.cache
def _kernel(
    dtypes: tuple[np.dtype[Any], ...], by_value: tuple[bool, ...], links: tuple[Link, ...], rank: int
) -> tuple[GpuKernel, bool]:
    """The kernel, and whether an op in it may refuse a value."""
    value, loop = _value(dtypes, links), _loop(by_value, rank)
    names = {"np": np, "cuda": cuda, "value": scalar(function_from(value, "value", chains.NAMES))}
    variant = hashlib.sha256((value + loop).encode()).hexdigest()[:24]
    return GpuKernel(function_from(loop, "chain", names), variant), "refused |=" in value


def _merged_axes(shape: tuple[int, ...], arrays: list[DeviceArray]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that describe all the arrays, broadcast to `shape`, and each one's strides in elements."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis in range(-len(shape), 0):
        if (size := shape[axis]) > 1:
            own = [a.strides[axis] // a.itemsize if a.ndim >= -axis and a.shape[axis] > 1 else 0 for a in arrays]
            if steps and steps[-1] == [step * size for step in own]:
                size *= sizes.pop()
                steps.pop()
            sizes.append(size)
            steps.append(own)
    return sizes or [1], [list(own) for own in zip(*steps or [[1] * len(arrays)], strict=True)]


def _spanned(array: DeviceArray, sizes: list[int], steps: list[int]) -> list[Any]:
    """The memory from the array's lowest address to its highest, where its first element is in that, and its steps."""
    reaches = [step * (size - 1) for size, step in zip(sizes, steps, strict=True)]
    origin = -sum(min(reach, 0) for reach in reaches)
    span = array.at(array.address - origin * array.itemsize, (sum(map(abs, reaches)) + 1,), array.dtype)
    return [span, origin, *steps]


def _strided_arguments(arrays: list[DeviceArray]) -> tuple[int, list[int], list[list[Any]]]:
    """The kernel's rank, the sizes of its inner axes, and the arguments for each array. The first is the result."""
    shape = arrays[0].shape
    if not all(array.packed and array.shape == shape for array in arrays):
        sizes, steps = _merged_axes(shape, arrays)
        if any(own != [1] for own in steps):
            return len(sizes), sizes[1:], [_spanned(a, sizes, own) for a, own in zip(arrays, steps, strict=True)]
    return _PACKED, [], [[array] for array in arrays]


def run_chain(links: tuple[Link, ...], inputs: Sequence[Any], out: DeviceArray | None = None) -> DeviceArray | None:
    """The last link's values, or None if an op refuses some value. Single host values travel as arguments."""
    if out is None:
        gpu = next(array.gpu for array in inputs if type(array) is DeviceArray)
        out = gpu.empty(_broadcast_shapes(*[array.shape for array in inputs]), links[-1].dtype)
    if not out.size:
        return out
    by_value = tuple([type(array) is not DeviceArray and array.size == 1 for array in inputs])
    arrays = [on_device(array, out.gpu) for array, single in zip(inputs, by_value, strict=True) if not single]
    rank, arguments, spans = _strided_arguments([out, *arrays])
    arguments += spans.pop(0)
    for array, single in zip(inputs, by_value, strict=True):
        arguments += [array.view(stored_dtype(array.dtype)).flat[0]] if single else spans.pop(0)
    kernel, may_refuse = _kernel(tuple([array.dtype for array in inputs]), by_value, links, rank)
    flag = out.gpu.new_flag(read=may_refuse)
    kernel(out.gpu, -(-out.size // (_AT_ONCE if rank == _PACKED else 1)), out.size, flag, *arguments)
    return None if may_refuse and flag else out
