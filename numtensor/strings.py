"""TensorFlow's `strings` namespace."""

from numtensor.ops.strings import *
from numtensor.ops.tokens import *
