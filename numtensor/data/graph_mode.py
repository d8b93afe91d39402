"""What a dataset needs for TensorFlow 1's graphs. The graph that is open does the work."""

import annotationlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from numtensor.errors import FailedPreconditionError
from numtensor.tensor import nest
from numtensor.tensor.recording import open_graph

MAKE_DATASETS: set[str] = set()


class Described:
    """TensorFlow 1's views of `element_spec`."""

    def _of_each_spec(self: Any, name: str) -> Any:
        structure, specs = nest.flatten(self.element_spec)
        return structure.build(getattr(spec, name) for spec in specs)

    @property
    def output_types(self) -> Any:
        """The dtypes of an element, in its structure."""
        return self._of_each_spec("dtype")

    @property
    def output_shapes(self) -> Any:
        """The shapes of an element, in its structure."""
        return self._of_each_spec("shape")


class InGraphs(Described):
    def make_one_shot_iterator(self: Any) -> Any:
        """`compat.v1.data.make_one_shot_iterator(self)`."""
        return iter(self) if (graph := open_graph()) is None else graph.iterator(self, one_shot=True)

    def make_initializable_iterator(self) -> Any:
        """`compat.v1.data.make_initializable_iterator(self)`."""
        if (graph := open_graph()) is None:
            raise FailedPreconditionError("This needs graph mode. In eager mode, use iter(dataset).")
        return graph.iterator(self, one_shot=False)


def by_any_open_graph(make: Callable[..., Any]) -> Callable[..., Any]:
    """A graph has to see the arguments first, because its tensors have no values yet."""

    @functools.wraps(make)
    def checked(*args: Any, **kwargs: Any) -> Any:
        return make(*args, **kwargs) if (graph := open_graph()) is None else graph.dataset(make, args, kwargs)

    return checked


def _returned_by(method: Callable[..., Any]) -> str | None:
    """As text, because the class that it names does not exist yet."""
    return annotationlib.get_annotations(method, format=annotationlib.Format.STRING).get("return")


class DatasetType(type):
    """Has `by_any_open_graph` wrap the constructor, and each public method that returns a dataset."""

    __call__ = by_any_open_graph(type.__call__)

    @property
    def __signature__(cls: Any) -> inspect.Signature:
        """For `help`, which would otherwise show that of the wrapper."""
        return inspect.signature(functools.partial(cls.__init__, None))

    def __init__(cls, *definition: Any) -> None:
        super().__init__(*definition)
        for name, method in definition[2].items():
            if name[0] != "_" and callable(method) and _returned_by(method) == "Dataset":
                MAKE_DATASETS.add(name)
                wrapped = by_any_open_graph(getattr(cls, name))
                setattr(cls, name, staticmethod(wrapped) if isinstance(method, staticmethod) else wrapped)
