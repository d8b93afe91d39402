"""Datasets inside other datasets: windows, and small datasets that a traced function makes from its element."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from numtensor import ops
from numtensor.ops.arguments import operand, size_argument
from numtensor.ops.shapes import SIZE, sizes
from numtensor.tensor import nest
from numtensor.tensor.op import apply
from numtensor.tensor.recording import current
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

_MOST_MADE = 1 << 12  # A longer range or repetition is left to a real dataset, which needs no memory for it.


class Window(Abstract):
    """A dataset of 1 to `most` elements of the kind `inner`, stored as their column. `make` gives the `Dataset`."""

    __slots__ = ("inner", "make", "most")

    def __init__(self, inner: Abstract, most: int, make: Callable[[Any, Abstract], Any]) -> None:
        super().__init__(None if inner.shape is None else (None, *inner.shape), inner.dtype)
        self.inner, self.most, self.make = inner, most, make

    @property
    def is_dense(self) -> bool:
        inner = self.inner
        return type(inner) is Abstract and inner.shape is not None and None not in inner.shape and not inner.sparse


class TooLongError(ValueError):
    """The inner dataset of this element has to be a real one."""


def making_rows() -> bool:
    """Whether a function for `flat_map` is being traced, so that the datasets that it makes are `Rows`."""
    return current.tracer is not None and current.tracer.makes_rows


class Rows:
    """What stands for a `Dataset` in a trace: tensors whose first axis counts its elements, at most `most` of them."""

    def __init__(self, rows: Any, most: int | None = None) -> None:
        self._structure, leaves = nest.flatten(rows)
        self._leaves, self._most = [operand(leaf) for leaf in leaves], most

    @property
    def rows(self) -> Any:
        return self._structure.build(self._leaves)

    def _each(self, change: Callable[[Tensor], Tensor]) -> Rows:
        return Rows(self._structure.build(map(change, self._leaves)))

    @staticmethod
    def from_tensors(tensors: Any) -> Rows:
        return Rows(tensors)._each(lambda x: x[None])

    @staticmethod
    def range(arguments: tuple[Any, ...], dtype: Any) -> Rows:
        start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        start, stop, step = (size_argument("An argument of range", bound, None) for bound in (start, stop, step))
        count = _bounded(ops.maximum(-((start - stop) // step), 0))
        return Rows(ops.cast(ops.range(count) * step + start, dtype))

    @staticmethod
    def zip(datasets: Any) -> Rows:
        structure, parts = nest.flatten(datasets)
        whole = Rows(structure.build(part.rows for part in parts))
        return whole.take(ops.reduce_min([ops.cast(sizes(x)[0], "int64") for x in whole._leaves]))

    def map(self, map_func: Callable[..., Any], *hints: Any, **named_hints: Any) -> MappedRows:
        return MappedRows(self, (map_func,))

    def take(self, count: Any, name: str | None = None) -> Rows:
        count = _bounded(size_argument("count", count), None)
        return self._each(lambda x: x[:count])

    def skip(self, count: Any, name: str | None = None) -> Rows:
        count = _bounded(size_argument("count", count), None)
        return self._each(lambda x: x[count:])

    def repeat(self, count: Any = None, name: str | None = None) -> Rows:
        count = _bounded(size_argument("count", count))
        return self._each(lambda x: ops.tile(x, [count, *[1] * (x.ndim - 1)]))

    def batch(self, batch_size: int, drop_remainder: bool = False, **hints: Any) -> Rows:
        size = int(batch_size)
        if size > 0 and drop_remainder:
            return self._each(
                lambda x: ops.reshape(x[: sizes(x)[0] // size * size], (sizes(x)[0] // size, size, *sizes(x)[1:]))
            )
        if self._most is None or self._most > size:
            self._refuse("batches of several sizes")
        return self._each(lambda x: ops.reshape(x, (1, apply(SIZE, x, axis=0), *sizes(x)[1:])))

    def _refuse(self, what: str) -> NoReturn:
        current.tracer.refuse(f"uses {what} on an inner dataset")
        raise AssertionError

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse(name)

    def __iter__(self) -> NoReturn:
        self._refuse("iteration")


@dataclass(frozen=True)
class MappedRows:
    """Rows, and the functions that are still to be applied to each. Only more maps can follow."""

    source: Rows
    functions: tuple[Callable[..., Any], ...]

    def map(self, map_func: Callable[..., Any], *hints: Any, **named_hints: Any) -> MappedRows:
        return MappedRows(self.source, (*self.functions, map_func))


def _bounded(count: Any, most: int | None = _MOST_MADE) -> Any:
    if (count < 0) if most is None else (count < 0) | (count > most):
        raise TooLongError
    return count
