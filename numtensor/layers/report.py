"""How a layer's columns meet a table: what is missing, unknown or colliding, and how values are spread."""

import dataclasses
import html
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor import display
from numtensor.feature_column.base import MOST_BUCKETS, FeatureColumn, batch_keys
from numtensor.feature_column.categorical import IdentityCategoricalColumn, KeyedColumn
from numtensor.feature_column.counting import count_values
from numtensor.feature_column.crossed import CrossedColumn
from numtensor.feature_column.dense import IndicatorColumn
from numtensor.feature_column.features import Feature
from numtensor.feature_column.numeric import NumericColumn
from numtensor.feature_column.summaries import KEPT_COUNTS, Counts, Quantiles
from numtensor.feature_column.vocabulary import VocabularyListCategoricalColumn
from numtensor.layers import batches
from numtensor.layers.encoder import Encoder
from numtensor.layers.sparse_output import entries
from numtensor.tensor.storage import Array, Ragged, missing_mask

_BINS = 10
_BLOCKS = " ▁▂▃▄▅▆▇█"
_SHARES = ("missing", "out_of_vocabulary", "colliding")
_LONGEST_LABEL = 24


class FeatureReport(NamedTuple):
    """A share is None where it does not apply. The histogram has ranges of numbers, or the most frequent values."""

    name: str
    kind: str
    missing: float
    out_of_vocabulary: float | None
    colliding: float | None
    histogram: list[tuple[str, int]]


class _Tally(NamedTuple):
    gaps: Any
    total: Any
    values: Any

    def merged(self, other: _Tally) -> _Tally:
        return _Tally(self.gaps + other.gaps, self.total + other.total, self.values.merged(other.values))


def _ids(column: Any, batch: Any) -> Any:
    """Each row's ids, with -1 for a value that has none."""
    encoder = Encoder([IndicatorColumn(column)], {}, {})
    weights, ids, splits = entries(encoder, encoder.read(encoder.fetch(batch)), None, column.num_buckets, None)
    return Ragged(np.where(weights != 0, ids.astype(np.int64), -1), splits)


