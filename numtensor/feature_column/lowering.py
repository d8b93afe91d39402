"""Turning columns into a program of kernel steps, for one set of input layouts."""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import CategoricalColumn
from numtensor.feature_column.features import BOUND_WORDS, SPARSE, Feature, Layout
from numtensor.kernels import gpu as backend
from numtensor.kernels.codes import MISSING
from numtensor.kernels.memory import INT64, address_of, allocate, step_dtype
from numtensor.kernels.program import POSITIONS, ROOM, Explain, Operand, Program
from numtensor.tensor.storage import Array, gpu_of
from numtensor.tensor.strings import Words

OUTPUT_WORDS = 3  # `bound` is a zero, the outputs' addresses, the features' words, and then the late arrays' addresses.


class Ids(NamedTuple):
    """A tile's ids. With `splits` being POSITIONS, there is exactly one for each row."""

    splits: Operand
    values: Operand
    weights: Operand | None = None

    def operands(self) -> dict[str, Any]:
        return {"splits": self.splits, "ids": self.values, "weights": self.weights or 0, "weighted": bool(self.weights)}


class Integers(NamedTuple):
    numbers: Operand
    marks: Operand
    signed: bool


class Texts(NamedTuple):
    texts: Operand
    lengths: Operand


class IdRule(Protocol):
    def __call__(self, lowering: Lowering, source: Source) -> Operand: ...


class UnfitInputError(DTypeError):
    """An input is not of the kind that a column needs. A `replacement` holds the same values in a form that may be."""

    source: Source
    replacement: Feature | None


class Source:
    """An input as the steps see it."""

    def __init__(self, index: int, feature: Feature, first_word: int, markers: bool = True) -> None:
        self.index = index
        self.feature = feature
        self.key = feature.key
        self.layout = Layout(*feature.layout)
        self.width = None if isinstance(self.layout.row, str) else math.prod(self.layout.row)
        self.dtype = step_dtype(self.layout.dtype)
        self.markers = markers and self.layout.row != SPARSE  # Whether "" and -1 mean missing.
        self._first_word = first_word
        names = (*BOUND_WORDS[self.layout.form], "splits")
        self.words = {name: Operand(first_word + offset) for offset, name in enumerate(names)}

    def without_markers(self) -> Source:
        return Source(self.index, self.feature, self._first_word, markers=False)

    def tile_operands(self) -> dict[str, Any]:
        """Operands for a step that reads the numbers of a dense input, from the tile's first row."""
        assert self.width is not None
        values = self.words["values"]._replace(per_row=self.width * self.dtype.itemsize)
        valid = self.words["valid"]._replace(per_row=self.width)
        return {"values": values, "valid": valid, "gaps": self.layout.gaps, "width": self.width}

    def refusal(self, problem: str, kind: type[InvalidArgumentError] = InvalidArgumentError) -> Explain:
        """An error for a value that a step refuses: the column, the value, then `problem`."""
        index, key = self.index, self.key  # Not self: a program must not keep its first batch alive.
        return lambda at, features: kind(f"Column {key!r} holds {features[index].value_at(at)!r}, {problem}")

    def wrong_kind(self, problem: str, example: Any = None) -> UnfitInputError:
        """Text where numbers are needed, or the reverse. A column of only gaps suits every use."""
        if self.feature.all_missing:
            return self.unfit(f"holds only gaps, {problem}", self.feature.as_missing(text=not self.layout.is_text))
        return self.unfit(f"holds {self.feature.example() if example is None else example!r}, {problem}")

    def unfit(self, problem: str, replacement: Feature | None = None) -> UnfitInputError:
        error = UnfitInputError(f"Column {self.key!r} {problem}")
        error.source, error.replacement = self, replacement
        return error


class LayerState(Protocol):
    """What a layer's programs share."""

    tables: Mapping[str, Any]  # Embedding variables by column name.
    key_kinds: dict[str, str]  # For raw cross keys: "text" or "integers".

    def watch_vocabulary(self, column: Any, source_index: int) -> Array | None: ...


