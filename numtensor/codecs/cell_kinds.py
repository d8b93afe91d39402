"""Which dtype and decimal mark a CSV column has, from a sample of its cells."""

import contextlib
import functools
import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from numtensor.codecs.cells import (
    USUAL_GAPS,
    Field,
    all_match,
    any_matches,
    blanked,
    in_plain_digits,
    is_utf8,
    keeps_digits,
    matches,
    number_pattern,
)
from numtensor.codecs.csv_rows import Cells
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import threads
from numtensor.kernels.codes import DECIMAL, GAP, ODD, WHOLE
from numtensor.tensor import dtypes
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.strings import BINARY, TEXT, bytes_of, text_from

_NOT_A_QUANTITY = r"[-+]?0[\dxX].*"
_LONGEST_EXACT_DIGITS = 15
_FEW_VALUES = 64
_BOOLEANS, _OTHER_FLOATS = "(?i:true|false)", r"[-+]?(\.\d+([eE][-+]?\d+)?|(?i:inf|infinity))"
_NOT_A_WORD = re.compile("|".join([number_pattern(".,"), number_pattern(",."), _BOOLEANS, _OTHER_FLOATS]))
_HAS_WORD = 2 * ODD
_ANY_FLOAT = -np.inf, np.inf, 0


class Sample:
    """A column's distinct `values`, trimmed and without gaps."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values

    @functools.cached_property
    def forms(self) -> pa.Array:
        """The few ways in which the values are written: with 1 for each digit, except a 0 that no digit precedes."""
        data, offsets = bytes_of(self.values)
        digits = data - ord("0") < 10
        follows = np.append(False, digits)
        follows[offsets] = False
        changed = digits & (follows[:-1] | (data != ord("0")))
        return text_from(data - changed * (data - ord("1")), offsets).view(TEXT).unique()

    def all_match(self, pattern: str) -> bool:
        return all_match(self.values[:_FEW_VALUES], pattern) and all_match(self.forms, pattern)

    def any_matches(self, pattern: str) -> bool:
        return any_matches(self.forms, pattern)


# A column that is clearly of one of these kinds needs no closer look, so one value stands for it.
# `pa.array` would import pandas.
_WHOLE_NUMBERS, _DECIMALS, _WORDS = (
    Sample(text_from(value, np.array([0, len(value)])).view(TEXT)) for value in (b"1", b"0.5", b"word")
)


def _obvious(cells: Cells, places: list[int], gaps: Collection[str]) -> list[int]:
    """For these columns, the ways in which numbers are written, with _HAS_WORD if the first other cell is one."""
    if not places or not cells.rows:
        return [GAP] * len(places)
    kinds = cells.numbers(places, np.dtype(np.float64), ".", _ANY_FLOAT)[1]
    found = np.bitwise_or.reduce(kinds, axis=1)
    if len(odd := np.flatnonzero(found & ODD)):
        others = cells.at((kinds[odd] == ODD).argmax(1), np.array(places)[odd]).text(0).view(BINARY).to_pylist()
        words = [other.decode(errors="replace").strip() for other in others]
        found[odd[[word not in gaps and not _NOT_A_WORD.fullmatch(word) for word in words]]] |= _HAS_WORD
    return found.tolist()


def with_words(names: Sequence[str], cells: Cells, gaps: Sequence[str]) -> set[str]:
    """The columns that their first rows show to be text."""
    head = Cells(cells.data, cells.spans[: 2 * cells.width * _FEW_VALUES], cells.width)
    found = _obvious(head, list(range(cells.width)), [*gaps, *USUAL_GAPS])
    return {name for name, kinds in zip(names, found, strict=True) if kinds & _HAS_WORD}


def samples_of(
    names: Sequence[str], words: set[str], tables: Sequence[tuple[list[str], Cells]], gaps: Sequence[str], narrow: bool
) -> dict[str, Sample]:
    """Each named column's sample, from tables with their own column names. `words` are known to be text.

    `narrow` dtypes depend on every number.
    """
    gaps, written = [*gaps, *USUAL_GAPS], {name: _HAS_WORD if name in words else GAP for name in names}
    places = [{name: place for place, name in enumerate(own) if written.get(name) == GAP} for own, _ in tables]
    found = threads.parallel_map(lambda n: _obvious(tables[n][1], list(places[n].values()), gaps), range(len(tables)))
    for own, kinds in zip(places, found, strict=True):
        for name, kind in zip(own, kinds, strict=True):
            written[name] |= kind

    def sample(name: str) -> Sample:
        if written[name] & _HAS_WORD:
            return _WORDS
        if not narrow and written[name] == WHOLE:
            return _WHOLE_NUMBERS
        if not narrow and written[name] & (DECIMAL | ODD) == DECIMAL:
            return _DECIMALS
        parts = [cells.text(own[name]).unique() for own, (_, cells) in zip(places, tables, strict=True) if name in own]
        text = pa.concat_arrays(parts) if parts else pa.array([], TEXT)
        return Sample(blanked(arrow("utf8_trim_whitespace", text), gaps).drop_null()) if is_utf8(text) else _WORDS

    return {name: sample(name) for name in names}


def _possible_marks(sample: Sample) -> list[str]:
    """The ways to read all the values as numbers, apart from those with a mark for thousands that never occurs."""
    plain = {marks: sample.all_match(number_pattern(marks)) for marks in ".,"}
    return [
        own if plain[own] else own + other
        for own, other in (".,", ",.")
        if plain[own] or sample.all_match(number_pattern(own + other))
    ]


def number_marks(samples: dict[str, Sample], names: Sequence[str], delimiter: str) -> dict[str, str]:
    """Each named column's decimal point, and any mark for thousands. What could mean two things is an error."""
    possible = dict(zip(samples, map(functools.cache(_possible_marks), samples.values()), strict=True))
    shown = {ways[0][0] for ways in possible.values() if len(ways) == 1}
    has_commas, found = "," in shown and delimiter != ",", {}
    for name in names:
        ways, sample = possible[name], samples[name]
        if ways == [".", ","]:  # Only whole numbers so far.
            found[name] = "," if has_commas else "."
        elif ways in ([], ["."]) or (ways == [".", ",."] and not has_commas):
            found[name] = "."
        elif "," in ways and delimiter != "," and shown == {","}:
            found[name] = ","
        elif len(ways) == 1 and sample.all_match("[^,]*"):  # Such as 10.100.200.123, which stays text.
            found[name] = "."
        elif len(ways) == 1 and len(ways[0]) == 2 and sample.any_matches(".*[.,].*[.,].*"):
            found[name] = ways[0]
        elif ".," in ways and delimiter == "," and shown == {"."}:
            found[name] = ".,"
        else:
            values = sample.values
            raise InvalidArgumentError(
                f"column {name!r} holds {values.filter(matches(values, '.*[.,].*'))[0].as_py()!r}, whose mark may be a "
                f"decimal point or not. Say which it is, with read_csv's decimal=',' or decimal='.', or keep the text "
                f"with dtypes={{{name!r}: nt.string}}."
            )
    return found


