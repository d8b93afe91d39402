"""TensorFlow's `random` namespace."""

from numtensor.ops.random import *
