"""Datasets of the rows of Parquet files, by Arrow."""

import contextlib
import functools
import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from numtensor.codecs import files
from numtensor.data.blocks import Block, Sizer
from numtensor.data.dataset import Dataset
from numtensor.data.file_sources import FromFiles
from numtensor.data.sources import row_kind
from numtensor.data.table_columns import chosen_names, row_signature
from numtensor.errors import DataLossError, InvalidArgumentError, NotFoundError, OpError, prefixed
from numtensor.tensor.convert import exactly_in_rows
from numtensor.tensor.dtypes import BY_NUMPY, DType, as_dtype, string
from numtensor.tensor.from_arrow import from_arrow
from numtensor.tensor.storage import Ragged
from numtensor.tensor.strings import TEXT, TEXT_TYPES

_READ_OPTIONS = {"page_checksum_verification": True, "pre_buffer": False, "buffer_size": 1 << 16}
_MANY_ROWS = 1 << 12
_COST_OF_A_COLUMN = 4  # Arrow spends so many times as long on each column of a block as other sources do.
_CODED_BYTES = 4  # For each value. Text that is spelled out takes that for its length alone.


@contextlib.contextmanager
def _reading(path: str, row: int = 0) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OpError):
            raise
        if isinstance(error, FileNotFoundError):
            raise NotFoundError(f"There is no file {path!r}, from the folder {os.getcwd()!r}.") from None
        raise DataLossError(f"{path!r} is cut, damaged or not Parquet, from row {row:,} on ({error}).") from None


def _flat(arrays: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """A struct's fields become columns named "struct.field"."""
    for name, array in arrays:
        if isinstance(array, pa.StructArray):
            yield from _flat(zip([f"{name}.{field.name}" for field in array.type], array.flatten(), strict=True))
        else:
            yield name, array


def _no_rows(schema: pa.Schema) -> list[tuple[str, Any]]:
    empty = functools.cache(functools.partial(pa.nulls, 0))
    return list(_flat(zip(schema.names, map(empty, schema.types), strict=True)))


def _column(path: str, name: str, array: Any, dtype: DType | None) -> Any:
    try:
        data = from_arrow(array.cast(TEXT) if dtype is string and pa.types.is_primitive(array.type) else array)
        return data if dtype is None else exactly_in_rows(data, dtype)
    except InvalidArgumentError as error:
        raise prefixed(error, f"{path!r}, column {name!r}") from None


def _converted(path: str, name: str, array: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return array.cast(kind)
    except pa.ArrowException as error:
        raise InvalidArgumentError(
            f"{path!r}, column {name!r} does not fit the {kind} of the other files: {error}. Read them one by one."
        ) from None


def _coded_columns(metadata: Any, schema: pa.Schema) -> list[str]:
    """Text that the file holds as a few words and their codes is read as such, and never spelled out."""
    texts = {field.name for field in schema if field.type in TEXT_TYPES} if metadata.num_rows >= _MANY_ROWS else ()
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns)) if texts else ()
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in texts
        and chunk.has_dictionary_page
        and chunk.total_uncompressed_size < _CODED_BYTES * chunk.num_values
    ]


def _spelled_out(value: Any, rows: slice) -> pa.Array:
    if isinstance(value, range):
        return pa.arange((own := value[rows]).start, own.stop, own.step)
    return pa.repeat(pa.scalar(value), rows.stop - rows.start)


