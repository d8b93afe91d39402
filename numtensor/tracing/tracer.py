"""Calling a function on symbols to record its ops, once for each way through its `if`s on tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from numtensor.errors import DTypeError, InvalidArgumentError, OpError
from numtensor.tensor import dtypes, recording
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.nest import Structure, flatten
from numtensor.tensor.op import Op, run
from numtensor.tensor.ragged import RaggedTensor, wrap
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import map_arrays, read_only
from numtensor.tensor.symbol import Abstract, Symbol
from numtensor.tensor.tensor import Tensor
from numtensor.tracing.captures import watching_randomness
from numtensor.tracing.graph import Fork, Graph, Late, Node, substituted
from numtensor.tracing.optimizing import optimized

MOST_PATHS = 64
_MOST_DECISIONS = 24  # On one path. A `while` on a tensor never stops asking.


class UntraceableError(OpError):
    """The function has to run on real values. The message completes "it ..."."""


class Recorder:
    """The recorder for one call. Conditions get the `planned` answers, and after those True."""

    is_graph = False  # See `compat.graphs`.

    def __init__(self, planned: list[bool]) -> None:
        self.planned = planned
        self.nodes: list[Node] = []
        self.constants: dict[int, Any] = {}
        self.kinds: dict[int, Abstract] = {}
        self.decisions: list[tuple[int, int, int]] = []  # A condition's slot, and the nodes and slots before it.
        self.refusal: str | None = None
        self.outcome: Any = None
        self.open = True
        self.makes_rows = False  # See `data.traced`.
        self.numbers: dict[int, tuple[Any, Any]] = {}  # Python's numbers that `cond` made tensors of, by their `id`.

    def symbol(self, kind: Abstract) -> Symbol:
        """A new value of this kind."""
        slot = len(self.kinds)
        self.kinds[slot] = Abstract.of(kind)
        return Symbol(kind, self, slot)

    def slot_of(self, data: Any) -> int:
        """The place of a value in the graph, where a constant is entered first."""
        if not isinstance(data, Symbol):
            slot = self.symbol(Abstract.of(data)).slot
            self.constants[slot] = map_arrays(data, read_only)
            return slot
        if data.trace is not self:
            data.refuse("uses a traced tensor inside another traced function")
        return data.slot

    def record(self, op: Op, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        """Add an op, and return the symbol of its result."""
        late: list[int] = []
        stored = substituted(attributes, Tensor, lambda size: late.append(self.slot_of(size._data)) or Late(late[-1]))  # type: ignore[func-returns-value]
        if not (op.effect or late or any(isinstance(data, Symbol) for data in inputs)):
            return run(op, op.evaluate, inputs, attributes)
        slots = tuple(map(self.slot_of, inputs))
        result = self.symbol(op.infer(*inputs, **attributes))
        self.nodes.append(Node(op, slots, stored, result.slot, tuple(late)))
        return result

    def decide(self, tensor: Tensor) -> bool:
        """The answer to a Python `if` on a tensor."""
        data = tensor._data
        if recording.current.tracer is not self or data.shape is None or None in data.shape or data.dtype == object:
            self.refuse("tests a tensor that may not be a single number or boolean")
        if math.prod(data.shape) != 1:
            raise InvalidArgumentError(
                f"A tensor of shape {tensor.shape} is not one value. Use nt.reduce_any or nt.where."
            )
        asked = [slot for slot, _, _ in self.decisions]
        if data.slot not in asked:
            if len(asked) == _MOST_DECISIONS:
                self.refuse("loops on a tensor, or tests too many")
            self.decisions.append((data.slot, len(self.nodes), len(self.kinds)))
        turn = [*asked, data.slot].index(data.slot)
        return turn >= len(self.planned) or self.planned[turn]

    def refuse(self, reason: str) -> NoReturn:
        """Give up tracing, because the function does what `reason` says."""
        if not self.open:
            raise InvalidArgumentError(
                "This tensor was kept from a trace of nt.function or Dataset.map, and has no values. Return it from "
                "the function, or see the values with nt.py_function."
            )
        self.refusal = self.refusal or reason  # In case the function catches the error.
        raise UntraceableError(reason)


class Trace(NamedTuple):
    graph: Graph
    structure: Structure
    outputs: list[Abstract]
    plain: Graph  # As it was recorded.


def as_result(value: Any, dtype: Any = None) -> Any:
    """A leaf that a function returned, as a tensor."""
    return value if isinstance(value, RaggedTensor | SparseTensor) else convert_to_tensor(value, dtype)


def trace(function: Callable[..., Any], inputs: Sequence[Abstract], source: Any, lists: bool) -> Trace:
    """Trace `function`, which takes a list of tensors and calls the user's `source`.

    Any failure is an `UntraceableError`. If it is the function's own, running it on real values will show it.
    """
    paths: list[Recorder] = []

    def explore(planned: list[bool]) -> Any:
        """A path, or for its next condition a pair of what True and False lead to."""
        if len(paths) == MOST_PATHS:
            raise UntraceableError(f"has more than {MOST_PATHS} ways through its conditions")
        paths.append(path := _run(function, inputs, planned, lists))
        tree: Any = path
        for turn in reversed(range(len(planned), len(path.decisions))):
            tree = path, turn, tree, explore([*planned, *[True] * (turn - len(planned)), False])
        return tree

    with watching_randomness(source) as drew:
        tree = explore([])
    if drew:
        raise UntraceableError("uses Python's or NumPy's random numbers")
    try:
        structure, outputs = _settle_outputs(paths)
    except InvalidArgumentError as error:
        raise UntraceableError("returns values that are not tensors of one kind") from error
    graph = _graph(tree, None, 0, 0)
    return Trace(optimized(graph), structure, outputs, graph)


def _run(function: Callable[..., Any], inputs: Sequence[Abstract], planned: list[bool], lists: bool) -> Recorder:
    path = Recorder(planned)
    try:
        with recording.replaced(tracer=path, tapes=(), scope=None):
            structure, leaves = flatten(function([wrap(path.symbol(kind)) for kind in inputs]), lists)
            if any(isinstance(leaf, IndexedSlices) for leaf in leaves):
                path.refuse("returns IndexedSlices")
            # Python's own values wait: another path may tell their dtype.
            leaves = [path.numbers.get(id(leaf), [leaf])[0] for leaf in leaves]
            path.outcome = structure, [leaf if type(leaf) in (int, float) else as_result(leaf) for leaf in leaves]
    except Exception as error:
        checks_input = (
            path.decisions and isinstance(error, ValueError | AssertionError) and not isinstance(error, DTypeError)
        )
        if path.refusal or not checks_input:
            raise UntraceableError(path.refusal or f"raises {type(error).__name__} on traced tensors") from error
        path.outcome = error
    finally:
        path.open = False
    if path.refusal:
        raise UntraceableError(path.refusal)
    return path


def _settle_outputs(paths: list[Recorder]) -> tuple[Structure, list[Abstract]]:
    """Give all paths' outputs one structure and one set of dtypes, and make their slots the paths' outcomes."""
    ended = [path for path in paths if not isinstance(path.outcome, Exception)]
    if not ended:
        raise UntraceableError("raises an error on every path") from paths[0].outcome
    structure, outputs = ended[0].outcome[0], []
    table = [structure.leaves(own.build(leaves)) for own, leaves in (path.outcome for path in ended)]
    for path in ended:
        path.outcome = []
    for leaves in zip(*table, strict=True):
        typed = [leaf.dtype for leaf in leaves if hasattr(leaf, "_data")] or [convert_to_tensor(leaves).dtype]
        if not all(type(leaf) in (int, float) or hasattr(leaf, "_data") for leaf in leaves):
            raise InvalidArgumentError("The paths return different structures.")
        for path, leaf in zip(ended, leaves, strict=True):
            path.outcome.append(path.slot_of(as_result(leaf, typed[0])._data))
        outputs.append(common_kind([path.kinds[path.outcome[-1]] for path in ended]))
    return structure, outputs


def common_kind(kinds: Sequence[Abstract]) -> Abstract:
    """What is true of each of them."""
    if len({kind.key()[1:] for kind in kinds}) > 1:
        names = sorted(
            {f"{'sparse ' * k.sparse}{'ragged ' * k.ragged_rank}{dtypes.BY_NUMPY[k.dtype].name}" for k in kinds}
        )
        raise DTypeError(f"Expected tensors of one kind and dtype; got {' and '.join(names)}. Use nt.cast.")
    shapes = [kind.shape for kind in kinds]
    ranked = None not in shapes and len(set(map(len, shapes))) == 1
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)] if ranked else None
    common = Abstract(shape, *kinds[0].key()[1:])
    common.is_row = any(kind.is_row for kind in kinds)
    return common


def _graph(tree: Any, parent: Recorder | None, first_node: int, first_slot: int) -> Graph:
    """The part of the tree's first path from the parent's condition to the next one, or to its end."""
    path = tree if isinstance(tree, Recorder) else tree[0]
    if parent is not None and [node[:2] for node in path.nodes[:first_node]] != [
        node[:2] for node in parent.nodes[:first_node]
    ]:
        raise UntraceableError("does not run the same ops on each call")
    if tree is path:
        ending, nodes, slots = path.outcome, len(path.nodes), len(path.kinds)
    else:
        condition, nodes, slots = path.decisions[tree[1]]
        ending = Fork(condition, *[_graph(branch, path, nodes, slots) for branch in tree[2:]])
    constants = {slot: data for slot, data in path.constants.items() if first_slot <= slot < slots}
    return Graph(path.nodes[first_node:nodes], constants, ending, path.kinds)
