"""Numbering the distinct values of an Arrow array in the order in which they appear."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.kernels.codes import UNKNOWN
from numtensor.kernels.memory import INT64, address_of, allocate, contiguous
from numtensor.kernels.program import POSITIONS, Operand, Program
from numtensor.kernels.word_table import empty_table

_MANY = 1 << 17  # Fewer are left to Arrow, so that no kernel has to load.
_LEAST_HEAD = 1 << 14


def numbered(array: pa.Array) -> tuple[NDArray[Any], pa.Array]:
    """Each value's number, or -1 for a null, and the distinct values. The type is `large_binary` or primitive."""
    if len(array) < _MANY or array.type == pa.bool_():
        encoded = array.dictionary_encode()
        return (encoded.indices.fill_null(-1) if array.null_count else encoded.indices).to_numpy(), encoded.dictionary
    if pa.types.is_integer(array.type) and not array.null_count:
        values = array.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < min(2 * len(values), 2**30) and high < 2**63:  # A table with a place for each needs no hash.
            known, numbers = np.full(high - low + 1, -1, np.int32), allocate(values.shape, INT64)
            firsts = allocate((len(known) + 1,), INT64)
            count = kernels.statistics.number_small_integers(values, low, known, numbers, firsts)
            return numbers, array.take(firsts[:count])
    # All threads can look up what the first values have shown. Only the values that are new to those take one.
    head = array[: max(_LEAST_HEAD, len(array) // 32)]
    numbers = _found(head, table := empty_table(len(head)), learn=True)
    if 2 * table["slots"][-1] > len(head) - head.null_count:
        numbers = _found(array, empty_table(len(array)), learn=True)
        return np.maximum(numbers, -1, out=numbers), array.take(first_positions(numbers))
    distinct, numbers = head.take(first_positions(numbers)), _found(array, table, learn=False)
    if len(unknown := np.flatnonzero(numbers == UNKNOWN)):
        later, further = numbered(array.take(unknown))
        numbers[unknown], distinct = later + len(distinct), pa.concat_arrays([distinct, further])
    return np.maximum(numbers, -1, out=numbers) if array.null_count else numbers, distinct


def first_positions(numbers: NDArray[Any]) -> NDArray[Any]:
    """Where each number from 0 on occurs first."""
    if len(numbers) < _LEAST_HEAD:
        highest = np.maximum.accumulate(numbers)
        return highest.searchsorted(np.arange(highest[-1] + 1 if len(highest) else 0, dtype=highest.dtype))
    out = allocate(numbers.shape, INT64)
    return out[: kernels.statistics.first_positions(contiguous(numbers), out)]


def _found(array: pa.Array, table: dict[str, Any], learn: bool) -> NDArray[Any]:
    """The table points into the array that it learned from."""
    valid, *offsets, data = (buffer.address if buffer else 0 for buffer in array.buffers())
    program, out = Program(), allocate((len(array),), INT64)
    common: dict[str, Any] = {"splits": POSITIONS, "texts": program.buffer(), "lengths": program.buffer()}
    source = {"skipped": array.offset, "valid": valid, "gaps": array.null_count > 0, "data": data}
    if offsets:
        program.add(kernels.input_steps.read_text, INT64, offsets=offsets[0], marker=0, **source, **common)
    else:
        program.add(kernels.input_steps.read_fixed_text, width=array.type.byte_width, **source, **common)
    heads, ids = program.buffer(kernels.vocabulary.HEAD_WORDS), Operand(offset=address_of(out), per_row=8)
    program.add(kernels.vocabulary.find_words, learn=learn, heads=heads, ids=ids, **table, **common)
    program.finish(array.nbytes // len(array) * 8)
    program.run([0], len(array), serial=learn)
    return out
