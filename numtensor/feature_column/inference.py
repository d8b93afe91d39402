"""Proposing feature columns for a table."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.data.batched import is_batched, is_endless
from numtensor.data.blocks import joined
from numtensor.data.dataset import Dataset
from numtensor.data.iterator import whole_pass
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import FeatureColumn, checked_key
from numtensor.feature_column.counting import count_values
from numtensor.feature_column.dates import datetime_column, parsed_times
from numtensor.feature_column.dense import embedding_column, indicator_column
from numtensor.feature_column.derived import Separated
from numtensor.feature_column.features import Feature, fetch, not_a_table
from numtensor.feature_column.learned import bucketized_column, categorical_column_with_vocabulary, normalized_column
from numtensor.feature_column.numeric import numeric_column
from numtensor.feature_column.recipes import code_of
from numtensor.feature_column.vocabulary import decoded
from numtensor.tensor import dtypes
from numtensor.tensor.convert import borrowed_storage, exactly
from numtensor.tensor.frames import column_names
from numtensor.tensor.from_arrow import arrow, to_arrow
from numtensor.tensor.storage import Ragged, missing_mask, slice_rows, take_rows
from numtensor.tensor.strings import TEXT, Strings
from numtensor.tracing.columns import evened

_SAMPLE_ROWS = 200_000
_ENOUGH_ROWS = 30  # To tell from their being different that values never repeat.
_NEAR_UNIQUE = 0.9
_MOST_ONE_HOT, _MOST_WORDS = 100, 1_000_000
_MOST_STEPS = 1000  # Of a quantity that goes up by one from row to row, such as a year.
_DAY = 86_400_000_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|zip|zipcode|postcode|sku)$)|[a-z](Id|ID)$")
_INDEX_NAME = re.compile(r"(?i)unnamed: \d+|index|row(_?(n|no|num|number|id))?|")
_OTHER_DATE = r"^\s*\d{1,2}[./-]\d{1,2}[./-](\d\d)?\d\d\b"
_NUMBER = r"^\s*[-+]?[$€£]?\d[\d,.]*([eE][-+]?\d+)?\s*%?\s*$"
_HTML_ENTITY = r"&(amp|lt|gt|quot|apos|nbsp|#x?[0-9a-fA-F]+);"


class _UnsuitableError(Exception):
    """The reason to leave a column out."""


class ProposedColumns(list[FeatureColumn]):
    """A list of feature columns that prints as code. `left_out` maps each other column's name to the reason."""

    def __init__(self, columns: Iterable[FeatureColumn] = (), left_out: Mapping[Any, str] | None = None) -> None:
        super().__init__(columns)
        self.left_out = dict(left_out or {})

    def __repr__(self) -> str:
        lines = [f"{code_of(column)}," for column in self]
        lines += [f"# Left out {name!r}: {' '.join(reason.split())}" for name, reason in self.left_out.items()]
        return "[\n" + "".join(f"    {line}\n" for line in lines) + "]"


def infer_columns(frame: Any, exclude: Any = (), categorical: Any = (), numeric: Any = ()) -> ProposedColumns:
    """Propose feature columns for a frame, a dict of columns or a Dataset. The result prints as code to edit.

    Numbers are standardised and put into quantile buckets, with their gaps filled and flagged. Categories and lists of
    them get a vocabulary, which is one-hot if it is small and else embedded. Dates give a trend and their cycles. Row
    numbers, values that hardly repeat, and free text are left out. `layer.adapt` then fits the columns.

    Args:
        exclude: The names of columns to leave out. Name the label here.
        categorical, numeric: The names of columns to treat so, whatever they look like.
    """
    frame = _sampled_features(frame) if isinstance(frame, Dataset) else frame
    if (names := list(frame) if isinstance(frame, Mapping) else column_names(frame)) is None:
        raise not_a_table(frame)
    chosen: dict[Any, str] = {}
    for role, given in {"exclude": exclude, "categorical": categorical, "numeric": numeric}.items():
        for name in [given] if isinstance(given, str) else () if given is None else given:
            fetch(frame, name)
            if chosen.setdefault(name, role) != role:
                raise InvalidArgumentError(f"Column {name!r} is named in both {chosen[name]} and {role}. Choose one.")
    proposed = ProposedColumns()
    for name in names:
        try:
            if chosen.get(name) != "exclude":
                proposed += _propose(checked_key(name), frame, chosen.get(name))
        except _UnsuitableError as reason:
            proposed.left_out[name] = str(reason)
    return proposed


