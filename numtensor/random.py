"""TensorFlow's `random` namespace."""

from numtensor.namespaces import public_names
from numtensor.ops.random import *

__all__ = public_names(globals())
