"""One input of a layer, read from a batch and checked, in the form that kernel steps address."""

import difflib
import math
import reprlib
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError, prefixed
from numtensor.kernels.gpu.array import ARRAYS, OPENED, DeviceArray
from numtensor.kernels.memory import address_of, contiguous
from numtensor.tensor.convert import borrowed_storage
from numtensor.tensor.dtypes import BY_NUMPY
from numtensor.tensor.frames import column_names, column_of, columns_of
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    Ragged,
    Sparse,
    gpu_of,
    missing_mask,
    printable,
    reshaped,
    slice_rows,
)
from numtensor.tensor.strings import BINARY, Strings, Words
from numtensor.tensor.tensor import Tensor

RAGGED, SPARSE = "ragged", "sparse"

_NUMBERS = frozenset(dtype for dtype in BY_NUMPY if dtype.kind != "O")
_WITH_SPLITS = (Ragged, Sparse)
_TWO_OFFSETS = struct.Struct("qq")
_BYTES_HEADER = bytes.__basicsize__ - 1
_VIEWS = {pa.string_view().id, pa.binary_view().id}
_SHORT_OFFSETS = {pa.string().id, pa.binary().id}
_INT32, _INT64, _FLOAT16 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float16)


class Layout(NamedTuple):
    """All that the choice of steps depends on. Batches of equal layouts share a program."""

    form: str  # "numbers", or for text "offsets", "views" or "codes".
    dtype: np.dtype[Any]  # Of the numbers, offsets or codes.
    gaps: bool
    row: tuple[int, ...] | str  # The shape of a row, RAGGED or SPARSE.

    @property
    def is_text(self) -> bool:
        return self.form != "numbers"


# The words that each form binds, in order. Ragged and sparse inputs add "splits".
BOUND_WORDS = {
    "numbers": ("values", "valid"),
    "codes": ("values",),
    "offsets": ("values", "valid", "skipped", "data"),
    "views": ("values", "valid", "skipped", "buffers"),
}


class Feature:
    """The values of one input, with the addresses (`words`) that stay valid while this object lives."""

    __slots__ = ("_memory", "_splits", "key", "layout", "rows", "splits", "values", "words")
    _memory: Any
    values: Dense
    splits: Array | None
    layout: tuple[Any, ...]  # A Layout, but a plain tuple is much quicker to make.
    words: tuple[int, ...]

    def __init__(self, key: str, value: Any) -> None:
        self.key = key
        self.splits = None
        if type(value) is Tensor:
            data = value._data
        elif type(value) is np.ndarray and value.dtype in _NUMBERS:
            data = value
        elif type(value) is list and len(value) == 1 and type(value[0]) is str and value[0].isascii():
            self._bind_one_word(value[0].encode())
            return
        else:
            data = storage_of(key, value)
        shape = data.shape
        if not shape:
            raise InvalidArgumentError(
                f"Column {key!r} is the single value {reprlib.repr(printable(data).item())}, not a column of rows. "
                "For one row, put each value in a list, or use frame.iloc[[i]]."
            )
        self.rows = shape[0]
        row = shape[1:]
        # The commonest cases come first: small batches spend most of their time here.
        if type(data) is np.ndarray:
            if (dtype := data.dtype).char != "e" and data.flags.c_contiguous:
                self.values, self.layout, self.words = data, ("numbers", dtype, False, row), (-id(data), 0)
                return
        elif type(data) is Strings and type(codes := data.codes) is np.ndarray and codes.flags.c_contiguous:
            self.values, self.layout, self.words = data, ("codes", codes.dtype, False, row), (-id(codes),)
            return
        elif OPENED and self._bind_on_gpu(data, row):
            return
        if isinstance(data, _WITH_SPLITS):
            data, row = self._take_rows_apart(data)
        self.values = data
        if isinstance(data, ARRAYS):
            self._bind_numbers(data, None, row)
        elif isinstance(data, Masked):
            self._bind_numbers(data.values, data.valid, row)
        elif data.codes is not None:
            codes = self._memory = contiguous(data.codes)
            self.layout, self.words = ("codes", codes.dtype, False, row), (address_of(codes),)
        else:
            self._bind_text(data.words.array, row)
        if self.splits is not None:
            self._splits = moved(self.splits, gpu_of(data))
            self.words += (address_of(self._splits),)

    def _bind_on_gpu(self, data: Any, row: tuple[int, ...]) -> bool:
        """Tell whether these are numbers or codes on a GPU that steps can read as they are."""
        array: Any = data.codes if type(data) is Strings else data
        if type(array) is not DeviceArray or not array.packed or array.dtype.char == "e":
            return False
        form, self.words = ("numbers", (array.address, 0)) if array is data else ("codes", (array.address,))
        self.values, self.layout = data, (form, array.dtype, False, row)
        return True

    def _bind_one_word(self, word: bytes) -> None:
        """A served row's text, as two offsets and the bytes. Making an Arrow array would take most of the call."""
        memory = self._memory = _TWO_OFFSETS.pack(0, len(word)) + word
        start = id(memory) + _BYTES_HEADER
        self.rows, self.layout, self.words = 1, ("offsets", _INT64, False, ()), (start, 0, 0, start + _TWO_OFFSETS.size)

    def __getattr__(self, name: str) -> Any:
        if name != "values":
            raise AttributeError(name)
        return storage_of(self.key, [self._memory[_TWO_OFFSETS.size :]])  # Only `_bind_one_word` leaves them out.

    def _take_rows_apart(self, data: Ragged | Sparse) -> tuple[Dense, str]:
        if isinstance(data, Sparse):
            self.check_one_list_a_row(data.shape[1:])
            ordered, self.splits = data.by_row()
            return ordered.values, SPARSE
        if isinstance(data.values, Ragged) or math.prod(data.values.shape[1:]) != 1:
            self.check_one_list_a_row(data.shape[1:])
        self.splits = np.ascontiguousarray(data.splits)
        return data.flat, RAGGED

    def check_one_list_a_row(self, row: tuple[Any, ...]) -> None:
        if any(size != 1 for size in row[:-1]):
            raise InvalidArgumentError(f"Column {self.key!r} has rows of shape {row}. Flatten each row into one list.")

    def _bind_numbers(self, values: Array, valid: Array | None, row: Any) -> None:
        dtype = values.dtype
        values = contiguous(values.astype(np.float32) if dtype == _FLOAT16 else values)  # Numba has no float16.
        valid = None if valid is None else contiguous(valid)
        self._memory = values, valid
        self.layout = ("numbers", dtype, valid is not None, row)
        self.words = (address_of(values), 0 if valid is None else address_of(valid))

    def _bind_text(self, array: pa.Array, row: Any) -> None:
        valid, index, *data = array.buffers()
        gaps, kind = array.null_count > 0, array.type.id
        common = (index.address if index else 0, valid.address if gaps else 0, array.offset)
        if kind in _VIEWS:
            buffers = self._memory = np.array([buffer.address if buffer else 0 for buffer in data] or [0], np.int64)
            self.layout, self.words = ("views", _INT32, gaps, row), (*common, address_of(buffers))
        else:
            self.layout = ("offsets", _INT32 if kind in _SHORT_OFFSETS else _INT64, gaps, row)
            self.words = (*common, data[0].address if data[0] else 0)

    @property
    def all_missing(self) -> bool:
        return bool(missing_mask(self.values).all())

    def value_at(self, position: int) -> Any:
        """The value at a flat position, as Python shows it."""
        flat = reshaped(self.values, (math.prod(self.values.shape),))
        value = printable(slice_rows(flat, position, position + 1)).item()  # type: ignore[arg-type]
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

    def example(self) -> Any:
        """The first value that is neither missing nor a missing marker, if there is one."""
        values = printable(self.values).reshape(-1)
        present = ~printable(missing_mask(self.values)).reshape(-1)
        marked = values == (b"" if isinstance(self.values, Strings) else -1)
        return self.value_at(int(np.argmax(present.astype(int) + (present & ~marked))))

    def as_missing(self, text: bool) -> Feature:
        """Gaps of the other kind, text or numbers, in the same rows."""
        shape = self.values.shape
        gaps = Strings(Words(pa.nulls(math.prod(shape), BINARY)), None, shape) if text else None
        return self._with_values(moved(np.full(shape, np.nan) if gaps is None else gaps, gpu_of(self.values)))

    def on(self, gpu: Any) -> Feature:
        return self if gpu_of(self.values) is gpu else self._with_values(moved(self.values, gpu))

    @staticmethod
    def of_words(key: str, words: Words, gpu: Any) -> Feature:
        """A dictionary as a column. On a GPU a null word counts as empty, since no code points at it there."""
        feature = Feature(key, Strings(words))
        if gpu is not None:
            data, offsets = words.buffers_on(gpu)
            feature.layout, feature.words = ("offsets", _INT64, False, ()), (offsets.address, 0, 0, data.address)
        return feature

    def _with_values(self, values: Dense) -> Feature:
        if self.splits is None:
            return Feature(self.key, values)
        feature = Feature(self.key, Ragged(values, self.splits))
        feature.layout = (*feature.layout[:-1], self.layout[-1])
        return feature