def _spread_out(buckets: int) -> int:
    """A multiple so large that distinct values keep distinct ids, whose remainders are their real ids."""
    return buckets * max(1, MOST_BUCKETS // buckets)


def _tally(column: Any, batch: Any) -> _Tally:
    if isinstance(column, NumericColumn):
        values = column.read(batch)
        is_date = hasattr(column.origin, "parts")  # Its parts have different units, so only the first is drawn.
        gaps = missing_mask(dataclasses.replace(column, default_value=None, normalizer_fn=None).read(batch))
        return _Tally(np.count_nonzero(gaps), values.size, Quantiles.of(values[:, :1] if is_date else values))
    if isinstance(column, CrossedColumn):
        feature = Feature(
            column.name, _ids(dataclasses.replace(column, hash_bucket_size=_spread_out(column.num_buckets)), batch)
        )
    else:
        feature = column.read(batch)
    counts = count_values(feature, 4 * KEPT_COUNTS)
    present = sum(int(part["counts"].to_numpy().sum()) for part in counts.parts)
    empty = 0 if feature.splits is None else np.count_nonzero(np.diff(feature.splits) == 0)
    total = int(np.prod(feature.values.shape)) + (empty if feature.values.shape[1:] != (0,) else feature.rows)
    return _Tally(total - present, total, counts)


def _of_numbers(column: Any, tally: _Tally) -> FeatureReport:
    values, weights = tally.values.ranks
    if len(values) <= _BINS:
        bars = [(f"{value:g}", int(weight)) for value, weight in zip(values, weights, strict=True)]
    else:
        counts, edges = np.histogram(values, np.linspace(values[0], values[-1], _BINS + 1), weights=weights)
        bars = [(f"{edges[n]:.4g} to {edges[n + 1]:.4g}", int(count)) for n, count in enumerate(counts)]
    return FeatureReport(column.name, "numeric", tally.gaps / tally.total, None, None, bars)


def _of_categories(column: Any, tally: _Tally) -> FeatureReport:
    values, counts = Counts.most_frequent(tally.values)
    total, unknown, colliding = max(counts.sum(), 1), None, None
    if isinstance(column, CrossedColumn):
        kind, ids = "cross", values.cast(pa.int64()).to_numpy() % column.num_buckets
        colliding = _shared(ids, counts) / total
        values = pa.array([f"#{own}".encode() for own in ids[:_BINS]])
    elif isinstance(column, IdentityCategoricalColumn):
        kind, ids = "identity", values.cast(pa.int64(), safe=False).to_numpy()
        unknown = counts[(ids < 0) | (ids >= column.num_buckets)].sum() / total
    else:
        ids = _ids(dataclasses.replace(column, origin=None), {column.key: values}).flat if len(values) else counts
        if isinstance(column, VocabularyListCategoricalColumn):
            known = {word.encode() if isinstance(word, str) else word for word in column.vocabulary_list}
            outside = np.array([value not in known for value in values.to_pylist()], bool)
            kind, unknown = "vocabulary", counts[outside].sum() / total
            colliding = _shared(ids[ids >= 0], counts[ids >= 0]) / total
        else:
            kind, colliding = "hash", _shared(ids, counts) / total
    labels = [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values[:_BINS].to_pylist()
    ]
    unknown, colliding = (None if share is None else float(share) for share in (unknown, colliding))
    bars = list(zip(labels, counts[:_BINS].tolist(), strict=True))
    return FeatureReport(column.name, kind, tally.gaps / tally.total, unknown, colliding, bars)


def _shared(ids: Array, counts: Array) -> int:
    """How many occurrences have an id that another value has too."""
    _, places, uses = np.unique(ids, return_inverse=True, return_counts=True)
    return int(counts[uses[places] > 1].sum())


class Report(Sequence[FeatureReport]):
    """A `FeatureReport` for each input and each cross. Index it by position or by name.

    An input that is read in several ways has a row for each: "age", "age (2)" and so on.
    """

    def __init__(self, rows: int, features: list[FeatureReport]) -> None:
        self.rows, self._features = rows, features

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._features[key]
        names = [own.name for own in self._features]
        if key not in names:
            raise KeyError(f"The report has no feature {key!r}. Use one of {names}.")
        return self._features[names.index(key)]

    def to_frame(self) -> Any:
        """The same as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._features, columns=FeatureReport._fields).set_index("name")

    def _cells(self) -> Iterator[list[str]]:
        yield ["feature", "kind", "missing", "out of vocabulary", "colliding"]
        for own in self._features:
            shares = (getattr(own, name) for name in _SHARES)
            yield [_printable(own.name, 60), own.kind, *("" if share is None else _percent(share) for share in shares)]

    def __repr__(self) -> str:
        table = list(self._cells())
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        tails = ["histogram"]
        for own in self._features:
            bars = "".join(_BLOCKS[int(np.ceil(height * 8))] for height in _heights(own))
            tails.append(f"{bars:<{_BINS}} {_caption(own)}")
        lines = (
            "  ".join([*map(str.ljust, cells, widths, strict=False), tail])
            for cells, tail in zip(table, tails, strict=True)
        )
        return "\n".join([f"{self.rows:,} rows", *lines])

    def _repr_html_(self) -> str:
        header, *table = self._cells()
        rows = ([*cells, _bars(own), _caption(own)] for cells, own in zip(table, self._features, strict=True))
        return display.table(f"{self.rows:,} rows", [*header, "histogram", ""], rows, most=None)


def _bars(feature: FeatureReport) -> display.Markup:
    bars = (
        f'<span title="{html.escape(label)}: {count:,}" style="display:inline-block;width:9px;margin-right:1px;'
        f'height:{max(1, round(22 * height))}px;background:#4c78a8"></span>'
        for (label, count), height in zip(feature.histogram, _heights(feature), strict=True)
    )
    return display.Markup(f'<span style="white-space:nowrap">{"".join(bars)}</span>')


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _heights(feature: FeatureReport) -> list[float]:
    return [count / max(1, *(count for _, count in feature.histogram)) for _, count in feature.histogram]


def _caption(feature: FeatureReport) -> str:
    labels = [_printable(label, _LONGEST_LABEL) for label, _ in feature.histogram]
    if feature.kind == "numeric" and labels:
        return f"{labels[0].split()[0]} to {labels[-1].split()[-1]}"
    return ", ".join(labels[:3]) + ", ..." * (len(labels) > 3)


def _printable(text: str, most: int) -> str:
    shown = text if text.isprintable() and text == text.strip() else repr(text)
    return shown if len(shown) <= most else shown[: most - 3] + "..."


def report(columns: Sequence[FeatureColumn], data: Any) -> Report:
    kinds = (NumericColumn, KeyedColumn, CrossedColumn)
    features = list(dict.fromkeys(part for column in columns for part in column.walk() if isinstance(part, kinds)))
    rows, tallies = 0, []  # type: tuple[int, list[_Tally]]
    for batch, _ in batches.batches(data, batch_keys(features)):
        if count := batches.rows_in(batch):
            own = [_tally(column, batch) for column in features]
            rows, tallies = rows + count, list(map(_Tally.merged, tallies, own, strict=False)) or own
    found: dict[str, FeatureReport] = {}
    taken = {column.name for column in features}
    for column, tally in zip(features, tallies, strict=False):
        row = (_of_numbers if isinstance(column, NumericColumn) else _of_categories)(column, tally)
        if row.name in found:
            names = map("{} ({})".format, itertools.repeat(row.name), itertools.count(2))
            row = row._replace(name=next(name for name in names if name not in found and name not in taken))
        found[row.name] = row
    return Report(rows, list(found.values()))
