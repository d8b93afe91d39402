"""Layers, which bind feature columns to weights and run them."""

from numtensor.layers.dense_features import DenseFeatures

__all__ = ["DenseFeatures"]
