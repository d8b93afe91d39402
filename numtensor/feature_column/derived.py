"""Inputs that are computed from a batch's columns: by the user's function, or by splitting text."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError, prefixed
from numtensor.feature_column.base import DerivedInput, PicklesFunctions, checked_key
from numtensor.feature_column.features import SPARSE, Feature, fetch, storage_of
from numtensor.feature_column.numeric import NumericColumn, numeric_column
from numtensor.ops import tokens
from numtensor.tensor import dtypes
from numtensor.tensor.convert import exactly_in_rows
from numtensor.tensor.placement import moved, working_on
from numtensor.tensor.ragged import wrap
from numtensor.tensor.storage import Ragged, gpu_of, map_arrays, missing_mask, read_only, reshaped, take_rows, to_list
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract
from numtensor.tracing.captures import frozen

_KINDS = [Abstract((None,), dtype) for dtype in (np.float64, bool, object)]
_MOST_KEYS_TRIED = 4
_BATCHES_PROBED, _VALUES_PROBED = 8, 1 << 15
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Computed(PicklesFunctions):
    """`seen` collects the kinds of input that the function has taken, so that saving can trace it for those."""

    key: str
    function: Callable[..., Any] = field(hash=False)
    keys: tuple[str, ...]
    seen: dict[Any, list[Abstract]] = field(default_factory=dict, compare=False, repr=False)
    probed: list[int] = field(default_factory=list, compare=False, repr=False)  # The sizes of the batches that passed.

    def signatures(self) -> list[list[Abstract]]:
        count = len(self.keys)
        plain = itertools.product(_KINDS, repeat=count) if count <= _MOST_KEYS_TRIED else [_KINDS[:1] * count]
        return [*map(list, plain), *self.seen.values()]

    def derive(self, batch: Any) -> Any:
        """If the function refuses them, booleans become numbers, and then a column of only gaps becomes text."""
        given = [_widened(key, storage_of(key, fetch(batch, key))) for key in self.keys]
        if len({data.shape[0] for data in given}) > 1:
            raise InvalidArgumentError(f"The columns {self.keys} of {self.key!r} must be equally long.")
        failure: Exception | None = None
        for change in (lambda data: data, _as_number, _gaps_as_text):
            inputs = list(map(change, given))
            try:
                result = self._called(inputs)
            except Exception as error:
                error.add_note(f"Raised by the function of derived column {self.key!r}.")
                if not isinstance(error, DTypeError):
                    raise
                failure = failure or error
                continue
            if result.shape[:1] != given[0].shape[:1]:
                raise InvalidArgumentError(
                    f"The function of derived column {self.key!r} must return one row for each of its "
                    f"{given[0].shape[0]} rows; it returned shape {result.shape}."
                )
            if result.shape[0] > 1 and len(self.probed) < _BATCHES_PROBED:
                self._refuse_mixed_rows([moved(data, None) for data in inputs], moved(result, None))
                self.probed.append(result.shape[0])
            if (seen := tuple([(data.shape[1:], data.dtype) for data in inputs])) not in self.seen:
                self.seen[seen] = [Abstract((None, *data.shape[1:]), *Abstract.of(data).key()[1:]) for data in inputs]
            return result
        assert failure is not None
        for key, data in zip(self.keys, given, strict=True):
            if isinstance(data, Strings) and _ISO_DATE.match(example := str(Feature(key, data).example())):
                raise DTypeError(
                    f"Column {key!r} holds the text {example!r}, which the function of derived column {self.key!r} "
                    "does not take. Convert it with pd.to_datetime; the function then gets microseconds since 1970."
                ) from failure
        raise failure

    def _called(self, inputs: list[Any]) -> Any:
        with working_on(next(filter(None, map(gpu_of, inputs)), None)):
            return storage_of(self.key, self.function(*[wrap(map_arrays(data, read_only)) for data in inputs]))

    def _refuse_mixed_rows(self, inputs: list[Any], result: Any) -> None:
        """Some rows are computed again alone, as they would be when served."""
        for row in _telling_rows([*inputs, result]):
            try:
                among = take_rows(result, np.array([row]))
                alone = self._called([take_rows(data, np.array([row])) for data in inputs])
                # A function that draws random numbers differs from itself too.
                if _agree(among, alone) or not _agree(result, self._called(inputs)):
                    continue
            except Exception:  # Serving will fail as loudly, which is no skew.
                continue
            raise InvalidArgumentError(
                f"The function of derived column {self.key!r} mixes rows: it gives {to_list(among)[0]!r} for row {row} "
                f"of a batch, but {to_list(alone)[0]!r} for that row alone. Use only a row's own values, and learn "
                "means and ranks with normalized_column or bucketized_column."
            )


def _telling_rows(columns: list[Any]) -> list[int]:
    """The ends, the first gaps and the extremes among the first values, where a statistic of the batch would show."""
    count = columns[0].shape[0]
    rows = {0, count - 1}
    for data in columns:
        if isinstance(data, np.ndarray) and data.size:
            values = data.reshape(-1)[:_VALUES_PROBED].astype(np.float64)
            gaps = np.isnan(values)
            least, most = np.where(gaps, np.inf, values).argmin(), np.where(gaps, -np.inf, values).argmax()
            places = (gaps if gaps.any() else data != data).argmax(), least, most
            rows.update(int(place) * count // data.size for place in places)
    return sorted(rows)


def _agree(first: Any, second: Any) -> bool:
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return repr(to_list(first)) == repr(to_list(second))
    if first.shape != second.shape:  # Lists that are padded to the longest.
        return True
    # A sum over a row may be rounded differently in a batch.
    slack = 0 if first.dtype.kind != "f" else float(np.finfo(first.dtype).eps) ** 0.5
    return bool(np.allclose(first, second, slack, slack, equal_nan=True))


def _widened(key: str, data: Any) -> Any:
    if (type(data) is not np.ndarray or not data.ndim) and Feature(key, data).layout[-1] == SPARSE:
        raise DTypeError(f"Column {key!r} is sparse, which a derived column cannot take. Make it dense or ragged.")
    return exactly_in_rows(data, dtypes.float64) if data.dtype.kind in "iuf" else data


def _as_number(data: Any) -> Any:
    return exactly_in_rows(data, dtypes.float64) if data.dtype == bool else data


def _gaps_as_text(data: Any) -> Any:
    return (
        exactly_in_rows(data, dtypes.string)
        if missing_mask(data.flat if isinstance(data, Ragged) else data).all()
        else data
    )


def derived_column(name: str, fn: Callable[..., Any], keys: str | Iterable[str], shape: Any = (1,)) -> NumericColumn:
    """A numeric column of `fn(*columns)`, for the columns of the batch that `keys` names.

    `fn` is written in numtensor's ops and gets whole columns: numbers as float64 with NaN for gaps, booleans, or text.
    Dates come as microseconds since 1970. It keeps the values that it captures now, and must compute each row from that
    row alone. The result may also be the key of a categorical column, and then `fn` may return text.
    """
    name, names = checked_key(name), tuple(map(checked_key, [keys] if isinstance(keys, str) else keys))
    if not callable(fn) or not names:
        raise DTypeError(f"Derived column {name!r} needs a function and at least one key; got {fn!r} and {keys!r}.")
    return numeric_column(name, shape).with_origin(Computed(name, frozen(fn), names))


@dataclass(frozen=True)
class Separated:
    """Text as the list of its pieces, without the spaces around them."""

    key: str
    origin: DerivedInput | None
    separator: str
    integers: bool

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,) if self.origin is None else self.origin.keys

    def derive(self, batch: Any) -> Any:
        data = storage_of(self.key, fetch(batch, self.key) if self.origin is None else self.origin.derive(batch))
        if isinstance(data, Strings) and data.shape[1:] == (1,):
            data = reshaped(data, data.shape[:1])
        if not isinstance(data, Strings) or len(data.shape) != 1:
            return data  # It is in pieces already, or has only gaps or single numbers.
        if data.codes is not None and data.words.count < len(data.codes) and (data.codes >= 0).all():
            rows = self._pieces(Strings(data.words))
            return take_rows(rows.with_flat(rows.flat.coded()) if not self.integers else rows, data.codes)
        return self._pieces(data)

    def _pieces(self, text: Strings) -> Any:
        with working_on(None):
            pieces = ops.strings.strip(tokens.split(wrap(text), self.separator))
            if not self.integers:
                return pieces._data
            try:
                return ops.number_text.to_number(ops.where(pieces == "", "-1", pieces), dtypes.int64)._data
            except InvalidArgumentError as error:
                raise prefixed(error, f"Column {self.key!r}") from None


def keyed(key: Any, separator: str | None, integers: bool = False) -> tuple[str, DerivedInput | None]:
    """The name and the origin of a categorical column's input, for a name or a derived or datetime column."""
    origin = key.origin if isinstance(key, NumericColumn) else None
    name = checked_key(key if origin is None else key.key)
    if separator is None:
        return name, origin
    if not isinstance(separator, str) or not separator:
        raise InvalidArgumentError(f"The separator of {name!r} must be some text, such as '|'; got {separator!r}.")
    return name, Separated(name, origin, separator, integers)
