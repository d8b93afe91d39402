"""The parts of dates and times, as numbers."""

import contextlib
import datetime
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import checked_key
from numtensor.feature_column.features import Feature, fetch
from numtensor.feature_column.numeric import NumericColumn, numeric_column
from numtensor.kernels import threads
from numtensor.kernels.codes import DATE_PARTS, LARGEST_PART
from numtensor.kernels.gpu.array import refuse_on_gpu
from numtensor.kernels.memory import allocate
from numtensor.ops.each_string import in_pieces
from numtensor.tensor.frames import unwrap_column
from numtensor.tensor.from_arrow import arrow, to_arrow
from numtensor.tensor.storage import Array, gpu_of
from numtensor.tensor.strings import TEXT, Strings, valid_of
from numtensor.tensor.tensor import TensorLike

_MICROSECONDS = pa.timestamp("us")
_CYCLES = {"quarter": 4, "month": 12, "dayofyear": 365.25, "weekday": 7, "hour": 24, "minute": 60, "second": 60}
_WAVES = {"sin": np.sin, "cos": np.cos}
PARTS = (*DATE_PARTS, *(f"{part}_{wave}" for part in _CYCLES for wave in _WAVES))
_ALIASES = {"dayofweek": "weekday", "day_of_week": "weekday", "day_of_year": "dayofyear"}
_NANOSECONDS_PER_TIME = 10
_WAVE_DIGITS = 12  # sin(pi) must be 0: a normalized column would scale its rounding error up to 1.
_ISO_ZONE = r"\d[T ]\d.*(?:[Zz]|[+-]\d\d?(?::?\d\d?)?)$"
# As microseconds, Unix seconds and milliseconds and digits such as 20240131 all fall within a year of 1970.
_UNIX_TIMES, _NEAR_1970, _YEAR_10000 = 4e12, 3e13, 253_402_300_800e6
_YEAR_2038, _YEAR_9999 = 2_145_916_800e6, 253_370_764_800e6
_NUMBER_ADVICE = (
    "Convert Unix times with pd.to_datetime(column, unit='s', utc=True), or 'ms' or 'ns'. For digits such as "
    "20240131, give the datetime_column format='%Y%m%d'."
)


def parsed_times(key: str, text: pa.Array, format: str | None, timezone: str = "UTC") -> pa.Array:
    """Microseconds in UTC. Blank text is a gap, and text without a zone is in `timezone`."""
    import pandas as pd

    words = arrow("utf8_trim_whitespace", text.cast(TEXT)).to_pandas()
    times = pd.to_datetime(words, format=format or "ISO8601", utc=True, errors="coerce")
    if (wrong := times.isna() & words.notna() & ~words.isin(["", "NaT"])).any():
        raise InvalidArgumentError(
            f"Column {key!r} holds {words[wrong].iloc[0]!r}, which is no date like {format or '2024-01-31 12:00'!r}. "
            "Give its datetime_column a format, such as '%d/%m/%Y', or convert it with pd.to_datetime."
        )
    written = pa.array(times.dt.as_unit("us")).cast(pa.int64())
    if timezone == "UTC" or (format and re.search(r"%:?z|Z", format)):
        return written
    local = arrow(
        "assume_timezone", written.cast(pa.timestamp("us")), timezone, ambiguous="earliest", nonexistent="latest"
    ).cast(pa.int64())
    local = _after_2037(
        local, written, lambda late: late.tz_localize(timezone, np.ones(len(late), bool), "shift_forward")
    )
    return local if format else arrow("if_else", pa.array(words.str.contains(_ISO_ZONE, na=False)), written, local)


def _after_2037(found: pa.Array, given: pa.Array, convert: Callable[[Any], Any]) -> pa.Array:
    """Arrow knows of no summer time from 2038 on, so pandas converts those of the `given` times."""
    values = _numbers(given)
    if values.max(initial=0) < _YEAR_2038 or not (late := (values >= _YEAR_2038) & (values < _YEAR_9999)).any():
        return found
    import pandas as pd

    converted = convert(pd.DatetimeIndex(values[late].view("M8[us]"))).asi8
    return arrow("replace_with_mask", found, late, pa.array(converted))


