"""TensorFlow's `sparse` namespace."""

from numtensor.namespaces import public_names
from numtensor.ops.sparse import *
from numtensor.tensor.sparse import SparseTensor as SparseTensor

__all__ = public_names(globals())
