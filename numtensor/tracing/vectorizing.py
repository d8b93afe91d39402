"""Running a graph that was traced for one element on a block of many, by the ops' batching rules."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.kernels import threads
from numtensor.kernels.gpu.array import OPENED, on_host
from numtensor.ops.callbacks import ITEM, ManyResults
from numtensor.ops.random import KEY
from numtensor.ops.shapes import SIZE
from numtensor.tensor.op import run
from numtensor.tensor.placement import working_on
from numtensor.tensor.storage import Array, Ragged, reshaped, row_ids, to_array
from numtensor.tracing import columns
from numtensor.tracing.columns import DENSE, Column
from numtensor.tracing.graph import Graph, Node, captured_gpu, resolved

# The random keys of an op, given its seed and slot, for the elements at these places of the block.
Keys = Callable[[int | None, int, Array], Array]


class Each:
    """A value that differs between elements. Any other is shared by all."""

    __slots__ = ("column",)

    def __init__(self, column: Column) -> None:
        self.column = column


class BlockRun:
    """One run of a graph that writes nothing. `largest` is the size in bytes of the largest column that it made."""

    def __init__(self, keys: Keys | None) -> None:
        self._keys = keys
        self.largest = 0

    def outputs(self, graph: Graph, inputs: list[Column], count: int) -> list[Column]:
        values, places = dict(enumerate(map(Each, inputs))), np.arange(count)
        if not OPENED or (gpu := columns.first_gpu(inputs) or captured_gpu(graph)) is None:
            return self._run(graph, values, places)
        with working_on(gpu):
            return [columns.on(column, gpu) for column in self._run(graph, values, places)]

    def _run(self, graph: Graph, values: dict[int, Any], places: Array) -> list[Column]:
        values.update(graph.constants)
        for node in graph.nodes:
            if node.op is KEY and self._keys is not None:
                values[node.slot] = Each(self._keys(node.attributes["seed"], node.slot, places))
                continue
            result = values[node.slot] = apply_to_block(node, values, len(places))
            if type(result) is Each:
                self.largest = max(self.largest, columns.byte_size(result.column))
            for used in node.last_use_of:
                del values[used]
        ending = graph.ending
        if isinstance(ending, list):
            return [_column(values[slot], len(places)) for slot in ending]
        if isinstance(ending, Exception):
            raise copy.copy(ending)
        truth = (
            on_host(to_array(columns.evened(_column(values[ending.condition], len(places))))).reshape(-1).astype(bool)
        )
        sides = [
            (side, np.flatnonzero(chosen))
            for side, chosen in zip(ending[1:], (truth, ~truth), strict=True)
            if chosen.any()
        ]
        if len(sides) == 1:
            return self._run(sides[0][0], values, places)
        results = [self._run(side, _subset(values, side.needs, rows), places[rows]) for side, rows in sides]
        return [_merged(parts, [rows for _, rows in sides]) for parts in zip(*results, strict=True)]


def _column(value: Any, count: int) -> Column:
    return value.column if type(value) is Each else columns.repeated(value, count)


def _subset(values: dict[int, Any], slots: Any, rows: Array) -> dict[int, Any]:
    return {slot: Each(columns.taken(v.column, rows)) if type(v := values[slot]) is Each else v for slot in slots}


def _merged(parts: Any, groups: list[Array]) -> Column:
    """One column from those of groups of its elements."""
    return columns.taken(columns.joined(parts), columns.inverse(groups))


def apply_to_block(node: Node, values: dict[int, Any], count: int) -> Any:
    """The node's result for `count` elements."""
    op, inputs = node.op, [values[slot] for slot in node.inputs]
    each = [value.column for value in inputs if type(value) is Each]
    late = [on_host(to_array(values[slot].column)) for slot in node.late if type(values[slot]) is Each]
    if not each and not late:
        return run(op, op.evaluate, inputs, resolved(node, values.__getitem__) if node.late else node.attributes)
    if op is ITEM and type(each[0]) is tuple:
        return Each(each[0][node.attributes["position"]])
    rows = [column for column in each if isinstance(column, Ragged)]
    plain = [
        *(value for value in inputs if type(value) is not Each),
        *(c.values if isinstance(c, Ragged) else c for c in each),
    ]
    if op.batch is None or (rows and isinstance(op, ManyResults)) or not all(isinstance(data, DENSE) for data in plain):
        return _one_by_one(node, values, count)
    if not rows and not late:
        return _at_once(node, values, count)
    if op is SIZE and not node.attributes["axis"]:
        return Each(rows[0].lengths)
    if op.per_value and (result := _on_flat_values(node, inputs, rows)) is not None:
        return result
    return _by_group(node, values, count, [*(column.lengths for column in rows), *late])


