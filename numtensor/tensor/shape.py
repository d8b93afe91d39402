"""Shapes that may be partly unknown."""

import math
import operator
from collections.abc import Iterator
from typing import Any, overload

from numtensor.errors import InvalidArgumentError


class TensorShape:
    """A tuple of sizes, where `None` is an unknown size. `TensorShape(None)` has unknown rank."""

    __slots__ = ("_sizes",)
    _sizes: tuple[int | None, ...] | None

    def __init__(self, dims: Any) -> None:
        if type(dims) is tuple and set(map(type, dims)) <= {int} and min(dims, default=0) >= 0:
            self._sizes = dims
            return
        if dims is None or isinstance(dims, TensorShape):
            self._sizes = None if dims is None else dims._sizes
            return
        sizes = dims if hasattr(dims, "__iter__") and getattr(dims, "ndim", None) != 0 else [dims]
        self._sizes = tuple(None if size is None else operator.index(size) for size in sizes)
        if any(size is not None and size < 0 for size in self._sizes):
            raise InvalidArgumentError(f"Sizes cannot be negative: {self._sizes}. Use None for an unknown size.")

    @property
    def rank(self) -> int | None:
        """The number of axes, if known."""
        return None if self._sizes is None else len(self._sizes)

    ndims = rank

    def as_list(self) -> list[int | None]:
        """The sizes as a list."""
        return list(self._known())

    def is_fully_defined(self) -> bool:
        """Whether the rank and every size are known."""
        return self._sizes is not None and None not in self._sizes

    def num_elements(self) -> int | None:
        """The product of the sizes, if all are known."""
        return math.prod(size or 0 for size in self) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        """Whether one tensor could have both shapes."""
        other = TensorShape(other)
        if self.rank is None or other.rank is None:
            return True
        return self.rank == other.rank and all(
            a is None or b is None or a == b for a, b in zip(self, other, strict=True)
        )

    def concatenate(self, other: Any) -> TensorShape:
        """These sizes followed by those of `other`."""
        other = TensorShape(other)
        return TensorShape(None if self.rank is None or other.rank is None else (*self, *other))

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def _known(self) -> tuple[int | None, ...]:
        if self._sizes is None:
            raise InvalidArgumentError("The rank of this shape is unknown.")
        return self._sizes

    @overload
    def __getitem__(self, index: int) -> int | None: ...
    @overload
    def __getitem__(self, index: slice) -> TensorShape: ...
    def __getitem__(self, index: int | slice) -> int | TensorShape | None:
        if isinstance(index, slice):
            return TensorShape(None if self._sizes is None else self._sizes[index])
        return None if self._sizes is None else self._sizes[index]

    def __iter__(self) -> Iterator[int | None]:
        return iter(self._known())

    def __len__(self) -> int:
        return len(self._known())

    def __bool__(self) -> bool:
        return self._sizes is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self._sizes == TensorShape(other)._sizes
        except TypeError, InvalidArgumentError:
            return False

    def __hash__(self) -> int:
        return hash(self._sizes)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._sizes is None else list(self._sizes)})"

    def __str__(self) -> str:
        return "<unknown>" if self._sizes is None else str(self._sizes)
