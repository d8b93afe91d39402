"""From a name to datasets."""

import copy
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numtensor.codecs.files import read_file
from numtensor.codecs.images import decode_image
from numtensor.data.dataset import Dataset
from numtensor.datasets import slices
from numtensor.datasets.catalogue import ALIASES, CATALOGUE, list_builders
from numtensor.datasets.downloads import Folder, get_file
from numtensor.datasets.info import DatasetInfo, SplitInfo, Splits
from numtensor.datasets.readers import Columns
from numtensor.errors import InvalidArgumentError
from numtensor.tensor.arguments import whole_number

ImagesAndLabels = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def load(
    name: str,
    split: str | Sequence[str] | None = None,
    *,
    data_dir: Folder | None = None,
    batch_size: int | None = None,
    shuffle_files: bool = False,
    as_supervised: bool = False,
    with_info: bool = False,
) -> Any:
    """A dataset of `list_builders()`, which is downloaded into `data_dir` the first time.

    A `split` such as "train[:80%]+test" gives one dataset, a list or tuple gives one for each, and None gives a dict of
    all splits. Examples are dicts, or pairs of input and label with `as_supervised`. A `batch_size` of -1 gives whole
    tensors in place of each dataset. `shuffle_files` gives a new order on each pass, within each slice. With
    `with_info`, the result is paired with a `DatasetInfo`.
    """
    # Arguments are checked first, since a download can take minutes.
    name = ALIASES.get(name, name)
    if name not in CATALOGUE:
        raise InvalidArgumentError(f"There is no dataset {name!r}. Use one of {list_builders()}.")
    entry = CATALOGUE[name]
    if as_supervised and entry.supervised_keys is None:
        raise InvalidArgumentError(f"{name} has no labels. Leave out as_supervised.")
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, least=-1)
    if batch_size == 0:
        raise InvalidArgumentError("batch_size must be positive, None for no batches, or -1 for whole tensors; got 0.")
    expressions = entry.splits if split is None else split if isinstance(split, list | tuple) else [split]
    requests = [slices.parse(expression, entry.splits) for expression in expressions]

    stored = _read(name, data_dir)
    keys = entry.supervised_keys if as_supervised else None
    results = [_dataset(_selected(stored, parts), keys, batch_size, shuffle_files) for parts in requests]
    if split is None:
        result: Any = dict(zip(entry.splits, results, strict=True))
    else:
        result = results[0] if isinstance(split, str) else tuple(results) if isinstance(split, tuple) else results
    if not with_info:
        return result
    splits = Splits({key: SplitInfo(key, _count(columns)) for key, columns in stored.items()})
    features = copy.deepcopy(entry.features)
    return result, DatasetInfo(
        name, entry.description, entry.homepage, entry.citation, features, entry.supervised_keys, splits
    )


def grayscale_arrays(name: str, data_dir: Folder | None) -> tuple[ImagesAndLabels, ImagesAndLabels]:
    """The training and test splits, in Keras's form."""
    train, test = (
        (columns["image"][..., 0].copy(), columns["label"].astype(np.uint8))
        for columns in _read(name, data_dir).values()
    )
    return train, test


def _read(name: str, data_dir: Folder | None) -> dict[str, Columns]:
    entry = CATALOGUE[name]
    paths = [
        Path(get_file(None, url, file_hash=sha256, extract=url.endswith(".zip"), cache_dir=data_dir, cache_subdir=name))
        for url, sha256 in entry.files.items()
    ]
    try:
        splits = entry.read(entry.features, *paths)
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"The files in {paths[0].parent} are not those of {name} ({error}). Delete them to download them again."
        ) from error
    if entry.sorted_by_label:
        # NumPy keeps the numbers of RandomState, unlike those of Generator, the same in every release.
        splits = [_gathered([(columns, np.random.RandomState(0).permutation(_count(columns)))]) for columns in splits]
    return dict(zip(entry.splits, splits, strict=True))


def _selected(stored: dict[str, Columns], parts: list[slices.Slice]) -> Columns:
    pieces = [(stored[part.split], part.rows(_count(stored[part.split]))) for part in parts]
    if not any(rows for _, rows in pieces):
        raise InvalidArgumentError(f"{'+'.join(part.text for part in parts)!r} has no examples. Widen the slice.")
    return _gathered(pieces)


def _dataset(columns: Columns, keys: tuple[str, str] | None, batch_size: int | None, shuffle: bool) -> Any:
    dataset = Dataset.from_tensor_slices(columns)
    if shuffle:
        dataset = dataset.shuffle(len(dataset))
    has_image_files = "image" in columns and columns["image"].dtype == object
    if has_image_files:
        dataset = dataset.map(_with_decoded_image)
    if keys:
        dataset = dataset.map(operator.itemgetter(*keys))
    if batch_size is None:
        return dataset
    size = len(dataset) if batch_size == -1 else batch_size
    batches = dataset.padded_batch(size) if has_image_files else dataset.batch(size)
    return batches.get_single_element() if batch_size == -1 else batches


def _with_decoded_image(example: dict[str, Any]) -> dict[str, Any]:
    return {**example, "image": decode_image(read_file(example["image"]), channels=3)}


def _count(columns: Any) -> int:
    return _count(next(iter(columns.values()))) if isinstance(columns, dict) else len(columns)


def _gathered(pieces: Sequence[tuple[Any, Any]]) -> Any:
    """The chosen rows of each piece's columns, end to end."""
    first = pieces[0][0]
    if isinstance(first, dict):
        return {key: _gathered([(columns[key], rows) for columns, rows in pieces]) for key in first}
    return np.concatenate([column[rows] for column, rows in pieces])
