"""Fitting learned columns: summaries of batches, merged, and then put into the columns."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.base import FeatureColumn, LearnedColumn, batch_keys, learned_in
from numtensor.feature_column.learned import LearnedVocabularyColumn
from numtensor.feature_column.shared import SharedEmbeddingColumn, SharedTable
from numtensor.feature_column.summaries import Counts
from numtensor.kernels import threads
from numtensor.layers import batches
from numtensor.layers.labels import count_classes

_ROWS_FOR_THREADS = 1 << 14


class Summary(NamedTuple):
    """Of some rows: a part for each learned column, and the counts of the text labels."""

    rows: int
    parts: list[Any]
    classes: Counts

    def merged(self, other: Summary) -> Summary:
        parts = [mine.merged(theirs) for mine, theirs in zip(self.parts, other.parts, strict=True)]
        return Summary(self.rows + other.rows, parts, self.classes.merged(other.classes))


def merged(summaries: Iterable[Summary | None]) -> Summary | None:
    total = None
    for summary in filter(None, summaries):
        total = summary if total is None else total.merged(summary)
    return total


def keys_to_read(columns: Sequence[FeatureColumn], label: str | None) -> list[str]:
    if label in batch_keys(columns):
        raise InvalidArgumentError(
            f"The label {label!r} is also read by a feature column, so a model would be shown the answer. Leave that "
            f"column out, as with infer_columns(frame, exclude={label!r})."
        )
    return list(dict.fromkeys([*batch_keys(learned_in(columns) or columns[:1]), *[label] * (label is not None)]))  # type: ignore[list-item]


def summarize(
    columns: Sequence[FeatureColumn], data: Any, label: str | None, progress: bool | None = False
) -> Summary | None:
    """One pass over `data`. None if it has no rows."""
    learned, keys = learned_in(columns), keys_to_read(columns, label)

    def of_batch(batch: dict[str, Any], labels: Any) -> Summary | None:
        if not (rows := batches.rows_in(batch)) and all(own.shape for own in batch.values()):
            return None
        each: Any = threads.parallel_map if rows >= _ROWS_FOR_THREADS else map
        parts = list(each(lambda column: column.summarize(batch), learned))
        advance(rows)
        return Summary(rows, parts, count_classes(labels if label is None else batch[label]))

    with batches.progress_bar("adapt", batches.row_count(data), progress) as advance:
        return merged(of_batch(*pair) for pair in batches.batches(data, keys))


def fitted(columns: Sequence[Any], summary: Summary | None, update: bool) -> list[Any]:
    """Vocabularies that share an embedding table are learned together, so that a word has one row in it."""
    if summary is None:
        raise InvalidArgumentError("There are no rows to adapt to.")
    parts = dict(zip(learned_in(columns), summary.parts, strict=True))
    groups: dict[SharedTable, list[LearnedColumn]] = {}
    for column in columns:
        if isinstance(column, SharedEmbeddingColumn) and isinstance(
            inner := column.categorical_column.innermost, LearnedVocabularyColumn
        ):
            groups.setdefault(column.table, []).append(inner)
    for group in groups.values():
        parts |= dict.fromkeys(group, functools.reduce(Counts.merged, map(parts.__getitem__, dict.fromkeys(group))))
    done = {column: column.fitted(part, update) for column, part in parts.items()}
    tables: dict[SharedTable, SharedTable] = {}

    def refitted(column: Any) -> Any:
        if isinstance(column, SharedEmbeddingColumn) and learned_in([column]):
            return dataclasses.replace(column, table=tables.setdefault(column.table, SharedTable(column.table.name)))
        return done.get(column, column)

    return [column.rewritten(refitted) for column in columns]
