"""Running a program again on a batch like the last, without Python's work for each column.

Plain arrays and coded text are checked by one kernel. Any other input is read as usual.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.feature_column.features import Feature
from numtensor.feature_column.lowering import OUTPUT_WORDS, DictionaryIds
from numtensor.kernels.codes import ANY_TABLE
from numtensor.kernels.gpu.array import OPENED
from numtensor.kernels.memory import INT64
from numtensor.kernels.program import Program
from numtensor.tensor.frames import unwrap_column
from numtensor.tensor.recording import current
from numtensor.tensor.storage import Array, gpu_of
from numtensor.tensor.strings import Strings
from numtensor.tensor.tensor import Tensor

_NAMES = "_data", "codes", "words"
_KNOWN = np.array(list(map(id, (Tensor, Strings, np.ndarray, *_NAMES))), INT64)


class Features(dict[int, Feature]):
    """A batch's features by position, each made when it is first needed. `held` keeps the tables in use alive."""

    __slots__ = ("bound", "given", "held", "names", "rows")
    bound: Array
    given: list[Any]
    held: Any
    names: Sequence[str]
    rows: int

    def __missing__(self, index: int) -> Feature:
        return self.setdefault(index, Feature(self.names[index], self.given[index]))


def plain_type(value: Any, feature: Feature) -> type | None:
    """The value's type, if steps read the very array, or the codes of the very strings, that it is or holds."""
    form, _, _, row = feature.layout
    if form not in ("numbers", "codes") or type(row) is not tuple or len(row) > 1:
        return None
    data = value._data if type(value) is Tensor else unwrap_column(value) if hasattr(value, "__array__") else value
    if type(data) not in (np.ndarray, Strings) or (bare := Feature(feature.key, data)).layout != feature.layout:
        return None
    return type(value) if bare.words[0] == -id(getattr(data, "codes", data)) else None


class Shortcut:
    """For a program on the CPU, from a batch of which some value has a `plain_type`."""

    def __init__(
        self,
        program: Program,
        late: Sequence[Callable[[Any], Array]],
        kinds: Sequence[type | None],
        features: list[Feature],
    ) -> None:
        self.program, self._keys = program, [feature.key for feature in features]
        self._layouts = [feature.layout for feature in features]  # They also keep the expected dtypes alive.
        self._others: list[tuple[int, slice]] = []
        expected, coded, place = [], set(), 1 + OUTPUT_WORDS
        self._wrapped = [pair for pair in enumerate(kinds) if pair[1] not in (None, Tensor, Strings, np.ndarray)]
        for index, (kind, feature) in enumerate(zip(kinds, features, strict=True)):
            if kind is not None:
                form, dtype, _, row = feature.layout
                expected.append((index, place, id(dtype), row[0] if row else -1, form == "codes"))
                coded |= {index} if form == "codes" else set()
            else:
                self._others.append((index, slice(place, place + len(feature.words))))
            place += len(feature.words)
        steady = {
            at: get for at, get in enumerate(late, place) if isinstance(get, DictionaryIds) and get.index in coded
        }
        changing = {at: get for at, get in enumerate(late, place) if at not in steady}
        expected += [(index, at, ANY_TABLE, 0, False) for index, at in enumerate(changing, len(kinds))]
        self._steady, self._changing, self._coded = steady, list(changing.values()), sorted(coded)
        self._expected, self._bind = np.array(expected, INT64).reshape(-1), kernels.binding.bind.compiled()
        # The ids of the last batch's dictionaries, `bound` with their words' ids in it, and what notices their end.
        self._last: list[Any] = [(None, np.zeros(place + len(late), INT64), ())]

    def features(self, values: list[Any]) -> Features | None:
        """None if the batch is empty or unlike the last. Their `bound` lacks only the outputs."""
        if OPENED and current.scope is not None:
            return None
        if self._wrapped:
            values = values.copy()
            for index, kind in self._wrapped:
                if type(values[index]) is kind:
                    values[index] = unwrap_column(values[index])
        features, (last_dictionaries, last_bound, _) = Features(), self._last[0]
        features.names, features.given, bound = self._keys, values, last_bound.copy()
        for index, place in self._others:
            if (feature := features[index]).layout != self._layouts[index] or (OPENED and gpu_of(feature.values)):
                return None
            bound[place] = feature.words
        items = features.held = values + [get(features) for get in self._changing]
        dictionaries = np.empty(len(self._coded), INT64)
        if (rows := self._bind(id(items), _KNOWN, self._expected, bound, dictionaries)) <= 0:
            return None
        for feature in features.values():
            if feature.rows != rows:
                return None
        if dictionaries.tobytes() != last_dictionaries:
            self._take_dictionaries(features, bound, dictionaries.tobytes())
        features.bound, features.rows = bound, rows
        return features

    def _take_dictionaries(self, features: Any, bound: Array, dictionaries: bytes) -> None:
        """The ids of a dictionary's words live as long as it does. After that, another could get its `id`."""
        for place, get in self._steady.items():
            bound[place] = -id(get(features))
        last, blank = self._last, (None, np.zeros_like(bound), ())
        watches = [weakref.ref(features[n].values.words, lambda _: last.__setitem__(0, blank)) for n in self._coded]
        last[0] = dictionaries, bound.copy(), watches