def _sampled_features(dataset: Dataset) -> Any:
    """Rows from all over the dataset, which may be sorted. The labels stay out."""
    if is_endless(dataset):  # Repeats would hide which columns are ids.
        raise InvalidArgumentError("The dataset is endless. Infer its columns before repeat, or with num_epochs=1.")
    if isinstance(dataset.element_spec, tuple):
        dataset = dataset.map(lambda features, *_: features)
    if not isinstance(dataset.element_spec, Mapping):
        raise DTypeError(f"infer_columns needs features that are a dict of columns; got {dataset.element_spec}.")
    rows = dataset.unbatch() if is_batched(dataset) else dataset
    if any(step.name == "from_generator" for step in rows._plan.steps()):  # It may never end, or run only once.
        plan, share = rows.take(_SAMPLE_ROWS)._plan, 1.0
    else:
        plan, share = rows._plan, _SAMPLE_ROWS / (rows._plan.count or sum(map(len, whole_pass(rows._plan))) or 1)
    chance = np.random.default_rng(0).random
    picked = (block.take(np.flatnonzero(chance(len(block)) < share)).on(None) for block in whole_pass(plan))
    if not (parts := list(filter(len, picked))):
        raise InvalidArgumentError("The dataset has no rows to infer columns from.")
    return plan.signature.structure.build(map(evened, joined(parts).columns))


@functools.lru_cache(1)
def _sampled_rows(rows: int) -> Any:
    return np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))


def _propose(key: str, frame: Any, role: str | None) -> list[FeatureColumn]:
    fetch(frame, key)
    column = frame[key]
    try:
        data: Any = borrowed_storage(column)
        whole = Feature(key, data)
    except InvalidArgumentError as error:
        reason = _conversion_needed(column) or str(error)
        raise (type(error)(f"Column {key!r}: {reason}") if role else _UnsuitableError(reason)) from None
    if not whole.rows:
        raise InvalidArgumentError("The table has no rows to infer columns from.")
    gaps = bool(missing_mask(whole.values).any()) or (isinstance(data, Ragged) and not data.lengths.all())
    if whole.rows > _SAMPLE_ROWS:
        sample: Any = take_rows(data, _sampled_rows(whole.rows))
        # A sample can miss a rare second value.
        data = data if len(data.shape) == 1 and _is_constant(sample) else sample
    if whole.all_missing and not role:
        raise _UnsuitableError("it has only gaps.")
    kind = _declared_kind(column)
    if role == "categorical" or (kind == "categories" and not role and data.dtype.kind in "iu"):
        if len(data.shape) == 1 and data.dtype.kind in "if" and -1 in np.asarray(exactly(whole.values, dtypes.float64)):
            reason = (
                "it holds -1, which a categorical column reads as a gap. Convert it with .astype('string'), or if it "
                "is a gap, with .replace(-1, None)."
            )
            raise InvalidArgumentError(f"Column {key!r}: {reason}") if role else _UnsuitableError(reason)
        return _categories(key, data)
    if role == "numeric" and data.dtype == object:
        numeric_column(key).read({key: data})  # It raises, and says how to convert.
    if len(data.shape) > 1:
        return _lists(key, data, gaps, role)
    if kind == "dates" and not role:
        return _dates(key, to_arrow(data), gaps, _time_zone(column))
    return _text(key, data, gaps) if isinstance(data, Strings) and not role else _numbers(key, data, gaps, role)


