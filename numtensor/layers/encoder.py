"""Running a layer's columns on a batch: reading the inputs, and finding or building the program for their layouts."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.base import DenseColumn, batch_keys
from numtensor.feature_column.features import Feature, fetch
from numtensor.feature_column.lowering import Lowering, UnfitInputError
from numtensor.kernels.memory import address_of
from numtensor.kernels.program import Program
from numtensor.layers.shortcut import Shortcut, plain_type
from numtensor.layers.vocabulary_watch import VocabularyWatch
from numtensor.tensor.frames import pandas_columns
from numtensor.tensor.placement import common_device
from numtensor.tensor.recording import current
from numtensor.tensor.storage import Array, gpu_of
from numtensor.tensor.tensor import Stored
from numtensor.tensor.variable import Variable

_MOST_PROGRAMS, _CALLS_BETWEEN_SHORTCUTS = 1024, 16

# Adds the steps that write one kind of output, and returns how many bytes of it a row has.
Writer = Callable[[Lowering, Sequence[DenseColumn]], int]


class _Lowered(NamedTuple):
    program: Program
    late: list[Callable[[Sequence[Feature]], Array]]
    key_kinds: dict[str, str]


class Encoder:
    """The state behind a layer. Threads share it without locks: at worst two build the same program."""

    def __init__(
        self, columns: Sequence[DenseColumn], tables: Mapping[str, Variable], key_kinds: dict[str, str]
    ) -> None:
        self.columns = columns
        self.tables = tables
        self.key_kinds = key_kinds
        self.inputs = list(dict.fromkeys(name for column in columns for name in column.inputs()))
        self.keys = [name if isinstance(name, str) else name.key for name in self.inputs]
        self.batch_keys = batch_keys(columns)
        self.variables = list({id(table): table for table in tables.values()}.values())
        self.width = sum(column.width for column in columns)
        self.plain = self.inputs == self.keys  # Whether no input is computed.
        self._programs: dict[tuple[Any, ...], _Lowered] = {}
        self.shortcut: Shortcut | None = None
        self._shortcuts: dict[tuple[Any, ...], Shortcut] = {}
        self._calls = itertools.count()
        self._watches: dict[Any, VocabularyWatch] = {}
        self._watching: list[VocabularyWatch] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.columns, self.tables, self.key_kinds)  # Programs hold addresses in this process.

    def fetch(self, batch: Any) -> list[Any]:
        """The batch's value for each input."""
        if self.plain:
            try:
                is_dict = type(batch) is dict
                found = list(map(batch.__getitem__, self.keys)) if is_dict else pandas_columns(batch, self.keys)
                if found:
                    return found
            except KeyError:
                pass
        return [fetch(batch, name) if isinstance(name, str) else name.derive(batch) for name in self.inputs]

    def read(self, values: list[Any]) -> list[Feature]:
        """The values as features, if they have equally many rows."""
        features = list(map(Feature, self.keys, values, strict=True))
        self.check_rows([feature.rows for feature in features])
        return features

    def place(self, batch: Any, features: list[Feature]) -> Any:
        """Choose the device, and bring there the features that came from no tensor. Call it if any GPU is open."""
        there = {gpu_of(feature.values) for feature in features}
        if self.plain and len(there) == 1 and current.scope is None:
            return there.pop()
        tensors = [value._data for key in self.batch_keys if isinstance(value := fetch(batch, key), Stored)]
        gpu = common_device("The layer", [*tensors, *(own.values for own in features if gpu_of(own.values))])
        features[:] = [feature.on(gpu) for feature in features]
        return gpu

    def check_rows(self, rows: list[int]) -> None:
        if rows.count(rows[0]) != len(rows):
            key, count = next((key, count) for key, count in zip(self.keys, rows, strict=True) if count != rows[0])
            raise InvalidArgumentError(
                f"Column {key!r} has {count} rows, but column {self.keys[0]!r} has {rows[0]}. All must be equally long."
            )

    def expect_more_like(self, write: Writer, values: list[Any], features: list[Feature]) -> None:
        """Now and then, set the `shortcut` for such batches. The first call would not repay its kernel."""
        if next(self._calls) % _CALLS_BETWEEN_SHORTCUTS != 1:
            return
        layouts, plain = (
            (write, None, *[feature.layout for feature in features]),
            tuple(map(plain_type, values, features, strict=True)),
        )
        if (lowered := self._programs.get(layouts)) is None or 2 * plain.count(None) >= len(plain):
            self.shortcut = None
        elif (known := self._shortcuts.get((layouts, plain))) is not None:
            self.shortcut = known
        else:
            kept = self._shortcuts if len(self._shortcuts) < _MOST_PROGRAMS else {}
            self.shortcut = Shortcut(lowered.program, lowered.late, plain, features)
            self._shortcuts = {**kept, (layouts, plain): self.shortcut}

    def run(self, write: Writer, features: list[Feature], outputs: tuple[int, int, int], gpu: Any = None) -> None:
        """Fill the outputs at these addresses."""
        if not features[0].rows:
            return
        lowered = self._programs.get((write, gpu, *[feature.layout for feature in features]))
        if new := lowered is None:
            lowered, features = self._lower(write, features, gpu)
        assert lowered is not None
        late = [get(features) for get in lowered.late]
        bound = [0, *outputs]
        for feature in features:
            bound += feature.words
        bound += [-id(array) for array in late] if gpu is None else map(address_of, late)
        lowered.program.run(bound, features[0].rows, features)
        if new and self._fix_key_kinds(lowered.key_kinds, features):
            kept = self._programs if len(self._programs) < _MOST_PROGRAMS else {}
            self._programs = {**kept, (write, gpu, *[feature.layout for feature in features]): lowered}

    def warn_of_vocabularies(self, features: Any) -> None:
        """Call once a batch is done, with the features of all or part of it."""
        if self._watching:
            self._watching = [watch for watch in self._watching if watch.check(features)]

    def _lower(self, write: Writer, features: list[Feature], gpu: Any) -> tuple[_Lowered, list[Feature]]:
        """An input that cannot be read as it is may offer a replacement, as one of only gaps does."""
        features, replaced = list(features), set()
        while (layouts := (write, gpu, *[feature.layout for feature in features])) not in self._programs:
            lowering = Lowering(self.inputs, features, self, gpu)
            try:
                lowering.program.finish(write(lowering, self.columns))
                return _Lowered(lowering.program, lowering.late, lowering.key_kinds), features
            except UnfitInputError as error:
                index = error.source.index
                if error.replacement is None or (index, error.replacement.layout) in replaced:
                    raise
                features[index] = error.replacement.on(gpu)
                replaced.add((index, error.replacement.layout))
        return self._programs[layouts], features

    def _fix_key_kinds(self, kinds: dict[str, str], features: list[Feature]) -> bool:
        """Fix the kind of each raw cross key that has shown a value, and tell whether all have."""
        for key, kind in kinds.items():
            if key not in self.key_kinds and not features[self.inputs.index(key)].all_missing:
                self.key_kinds[key] = kind
        return all(self.key_kinds.get(key) == kind for key, kind in kinds.items())

    def watch_vocabulary(self, column: Any, source_index: int) -> Array | None:
        """Where a step should count the column's matches, if that is still of interest."""
        if column not in self._watches:
            self._watching = [*self._watching, self._watches.setdefault(column, VocabularyWatch(column, source_index))]
        watch = self._watches[column]
        return None if watch.settled else watch.tally