def _with_element_axis(value: Any) -> Any:
    return value.column if type(value) is Each else reshaped(value, (1, *value.shape))


def _at_once(node: Node, values: dict[int, Any], count: int) -> Any:
    assert node.op.batch is not None
    attributes = resolved(node, values.__getitem__) if node.late else node.attributes
    result = run(node.op, node.op.batch, [_with_element_axis(values[slot]) for slot in node.inputs], attributes)
    if result is NotImplemented:
        return _one_by_one(node, values, count)
    return (
        next(columns.elements(result)) if type(result) is not tuple and result.shape[0] == 1 != count else Each(result)
    )


def _one_by_one(node: Node, values: dict[int, Any], count: int) -> Each:
    slots = list({*node.inputs, *node.late})
    sources = [columns.elements(v.column) if type(v := values[slot]) is Each else itertools.repeat(v) for slot in slots]

    def evaluate(element: tuple[Any, ...]) -> Any:
        own = dict(zip(slots, element, strict=True))
        attributes = resolved(node, own.__getitem__) if node.late else node.attributes
        return run(node.op, node.op.evaluate, [own[slot] for slot in node.inputs], attributes)

    elements = list(itertools.islice(zip(*sources, strict=False), count))
    if node.op.effect or OPENED or columns.byte_size(elements[0]) < threads.LARGE_ELEMENT_BYTES:
        return Each(columns.packed(list(map(evaluate, elements))))
    results = threads.parallel_map(evaluate, elements)
    alike = len({getattr(result, "shape", None) for result in results}) == 1
    return Each(columns.packed(results) if alike else columns.Listed(results))


def _on_flat_values(node: Node, inputs: list[Any], rows: list[Ragged]) -> Each | None:
    """Treat each slice of each element as an element, if the other inputs broadcast within a slice."""
    assert node.op.batch is not None
    splits, rank = rows[0].splits, len(rows[0].shape)
    flat = []
    for value in inputs:
        data = _with_element_axis(value)
        if isinstance(data, Ragged):
            if len(data.shape) != rank or not np.array_equal(data.splits, splits):
                return None
            flat.append(data.values)
        elif len(data.shape) >= rank:
            return None
        else:
            flat.append(columns.taken(data, row_ids(splits)) if type(value) is Each else data)
    return Each(Ragged(run(node.op, node.op.batch, flat, node.attributes), splits))


def _by_group(node: Node, values: dict[int, Any], count: int, traits: list[Array]) -> Any:
    """Elements that agree in their lengths and in the sizes among the attributes go through the rule together."""
    order = np.lexsort(traits)
    changes = np.flatnonzero(np.any([np.diff(trait[order]) != 0 for trait in traits], axis=0)) + 1
    if 8 * len(changes) > count:
        return _one_by_one(node, values, count)
    groups, results = np.split(order, changes), []
    for group in groups:
        own = _subset(values, {*node.inputs, *node.late}, group)
        for slot, value in own.items():
            if type(value) is Each:
                own[slot] = (
                    next(columns.elements(value.column)) if slot in node.late else Each(columns.evened(value.column))
                )
        results.append(_column(_at_once(node, own, len(group)), len(group)))
    return Each(_merged(results, groups))
