"""What stands in for storage while a function is traced."""

from typing import Any, NoReturn

import numpy as np


class Abstract:
    """The kind, shape and dtype of a value. A size is None where it is unknown, and so is a shape of unknown rank."""

    __slots__ = ("dtype", "is_row", "ragged_rank", "shape", "sparse")

    def __init__(self, shape: Any, dtype: Any, ragged_rank: int = 0, sparse: bool = False) -> None:
        self.shape: Any = None if shape is None else tuple(shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.ragged_rank = ragged_rank
        self.sparse = sparse
        self.is_row = False  # Whether it is a row of a ragged tensor, so that a batch of such is ragged again.

    @staticmethod
    def of(data: Any) -> Abstract:
        """The description of any storage, or a plain copy of a description."""
        kind = Abstract(data.shape, data.dtype, getattr(data, "ragged_rank", 0), getattr(data, "sparse", False))
        kind.is_row = getattr(data, "is_row", False)
        return kind

    def admits(self, data: Any) -> bool:
        """Whether this describes some storage, or could describe what a symbol stands for."""
        if (data.dtype, getattr(data, "ragged_rank", 0), getattr(data, "sparse", False)) != self.key()[1:]:
            return False
        if self.shape is None or data.shape is None or self.shape == data.shape:
            return True
        pairs = zip(self.shape, data.shape, strict=False)
        return len(self.shape) == len(data.shape) and all(a is None or b is None or a == b for a, b in pairs)

    def key(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.ragged_rank, self.sparse


class Symbol(Abstract):
    """Value number `slot` of a trace."""

    __slots__ = ("slot", "trace")

    def __init__(self, abstract: Abstract, trace: Any, slot: int) -> None:
        super().__init__(*abstract.key())
        self.trace = trace
        self.slot = slot

    def refuse(self, reason: str) -> NoReturn:
        """End the trace: its function does something that needs real values."""
        self.trace.refuse(reason)
        raise AssertionError