@functools.lru_cache(256)
def _codes_and_waves(parts: tuple[str, ...]) -> tuple[Array, Array]:
    """The operands of `calendar.write_parts`."""
    codes, waves = np.empty(len(parts), np.int64), np.zeros((len(parts), LARGEST_PART + 1))
    for place, (part, _, wave) in enumerate(name.partition("_") for name in parts):
        codes[place] = ~DATE_PARTS.index(part) if wave else DATE_PARTS.index(part)
        if wave:
            angles = np.arange(LARGEST_PART + 1) * (math.tau / _CYCLES[part])
            waves[place] = _WAVES[wave](angles).round(_WAVE_DIGITS) + 0.0
    return codes, waves.reshape(-1)


def _numbers(times: pa.Array) -> Array:
    return (times.fill_null(0) if times.null_count else times).to_numpy()


def _typed_dates(column: Any) -> Iterator[Any]:
    """The dates of a column that says it holds dates; only one if they share a type. A tensor cannot tell."""
    if isinstance(column, TensorLike):
        return iter(())
    values = pa.array(column) if getattr(getattr(column, "dtype", None), "tz", None) else unwrap_column(column)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.drop_null()[:1].to_pylist() if pa.types.is_temporal(values.type) else []
    elif isinstance(values, np.ndarray):
        values = values.flat if values.dtype.kind in "MO" else []
    elif not isinstance(values, list | tuple):
        values = []
    values = itertools.takewhile(lambda value: not isinstance(value, str | bytes | int), values)
    return (value for value in values if isinstance(value, datetime.date | np.datetime64) and value == value)


@dataclass(frozen=True)
class DateParts:
    key: str
    source: str
    parts: tuple[str, ...]
    timezone: str
    format: str | None

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.source,)

    @property
    def names(self) -> list[str]:
        return [f"{self.source}_{part}" for part in self.parts]

    def derive(self, batch: Any) -> Array:
        column = fetch(batch, self.source)
        dates = _typed_dates(column)
        first = next(dates, None)
        microseconds = self._microseconds(Feature(self.source, column), typed=first is not None)
        zoneless = (date for date in itertools.chain([first], dates) if getattr(date, "tzinfo", None) is None)
        if self.timezone != "UTC" and (naive := next(zoneless, None)) is not None:
            raise InvalidArgumentError(
                f"Column {self.source!r} holds {naive}, which has no time zone, but is read in {self.timezone!r}. "
                f"Say where its clock was, with .dt.tz_localize({self.timezone!r}) or .dt.tz_localize('UTC')."
            )
        local = microseconds
        if self.timezone != "UTC":
            local = arrow("local_timestamp", microseconds.view(pa.timestamp("us", self.timezone))).view(pa.int64())
            local = _after_2037(
                local, microseconds, lambda late: late.tz_localize("UTC").tz_convert(self.timezone).tz_localize(None)
            )
        out, operands = allocate((len(local), len(self.parts)), np.dtype(np.float64)), _codes_and_waves(self.parts)
        clock, utc = _numbers(local), _numbers(microseconds if "timestamp" in self.parts else local[:0])

        def fill(start: int, stop: int) -> None:
            kernels.calendar.write_parts(clock[start:stop], utc[start:stop], *operands, out[start:stop].ravel())

        threads.in_parts(fill, len(out), len(out) * _NANOSECONDS_PER_TIME)
        if local.null_count:
            out[~valid_of(local)] = np.nan
        return out

    def _microseconds(self, feature: Feature, typed: bool) -> pa.Array:
        data = feature.values
        if gpu_of(data):
            refuse_on_gpu("datetime_column")
        if feature.layout[-1] in ((), (1,)):
            if isinstance(data, Strings):
                return self._parsed(data.to_arrow())
            if not (typed and data.dtype == np.int64) and feature.all_missing:
                return pa.nulls(feature.rows, pa.int64())
            if typed:
                return to_arrow(data)
            if data.dtype.kind in "iuf" and (digits := self._digits(to_arrow(data))) is not None:
                return self._parsed(digits)
            if data.dtype == np.int64:
                return self._plausible(to_arrow(data))
        raise DTypeError(
            f"Column {self.source!r} holds {feature.example()!r}, but a datetime_column takes one date in each row. "
            f"{_NUMBER_ADVICE if data.dtype.kind in 'iuf' else 'Convert it with pd.to_datetime.'}"
        )

    def _parsed(self, text: pa.Array) -> pa.Array:
        if self.format is None and self.timezone == "UTC":
            with contextlib.suppress(pa.ArrowInvalid):  # Arrow takes the commonest spellings, and is far quicker.
                return to_arrow(in_pieces(lambda part: part.view(TEXT).cast(_MICROSECONDS).view(pa.int64()), text))
        coded = text.dictionary_encode()
        return parsed_times(self.source, coded.dictionary, self.format, self.timezone).take(coded.indices)

    def _digits(self, numbers: pa.Array) -> pa.Array | None:
        """Numbers such as 20240131 as text, if `format` is of digits alone and they are no longer than it."""
        if not re.fullmatch(r"(%[YymdjHMS])+", self.format or ""):
            return None
        width = len(datetime.datetime(2024, 12, 31).strftime(self.format or ""))
        values = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        gaps = np.isnan(values)
        values = np.where(gaps, 0, values)
        if np.abs(values).max() >= 10**width or (values % 1).any():
            return None
        return arrow("utf8_lpad", pa.array(values.astype(np.int64), mask=gaps).cast(TEXT), width, "0")

    def _plausible(self, microseconds: pa.Array) -> pa.Array:
        """Dates in a Dataset are bare integers too. Real ones near 1970 are round, or among other dates."""
        values = microseconds.drop_null().to_numpy()
        farthest = max(int(values.max()), -int(values.min()))
        grain = 60 * 10**6 if farthest < _UNIX_TIMES else 10**6
        if farthest >= _YEAR_10000 or (farthest < _NEAR_1970 and (values % grain).any()):
            value = values[np.abs(values).argmax()]
            raise InvalidArgumentError(
                f"Column {self.source!r} holds {value}, which as microseconds since 1970 would be "
                f"{np.datetime64(int(value), 'us')}. {_NUMBER_ADVICE}"
            )
        return microseconds


