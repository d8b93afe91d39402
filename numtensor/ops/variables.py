"""Reading and changing variables, as ops that tapes and traces see."""

import functools
from typing import Any

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.ops.arguments import borrowed, integers, merged, operand, require_kinds
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.op import OPS, Effect, Op, apply, run
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import moved, working_on
from numtensor.tensor.recording import open_graph
from numtensor.tensor.storage import Array, Dense, gpu_of, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import UPDATING, Variable

NOTHING = np.zeros((), bool)

READ = Op("read", lambda variable: variable._data, lambda variable: Abstract.of(variable._data), effect=Effect.READS)


@operator
def read_variable(variable: Variable) -> Tensor:
    return apply(READ, variable=variable)


def _assign(value: Dense, variable: Variable, rule: str | None) -> Array:
    gpu = gpu_of(variable._data)
    with UPDATING, working_on(gpu):
        if rule is not None and value.shape == variable._data.shape:
            value = run(OPS[rule], OPS[rule].evaluate, [variable._data, moved(value, gpu)], {})
        variable._replace(value)
    return NOTHING


def _assign_rows(values: Dense, indices: Dense, variable: Variable, rule: str) -> Array:
    values, indices = (moved(data, gpu_of(variable._data)) for data in (values, indices))
    rows, shape = to_array(indices), variable._data.shape
    require_kinds(rule, values, "iuf")
    merged(f"Updating rows of {variable.name}", values.shape, (*rows.shape, *shape[1:]))
    if not shape or (rows.size and not 0 <= rows.min() <= rows.max() < shape[0]):
        raise InvalidArgumentError(f"{variable.name} of shape {shape} has no row for some of the indices {rows}.")
    change = functools.partial(
        bulk.fold_into, rule, rows=rows.reshape(-1), values=to_array(values).reshape(rows.size, *shape[1:])
    )
    with UPDATING, np.errstate(all="ignore"):
        variable._update(change)
    return NOTHING


_ASSIGN = Op("assign", _assign, lambda *_, **__: Abstract.of(NOTHING), effect=Effect.WRITES)
_READ_AFTER = Op(
    "read_after", lambda _, variable: variable._data, lambda _, variable: READ.infer(variable), effect=Effect.READS
)
_ASSIGN_ROWS = Op("assign_rows", _assign_rows, _ASSIGN.infer, effect=Effect.WRITES)


@operator
def assign(variable: Variable, value: Any, rule: str | None) -> Variable:
    """Replace the variable's value, or with a `rule` combine the two."""
    if isinstance(value, IndexedSlices) and rule is not None:
        values, indices = operand(value.values, variable.dtype), integers("indices", value.indices)
        done = apply(_ASSIGN_ROWS, values, indices, variable=variable, rule=rule)
    else:
        done = apply(_ASSIGN, operand(borrowed(value, variable.dtype)), variable=variable, rule=rule)
    # A graph runs only what a fetch depends on.
    return variable if open_graph() is None else apply(_READ_AFTER, done, variable=variable)
