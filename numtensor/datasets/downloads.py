"""Downloading a file once."""

import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from numtensor.datasets.archives import extract_whole, stays_inside
from numtensor.errors import InvalidArgumentError
from numtensor.extras import required

Folder = str | os.PathLike[str]

_ALGORITHM_BY_DIGITS = {64: "sha256", 32: "md5"}


def get_file(
    fname: str | None = None,
    origin: str | None = None,
    *,
    file_hash: str | None = None,
    extract: bool = False,
    cache_dir: Folder | None = None,
    cache_subdir: str = "datasets",
) -> str:
    """The path of `cache_dir/cache_subdir/fname`, downloaded from `origin` unless it is there.

    `fname` defaults to the last part of the address. `file_hash` is a SHA-256 or MD5 in hex: a cached file that differs
    is downloaded again, and a download that differs is refused. With `extract`, the result is the folder into which
    the zip or tar archive was extracted.
    """
    pooch = required("pooch", "nt.datasets", "datasets")
    required("tqdm", "nt.datasets", "datasets")
    if not isinstance(origin, str) or urlsplit(origin).scheme not in ("http", "https"):
        raise InvalidArgumentError(f"origin must be an http or https address; got {origin!r}.")
    fname = PurePosixPath(unquote(urlsplit(origin).path)).name if fname is None else os.fspath(fname)
    if not Path(fname).name or not stays_inside(fname) or not stays_inside(cache_subdir):
        raise InvalidArgumentError(
            f"fname={fname!r} and cache_subdir={cache_subdir!r} must name a file inside the cache. "
            "To keep the file elsewhere, pass cache_dir."
        )
    cache = pooch.os_cache("numtensor") if cache_dir is None else cache_dir
    path = Path(cache, cache_subdir, fname).expanduser().absolute()

    if path.is_dir():
        raise InvalidArgumentError(f"{path} is a folder. Choose another fname.")

    # pooch downloads under a temporary name, and renames the file once it is verified.
    store = pooch.Pooch(path.parent, "", registry={path.name: _known_hash(file_hash)}, urls={path.name: origin})
    try:
        store.fetch(path.name, downloader=pooch.HTTPDownloader(progressbar=True, chunk_size=2**16))
    except OSError as error:
        if path.exists():
            raise OSError(f"The copy at {path} has the wrong checksum, and {origin} failed: {error}.") from error
        raise OSError(f"Could not download {origin}: {error}. Try again, or put a copy at {path}.") from error
    except ValueError as error:
        raise InvalidArgumentError(f"{origin}: {error}") from error
    if not extract:
        return str(path)

    # Named by the contents, so that a newer archive never finds the files of an older one.
    folder = path.with_name(f"{path.name}_{(file_hash or pooch.file_hash(str(path)))[:12].lower()}")
    if not folder.is_dir():
        extract_whole(path, folder)
    return str(folder)


def _known_hash(file_hash: str | None) -> str | None:
    if file_hash is None:
        return None
    if not re.fullmatch("[0-9a-fA-F]+", file_hash) or len(file_hash) not in _ALGORITHM_BY_DIGITS:
        raise InvalidArgumentError(f"file_hash must be a SHA-256 of 64 hex digits or an MD5 of 32; got {file_hash!r}.")
    return f"{_ALGORITHM_BY_DIGITS[len(file_hash)]}:{file_hash}"
