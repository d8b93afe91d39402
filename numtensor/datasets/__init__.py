"""Public datasets by name, and cached downloads."""

from numtensor.datasets import fashion_mnist, mnist
from numtensor.datasets.catalogue import list_builders
from numtensor.datasets.downloads import get_file
from numtensor.datasets.info import ClassLabel, DatasetInfo, SplitInfo
from numtensor.datasets.loading import load

__all__ = ["ClassLabel", "DatasetInfo", "SplitInfo", "fashion_mnist", "get_file", "list_builders", "load", "mnist"]
