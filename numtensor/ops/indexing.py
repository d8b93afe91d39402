"""Indexing with integers, slices, `...` and `None`."""

import operator as python_operator
from typing import Any

from numtensor.errors import DTypeError
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.storage import rearranged
from numtensor.tensor.tensor import Tensor

INDEX = Op("index", lambda data, key: rearranged(data, lambda array: array[key]))


@operator
def index(x: Any, key: Any) -> Tensor:
    """`x[key]`."""
    return apply(INDEX, convert_to_tensor(x), key=tuple(map(_plain, key if isinstance(key, tuple) else (key,))))


def _plain(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    try:
        return python_operator.index(part)
    except TypeError:
        raise DTypeError(f"Tensors are indexed by integers, slices, ... and None, not by {part!r}.") from None
