"""Choosing between functions, and calling one in a loop."""

from collections.abc import Callable, Sequence
from typing import Any

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.ops.arguments import borrowed, operand
from numtensor.tensor import dtypes
from numtensor.tensor.nest import flatten
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.recording import current
from numtensor.tensor.spec import RaggedTensorSpec, Spec
from numtensor.tensor.tensor import Stored

__all__ = ["cond", "map_fn", "while_loop"]


def _with_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    structure, leaves = flatten(value, lists=True)
    return structure.build(map(change, leaves))


def _holds_arrays(value: Any) -> bool:
    return any(getattr(leaf, "ndim", 0) for leaf in flatten(value, lists=True)[1])


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    *,
    swap_memory: bool = False,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Stack `fn` of each slice of a tensor, or of a structure of tensors, on the first axis. It is a plain loop.

    `dtype` is another name for `fn_output_signature`. `parallel_iterations` and `swap_memory` are hints.
    """
    if dtype is not None and fn_output_signature is not None:
        raise InvalidArgumentError("Give map_fn either dtype or fn_output_signature.")
    signature = fn_output_signature if dtype is None else dtype
    given, leaves = flatten(elems, lists=isinstance(elems, list | tuple | dict) and _holds_arrays(elems))
    tensors = [leaf if isinstance(leaf, RaggedTensor) else operand(leaf) for leaf in leaves]
    results = [fn(given.build(slices)) for slices in zip(*tensors, strict=True)]
    if not results:
        raise InvalidArgumentError("map_fn needs at least one slice, to tell the shape of its result.")
    if signature is not None:
        structure, specs = flatten(signature, lists=True)
    else:
        structure = given if given.kind is list else flatten(results[0])[0]
        are_ragged = [type(tensor) is RaggedTensor for tensor in tensors]
        specs = are_ragged if structure == given else [any(are_ragged)] * len(structure.paths())

    def stacked(parts: Any, spec: Any) -> Any:
        """Without a signature, `spec` only tells whether the result is ragged."""
        own = None if signature is None else dtypes.as_dtype(spec.dtype if isinstance(spec, Spec) else spec)
        join = ops.ragged.stack if spec is True or isinstance(spec, RaggedTensorSpec) else ops.stack
        return join([borrowed(part, own) for part in parts])

    return structure.build(map(stacked, zip(*map(structure.leaves, results), strict=True), specs, strict=True))


def _traced_number(value: Any) -> Any:
    if type(value) not in (bool, int, float):
        return value
    tensor = operand(value)
    current.tracer.numbers[id(tensor)] = value, tensor
    return tensor


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None) -> Any:
    """`true_fn() if pred else false_fn()`, which is traced just as well. In a trace, numbers become tensors."""
    result = true_fn() if pred else false_fn()
    return result if current.tracer is None else _with_leaves(_traced_number, result)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    *,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars`, which may be nested, by `body(*loop_vars)` while `cond(*loop_vars)` is true.

    Shapes may change from turn to turn, so `shape_invariants` is a hint, as are `parallel_iterations` and
    `swap_memory`.
    """
    values, turns = _with_leaves(lambda leaf: leaf if isinstance(leaf, Stored) else operand(leaf), list(loop_vars)), 0
    structure = flatten(values, lists=True)[0]
    while (maximum_iterations is None or turns < maximum_iterations) and cond(*values):
        result = body(*values)
        values, turns = list(result) if isinstance(result, list | tuple) else [result], turns + 1
        structure.leaves(values)  # It raises if a list, say, was taken for one tensor.
    if hasattr(loop_vars, "_fields"):
        return type(loop_vars)(*values)
    return values if isinstance(loop_vars, list) else tuple(values)
