"""How strings are stored: an Arrow array of words, and optionally a code for each element."""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.kernels import spans, threads
from numtensor.kernels.memory import INT64, allocate, contiguous
from numtensor.tensor.numbering import numbered

TEXT_TYPES = {pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()}

_SAMPLE_SIZE = _MANY_TAKEN = 1 << 16
_LONG_PART = 1 << 14
BINARY, TEXT = pa.large_binary(), pa.large_string()


class Words:
    """A flat array of text. Tensors share one, and layers remember ids for it by identity.

    It comes from Arrow or from a kernel, and the other's form of the same memory is made when it is asked for.
    """

    origins: Sequence[bytes | None] | None = None  # The files that the words were read from, for error messages.

    def __init__(self, array: pa.Array) -> None:
        self.array, self.count = array, len(array)

    @staticmethod
    def of(data: NDArray[Any], offsets: NDArray[Any], valid: NDArray[Any] | None = None) -> Words:
        """From `buffers` and `valid`."""
        words = object.__new__(Words)
        words.buffers, words.valid, words.count = (data, offsets), valid, len(offsets) - 1
        return words

    @staticmethod
    def one(word: bytes) -> Words:
        return Words.of(np.frombuffer(word, np.uint8), np.array([0, len(word)], INT64))

    @functools.cached_property
    def array(self) -> pa.Array:
        return text_from(*self.buffers, self.valid)

    @functools.cached_property
    def valid(self) -> NDArray[np.bool_] | None:
        """Which words are not missing, if any may be."""
        return bits_of(self.array, 0) if self.array.null_count else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Words, (self.array,)

    @functools.cached_property
    def binary(self) -> pa.Array:
        """The words in the one type that every Arrow function takes."""
        kind = self.array.type.id
        return self.array if kind == BINARY.id else (self.array.view if kind == TEXT.id else self.array.cast)(BINARY)

    @functools.cached_property
    def buffers(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The bytes, and offsets that span them exactly. A missing word is empty."""
        return bytes_of(self.binary)

    def buffers_on(self, gpu: Any, aside: bool = False) -> tuple[Any, Any]:
        """A copy of the bytes and offsets on a GPU, which is made once."""
        mirrors = vars(self).setdefault("mirrors", {})
        if gpu not in mirrors:
            later: Any = [] if aside else None
            copies = gpu.upload(self.buffers[0], later), gpu.upload(self.buffers[1], later)
            if later:
                gpu.copy_aside(later)
            mirrors.setdefault(gpu, copies)
        return mirrors[gpu]

    @functools.cached_property
    def mean_bytes(self) -> float:
        return self.array.nbytes / max(self.count, 1)

    @functools.cached_property
    def objects(self) -> NDArray[Any]:
        """The words as `bytes`, then the `None` that code -1 selects."""
        return np.append(self.binary.to_numpy(zero_copy_only=False), np.array([None]))


class Strings:
    """Element `i` is `words[codes.flat[i]]`, or `words[i]` without codes. Code -1 and null words are missing."""

    __slots__ = ("__weakref__", "codes", "shape", "words")
    dtype = np.dtype(object)

    def __init__(self, words: Words, codes: NDArray[Any] | None = None, shape: tuple[int, ...] | None = None) -> None:
        self.words = words
        self.codes = codes
        self.shape = codes.shape if codes is not None else (words.count,) if shape is None else shape

    def positions(self) -> NDArray[Any]:
        """The codes, which moving the elements around needs."""
        return np.arange(self.words.count).reshape(self.shape) if self.codes is None else self.codes

    def to_arrow(self) -> pa.Array:
        """The elements as a flat `large_binary` array."""
        if self.codes is None:
            return self.words.binary
        codes = np.asarray(self.codes).reshape(-1)
        if len(codes) < max(_MANY_TAKEN, self.words.count):  # So that no kernel has to load.
            return self.words.binary.take(pa.array(codes, mask=codes < 0))
        return self.spelled_out().array

    def spelled_out(self) -> Words:
        """A word for each element."""
        if self.codes is None:
            return self.words
        codes = contiguous(np.asarray(self.codes)).reshape(-1)
        (data, offsets), valid = self.words.buffers, codes >= 0
        if self.words.valid is not None:
            valid &= self.words.valid[codes]
        text = spans.copied(data, len(codes), lambda a, b, *found: kernels.text.find_taken(offsets, codes[a:b], *found))
        return Words.of(*text, valid if np.count_nonzero(valid) < len(valid) else None)

    def to_objects(self) -> NDArray[Any]:
        """A new array of `bytes`, with `None` for missing."""
        if self.codes is not None and self.words.count <= max(self.codes.size, _SAMPLE_SIZE):
            return self.words.objects.take(self.codes.reshape(-1)).reshape(self.shape)
        return self.to_arrow().to_numpy(zero_copy_only=False).reshape(self.shape)

    def coded(self) -> Strings:
        """The same strings with codes, and each word only once if words repeat enough to make that pay."""
        if self.codes is not None:
            return self
        array = self.words.binary
        sample = array[: max(_SAMPLE_SIZE, len(array) // 16)]
        if len(sample) < len(array) and len(numbered(sample)[1]) > 0.9 * len(sample):
            return Strings(self.words, self.positions())
        codes, distinct = numbered(array)
        return Strings(Words(distinct), codes.astype(np.min_scalar_type(-1 - len(distinct))).reshape(self.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        # A batch refers to all the words of its dataset, which should not travel with it.
        if self.codes is not None and (self.words.count < self.codes.size or hasattr(self.codes, "gpu")):
            return _restore, (self.words.binary, self.codes, None)
        return _restore, (pa.concat_arrays([self.to_arrow()]), None, self.shape)


def _without_unused_words(part: Strings) -> Strings:
    if (gpu := getattr(part.codes, "gpu", None)) is None:
        return Strings(Words(part.to_arrow()), None, part.shape)
    codes = gpu.download(part.codes)
    used = np.unique(codes[codes >= 0])
    return Strings(Words(part.words.binary.take(used)), gpu.upload(np.where(codes < 0, -1, used.searchsorted(codes))))


def common_words(parts: Sequence[Strings]) -> tuple[Words, list[NDArray[Any]]]:
    """One array of words for all the parts, and each part's codes into it."""
    if all(part.words is parts[0].words for part in parts):
        return parts[0].words, [part.positions() for part in parts]
    used: collections.Counter[Words] = collections.Counter()
    for part in parts:
        used[part.words] += math.prod(part.shape)
    starts: dict[Words, int] = {}
    arrays, codes, count = [], [], 0
    for part in parts:
        if part.words.count > used[part.words]:
            part = _without_unused_words(part)
        if part.words not in starts:
            starts[part.words] = count
            arrays.append(part.words.binary)
            count += len(arrays[-1])
        own = part.positions().astype(np.int64, copy=False)
        codes.append(np.where(own < 0, -1, own + starts[part.words]))
    return Words(pa.concat_arrays(arrays)), codes


def joined_text(arrays: list[pa.Array]) -> pa.Array:
    """`pa.concat_arrays` of `large_binary` arrays, on all threads if they are long."""
    if len(arrays[0]) < _LONG_PART or sum(map(len, arrays)) < _LONG_PART * len(arrays):
        return pa.concat_arrays(arrays)
    parts = threads.parallel_map(bytes_of, arrays)
    rows, sizes = np.cumsum([(0, 0), *((len(ends) - 1, len(text)) for text, ends in parts)], 0).T.tolist()
    data, offsets = allocate((sizes[-1],), np.dtype(np.uint8)), allocate((rows[-1] + 1,), INT64)
    offsets[0] = 0

    def copy(at: int) -> None:
        data[sizes[at] : sizes[at + 1]] = parts[at][0]
        np.add(parts[at][1][1:], sizes[at], out=offsets[rows[at] + 1 : rows[at + 1] + 1])

    threads.parallel_map(copy, range(len(parts)))
    has_gaps = any(array.null_count for array in arrays)
    return text_from(data, offsets, np.concatenate(list(map(valid_of, arrays))) if has_gaps else None)


def text_from(data: NDArray[Any] | bytes, offsets: NDArray[Any], valid: NDArray[Any] | None = None) -> pa.Array:
    """The Arrow array whose string `i` is `data[offsets[i] : offsets[i + 1]]`, without a copy."""
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(BINARY, len(offsets) - 1, [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)])


def bits_of(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    """One of the array's bitmaps, unpacked many times sooner than by Arrow."""
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def valid_of(array: pa.Array) -> NDArray[np.bool_]:
    return bits_of(array, 0) if array.null_count else np.ones(len(array), bool)


def bytes_of(array: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    """The bytes of a `large_binary` or `large_string` array, and offsets into them from 0. A gap is empty."""
    if not len(array):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, ends, data = array.buffers()
    offsets = np.frombuffer(ends, np.int64, len(array) + 1, 8 * array.offset)
    if array.null_count and ((offsets[1:] != offsets[:-1]) & ~valid_of(array)).any():
        return bytes_of(array.view(BINARY).fill_null(b""))
    first = int(offsets[0])
    return np.frombuffer(data or b"", np.uint8)[first : offsets[-1]], offsets - first if first else offsets


def _restore(array: pa.Array, codes: NDArray[Any] | None, shape: tuple[int, ...] | None) -> Strings:
    return Strings(Words(array), codes, shape)
