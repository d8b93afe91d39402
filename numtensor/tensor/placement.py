"""Which device storage is on, moving it, and deciding where an op runs.

Structure stays on the host, as shapes do: row splits, sparse indices, and a copy of the words of strings.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from numtensor.errors import PlacementError
from numtensor.kernels.gpu.array import OPENED, on_device, on_host
from numtensor.tensor import recording
from numtensor.tensor.devices import Scope
from numtensor.tensor.storage import Masked, Ragged, Sparse, gpu_of, missing_mask
from numtensor.tensor.strings import Strings

# Operands that came as Python or NumPy values, by id. They have no device yet, so they go wherever the others are.
_UNPLACED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def moved(data: Any, gpu: Any, later: Any = None) -> Any:
    """The storage itself if it is on that device, or else a copy that is. `later` is as for `Gpu.upload`."""
    if gpu_of(data) is gpu:
        return data
    if isinstance(data, Ragged):
        return Ragged(moved(data.values, gpu, later), data.splits)
    if isinstance(data, Sparse):
        return Sparse(data.indices, moved(data.values, gpu, later), data.shape)
    if isinstance(data, Masked):
        return Masked(moved(data.values, gpu, later), moved(data.valid, gpu, later))
    if isinstance(data, Strings):  # On a GPU strings always have codes, and only code -1 is missing.
        codes = data.positions()
        if gpu_of(data) is None and data.words.array.null_count:
            codes = np.where(missing_mask(data), -1, codes)
        if later is not None:
            data.words.buffers_on(gpu, aside=True)
        return Strings(data.words, moved(codes, gpu, later))
    return on_device(data, gpu) if later is None else gpu.upload(on_host(data), later)


def in_scope(data: Any) -> Any:
    """New storage, on the device of the user's `with` block if there is one."""
    scope = recording.current.scope if recording.recorders else None
    return data if scope is None or scope.lenient else moved(data, scope.gpu)


def unplaced(data: Any) -> Any:
    if OPENED and gpu_of(data) is None:
        _UNPLACED[id(data)] = data
    return data


def is_unplaced(data: Any) -> bool:
    return id(data) in _UNPLACED


def common_device(what: str, storage: Iterable[Any]) -> Any:
    """The device on which an op on this storage runs. Single values on the host may join any."""
    placed = (data for data in storage if gpu_of(data) or (data.shape != () and not is_unplaced(data)))
    found, scope = list(dict.fromkeys(map(gpu_of, placed))), recording.current.scope
    if len(found) > 1 and not (scope and scope.lenient):
        raise PlacementError(
            f"{what} has inputs on {found[0] or 'CPU:0'} and on {found[1] or 'CPU:0'}. "
            "Bring them to one device with .gpu() or .cpu()."
        )
    return scope.gpu if scope else next(iter(found), None)


def gathered_on(gpu: Any, storage: Sequence[Any], per_value: bool) -> list[Any]:
    """An op's inputs on its device. An elementwise kernel takes single values as arguments, so those stay."""
    scope, any_there = recording.current.scope, any(map(gpu_of, storage))
    if not per_value or not (any_there or (scope and scope.lenient)):
        return [moved(data, gpu) for data in storage]
    return [
        data if type(data) is np.ndarray and (data.size == 1 if any_there else not data.ndim) else moved(data, gpu)
        for data in storage
    ]


def working_on(gpu: Any) -> contextlib.AbstractContextManager[None]:
    """A block in which the constants and helper tensors of a larger operation follow its inputs to a GPU."""
    if gpu is None and recording.current.scope is None:
        return contextlib.nullcontext()
    return recording.replaced(scope=None if gpu is None else Scope(gpu, lenient=True))


def following(what: str, storage: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """`working_on` the GPU that this storage is on, if it is on one."""
    gpu = common_device(what, storage) if storage else None
    return contextlib.nullcontext() if gpu is None else working_on(gpu)


def follows_inputs[Function: Callable[..., Any]](function: Function) -> Function:
    """For an op that is composed of others, and makes helper tensors for them."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if not OPENED or recording.current.tracer is not None:
            return function(*args, **kwargs)
        lists = (value if type(value) in (list, tuple) else [value] for value in (*args, *kwargs.values()))
        given = [value._data for own in lists for value in own if hasattr(value, "_data")]
        with following(function.__name__, given):
            return function(*args, **kwargs)

    return wrapped  # type: ignore[return-value]
