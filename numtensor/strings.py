"""TensorFlow's `strings` namespace."""

from numtensor.namespaces import public_names
from numtensor.ops.number_text import *
from numtensor.ops.string_pairs import *
from numtensor.ops.strings import *
from numtensor.ops.tokens import *

__all__ = public_names(globals())
