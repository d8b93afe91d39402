"""Operations on tensors. Importing this package gives Python's operators, and the tensors' methods, their meaning.

Gradient rules and composed ops reach each other through this package, at the time of the call.
"""

from numtensor.ops import (
    arguments,
    arithmetic,
    casting,
    indexing,
    number_text,
    partitions,
    ragged,
    random,
    reductions,
    shapes,
    sparse,
    string_pairs,
    strings,
    transfers,
    variables,
)
from numtensor.ops.arithmetic import *
from numtensor.ops.callbacks import *
from numtensor.ops.casting import *
from numtensor.ops.control import *
from numtensor.ops.creation import *
from numtensor.ops.indexing import *
from numtensor.ops.joining import *
from numtensor.ops.linear import *
from numtensor.ops.logic import *
from numtensor.ops.ordering import *
from numtensor.ops.reductions import *
from numtensor.ops.shapes import *
from numtensor.ops.statistics import *
