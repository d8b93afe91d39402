"""TensorFlow's `ragged` namespace."""

from numtensor.ops.ragged import boolean_mask, map_flat_values, range, stack
from numtensor.tensor.ragged import constant

__all__ = ["boolean_mask", "constant", "map_flat_values", "range", "stack"]
