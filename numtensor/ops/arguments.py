"""Reading the arguments of ops: operands, axes, and sizes that a trace may not know yet."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels.broadcasting import LARGE
from numtensor.kernels.gpu.array import OPENED
from numtensor.tensor import dtypes, recording
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.convert import convert_to_tensor, owned_storage, plain_numbers
from numtensor.tensor.dtypes import DType
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import unplaced
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import read_only
from numtensor.tensor.symbol import Abstract, Symbol
from numtensor.tensor.tensor import Stored, Tensor

type Size = Any  # An int or, in a trace, an int64 tensor of rank 0.
type Shape = tuple[Any, ...]


@operator
def operand(value: Any, dtype: DType | None = None) -> Tensor:
    """`value` as a dense tensor."""
    kind = type(value)
    if kind is Tensor and (dtype is None or value._data.dtype is dtype.dtype):
        return value
    if (kind is int or kind is float) and (number := plain_numbers(value, dtype)) is not None:
        return Tensor(number)
    if kind is str and not OPENED:
        return Tensor(owned_storage(value, dtype))  # type: ignore[arg-type]
    if isinstance(value, RaggedTensor | SparseTensor):
        way = ".to_tensor()" if isinstance(value, RaggedTensor) else "nt.sparse.to_dense"
        raise DTypeError(f"This op takes dense values, not a {type(value).__name__}. Convert it with {way}.")
    return _converted(value, dtype)


def _converted(value: Any, dtype: DType | None, hint: DType | None = None) -> Tensor:
    tensor = convert_to_tensor(value, dtype, hint)
    if OPENED and not isinstance(value, Stored) and not isinstance(tensor._data, Symbol):
        unplaced(tensor._data)
    return tensor


def borrowed(value: Any, dtype: DType | None = None) -> Any:
    """A dense or ragged operand of an op whose result is new memory, so that a large array need not be copied."""
    if type(value) is np.ndarray and value.size >= LARGE and not recording.recorders:
        own = dtypes.BY_NUMPY.get(value.dtype, dtypes.string)
        if own is not dtypes.string and (dtype is None or dtype is own):
            return Tensor(unplaced(read_only(value)))
    if type(value) is RaggedTensor:
        if dtype is not None and value.dtype is not dtype:
            raise DTypeError(f"Expected {dtype.name} but got a ragged tensor of {value.dtype.name}. Use nt.cast.")
        return value
    return operand(value, dtype)


def of_one_dtype(values: Sequence[Any], convert: Any = operand) -> list[Any]:
    """Operands in the dtype of the first tensor among them, or else of the first value whose dtype holds the rest."""
    for value in values:
        if isinstance(value, Stored):
            dtype = value.dtype
            return [convert(value, dtype) for value in values]
    failure: Exception = InvalidArgumentError("Expected at least one tensor; got none.")
    for dtype in dict.fromkeys(convert(value).dtype for value in values):
        try:
            return [convert(value, dtype) for value in values]
        except DTypeError as error:
            failure = error
    raise failure


def integers(name: str, value: Any) -> Tensor:
    """A tensor of any integer dtype. An empty list counts as one."""
    if type(value) is Tensor or type(value) is int:
        tensor = operand(value)
    else:
        tensor = _converted(value, None, dtypes.int32 if isinstance(value, list | tuple) else None)
    if not tensor.dtype.is_integer:
        raise DTypeError(f"{name} must be integers; got {tensor.dtype.name}. Convert them with nt.cast.")
    return tensor


def is_traced(value: Any) -> bool:
    return isinstance(value, Stored) and isinstance(value._data, Symbol)


def size_argument(name: str, value: Any, least: int | None = 0) -> Size:
    if type(value) is not int and is_traced(value) and value.dtype.is_integer and value.shape == ():
        return ops.cast(value, dtypes.int64)
    return whole_number(name, value, least)


def sizes_argument(name: str, value: Any, least: int | None = 0) -> Shape:
    """A list or vector of sizes, or a single one."""
    if not isinstance(value, list | tuple):
        value = value if hasattr(value, "__iter__") and getattr(value, "ndim", None) != 0 else [value]
    return tuple(
        size if type(size) is int and size > 0 else size_argument(f"Each size in {name}", size, least) for size in value
    )


def known(sizes: Sequence[Size]) -> Shape:
    """Sizes with None for those that only a run will tell."""
    return tuple(size if isinstance(size, int) else None for size in sizes)


def axis_argument(axis: Any, rank: int) -> int:
    """An axis of a tensor of this rank, counted from the front."""
    number = axis if type(axis) is int else whole_number("axis", axis)
    if not -rank <= number < rank:
        raise InvalidArgumentError(f"Axis {number} is out of range for {rank} axes.")
    return number % rank


def axes_argument(axis: Any, rank: int) -> tuple[int, ...]:
    """None for all axes, one axis, or several, as a sorted tuple."""
    if axis is None:
        return tuple(range(rank))
    if type(axis) is int:
        return (axis_argument(axis, rank),)
    axes = sorted(axis_argument(number, rank) for number in sizes_argument("axis", axis, None))
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"An axis is named twice in {axis}.")
    return tuple(axes)


def index_dtype(dtype: Any) -> DType:
    """The dtype that a caller asks positions to have."""
    dtype = dtypes.as_dtype(dtype)
    if not dtype.is_integer:
        raise DTypeError(f"Positions are integers, so they cannot be of {dtype.name}.")
    return dtype


def require_kinds(name: str, x: Any, kinds: str) -> None:
    """Refuse storage whose NumPy kind is not among `kinds`."""
    if x.dtype.kind not in kinds:
        raise DTypeError(f"{name} is not defined for {dtypes.BY_NUMPY[x.dtype].name}. Convert with nt.cast first.")


def same_shape(x: Any, *_: Any, **__: Any) -> Abstract:
    """The rule of an op whose result is shaped and typed like its first input."""
    return Abstract(x.shape, x.dtype)


def merged(name: str, first: Shape, second: Shape) -> Shape:
    """What is known of a shape that is both `first` and `second`."""
    if type(first) is tuple and first == second:
        return first
    if len(first) != len(second) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(first, second, strict=True)
    ):
        raise InvalidArgumentError(f"{name} needs matching shapes; got {first} and {second}.")
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def broadcast_shape(name: str, *shapes: Shape | None) -> Any:
    """The shape that these broadcast to, as far as it is known."""
    if len(set(shapes)) == 1:
        return shapes[0]
    known_ranks = [shape for shape in shapes if shape is not None]
    if len(known_ranks) < len(shapes):
        return None
    result = []
    for axis in range(-max(map(len, known_ranks)), 0):
        sizes = {shape[axis] for shape in known_ranks if len(shape) >= -axis} - {1}
        if len(sizes - {None}) > 1:
            raise InvalidArgumentError(f"{name} cannot broadcast the shapes {' and '.join(map(str, shapes))}.")
        result.append(next(iter(sizes - {None} or sizes or {1})))
    return tuple(result)
