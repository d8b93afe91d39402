"""Steps that put elements into batches and windows, or take them out."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numtensor.data import order
from numtensor.data.blocks import Block, Reader, Sizer, attempted, joined
from numtensor.data.collating import Collator, unbatched
from numtensor.data.indexed import Indexed
from numtensor.data.mapping import Map, UsingValue
from numtensor.data.node import Node, Request, Signature
from numtensor.data.sources import row_kind
from numtensor.data.traced import Window
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.bulk import run_positions
from numtensor.kernels.gpu.array import on_host
from numtensor.tensor.storage import Array, Ragged, reshaped, splits_of, to_array
from numtensor.tracing import columns
from numtensor.tracing.columns import DENSE, Listed


class _Batcher:
    """Collects elements, and gives them out as whole batches."""

    def __init__(self, collate: Collator, size: int) -> None:
        self._collate, self.size = collate, size
        self._pending: list[Block] = []
        self.held = 0

    def add(self, block: Block) -> Iterator[Block]:
        if self.held and self.held + block.count >= self.size:  # Finishing it apart spares a copy of the rest.
            missing = self.size - self.held
            self._pending.append(block[:missing])
            self.held, block = self.size, block[missing:]
            yield from self.flush()
        whole = 0 if self.held else block.count // self.size
        if whole:
            yield from self._collated(block, whole, self.size)
        if block.count > whole * self.size:
            self._pending.append(block[whole * self.size :])
            self.held += self._pending[-1].count

    def flush(self) -> Iterator[Block]:
        if self.held:
            block, self._pending, self.held = joined(self._pending), [], 0
            yield from self._collated(block, 1, block.count)

    def _collated(self, block: Block, batches: int, size: int) -> Iterator[Block]:
        return attempted(
            lambda part, _: self._collate(block[part.start * size : part.stop * size], size), range(batches)
        )


class Batch(Node):
    seeks = True

    def __init__(self, parent: Node, size: int, drop_remainder: bool, collate: Collator) -> None:
        super().__init__(parent)
        self.name, self._size, self._drop_remainder, self._collate = collate.name, size, drop_remainder, collate

    def _signature(self) -> Signature:
        return self._collate.signature(self._size if self._drop_remainder else None)

    def _count(self) -> float | None:
        count: Any = self.parent.count
        return None if count is None else order.Batch(order.Rows(count), self._size, self._drop_remainder).count

    def settings(self) -> dict[str, Any]:
        return {"size": self._size, "drop_remainder": self._drop_remainder}

    def contents(self) -> Any:
        return self._collate.contents()

    def indexed(self) -> Indexed | None:
        indexed = self.parent.indexed()
        if indexed is None or indexed.order.has_short_batches:
            return None
        return indexed.reordered(order.Batch, self._size, self._drop_remainder).then(self._collate)

    def _blocks(self, request: Request) -> Iterator[Block]:
        size, batcher = self._size, _Batcher(self._collate, self._size)
        for block in self.parent.blocks(
            request._replace(start=request.start * size, stop=request.stop * size, grain=request.grain * size)
        ):
            yield from [block] if block.error is not None else batcher.add(block)
        if not self._drop_remainder:
            yield from batcher.flush()


class BatchInTurns(Node):
    """Batches whose sizes go round a list."""

    name = "rebatch"

    def __init__(self, parent: Node, sizes: Sequence[int], drop_remainder: bool) -> None:
        super().__init__(parent)
        self._sizes, self._drop_remainder, self.count = sizes, drop_remainder, None

    def _signature(self) -> Signature:
        return Collator(self.parent).signature(None)

    def settings(self) -> dict[str, Any]:
        return {"sizes": self._sizes, "drop_remainder": self._drop_remainder}

    def _blocks(self, request: Request) -> Iterator[Block]:
        reader = Reader(self.parent.blocks(request.unaligned()))
        for batcher in itertools.cycle([_Batcher(Collator(self.parent), size) for size in self._sizes]):
            missing = batcher.size
            while missing and (ready := reader.wait()):
                block = reader.read(min(ready, missing))
                missing -= block.count * (block.error is None)
                yield from [block] if block.error is not None else batcher.add(block)
            if missing:
                yield from () if self._drop_remainder else batcher.flush()
                return


class Unbatch(Node):
    name = "unbatch"

    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        structure, kinds = parent.signature
        self.signature = Signature(structure, list(map(row_kind, kinds)))

    def _count(self) -> float | None:
        rows = (self.parent.signature.kinds[0].shape or [None])[0] if self.exact else None
        return None if rows is None or self.parent.count is None else rows and rows * self.parent.count

    def _blocks(self, request: Request) -> Iterator[Block]:
        for block in self.parent.blocks(request.unaligned()):
            results = [block] if block.error is not None else attempted(lambda part, _: unbatched(part)[0], block)
            yield from (result for result in results if result.count)


class Bucket(UsingValue):
    """Batches of elements of like length. A batch comes when its last element does, and the short ones at the end."""

    name = "bucket_by_sequence_length"

    def __init__(
        self,
        parent: Map,
        boundaries: Sequence[int],
        sizes: Sequence[int],
        drop_remainder: bool,
        collators: Sequence[Collator | None],
    ) -> None:
        super().__init__(parent)
        self._boundaries, self._sizes, self._drop_remainder, self._collators = (
            boundaries,
            sizes,
            drop_remainder,
            collators,
        )
        self.signature = Signature.common(
            [
                collate.signature(size if drop_remainder else None)
                for collate, size in zip(collators, sizes, strict=True)
                if collate
            ]
        )

    def settings(self) -> dict[str, Any]:
        return {"boundaries": self._boundaries, "sizes": self._sizes, "drop_remainder": self._drop_remainder}

    def contents(self) -> Any:
        return [collate and collate.contents() for collate in self._collators]

    def _blocks(self, request: Request) -> Iterator[Block]:
        batchers: list[Any] = [
            collate and _Batcher(collate, size) for collate, size in zip(self._collators, self._sizes, strict=True)
        ]
        for block in self.parent.blocks(request.unaligned()):
            yield from [block] if block.error is not None else self._sorted(block, batchers)
        for batcher in () if self._drop_remainder else filter(None, batchers):
            yield from batcher.flush()

    def _sorted(self, block: Block, batchers: list[Any]) -> Iterator[Block]:
        lengths, elements = on_host(to_array(block.columns[-1])), Block(block.columns[:-1], block.count)
        buckets, done = np.searchsorted(self._boundaries, lengths, "right"), []
        for bucket in np.bincount(buckets).nonzero()[0].tolist():
            rows, batcher = (buckets == bucket).nonzero()[0], batchers[bucket]
            if batcher is None:
                message = f"Length {lengths[rows[0]]} is past the last boundary, which pad_to_bucket_boundary refuses."
                done += [(row, InvalidArgumentError(message)) for row in rows.tolist()]
                continue
            lasts = rows[batcher.size - batcher.held - 1 :: batcher.size].tolist()
            made = batcher.add(elements if len(rows) == block.count else elements.take(rows))
            done += zip(lasts, [part.error or batch for part in made for batch in part.elements()], strict=True)
        for failed, run in itertools.groupby(
            (batch for _, batch in sorted(done, key=lambda pair: pair[0])), lambda batch: isinstance(batch, Exception)
        ):
            batches = list(run)
            yield from (
                map(Block.failed, batches)
                if failed
                else [Block([Listed(list(items)) for items in zip(*batches, strict=True)], len(batches))]
            )


class Windows(Node):
    name = "window"

    def __init__(
        self, parent: Node, size: int, shift: int, stride: int, drop_remainder: bool, make: Callable[..., Any]
    ) -> None:
        super().__init__(parent)
        self._size, self._shift, self._stride, self._drop_remainder, self._make = (
            size,
            shift,
            stride,
            drop_remainder,
            make,
        )
        self._span = (size - 1) * stride + 1

    def _signature(self) -> Signature:
        structure, kinds = self.parent.signature
        return Signature(structure, [Window(kind, self._size, self._make) for kind in kinds])

    def _starting_within(self, elements: float, whole: bool) -> float:
        return elements if elements == math.inf else max(0, -((whole * (self._span - 1) - elements) // self._shift))

    def _count(self) -> float | None:
        return None if self.parent.count is None else self._starting_within(self.parent.count, self._drop_remainder)

    def settings(self) -> dict[str, Any]:
        return {
            "size": self._size,
            "shift": self._shift,
            "stride": self._stride,
            "drop_remainder": self._drop_remainder,
        }

    def _blocks(self, request: Request) -> Iterator[Block]:
        pending: list[Block] = []
        held = ahead = 0
        for block in self.parent.blocks(request.unaligned()):
            if block.error is not None:
                yield block
                continue
            if ahead < block.count:
                pending.append(block[ahead:])
                held += pending[-1].count
            ahead = max(ahead - block.count, 0)
            if count := int(self._starting_within(held, whole=True)):
                buffer, used = joined(pending), count * self._shift
                yield from self._windows(buffer, count)
                pending, held, ahead = [buffer[used:]] if used < held else [], max(held - used, 0), max(used - held, 0)
        if held and not self._drop_remainder:
            yield from self._windows(joined(pending), int(self._starting_within(held, whole=False)))

    def _windows(self, buffer: Block, count: int) -> Iterator[Block]:
        sizer = Sizer((buffer.nbytes / buffer.count + 8) * min(self._size, buffer.count))
        for starts in sizer.pieces(np.arange(count) * self._shift):
            lengths = np.minimum(-((starts - buffer.count) // self._stride), self._size)
            if even := lengths[0] == lengths[-1]:
                rows = (starts[:, None] + np.arange(lengths[0]) * self._stride).reshape(-1)
            else:
                rows = starts.repeat(lengths) + run_positions(np.zeros_like(lengths), lengths) * self._stride
            yield Block([_grouped(column, lengths, even) for column in buffer.take(rows).columns], len(starts))


def _grouped(column: Any, lengths: Array, even: bool) -> Any:
    if isinstance(column, DENSE):
        if even:
            return reshaped(column, (len(lengths), int(lengths[0]), *column.shape[1:]))
        return Ragged(column, splits_of(lengths))
    return Listed([columns.sliced(column, *ends) for ends in itertools.pairwise(splits_of(lengths).tolist())])
