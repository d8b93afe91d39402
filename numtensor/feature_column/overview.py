"""Feature columns as a table for notebooks: their calls, what they learned, and where their output goes."""

import reprlib
from collections.abc import Sequence
from typing import Any

from numtensor import display
from numtensor.feature_column.base import DenseColumn, FeatureColumn, learned_in
from numtensor.feature_column.learned import NormalizedColumn, QuantileColumn
from numtensor.feature_column.recipes import code_of

_MOST_LISTED = 6


def as_html(caption: str, columns: Sequence[FeatureColumn], places: Sequence[slice] = ()) -> str:
    sizes = [f"{place.start}:{place.stop}" for place in places] or list(map(_size, columns))
    cells: dict[str, list[str]] = {"column": [column.name for column in columns], "features": sizes}
    if any(learned := list(map(_learned, columns))):
        cells["learned"] = learned
    cells["made by"] = [display.code(code_of(column, _MOST_LISTED)) for column in columns]
    return display.table(caption, list(cells), zip(*cells.values(), strict=True))


def _size(column: Any) -> str:
    if not all(part.is_fitted for part in learned_in([column])):
        return "?"
    return f"{column.width:,}" if isinstance(column, DenseColumn) else f"{column.num_buckets:,} ids"


def _learned(column: FeatureColumn) -> str:
    return "; ".join(dict.fromkeys(_state(part) if part.is_fitted else "not yet" for part in learned_in([column])))


def _state(column: Any) -> str:
    if isinstance(column, NormalizedColumn):
        return f"mean {_numbers(column.means)}, deviation {_numbers(column.deviations)}"
    if isinstance(column, QuantileColumn):
        return f"boundaries {_numbers(column.boundaries, 10) or 'none'}"
    return f"{column.vocabulary_size:,} values: {reprlib.repr(list(column.vocabulary_list))}"


def _numbers(values: Sequence[float], digits: int = 4) -> str:
    return ", ".join(
        [*(f"{value:.{digits}g}" for value in values[:_MOST_LISTED]), *["..."] * (len(values) > _MOST_LISTED)]
    )