def storage_of(key: str, value: Any) -> Any:
    """`value` as storage, with the column's name in any error."""
    try:
        return borrowed_storage(value)
    except InvalidArgumentError as error:
        raise prefixed(error, f"Column {key!r}") from None


def fetch(batch: Any, key: str) -> Any:
    """The batch's column of that name."""
    try:
        value = column_of(batch, key)
    except Exception:
        names = list(batch) if isinstance(batch, Mapping) else column_names(batch)
        if names is None:
            raise not_a_table(batch) from None
        if key not in names:
            raise InvalidArgumentError(_absent_column_message(key, names)) from None
        columns_of(batch, [name for name in names if name == key])
        raise
    if (
        hasattr(type(value), "columns")
        and (names := column_names(value)) is not None
        and column_names(batch) is not None
    ):
        columns_of(batch, names)
    return value


def not_a_table(value: Any) -> DTypeError:
    if hasattr(value, "collect"):
        advice = "Call its collect() first."
    elif hasattr(value, "npartitions"):
        advice = "Of a Dask frame, pass a part, such as frame.head(100_000), or use nt.interop.dask."
    elif isinstance(value, tuple) or hasattr(value, "element_spec"):
        advice = "From a dataset of (features, labels), pass only the features."
    else:
        advice = "Convert it, as with pd.DataFrame(records) or pd.DataFrame(matrix, columns=names)."
    return DTypeError(
        f"Expected a dict of columns, a pandas or Polars DataFrame or an Arrow table; got a {type(value).__name__}. "
        + advice
    )


def _absent_column_message(key: str, names: list[Any]) -> str:
    by_spelling = {str(name).strip().lower(): name for name in names}
    close = difflib.get_close_matches(key.strip().lower(), by_spelling, 1)
    advice = f"Did you mean {by_spelling[close[0]]!r}?" if close else "Add it, or correct the feature column's key."
    shown = ", ".join(repr(name) for name in names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Column {key!r} is not in the input, which has {shown or 'no columns'}. {advice}"
