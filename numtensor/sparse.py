"""TensorFlow's `sparse` namespace."""

from numtensor.ops.sparse import *
from numtensor.tensor.sparse import SparseTensor as SparseTensor
