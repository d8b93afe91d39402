"""What `load` tells about a dataset."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numtensor.datasets import slices
from numtensor.errors import InvalidArgumentError
from numtensor.tensor import dtypes
from numtensor.tensor.shape import TensorShape


@dataclass(frozen=True)
class ClassLabel:
    """A feature whose values are positions in `names`."""

    names: list[str]
    dtype = dtypes.int64
    shape = TensorShape([])

    @property
    def num_classes(self) -> int:
        """How many names there are."""
        return len(self.names)

    def int2str(self, int_value: Any) -> str:
        """The name of a label, which may be a scalar tensor."""
        label = operator.index(int_value)
        if not 0 <= label < len(self.names):
            raise InvalidArgumentError(f"There is no label {label}. Labels run from 0 to {len(self.names) - 1}.")
        return self.names[label]

    def str2int(self, str_value: str | bytes) -> int:
        """The label of a name."""
        name = str_value.decode() if isinstance(str_value, bytes) else str_value
        if name not in self.names:
            raise InvalidArgumentError(f"There is no class {name!r}. The classes are {self.names}.")
        return self.names.index(name)


@dataclass(frozen=True)
class SplitInfo:
    name: str
    num_examples: int


class Splits(dict[str, SplitInfo]):
    """The splits by name. A slice, such as "train[:80%]", can be looked up too."""

    def __missing__(self, expression: str) -> SplitInfo:
        parts = slices.parse(expression, self)
        return SplitInfo(expression, sum(len(part.rows(self[part.split].num_examples)) for part in parts))


@dataclass(frozen=True)
class DatasetInfo:
    """`features` is shaped like an example, with a `ClassLabel` or a `TensorSpec` for each tensor."""

    name: str
    description: str
    homepage: str
    citation: str
    features: Mapping[str, Any]
    supervised_keys: tuple[str, str] | None
    splits: Splits
