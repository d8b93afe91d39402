"""Spreads, norms and softmax, composed from reductions."""

import math
from typing import Any

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.ops.arguments import axes_argument, borrowed, operand
from numtensor.ops.arithmetic import quotient_dtype
from numtensor.ops.fusing import fused
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.recording import current
from numtensor.tensor.tensor import Tensor

__all__ = [
    "clip_by_norm",
    "l2_normalize",
    "log_softmax",
    "moments",
    "norm",
    "reduce_logsumexp",
    "reduce_std",
    "reduce_variance",
    "softmax",
]


@fused
def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """The mean squared distance from the mean, along `axis`."""
    x = borrowed(input_tensor)
    x = ops.cast(x, quotient_dtype(x.dtype.dtype))
    mean = ops.reduce_mean(x, axis, keepdims=True)
    if type(x) is RaggedTensor:
        mean = x.with_flat_values(ops.ragged.spread_back(mean, x, axes_argument(axis, x.ndim)))
    return ops.reduce_mean(ops.square(x - mean), axis, keepdims)


def _root(squares: Any) -> Any:
    """At a length of 0, the gradient is 0 and not NaN."""
    return ops.sqrt(ops.where(squares == 0, 0, squares) if current.tapes else squares)


def reduce_std(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
    """The root of `reduce_variance`."""
    return _root(reduce_variance(input_tensor, axis, keepdims))


def moments(x: Any, axes: Any, *, keepdims: bool = False, name: str | None = None) -> tuple[Any, Any]:
    """The mean and the variance along `axes`."""
    return ops.reduce_mean(x, axes, keepdims), reduce_variance(x, axes, keepdims)


def _peak(x: Any, axis: Any) -> Tensor:
    """What to subtract so that exponentials cannot overflow."""
    peak = ops.stop_gradient(ops.reduce_max(x, axis, keepdims=True))
    return ops.where(ops.is_finite(peak), peak, 0)


@fused
def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """`log(sum(exp(x)))` along `axis`, without overflow."""
    x = operand(input_tensor)
    peak = _peak(x, axis)
    total = ops.log(ops.reduce_sum(ops.exp(x - peak), axis, keepdims))
    return total + ops.reshape(peak, ops.shapes.sizes(total))


@fused
def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Any:
    """Exponentials that add up to 1 along `axis`, by default the last."""
    x, axis = borrowed(logits), -1 if axis is None else axis
    grown = ops.exp(x - _peak(x, axis))
    return grown / ops.reduce_sum(grown, axis, keepdims=True)


@fused
def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    x, axis = operand(logits), -1 if axis is None else axis
    shifted = x - _peak(x, axis)
    return shifted - ops.log(ops.reduce_sum(ops.exp(shifted), axis, keepdims=True))


@fused
def norm(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None, name: str | None = None
) -> Tensor:
    """The `ord`-norm of vectors along `axis`, or of all values. For a pair of axes, the Frobenius norm."""
    x, keep = operand(tensor), bool(keepdims)
    matrices = isinstance(axis, list | tuple) and len(axis) > 1
    if ord in ("euclidean", "fro") or (ord == 2 and not matrices):
        return _root(ops.reduce_sum(ops.square(x), axis, keep))
    if matrices or isinstance(ord, str) or ord <= 0:
        raise InvalidArgumentError(f"ord must be 'euclidean', 'fro' or, for vectors, a positive number; got {ord!r}.")
    if ord == math.inf:
        return ops.reduce_max(abs(x), axis, keep)
    if ord == 1:
        return ops.reduce_sum(abs(x), axis, keep)
    return ops.reduce_sum(abs(x) ** ord, axis, keep) ** (1 / ord)


@fused
def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None) -> Tensor:
    """Scale to length 1 along `axis`. `epsilon` is the least squared length that is divided by."""
    tensor = operand(x)
    return tensor * ops.rsqrt(ops.maximum(ops.reduce_sum(ops.square(tensor), axis, keepdims=True), epsilon))


@fused
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Scale down so that the length along `axes`, or of all values, is at most `clip_norm`."""
    x = operand(t)
    squares, limit = ops.reduce_sum(ops.square(x), axes, keepdims=True), operand(clip_norm, x.dtype)
    long = squares > limit * limit
    return x * ops.where(long, limit * ops.rsqrt(ops.where(long, squares, 1)), 1)
