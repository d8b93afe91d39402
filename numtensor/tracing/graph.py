"""A traced function: ops on numbered slots, in a tree with a fork for each `if` on a tensor."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numtensor.kernels.gpu.array import OPENED
from numtensor.ops.variables import READ
from numtensor.tensor.op import Effect, Op, apply, run
from numtensor.tensor.placement import common_device, moved, working_on
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current
from numtensor.tensor.storage import gpu_of, to_array
from numtensor.tensor.symbol import Abstract


class Late(NamedTuple):
    """Within an attribute, the integer that a slot will hold."""

    slot: int


class Node(NamedTuple):
    op: Op
    inputs: tuple[int, ...]
    attributes: dict[str, Any]
    slot: int
    late: tuple[int, ...] = ()  # The slots in the attributes.
    last_use_of: tuple[int, ...] = ()


class Fork(NamedTuple):
    condition: int
    if_true: Graph
    if_false: Graph


class Graph(NamedTuple):
    """Nodes, and then the slots to return, a fork, or the error that this path raises. Inputs are the first slots."""

    nodes: list[Node]
    constants: dict[int, Any]
    ending: list[int] | Fork | Exception
    kinds: dict[int, Abstract]
    needs: frozenset[int] = frozenset()  # The slots that must be filled beforehand.

    def walk(self) -> Iterator[Graph]:
        yield self
        if isinstance(self.ending, Fork):
            yield from self.ending.if_true.walk()
            yield from self.ending.if_false.walk()

    @property
    def effect(self) -> Effect:
        return max((node.op.effect for graph in self.walk() for node in graph.nodes), default=Effect.NONE)


def substituted(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """An attribute, or a dict of them, with each part of type `kind` replaced."""
    own = type(value)
    if own is kind:
        return replace(value)
    if own is slice:
        return slice(*substituted((value.start, value.stop, value.step), kind, replace))
    if own is dict:
        return {name: substituted(item, kind, replace) for name, item in value.items()}
    return tuple([substituted(item, kind, replace) for item in value]) if own is tuple else value


def resolved(node: Node, value_of: Callable[[int], Any]) -> dict[str, Any]:
    return substituted(node.attributes, Late, lambda late: int(to_array(value_of(late.slot))))


def execute(graph: Graph, inputs: list[Any]) -> list[Any]:
    """The storage of the outputs, for that of the inputs."""
    if not OPENED:
        return _execute(graph, inputs)
    gpu = common_device("The function", inputs)
    if gpu is None and current.scope is None:
        with working_on(captured_gpu(graph)):
            return _execute(graph, inputs)
    with working_on(gpu):
        return [moved(data, gpu) for data in _execute(graph, [moved(data, gpu) for data in inputs])]


def captured_gpu(graph: Graph) -> Any:
    parts = list(graph.walk())
    variables = [node.attributes["variable"]._data for part in parts for node in part.nodes if node.op is READ]
    return next(
        filter(None, map(gpu_of, [*variables, *(data for part in parts for data in part.constants.values())])), None
    )


def _execute(graph: Graph, inputs: list[Any]) -> list[Any]:
    values = dict(enumerate(inputs))
    while True:
        values.update(graph.constants)
        for node in graph.nodes:
            op, slots, attributes, slot, late, last_use_of = node
            attributes = resolved(node, values.__getitem__) if late else attributes
            values[slot] = run(op, op.evaluate, [values[used] for used in slots], attributes)
            for used in last_use_of:
                del values[used]
        ending = graph.ending
        if isinstance(ending, list):
            return [values[slot] for slot in ending]
        if isinstance(ending, Exception):
            raise copy.copy(ending)
        graph = ending.if_true if to_array(values[ending.condition]) else ending.if_false


def replay(graph: Graph, inputs: list[Any]) -> list[Any]:
    """Apply the ops of a graph without forks to tensors, as its function did, so that another trace can record them."""
    values = dict(enumerate(inputs)) | {slot: wrap(data) for slot, data in graph.constants.items()}
    for node in graph.nodes:
        attributes = substituted(node.attributes, Late, lambda late: values[late.slot])
        values[node.slot] = apply(node.op, *[values[slot] for slot in node.inputs], **attributes)
    assert isinstance(graph.ending, list)
    return [values[slot] for slot in graph.ending]
