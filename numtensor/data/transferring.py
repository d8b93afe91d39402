"""Steps that put a pipeline's elements on another device."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from numtensor.data.blocks import MOST_COUNTED_COLUMNS, Block
from numtensor.data.indexed import Indexed, Source
from numtensor.data.node import Node, Request
from numtensor.data.sources import Numbers, kept
from numtensor.kernels.gpu.array import on_device
from numtensor.tensor.storage import Array
from numtensor.tracing import columns


class _ResidentTable:
    """A copy of a source on a GPU, made when it is first read. Row numbers go there once for all the columns."""

    def __init__(self, source: Source, gpu: Any) -> None:
        self.source, self._gpu, self.rows, self.row_bytes = source, gpu, source.rows, source.row_bytes
        self.width = MOST_COUNTED_COLUMNS  # For the largest blocks, because each gather costs a launch.
        self._block: Block | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _ResidentTable, (self.source, self._gpu)

    def take(self, rows: Array) -> Block:
        if self._block is None:
            whole = self.source.take(np.arange(self.rows)).on(self._gpu)
            self._block = Block([kept(column, coded=False) for column in whole.columns], self.rows)
        if (np.diff(rows) == 1).all():
            return self._block[int(rows[0]) : int(rows[-1]) + 1]
        there, own = on_device(rows, self._gpu), self._block.columns
        there.in_range = True
        return Block([columns.taken(c, there if isinstance(c, columns.DENSE) else rows) for c in own], len(rows))


class ToDevice(Node):
    """Elements in memory move once, and stay. Others, and all that are `streamed`, move a block at a time."""

    name, seeks = "to_device", True

    def __init__(self, parent: Node, gpu: Any, streamed: bool) -> None:
        super().__init__(parent)
        self._gpu, self._streamed = gpu, streamed
        self._table: _ResidentTable | None = None

    def settings(self) -> dict[str, Any]:
        return {"device": str(self._gpu or "CPU:0")}

    def remark(self) -> str:
        if self.indexed() is not None:
            return "the table is kept there"
        return "copied a block at a time" + ", through pinned memory" * self._streamed

    def indexed(self) -> Indexed | None:
        indexed = None if self._streamed or self._gpu is None else self.parent.indexed()
        # A function that comes before this step must run on the CPU.
        if indexed is None or indexed.may_fail or isinstance(indexed.source, Numbers):
            return None
        if self._table is None or self._table.rows != indexed.source.rows:
            self._table = _ResidentTable(indexed.source, self._gpu)
        return indexed._replace(source=self._table)

    def _blocks(self, request: Request) -> Iterator[Block]:
        aside = self._streamed and self._gpu is not None
        return (block.on(self._gpu, aside) for block in self.parent.blocks(request))
