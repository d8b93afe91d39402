"""Finding files, and opening or reading them."""

import contextlib
import functools
import glob
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from numtensor.errors import DataLossError, DTypeError, InvalidArgumentError, NotFoundError
from numtensor.kernels import threads
from numtensor.ops.arguments import operand
from numtensor.tensor import dtypes
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.strings import BINARY, Strings, Words
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

CHUNK_BYTES = 1 << 22
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid)


def paths_of(names: Any) -> list[str]:
    """One path or many, as text, bytes, `Path`s or a tensor."""
    if hasattr(names, "numpy") or hasattr(names, "tolist"):
        names = names.numpy() if hasattr(names, "numpy") else names.tolist()
    if isinstance(names, str | bytes | os.PathLike):
        return [os.path.expanduser(os.fsdecode(names))]
    try:
        return [path for name in names for path in paths_of(name)]
    except TypeError:
        raise DTypeError(f"Expected the path of a file, or a list of paths; got {names!r}.") from None


def _matches(pattern: str) -> list[str]:
    """One that exists as it is written is not a pattern."""
    if os.path.exists(pattern):
        return [pattern]
    # As in TensorFlow: a label may be read from a path's second part, and "[^a]" is any character but a.
    here = os.path.join(os.curdir, "") if glob.has_magic(re.split(r"[/\\]", pattern)[0]) else ""
    return sorted(glob.glob(here + pattern.replace("[^", "[!"), recursive=True))


def matching(patterns: Any, absent: type[Exception] = NotFoundError, each: bool = True) -> list[str]:
    """The paths that each pattern matches, sorted. Unless `each` has to, it is enough that one matches."""
    if not (given := paths_of(patterns)):
        raise InvalidArgumentError("Expected at least one path; got none.")

    def no_match(*sought: str) -> Exception:
        return absent(f"No file matches {' or '.join(map(repr, sought))}, from the folder {os.getcwd()!r}.")

    found = []
    for pattern in given:
        if not (own := _matches(pattern)) and (each or not glob.has_magic(pattern)):
            raise no_match(pattern)
        found += own
    if not found:
        raise no_match(*given)
    return found


def checked_compression(name: Any) -> str | None:
    """None lets each file's suffix decide, and "" means none."""
    codec = None if name is None else paths_of(name)[0].lower().replace("zlib", "gzip")
    if codec not in (None, "", *_CODECS.values()):
        raise InvalidArgumentError(
            f"The compression must be None, '', 'ZLIB' or one of {[*_CODECS.values()]}; got {name!r}."
        )
    return codec


@contextlib.contextmanager
def opened(path: str, compression: str | None = None) -> Iterator[Callable[[int], bytes]]:
    """A function that reads the next so many bytes, decompressed."""
    codec, position = _CODECS.get(Path(path).suffix.lower()) if compression is None else compression, 0

    def read(size: int) -> bytes:
        nonlocal position
        data = stream.read(size)
        position += len(data)
        return data

    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(_open(path))
        try:
            if codec == "zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                names = [
                    name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
                ]
                if len(names) != 1:
                    raise InvalidArgumentError(f"{path!r} holds {len(names)} files. Extract the one to read.")
                stream = stack.enter_context(archive.open(names[0]))
            elif codec:
                unpack = lzma.open if codec == "xz" else functools.partial(pa.CompressedInputStream, compression=codec)
                stream = stack.enter_context(unpack(stream))
            yield read
        except _DAMAGE as error:
            raise DataLossError(
                f"{path!r} is cut or damaged after byte {position:,} of its contents ({error})."
            ) from None


def _open(path: str) -> Any:
    try:
        return open(path, "rb")
    except FileNotFoundError, NotADirectoryError:
        raise NotFoundError(f"There is no file {path!r}, from the folder {os.getcwd()!r}.") from None
    except IsADirectoryError:
        raise InvalidArgumentError(
            f"{path!r} is a folder. Name its files, as with {os.path.join(path, '*')!r}."
        ) from None


def _contents(path: bytes | None) -> bytes | None:
    if path is None:
        return None
    with _open(os.fsdecode(path)) as file:
        return file.read()


def _read_files(names: Strings) -> Strings:
    paths = names.to_arrow().to_pylist()
    parts = threads.in_parts(lambda start, stop: list(map(_contents, paths[start:stop])), len(paths), 2000 * len(paths))
    words = Words(pa.array([content for part in parts for content in part], BINARY))
    words.origins = paths
    return Strings(words, None, names.shape)


_READ = Op("read_file", _read_files, lambda names: Abstract(names.shape, object), _read_files, devices=Devices.CPU)


def read_file(filename: Any, name: str | None = None) -> Tensor:
    """All the bytes of a file, as a string."""
    path = os.fsencode(filename) if isinstance(filename, str | os.PathLike) else filename
    return apply(_READ, operand(path, dtypes.string))
