"""The parts of dates and times, as numbers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import checked_key
from numtensor.feature_column.features import Feature, fetch
from numtensor.feature_column.numeric import NumericColumn, numeric_column
from numtensor.kernels.gpu.array import refuse_on_gpu
from numtensor.ops.strings import arrow
from numtensor.tensor.from_arrow import to_arrow
from numtensor.tensor.storage import Array, gpu_of
from numtensor.tensor.strings import Strings

# Arrow's function for each part, and the length of its cycle.
_PARTS = {
    "year": ("year", None),
    "quarter": ("quarter", 4),
    "month": ("month", 12),
    "week": ("iso_week", None),
    "day": ("day", None),
    "dayofyear": ("day_of_year", 365.25),
    "weekday": ("day_of_week", 7),
    "hour": ("hour", 24),
    "minute": ("minute", 60),
    "second": ("second", 60),
}
_WAVES = {"sin": np.sin, "cos": np.cos}
PARTS = (*_PARTS, "timestamp", *(f"{part}_{wave}" for part, (_, cycle) in _PARTS.items() if cycle for wave in _WAVES))
_ALIASES = {"dayofweek": "weekday", "day_of_week": "weekday", "day_of_year": "dayofyear"}


def parsed_times(key: str, text: pa.Array, format: str | None) -> pa.Array:
    """Microseconds in UTC. Blank text is a gap."""
    import pandas as pd

    words = arrow("utf8_trim_whitespace", text.cast(pa.large_string())).to_pandas()
    times = pd.to_datetime(words, format=format or "ISO8601", utc=True, errors="coerce")
    if (wrong := times.isna() & words.notna() & ~words.isin(["", "NaT"])).any():
        raise InvalidArgumentError(
            f"Column {key!r} holds {words[wrong].iloc[0]!r}, which is no date like {format or '2024-01-31 12:00'!r}. "
            "Give its datetime_column a format, such as '%d/%m/%Y', or convert it with pd.to_datetime."
        )
    return pa.array(times.dt.as_unit("us")).cast(pa.int64())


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
        microseconds = self._microseconds(Feature(self.source, fetch(batch, self.source)))
        times = microseconds.cast(pa.timestamp("us", self.timezone))
        local = microseconds.cast(pa.timestamp("us")) if self.timezone == "UTC" else arrow("local_timestamp", times)
        found = {"timestamp": microseconds.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6}
        out = np.empty((len(times), len(self.parts)))
        for place, (part, _, wave) in enumerate(name.partition("_") for name in self.parts):
            if part not in found:
                found[part] = arrow(_PARTS[part][0], local).to_numpy(zero_copy_only=False)
            out[:, place] = _WAVES[wave](found[part] * (math.tau / (_PARTS[part][1] or 1))) if wave else found[part]
        return out

    def _microseconds(self, feature: Feature) -> pa.Array:
        data = feature.values
        if gpu_of(data):
            refuse_on_gpu("datetime_column")
        if feature.layout[-1] in ((), (1,)):
            if isinstance(data, Strings):
                coded = data.to_arrow().dictionary_encode()
                return parsed_times(self.source, coded.dictionary, self.format).take(coded.indices)
            if data.dtype == np.int64:
                return to_arrow(data)
            if feature.all_missing:
                return pa.nulls(feature.rows, pa.int64())
        raise DTypeError(
            f"Column {self.source!r} holds {feature.example()!r}, but a datetime_column takes one date in each row. "
            "Convert it with pd.to_datetime."
        )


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
        timezone: Whose clock and calendar are read, such as "Europe/Oslo". A time without a zone counts as UTC, so by
            default it is read as it is written.
        format: How text is written, as for `strptime`. By default it is ISO 8601.
    """
    key, names = (
        checked_key(key),
        tuple(_ALIASES.get(part, part) for part in ([parts] if isinstance(parts, str) else parts)),
    )
    if not names or len(set(names)) < len(names) or not set(names) <= set(PARTS):
        raise InvalidArgumentError(f"The parts of {key!r} must be different ones of {', '.join(PARTS)}; got {parts!r}.")
    try:
        arrow("hour", pa.array([0], pa.timestamp("us", timezone)))
    except (pa.ArrowException, TypeError):
        raise InvalidArgumentError(
            f"The timezone of {key!r} must be a name like 'Asia/Tokyo'; got {timezone!r}."
        ) from None
    name = "_".join([key, *names]) if len(names) == 1 else f"{key}_parts"
    return numeric_column(name, len(names)).with_origin(DateParts(name, key, names, str(timezone), format))