class Lowering:
    """A program under construction. Columns call it to read their inputs, and add their own steps."""

    def __init__(
        self, inputs: Sequence[Hashable], features: Sequence[Feature], state: Any = None, gpu: Any = None
    ) -> None:
        self.gpu = gpu
        self.program = Program() if gpu is None else backend.program.GpuProgram(gpu)
        self.add, self.buffer = self.program.add, self.program.buffer
        self.state: LayerState = state
        self.key_kinds: dict[str, str] = {}
        self.late: list[Callable[[Sequence[Feature]], Array]] = []
        self._done: dict[Hashable, Any] = {}
        self._sources: dict[Hashable, Source] = {}
        self._words = 1 + OUTPUT_WORDS
        for index, (name, feature) in enumerate(zip(inputs, features, strict=True)):
            self._sources[name] = Source(index, feature, self._words)
            self._words += len(feature.words)

    def source(self, name: Hashable) -> Source:
        return self._sources[name]

    def once[Result](self, key: Hashable, lower: Callable[[], Result]) -> Result:
        """Share steps between columns that need the same thing."""
        if key not in self._done:
            self._done[key] = lower()
        return self._done[key]

    def ids(self, column: CategoricalColumn) -> Ids:
        return self.once(column, lambda: column.lower_ids(self))

    def late_address(self, get: Callable[[Sequence[Feature]], Array]) -> Operand:
        """The address of an array that is looked up anew for each call."""
        self.late.append(get)
        return Operand(self._words + len(self.late) - 1)

    def splits(self, source: Source, any_shape: bool = False) -> Operand:
        """Where each row of the tile starts among the source's values."""
        if not any_shape and not isinstance(source.layout.row, str):
            source.feature.check_one_list_a_row(source.layout.row)
        return POSITIONS if source.width == 1 else self.once(("splits", source.index), lambda: self._splits(source))

    def _splits(self, source: Source) -> Operand:
        self.program.multi_valued = True
        if source.width is None:
            splits = source.words["splits"]._replace(per_row=8)
        else:
            splits = self.buffer()
            self.add(kernels.input_steps.split_evenly, positions=POSITIONS, width=source.width, splits=splits)
        self.add(kernels.input_steps.check_room, splits=splits, room=ROOM)
        return splits

    def integers(self, source: Source) -> Integers:
        """Integers, booleans or whole floats, widened to 64 bits."""
        return self.once(("integers", source.index, source.markers), lambda: self._integers(source))

    def _integers(self, source: Source) -> Integers:
        result = Integers(self.buffer(), self.buffer(), signed=source.dtype != np.uint64)
        common: dict[str, Any] = {**source.words, **result._asdict(), "splits": self.splits(source)}
        if source.dtype.kind == "f":
            bits = np.finfo(source.layout.dtype).nmant + 1
            step, explain = (
                kernels.input_steps.read_whole_floats,
                source.refusal(not_whole(source.layout.dtype), DTypeError),
            )
            self.add(step, source.dtype, explain=explain, limit=2**bits, marker=source.markers, **common)
        else:
            marker = source.markers and source.dtype.kind == "i"
            self.add(kernels.input_steps.read_integers, source.dtype, gaps=source.layout.gaps, marker=marker, **common)
        return result

    def texts(self, source: Source) -> Texts:
        """Text that is not dictionary-coded, or integers as their decimal text."""
        return self.once(("texts", source.index, source.markers), lambda: self._texts(source))

    def _texts(self, source: Source) -> Texts:
        result, words = Texts(self.buffer(), self.buffer()), source.words
        common: dict[str, Any] = {**words, **result._asdict(), "splits": self.splits(source)}
        common |= {"gaps": source.layout.gaps, "marker": source.markers}
        if source.layout.form == "views":
            self.add(
                kernels.input_steps.read_text_views, views=words["values"], views_address=words["values"], **common
            )
        elif source.layout.form == "offsets":
            self.add(kernels.input_steps.read_text, source.dtype, offsets=words["values"], **common)
        else:
            integers, digits = self.integers(source), self.buffer(kernels.id_steps.DECIMAL_WORDS)
            self.add(
                kernels.id_steps.integers_as_decimals, digits=digits, address=digits, **common, **integers._asdict()
            )
        return result

    def hashed(self, source: Source, buckets: int, ids: Operand | None = None, first: int = 0) -> Operand:
        """Hash buckets, or with no `buckets` whole fingerprints. With a vocabulary's `ids`, only for unknown values."""
        only_unknown, ids = ids is not None, ids or self.buffer()
        operands = {"splits": self.splits(source), **self.texts(source)._asdict()}
        self.add(
            kernels.id_steps.hash_texts, buckets=buckets, first=first, only_unknown=only_unknown, ids=ids, **operands
        )
        return ids

    def each_value(self, source: Source, rule: IdRule) -> Operand:
        """Apply `rule`. For dictionary-coded text it runs once on the dictionary, and each batch only looks ids up."""
        if source.layout.form != "codes":
            return rule(self, source)
        known, ids = self.late_address(DictionaryIds(source, rule, self.gpu)), self.buffer()
        operands: dict[str, Any] = {"splits": self.splits(source), "codes": source.words["values"]}
        self.add(kernels.input_steps.recall_ids, source.dtype, known=known, ids=ids, **operands)
        return ids


def not_whole(dtype: np.dtype[Any]) -> str:
    return (
        f"but categories must be whole numbers, and below 2**{np.finfo(dtype).nmant + 1} if they come as {dtype}. "
        "Read the column as text or with dtype='Int64', or bucketize it."
    )


def run_rule(rule: IdRule, feature: Feature, markers: bool, out: Array, serial: bool = False) -> None:
    """Fill `out` with the id of each value of a flat feature."""
    lowering = Lowering([feature.key], [feature], gpu=gpu_of(out))
    source = lowering.source(feature.key)
    ids = rule(lowering, source if markers else source.without_markers())
    lowering.add(kernels.output_steps.write_ids, writes=True, ids=ids, out=Operand(offset=address_of(out), per_row=8))
    lowering.program.finish(out.itemsize)
    lowering.program.run([0] * (1 + OUTPUT_WORDS) + list(feature.words), feature.rows, [feature], serial=serial)


class DictionaryIds:
    """A rule's ids for the words of each dictionary, kept for as long as the dictionary lives."""

    def __init__(self, source: Source, rule: IdRule, gpu: Any) -> None:
        self.index, self._markers, self._rule, self._gpu = source.index, source.markers, rule, gpu
        self._known: dict[int, tuple[Array, weakref.ref[Words]]] = {}  # A WeakKeyDictionary is slow to read.

    def __call__(self, features: Sequence[Any]) -> Array:
        feature = features[self.index]
        words = feature.values.words
        if id(words) not in self._known:
            ids = allocate((words.count + 1,), INT64, gpu=self._gpu)
            ids[0] = MISSING
            run_rule(self._rule, Feature.of_words(feature.key, words, self._gpu), self._markers, ids[1:])
            watch = weakref.ref(words, functools.partial(self._known.pop, id(words)))
            self._known.setdefault(id(words), (ids, watch))  # Another thread may be using its own already.
        return self._known[id(words)][0]
