"""Datasets of the rows of Parquet files, by Arrow."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from numtensor.codecs import files
from numtensor.data.blocks import Block, Sizer
from numtensor.data.dataset import Dataset
from numtensor.data.file_sources import FromFiles
from numtensor.data.sources import row_kind
from numtensor.data.table_columns import chosen_names, row_signature
from numtensor.errors import DataLossError, InvalidArgumentError, OpError, prefixed
from numtensor.tensor.convert import exactly_in_rows
from numtensor.tensor.dtypes import DType, as_dtype, string
from numtensor.tensor.from_arrow import from_arrow
from numtensor.tensor.storage import Ragged
from numtensor.tensor.strings import TEXT, TEXT_TYPES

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


def _flat(table: pa.Table | pa.RecordBatch) -> Any:
    """A struct's fields become columns named "struct.field"."""
    return _flat(pa.table(table).flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def _no_rows(schema: pa.Schema) -> Any:
    return _flat(pa.Table.from_batches([], schema))


def _column(path: str, name: str, array: Any, dtype: DType | None) -> Any:
    try:
        data = from_arrow(array.cast(TEXT) if dtype is string and pa.types.is_primitive(array.type) else array)
        return data if dtype is None else exactly_in_rows(data, dtype)
    except InvalidArgumentError as error:
        raise prefixed(error, f"{path!r}, column {name!r}") from None


def _keeping_codes(fragment: Any, schema: pa.Schema) -> tuple[Any, pa.Schema]:
    """Text that the file holds as a few words and their codes is read as such, and never spelled out."""
    from pyarrow import dataset

    group = fragment.metadata.row_group(0) if fragment.metadata.num_rows >= _MANY_ROWS else None
    texts = {field.name: field.type for field in fragment.physical_schema if field.type in TEXT_TYPES}
    chunks = map(group.column, range(group.num_columns)) if group is not None and texts else ()
    coded = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in texts
        and chunk.has_dictionary_page
        and chunk.total_uncompressed_size < _CODED_BYTES * chunk.num_values
    ]
    if not coded:
        return fragment, schema
    kind = dataset.ParquetFileFormat(
        dataset.ParquetReadOptions(dictionary_columns=coded), fragment.format.default_fragment_scan_options
    )
    fragment = kind.make_fragment(fragment.path, fragment.filesystem, fragment.partition_expression)
    return fragment, pa.schema(fragment.physical_schema.field(own.name) if own.name in coded else own for own in schema)


class _Reader:
    def __init__(
        self, fragments: dict[str, Any], schema: pa.Schema, names: list[str], dtypes: dict[str, DType]
    ) -> None:
        self._fragments, self._schema, self._names, self._dtypes = fragments, schema, names, dtypes
        wanted = {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}
        self._read = [name for name in schema.names if name in wanted]
        empty = _no_rows(schema)
        found = {name: _column(next(iter(fragments)), name, empty[name], dtypes.get(name)) for name in names}
        self.kinds = [row_kind(data) for data in found.values()]
        # Whether a decimal fits in an integer depends on its values, but every block must have one dtype.
        self._dtypes = {name: as_dtype(data.dtype) for name, data in found.items()}

    def __call__(self, path: str) -> Iterator[Block]:
        fragment, row = self._fragments[path], 0
        with _reading(path):
            size = sum(group.total_byte_size for group in fragment.row_groups) / max(fragment.metadata.num_rows, 1)
            options = {"batch_size": Sizer(size, len(self._names)).size, "batch_readahead": 1}
            fragment, schema = _keeping_codes(fragment, self._schema)
            batches = (
                b for group in fragment.split_by_row_group() for b in group.to_batches(schema, self._read, **options)
            )
        while True:
            with _reading(path, row):
                if (batch := next(batches, None)) is None:
                    return
            table, row = _flat(batch), row + len(batch)
            found = [_column(path, name, table[name], self._dtypes[name]) for name in self._names]
            for name, data, kind in zip(self._names, found, self.kinds, strict=True):
                if kind.shape != () and (
                    (len(batch) and not kind.admits(row_kind(data))) or isinstance(data, Ragged) != kind.is_row
                ):
                    raise InvalidArgumentError(
                        f"{path!r}, column {name!r}: a list of fixed size is missing. Fill it first."
                    )
            yield Block(found, len(batch))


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
    from pyarrow import dataset

    options = dataset.ParquetFragmentScanOptions(
        page_checksum_verification=True, pre_buffer=False, use_buffered_stream=True, buffer_size=1 << 20
    )
    kind, fragments, schemas = dataset.ParquetFileFormat(default_fragment_scan_options=options), {}, []
    order = []
    for path in files.matching(paths):
        with _reading(path):
            source = dataset.dataset(
                path, format=kind, partitioning=_partitioning(path) if os.path.isdir(path) else None
            )
        for fragment in sorted(source.get_fragments(), key=lambda own: own.path):
            with _reading(fragment.path):
                schemas += [fragment.physical_schema, source.schema]
            fragments[fragment.path] = fragment
            order.append(fragment.path)
    if not fragments:
        raise InvalidArgumentError(f"There is no Parquet file in {paths!r}.")
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InvalidArgumentError(f"The files of {paths!r} do not agree: {error}. Read them one by one.") from None
    present = [name for name in _no_rows(schema).column_names if not name.startswith(("__index_level_", "__null_dask"))]
    names, label, wanted = chosen_names(next(iter(fragments)), present, columns, label, dtypes)
    reader = _Reader(fragments, schema, names, {name: as_dtype(dtype) for name, dtype in wanted.items()})
    node = FromFiles("read_parquet", order, reader, row_signature(names, label, reader.kinds))
    node.count = sum(fragments[path].metadata.num_rows for path in order)
    return Dataset(node)
