"""Most ops need their inputs' ranks when they are recorded. A placeholder without a shape has one only in a run."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from numtensor import ops
from numtensor.errors import OpError
from numtensor.tensor import dtypes, nest, recording
from numtensor.tensor.ragged import wrap
from numtensor.tensor.symbol import Abstract, Symbol
from numtensor.tensor.tensor import Tensor
from numtensor.tracing.stateful import results_of

_RANKS_TRIED = (2, 1, 0, 3, 4)


def stand_in(tensor: Any, size: int, value: int, rank: int, rows: int | None = None) -> Tensor:
    """A real tensor that `tensor` could be. `rank`, `size` and, on the first axis, `rows` fill in what is unknown."""
    known = [None] * rank if tensor._data.shape is None else tensor._data.shape
    shape = [own if own is not None else size if axis or rows is None else rows for axis, own in enumerate(known)]
    return ops.fill(shape, ".") if tensor.dtype is dtypes.string else ops.cast(ops.fill(shape, value), tensor.dtype)


def at_any_rank(function: Callable[..., Any]) -> Callable[..., Any]:
    """If `function` cannot be recorded for want of a rank, the whole call becomes one op of the graph."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError, OpError:
            structure, leaves = nest.flatten((args, kwargs), lists=True)
            traced = {at: leaf for at, leaf in enumerate(leaves) if type(leaf) is Tensor and type(leaf._data) is Symbol}
            if recording.open_graph() is None or all(leaf._data.shape is not None for leaf in traced.values()):
                raise

            def on(tensors: Any) -> tuple[nest.Structure, list[Any]]:
                args, kwargs = structure.build(
                    (dict(enumerate(leaves)) | dict(zip(traced, tensors, strict=True))).values()
                )
                return nest.flatten(function(*args, **kwargs), lists=True)

            tried = None
            for rank in _RANKS_TRIED:  # Only to learn the results' structure and dtypes.
                with recording.replaced(tracer=None), contextlib.suppress(OpError):
                    tried = tried or on([stand_in(leaf, 2, 0, rank) for leaf in traced.values()])
            if tried is None or any(type(result) is not Tensor for result in tried[1]):
                raise
            kinds = [Abstract(None, result._data.dtype) for result in tried[1]]
            found = results_of(lambda *data: [own._data for own in on(map(wrap, data))[1]], kinds, *traced.values())
            return tried[0].build(found)

    return call
