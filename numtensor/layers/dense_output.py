"""Encoding a batch as one dense float32 matrix."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels, settings
from numtensor.feature_column.base import DenseColumn
from numtensor.feature_column.features import Feature, storage_of
from numtensor.feature_column.lowering import Lowering
from numtensor.kernels import threads
from numtensor.kernels.gpu.array import OPENED
from numtensor.kernels.memory import FLOAT32, STREAMED_BYTES, address_of, allocate
from numtensor.kernels.program import POSITIONS, WIDEST_STAGED_BYTES, Operand
from numtensor.layers.encoder import Encoder, Writer
from numtensor.tensor.frames import unwrap_column
from numtensor.tensor.recording import current
from numtensor.tensor.storage import Array, Sparse, gpu_of, slice_rows
from numtensor.tensor.tensor import Stored

SLAB_ROWS = 1 << 15
_SIDE_BY_SIDE = 16

_ADVICE = "Use layer.sparse(batch), an embedding_column in place of wide indicators, or smaller batches."


def encode_dense(encoder: Encoder, batch: Any) -> Array:
    values, width = encoder.fetch(batch), encoder.width
    if _is_long(values[0]) and not (OPENED and gpu_of(getattr(values[0], "_data", None))):
        values = list(map(_sliceable, encoder.keys, values, strict=True))
        sliceable = all(value.shape and not isinstance(value, Sparse) for value in values)
        on_cpu = not OPENED or not (any(map(gpu_of, values)) or (current.scope and current.scope.gpu))
        if sliceable and on_cpu and any(isinstance(value, _Unconverted) for value in values):
            return _encode_in_slabs(encoder, values, width)
        features = encoder.read([value.array if isinstance(value, _Unconverted) else value for value in values])
    elif (shortcut := encoder.shortcut) and (alike := shortcut.features(values)) is not None:
        out = allocate((alike.rows, width), FLOAT32, "The output", _ADVICE)
        alike.bound[1] = -id(out)
        shortcut.program.run(alike.bound, alike.rows, alike)
        encoder.warn_of_vocabularies(alike)
        return out
    else:
        features = encoder.read(values)
        encoder.expect_more_like(_write, values, features)
    gpu = encoder.place(batch, features) if OPENED else None
    if gpu is not None:
        encoder.shortcut = None  # Trying it would fetch the tables to the CPU.
    out = allocate((features[0].rows, width), FLOAT32, "The output", _ADVICE, gpu)
    encoder.run(_writer_of(out), features, (-id(out) if gpu is None else address_of(out), 0, 0), gpu)
    encoder.warn_of_vocabularies(features)
    return out


def _is_long(value: Any) -> bool:
    try:
        return len(value) >= 2 * SLAB_ROWS
    except TypeError:
        return False


def _writer_of(out: Array) -> Writer:
    streams = type(out) is np.ndarray and out.nbytes >= STREAMED_BYTES and out.strides[0] <= WIDEST_STAGED_BYTES
    return _write_past_the_cache if streams else _write


def _write_past_the_cache(lowering: Lowering, columns: Sequence[DenseColumn]) -> int:
    staged = lowering.program.stage()
    size = _write(lowering, columns, staged)
    out = Operand(1, per_row=size)
    lowering.add(kernels.output_steps.stream_tile, writes=True, staged=staged, stride=size // 4, address=out, out=out)
    return size


def _write(lowering: Lowering, columns: Sequence[DenseColumn], staged: Operand | None = None) -> int:
    stride, offset = sum(column.width for column in columns), 0
    tile = staged or Operand(1, per_row=4 * stride)
    # Clearing the output pays even where all is overwritten: it brings the tile into the cache.
    if staged is None or any(column.counted is not None for column in columns):
        lowering.add(kernels.output_steps.clear, writes=True, out=tile, stride=stride)
    for column, *others in _in_groups(columns) if lowering.gpu is None else zip(columns):
        out = tile._replace(offset=tile.offset + 4 * offset)
        offset += column.width + len(others)
        if others:
            _write_side_by_side(lowering, [column, *others], out, stride)
            continue
        if column.counted is None:
            column.lower_values(lowering, out, stride)
            continue
        ids, steps = lowering.ids(column.counted), kernels.output_steps
        step = steps.write_one_hot if ids.splits == POSITIONS and ids.weights is None else steps.write_counts
        lowering.add(step, writes=True, buckets=column.width, out=out, stride=stride, **ids.operands())
    return 4 * stride


def _in_groups(columns: Sequence[DenseColumn]) -> Iterator[Sequence[DenseColumn]]:
    """Long runs of single numbers in multiples of 8, and each other column alone."""
    for are_single, found in itertools.groupby(columns, lambda column: column.width == 1 and column.counted is None):
        run = list(found)
        grouped = len(run) & ~7 if are_single and len(run) >= _SIDE_BY_SIDE else 0
        yield from (run[start : min(start + _SIDE_BY_SIDE, grouped)] for start in range(0, grouped, _SIDE_BY_SIDE))
        yield from zip(run[grouped:])


def _write_side_by_side(lowering: Lowering, columns: Sequence[DenseColumn], out: Operand, stride: int) -> None:
    """A column that is written by itself touches a cache line for each value, and cannot be vectorised."""
    buffers = lowering.once("side by side", lambda: [lowering.buffer() for _ in range(_SIDE_BY_SIDE)])
    for column, buffer in zip(columns, buffers, strict=False):
        column.lower_values(lowering, buffer, 1)
    operands: dict[str, Any] = {"columns": buffers[0], "capacity": Operand(per_capacity=1), "count": len(columns)}
    lowering.add(kernels.output_steps.interleave, writes=True, out=out, stride=stride, **operands)


class _Unconverted:
    """A long column that steps cannot read in place. Converting it a slab at a time bounds the memory needed."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = (len(array),)


def _sliceable(key: str, value: Any) -> Any:
    array = unwrap_column(value) if not isinstance(value, Stored) else value
    if isinstance(array, np.ndarray) and array.ndim:
        costly = array.dtype.kind not in "biuf" or array.dtype == np.float16 or not array.flags.c_contiguous
    elif isinstance(array, pa.Array | pa.ChunkedArray) and not pa.types.is_dictionary(array.type):
        costly = getattr(array, "num_chunks", 1) > 1 or (array.null_count and pa.types.is_primitive(array.type))
    else:
        costly = isinstance(array, list)
    return _Unconverted(array) if costly else storage_of(key, array)


def _encode_in_slabs(encoder: Encoder, values: list[Any], width: int) -> Array:
    encoder.check_rows([value.shape[0] for value in values])
    rows = values[0].shape[0]
    out = allocate((rows, width), FLOAT32, "The output", _ADVICE)
    size = max(SLAB_ROWS, rows // (32 * settings.get_num_threads()))

    def encode(start: int) -> list[Feature]:
        stop = min(start + size, rows)
        slab = [v.array[start:stop] if isinstance(v, _Unconverted) else slice_rows(v, start, stop) for v in values]
        features = encoder.read(slab)
        encoder.run(_writer_of(out), features, (address_of(out[start:]), 0, 0))
        return features if start == 0 else []

    encoder.warn_of_vocabularies(threads.parallel_map(encode, range(0, rows, size))[0])
    return out
