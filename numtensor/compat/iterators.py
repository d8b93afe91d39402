"""A graph's iterators, and its datasets whose arguments come only with a run."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numtensor import ops
from numtensor.compat.graphs import get_default_graph
from numtensor.compat.unknown_ranks import stand_in
from numtensor.data import Dataset
from numtensor.data.graph_mode import MAKE_DATASETS, Described, InGraphs
from numtensor.errors import FailedPreconditionError, InvalidArgumentError, OpError
from numtensor.ops.arguments import operand
from numtensor.tensor import dtypes, nest, recording
from numtensor.tensor.ragged import wrap
from numtensor.tensor.spec import TensorSpec, spec_of
from numtensor.tensor.symbol import Abstract, Symbol
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import Variable
from numtensor.tracing.stateful import act, results_of, running
from numtensor.tracing.tracer import common_kind

_BY_HANDLE: weakref.WeakValueDictionary[bytes, Iterator] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()


def _is_traced(leaf: Any) -> bool:
    return type(leaf) is Pending or isinstance(leaf, Variable) or isinstance(getattr(leaf, "_data", None), Symbol)


def _traced_in(value: Any) -> list[Any]:
    if isinstance(value, dict | tuple) or (type(value) is list and any(map(_is_traced, value))):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _traced_in(item)]
    return [value] if _is_traced(value) else []


def _row_counts(leaf: Any) -> set[Any]:
    """Slices beside `leaf` must be as long as it."""
    if type(leaf) is Pending:
        return leaf.row_counts
    return {len(leaf)} if type(leaf) is list else {*(getattr(getattr(leaf, "_data", leaf), "shape", None) or ())[:1]}


class Pending(InGraphs):
    """A dataset that depends on tensors of a graph. An iterator's initializer makes it, from their values."""

    def __init__(self, make: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._make, self._arguments = make, (args, kwargs)
        self.inputs = [own for leaf in _traced_in(self._arguments) for own in getattr(leaf, "inputs", [leaf])]
        leaves = nest.flatten(self._arguments)[1]
        self.row_counts: set[int | None] = {None, *(count for leaf in leaves for count in _row_counts(leaf))}
        self.element_spec = self._likely_spec()

    def _likely_spec(self) -> Any:
        """What holds for several stand-ins of the inputs. An iterator checks it against the real dataset."""
        signatures, failure = [], None
        ranks = [0, 1] if any(tensor._data.shape is None for tensor in self.inputs) else [0]
        for (size, value), rank, rows in itertools.product([(4, 1), (12, 2), (24, 0)], ranks, self.row_counts):
            try:
                with recording.replaced(tracer=None):
                    signatures.append(
                        self.made([stand_in(own, size, value, rank, rows) for own in self.inputs])._plan.signature
                    )
            except OpError as error:
                failure = error
        if not signatures:
            raise InvalidArgumentError(
                f"A dataset needs more of the shapes of {self.inputs}. With stand-ins: {failure}"
            )
        kinds = map(common_kind, zip(*[signature.kinds for signature in signatures], strict=True))
        return signatures[0].structure.build(map(spec_of, kinds))

    def made(self, values: Sequence[Any]) -> Dataset:
        known = {id(tensor): value for tensor, value in zip(self.inputs, values, strict=True)}

        def filled(value: Any) -> Any:
            if type(value) is Pending:
                return value.made([known[id(tensor)] for tensor in value.inputs])
            if _is_traced(value) or not _traced_in(value):
                return known.get(id(value), value)
            if isinstance(value, dict):
                return type(value)({key: filled(item) for key, item in value.items()})
            return getattr(value, "_make", type(value))(map(filled, value))

        args, kwargs = filled(self._arguments)
        with recording.replaced(tracer=None):
            return self._make(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in MAKE_DATASETS:
            raise AttributeError(f"A dataset that depends on a graph's tensors has no {name!r}.")
        return lambda *args, **kwargs: Pending(getattr(Dataset, name), (self, *args), kwargs)


def made_or_pending(make: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _traced_in((args, kwargs)):
        return Pending(make, args, kwargs)
    with recording.replaced(tracer=None):
        return make(*args, **kwargs)


class Iterator(Described):
    """A position in a dataset, which each Session keeps for itself. Its `initializer` starts a pass."""

    initializer: Any

    def __init__(self, element_spec: Any, one_shot_of: Dataset | None = None, handle: Any = None) -> None:
        get_default_graph()
        self.element_spec, self._one_shot_of, self._handle = element_spec, one_shot_of, handle
        self._structure, specs = nest.flatten(element_spec)
        self._kinds = [spec.abstract() for spec in specs]

    @staticmethod
    def from_structure(output_types: Any, output_shapes: Any = None) -> Iterator:
        """An iterator that `make_initializer` can point at any dataset of such elements."""
        return Iterator(_specs(output_types, output_shapes))

    @staticmethod
    def from_string_handle(string_handle: Any, output_types: Any, output_shapes: Any = None) -> Iterator:
        """Whichever iterator a run names, by feeding the value of its `string_handle()`."""
        return Iterator(_specs(output_types, output_shapes), handle=operand(string_handle, dtypes.string))

    def _check(self, element_spec: Any) -> None:
        given = [spec.abstract() for spec in self._structure.leaves(element_spec)]
        if not all(map(Abstract.admits, self._kinds, given, strict=True)):
            raise InvalidArgumentError(f"The iterator gives {self.element_spec}, not {element_spec}.")

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        """An operation that starts a pass over `dataset`."""
        self._check(dataset.element_spec)

        def start(*values: Any) -> None:
            made = dataset.made(list(map(wrap, values))) if values else dataset
            self._check(made.element_spec)
            _states()[self] = iter(made)

        return act(start, *map(ops.identity, getattr(dataset, "inputs", ())))

    def _pass(self) -> Any:
        states = _states()
        if self not in states:
            if self._one_shot_of is None:
                raise FailedPreconditionError("The iterator is not initialised. Run its initializer in this Session.")
            return states.setdefault(self, iter(self._one_shot_of))
        return states[self]

    def _next(self, *handle: Any) -> list[Any]:
        source = _BY_HANDLE.get(Tensor(handle[0]).numpy()) if handle else self
        if source is None:
            raise InvalidArgumentError("The handle names no iterator. Feed what running a string_handle() gave.")
        if handle:
            self._check(source.element_spec)
        return [tensor._data for tensor in self._structure.leaves(source._pass().get_next())]

    def get_next(self, name: str | None = None) -> Any:
        """Tensors that hold the next element in each run. At the end, the run raises `errors.OutOfRangeError`."""
        return self._structure.build(results_of(self._next, self._kinds, *[self._handle] * (self._handle is not None)))

    @functools.cached_property
    def _name(self) -> bytes:
        _BY_HANDLE[name := b"iterator %d" % next(_HANDLES)] = self
        return name

    def string_handle(self, name: str | None = None) -> Tensor:
        """A string that names this iterator, for `from_string_handle`."""
        return results_of(lambda: [operand(self._name)._data], [Abstract((), object)])[0]


def _states() -> dict[Any, Any]:
    if running.states is None:
        raise FailedPreconditionError("A graph's iterator moves only in Session.run.")
    return running.states


def _specs(types: Any, shapes: Any) -> Any:
    structure, leaves = nest.flatten(types, lists=True)
    specs = map(TensorSpec, [None] * len(leaves) if shapes is None else structure.leaves(shapes), leaves, strict=True)
    return structure.without_lists().build(specs)


def make_one_shot_iterator(dataset: Any) -> Any:
    """An iterator that needs no initializer. In eager mode it is `iter(dataset)`."""
    if type(dataset) is Pending:
        raise InvalidArgumentError("This dataset depends on a graph's tensors. Use make_initializable_iterator.")
    return iter(dataset) if recording.open_graph() is None else Iterator(dataset.element_spec, dataset)


def make_initializable_iterator(dataset: Any) -> Iterator:
    """An iterator whose `initializer` starts a pass, and takes the feeds that the dataset needs."""
    iterator = Iterator(dataset.element_spec)
    iterator.initializer = iterator.make_initializer(dataset)
    return iterator


def get_output_types(dataset_or_iterator: Any) -> Any:
    """The dtypes of an element, in its structure."""
    return dataset_or_iterator.output_types


def get_output_shapes(dataset_or_iterator: Any) -> Any:
    """The shapes of an element, in its structure."""
    return dataset_or_iterator.output_shapes
