"""A layer in one file: a ZIP archive of JSON and raw arrays. docs/fitting.md describes the format."""

import base64
import json
import math
import struct
import zipfile
from typing import IO, Any

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.feature_column import recipes
from numtensor.feature_column.base import FeatureColumn, LearnedColumn
from numtensor.feature_column.shared import SharedEmbeddingColumn, SharedTable
from numtensor.tensor import dtypes
from numtensor.tensor.convert import constant
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import to_list
from numtensor.tensor.tensor import Tensor
from numtensor.tracing.graph import Late
from numtensor.tracing.saved_functions import SavedFunction
from numtensor.tracing.tracer import UntraceableError

FORMAT, FORMAT_VERSION = "numtensor.layer", 1
_HEADER = "layer.json"
_DAMAGE = (
    zipfile.BadZipFile, struct.error, OSError, EOFError, ValueError, TypeError, LookupError, AttributeError,
    ArithmeticError, RuntimeError,
)  # fmt: skip


class _Writer:
    """Turns values into JSON. What JSON lacks is an object with one key, which starts with "$"."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.columns: list[Any] = []
        self._numbers: dict[FeatureColumn, int] = {}
        self._tables: dict[SharedTable, int] = {}

    def plain(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"$float": str(value)}
            case Late():
                return {"$slot": value.slot}
            case list() | tuple():
                return list(value if set(map(type, value)) <= {str, int} else map(self.plain, value))
            case dict():
                return {"$dict": [[key, self.plain(item)] for key, item in value.items()]}
            case bytes():
                return {"$bytes": base64.b64encode(value).decode()}
            case slice():
                return {"$slice": self.plain([value.start, value.stop, value.step])}
            case dtypes.DType():
                return {"$dtype": value.name}
            case np.generic():
                return self.plain(value.item())
            case Tensor():
                return self._tensor(moved(value._data, None))
            case FeatureColumn():
                return {"$column": self._number(value)}
            case SavedFunction():
                return {"$function": self.plain(value.variants)}
        if value is Ellipsis:
            return {"$ellipsis": None}
        raise InvalidArgumentError(f"A {type(value).__name__} cannot be saved with a layer; got {value!r}.")

    def _tensor(self, data: Any) -> Any:
        described = {"dtype": dtypes.BY_NUMPY[data.dtype].name, "shape": data.shape}
        if not isinstance(data, np.ndarray):
            return {"$tensor": described | {"values": self.plain(to_list(data))}}
        self.arrays.append(np.ascontiguousarray(data, data.dtype.newbyteorder("<")))
        return {"$tensor": described | {"file": f"arrays/{len(self.arrays) - 1}"}}

    def _number(self, column: Any) -> int:
        if column not in self._numbers:
            function, arguments = recipes.recipe(column)
            for name in ("fn", "normalizer_fn"):
                if arguments.get(name) is not None:
                    arguments[name] = _traced(column, name, arguments[name])
            entry: dict[str, Any] = {
                "call": function.__name__,
                "arguments": {name: self.plain(v) for name, v in arguments.items()},
            }
            if isinstance(column, LearnedColumn):
                entry["learned"] = self.plain(column.learned())
            if isinstance(column, SharedEmbeddingColumn):
                entry["shared"] = [self._tables.setdefault(column.table, len(self._tables)), column.table.name]
            self._numbers[column] = len(self.columns)
            self.columns.append(entry)
        return self._numbers[column]


def _traced(column: Any, role: str, function: Any) -> SavedFunction:
    try:
        return SavedFunction.of(
            function, column.origin.signatures() if role == "fn" else column.normalizer_signatures()
        )
    except UntraceableError as error:
        raise InvalidArgumentError(
            f"The {role} of column {column.name!r} cannot be saved, because it {error}. Write it with numtensor's "
            "ops for numbers and text alone, such as nt.math.log in place of np.log, or compute it beforehand."
        ) from None


def write(file: IO[bytes], contents: dict[str, Any]) -> None:
    writer = _Writer()
    layer = {name: writer.plain(value) for name, value in contents.items()}
    header = {"format": FORMAT, "version": FORMAT_VERSION, "columns": writer.columns, "layer": layer}
    members = {_HEADER: json.dumps(header, allow_nan=False).encode()}
    members |= {f"arrays/{n}": array.reshape(-1).view(np.uint8) for n, array in enumerate(writer.arrays)}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), memoryview(content))


class _Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.columns: list[FeatureColumn] = []
        self._tables: dict[int, SharedTable] = {}

    def member(self, name: str) -> bytes:
        if self._archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
            raise ValueError("it is compressed")  # Which also bounds the memory by the size of the file.
        return self._archive.read(name)

    def value(self, plain: Any) -> Any:
        if isinstance(plain, list):
            return tuple(map(self.value, plain))
        if not isinstance(plain, dict):
            return plain
        ((tag, content),) = plain.items()
        makers: dict[str, Any] = {
            "$float": float,
            "$slot": Late,
            "$bytes": base64.b64decode,
            "$dtype": dtypes.as_dtype,
            "$tensor": self._tensor,
            "$column": self.columns.__getitem__,
            "$ellipsis": lambda _: Ellipsis,
            "$slice": lambda ends: slice(*self.value(ends)),
            "$dict": lambda items: dict(self.value(items)),
            "$function": lambda variants: SavedFunction(list(self.value(variants))),
        }
        return makers[tag](content)

    def _tensor(self, described: dict[str, Any]) -> Tensor:
        dtype = dtypes.as_dtype(described["dtype"])
        if "values" in described:
            return constant(self.value(described["values"]), dtype)
        values = np.frombuffer(self.member(described["file"]), dtype.dtype.newbyteorder("<"))
        return Tensor(values.astype(dtype.dtype, copy=False).reshape(described["shape"]))

    def add_column(self, entry: dict[str, Any]) -> None:
        """The public functions check every argument, as they do for users."""
        column = recipes.FUNCTIONS[entry["call"]](**{name: self.value(v) for name, v in entry["arguments"].items()})
        if isinstance(column, LearnedColumn):
            column = column.with_learned(*self.value(entry["learned"]))
        if "shared" in entry:
            number, name = entry["shared"]
            column = SharedEmbeddingColumn(
                **column._arguments(), table=self._tables.setdefault(number, SharedTable(str(name)))
            )
        self.columns.append(column)


def read(file: IO[bytes], subject: str, build: Any) -> Any:
    """`build(contents)` for the contents that `write` was given."""
    try:
        with zipfile.ZipFile(file) as archive:
            reader = _Reader(archive)
            header = json.loads(reader.member(_HEADER))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] <= FORMAT_VERSION:
                for entry in header["columns"]:
                    reader.add_column(entry)
                return build({name: reader.value(value) for name, value in header["layer"].items()})
    except _DAMAGE as error:
        raise InvalidArgumentError(f"{subject} is cut, damaged or not a saved layer of this kind ({error}).") from None
    raise InvalidArgumentError(f"{subject} has format version {header['version']}. Upgrade numtensor to read it.")
