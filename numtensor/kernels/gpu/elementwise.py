"""One CUDA kernel for a chain of elementwise ops, from the statements that the CPU's loop has."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.kernels import chains
from numtensor.kernels.broadcasting import Link
from numtensor.kernels.codes import PERIODIC
from numtensor.kernels.compiling import function_from, scalar
from numtensor.kernels.gpu.array import DeviceArray, on_device, strides_and_sizes
from numtensor.kernels.gpu.launching import GpuKernel, stored_dtype
from numtensor.kernels.gpu.portable import divided
from numtensor.kernels.gpu.target import cuda

_AT_ONCE = 4  # One load a thread would leave the memory idle.
_PACKED = 0  # In place of a rank, where every array is contiguous.
# CUDA's own sine takes any angle, so no launch has to be awaited for a refusal.
_RULES = set(chains.RULES) - {rule for rule in chains.RULES if set(rule.split("_")) & set(PERIODIC)} | set(PERIODIC)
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
    for turn in range(_AT_ONCE):
        index = [f"i{turn}_{axis}" for axis in range(max(rank, 1))]
        loads.append(f"{index[0]} = min(first + {turn} * step, count - 1)")
        loads += [f"{index[0]}, {index[axis]} = divided({index[0]}, n{axis})" for axis in reversed(range(1, rank))]
        places = [
            " + ".join([f"o{n}", *(f"{i} * s{n}_{axis}" for axis, i in enumerate(index))]) if rank else index[0]
            for n in range(len(by_value) + 1)
        ]
        loads += [f"x{turn}_{n} = a{n}" + ("" if single else f"[{places[n]}]") for n, single in enumerate(by_value, 1)]
        values = ", ".join(f"x{turn}_{n + 1}" for n in range(len(by_value)))
        stores.append(_STORE.format(turn=turn, values=values, place=places[0]))
    return _KERNEL.format(
        parameters=", ".join(parameters), at_once=_AT_ONCE, loads="; ".join(loads), stores="".join(stores)
    )


@functools.cache
def _kernel(
    dtypes: tuple[np.dtype[Any], ...], by_value: tuple[bool, ...], links: tuple[Link, ...], rank: int
) -> tuple[GpuKernel, bool]:
    """The kernel, and whether an op in it may refuse a value."""
    value, loop = _value(dtypes, links), _loop(by_value, rank)
    names = {"divided": divided, "cuda": cuda, "value": scalar(function_from(value, "value", chains.NAMES))}
    variant = hashlib.sha256((value + loop).encode()).hexdigest()[:24]
    return GpuKernel(function_from(loop, "chain", names), variant), "refused |=" in value


class _Form(NamedTuple):
    """Strides are in bytes. A single value that travels as an argument has none."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None


class _Plan(NamedTuple):
    kernel: GpuKernel
    may_refuse: bool
    shape: tuple[int, ...]
    inner_sizes: list[int]
    spans: list[tuple[int, int, list[int]]]  # For each array, unless all are contiguous.


def _merged_axes(shape: tuple[int, ...], forms: list[Any]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that describe all the arrays, broadcast to `shape`, and each one's strides in elements."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis in range(-len(shape), 0):
        if (size := shape[axis]) > 1:
            own = [
                form.strides[axis] // form.dtype.itemsize if len(form.shape) >= -axis and form.shape[axis] > 1 else 0
                for form in forms
            ]
            if steps and steps[-1] == [step * size for step in own]:
                size *= sizes.pop()
                steps.pop()
            sizes.append(size)
            steps.append(own)
    return sizes or [1], [list(own) for own in zip(*steps or [[1] * len(forms)], strict=True)]


def _span(sizes: list[int], steps: list[int]) -> tuple[int, int, list[int]]:
    """How many elements lie from an array's lowest address to its highest, where its first one is, and its steps."""
    reaches = [step * (size - 1) for size, step in zip(sizes, steps, strict=True)]
    return sum(map(abs, reaches)) + 1, -sum(min(reach, 0) for reach in reaches), steps


@functools.lru_cache(4096)
def _plan(links: tuple[Link, ...], target: Any, *given: Any) -> _Plan:
    """For the forms of the inputs, and that of the result if it exists already."""
    inputs = [_Form(*form) for form in given]
    if target is None:
        shape, dtype = np.broadcast_shapes(*[form.shape for form in inputs]), links[-1].dtype
        target = dtype, shape, strides_and_sizes(shape, dtype.itemsize, None)[0]
    arrays = [_Form(*target), *(form for form in inputs if form.strides is not None)]
    sizes, steps = _merged_axes(arrays[0].shape, arrays)
    spans = [_span(sizes, own) for own in steps] if any(own != [1] for own in steps) else []
    dtypes, by_value = zip(*[(form.dtype, form.strides is None) for form in inputs], strict=True)
    return _Plan(*_kernel(dtypes, by_value, links, len(sizes) if spans else _PACKED), arrays[0].shape, sizes[1:], spans)


def _with_spans(plan: _Plan, operands: list[Any]) -> list[Any]:
    arguments: list[Any] = plan.inner_sizes[:]
    spans = iter(plan.spans)
    for value in operands:
        if type(value) is DeviceArray:
            length, origin, steps = next(spans)
            arguments += value.at(value.address - origin * value.itemsize, (length,), value.dtype), origin, *steps
        else:
            arguments.append(value)
    return arguments


def run_chain(links: tuple[Link, ...], inputs: Sequence[Any], out: DeviceArray | None = None) -> DeviceArray | None:
    """The last link's values, or None if an op refuses some value. Single host values travel as arguments."""
    gpu = [array.gpu for array in (out, *inputs) if type(array) is DeviceArray][0]  # noqa: RUF015  `next` is slower.
    forms, operands = [], []
    for array in inputs:
        if type(array) is not DeviceArray and array.size == 1:
            forms.append((array.dtype, array.shape, None))
            operands.append(array.view(stored_dtype(array.dtype)).flat[0])
        else:
            operands.append(
                there := array if type(array) is DeviceArray and array.gpu is gpu else on_device(array, gpu)
            )
            forms.append((there.dtype, there.shape, there.strides))
    plan = _plan(links, None if out is None else (out.dtype, out.shape, out.strides), *forms)
    out = gpu.empty(plan.shape, links[-1].dtype) if out is None else out
    if not out.size:
        return out
    flag, arguments = gpu.new_flag(plan.may_refuse), [out, *operands]
    plan.kernel(
        gpu, -(-out.size // _AT_ONCE), out.size, flag, *_with_spans(plan, arguments) if plan.spans else arguments
    )
    return None if plan.may_refuse and gpu.was_raised(flag) else out