def _is_constant(vector: Any) -> bool:
    head: Any = slice_rows(vector, 0, _ENOUGH_ROWS)
    return len(to_arrow(head).unique()) < 2 and len(to_arrow(vector).unique()) < 2


def _type_of(column: Any) -> Any:
    kind = getattr(column, "dtype", getattr(column, "type", "object"))
    kind = getattr(kind, "pyarrow_dtype", kind)
    values = (
        kind.value_type
        if isinstance(kind, pa.DictionaryType)
        else getattr(getattr(kind, "categories", None), "dtype", None)
    )
    return values if str(values).startswith(("date", "timestamp")) else kind  # Categories of dates are dates.


def _conversion_needed(column: Any) -> str | None:
    kind = _type_of(column)
    name = str(getattr(getattr(kind, "categories", None), "dtype", kind)).lower()
    if name.startswith("interval"):
        return "it has intervals. Convert it with .astype('string'), or bucketize the numbers themselves."
    return "it has periods. Convert it with .dt.to_timestamp()." if name.startswith("period") else None


def _declared_kind(column: Any) -> str | None:
    """What the column's own type tells, and a tensor's would not."""
    name = str(_type_of(column)).lower()
    if name == "object" and hasattr(column, "__iter__"):
        return "dates" if any(hasattr(value, "toordinal") for value in itertools.islice(column, _SAMPLE_ROWS)) else None
    return (
        "dates"
        if name.startswith(("date", "timestamp"))
        else "categories"
        if name.startswith(("cat", "dict"))
        else None
    )


def _time_zone(column: Any) -> str:
    kind = _type_of(column)
    zone = getattr(kind, "tz", None) or getattr(kind, "time_zone", None)
    return "UTC" if zone is None else pa.timestamp("us", zone).tz


def _numbers(key: str, data: Any, gaps: bool, role: str | None) -> list[FeatureColumn]:
    values: Any = exactly(data, dtypes.float64)
    gaps, values = gaps or bool(np.isinf(values).any()), values[np.isfinite(values)]
    distinct = len(np.unique(values))
    if not role and distinct < 2 and not gaps and len(values) > 1:
        raise _UnsuitableError("it has only one value.")
    if not role and distinct > 1 and data.dtype != bool and (values == np.trunc(values)).all():
        counts_up = distinct == len(values) > 4 and values[0] in (0, 1) and (np.diff(values) == 1).all()
        # Real measurements that lie so close together would repeat.
        packed = distinct == len(values) >= 2 * _ENOUGH_ROWS and np.ptp(values) < 4 * distinct
        packed = packed and (distinct > _MOST_STEPS or 0 <= values.min() <= np.ptp(values) / 10)
        if counts_up or packed or (distinct == len(values) and _INDEX_NAME.fullmatch(key)):
            raise _UnsuitableError("it looks like row numbers. If it is a quantity, name it in numeric=.")
        if _ID_NAME.search(key):
            _refuse_ids(distinct, len(values), least_rows=5)
            return _categories(key, data)
    source = numeric_column(key)
    return [normalized_column(source, "mean", gaps), *[bucketized_column(source, num_buckets=10)] * (distinct > 2)]


def _refuse_ids(distinct: int, rows: int, least_rows: int = _ENOUGH_ROWS) -> None:
    if rows >= least_rows and distinct > _NEAR_UNIQUE * rows:
        raise _UnsuitableError(f"it looks like an id: {distinct / rows:.0%} of its values are unique.")


