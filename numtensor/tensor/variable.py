"""Tensors whose value can change."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels.gpu.array import ARRAYS
from numtensor.kernels.memory import copy_of
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.operators import registered
from numtensor.tensor.placement import in_scope, moved
from numtensor.tensor.recording import open_graph, refuse_tracing
from numtensor.tensor.storage import Array, Dense, gpu_of, map_arrays, read_only
from numtensor.tensor.tensor import Tensor, TensorLike

# One for all variables: updates are short, and a lock of its own would stop a variable from being copied.
UPDATING = threading.RLock()

MAKES_A_VARIABLE = "makes a variable"


class Variable(TensorLike):
    """A named value of fixed shape and dtype. Tensors read from it earlier never change.

    Gradient tapes watch it if it is `trainable`, and traced functions read it anew on each call.
    """

    __slots__ = ("__weakref__", "_memory", "_mirrors", "initializer", "name", "trainable")
    initializer: Any  # In a graph, the operation that gives it its initial value anew.

    def __init__(
        self, initial_value: Any, trainable: bool | None = None, *, name: str | None = None, dtype: Any = None
    ) -> None:
        if (graph := open_graph()) is None:
            refuse_tracing(MAKES_A_VARIABLE)
        value = convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype)
        self._keep(in_scope(value._concrete() if graph is None else graph.adopted(self, value)))
        self.name = f"{name or 'Variable'}:0"
        self.trainable = trainable is None or bool(trainable)

    def _keep(self, data: Dense) -> None:
        self._memory = map_arrays(data, copy_of)
        self._mirrors: dict[Any, Any] = {}
        self._data = _published(self._memory) if isinstance(data, ARRAYS) else map_arrays(self._memory, read_only)

    def _replace(self, data: Dense) -> None:
        if data.shape != self._data.shape:
            raise InvalidArgumentError(f"{self.name} has shape {self.shape}, so it cannot take a {data.shape} value.")
        self._keep(moved(data, gpu_of(self._data)))

    def _update(self, change: Callable[[Array], None]) -> None:
        """Let `change` write to the memory: in place, unless some tensor still shows it."""
        if not isinstance(self._memory, ARRAYS):
            raise DTypeError(f"{self.name} holds text or gaps, so it can only be assigned as a whole.")
        shown = weakref.ref(self._data)
        self._data = _published(self._memory)
        if shown() is not None:
            self._keep(self._memory)
        change(self._memory)
        self._mirrors = {}

    def _mirror_on(self, gpu: Any) -> Any:
        """A copy of the values on another device, which is kept until they change."""
        with UPDATING:
            if gpu not in self._mirrors:
                self._mirrors[gpu] = moved(self._data, gpu)
            return self._mirrors[gpu]

    def _concrete(self) -> Any:
        refuse_tracing("reads the values of a variable")
        return self._data

    def __bool__(self) -> bool:
        return bool(self.value())

    def value(self) -> Tensor:
        """The present value, as a tensor."""
        return convert_to_tensor(self)

    read_value = value

    def assign(self, value: Any) -> Variable:
        """Replace the value with one of the same shape."""
        return registered("assign")(self, value, None)

    def assign_add(self, delta: Any) -> Variable:
        """Add a value of the same shape. `IndexedSlices` touch only their rows."""
        return registered("assign")(self, delta, "add")

    def assign_sub(self, delta: Any) -> Variable:
        """Subtract a value of the same shape. `IndexedSlices` touch only their rows."""
        return registered("assign")(self, delta, "subtract")

    scatter_add, scatter_sub = assign_add, assign_sub

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (Tensor(self._data), self.trainable), (None, {"name": self.name})

    def __repr__(self) -> str:
        return (
            f"<nt.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}, {Tensor(self._data)._described()}>"
        )


def _published(memory: Any) -> Array:
    """A read-only array that every view of it keeps alive, so that its life tells whether any is left."""
    if gpu_of(memory) is None:
        return np.asarray(memoryview(memory).toreadonly())
    view: Any = read_only(memory)
    view.base = None
    return view
