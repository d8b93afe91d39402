"""TensorFlow's `math` namespace."""

from numtensor.ops.arithmetic import *
from numtensor.ops.logic import *
from numtensor.ops.ordering import *
from numtensor.ops.reductions import *
from numtensor.ops.statistics import *
