"""TensorFlow's `ragged` namespace."""

from numtensor.tensor.ragged import constant

__all__ = ["constant"]
