"""Cutting text into words or characters."""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.kernels.memory import allocate
from numtensor.ops import tokens
from numtensor.tensor.storage import Array, Ragged
from numtensor.tensor.strings import bytes_of
from numtensor.tensor.tensor import Stored

_IN_WORDS = np.array([bool(re.match(rb"\w", bytes([byte]))) for byte in range(128)])
_OTHER, _WORD, _RESERVED = range(3)


def as_text(text: Any) -> str:
    if not isinstance(text, str | bytes):
        raise DTypeError(f"Expected text or a string tensor; got {text!r}. For a list, pass nt.constant(texts).")
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def _longest_first(reserved: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(reserved, key=len, reverse=True)))


@functools.cache
def _marks() -> str:
    """Accents and vowel signs, which are parts of words although `\\w` leaves them out."""
    return "".join(
        letter
        for letter in map(chr, range(0x300, 0x1F000))
        if unicodedata.category(letter) in ("Mn", "Mc") and not "\ufe00" <= letter <= "\ufe0f"
    )


@functools.cache
def word_runs(alphanum_only: bool, only_ascii: bool) -> re.Pattern[str]:
    inside = r"\w" + ("" if only_ascii else _marks())
    return re.compile(f"[{inside}]+" if alphanum_only else f"[{inside}]+|[^{inside}]+")


@functools.cache
def _in_words() -> Array:
    """For each code point."""
    found = np.strings.isalnum(np.arange(sys.maxunicode + 1, dtype="<u4").view("<U1"))
    found[list(map(ord, "_" + _marks()))] = True
    return found


def _cut(array: pa.Array, reserved: tuple[str, ...], alphanum_only: bool) -> Ragged:
    data, offsets = bytes_of(tokens.as_valid_utf8(array, "replace"))
    kinds, table = allocate(data.shape, data.dtype), _IN_WORDS if data.max(initial=0) < 128 else _in_words()
    kernels.text.look_up_characters(data, table, kinds)
    if reserved:  # A byte that UTF-8 never has keeps a match from running into the next string.
        apart = np.insert(data, offsets[:-1], 255).tobytes()
        spans = np.array(
            [match.span() for match in re.finditer(_longest_first(reserved).encode(), apart)], np.int64
        ).reshape(-1, 2)
        spans -= (offsets[:-1] + np.arange(len(array))).searchsorted(spans[:, :1], "right")
        lengths = spans[:, 1] - spans[:, 0]
        # Two kinds in turn keep neighbours apart.
        kinds[bulk.run_positions(spans[:, 0], lengths)] = (_RESERVED + np.arange(len(spans)) % 2).repeat(lengths)
    least, most_words = (_WORD, (len(data) + len(array)) // 2) if alphanum_only else (_OTHER, len(data))
    return tokens.cut_by(kernels.text.split_runs, len(data) if reserved else most_words, data, offsets, kinds, least)


_TOKENIZE = tokens.to_rows("tokenize", _cut)


class Tokenizer:
    """Cuts text into runs of letters, digits and underscores, of any script.

    Args:
        alphanum_only: If false, the runs between those are tokens too, so that `join` restores the text.
        reserved_tokens: Texts that are always one token, such as "<end>".
    """

    def __init__(self, alphanum_only: bool = True, reserved_tokens: Iterable[str] | None = None) -> None:
        self.alphanum_only, self.reserved_tokens = bool(alphanum_only), list(map(as_text, reserved_tokens or ()))
        if "" in self.reserved_tokens:
            raise InvalidArgumentError("A reserved token cannot be empty.")
        self._reserved = re.compile(f"({_longest_first(self.reserved_tokens)})") if self.reserved_tokens else None

    def tokenize(self, text: Any) -> Any:
        """A list of the tokens of `str` or `bytes`. For a string tensor, a tensor with one more, ragged axis."""
        if isinstance(text, Stored):
            return _TOKENIZE(text, reserved=tuple(self.reserved_tokens), alphanum_only=self.alphanum_only)
        whole = as_text(text)
        runs = word_runs(self.alphanum_only, whole.isascii())
        if self._reserved is None:
            return runs.findall(whole)
        parts = enumerate(self._reserved.split(whole))
        return [token for place, part in parts for token in ([part] if place % 2 else runs.findall(part))]

    def join(self, tokens: Iterable[str]) -> str:
        """The tokens as one text."""
        return (" " if self.alphanum_only else "").join(tokens)


class CharacterTokenizer(Tokenizer):
    """Each Unicode character is a token."""

    def __init__(self) -> None:
        super().__init__(alphanum_only=False)

    def tokenize(self, text: Any) -> Any:
        return tokens.unicode_split(text, "UTF-8") if isinstance(text, Stored) else list(as_text(text))
