"""TensorFlow 1's names. `import numtensor.compat.v1 as tf` also has every name of `numtensor`."""

import inspect
import operator
from typing import Any

import numtensor
from numtensor.compat.graphs import (
    Graph,
    disable_eager_execution,
    enable_eager_execution,
    get_default_graph,
    global_variables_initializer,
    group,
    local_variables_initializer,
    placeholder,
    placeholder_with_default,
    reset_default_graph,
    variables_initializer,
)
from numtensor.compat.readers import TextLineReader
from numtensor.compat.sessions import InteractiveSession, Session, SparseTensorValue, get_default_session
from numtensor.compat.unknown_ranks import at_any_rank
from numtensor.compat.v1 import data, train
from numtensor.namespaces import advice_for, public_names
from numtensor.queue import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue
from numtensor.tracing.stateful import Operation

disable_v2_behavior = disable_eager_execution
initialize_all_variables = global_variables_initializer
no_op = group
tables_initializer = local_variables_initializer

__all__ = [name for name in public_names(globals()) if name not in ("advice_for", "at_any_rank")]

_RENAMED = {
    "assign": "Variable.assign",
    "assign_add": "Variable.assign_add",
    "assign_sub": "Variable.assign_sub",
    "py_func": "numpy_function",
    "random_normal": "random.normal",
    "random_shuffle": "random.shuffle",
    "random_uniform": "random.uniform",
    "set_random_seed": "random.set_seed",
    "string_join": "strings.join",
    "string_to_hash_bucket_fast": "strings.to_hash_bucket_fast",
    "string_to_number": "strings.to_number",
    "sparse_tensor_to_dense": "sparse.to_dense",
    "truncated_normal": "random.truncated_normal",
}


def __getattr__(name: str) -> Any:
    if name in _RENAMED:
        return operator.attrgetter(_RENAMED[name])(numtensor)
    for module in () if name.startswith("_") else (numtensor, numtensor.io, numtensor.math):
        if hasattr(module, name):
            found = getattr(module, name)
            return at_any_rank(found) if inspect.isfunction(found) else found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice_for(name)}")
