"""Layers, which bind feature columns to weights and run them."""

from numtensor.layers.dense_features import DenseFeatures
from numtensor.layers.sequence_features import SequenceFeatures

__all__ = ["DenseFeatures", "SequenceFeatures"]
