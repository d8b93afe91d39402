"""Datasets of the lines and records of files."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from numtensor.codecs import files, lines, records
from numtensor.data.blocks import Block
from numtensor.data.dataset import AUTOTUNE, Dataset
from numtensor.data.node import Node, Request, Signature
from numtensor.errors import DTypeError, OpError
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.nest import LEAF
from numtensor.tensor.strings import Strings, Words
from numtensor.tensor.symbol import Abstract

_ONE_STRING = Signature(LEAF, [Abstract((), object)])

Reader = Callable[[str], Iterable[Block]]


class FromFiles(Node):
    """What `read` makes of each file in turn. A file that cannot be read further is one failed element."""

    def __init__(self, name: str, paths: list[str] | Node, read: Reader, signature: Signature) -> None:
        super().__init__(*[paths] if isinstance(paths, Node) else [])
        self.name, self._read, self.signature, self.count = name, read, signature, None
        self._paths = [] if isinstance(paths, Node) else paths

    def settings(self) -> dict[str, Any]:
        return {"files": len(self._paths)} if self._paths else {}

    def contents(self) -> Any:
        present = filter(os.path.exists, self._paths)
        return self._read, [(os.path.abspath(path), os.path.getsize(path), os.path.getmtime(path)) for path in present]

    def _blocks(self, request: Request) -> Iterator[Block]:
        yield from self._contents_of(self._paths)
        for block in self.parent.blocks(request.unaligned()) if self.parents else ():
            yield from [block] if block.error else self._contents_of(files.paths_of(block.columns[0].to_objects()))

    def _contents_of(self, paths: list[str]) -> Iterator[Block]:
        for path in paths:
            try:
                yield from (block for block in self._read(path) if block.count)
            except OpError as error:
                yield Block.failed(error)


def from_files(name: str, filenames: Any, read: Reader, signature: Signature, at_once: Any = None) -> Node:
    """With `at_once`, the elements of so many files come in turn, as in TensorFlow."""
    if isinstance(filenames, Dataset) and (
        filenames._plan.signature.structure != LEAF or filenames.element_spec.dtype != "string"
    ):
        raise DTypeError(f"{name} takes a dataset of paths; got {filenames.element_spec}.")
    if at_once in (None, 1):
        return FromFiles(
            name, filenames._plan if isinstance(filenames, Dataset) else files.paths_of(filenames), read, signature
        )
    names = filenames if isinstance(filenames, Dataset) else Dataset.from_tensor_slices(files.paths_of(filenames))
    count = whole_number("num_parallel_reads", at_once, least=AUTOTUNE)
    return names.interleave(lambda path: Dataset(from_files(name, path, read, signature)), count)._plan


def _as_blocks(read: Callable[..., Iterator[pa.Array]], options: tuple[Any, ...], path: str) -> Iterator[Block]:
    return (Block([Strings(Words(array))], len(array)) for array in read(path, *options))


def _strings(name: str, filenames: Any, at_once: Any, read: Any, compression: Any, *options: Any) -> Node:
    reader = functools.partial(_as_blocks, read, (files.checked_compression(compression), *options))
    return from_files(name, filenames, reader, _ONE_STRING, at_once)


class TextLineDataset(Dataset):
    """The lines of a file, a list of files or a dataset of paths, without their endings or a byte-order mark.

    `compression_type` is "GZIP", "ZLIB", "" for none, or None to go by the suffix. `buffer_size` is a hint.
    `num_parallel_reads` takes lines from so many files in turn.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(_strings("text_lines", filenames, num_parallel_reads, lines.read_lines, compression_type))


class TFRecordDataset(Dataset):
    """The records of TFRecord files, each verified by its checksums. The arguments are those of `TextLineDataset`."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(_strings("tfrecords", filenames, num_parallel_reads, records.read_tfrecords, compression_type))


class FixedLengthRecordDataset(Dataset):
    """The pieces of `record_bytes` between each file's header and footer. The rest is as for `TextLineDataset`."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        given = {"record_bytes": record_bytes, "header_bytes": header_bytes or 0, "footer_bytes": footer_bytes or 0}
        sizes = [
            whole_number(key, size, int(key == "record_bytes"), records.LONGEST_RECORD) for key, size in given.items()
        ]
        read = records.read_fixed_records
        super().__init__(
            _strings("fixed_length_records", filenames, num_parallel_reads, read, compression_type, *sizes)
        )
