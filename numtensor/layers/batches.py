"""Reading a frame, a dataset or a stream of frames as batches of features and labels, in bounded memory."""

import contextlib
import importlib.util
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from numtensor.data.batched import is_batched, is_endless
from numtensor.data.buffering import bar_type
from numtensor.data.dataset import Dataset
from numtensor.data.iterator import whole_pass
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.features import fetch, storage_of
from numtensor.tensor.frames import column_names
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import Sparse, slice_rows
from numtensor.tracing import columns

_ROWS_AT_ONCE = 1 << 19
_SECONDS_BEFORE_BAR = 1.0


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or column_names(data) is not None


def split_element(element: Any) -> tuple[Any, Any]:
    """The features and the labels, if any."""
    return (element[0], element[1]) if isinstance(element, tuple) and len(element) > 1 else (element, None)


def row_count(data: Any) -> int | None:
    if isinstance(data, Dataset):
        count = None if is_batched(data) else data._plan.count
        return None if count in (None, math.inf) else int(count)
    return len(data) if column_names(data) is not None else None


def batches(data: Any, keys: Sequence[str]) -> Iterator[tuple[dict[str, Any], Any]]:
    """The storage of the named columns on the CPU, and any labels."""
    if isinstance(data, Dataset):
        if is_endless(data):
            raise InvalidArgumentError("The dataset is endless. Adapt before repeat, use take, or give repeat a count.")
        rows = data.unbatch() if is_batched(data) else data
        stream = rows.batch(_ROWS_AT_ONCE >> 4) if any(kind.sparse for kind in rows._plan.signature.kinds) else None
        elements: Iterable[Any] = _blocks(rows) if stream is None else stream
    elif is_table(data) or (isinstance(data, tuple) and is_table(data[0])):
        elements = [data]
    elif hasattr(data, "npartitions"):
        raise DTypeError("For a Dask frame, use numtensor.interop.dask.adapt(layer, frame).")
    elif isinstance(data, Iterable) and not isinstance(data, str):
        elements = data
    else:
        raise DTypeError(f"Expected a frame, a dict of columns, a Dataset or a stream of frames; got {data!r}.")
    for features, labels in map(split_element, elements):
        yield from _pieces({key: moved(storage_of(key, fetch(features, key)), None) for key in keys}, labels)


def _blocks(rows: Dataset) -> Iterator[Any]:
    for block in whole_pass(rows._plan):
        yield rows._plan.signature.structure.build(map(columns.evened, block.on(None).columns))


def _pieces(features: dict[str, Any], labels: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    lengths = {key: data.shape[:1] for key, data in features.items()}
    if len(set(lengths.values())) > 1:
        raise InvalidArgumentError(f"All columns must be equally long; got {lengths}.")
    rows = max(lengths.values(), default=())
    if not rows or rows[0] <= _ROWS_AT_ONCE or any(isinstance(data, Sparse) for data in features.values()):
        yield features, labels
        return
    for start in range(0, rows[0], _ROWS_AT_ONCE):
        piece = {key: slice_rows(data, start, min(start + _ROWS_AT_ONCE, rows[0])) for key, data in features.items()}
        yield piece, None if start else labels


def rows_in(batch: dict[str, Any]) -> int:
    return next((data.shape[0] for data in batch.values() if data.shape), 0)


@contextlib.contextmanager
def progress_bar(name: str, total: int | None, shown: bool | None) -> Iterator[Any]:
    """A function to call with each number of rows. By default a bar appears after a second, if tqdm is installed."""
    if shown is False or (shown is None and importlib.util.find_spec("tqdm") is None):
        yield lambda rows: None
        return
    options = {"delay": _SECONDS_BEFORE_BAR, "disable": None} if shown is None else {}
    with bar_type()(desc=name, total=total, unit=" rows", unit_scale=True, **options) as bar:
        yield bar.update
