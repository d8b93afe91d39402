"""Products of matrices, by BLAS."""

import math
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import gpu as backend
from numtensor.kernels import threads
from numtensor.kernels.memory import contiguous
from numtensor.ops import batching
from numtensor.ops.arguments import axis_argument, broadcast_shape, of_one_dtype, require_kinds, sizes_argument
from numtensor.ops.shapes import reshape, sizes, sum_to, transpose
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.storage import Array, Dense, gpu_of, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

__all__ = ["matmul", "matvec", "tensordot"]


_DEEP, _SMALL_RESULT = 1 << 16, 1 << 8
_PIECE, _PIECES_AT_ONCE = 1 << 11, 16


def _infer(a: Any, b: Any) -> Abstract:
    require_kinds("matmul", a, "iuf")
    if min(len(a.shape), len(b.shape)) < 2 or (a.shape[-1] != b.shape[-2] and None not in (a.shape[-1], b.shape[-2])):
        raise InvalidArgumentError(f"matmul needs shapes (..., m, k) and (..., k, n); got {a.shape} and {b.shape}.")
    return Abstract((*broadcast_shape("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)


def _matmul(a: Dense, b: Dense) -> Array:
    left, right = to_array(a), to_array(b)
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != len(right) or left.dtype.kind not in "iuf":
        shape = _infer(a, b).shape
        if math.prod(right.shape[:-2]) == 1:  # One product in place of many.
            rows = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
            return _matmul(rows, right.reshape(right.shape[-2:])).reshape(shape)
    if left.dtype == np.float16:  # BLAS has no float16.
        return _matmul(left.astype(np.float32), right.astype(np.float32)).astype(np.float16)
    if gpu_of(left):
        return backend.products.matmul(left, right)
    if left.ndim == right.ndim == 2 and len(right) >= _DEEP and len(left) * right.shape[1] <= _SMALL_RESULT:
        return _deep_product(left, right)
    return np.matmul(*[array if array.flags.forc else contiguous(array) for array in (left, right)])


def _deep_product(left: Array, right: Array) -> Array:
    """BLAS divides only the result among its threads, which leaves a small one, as of `X.T @ X`, to a single core."""

    whole = len(right) // _PIECE * _PIECE
    lefts = left[:, :whole].reshape(len(left), whole // _PIECE, _PIECE).swapaxes(0, 1)
    rights = right[:whole].reshape(whole // _PIECE, _PIECE, right.shape[1])

    def partial(start: int) -> Array:
        pieces = slice(start, start + _PIECES_AT_ONCE)
        with np.errstate(all="ignore"):
            # The copy keeps NumPy from choosing its symmetric routine, which is twice as slow on these shapes.
            return np.matmul(lefts[pieces], rights[pieces].copy()).sum(0, left.dtype)

    return sum(threads.parallel_map(partial, range(0, len(rights), _PIECES_AT_ONCE)), left[:, whole:] @ right[whole:])


def _gradient(index: int, g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return sum_to(matmul(a, g, transpose_a=True), b) if index else sum_to(matmul(g, b, transpose_b=True), a)


_MATMUL = Op("matmul", _matmul, _infer, lambda *pair: _matmul(*batching.aligned(pair)), _gradient)


@operator
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """The product of the matrices on the last two axes. The other axes broadcast."""
    pair = zip(of_one_dtype((a, b)), (transpose_a or adjoint_a, transpose_b or adjoint_b), strict=True)
    return apply(_MATMUL, *[transpose(x, [*range(x.ndim - 2), -1, -2]) if turn else x for x, turn in pair])


def matvec(a: Any, b: Any, transpose_a: bool = False, *, name: str | None = None) -> Tensor:
    """The product of matrices `a` and vectors `b`."""
    matrices, vectors = of_one_dtype((a, b))
    return matmul(matrices, vectors[..., None], transpose_a)[..., 0]


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sum products over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes."""
    left, right = of_one_dtype((a, b))
    named = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed, kept, matrices = [], [], []
    for x, own in zip((left, right), named, strict=True):
        inner = [axis_argument(axis, x.ndim) for axis in sizes_argument("axes", own, None)]
        outer = [axis for axis in range(x.ndim) if axis not in inner]
        summed.append([sizes(x)[axis] for axis in inner])
        kept.append([sizes(x)[axis] for axis in outer])
        matrices.append(reshape(transpose(x, outer + inner), [math.prod(kept[-1]), math.prod(summed[-1])]))
    ops.arguments.merged("tensordot", *map(ops.arguments.known, summed))
    return reshape(matmul(matrices[0], matrices[1], transpose_b=True), kept[0] + kept[1])