def _named_ranges(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas keeps an index of evenly spaced integers, such as consecutive ids, only in the metadata."""
    if b'"range", "name": "' not in (schema.metadata or {}).get(b"pandas", b""):
        return {}
    indexes = [own for own in schema.pandas_metadata["index_columns"] if isinstance(own, dict)]
    found = {own["name"]: range(own["start"], own["stop"], own["step"]) for own in indexes}
    return {name: own for name, own in found.items() if name and name not in schema.names and len(own) == rows}


class _File(NamedTuple):
    rows: int
    schema: pa.Schema
    keys: dict[str, Any]  # The values that its folders give, and pandas's ranges. They go before its own columns.

    def batches(self, path: str, names: list[str]) -> Generator[pa.RecordBatch]:
        """Each row group is read by itself, so that a damaged one takes no earlier rows with it."""
        from pyarrow import parquet

        with pa.OSFile(path) as stream:
            metadata = (source := parquet.ParquetFile(stream, **_READ_OPTIONS)).metadata
            if metadata.num_rows != self.rows or source.schema_arrow != self.schema:
                raise InvalidArgumentError(f"{path!r} has other rows or columns than before. Call read_parquet again.")
            if coded := _coded_columns(metadata, self.schema):
                source = parquet.ParquetFile(stream, metadata=metadata, read_dictionary=coded, **_READ_OPTIONS)
            for number, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
                size = Sizer(group.total_byte_size / max(group.num_rows, 1), _COST_OF_A_COLUMN * len(names)).size
                yield from source.iter_batches(size, [number], names, use_threads=group.num_rows >= _MANY_ROWS)


class _Reader:
    def __init__(self, found: dict[str, _File], schema: pa.Schema, names: list[str], dtypes: dict[str, DType]) -> None:
        self._files, self._names = found, names
        wanted = {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}
        self._types = {name: kind for name, kind in zip(schema.names, schema.types, strict=True) if name in wanted}
        empty = dict(_no_rows(schema))
        data = [_column(next(iter(found)), name, empty[name], dtypes.get(name)) for name in names]
        self.kinds = list(map(row_kind, data))
        # Whether a decimal fits in an integer depends on its values, but every block must have one dtype.
        self._dtypes = [BY_NUMPY[own.dtype] for own in data]

    def __call__(self, path: str) -> Iterator[Block]:
        file, row = self._files[path], 0
        stored = {
            name: kind
            for name, kind in zip(file.schema.names, file.schema.types, strict=True)
            if name in self._types and name not in file.keys
        }
        # Any form of text will do, and a cast would spell coded words out.
        unlike = {
            name: kind
            for name, kind in self._types.items()
            if (own := stored.get(name)) != kind and not {own, kind} <= TEXT_TYPES
        }
        with contextlib.closing(file.batches(path, list(stored))) as batches:
            while True:
                with _reading(path, row):
                    if (batch := next(batches, None)) is None:
                        return
                arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                rows, row = slice(row, row + len(batch)), row + len(batch)
                for name, kind in unlike.items():
                    array = arrays[name] if name in stored else _spelled_out(file.keys.get(name), rows)
                    arrays[name] = _converted(path, name, array, kind)
                yield Block(self._columns(path, dict(_flat(arrays.items()))), len(batch))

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
            values.setdefault(unquote(key), []).extend([value] * (value != "__HIVE_DEFAULT_PARTITION__"))
    whole = {key: all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in own) for key, own in values.items()}
    return dataset.partitioning(
        pa.schema({key: pa.int64() if whole[key] else pa.string() for key in whole}), flavor="hive"
    )


def _files_in(path: str) -> Iterator[tuple[str, _File, pa.Schema]]:
    """Each with the schema of its folders' columns, apart from those whose type the file itself tells."""
    from pyarrow import parquet

    places: list[tuple[str, dict[str, Any]]] = [(path, {})]
    keys = pa.schema([])
    if os.path.isdir(path):
        from pyarrow import dataset

        with _reading(path):
            keys = (partitioning := _partitioning(path)).schema
            source = dataset.dataset(path, keys, "parquet", partitioning=partitioning)
        places = sorted(
            (own.path, dataset.get_partition_keys(own.partition_expression)) for own in source.get_fragments()
        )
    for place, values in places:
        with _reading(place), parquet.ParquetFile(place) as file:
            ranges = _named_ranges(schema := file.schema_arrow, rows := file.metadata.num_rows)
        further = [*keys, *(pa.field(name, pa.int64()) for name in ranges if name not in values)]
        yield (
            place,
            _File(rows, schema, ranges | values),
            pa.schema([key for key in further if key.name not in schema.names]),
        )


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
    present = [name for name, _ in _no_rows(schema) if not name.startswith(("__index_level_", "__null_dask"))]
    names, label, wanted = chosen_names(order[0], present, columns, label, dtypes)
    reader = _Reader(found, schema, names, {name: as_dtype(dtype) for name, dtype in wanted.items()})
    node = FromFiles("read_parquet", order, reader, row_signature(names, label, reader.kinds))
    node.count = sum(found[path].rows for path in order)
    return Dataset(node)
