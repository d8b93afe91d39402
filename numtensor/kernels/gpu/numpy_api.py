"""The NumPy functions that device arrays answer to. Operands from the host are copied to the GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.kernels import bulk
from numtensor.kernels.broadcasting import Link
from numtensor.kernels.gpu import folding
from numtensor.kernels.gpu.array import DeviceArray, refuse_on_gpu
from numtensor.kernels.gpu.elementwise import run_chain
from numtensor.kernels.memory import INT64

_BOOL = np.dtype(bool)
_TESTS = {np.isnan: "is_nan", np.isinf: "is_inf", np.isfinite: "is_finite", np.logical_or: "bitwise_or"} | {
    test: test.__name__ for test in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
}
_ARITHMETIC = {np.true_divide: "divide", np.floor_divide: "floordiv", np.remainder: "floormod"} | {
    ufunc: ufunc.__name__ for ufunc in (*bulk.UFUNCS.values(), np.invert, np.negative, np.trunc)
}


def _result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*[value.dtype if type(value) is DeviceArray else value for value in values])


def _apply(rule: str, inputs: Sequence[Any], tests: bool = False, conditions: int = 0) -> Any:
    """A scalar rule on operands that are first cast to one dtype, which the leading `conditions` need not have."""
    dtype = _result_type(*inputs[conditions:])
    numbers = [value for value in inputs if type(value) is int]
    if dtype.kind in "iu" and not all(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max for number in numbers):
        dtype = INT64
    arrays = [
        value if type(value) is DeviceArray else np.asarray(value, getattr(value, "dtype", dtype)) for value in inputs
    ]
    links: list[Link] = []
    arguments = list(range(len(arrays)))
    for place in range(conditions, len(arrays)):
        if arrays[place].dtype != dtype:
            arguments[place] = len(arrays) + len(links)
            links.append(Link("cast", (place,), dtype))
    return run_chain((*links, Link(rule, tuple(arguments), _BOOL if tests else dtype)), arrays)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], out: Any = None, **options: Any) -> Any:
    if method != "__call__" or options or not (rule := _TESTS.get(ufunc) or _ARITHMETIC.get(ufunc)):
        refuse_on_gpu(ufunc.__name__)
    result = _apply(rule, inputs, tests=ufunc in _TESTS)
    if out is None:
        return result
    out[0][...] = result
    return out[0]


def converted(array: DeviceArray, dtype: np.dtype[Any]) -> Any:
    """`astype`. A float that an integer dtype cannot hold becomes 0."""
    out = array.gpu.empty(array.shape, dtype)
    run_chain((Link("cast", (0,), dtype),), [array], out)
    return out


def reduced(rule: str, array: Any) -> Any:
    return bulk.fold(rule, array, tuple(range(array.ndim)), bulk.identity_of(rule, array.dtype))


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> DeviceArray:
    shape = list(np.concatenate([np.empty((*a.shape[:axis], 0, *a.shape[axis + 1 :])) for a in arrays], axis).shape)
    shape[axis], start = sum(array.shape[axis] for array in arrays), 0
    out = next(a.gpu for a in arrays if type(a) is DeviceArray).empty(tuple(shape), _result_type(*arrays))
    for array in arrays:
        out[(slice(None),) * axis + (slice(start, start := start + array.shape[axis]),)] = array
    return out


def _count_nonzero(array: Any) -> int:
    return int(bulk.fold("add", array.astype(bool, copy=False), tuple(range(array.ndim)), np.zeros((), INT64)))


def _argwhere(array: Any) -> DeviceArray:
    steps = np.cumprod([1, *array.shape[:0:-1]])[::-1][: array.ndim]
    return folding.flatnonzero(array)[:, None] // np.maximum(steps, 1) % np.maximum(np.array(array.shape, INT64), 1)


def _as_view(function: Callable[..., Any]) -> Callable[..., DeviceArray]:
    return lambda array, *arguments: array.viewed(lambda layout: function(layout, *arguments))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.argwhere: _argwhere,
    np.broadcast_to: _as_view(np.broadcast_to),
    np.concatenate: _concatenate,
    np.count_nonzero: _count_nonzero,
    np.flatnonzero: folding.flatnonzero,
    np.may_share_memory: lambda a, b: getattr(a, "memory", a) is getattr(b, "memory", b),
    np.moveaxis: _as_view(np.moveaxis),
    np.result_type: _result_type,
    np.where: lambda *operands: _apply("select", operands, conditions=1),
}
