"""Ops on each string of a tensor. A missing string gives a missing result."""

import functools
import re
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import gpu as backend
from numtensor.kernels import spans
from numtensor.kernels.memory import INT64, allocate
from numtensor.ops import batching
from numtensor.ops.arguments import (
    broadcast_shape,
    integers,
    operand,
)
from numtensor.ops.each_string import by_arrow, by_word, each_string, plain_text, value_for_each
from numtensor.ops.string_pairs import spread_to
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    gpu_of,
    reshaped,
    to_array,
    with_gaps,
)
from numtensor.tensor.strings import TEXT, Strings, Words, bytes_of, text_from, valid_of
from numtensor.tensor.symbol import Abstract

__all__ = [
    "length",
    "lower",
    "regex_full_match",
    "regex_replace",
    "strip",
    "substr",
    "to_hash_bucket_fast",
    "upper",
]

_MANY_STRINGS, _FEW_BYTES = 512, 1 << 14
_INT32 = np.dtype(np.int32)
_LAST_CASED = 0x1F000


@functools.cache
def _case_table(case: str) -> Array:
    """For each pair of bytes: what to add to each, and whether it starts a letter that only Python can change."""
    table = np.zeros((256, 256, 3), np.uint8)
    for letter in map(chr, range(_LAST_CASED)):
        if (changed := getattr(letter, case)()) != letter:
            old, new = letter.encode(), changed.encode()
            if len(old) != len(new) or len(old) > 2 or letter == "\N{GREEK CAPITAL LETTER SIGMA}":
                table[old[0], old[1], 2] = 1
            else:
                table[(*old, slice(None))[:2]][..., : len(old)] = np.array([*new], np.uint8) - np.array(
                    [*old], np.uint8
                )
    return table.reshape(-1)


def _case(text: pa.Array, case: str, unicode: bool) -> pa.Array:
    flat, valid = bytes_of(text), valid_of(text) if text.null_count else None
    if not unicode or flat[0].max(initial=0) < 128:
        # Arrow gets other rows' text from an array whose offsets do not start at 0, as after the cast of a slice.
        return arrow(f"ascii_{case}", text_from(*flat, valid).view(TEXT))

    def by_python(words: pa.Array) -> pa.Array:
        return pa.array([word and getattr(word, case)() for word in words.to_pylist()], TEXT)

    if len(text) < _MANY_STRINGS:
        return by_python(text)
    text.validate(full=True)
    changed, unusual = allocate(flat[0].shape, flat[0].dtype), np.empty(len(text), bool)
    kernels.text.change_pairs(*flat, _case_table(case), changed, unusual)
    result = text_from(changed, flat[1], valid).view(TEXT)
    return arrow("replace_with_mask", result, unusual, by_python(text.filter(unusual))) if unusual.any() else result


def _case_of_words(words: Words, case: str, unicode: bool) -> Strings:
    data, offsets = words.buffers
    if len(data) > _FEW_BYTES:
        return by_arrow(_case)(words, case=case, unicode=unicode)
    text = data.tobytes()
    if unicode and not text.isascii():
        return Strings(Words(_case(words.binary.view(TEXT), case, unicode)))
    return Strings(Words.of(np.frombuffer(getattr(text, case)(), np.uint8), offsets, words.valid))


def _is_utf8(encoding: str) -> bool:
    if encoding not in ("", "utf-8"):
        raise InvalidArgumentError(f"encoding must be '' for ASCII, or 'utf-8'; got {encoding!r}.")
    return bool(encoding)


def counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise InvalidArgumentError(f"unit must be 'BYTE' or 'UTF8_CHAR'; got {unit!r}.")
    return unit == "UTF8_CHAR"


def _strip(words: Words) -> Strings:
    (data, offsets), find = words.buffers, kernels.text.find_stripped
    text = spans.copied(data, words.count, lambda start, stop, *found: find(data, offsets[start : stop + 1], *found))
    return Strings(Words.of(*text, words.valid))


def _length(words: Words, characters: bool) -> Dense:
    return value_for_each(words, _INT32, kernels.text.lengths, characters)


def _hash(words: Words, buckets: int) -> Dense:
    return value_for_each(words, INT64, kernels.text.hash_buckets, buckets)


def _hash_on_gpu(x: Any, buckets: int) -> Dense:
    data, offsets = x.words.buffers_on(gpu_of(x))
    by_word: Any = backend.sequences.hash_buckets(data, offsets, buckets)
    return with_gaps(np.concatenate([np.zeros(1, INT64), by_word])[x.codes.astype(INT64) + 1], x.codes >= 0)


