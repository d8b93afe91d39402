"""The kind of op that maps values to values: how one runs alone, and how several run as one loop."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError
from numtensor.kernels import bulk
from numtensor.kernels import gpu as backend
from numtensor.kernels.broadcasting import LARGE, Link, run_chain, run_numpy
from numtensor.kernels.gpu.array import ARRAYS, DeviceArray, on_host, refuse_on_gpu
from numtensor.ops import batching
from numtensor.ops.arguments import borrowed, broadcast_shape, of_one_dtype, operand
from numtensor.tensor.convert import plain_numbers
from numtensor.tensor.dtypes import BY_NUMPY
from numtensor.tensor.op import QUIET, Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.recording import recorders
from numtensor.tensor.storage import Array, Dense, Masked, gpu_of, missing_mask, with_gaps
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

BOOL = np.dtype(bool)
NUMBERS, SIGNED, FLOATS, BITS, ANYTHING = "iuf", "if", "f", "biu", "biufO"


class Elementwise(Op):
    """An op with a scalar rule of the same name in `kernels.chains.RULES`. Its operands share one dtype.

    Args:
        numpy: The same rule for small arrays. It raises the op's errors.
        kinds: The NumPy kinds of dtype that it takes.
        gradients: For each input, a function of the result's gradient, the result and the inputs.
        result: The result's dtype from the operands' dtype, if it differs.
        vectorised: If the scalar rule cannot be, it would slow a whole chain down, so large arrays stay with NumPy.
        text: The rule for strings.
    """

    def __init__(
        self,
        name: str,
        numpy: Callable[..., Any],
        kinds: str,
        *gradients: Callable[..., Any],
        result: Callable[..., np.dtype[Any]] | None = None,
        vectorised: bool = True,
        text: Callable[..., Dense] | None = None,
    ) -> None:
        gradient = self._gradient if gradients else None
        super().__init__(name, self._evaluate, self._infer, self._batch, gradient, per_value=True)
        self.numpy, self.kinds, self._vectorised = numpy, kinds, vectorised
        self._gradients, self._result, self._text = gradients, result, text

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]], **attributes: Any) -> np.dtype[Any]:
        if len(set(dtypes)) > 1 or dtypes[0].kind not in self.kinds:
            names = " and ".join(BY_NUMPY[dtype].name for dtype in dtypes)
            raise DTypeError(f"{self.name} is not defined for {names}. Convert with nt.cast first.")
        return dtypes[0] if self._result is None else self._result(dtypes[0], **attributes)

    def has_kernel(self, dtypes: Sequence[np.dtype[Any]], result: np.dtype[Any]) -> bool:
        # Through float32, a float16 would be rounded twice.
        return self._vectorised and dtypes[-1].kind != "O" and not (result == "e" and dtypes[-1].itemsize > 4)

    def _infer(self, *inputs: Any, **attributes: Any) -> Abstract:
        dtype = self.result_dtype([data.dtype for data in inputs], **attributes)
        return Abstract(broadcast_shape(self.name, *[data.shape for data in inputs]), dtype)

    def _evaluate(self, *inputs: Any, **attributes: Any) -> Dense:
        x, y = inputs[-2] if len(inputs) > 1 else inputs[0], inputs[-1]
        if (
            type(x) is type(y) is type(inputs[0]) is np.ndarray
            and (len(inputs) < 3 or x.size * y.size * inputs[0].size < LARGE)
            and x.dtype == y.dtype
            and x.dtype.kind in self.kinds
            and (x.size if x.shape == y.shape else x.size * y.size) < LARGE
        ):
            return np.asarray(self.numpy(*inputs, **attributes))
        dtypes = [data.dtype for data in inputs]
        dtype = self.result_dtype(dtypes, **attributes)
        kinds = set(map(type, inputs))
        if not kinds.issubset(ARRAYS):
            return self._with_gaps_or_text(inputs, attributes)
        links = (Link(self.name, tuple(range(len(inputs))), dtype),)
        if DeviceArray in kinds:
            result: Any = backend.elementwise.run_chain(links, inputs)
            if result is None:
                self.numpy(*map(on_host, inputs), **attributes)  # It raises, in the CPU's words.
            return result
        broadcast = np.broadcast(*inputs)
        if broadcast.size < LARGE:
            return np.asarray(self.numpy(*inputs, **attributes))
        if self.has_kernel(dtypes, dtype):
            out = run_chain(links, inputs, broadcast.shape)
            if out is not None:
                return out
        return run_numpy(
            functools.partial(self.numpy, **attributes) if attributes else self.numpy, inputs, broadcast.shape, dtype
        )

    def _with_gaps_or_text(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> Dense:
        if isinstance(inputs[0], Strings):
            assert self._text is not None
            if any(map(gpu_of, inputs)):
                refuse_on_gpu(f"{self.name} of strings")
            return self._text(*inputs, **attributes)
        # Gaps become 1, which no op refuses.
        filled = [bulk.select(d.valid, d.values, 1) if isinstance(d, Masked) else d for d in inputs]
        result: Any = self._evaluate(*filled, **attributes)
        gaps = functools.reduce(np.logical_or, [missing_mask(data) for data in inputs if isinstance(data, Masked)])
        return with_gaps(result, np.broadcast_to(~gaps, result.shape))

    def _batch(self, *inputs: Dense, **attributes: Any) -> Dense:
        return self._evaluate(*batching.aligned(inputs), **attributes)

    def _gradient(self, index: int, g: Tensor, y: Tensor, *inputs: Tensor, **_: Any) -> Tensor:
        return ops.shapes.sum_to(self._gradients[index](g, y, *inputs), inputs[index])

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        """Apply the op to tensors, of which some may be ragged."""
        if RaggedTensor in map(type, operands):
            return ops.ragged.map_aligned(functools.partial(self, **attributes), operands)
        return apply(self, *operands, **attributes)


def unary(op: Elementwise, meaning: str) -> Callable[..., Any]:
    """The public function for an op of one operand."""
    numpy, kinds = op.numpy, op.kinds

    def function(x: Any, name: str | None = None) -> Any:
        if type(x) is not Tensor:
            return op(borrowed(x))
        a = x._data
        if type(a) is np.ndarray and not recorders and a.size < LARGE and a.dtype.kind in kinds:
            return Tensor(np.asarray(QUIET.copy().run(numpy, a)))
        return apply(op, x)

    return _published(function, op, meaning)


@functools.lru_cache(256, typed=True)
def _number(value: float, dtype: np.dtype[Any]) -> Array | None:
    return plain_numbers(value, BY_NUMPY[dtype])


def binary(op: Elementwise, meaning: str) -> Callable[..., Any]:
    """The public function for an op of two operands."""
    numpy, kinds = op.numpy, op.kinds

    def function(x: Any, y: Any, name: str | None = None) -> Any:
        kind = type(y)
        if type(x) is not Tensor or not (kind is Tensor or kind is int or kind is float or kind is str):
            return op(*of_one_dtype((x, y), borrowed))
        a = x._data
        # On a few values, going through `apply` would take longer than NumPy does.
        if type(a) is np.ndarray and not recorders and a.size < LARGE and (dtype := a.dtype).kind in kinds:
            b = y._data if kind is Tensor else _number(y, dtype) if y or kind is int else None  # As keys, -0.0 is 0.0.
            if type(b) is np.ndarray and b.dtype is dtype and (not b.ndim or b.shape == a.shape):
                return Tensor(np.asarray(QUIET.copy().run(numpy, a, b)))
        return apply(op, x, y if kind is Tensor else operand(y, x.dtype))

    return _published(function, op, meaning)


def _published(function: Callable[..., Any], op: Op, meaning: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = op.name
    function.__module__ = "numtensor.ops"
    function.__doc__ = f"Elementwise {meaning}."
    return operator(function)


class Member(NamedTuple):
    """An op of a chain. `link.arguments` count through the chain's inputs and then its members."""

    op: Elementwise
    attributes: dict[str, Any]
    link: Link


def _evaluate_chain(*inputs: Any, members: tuple[Member, ...]) -> Dense:
    """One loop for large arrays. Otherwise, or to find the error, op by op."""
    if all(type(data) is np.ndarray for data in inputs) and math.prod([data.size or 1 for data in inputs]) >= LARGE:
        shape = np.broadcast_shapes(*[data.shape for data in inputs])
        if math.prod(shape) >= LARGE:
            out = run_chain(tuple(member.link for member in members), inputs, shape)
            if out is not None:
                return out
    elif DeviceArray in map(type, inputs) and all(type(data) in ARRAYS for data in inputs):
        result: Any = backend.elementwise.run_chain(tuple(member.link for member in members), inputs)
        if result is not None:
            return result
    values: list[Array] = list(inputs)
    for op, attributes, link in members:
        values.append(op.evaluate(*[values[index] for index in link.arguments], **attributes))
    return values[-1]


CHAIN = Op(
    "chain",
    _evaluate_chain,
    lambda *inputs, members: Abstract(broadcast_shape("chain", *[x.shape for x in inputs]), members[-1].link.dtype),
    lambda *inputs, members: _evaluate_chain(*batching.aligned(inputs), members=members),
    per_value=True,
)
