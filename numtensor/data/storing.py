"""Steps that write a dataset to a file, or read it from one."""

import builtins
import contextlib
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
    """The node's blocks. If they run to the end, and none that matters failed, they are then in the file."""
    writer, pending, nbytes, count, whole = None, [], 0, 0, True
    try:
        for block in node.blocks(request):
            whole = whole and (block.error is None or request.tolerant)
            if block.error is None:
                writer = writer or Writer(path, node.signature, node.exact, pipeline, codec)
                pending.append(shareable(block))
                block, nbytes, count = (
                    pending[-1],
                    nbytes + block.nbytes + 200 * len(block.columns),
                    count + block.count,
                )
                if nbytes >= limits.BLOCK_BYTES:
                    writer.write(joined(pending))
                    pending, nbytes = [], 0
            yield block
        if whole and count < request.stop:
            writer = writer or Writer(path, node.signature, node.exact, pipeline, codec)
            if pending:
                writer.write(joined(pending))
            writer.finish()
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
        return _written(self.parent, request, self._path, self._pipeline)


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
        if isinstance(value, types.FunctionType):
            return list, (), captured(value)
        if isinstance(value, types.CodeType):
            return tuple, ((value.co_code, value.co_consts, value.co_names),)
        if isinstance(value, types.ModuleType) or (isinstance(value, type) and value.__module__ != "builtins"):
            return tuple, ((value.__name__,),)
        if isinstance(value, Node):
            return tuple, ((fingerprint(value, with_contents=True),),)
        if isinstance(value, type | types.BuiltinFunctionType):
            if getattr(builtins, value.__name__, None) is value:
                return NotImplemented
            return (tuple, ((value.__qualname__,),))
        try:
            parts = value.__reduce_ex__(5)
        except Exception:  # A lock, a connection or an open file.
            return tuple, ((type(value).__name__, getattr(value, "name", None)),)
        if isinstance(parts, str):
            return (tuple, ((parts,),))
        return (list, (), (type(value), *parts[:3], *[list(items or ()) for items in parts[3:5]]))
