"""Traced functions as plain values, for a file. Loading one runs no code but these ops.

The names of the ops and of their attributes are part of the file format. docs/fitting.md describes it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.ops.elementwise import Elementwise
from numtensor.ops.variables import READ
from numtensor.tensor import dtypes
from numtensor.tensor.nest import LEAF
from numtensor.tensor.op import OPS
from numtensor.tensor.ragged import wrap
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing.graph import Fork, Graph, Late, Node, execute, substituted
from numtensor.tracing.tracer import UntraceableError, trace

# Beside the elementwise ones. Each checks its inputs against each other before a kernel sees them.
SAVED_OPS = frozenset(
    """accumulate argsort as_string boolean_mask broadcast_to case concat ensure_shape fold_rows gather in_rows index
    is_missing join join_last join_rows longest_row matmul one_hot pad partition position_of_extreme ragged_values
    range reduce regex_match regex_replace repeat reshape row_lengths row_splits searchsorted segments size_of_axis sort
    split stack stop_gradient string_length strip substr to_hash_bucket_fast to_number top transpose""".split()  # noqa: SIM905
)
_NEVER_NEGATIVE = ("axis", "batch_dims", "buckets")


def _is_saved(name: str) -> bool:
    return name in SAVED_OPS or isinstance(OPS.get(name), Elementwise)


def _key(data: Any) -> tuple[str, int, int]:
    return dtypes.BY_NUMPY[data.dtype].name, len(data.shape), getattr(data, "ragged_rank", 0)


class SavedFunction:
    """A function as a graph for each kind of input that it takes. Its ops are not fused, so it gives the eager bits."""

    def __init__(self, variants: list[dict[str, Any]]) -> None:
        self.variants = variants
        self._graphs = {
            tuple(map(tuple, v["inputs"])): _graph_from(v["graph"], set(range(len(v["inputs"])))) for v in variants
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedFunction, (self.variants,)

    def __repr__(self) -> str:
        return "<saved function>"

    def __call__(self, *inputs: Any) -> Any:
        key = tuple(_key(tensor._data) for tensor in inputs)
        if key not in self._graphs:
            taken = " or ".join(sorted({", ".join(name for name, *_ in own) for own in self._graphs}))
            given = ", ".join(f"{x.dtype.name} of shape {x.shape}" for x in inputs)
            raise DTypeError(f"The saved function takes {taken}; got {given}.")
        return wrap(execute(self._graphs[key], [tensor._data for tensor in inputs])[0])

    @staticmethod
    def of(function: Callable[..., Any], signatures: Iterable[Sequence[Abstract]]) -> SavedFunction:
        """Trace `function` for each signature that it accepts. An `UntraceableError` says why it cannot be saved."""
        if isinstance(function, SavedFunction):
            return function
        variants, failures = {}, []
        for kinds in signatures:
            try:
                traced = trace(lambda symbols: function(*symbols), kinds, function, lists=False)
            except UntraceableError as error:
                if not isinstance(error.__cause__, InvalidArgumentError):
                    raise
                failures.append(error.__cause__)
                continue
            if traced.structure != LEAF:
                raise UntraceableError("does not return one tensor")
            key = tuple(map(_key, kinds))
            variants[key] = {"inputs": key, "graph": _plain(traced.plain)}
        if not variants:
            raise UntraceableError(f"fails on every dtype: {failures[0]}")
        return SavedFunction(list(variants.values()))


def _plain(graph: Graph) -> dict[str, Any]:
    """A variable is saved as its present value."""
    constants = dict(graph.constants) | {n.slot: n.attributes["variable"]._data for n in graph.nodes if n.op is READ}
    nodes = [node for node in graph.nodes if node.op is not READ]
    for node in nodes:
        if not _is_saved(node.op.name):
            raise UntraceableError(f"uses {node.op.name}, which a file cannot hold")
    if not all(type(wrap(data)) is Tensor for data in constants.values()):
        raise UntraceableError("uses a ragged or sparse constant")
    ending: Any = graph.ending
    if isinstance(ending, Fork):
        ending = {"if": ending.condition, "then": _plain(ending.if_true), "else": _plain(ending.if_false)}
    else:
        ending = {"error": str(ending)} if isinstance(ending, Exception) else {"result": ending[0]}
    steps = [[node.slot, node.op.name, node.inputs, node.attributes] for node in nodes]
    return {"constants": [[slot, Tensor(data)] for slot, data in constants.items()], "ops": steps, **ending}


def _graph_from(plain: dict[str, Any], filled: set[int]) -> Graph:
    constants, nodes = {slot: tensor._data for slot, tensor in plain["constants"]}, []
    filled = filled | constants.keys()
    for slot, name, inputs, attributes in plain["ops"]:
        late: list[Late] = []
        substituted(attributes, Late, late.append)
        counts = [*attributes.get("axes", ()), *(attributes.get(key, 0) for key in _NEVER_NEGATIVE)]
        if not _is_saved(name) or not {*inputs, *(own.slot for own in late)} <= filled or min(counts) < 0:
            raise ValueError(f"a function's op {name!r} is not valid")
        nodes.append(Node(OPS[name], tuple(inputs), attributes, slot, tuple(own.slot for own in late)))
        filled.add(slot)
    if "error" in plain:
        return Graph(nodes, constants, InvalidArgumentError(plain["error"]), {})
    if plain.get("if", plain.get("result")) not in filled:
        raise ValueError("a function has no result")
    if "if" in plain:
        return Graph(
            nodes, constants, Fork(plain["if"], *(_graph_from(plain[side], filled) for side in ("then", "else"))), {}
        )
    return Graph(nodes, constants, [plain["result"]], {})
