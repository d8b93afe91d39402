"""`read_csv`, and TensorFlow's two CSV datasets on the same reader."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from numtensor.codecs import files
from numtensor.codecs.cell_kinds import Sample, inferred_fields, number_marks
from numtensor.codecs.cells import Field
from numtensor.codecs.csv_tensors import checked_places
from numtensor.data.csv_files import CsvFiles
from numtensor.data.dataset import Dataset
from numtensor.data.file_sources import from_files
from numtensor.data.node import Signature
from numtensor.data.table_columns import chosen_names, row_signature
from numtensor.errors import InvalidArgumentError, prefixed
from numtensor.tensor import nest
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.dtypes import as_dtype
from numtensor.tensor.symbol import Abstract


def _kinds(fields: Sequence[Field]) -> list[Abstract]:
    return [Abstract((), field.dtype.dtype) for field in fields]


def _listed(values: Any) -> Any:
    """An array or an index as a list."""
    return values.tolist() if hasattr(values, "tolist") else values


def _marks(path: str, samples: dict[str, Sample], names: Sequence[str], delimiter: str) -> dict[str, str]:
    try:
        return number_marks(samples, names, delimiter)
    except InvalidArgumentError as error:
        raise prefixed(error, repr(path)) from None


def read_csv(
    paths: Any,
    columns: Sequence[str] | None = None,
    *,
    label: str | None = None,
    dtypes: Mapping[str, Any] | None = None,
    column_names: Sequence[str] | None = None,
    header: bool | None = None,
    na_values: Any = (),
    delimiter: str | None = None,
    quoting: bool = True,
    decimal: str | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    compression: str | None = None,
) -> Dataset:
    """A dict for each row of CSV files, or with a `label` a pair of that dict and the label. Files are streamed.

    The first 8 MB decide each column's dtype: bool, int64, uint64, float64, or else text, which keeps 007 and dates. A
    later value that does not fit is an error that names its line. Spaces around cells are dropped, and so are empty
    rows and a title above the table. An empty cell is missing.

    Args:
        paths: A path, a pattern, or a list of them.
        columns: The columns to read, by default all.
        dtypes: The dtypes of some columns, by name.
        column_names: Names for all the columns, for a file without a header or in place of it.
        header: Whether the first row holds names. By default its cells tell.
        na_values: Further texts that mean missing. Among numbers, "NA", "null" and the like always do.
        delimiter, decimal, skip_rows: By default the file tells. `skip_rows` counts the lines above the header.
        quoting: If false, quotes are plain text.
        encoding: By default UTF-8, UTF-16 or UTF-32.
        compression: By default the suffix tells.
    """
    if decimal not in (None, ".", ","):
        raise InvalidArgumentError(f"decimal must be '.' or ','; got {decimal!r}.")
    found, skipped = files.matching(paths), None if skip_rows is None else whole_number("skip_rows", skip_rows, least=0)
    codec = files.checked_compression(compression)
    reader = CsvFiles(delimiter, quoting, na_values, _listed(column_names), header, skipped, codec, encoding, tidy=True)
    layout, samples = reader.sample(found, narrow=False)
    present = [name for name, given in zip(samples, layout.names, strict=True) if given or len(samples[name].values)]
    names, label, wanted = chosen_names(found[0], present, columns, label, dtypes)
    numeric = [name for name in names if name not in wanted or as_dtype(wanted[name]).is_numeric]
    marks = dict.fromkeys(names, {".": ".,", ",": ",.", None: "."}[decimal])
    marks |= {} if decimal else _marks(found[0], samples, numeric, layout.delimiter)
    inferred = inferred_fields(samples, {name: marks[name] for name in names if name not in wanted}, narrow=False)
    fields = [inferred.get(name) or Field(name, as_dtype(wanted[name]), marks=marks[name]) for name in names]
    reader = reader._replace(all_names=dict.fromkeys(samples) if columns is None else None, known=layout)
    signature = row_signature(names, label, _kinds(fields))
    return Dataset(from_files("read_csv", found, functools.partial(reader.blocks, fields), signature))


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str | None = None,
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: Any = None,
    num_parallel_reads: Any = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str | None = None,
) -> Dataset:
    """Shuffled batches of CSV rows, endlessly unless `num_epochs` is given, as in TensorFlow.

    A column without a default gets the narrowest dtype that keeps its digits in the first 8 MB, and its empty cells are
    missing. `column_defaults` are in the order of `select_columns`, which holds names or positions. `sloppy`,
    `prefetch_buffer_size` and `num_rows_for_inference` are hints.
    """
    found = files.matching(file_pattern, InvalidArgumentError, each=False)
    codec = files.checked_compression(compression_type)
    found = found if shuffle else sorted(found)
    reader = CsvFiles(
        field_delim, use_quote_delim, na_value, _listed(column_names), bool(header), None, codec, encoding
    )
    layout, samples = reader.sample(found, narrow=column_defaults is None)
    present = list(samples)
    asked = [
        present[whole_number("A selected column", name, 0, len(present) - 1)] if not isinstance(name, str) else name
        for name in (present if select_columns is None else select_columns)
    ]
    selected = chosen_names(found[0], present, asked, None, None)[0]
    if column_defaults is not None and len(column_defaults) != len(selected):
        raise InvalidArgumentError(f"There are {len(column_defaults)} column_defaults for the columns {selected}.")
    defaults = dict(zip(selected, () if column_defaults is None else column_defaults, strict=False))
    names, label, _ = chosen_names(found[0], sorted(selected, key=present.index), None, label_name, None)
    marks = dict.fromkeys([] if defaults else names, ".")
    if field_delim is None and layout.delimiter != ",":  # Where TensorFlow can read the file, "3,17" is text.
        marks = _marks(found[0], samples, list(marks), layout.delimiter)
    inferred = inferred_fields(samples, marks, narrow=True)
    fields = [Field.of_default(name, defaults[name]) if defaults else inferred[name] for name in names]
    signature = row_signature(names, label, _kinds(fields), collections.OrderedDict)
    paths = Dataset.from_tensor_slices(found).shuffle(len(found), shuffle_seed) if shuffle and len(found) > 1 else found
    read = functools.partial(reader._replace(known=layout).blocks, fields)
    rows = Dataset(from_files("csv", paths, read, signature, num_parallel_reads))
    rows = rows.ignore_errors() if ignore_errors else rows
    rows = rows.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else rows
    return (rows if num_epochs == 1 else rows.repeat(num_epochs)).batch(batch_size, drop_remainder=num_epochs is None)


class CsvDataset(Dataset):
    """A tuple for each row of CSV files. `record_defaults` are as for `io.decode_csv`; `buffer_size` is a hint."""

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: str | None = None,
        buffer_size: Any = None,
        header: bool = False,
        field_delim: str = ",",
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Sequence[int] | None = None,
        exclude_cols: Sequence[int] | None = None,
    ) -> None:
        count, select_cols, exclude_cols = len(record_defaults), _listed(select_cols), _listed(exclude_cols)
        width = count + len(exclude_cols or ())
        if exclude_cols is not None:
            if select_cols is not None:
                raise InvalidArgumentError("Give either select_cols or exclude_cols, not both.")
            kept = [place for place in range(width) if place not in exclude_cols]
        places = checked_places(select_cols if exclude_cols is None else kept, count) or range(count)
        fields = list(map(Field.of_default, map(str, places), record_defaults, strict=True))
        names, codec = (
            None if select_cols else list(map(str, range(width))),
            files.checked_compression(compression_type),
        )
        reader = CsvFiles(field_delim, use_quote_delim, na_value, names, bool(header), None, codec, positional=True)
        signature = Signature(nest.flatten(tuple(places))[0], _kinds(fields))
        super().__init__(from_files("csv", filenames, functools.partial(reader.blocks, fields), signature))
