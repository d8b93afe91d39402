"""Extracting a zip or tar archive whole, and only inside its folder."""

import gzip
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from numtensor.errors import InvalidArgumentError

_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)

_MOST_GROWTH, _ALWAYS_ALLOWED_BYTES = 1000, 1 << 30

# A member's name and size, and its contents unless it is a folder.
Member = tuple[str, int, IO[bytes] | None]


def stays_inside(name: str) -> bool:
    """Whether `folder / name` is within `folder`, on any system."""
    # Windows paths take both kinds of slash, and know about drives.
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts


def extract_whole(archive: Path, folder: Path) -> None:
    """Make `folder` of the archive's files. It appears only when it is complete."""
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}.", suffix=".partial", dir=folder.parent) as scratch:
        partial = Path(scratch, "files")
        partial.mkdir()
        try:
            _write_members(archive, partial)
        except _DAMAGED as error:
            raise InvalidArgumentError(
                f"{archive} is not a whole zip or tar archive ({error}). "
                "Delete it to download it again, or leave out extract=True."
            ) from error
        try:
            partial.rename(folder)
        except OSError:
            # Another process may have finished the same work first.
            if not folder.is_dir():
                raise


def _write_members(archive: Path, folder: Path) -> None:
    # Not `extractall`: what it lets through depends on Python's patch release, and it renames what should be refused.
    room = most = max(_MOST_GROWTH * archive.stat().st_size, _ALWAYS_ALLOWED_BYTES)
    for name, size, contents in _tar_members(archive) if tarfile.is_tarfile(archive) else _zip_members(archive):
        if not stays_inside(name):
            raise _refusal(archive, name, "would be written outside the archive's folder")
        if (room := room - size) < 0:
            raise _refusal(archive, name, f"takes the extracted size past {most:,} bytes")
        target = folder / name
        (target if contents is None else target.parent).mkdir(parents=True, exist_ok=True)
        if contents is not None:
            with target.open("wb") as file:
                shutil.copyfileobj(contents, file)


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as members:
        for member in members:
            if not (member.isfile() or member.isdir()):
                raise _refusal(archive, member.name, "is a link or a device")
            yield member.name, member.size, members.extractfile(member)


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _refusal(archive, member.filename, "is a link")
            with members.open(member) as contents:
                yield member.filename, member.file_size, None if member.is_dir() else contents


def _refusal(archive: Path, name: str, reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name!r} in {archive} {reason}, so nothing was extracted. If you trust the archive, unpack it yourself."
    )
