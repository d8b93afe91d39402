"""Preparing a numeric column's input: rows of the right width, gaps filled, and the `normalizer_fn` applied."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import DerivedInput
from numtensor.feature_column.features import RAGGED, SPARSE, Feature, fetch, storage_of
from numtensor.feature_column.lowering import Source
from numtensor.kernels.gpu.array import ARRAYS
from numtensor.tensor import dtypes
from numtensor.tensor.convert import exactly
from numtensor.tensor.placement import moved, working_on
from numtensor.tensor.storage import (
    Dense,
    Masked,
    Ragged,
    concatenated,
    gpu_of,
    map_arrays,
    missing_mask,
    read_only,
    reshaped,
    take_rows,
    to_array,
    with_gaps,
)
from numtensor.tensor.strings import Strings
from numtensor.tensor.tensor import Tensor

_NUMBERS: Any = (*ARRAYS, Masked)
_DENSE: Any = (*_NUMBERS, Strings)


@dataclass(frozen=True)
class NumericInput:
    key: str
    shape: tuple[int, ...]
    defaults: tuple[float, ...] | None
    normalizer: Callable[[Any], Any] | None = field(hash=False)
    origin: DerivedInput | None

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,) if self.origin is None else self.origin.keys

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def derive(self, batch: Any) -> Any:
        data: Any = storage_of(self.key, fetch(batch, self.key) if self.origin is None else self.origin.derive(batch))
        if isinstance(data, Ragged):
            rows = _even_rows(self.key, data, self.width)
            data = reshaped(rows, (rows.shape[0], *self.shape))
        if isinstance(data, _DENSE) and data.shape[1:] == () != data.shape:
            data = reshaped(data, (*data.shape, 1))
        misshapen = isinstance(data, _NUMBERS) and math.prod(data.shape[1:]) != self.width
        if data.shape and (misshapen or isinstance(data, Strings)) and missing_mask(data).all():
            data = np.full((data.shape[0], *self.shape), np.nan)
        if self.normalizer is None or not isinstance(data, _NUMBERS) or not data.shape:
            return data
        if math.prod(data.shape[1:]) == self.width:
            data = reshaped(data, (data.shape[0], *self.shape))
        with working_on(gpu_of(data)):
            result = self._normalized(data := self._filled(data), self.normalizer)
            return self._with_results_of_nan(data, result) if type(data) is Masked and data.dtype != bool else result

    def _with_results_of_nan(self, data: Masked, result: Any) -> Any:
        """pandas reads a gap among integers as NaN, and a served row must give what the frame's row gave."""
        if not isinstance(result, _NUMBERS) or not (gaps := missing_mask(result)).any():
            return result
        try:
            of_nan = self._normalized(exactly(data, dtypes.float64), self.normalizer)  # type: ignore[arg-type]
        except InvalidArgumentError:  # It is a function for integers.
            return result
        if of_nan.shape != result.shape or missing_mask(of_nan)[gaps].all():
            return result
        return np.where(gaps, *(to_array(exactly(own, dtypes.float64)) for own in (of_nan, result)))

    def _filled(self, data: Any) -> Dense:
        if self.defaults is None or np.prod(data.shape[1:]) != self.width or not (gaps := missing_mask(data)).any():
            return data
        defaults = np.array(self.defaults).reshape(data.shape[1:])
        try:
            fill = exactly(defaults, dtypes.as_dtype(data.dtype))
        except DTypeError:
            fill = None
        if not isinstance(fill, np.ndarray):
            data, fill = exactly(data, dtypes.float64), defaults
        return np.where(gaps, fill, data.values if isinstance(data, Masked) else data)

    def _normalized(self, data: Any, normalizer: Callable[[Any], Any]) -> Any:
        """Try the column's own dtype, then the floats that the function may have been written for."""
        failure: Exception | None = None
        own = dtypes.as_dtype(data.dtype)
        # Everyday arithmetic, such as subtracting a mean, would wrap around in a narrow or unsigned integer.
        wraps = (
            own.is_integer
            and (own.size < 4 or own.is_unsigned)
            and (own is not dtypes.uint64 or (getattr(data, "values", data) < 2**63).all())
        )
        for dtype in dict.fromkeys([dtypes.int64 if wraps else own, own, dtypes.float64, dtypes.float32]):
            try:
                result = normalizer(Tensor(map_arrays(exactly(data, dtype), read_only)))
            except Exception as error:
                error.add_note(f"Raised by the normalizer_fn of column {self.key!r}, given {dtype.name} values.")
                if not isinstance(error, DTypeError):
                    raise
                failure = failure or error
                continue
            stored = storage_of(self.key, result)
            if stored.shape[:1] != data.shape[:1]:
                raise InvalidArgumentError(
                    f"The normalizer_fn of column {self.key!r} must return one row for each of its {data.shape[0]} "
                    f"rows; it returned shape {stored.shape}."
                )
            return stored
        assert failure is not None
        raise failure

    @staticmethod
    def checked(source: Source, width: int) -> Source:
        """`source`, if it has `width` numbers in each row."""
        if source.layout.is_text:
            raise source.wrong_kind(
                "but a numeric column needs numbers. Convert it with pd.to_numeric(column, errors='coerce'), which "
                "makes gaps of words, or use a categorical column.",
                _first_word(source.feature),
            )
        if source.layout.row == RAGGED:
            values, splits = source.feature.values, source.feature.splits
            assert splits is not None
            raise source.unfit("has lists.", Feature(source.key, _even_rows(source.key, Ragged(values, splits), width)))
        if source.width == 0:
            raise source.unfit("has empty lists.", Feature(source.key, np.full((source.feature.rows, width), np.nan)))
        if source.width != width and source.feature.rows:
            row = source.layout.row
            found = "a SparseTensor" if row == SPARSE else f"rows of shape {row}"
            raise InvalidArgumentError(
                f"Column {source.key!r} has {found}, but its numeric_column takes {width} dense value(s) in each row. "
                "Give the column the shape of its rows."
            )
        return source


def _even_rows(key: str, data: Ragged, width: int) -> Dense:
    """Lists as a matrix. An empty or missing list is a row of gaps."""
    flat, ends = data.flat, data.splits
    if isinstance(data.values, Ragged):
        inner = data.values
        while isinstance(inner, Ragged):
            ends, inner = inner.splits[ends], inner.values  # type: ignore[assignment]
    counts = np.diff(ends) * int(np.prod(flat.shape[1:]))
    if (wrong := np.flatnonzero((counts != width) & (counts != 0))).size:
        raise InvalidArgumentError(
            f"Column {key!r} has {counts[wrong[0]]} values in row {wrong[0]}, but its numeric_column takes {width}. "
            "Pad or cut the lists, or give the column their shape."
        )
    given = reshaped(flat, (int(np.count_nonzero(counts)), width))
    if counts.all():
        return given
    filler: Any = (
        Strings(given.words, np.full((1, width), -1))
        if isinstance(given, Strings)
        else with_gaps(np.zeros((1, width), given.dtype), np.zeros((1, width), bool))
    )
    rows: Any = take_rows(concatenated([moved(filler, gpu_of(given)), given]), np.cumsum(counts > 0) * (counts > 0))
    return rows


def _first_word(feature: Feature) -> str | None:
    """The value that made a reader take a column of numbers for text."""
    assert isinstance(feature.values, Strings)
    for value in moved(feature.values, None).to_arrow().drop_null().unique():
        try:
            float(value.as_py())
        except ValueError:
            return value.as_py().decode(errors="backslashreplace")
    return None
