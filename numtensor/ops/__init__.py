"""Operations on tensors. Importing this package gives Python's operators their meaning."""

from numtensor.ops import casting, elementwise, indexing

__all__ = ["casting", "elementwise", "indexing"]
