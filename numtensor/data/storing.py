"""Steps that write a dataset to a file, or read it from one."""

import contextlib
import copyreg
import hashlib
import math
import pickle
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numtensor.data import blocks as limits
from numtensor.data.arrow_format import File, Writer
from numtensor.data.blocks import Block, joined
from numtensor.data.node import Node, Request
from numtensor.data.sources import shareable
from numtensor.tracing.captures import captured

_FILE_NAME = "dataset.arrow"
_BLOCK_OVERHEAD = 200  # Bytes for each column, so that tiny blocks do not pile up.


class Loaded(Node):
    name, seeks = "load", True

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._file = File(folder / _FILE_NAME)
        self.signature, self.count, self.exact = self._file.signature, self._file.count, self._file.exact
        status = self._file.path.stat()
        self._identity = str(self._file.path.resolve()), status.st_size, status.st_mtime_ns

    def settings(self) -> dict[str, Any]:
        return {"rows": self.count}

    def contents(self) -> Any:
        return self._identity

    def _blocks(self, request: Request) -> Iterator[Block]:
        return self._file.blocks(request.start)


def _written(
    node: Node, request: Request, path: Path, pipeline: str | None, codec: str | None = None
) -> Iterator[Block]:
    """The node's blocks. If they run to the end and none failed, they are then in the file."""
    pending: list[Block] = []
    writer, nbytes, count, whole = None, 0, 0, True

    def finish(writer: Writer) -> None:
        if pending:
            writer.write(joined(pending))
        writer.finish()

    try:
        for block in node.blocks(request):
            if whole := whole and block.error is None:
                writer = writer or Writer(path, node.signature, node.exact, pipeline, codec)
                pending.append(block := shareable(block))
                nbytes, count = nbytes + block.nbytes + _BLOCK_OVERHEAD * len(block.columns), count + block.count
                if count == node.count:  # The consumer may not ask again.
                    finish(writer)
                elif nbytes >= limits.BLOCK_BYTES:
                    writer.write(joined(pending))
                    pending, nbytes = [], 0
            yield block
        if whole and count < request.stop and not node.count:
            finish(writer := writer or Writer(path, node.signature, node.exact, pipeline, codec))
    finally:
        if writer is not None:
            writer.discard()


def save(node: Node, folder: Path, codec: str | None) -> None:
    blocks = _written(node, Request(node.upcoming_epoch().begin(), grain=math.inf), folder / _FILE_NAME, None, codec)
    with contextlib.closing(blocks):  # type: ignore[type-var]
        for block in blocks:
            if block.error is not None:
                raise block.error


class FileCache(Node):
    """Reads the file if the same pipeline wrote it, and otherwise writes it anew."""

    name = "cache"

    def __init__(self, parent: Node, path: Path) -> None:
        super().__init__(parent)
        self._path, self._pipeline = path, fingerprint(parent, with_contents=True)

    def remark(self) -> str:
        return f"in {self._path}"

    def _blocks(self, request: Request) -> Iterator[Block]:
        if self._path.exists() and (file := File(self._path)).pipeline == self._pipeline:
            self.signature = vars(self).get("signature", file.signature)
            return file.blocks(0)
        return _written(self.parent, request._replace(epoch=request.epoch.first()), self._path, self._pipeline)


def fingerprint(node: Node, with_contents: bool) -> str:
    """The same in any process for the same steps and arguments, and if asked for the same data and functions."""
    digest, steps = hashlib.sha256(), node.steps()
    places = {step: place for place, step in enumerate(steps)}
    for step in steps:
        digest.update(repr((step.name, step.settings(), [places[parent] for parent in step.parents])).encode())
        if with_contents:
            _Describer(types.SimpleNamespace(write=digest.update), protocol=5).dump(step.contents())
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Writes down a function as its code and what it captures. Nothing ever loads the result."""

    def reducer_override(self, value: Any) -> Any:
        if value is list:  # Every description is the state of a list, which may refer back to what is described.
            return NotImplemented
        return list, (), self._parts(value)

    @staticmethod
    def _parts(value: Any) -> Any:
        if isinstance(value, types.FunctionType | type):
            return captured(value)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, types.ModuleType | types.BuiltinFunctionType):
            return value.__name__, getattr(value, "__self__", None)
        if isinstance(value, types.MethodType | staticmethod | classmethod | property):
            return [getattr(value, name, None) for name in ("__self__", "__func__", "fget")]
        if isinstance(value, Node):
            return fingerprint(value, with_contents=True)
        try:
            parts = (
                copyreg.dispatch_table[type(value)](value)
                if type(value) in copyreg.dispatch_table
                else value.__reduce_ex__(5)
            )
        except Exception:  # A lock, a connection or an open file.
            return type(value).__name__, getattr(value, "name", None)
        return (
            parts if isinstance(parts, str) else (type(value), *parts[:3], *[list(items or ()) for items in parts[3:5]])
        )
