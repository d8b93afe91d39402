"""Running Python as part of a traced function, and choosing between functions."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.ops.arguments import borrowed, operand
from numtensor.tensor import dtypes
from numtensor.tensor.nest import flatten
from numtensor.tensor.op import Devices, Effect, Op, apply
from numtensor.tensor.ragged import RaggedTensor, wrap
from numtensor.tensor.recording import current, open_graph, refuse_tracing
from numtensor.tensor.spec import RaggedTensorSpec, Spec, TensorSpec, conformed
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored

__all__ = ["cond", "map_fn", "numpy_function", "print", "py_function", "while_loop"]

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


def py_function(func: Callable[..., Any], inp: Sequence[Any], Tout: Any, name: str | None = None) -> Any:
    """Call `func` on real tensors each time a traced function runs. `Tout` is a dtype or spec, or a list of them.

    A trace does not know the results' shapes, unless specs or `set_shape` give them.
    """
    return _call(func, inp, Tout, numpy=False)


def numpy_function(
    func: Callable[..., Any], inp: Sequence[Any], Tout: Any, stateful: bool = True, name: str | None = None
) -> Any:
    """Like `py_function`, but `func` gets NumPy arrays, and `bytes` for a single string."""
    return _call(func, inp, Tout, numpy=True)


def print(*inputs: Any, output_stream: Any = None, sep: str = " ", end: str = "\n", name: str | None = None) -> Any:
    """Print values, and those of tensors, each time a traced function runs. A graph gets an operation to run."""

    def show(*values: Any) -> None:
        given = iter(values)
        shown = [next(given) if isinstance(value, Stored) else value for value in inputs]
        builtins.print(*map(format, shown), sep=sep, end=end, file=output_stream)

    def call() -> None:
        py_function(show, [value for value in inputs if isinstance(value, Stored)], [])

    return call() if (graph := open_graph()) is None else graph.with_its_effects(call)


def map_fn(fn: Callable[[Any], Any], elems: Any, *, fn_output_signature: Any = None, name: str | None = None) -> Any:
    """Stack `fn` of each slice of a tensor, or of a structure of tensors, on the first axis. It is a plain loop."""
    structure, leaves = flatten(elems)
    tensors = [leaf if isinstance(leaf, RaggedTensor) else operand(leaf) for leaf in leaves]
    results = [fn(structure.build(slices)) for slices in zip(*tensors, strict=True)]
    if not results:
        raise InvalidArgumentError("map_fn needs at least one slice, to tell the shape of its result.")
    structure, first = flatten(results[0])
    wanted = [None] * len(first) if fn_output_signature is None else structure.leaves(fn_output_signature)

    def stacked(parts: Any, spec: Any) -> Any:
        dtype = None if spec is None else dtypes.as_dtype(spec.dtype if isinstance(spec, Spec) else spec)
        join = ops.ragged.stack if isinstance(spec, RaggedTensorSpec) else ops.stack
        return join([borrowed(part, dtype) for part in parts])

    return structure.build(map(stacked, zip(*map(structure.leaves, results), strict=True), wanted, strict=True))


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None) -> Any:
    """`true_fn() if pred else false_fn()`. That plain spelling is traced just as well."""
    return true_fn() if pred else false_fn()


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    *,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` is true."""
    values, turns = [value if isinstance(value, Stored) else operand(value) for value in loop_vars], 0
    while (maximum_iterations is None or turns < maximum_iterations) and cond(*values):
        result = body(*values)
        values, turns = list(result) if isinstance(result, list | tuple) else [result], turns + 1
    return values if isinstance(loop_vars, list) else tuple(values)