def datetime_column(
    key: str,
    parts: str | Iterable[str] = ("year", "month", "day", "weekday"),
    timezone: str = "UTC",
    format: str | None = None,
) -> NumericColumn:
    """A numeric column with parts of a date. A gap, such as NaT, gives NaN in each.

    With one part, it may also be bucketized, or be the key of a categorical column.

    Args:
        key: A column of dates or times, of text, or of int64 microseconds since 1970, as tensors hold them.
        parts: "year", "quarter", "month", "week" (ISO), "day", "dayofyear", "weekday" (Monday is 0), "hour", "minute",
            "second", or "timestamp" (seconds since 1970). Those that go round in a fixed cycle also come as waves, such
            as "hour_sin" and "hour_cos".
        timezone: Whose clock and calendar are read, such as "Europe/Oslo". Text without a zone is in this one. Unless
            it is "UTC", datetimes must have a zone.
        format: How text is written, as for `strptime`. By default it is ISO 8601. One of digits alone, such as
            "%Y%m%d", reads numbers too.
    """
    key, names = (
        checked_key(key),
        tuple(_ALIASES.get(part, part) for part in ([parts] if isinstance(parts, str) else parts)),
    )
    if not names or len(set(names)) < len(names) or not set(names) <= set(PARTS):
        raise InvalidArgumentError(f"The parts of {key!r} must be different ones of {', '.join(PARTS)}; got {parts!r}.")
    try:
        arrow("hour", pa.array([0], pa.timestamp("us", timezone)))
    except pa.ArrowException, TypeError:
        raise InvalidArgumentError(
            f"The timezone of {key!r} must be a name like 'Asia/Tokyo'; got {timezone!r}."
        ) from None
    name = "_".join([key, *names])
    return numeric_column(name, len(names)).with_origin(DateParts(name, key, names, str(timezone), format))
