"""Ops that are composed from other ops, run as `function` would run them when their input is large."""

import functools
from collections.abc import Callable
from typing import Any

from numtensor.kernels.gpu.array import ARRAYS
from numtensor.tensor.dtypes import DType
from numtensor.tensor.operators import registered
from numtensor.tensor.recording import recorders
from numtensor.tensor.storage import gpu_of
from numtensor.tensor.tensor import Tensor

_MOST_AXES = 8
FUSED_FROM = 1 << 19  # Values. Each new shape is traced, which smaller ones would not repay.


def _is_plain(value: Any) -> bool:
    """A trace would fix the dtype of NumPy's values, which ops adapt, and would take a list apart."""
    is_axes = type(value) in (list, tuple) and len(value) < _MOST_AXES and all(type(axis) is int for axis in value)
    return is_axes or value is None or type(value) in (Tensor, DType, bool, int, float, str)


def _can_trace(arguments: list[Any]) -> bool:
    """With tensors on two devices, the error should name an op."""
    devices = {gpu_of(value._data) for value in arguments if type(value) is Tensor}
    return len(devices) == 1 and all(map(_is_plain, arguments))


def fused[Function: Callable[..., Any]](compose: Function) -> Function:
    """The results are the same, bit for bit."""
    traced = functools.cache(lambda: registered("function")(compose))

    @functools.wraps(compose)
    def function(*args: Any, **kwargs: Any) -> Any:
        data = args[0]._data if args and type(args[0]) is Tensor else None
        is_large = isinstance(data, ARRAYS) and data.size >= FUSED_FROM and not recorders
        return (traced() if is_large and _can_trace([*args, *kwargs.values()]) else compose)(*args, **kwargs)

    return function  # type: ignore[return-value]
