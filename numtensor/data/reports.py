"""A dataset for people to read: its plan as text or HTML, and its elements as a frame."""

import collections
import contextlib
import math
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import display
from numtensor.data.iterator import tensors, whole_pass
from numtensor.data.node import Node
from numtensor.data.traced import Window
from numtensor.kernels import threads
from numtensor.kernels.memory import copy_of
from numtensor.tensor import dtypes
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.storage import Masked
from numtensor.tensor.strings import TEXT, Strings
from numtensor.tracing import columns


class Explanation(str):
    """Text that a notebook or a prompt shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def explain(plan: Node) -> Explanation:
    rows = _rows(plan, "")
    width = max(len(step) for step, _ in rows)
    return Explanation("\n".join(f"{step:<{width}}  {remark}" for step, remark in rows))


def as_html(plan: Node) -> str:
    """What an element is, and the steps that make it."""
    structure, kinds = plan.signature
    size = {None: "unknown length", math.inf: "endless", 1: "1 element"}.get(plan.count) or f"{plan.count:,} elements"
    parts = (
        (_dotted(path), dtypes.BY_NUMPY[kind.dtype].name, TensorShape(kind.shape), _form(kind))
        for path, kind in zip(structure.paths(), kinds, strict=True)
    )
    elements = display.table(f"Dataset, {size}", ["part", "dtype", "shape", ""], parts)
    return elements + display.table("", ["step", "runs"], ((display.code(step), how) for step, how in _rows(plan, "")))


def _form(kind: Any) -> str:
    return "dataset" if isinstance(kind, Window) else "sparse" if kind.sparse else "ragged" if kind.ragged_rank else ""


def _rows(node: Node, indent: str) -> list[tuple[str, str]]:
    """Earlier steps first. The inputs of a step with several are set in."""
    several = len(node.parents) > 1
    rows = [row for parent in node.parents for row in _rows(parent, indent + "  " * several)]
    arguments = ", ".join(f"{name}={value}" for name, value in node.settings().items())
    return [*rows, (f"{indent}{node.name}({arguments})", node.remark())] if node.name else rows


def to_pandas(plan: Node) -> Any:
    import pandas as pd

    blocks = [block.on(None) for block in whole_pass(plan)]
    structure, kinds = plan.signature
    paths = structure.paths()
    short = [path[-1] if path and isinstance(path[-1], str) else _dotted(path) for path in paths]
    uses = collections.Counter(short)
    names = [name if uses[name] == 1 else _dotted(path) for name, path in zip(short, paths, strict=True)]
    if not blocks:
        return pd.DataFrame(
            {
                name: np.empty(0, kind.dtype if kind.shape == () else object)
                for name, kind in zip(names, kinds, strict=True)
            }
        )

    def cells(place: int) -> Any:
        column = columns.evened(columns.joined([block.columns[place] for block in blocks]))
        return copy_of(column) if len(blocks) == 1 and _is_vector(column) else _cells(column, kinds[place])

    each: Any = threads.parallel_map if len(blocks) > 1 else map
    return pd.DataFrame(dict(zip(names, each(cells, range(len(names))), strict=True)), copy=False)


def _is_vector(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 1


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path)) or "value"


def _cells(column: Any, kind: Any) -> Any:
    import pandas as pd

    if len(column.shape) > 1 or isinstance(column, columns.Listed):
        cells = (tensor.numpy() if hasattr(tensor, "numpy") else tensor for tensor in tensors(column, kind))
        return np.fromiter(cells, object, column.shape[0])
    if isinstance(column, Masked):
        masked = pd.arrays.BooleanArray if column.dtype == bool else pd.arrays.IntegerArray
        return masked(column.values.copy(), ~column.valid)
    if isinstance(column, Strings):
        if column.codes is not None and column.words.count <= column.codes.size:
            with contextlib.suppress(pa.ArrowInvalid):  # Perhaps for a word that is not among these.
                column.words.binary.view(TEXT).validate(full=True)
                return column.to_arrow().view(TEXT).to_pandas()
        try:
            return column.to_arrow().cast(TEXT).to_pandas()
        except pa.ArrowInvalid:
            return column.to_objects()
    return column
