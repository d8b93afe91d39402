"""What every kind of feature column provides."""

import dataclasses
import pickle
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self

from numtensor.errors import DTypeError
from numtensor.pickling import pickled

if TYPE_CHECKING:
    from numtensor.feature_column.lowering import Ids, Lowering

MOST_BUCKETS = 2**62
_INNER_FIELDS = ("source_column", "categorical_column", "keys")


class DerivedInput(Protocol):
    """An input that Python computes from the batch before any step runs."""

    @property
    def key(self) -> str: ...

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns of the batch that it reads."""

    def derive(self, batch: Any) -> Any: ...

    def __hash__(self) -> int: ...


class PicklesFunctions:
    """For a dataclass that may hold lambdas, which `pickle` alone would refuse."""

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:
        return _made, (type(self), {name: _ByValue(v) if callable(v) else v for name, v in self._arguments().items()})


def _made(kind: type, arguments: dict[str, Any]) -> Any:
    return kind(**arguments)


class FeatureColumn(PicklesFunctions):
    """An immutable description. Columns with equal arguments are equal."""

    @property
    def name(self) -> str:
        """The name that orders this column in a layer's output."""
        raise NotImplementedError

    @property
    def is_sequence(self) -> bool:
        """Whether each row is a sequence of steps."""
        inner = getattr(self, "categorical_column", None)
        return inner is not None and inner.is_sequence

    def inputs(self) -> Iterator[str | DerivedInput]:
        """What the column reads from a batch."""
        raise NotImplementedError

    def _inner(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _INNER_FIELDS if name in vars(self)}

    def walk(self) -> list[FeatureColumn]:
        """The columns inside this one, and then itself."""
        found: list[FeatureColumn] = []
        for name in _INNER_FIELDS:
            if (value := getattr(self, name, None)) is None:
                continue
            for inner in value if isinstance(value, tuple) else [value]:
                found += () if isinstance(inner, str) else inner.walk()
        return [*found, self]

    def rewritten(self, change: Callable[[Any], Any]) -> Any:
        """This column with `change` applied to it, and then to each one inside the result."""

        def each(value: Any) -> Any:
            return (
                tuple(map(each, value))
                if isinstance(value, tuple)
                else value
                if isinstance(value, str)
                else value.rewritten(change)
            )

        column = change(self)
        inner = {name: each(value) for name, value in column._inner().items()}
        return column if inner == column._inner() else dataclasses.replace(column, **inner)

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is type(self) and other._arguments() == self._arguments())

    def __hash__(self) -> int:
        return hash(self.name)  # A vocabulary can be too long to hash often.

    def __repr__(self) -> str:
        shown = {
            name: reprlib.repr(v) if isinstance(v, tuple) else repr(v)
            for name, v in self._arguments().items()
            if name != "origin" or v
        }
        return f"{type(self).__name__}({', '.join(f'{name}={text}' for name, text in shown.items())})"

    def _repr_html_(self) -> str:
        from numtensor.feature_column.overview import as_html

        return as_html(type(self).__name__, [self])


class _ByValue:
    """Lets a lambda, the usual `normalizer_fn`, or a partial of one through `pickle`."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickled(self._function),)


class CategoricalColumn(FeatureColumn):
    """A column of ids from 0 to `num_buckets - 1`. Wrap it in an indicator or embedding column to use it."""

    @property
    def num_buckets(self) -> int:
        """How many different ids there are."""
        raise NotImplementedError

    @property
    def innermost(self) -> CategoricalColumn:
        """The column that makes the ids, without any weights or sequence around it."""
        inner = getattr(self, "categorical_column", None)
        return self if inner is None else inner.innermost

    def bucket_names(self) -> list[str]:
        """A readable name for each id."""
        return [f"{self.name}#{bucket}" for bucket in range(self.num_buckets)]

    def lower_ids(self, lowering: Lowering) -> Ids:
        """Add the steps that compute the ids."""
        raise NotImplementedError


class DenseColumn(FeatureColumn):
    """A column that gives each row `width` floats."""

    @property
    def width(self) -> int:
        """How many output columns this fills."""
        raise NotImplementedError

    @property
    def counted(self) -> CategoricalColumn | None:
        """The column whose ids are counted, if the output is such counts and so mostly zeros."""
        return None

    def feature_names(self) -> list[str]:
        """A readable name for each output column."""
        if self.counted is not None:
            return self.counted.bucket_names()
        return [f"{self.name}[{index}]" for index in range(self.width)]

    def lower_values(self, lowering: Lowering, out: Any, stride: int) -> None:
        """Add the steps that write the floats. Not called for a column of counts."""
        raise NotImplementedError


class LearnedColumn(FeatureColumn):
    """A column with a part that comes from data. Fitting makes a new column."""

    is_fitted: bool

    def summarize(self, batch: Any) -> Any:
        """A summary of one batch, with a method `merged`."""
        raise NotImplementedError

    def fitted(self, summary: Any, update: bool) -> Self:
        raise NotImplementedError

    def learned(self) -> list[Any]:
        """What was learned, as plain values."""
        raise NotImplementedError

    def with_learned(self, *state: Any) -> Self:
        """The column with the result of `learned`, which is checked."""
        raise NotImplementedError


def learned_in(columns: Iterable[FeatureColumn]) -> list[LearnedColumn]:
    return list(dict.fromkeys(part for column in columns for part in column.walk() if isinstance(part, LearnedColumn)))


def batch_keys(columns: Iterable[FeatureColumn]) -> list[str]:
    """The names of the columns of a batch that these read."""
    inputs = (name for column in columns for name in column.inputs())
    return list(dict.fromkeys(key for name in inputs for key in ([name] if isinstance(name, str) else name.keys)))


def checked_key(key: Any) -> str:
    if not isinstance(key, str):
        raise DTypeError(
            f"A key is a column's name as a string; got {key!r}. For a frame with other names, use "
            "frame.rename(columns=str)."
        )
    return str(key)


def checked_categorical(column: Any, function: str) -> CategoricalColumn:
    if not isinstance(column, CategoricalColumn):
        raise DTypeError(f"{function} takes a categorical, bucketized or crossed column; got {column!r}.")
    return column
