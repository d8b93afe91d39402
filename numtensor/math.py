"""TensorFlow's `math` namespace."""

from numtensor.namespaces import public_names
from numtensor.ops.arithmetic import *
from numtensor.ops.logic import *
from numtensor.ops.ordering import *
from numtensor.ops.reductions import *
from numtensor.ops.statistics import *

__all__ = public_names(globals())
