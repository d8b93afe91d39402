"""Reverse-mode differentiation of the ops that ran, or were traced, inside a `with` block."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels.gpu.array import OPENED
from numtensor.ops.transfers import to_gpu_or_cpu
from numtensor.ops.variables import READ
from numtensor.tensor import recording
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.nest import flatten
from numtensor.tensor.op import Op
from numtensor.tensor.placement import working_on
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import gpu_of
from numtensor.tensor.tensor import Stored
from numtensor.tensor.variable import Variable


class _Entry(NamedTuple):
    op: Op
    inputs: Sequence[Any]
    attributes: dict[str, Any]
    result: Any


class GradientTape:
    """Records the ops on trainable variables and watched tensors, for `gradient`.

    Args:
        persistent: Allow more than one call of `gradient`.
        watch_accessed_variables: If false, only what is passed to `watch` is followed.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watch_variables = persistent, watch_accessed_variables
        self._scope = contextlib.ExitStack()
        self.reset()

    def reset(self) -> None:
        """Forget all that was recorded and watched."""
        self._entries: list[_Entry] | None = []
        self._followed: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if self in recording.current.tapes:
            raise InvalidArgumentError("This tape is already recording.")
        self._scope.enter_context(recording.replaced(tapes=(*recording.current.tapes, self)))
        return self

    def __exit__(self, *error: object) -> None:
        self._scope.close()

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leave the ops of a `with` block off this tape."""
        with recording.replaced(tapes=tuple(tape for tape in recording.current.tapes if tape is not self)):
            yield

    def watch(self, tensor: Any) -> None:
        """Follow a float tensor or variable, or each in a structure of them."""
        for leaf in flatten(tensor, lists=True)[1]:
            if not isinstance(leaf, Stored) or not leaf.dtype.is_floating:
                raise DTypeError(f"Only float tensors and variables have gradients; got {leaf!r}. Use nt.cast.")
            self._followed[id(leaf)] = leaf

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that are followed, in the order of their first use."""
        return tuple(value for value in self._followed.values() if isinstance(value, Variable))

    def record(self, op: Op, inputs: Sequence[Any], attributes: dict[str, Any], result: Any) -> None:
        """Note an op that has run. `apply` calls this."""
        if self._entries is None or (op.gradient is None and op is not READ) or result._data.dtype.kind != "f":
            return
        if op is READ:
            inputs = [variable := attributes["variable"]]
            if variable.trainable and self._watch_variables:
                self._followed[id(variable)] = variable
        if any(id(tensor) in self._followed for tensor in inputs):
            self._followed[id(result)] = result
            self._entries.append(_Entry(op, inputs, attributes, result))

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "none"
    ) -> Any:
        """The gradient of the sum of `target` for each of `sources`, in their structure.

        A source that `target` does not depend on gets None, or zeros with `unconnected_gradients="zero"`. A table that
        was only read by `gather` or as embeddings gets `IndexedSlices`. `output_gradients` weight the targets.
        """
        if self._entries is None:
            raise RuntimeError("This tape has given its gradient. For more, make it with persistent=True.")
        if unconnected_gradients not in ("none", "zero"):
            raise InvalidArgumentError(
                f"unconnected_gradients must be 'none' or 'zero'; got {unconnected_gradients!r}."
            )
        (structure, wanted), (shape, targets) = flatten(sources, lists=True), flatten(target, lists=True)
        for value in (*wanted, *targets):
            if not isinstance(value, Stored):
                raise DTypeError(f"Targets and sources must be tensors or variables; got a {type(value).__name__}.")
        weights = [None] * len(targets) if output_gradients is None else shape.leaves(output_gradients)
        entries, followed = list(self._entries), self._followed
        if not self._persistent:
            self._entries, self._followed = None, {id(variable): variable for variable in self.watched_variables()}
        gradients: dict[int, Any] = {}
        for tensor, weight in zip(targets, weights, strict=True):
            if id(tensor) in followed:
                seed = ops.ones_like(_values(tensor))
                _accumulate(gradients, tensor, seed if weight is None else seed * _values(weight))
        _backward(entries, gradients, set(map(id, wanted)) & followed.keys())
        zero = unconnected_gradients == "zero"
        return structure.build(_shaped_like(source, gradients.get(id(source)), zero) for source in wanted)


def _values(x: Any) -> Any:
    return x.flat_values if isinstance(x, RaggedTensor) else x.values if isinstance(x, SparseTensor) else x


def _shaped_like(source: Any, gradient: Any, zero: bool) -> Any:
    if gradient is None and not zero:
        return None
    gradient = ops.zeros_like(_values(source)) if gradient is None else gradient
    if isinstance(source, RaggedTensor):
        return source.with_flat_values(gradient)
    return source.with_values(gradient) if isinstance(source, SparseTensor) else gradient


def _accumulate(gradients: dict[int, Any], tensor: Any, gradient: Any) -> None:
    if gradient is not None:
        gradients[id(tensor)] = gradients[id(tensor)] + gradient if id(tensor) in gradients else gradient


def _backward(entries: list[_Entry], gradients: dict[int, Any], sources: set[int]) -> None:
    leads_to_source = set(sources)
    for entry in entries:
        if any(id(tensor) in leads_to_source for tensor in entry.inputs):
            leads_to_source.add(id(entry.result))
    for op, inputs, attributes, result in reversed(entries):
        g = gradients.get(id(result)) if id(result) in sources else gradients.pop(id(result), None)
        for index, tensor in enumerate(inputs if g is not None else ()):
            if id(tensor) in leads_to_source and tensor._data.dtype.kind == "f":
                if op.gradient is None:
                    part = g
                else:
                    with working_on(gpu_of(result._data)):
                        part = op.gradient(index, convert_to_tensor(g), result, *inputs, **attributes)
                if OPENED and part is not None and recording.current.tracer is None:
                    part = to_gpu_or_cpu(part, gpu_of(tensor._data))
                _accumulate(gradients, tensor, part)
