"""The public `Dataset` and its iterator. Methods only check their arguments and extend a plan."""

import builtins
import math
import threading
from collections import abc
from typing import Any, Self

import numpy as np

from numtensor.data import splitting
from numtensor.data.columns import RangeColumn
from numtensor.data.plan import Batch, Node, Repeat, Rows, Shuffle, Window
from numtensor.data.table import Table
from numtensor.errors import InvalidArgumentError, OutOfRangeError
from numtensor.ops.random import next_key
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.nest import LEAF
from numtensor.tensor.recording import refuse_tracing
from numtensor.tensor.tensor import Tensor

INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2


class Iterator:
    """One pass over a dataset. Threads may share it."""

    def __init__(self, elements: abc.Iterator[Any], dataset: "Dataset") -> None:
        self._elements = elements
        self._dataset = dataset
        self._lock = threading.Lock()

    @property
    def element_spec(self) -> Any:
        """The dataset's `element_spec`."""
        return self._dataset.element_spec

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        refuse_tracing("reads a dataset")
        with self._lock:
            return next(self._elements)

    def next(self) -> Any:
        """The next element, as `next(iterator)` gives it."""
        return next(self)

    def get_next(self) -> Any:
        """The next element, or `errors.OutOfRangeError` at the end."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("End of sequence") from None


class Dataset:
    """A sequence of elements, each a tensor or a structure of them. Start with `from_tensor_slices` or `range`.

    Each method returns a new dataset. `name`, `num_parallel_calls` and `deterministic` are accepted as hints.
    """

    def __init__(self, table: Table, plan: Node | None = None) -> None:
        self._table = table
        self._plan = plan or Rows(table.rows)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "Dataset":
        """One element for each row of the tensors, arrays, lists or frames in any nesting of dicts and tuples.

        A frame becomes a dict of its columns. Rows are taken by position, and the values are copied.
        """
        return Dataset(Table.copy_of(tensors))

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: str | None = None) -> "Dataset":
        """The numbers of Python's `range(*args)`."""
        numbers = builtins.range(*(whole_number("An argument of range", value) for value in args))
        return Dataset(Table(LEAF, [RangeColumn(numbers, dtypes.as_dtype(output_type))]))

    def shuffle(
        self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: bool | None = True, name: str | None = None
    ) -> "Dataset":
        """Draw elements at random from a sliding buffer. One as large as the dataset gives a uniform shuffle.

        The order depends only on `seed` and on how many passes came before.
        """
        whole = whole_number("buffer_size", buffer_size) == UNKNOWN_CARDINALITY and self._plan.count < math.inf
        size = math.inf if whole else whole_number("buffer_size", buffer_size, least=1)
        each_iteration = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._then(Shuffle(self._plan, size, _seed(seed), each_iteration))

    def batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Stack each `batch_size` elements. The last batch may be short, unless `drop_remainder` drops it."""
        return self._then(Batch(self._plan, whole_number("batch_size", batch_size, least=1), bool(drop_remainder)))

    def take(self, count: Any, name: str | None = None) -> "Dataset":
        """The first `count` elements, or all for -1."""
        count = whole_number("count", count)
        return self._then(Window(self._plan, 0, math.inf if count < 0 else count))

    def skip(self, count: Any, name: str | None = None) -> "Dataset":
        """All but the first `count` elements. Refused after a shuffle that changes on each pass; see `split`."""
        count = whole_number("count", count, least=0)
        for node in self._plan.steps():
            if isinstance(node, Repeat):
                break
            if isinstance(node, Shuffle) and node.each_iteration:
                raise InvalidArgumentError(
                    "skip after shuffle would drop other elements on each pass, so a take/skip split would overlap. "
                    "Use Dataset.split([0.8, 0.2]), or shuffle with reshuffle_each_iteration=False."
                )
        return self._then(Window(self._plan, count, math.inf))

    def repeat(self, count: Any = None, name: str | None = None) -> "Dataset":
        """The elements `count` times over, or endlessly for None or -1."""
        times = -1 if count is None else whole_number("count", count, least=-1)
        return self._then(Repeat(self._plan, math.inf if times == -1 else times))

    def split(self, fractions: abc.Sequence[float], *, seed: Any = None) -> tuple["Dataset", ...]:
        """Divide the elements at random into disjoint parts, which are the same on every pass.

        `fractions` add up to 1. Parts keep the elements' order. After a `repeat`, or a `shuffle` that changes on each
        pass, the split applies to what went into it, and each part is then shuffled, batched and repeated alike.
        """
        shares = np.asarray(fractions)
        if shares.dtype.kind not in "iuf" or shares.ndim != 1 or (shares < 0).any() or not abs(shares.sum() - 1) < 1e-6:
            raise InvalidArgumentError(f"fractions must be a list that adds up to 1, like [0.8, 0.2]; got {fractions}.")
        return tuple(map(self._then, splitting.split(self._plan, shares.tolist(), _seed(seed))))

    def _then(self, plan: Node) -> "Dataset":
        return Dataset(self._table, plan)

    @property
    def element_spec(self) -> Any:
        """The structure of an element, with a spec for each tensor."""
        return self._table.element_spec(self._plan.shape)

    def cardinality(self) -> Tensor:
        """The number of elements, or `INFINITE_CARDINALITY`, as an int64 tensor."""
        count = self._plan.count
        return Tensor(np.array(INFINITE_CARDINALITY if count == math.inf else count, np.int64))

    def __len__(self) -> int:
        if self._plan.count == math.inf:
            raise TypeError("The dataset is endless, so it has no length. Use take, or give repeat a count.")
        return int(self._plan.count)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator:
        return Iterator(self._table.elements(self._plan.start_pass(), numpy=False), self)

    def as_numpy_iterator(self) -> Iterator:
        """Iterate with NumPy arrays in place of tensors. Strings are `bytes`, and sparse tensors stay as they are."""
        return Iterator(self._table.elements(self._plan.start_pass(), numpy=True), self)

    def __repr__(self) -> str:
        return f"<Dataset element_spec={self.element_spec}>"


def _seed(seed: Any) -> int:
    return next_key() if seed is None else whole_number("seed", seed)