_CASE = each_string("case", _case_of_words)
_STRIP = each_string("strip", _strip)
_REPLACE = each_string("regex_replace", by_arrow(functools.partial(arrow, "replace_substring_regex")), is_slow=True)
_MATCH = each_string(
    "regex_match", by_arrow(functools.partial(arrow, "match_substring_regex")), dtypes.bool, is_slow=True
)
_HASH = each_string("to_hash_bucket_fast", _hash, dtypes.int64, on_gpu=_hash_on_gpu)
_LENGTH = each_string("string_length", _length, dtypes.int32)


def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """In lower case: ASCII letters, or with `encoding="utf-8"` all letters."""
    return _CASE(input, case="lower", unicode=_is_utf8(encoding))


def upper(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """In upper case: ASCII letters, or with `encoding="utf-8"` all letters."""
    return _CASE(input, case="upper", unicode=_is_utf8(encoding))


def strip(input: Any, name: str | None = None) -> Any:
    """Without ASCII white space at either end."""
    return _STRIP(input)


def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """The int32 length of each string, in "BYTE" or "UTF8_CHAR"."""
    return _LENGTH(input, characters=counts_characters(unit))


def regex_replace(input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None) -> Any:
    r"""Replace each match of an RE2 pattern, or only the first. `\1` in `rewrite` is the first group."""
    sought, replacement = plain_text(pattern), plain_text(rewrite)
    if not replace_global:  # Arrow's own limit matches a second time, without the text around the match.
        try:
            arrow("replace_substring_regex", Words.one(b"").array, sought, replacement)
        except pa.ArrowInvalid as error:
            raise InvalidArgumentError(f"regex_replace: {error}") from None
        sought, replacement = rb"\A(\C*?)(%s)" % sought, rb"\1" + re.sub(rb"\\(.)", _two_groups_later, replacement)
    return _REPLACE(input, pattern=sought, replacement=replacement)


def _two_groups_later(escape: re.Match[bytes]) -> bytes:
    if escape[1] in b"89":
        raise InvalidArgumentError("With replace_global=False, rewrite can refer to the first 7 groups.")
    return rb"\%d" % (int(escape[1]) + 2) if escape[1].isdigit() else escape[0]


def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Any:
    """Whether each whole string matches an RE2 pattern."""
    return _MATCH(input, pattern=rb"\A(?:%s)\z" % plain_text(pattern))


def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's FarmHash Fingerprint64, modulo `num_buckets`, as int64."""
    return _HASH(input, buckets=whole_number("num_buckets", num_buckets, 1, 2**63 - 1))


def _cut_out(words: Words, places: Array, counts: Array, characters: bool) -> Strings:
    data, offsets = words.buffers
    places = places * words.valid if words.valid is not None and np.count_nonzero(places) else places

    def find(start: int, stop: int, *found: Array) -> int:
        own = [numbers if len(numbers) == 1 else numbers[start:stop] for numbers in (places, counts)]
        if (size := kernels.text.find_parts(data, offsets[start : stop + 1], *own, characters, *found)) < 0:
            word = words.binary[start + ~size].as_py()
            raise InvalidArgumentError(f"Position {own[0][~size % len(own[0])]} is outside the string {word!r}.")
        return size

    return Strings(Words.of(*spans.copied(data, words.count, find), words.valid))


def _substr(x: Any, position: Dense, length: Dense, *, characters: bool) -> Dense:
    shape = (
        broadcast_shape("substr", x.shape, position.shape, length.shape) if position.shape or length.shape else x.shape
    )
    places, counts = [
        (n if n.size == 1 else np.broadcast_to(n, shape)).astype(INT64).ravel()
        for n in map(to_array, (position, length))
    ]
    if len(places) == len(counts) == 1:
        return reshaped(by_word(lambda words: _cut_out(words, places, counts, characters), x), shape)
    return reshaped(_cut_out(spread_to(x, shape), places, counts, characters), shape)


_SUBSTR = Op(
    "substr",
    _substr,
    lambda *inputs, characters: Abstract(broadcast_shape("substr", *[part.shape for part in inputs]), object),
    lambda *inputs, characters: _substr(*batching.aligned(inputs), characters=characters),
    per_value=True,
    devices=Devices.CPU,
)


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """At most `len` units of each string from `pos` on. A negative `pos` counts from the end."""
    place, count, characters = integers("pos", pos), integers("len", len), counts_characters(unit)
    if type(input) is RaggedTensor:
        return input.with_flat_values(substr(input.flat_values, place, count, unit))
    return apply(_SUBSTR, operand(input, dtypes.string), place, count, characters=characters)
