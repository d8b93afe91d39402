"""`Dataset`: lazy pipelines over tables and tensors."""

from numtensor.data.dataset import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset, Iterator

__all__ = ["INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "Iterator"]
