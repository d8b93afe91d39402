"""A dataset for people to read: its plan as text, and its elements as a frame."""

import collections
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.data.blocks import joined
from numtensor.data.iterator import tensors, whole_pass
from numtensor.data.node import Node
from numtensor.tensor.storage import Masked
from numtensor.tensor.strings import Strings
from numtensor.tracing import columns


class Explanation(str):
    """Text that a notebook or a prompt shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def explain(plan: Node) -> Explanation:
    rows = _rows(plan, "")
    width = max(len(step) for step, _ in rows)
    return Explanation("\n".join(f"{step:<{width}}  {remark}" for step, remark in rows))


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
    return pd.DataFrame(
        {
            name: _cells(columns.evened(column), kind)
            for name, column, kind in zip(names, joined(blocks).columns, kinds, strict=True)
        }
    )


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
        try:
            return column.to_arrow().cast(pa.large_string()).to_pandas()
        except pa.ArrowInvalid:
            return column.to_objects()
    return column
