"""What batching rules share. Their inputs have an element axis in front, of size 1 if all elements share the input."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.tensor.storage import Dense, rearranged


def to_rank(data: Dense, rank: int) -> Dense:
    """Add axes after the element axis, so that elements broadcast against each other as they would alone."""
    missing = rank - len(data.shape)
    return rearranged(data, lambda array: array[(slice(None),) + (None,) * missing]) if missing else data


def aligned(inputs: Sequence[Dense]) -> list[Dense]:
    rank = max(len(data.shape) for data in inputs)
    return [to_rank(data, rank) for data in inputs]


def unshared(inputs: Sequence[Dense]) -> list[Dense]:
    """Each input with a row for every element."""
    rows = max(data.shape[0] for data in inputs)
    return [rearranged(data, lambda array: np.broadcast_to(array, (rows, *array.shape[1:]))) for data in inputs]


def on_next_axis(evaluate: Callable[..., Any]) -> Callable[..., Any]:
    """The rule of an op whose only concern with shape is its `axis`."""
    return lambda *inputs, axis, **attributes: evaluate(*unshared(inputs), axis=axis + 1, **attributes)