def inferred_fields(samples: dict[str, Sample], marks: dict[str, str], narrow: bool) -> dict[str, Field]:
    """For each column in `marks`. Those that share a sample are looked at once."""
    dtype_of = functools.cache(_inferred_dtype)
    return {
        name: Field(name, dtype_of(samples[name], own, narrow), inferred=True, marks=own) for name, own in marks.items()
    }


def _inferred_dtype(sample: Sample, marks: str, narrow: bool) -> DType:
    """The first dtype that holds each of the distinct values as it is written."""
    if not len(sample.values):
        return dtypes.string
    if not narrow and sample.all_match(_BOOLEANS):
        return dtypes.bool
    other_floats = f"|{_OTHER_FLOATS}" * (marks[0] == ".")
    if not sample.all_match(number_pattern(marks) + other_floats) or sample.any_matches(_NOT_A_QUANTITY):
        return dtypes.string
    values, forms = sample.values, sample.forms
    if marks[0] != "." or not sample.all_match(r"[-.\d][-+.\deE]*"):
        values, forms = (
            arrow("replace_substring_regex", in_plain_digits(own, marks), r"^\+", "") for own in (values, forms)
        )
    if all_match(forms, r"-?\d+"):
        for dtype in [dtypes.int32] * narrow + [dtypes.int64, dtypes.uint64]:
            with contextlib.suppress(pa.ArrowInvalid):
                values.cast(pa.from_numpy_dtype(dtype.dtype))
                return dtype
    if any_matches(forms, rf"-?\d{{{_LONGEST_EXACT_DIGITS + 2},}}"):
        return dtypes.string
    return dtypes.float32 if narrow and keeps_digits(values, pa.float32()) else dtypes.float64
