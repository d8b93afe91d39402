"""Datasets of the rows of Parquet files, by Arrow."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from numtensor.codecs import files
from numtensor.data.blocks import Block, Sizer
from numtensor.data.dataset import Dataset
from numtensor.data.file_sources import FromFiles
from numtensor.data.sources import row_kind
from numtensor.data.table_columns import chosen_names, row_signature
from numtensor.errors import DataLossError, InvalidArgumentError, OpError, prefixed
from numtensor.tensor.convert import exactly_in_rows
from numtensor.tensor.dtypes import BY_NUMPY, DType, as_dtype, string
from numtensor.tensor.from_arrow import from_arrow
from numtensor.tensor.storage import Ragged
from numtensor.tensor.strings import TEXT, TEXT_TYPES

_READ_OPTIONS = {"page_checksum_verification": True, "pre_buffer": False, "buffer_size": 1 << 20}
_MANY_ROWS = 1 << 12
_CODED_BYTES = 4  # For each value. Text that is spelled out takes that for its length alone.


@contextlib.contextmanager
def _reading(path: str, row: int = 0) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OpError):
            raise
        raise DataLossError(f"{path!r} is cut, damaged or not Parquet, from row {row:,} on ({error}).") from None


def _flat(arrays: dict[str, Any]) -> dict[str, Any]:
    """A struct's fields become columns named "struct.field"."""
    flat: dict[str, Any] = {}
    for name, array in arrays.items():
        if isinstance(array, pa.StructArray):
            flat |= _flat({f"{name}.{field.name}": own for field, own in zip(array.type, array.flatten(), strict=True)})
        else:
            flat[name] = array
    return flat


def _no_rows(schema: pa.Schema) -> dict[str, Any]:
    return _flat(
        dict(zip(schema.names, map(functools.cache(lambda kind: pa.nulls(0, kind)), schema.types), strict=True))
    )


def _column(path: str, name: str, array: Any, dtype: DType | None) -> Any:
    try:
        data = from_arrow(array.cast(TEXT) if dtype is string and pa.types.is_primitive(array.type) else array)
        return data if dtype is None else exactly_in_rows(data, dtype)
    except InvalidArgumentError as error:
        raise prefixed(error, f"{path!r}, column {name!r}") from None


class _File(NamedTuple):
    metadata: Any
    schema: pa.Schema
    keys: dict[str, Any]  # The values that its folders give.

    def coded_columns(self) -> list[str]:
        """Text that the file holds as a few words and their codes is read as such, and never spelled out."""
        texts = {field.name for field in self.schema if field.type in TEXT_TYPES}
        if not texts or self.metadata.num_rows < _MANY_ROWS:
            return []
        group = self.metadata.row_group(0)
        return [
            chunk.path_in_schema
            for chunk in map(group.column, range(group.num_columns))
            if chunk.path_in_schema in texts
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size < _CODED_BYTES * chunk.num_values
        ]

    def row_bytes(self) -> float:
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return sum(group.total_byte_size for group in groups) / max(self.metadata.num_rows, 1)


