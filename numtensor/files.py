"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


class PartialFile:
    """A file beside `path`, which takes that name in `finish`."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._partial = path, path.with_name(f"{path.name}.{secrets.token_hex(6)}.partial")
        self.file = self._partial.open("xb")

    def finish(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        self._partial.replace(self._path)

    def discard(self) -> None:
        """Remove what is left if `finish` was not reached."""
        with contextlib.suppress(OSError):
            self.file.close()
        self._partial.unlink(missing_ok=True)


@contextlib.contextmanager
def written_whole(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    partial = PartialFile(Path(path).expanduser())
    try:
        yield partial.file
        partial.finish()
    finally:
        partial.discard()
