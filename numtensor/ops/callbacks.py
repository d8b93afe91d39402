"""Running Python as part of a traced function."""

import builtins
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.ops.arguments import operand
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.op import Devices, Effect, Op, apply
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current, open_graph, refuse_tracing
from numtensor.tensor.spec import Spec, TensorSpec, conformed
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored

__all__ = ["numpy_function", "print", "py_function"]

# An op with several results gives them as a tuple, from which this picks one.
ITEM = Op(
    "item", lambda results, position, kind: results[position], lambda results, position, kind: kind, devices=Devices.ANY
)
SEVERAL = Abstract((), bool)


class ManyResults(Op):
    """An op that gives a tuple of storage, and whose batching rule gives a tuple of columns."""

    def __init__(
        self, name: str, evaluate: Callable[..., Any], batch: Callable[..., Any] | None, devices: Devices
    ) -> None:
        super().__init__(name, evaluate, lambda *_, **__: SEVERAL, batch, devices=devices)

    def __call__(self, kinds: Sequence[Abstract], *inputs: Any, **attributes: Any) -> list[Any]:
        return items_of(apply(self, *inputs, **attributes), kinds)


def items_of(several: Any, kinds: Sequence[Abstract]) -> list[Any]:
    if type(several._data) is tuple:
        return list(map(wrap, several._data))
    return [apply(ITEM, several, position=position, kind=kind) for position, kind in enumerate(kinds)]


def _results(
    function: Callable[..., Any], inputs: Sequence[Any], specs: tuple[Spec, ...], single: bool, numpy: bool
) -> list[Any]:
    returned = function(*([tensor.numpy() for tensor in inputs] if numpy else inputs))
    if single or (len(specs) == 1 and not isinstance(returned, list | tuple)):
        values = [returned]
    elif specs:
        values = list(returned)
    else:
        values = []
    if len(values) != len(specs):
        raise InvalidArgumentError(f"The function returned {len(values)} values, but Tout has {len(specs)}.")
    return [conformed(value, spec) for value, spec in zip(values, specs, strict=True)]


def _evaluate(*inputs: Any, function: Callable[..., Any], **form: Any) -> tuple[Any, ...]:
    return tuple(tensor._data for tensor in _results(function, list(map(wrap, inputs)), **form))


_CALL = Op("py_function", _evaluate, lambda *_, **__: SEVERAL, effect=Effect.WRITES)


def _call(function: Callable[..., Any], arguments: Sequence[Any], types: Any, numpy: bool) -> Any:
    single = not isinstance(types, list | tuple)
    specs = tuple(kind if isinstance(kind, Spec) else TensorSpec(None, kind) for kind in ([types] if single else types))
    inputs = [
        value if isinstance(value, Stored) and not hasattr(value, "assign") else operand(value) for value in arguments
    ]
    if current.tracer is None:
        results = _results(function, inputs, specs, single, numpy)
    else:
        if current.tapes:
            refuse_tracing("calls py_function under a gradient tape")
        several = apply(_CALL, *inputs, function=function, specs=specs, single=single, numpy=numpy)
        results = items_of(several, [spec.abstract() for spec in specs])
    return results[0] if single else results


def _now_or_later(func: Any, inp: Any, types: Any, numpy: bool) -> Any:
    if types is None or (func is None and inp is not None):
        raise InvalidArgumentError("Give a function, its inputs and Tout, or only Tout for a decorator.")
    if func is None:
        return functools.partial(_now_or_later, inp=None, types=types, numpy=numpy)
    if inp is not None:
        return _call(func, inp, types, numpy)

    @functools.wraps(func)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        def call(*values: Any) -> Any:
            return func(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

        return _call(call, [*args, *kwargs.values()], types, numpy)

    return decorated


def py_function(
    func: Callable[..., Any] | None = None, inp: Sequence[Any] | None = None, Tout: Any = None, name: str | None = None
) -> Any:
    """Call `func` on real tensors each time a traced function runs. `Tout` is a dtype or spec, or a list of them.

    With only `Tout`, it is a decorator. A trace does not know the results' shapes, unless specs or `set_shape` give
    them.
    """
    return _now_or_later(func, inp, Tout, numpy=False)


def numpy_function(
    func: Callable[..., Any] | None = None,
    inp: Sequence[Any] | None = None,
    Tout: Any = None,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Like `py_function`, but `func` gets NumPy arrays, and `bytes` for a single string."""
    return _now_or_later(func, inp, Tout, numpy=True)


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int | None = None,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Any:
    """Print values, and those of tensors, each time a traced function runs. A graph gets an operation to run.

    `summarize` is how many values to show at each end of an axis, or -1 for all.
    """
    edge = None if summarize is None else whole_number("summarize", summarize, least=-1)
    options: Any = (
        {} if edge is None else {"threshold": sys.maxsize} if edge < 0 else {"threshold": 0, "edgeitems": edge}
    )

    def show(*values: Any) -> None:
        given = iter(values)
        shown = [next(given) if isinstance(value, Stored) else value for value in inputs]
        with np.printoptions(**options):
            builtins.print(*map(format, shown), sep=sep, end=end, file=output_stream)

    def call() -> None:
        py_function(show, [value for value in inputs if isinstance(value, Stored)], [])

    return call() if (graph := open_graph()) is None else graph.with_its_effects(call)