def _text(key: str, data: Strings, gaps: bool) -> list[FeatureColumn]:
    values, counts = count_values(Feature(key, data)).most_frequent()
    if not len(values) or (len(values) == 1 and counts[0] == data.shape[0] > 1):
        raise _UnsuitableError("it has only one value.")

    def share(pattern: str) -> float:
        return (
            counts[arrow("match_substring_regex", values.view(TEXT), pattern).to_numpy(zero_copy_only=False)].sum()
            / counts.sum()
        )

    if share(r"^\s*\d{4}-\d\d-\d\d") > _NEAR_UNIQUE:
        try:
            return _dates(key, parsed_times(key, values, None), gaps or counts.sum() < data.shape[0], "UTC")
        except InvalidArgumentError as error:
            raise _UnsuitableError(str(error)) from None
    if share(_OTHER_DATE) > _NEAR_UNIQUE:
        raise _UnsuitableError(
            f"its dates, such as {decoded(values[0].as_py())!r}, need a format: "
            f"fc.datetime_column({key!r}, format=...)."
        )
    if len(values) > _ENOUGH_ROWS and share(_NUMBER) > 0.8 and not _ID_NAME.search(key) and share(r"^0\d+$") < 0.01:
        raise _UnsuitableError("it has numbers as text. Convert it with pd.to_numeric, or name it in categorical=.")
    for separator in "|;":
        if share(re.escape(separator)) > 0.05 and (separator != ";" or not share(_HTML_ENTITY)):
            split = Separated(key, None, separator, False)
            uses = count_values(Feature(key, split.derive({key: values}))).most_frequent()[1]
            # The items of lists recur in different lists. Pieces of names do not.
            if 0 < len(uses) <= max(len(values), 10) and uses[0] > 1:
                return _categories(key, split.derive({key: data}), separator)
    if share(r"(\S+\s+){4}\S") > 0.5 and len(values) > min(_MOST_ONE_HOT, counts.sum() / 2):
        raise _UnsuitableError("it looks like free text. Give a column a separator=' ' to use its words.")
    _refuse_ids(len(values), counts.sum(), 5 if _ID_NAME.search(key) else _ENOUGH_ROWS)
    return _vocabulary(key, len(values))


def _categories(key: str, data: Any, separator: str | None = None) -> list[FeatureColumn]:
    return _vocabulary(key, len(count_values(Feature(key, data)).most_frequent()[0]), separator)


def _vocabulary(key: str, distinct: int, separator: str | None = None) -> list[FeatureColumn]:
    if distinct <= _MOST_ONE_HOT:
        return [indicator_column(categorical_column_with_vocabulary(key, 10 * _MOST_ONE_HOT, separator=separator))]
    # Values that occur once then train the bucket that unknown ones will get.
    column = categorical_column_with_vocabulary(key, _MOST_WORDS, min_count=2, separator=separator)
    return [embedding_column(column, min(64, 4 * round(distinct**0.25)))]


def _lists(key: str, data: Any, gaps: bool, role: str | None) -> list[FeatureColumn]:
    if len(data.shape) > 2:
        raise _UnsuitableError("it has lists of lists. Flatten them.")
    lengths = set(data.lengths.tolist()) - {0} if isinstance(data, Ragged) else {data.shape[1]}
    if data.dtype.kind in "iuO" and not role:
        return _categories(key, data)
    if len(lengths) != 1:
        raise _UnsuitableError("its lists of numbers differ in length. Pad them, or reduce them in a derived_column.")
    return [normalized_column(numeric_column(key, lengths.pop()), "mean", gaps)]


def _dates(key: str, microseconds: pa.Array, gaps: bool, timezone: str) -> list[FeatureColumn]:
    """A trend, and each cycle that the dates go through."""
    times = microseconds.drop_null().to_numpy()
    hours = arrow("hour", microseconds.drop_null().cast(pa.timestamp("us", timezone)))
    cycles = {"month": np.ptp(times) > 60 * _DAY, "weekday": np.ptp(times) > 2 * _DAY, "hour": len(hours.unique()) > 1}
    waves = [f"{part}_{wave}" for part, present in cycles.items() if present for wave in ("sin", "cos")]
    return [normalized_column(datetime_column(key, ["timestamp", *waves], timezone), "mean", gaps)]
