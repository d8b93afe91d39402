"""TensorFlow's older spellings. Those that return a function are for `Dataset.apply`."""

import operator
from collections.abc import Callable
from typing import Any

from numtensor.data.csv_datasets import CsvDataset, make_csv_dataset
from numtensor.data.dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Counter",
    "CsvDataset",
    "bucket_by_sequence_length",
    "cardinality",
    "choose_from_datasets",
    "copy_to_device",
    "dense_to_ragged_batch",
    "get_single_element",
    "ignore_errors",
    "load",
    "make_csv_dataset",
    "prefetch_to_device",
    "sample_from_datasets",
    "save",
    "scan",
    "take_while",
    "unbatch",
    "unique",
]


def _for_apply(method: str) -> Callable[..., Callable[[Dataset], Dataset]]:
    def transformation(*args: Any, **kwargs: Any) -> Callable[[Dataset], Dataset]:
        return operator.methodcaller(method, *args, **kwargs)

    transformation.__doc__ = f"`Dataset.{method}` with these arguments, as a function of the dataset."
    return transformation


def choose_from_datasets(datasets: Any, choice_dataset: Dataset, stop_on_empty_dataset: bool = False) -> Dataset:
    """`Dataset.choose_from_datasets`, but by default an empty dataset is skipped."""
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


Counter = Dataset.counter
cardinality = Dataset.cardinality
get_single_element = Dataset.get_single_element
load = Dataset.load
sample_from_datasets = Dataset.sample_from_datasets
save = Dataset.save

bucket_by_sequence_length = _for_apply("bucket_by_sequence_length")
copy_to_device = _for_apply("to_device")
dense_to_ragged_batch = _for_apply("ragged_batch")
ignore_errors = _for_apply("ignore_errors")
prefetch_to_device = _for_apply("prefetch_to_device")
scan = _for_apply("scan")
take_while = _for_apply("take_while")
unbatch = _for_apply("unbatch")
unique = _for_apply("unique")
