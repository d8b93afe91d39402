"""Rewrites that keep a graph's results: dropping unused ops, fusing elementwise ones, and freeing values early."""

import collections

from numtensor.kernels.broadcasting import Link
from numtensor.ops.elementwise import CHAIN, Elementwise, Member
from numtensor.tensor.op import Effect
from numtensor.tracing.graph import Fork, Graph, Node

_LONGEST_CHAIN = 48  # Compile time grows faster than the length.


def optimized(graph: Graph) -> Graph:
    ending = graph.ending
    wanted = set(ending) if isinstance(ending, list) else set()
    if isinstance(ending, Fork):
        ending = Fork(ending.condition, optimized(ending.if_true), optimized(ending.if_false))
        wanted = {ending.condition, *ending.if_true.needs, *ending.if_false.needs}
    nodes, live = _used(_fused(_used(graph.nodes, wanted)[0], wanted, graph), wanted)
    constants = {slot: data for slot, data in graph.constants.items() if slot in live}
    return Graph(nodes, constants, ending, graph.kinds, frozenset(live - constants.keys()))


def _used(nodes: list[Node], wanted: set[int]) -> tuple[list[Node], set[int]]:
    """The nodes that matter, each with the slots that it is the last to read, and the slots needed before them."""
    kept, live = [], set(wanted)
    for node in reversed(nodes):
        if node.slot in live or node.op.effect in (Effect.DRAWS, Effect.WRITES):
            read = {*node.inputs, *node.late}
            kept.append(node._replace(last_use_of=tuple(read - live)))
            live |= read
            live.discard(node.slot)
    return kept[::-1], live


def _fused(nodes: list[Node], wanted: set[int], graph: Graph) -> list[Node]:
    """An op joins a chain if only that chain reads it and it is as large as the chain's result."""
    readers: dict[int, set[int | None]] = collections.defaultdict(set, {slot: {None} for slot in wanted})
    groups: dict[int, list[Node]] = {}
    for node in reversed(nodes):
        kind, op, root = graph.kinds[node.slot], node.op, None
        if isinstance(op, Elementwise) and op.has_kernel([graph.kinds[slot].dtype for slot in node.inputs], kind.dtype):
            root = next(iter(readers[node.slot])) if len(readers[node.slot]) == 1 else None
            if root is None or graph.kinds[root].shape != kind.shape or len(groups[root]) >= _LONGEST_CHAIN:
                root = node.slot
        groups.setdefault(node.slot if root is None else root, []).append(node)
        for slot in (*node.inputs, *node.late):
            readers[slot].add(root)
    return [_chain(group[::-1], graph) if len(group) > 1 else group[0] for group in reversed(groups.values())]


def _chain(nodes: list[Node], graph: Graph) -> Node:
    made = [node.slot for node in nodes]
    inputs = list(dict.fromkeys(slot for node in nodes for slot in node.inputs if slot not in made))
    members = []
    for node in nodes:
        assert isinstance(node.op, Elementwise)
        link = Link(node.op.name, tuple(map([*inputs, *made].index, node.inputs)), graph.kinds[node.slot].dtype)
        members.append(Member(node.op, node.attributes, link))
    return Node(CHAIN, tuple(inputs), {"members": tuple(members)}, made[-1])
