"""`function`: trace once, then run the fused graph."""

import annotationlib
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from numtensor import settings
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.gpu.array import OPENED
from numtensor.kernels.memory import copy_of
from numtensor.ops.arguments import borrowed
from numtensor.tensor.frames import column_names
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.nest import Structure, flatten
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import following
from numtensor.tensor.ragged import RaggedTensor, wrap
from numtensor.tensor.recording import current, open_graph, recorders
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.spec import conformed
from numtensor.tensor.storage import map_arrays
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import MAKES_A_VARIABLE, Variable
from numtensor.tracing.graph import execute
from numtensor.tracing.tracer import Trace, UntraceableError, as_result, trace

_MOST_TRACES = 128
_TENSORS = (Tensor, RaggedTensor, SparseTensor)
_PLAIN = (bool, int, str, bytes)


class Function:
    """A function that is traced for each new combination of shapes, dtypes and Python arguments.

    `eager_reason` says why the latest attempt to trace it failed, or is None if it did not.
    """

    def __init__(self, python_function: Callable[..., Any], input_signature: Sequence[Any] | None) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self.input_signature = python_function, input_signature
        self.eager_reason: str | None = None
        self._traces: dict[Any, tuple[Trace | None, list[Any]]] = {}

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        if self.input_signature is None:
            return MethodType(self, instance)
        bound = Function(MethodType(self.python_function, instance), self.input_signature)
        return vars(instance).setdefault(self.python_function.__name__, bound)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Function, (self.python_function, self.input_signature)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        kinds = None
        if self.input_signature is not None:
            args, kwargs, kinds = self._conformed(args, kwargs)
        structure, given = flatten((args, kwargs), lists=True)
        eager = settings.functions_run_eagerly() or (recorders and (current.tracer or current.tapes))
        leaves = [leaf if type(leaf) is Tensor else _argument(leaf, copy=bool(eager)) for leaf in given]
        traced = None if eager else self._trace(structure, leaves, kinds)
        if traced is None:
            args, kwargs = structure.build(leaves if eager else [_argument(leaf, copy=True) for leaf in given])
            tensors = [leaf._data for leaf in leaves if type(leaf) in _TENSORS] if OPENED and not current.tracer else []
            call = functools.partial(self.python_function, *args, **kwargs)
            if (graph := open_graph()) is not None:
                return graph.with_its_effects(call)
            with following("The function", tensors):
                structure, results = flatten(call(), lists=True)
            return structure.build(map(_eager_result, results))
        outputs = execute(traced.graph, [leaf._data for leaf in leaves if type(leaf) in _TENSORS])
        for array in given:
            if type(array) is np.ndarray:  # It was borrowed, so a result must not be a view of it.
                outputs = [map_arrays(data, functools.partial(_apart_from, array)) for data in outputs]
        return traced.structure.build(map(wrap, outputs))

    def _conformed(self, args: Any, kwargs: Any) -> tuple[Any, Any, list[Abstract]]:
        structure, specs = flatten(tuple(self.input_signature or ()), lists=True)
        if kwargs or len(args) != len(structure.children):
            # The user's annotations may name what only a type checker imports.
            signature = inspect.signature(self.python_function, annotation_format=annotationlib.Format.FORWARDREF)
            bound = signature.bind(*args, **kwargs)
            if bound.kwargs or len(bound.args) > len(structure.children):
                raise InvalidArgumentError(
                    f"The input_signature covers only the first {len(structure.children)} arguments."
                )
            bound.apply_defaults()
            args = bound.args[: len(structure.children)]
        given = structure.build(map(conformed, structure.leaves(args), specs, strict=True))
        return given, {}, [spec.abstract() for spec in specs]

    def _trace(self, structure: Structure, leaves: list[Any], kinds: list[Abstract] | None) -> Trace | None:
        key = None if kinds is not None else (structure, *map(_key, leaves))
        if (known := self._traces.get(key)) is not None:
            return known[0]

        def call(tensors: list[Any]) -> Any:
            symbols = iter(tensors)
            args, kwargs = structure.build(next(symbols) if type(leaf) in _TENSORS else leaf for leaf in leaves)
            return self.python_function(*args, **kwargs)

        others = [leaf for leaf in leaves if type(leaf) not in _TENSORS]
        try:
            if any(column_names(leaf) is not None or _is_mutable_data(leaf) for leaf in others):
                self.eager_reason = "It takes a frame or another object whose contents may change."
                return None
            inputs = kinds or [Abstract.of(leaf._data) for leaf in leaves if type(leaf) in _TENSORS]
            traced = trace(call, inputs, (self.python_function, *others), lists=True)
        except UntraceableError as error:
            traced, self.eager_reason = None, f"It {error}."
            if str(error) == MAKES_A_VARIABLE:  # Perhaps only on this call.
                return None
        else:
            self.eager_reason = None
        # Keeping the other arguments alive keeps their ids, which are in the key, from being reused.
        self._traces = {**dict(list(self._traces.items())[1 - _MOST_TRACES :]), key: (traced, others)}
        return traced


def _argument(value: Any, copy: bool) -> Any:
    if (
        not hasattr(type(value), "__array__")
        or isinstance(value, Variable | IndexedSlices)
        or column_names(value) is not None
    ):
        return value
    return as_result(value) if copy else borrowed(value)


def _is_mutable_data(value: Any) -> bool:
    return isinstance(value, IndexedSlices) or not (isinstance(value, Hashable | Variable))


def _key(leaf: Any) -> Any:
    kind = type(leaf)
    if kind in _TENSORS:
        return kind, leaf._data.shape, leaf._data.dtype
    return kind, leaf if kind in _PLAIN else leaf.hex() if kind is float else id(leaf)


def _apart_from(given: Any, array: Any) -> Any:
    return copy_of(array) if np.may_share_memory(array, given) else array


def _eager_result(value: Any) -> Any:
    return as_result(value) if isinstance(value, (*_PLAIN, float, np.ndarray, np.generic, Variable)) else value


@operator
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
) -> Any:
    """Decorate a function so that its ops are traced once and its elementwise chains run as one kernel each.

    Python code in it runs only while it is traced, and the values that it captures are fixed then; variables are read
    on each call. A function that needs real values, as for `.numpy()` or a `while` on a tensor, runs eagerly. With an
    `input_signature` of specs, arguments are converted to it and one trace serves all. The other options are hints.
    """
    if func is None:
        return functools.partial(Function, input_signature=input_signature)
    return Function(func, input_signature)
