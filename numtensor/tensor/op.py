"""The record of a primitive operation, and the one way to run it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numtensor.tensor.storage import Dense
from numtensor.tensor.tensor import Tensor


@dataclass(frozen=True)
class Op:
    """A primitive. `evaluate` takes the inputs' storage and the op's attributes, checks them, and gives storage."""

    name: str
    evaluate: Callable[..., Dense]


def apply(op: Op, *inputs: Tensor, **attributes: Any) -> Tensor:
    """Run `op`."""
    return Tensor(op.evaluate(*[tensor._data for tensor in inputs], **attributes))
