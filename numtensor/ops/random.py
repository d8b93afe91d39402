"""Random tensors. Each call draws one key, and its values are a function of that key and their positions."""

import collections
import hashlib
import itertools
import math
import os
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np

from numtensor import kernels, ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import gpu as backend
from numtensor.kernels import threads
from numtensor.kernels.gpu.array import on_device, on_host
from numtensor.kernels.memory import allocate, contiguous
from numtensor.ops.arguments import Shape, known, operand, size_argument, sizes_argument
from numtensor.ops.fusing import fused
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.dtypes import DType
from numtensor.tensor.op import Effect, Op, apply
from numtensor.tensor.placement import follows_inputs
from numtensor.tensor.recording import current
from numtensor.tensor.storage import Array, gpu_of
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

__all__ = ["categorical", "normal", "set_seed", "shuffle", "truncated_normal", "uniform"]


def key_of(*parts: Any) -> int:
    """A signed 64-bit key that depends on all of these integers."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), signed=True)


class _State:
    """The global seed, and how many keys were drawn with each op seed since it was set."""

    def __init__(self, seed: int | None) -> None:
        self.seed, self.entropy = seed, secrets.randbits(64)
        self.counters: dict[int | None, Iterator[int]] = collections.defaultdict(itertools.count)


_state = _State(None)


def _after_fork() -> None:
    _state.entropy = secrets.randbits(64)  # Or every worker would draw the same.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def set_seed(seed: int | None) -> None:
    """Make all later draws, dataset shuffles and default embedding tables repeatable. None undoes that."""
    global _state
    _state = _State(None if seed is None else whole_number("seed", seed))


def global_seed() -> int | None:
    return _state.seed


def next_key(seed: int | None = None) -> int:
    """A new key. The sequence repeats from run to run if there is a global seed or a `seed`."""
    if current.random_keys is not None:
        return current.random_keys(seed)
    state = _state
    return key_of(
        state.entropy if state.seed is None and seed is None else state.seed, seed, next(state.counters[seed])
    )


KEY = Op("random_key", lambda seed: np.array(next_key(seed)), lambda seed: Abstract((), np.int64), effect=Effect.DRAWS)


def draws(keys: Array, distribution: str, shape: Shape, dtype: DType) -> Array:
    """An array of `shape` for each key."""
    out: Any = allocate(keys.shape + shape, dtype.dtype, gpu=gpu_of(keys))
    count, flat_keys = math.prod(shape), contiguous(keys).reshape(-1)
    if out.size and gpu_of(keys):
        backend.sequences.draw(distribution, flat_keys, out)  # type: ignore[arg-type]
    elif out.size:
        fill, flat = kernels.sampling.filler(distribution, dtype.dtype), out.reshape(-1)
        threads.in_parts(lambda start, stop: fill(flat_keys, count, flat, start, stop), out.size, out.size)
    return out


_DRAW = Op("draw", draws, lambda key, distribution, shape, dtype: Abstract(known(shape), dtype.dtype), draws)


def _key(seed: Any) -> Tensor:
    return apply(KEY, seed=None if seed is None else whole_number("seed", seed))


def _draw(distribution: str, shape: Any, dtype: DType, seed: Any) -> Tensor:
    return apply(_DRAW, _key(seed), distribution=distribution, shape=sizes_argument("shape", shape), dtype=dtype)


def _floats(distribution: str, shape: Any, dtype: Any, seed: Any) -> Tensor:
    dtype = dtypes.as_dtype(dtype)
    if not dtype.is_floating:
        raise DTypeError(f"There is no {distribution} distribution of {dtype.name}.")
    if dtype is not dtypes.float16:
        return _draw(distribution, shape, dtype, seed)
    wide = _draw(distribution, shape, dtypes.float32, seed)
    return ops.cast(
        ops.floor(wide * 2048) / 2048 if distribution == "uniform" else wide, dtype
    )  # Never rounded up to 1.


def _moved(x: Tensor, scale: Any, shift: Any) -> Tensor:
    x = x if type(scale) in (int, float) and scale == 1 else x * scale
    return x if type(shift) in (int, float) and shift == 0 else x + shift


@follows_inputs
def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Floats or integers from `minval` up to but not including `maxval`, which for floats is by default 1."""
    dtype = dtypes.as_dtype(dtype)
    if not dtype.is_integer:
        high = 1 if maxval is None else maxval
        plain = {type(minval), type(high)} <= {int, float}
        x = _moved(
            _floats("uniform", shape, dtype, seed), high - minval if plain else operand(high, dtype) - minval, minval
        )
        if plain and (minval, high) != (0, 1) and minval < high:  # Rounding may have reached maxval.
            return ops.minimum(x, np.nextafter(*np.array([high, minval], dtype.dtype)))
        return x
    if maxval is None:
        raise InvalidArgumentError("Random integers need a maxval.")
    low, high = operand(minval, dtype), operand(maxval, dtype)
    low_bits = ops.cast(low, dtypes.uint64)
    # An empty range divides by zero.
    span = ops.where(high > low, ops.cast(high, dtypes.uint64) - low_bits, 0)
    if not ops.arguments.is_traced(span) and not span._data.all():
        raise InvalidArgumentError(f"maxval must be above minval; got {minval} and {maxval}.")
    return ops.cast(_draw("bits", shape, dtypes.uint64, seed) % span + low_bits, dtype)


@follows_inputs
def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed floats."""
    return _moved(_floats("normal", shape, dtype, seed), stddev, mean)


@follows_inputs
def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Like `normal`, but values more than two deviations from the mean are drawn again."""
    return _moved(_floats("truncated_normal", shape, dtype, seed), stddev, mean)


def _permutations(keys: Array, count: int) -> Array:
    out = allocate((*keys.shape, count), np.dtype(np.int64))
    kernels.shuffling.permute(contiguous(on_host(keys)).reshape(-1), count, out.reshape(-1))
    return on_device(out, gpu_of(keys))


_PERMUTATION = Op("permutation", _permutations, lambda key, count: Abstract(known([count]), np.int64), _permutations)


@follows_inputs
def shuffle(value: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """The slices on the first axis in a random order."""
    x, key = operand(value), _key(seed)
    return ops.gather(x, apply(_PERMUTATION, key, count=ops.shapes.sizes(x)[0])) if x.ndim else x


@fused
def _odds(scores: Tensor) -> Tensor:
    """A row without a finite score is all NaN."""
    finite = ops.where(ops.is_finite(scores), scores, -math.inf)
    return ops.exp(finite - ops.reduce_max(finite, 1, keepdims=True))


def categorical(logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None, name: str | None = None) -> Tensor:
    """For each row of a matrix of log-probabilities, which need not be normalised, `num_samples` class numbers."""
    scores = ops.cast(ops.ensure_shape(logits, [None, None]), dtypes.float64)
    ends = ops.cumsum(_odds(scores), 1)
    if scores.shape[1] == 0 or ops.reduce_any(ops.is_nan(ends[:, :1])):
        raise InvalidArgumentError("Each row of logits needs a finite value.")
    picks = uniform(
        [ops.shapes.sizes(scores)[0], size_argument("num_samples", num_samples)], dtype=dtypes.float64, seed=seed
    )
    return ops.searchsorted(ends, picks * ends[:, -1:], "right", dtypes.int64 if dtype is None else dtype)