class _Reader:
    def __init__(self, found: dict[str, _File], schema: pa.Schema, names: list[str], dtypes: dict[str, DType]) -> None:
        self._files, self._names = found, names
        wanted = {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}
        self._types = {name: kind for name, kind in zip(schema.names, schema.types, strict=True) if name in wanted}
        empty = _no_rows(schema)
        data = [_column(next(iter(found)), name, empty[name], dtypes.get(name)) for name in names]
        self.kinds = list(map(row_kind, data))
        # Whether a decimal fits in an integer depends on its values, but every block must have one dtype.
        self._dtypes = [BY_NUMPY[own.dtype] for own in data]

    def __call__(self, path: str) -> Iterator[Block]:
        from pyarrow import parquet

        file, row = self._files[path], 0
        coded, present = file.coded_columns(), dict(zip(file.schema.names, file.schema.types, strict=True))
        unlike = {name: kind for name, kind in self._types.items() if present.get(name) != kind and name not in coded}
        with _reading(path):
            source = parquet.ParquetFile(path, metadata=file.metadata, read_dictionary=coded, **_READ_OPTIONS)
        with source:
            size, is_long = Sizer(file.row_bytes(), len(self._names)).size, file.metadata.num_rows >= _MANY_ROWS
            batches = source.iter_batches(size, columns=[n for n in self._types if n in present], use_threads=is_long)
            while True:
                with _reading(path, row):
                    if (batch := next(batches, None)) is None:
                        return
                    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for name, kind in unlike.items():
                        own = arrays[name] if name in present else pa.repeat(pa.scalar(file.keys.get(name)), len(batch))
                        arrays[name] = own.cast(kind)
                row += len(batch)
                yield Block(self._columns(path, _flat(arrays)), len(batch))

    def _columns(self, path: str, arrays: dict[str, Any]) -> list[Any]:
        found = [
            _column(path, name, arrays[name], dtype) for name, dtype in zip(self._names, self._dtypes, strict=True)
        ]
        for name, data, kind in zip(self._names, found, self.kinds, strict=True):
            if kind.shape != () and (
                (data.shape[0] and not kind.admits(row_kind(data))) or isinstance(data, Ragged) != kind.is_row
            ):
                raise InvalidArgumentError(
                    f"{path!r}, column {name!r}: a list of fixed size is missing. Fill it first."
                )
        return found


def _partitioning(folder: str) -> Any:
    """Columns from folders named "key=value". Arrow by itself would read 02134 as a number."""
    from pyarrow import dataset

    values: dict[str, list[str]] = {}
    for _, names, _ in os.walk(folder):
        for key, _, value in (name.partition("=") for name in names if "=" in name and name[0] not in "._"):
            values.setdefault(key, []).extend([value] * (value != "__HIVE_DEFAULT_PARTITION__"))
    whole = {key: all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in own) for key, own in values.items()}
    return dataset.partitioning(
        pa.schema({key: pa.int64() if whole[key] else pa.string() for key in whole}), flavor="hive"
    )


def _files_in(path: str) -> Iterator[tuple[str, _File, pa.Schema]]:
    """Each with the schema of its folders."""
    from pyarrow import parquet

    places: list[tuple[str, dict[str, Any]]] = [(path, {})]
    keys = pa.schema([])
    if os.path.isdir(path):
        from pyarrow import dataset

        with _reading(path):
            source = dataset.dataset(path, format="parquet", partitioning=(partitioning := _partitioning(path)))
        places = sorted(
            (own.path, dataset.get_partition_keys(own.partition_expression)) for own in source.get_fragments()
        )
        keys = partitioning.schema
    for place, values in places:
        with _reading(place), parquet.ParquetFile(place) as file:
            found = _File(file.metadata, file.schema_arrow, values)
        yield place, found, keys


def read_parquet(
    paths: Any,
    columns: Sequence[str] | None = None,
    *,
    label: str | None = None,
    dtypes: Mapping[str, Any] | None = None,
) -> Dataset:
    """A dict for each row of Parquet files, or with a `label` a pair of that dict and the label. Files are streamed.

    `paths` is a file, a folder, a pattern, or a list of them. Folders named like "year=2024" within a folder give
    columns too. A column that some files lack is missing there. `dtypes` converts some columns, if no value changes.
    """
    listed = [own for path in files.matching(paths) for own in _files_in(path)]
    order, found = [path for path, _, _ in listed], {path: file for path, file, _ in listed}
    schemas = [schema for _, file, keys in listed for schema in (file.schema, keys)]
    if not found:
        raise InvalidArgumentError(f"There is no Parquet file in {paths!r}.")
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InvalidArgumentError(f"The files of {paths!r} do not agree: {error}. Read them one by one.") from None
    present = [name for name in _no_rows(schema) if not name.startswith(("__index_level_", "__null_dask"))]
    names, label, wanted = chosen_names(order[0], present, columns, label, dtypes)
    reader = _Reader(found, schema, names, {name: as_dtype(dtype) for name, dtype in wanted.items()})
    node = FromFiles("read_parquet", order, reader, row_signature(names, label, reader.kinds))
    node.count = sum(found[path].metadata.num_rows for path in order)
    return Dataset(node)
