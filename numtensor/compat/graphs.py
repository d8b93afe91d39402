"""Graph mode: a trace that stays open, and of which a Session runs what its fetches need."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from numtensor.errors import FailedPreconditionError, InvalidArgumentError
from numtensor.tensor import nest, recording
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.op import Effect, Op, apply
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current
from numtensor.tensor.spec import TensorSpec
from numtensor.tensor.symbol import Abstract, Symbol
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import Variable
from numtensor.tracing import graph
from numtensor.tracing.stateful import Operation, act, results_of
from numtensor.tracing.tracer import Recorder, as_result


def _unfed(spec: TensorSpec) -> NoReturn:
    raise InvalidArgumentError(f"This run needs a value in its feed_dict for the placeholder {spec}.")


_PLACEHOLDER = Op("placeholder", _unfed, lambda spec: spec.abstract(), effect=Effect.READS)


class _Defaults(threading.local):
    session: Any = None


defaults = _Defaults()


class Graph(Recorder):
    """Records the ops that are called while it is the default, for a `compat.v1.Session` to run."""

    is_graph = True

    def __init__(self) -> None:
        super().__init__([])
        self.variables: list[Variable] = []
        self.queue_runners: list[Any] = []
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Record this thread's ops in the graph, within a `with` block."""
        with recording.replaced(tracer=self):
            yield self

    def record(self, op: Op, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        with self._lock:
            return super().record(op, inputs, attributes)

    def with_its_effects(self, call: Callable[[], Any]) -> Any:
        """What `call` returns, such that fetching any of it also runs the writes that it recorded."""
        with self._lock:
            start, (structure, leaves) = len(self.nodes), nest.flatten(call(), lists=True)
            slots = [node.slot for node in self.nodes[start:] if node.op.effect is Effect.WRITES]
        writes = [wrap(Symbol(self.kinds[slot], self, slot)) for slot in slots]
        if not leaves:
            return group(writes)
        results = [leaf if isinstance(leaf, Operation) else as_result(leaf) for leaf in leaves]
        return structure.build(_after(result, writes) if writes else result for result in results)

    def slot_of(self, data: Any) -> int:
        if isinstance(data, Symbol) and data.trace is not self:
            raise InvalidArgumentError(
                "This tensor belongs to another graph. Build all of it in one `as_default` block."
            )
        return super().slot_of(data)

    def decide(self, tensor: Tensor) -> bool:
        self.refuse("uses a tensor as a Python condition")

    def refuse(self, reason: str) -> NoReturn:
        raise FailedPreconditionError(
            f"This code {reason}, but a graph's tensors have values only in Session.run. Make ops within "
            "graph.as_default() and outside map functions, choose with where, and read a dataset through an iterator."
        )

    def part_for(self, wanted: Sequence[int], fed: Sequence[int] = ()) -> graph.Graph:
        """What it takes to fill the wanted slots, in the order in which it was recorded."""
        needed, nodes = set(wanted), []
        for node in reversed(self.nodes):
            if node.slot in needed and node.slot not in fed:
                needed.update(node.inputs, node.late)
                nodes.append(node)
        constants = {slot: self.constants[slot] for slot in needed if slot in self.constants}
        return graph.Graph(nodes[::-1], constants, list(wanted), self.kinds)

    def evaluated(self, tensor: Any, feed_dict: Any, session: Any) -> Any:
        """What `tensor.eval` gives."""
        if (session := session or defaults.session) is None:
            raise FailedPreconditionError("There is no default Session. Use `with Session():`, or pass session=.")
        return session.run(tensor, feed_dict)

    def adopted(self, variable: Variable, value: Tensor) -> Any:
        """Give a new variable its initializer, and return the storage that it starts with."""
        part = self.part_for([self.slot_of(value._data)])
        if part.effect is Effect.WRITES:
            raise InvalidArgumentError(
                "A variable cannot start from a queue, an iterator or an assignment. Use assign."
            )
        variable.initializer = act(variable._replace, value)
        self.variables.append(variable)
        with recording.replaced(tracer=None):
            return graph.execute(part, [])[0]

    def dataset(self, make: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A dataset whose arguments may be this graph's tensors."""
        from numtensor.compat import iterators

        return iterators.made_or_pending(make, args, kwargs)

    def iterator(self, dataset: Any, one_shot: bool) -> Any:
        """An iterator whose `get_next` is an op of this graph."""
        from numtensor.compat import iterators

        return (iterators.make_one_shot_iterator if one_shot else iterators.make_initializable_iterator)(dataset)


def _after(result: Any, writes: list[Any]) -> Any:
    if isinstance(result, Operation):
        return group(result, writes)
    return results_of(lambda *data: data[:1], [Abstract.of(result._data)], result, *writes)[0]


def get_default_graph() -> Graph:
    """The graph that records this thread's ops."""
    if (found := recording.open_graph()) is None:
        raise FailedPreconditionError(
            "This needs graph mode. Call compat.v1.disable_eager_execution(), or use `with Graph().as_default():`."
        )
    return found


def disable_eager_execution() -> None:
    """Record this thread's ops in a default graph from now on."""
    if current.tracer is None:
        current.tracer = Graph()
        recording.recorders.append(None)


def enable_eager_execution() -> None:
    """Undo `disable_eager_execution`, and drop the default graph."""
    if recording.open_graph() is not None:
        current.tracer = None
        recording.recorders.pop()


def reset_default_graph() -> None:
    """In graph mode, start a new default graph."""
    if recording.open_graph() is not None:
        current.tracer = Graph()


def executing_eagerly() -> bool:
    """Whether ops run at once, and are not being recorded in a graph or a trace."""
    return current.tracer is None


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor whose value each run takes from its `feed_dict`."""
    get_default_graph()
    return apply(_PLACEHOLDER, spec=TensorSpec(shape, dtype, name))


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """A placeholder that is `input` in a run that does not feed it."""
    get_default_graph()
    value = convert_to_tensor(input)
    return results_of(lambda data: [data], [TensorSpec(shape, value.dtype).abstract()], value)[0]


def group(*inputs: Any, name: str | None = None) -> Operation:
    """One operation that runs all of these operations and tensors."""
    leaves = nest.flatten(inputs, lists=True)[1]
    return act(lambda *_: None, *[getattr(leaf, "_done", leaf) for leaf in leaves])


def variables_initializer(var_list: Sequence[Variable], name: str | None = None) -> Operation:
    """An operation that gives these variables their initial values anew."""
    return group([variable.initializer for variable in var_list])


def global_variables_initializer() -> Operation:
    """`variables_initializer` of all the variables that the default graph has so far."""
    return variables_initializer(get_default_graph().variables)


def local_variables_initializer() -> Operation:
    """An operation without effect: counts of epochs start at zero in each Session by themselves."""
    return group()
