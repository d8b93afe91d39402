"""Which dtype and decimal mark a CSV column has, from a sample of its cells."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from numtensor.codecs.cells import (
    USUAL_GAPS,
    Field,
    all_match,
    any_matches,
    blanked,
    in_plain_digits,
    keeps_digits,
    matches,
    number_pattern,
)
from numtensor.errors import InvalidArgumentError
from numtensor.tensor import dtypes
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.strings import TEXT, bytes_of, text_from

_NOT_A_QUANTITY = r"[-+]?0[\dxX].*"
_LONGEST_EXACT_DIGITS = 15
_FEW_VALUES = 64


class Sample:
    """A column's distinct `values`, trimmed and without gaps."""

    def __init__(self, parts: list[pa.Array], gaps: tuple[str, ...]) -> None:
        text = pa.concat_arrays(parts) if parts else pa.array([], TEXT)
        self.values = blanked(arrow("utf8_trim_whitespace", text), [*gaps, *USUAL_GAPS]).drop_null()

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
    possible = {name: _possible_marks(values) for name, values in samples.items()}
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


def inferred_field(name: str, sample: Sample, marks: str, narrow: bool) -> Field:
    """The first dtype that holds each of the distinct values as it is written."""
    text = Field(name, dtypes.string, inferred=True)
    if not len(sample.values):
        return text
    if not narrow and sample.all_match("(?i:true|false)"):
        return Field(name, dtypes.bool, inferred=True)
    other_floats = r"|[-+]?(\.\d+([eE][-+]?\d+)?|(?i:inf|infinity))" * (marks[0] == ".")
    if not sample.all_match(number_pattern(marks) + other_floats) or sample.any_matches(_NOT_A_QUANTITY):
        return text
    values, forms = sample.values, sample.forms
    if marks[0] != "." or not sample.all_match(r"[-.\d][-+.\deE]*"):
        values, forms = (
            arrow("replace_substring_regex", in_plain_digits(own, marks), r"^\+", "") for own in (values, forms)
        )
    if all_match(forms, r"-?\d+"):
        for dtype in [dtypes.int32] * narrow + [dtypes.int64, dtypes.uint64]:
            with contextlib.suppress(pa.ArrowInvalid):
                values.cast(pa.from_numpy_dtype(dtype.dtype))
                return Field(name, dtype, inferred=True, marks=marks)
    if any_matches(forms, rf"-?\d{{{_LONGEST_EXACT_DIGITS + 2},}}"):
        return text
    dtype = dtypes.float32 if narrow and keeps_digits(values, pa.float32()) else dtypes.float64
    return Field(name, dtype, inferred=True, marks=marks)
