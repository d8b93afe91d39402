"""`Dataset`: lazy pipelines over tables and tensors."""

from numtensor.data import experimental
from numtensor.data.csv_datasets import read_csv
from numtensor.data.dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset
from numtensor.data.file_sources import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from numtensor.data.iterator import DatasetSpec, Iterator
from numtensor.data.parquet import read_parquet

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "DatasetSpec",
    "FixedLengthRecordDataset",
    "Iterator",
    "TFRecordDataset",
    "TextLineDataset",
    "experimental",
    "read_csv",
    "read_parquet",
]
