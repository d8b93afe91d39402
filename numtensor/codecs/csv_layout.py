"""How a CSV file is laid out, as people really save it: its delimiter, what stands above the table, and its header."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.errors import InvalidArgumentError

_DELIMITERS = ",;\t|"
_ROWS_LOOKED_AT = 200
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?\s*")


class Layout(NamedTuple):
    """`skipped` lines come before the first row of values. A column without a name has ""."""

    delimiter: str
    skipped: int
    names: list[str]
    header: list[str] | None


class _Row(NamedTuple):
    cells: list[str]
    end: int  # The number of its last line.

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def _rows(text: str, delimiter: str, quoting: bool) -> list[_Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    )
    rows: list[_Row] = []
    try:
        for cells in itertools.islice(reader, _ROWS_LOOKED_AT):
            rows += [row for row in [_Row([cell.strip() for cell in cells], reader.line_num)] if row.filled]
    except csv.Error:  # A very long field. The rows before it will do.
        pass
    return rows


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """How many rows have the commonest width, and that width. One cell counts only if no row has more."""
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(((count, width) for width, count in counts.items() if width > 1), default=(0, 1))


def _is_most(count: int, rows: Sequence[_Row]) -> bool:
    """Otherwise the file has one column, and the delimiter is only in some of its text."""
    return count >= min(2, len(rows)) and count >= 0.8 * len(rows) - 4


def _delimiter(text: str, quoting: bool) -> str:
    def merit(delimiter: str) -> tuple[bool, int, int]:
        rows = _rows(text, delimiter, quoting)
        count, width = _usual_width(rows)
        return _is_most(count, rows), count, width

    best = max(_DELIMITERS, key=merit)
    return best if merit(best)[0] else ","


def _is_values(first: _Row, others: Sequence[_Row]) -> bool | None:
    """Whether a row has numbers wherever the rows below it do. None if those have no column of numbers."""
    below = zip(*[row.cells for row in others if len(row.cells) == len(first.cells)], strict=True)
    above = [
        cell
        for cell, column in zip(first.cells, below, strict=False)
        if cell and 2 * sum(bool(_NUMBER.fullmatch(value)) for value in column) > sum(map(bool, column))
    ]
    return all(map(_NUMBER.fullmatch, above)) if above else None


def find_layout(
    text: str,
    delimiter: str | None,
    quoting: bool,
    names: Sequence[str] | None,
    header: bool | None,
    skip_rows: int | None,
) -> Layout:
    """`text` is the start of the file. What is None is worked out from it."""
    declared = re.match(r'"?sep=(.)"?\r?\n', text)
    skipped = skip_rows if skip_rows is not None else int(bool(declared))
    text = "".join(itertools.islice(io.StringIO(text, newline=""), skipped, None))
    delimiter = delimiter or (declared[1] if declared else _delimiter(text, quoting))
    rows = _rows(text, delimiter, quoting)
    count, width = _usual_width(rows) if names is None else (len(rows), len(names))
    if skip_rows is None and _is_most(count, rows):
        while len(rows) > 1 and width > 1 and _is_title(rows[0], rows[1:], width, names is None or bool(header)):
            del rows[0]
    if not rows:
        if names is None:
            raise InvalidArgumentError("it is empty.")
        return Layout(delimiter, skipped, list(names), None)
    first, values = rows[0], _is_values(rows[0], rows[1:])
    if header is None and names is not None:
        header = values is False or [cell.lower() for cell in first.cells] == [name.lower() for name in names]
    elif header is None and values and not _counts_up(first.cells):
        raise InvalidArgumentError(
            f"its first row, {delimiter.join(first.cells)[:60]!r}, looks like values and not like a header. Pass "
            "column_names=[...], or header=True."
        )
    if header is False and names is None:
        raise InvalidArgumentError("without a header, it needs column_names=[...].")
    if names is not None and len(first.cells) != len(names):
        raise InvalidArgumentError(
            f"line {skipped + first.end} has {len(first.cells)} fields, but there are {len(names)} column_names."
        )
    if header is False:
        return Layout(delimiter, skipped + first.end - 1 - "".join(first.cells).count("\n"), list(names or ()), None)
    return Layout(delimiter, skipped + first.end, list(names or _distinct(first.cells)), first.cells)


def _is_title(row: _Row, below: Sequence[_Row], width: int, before_header: bool) -> bool:
    """A spreadsheet pads a title to the table's width. Without a header, such a row could be values, and stays."""
    if not before_header:
        return len(row.cells) == 1
    fullest = max(other.filled for other in below)
    return (
        len(row.cells) != width
        or row.cells[0].startswith("# ")
        or (2 * row.filled <= fullest and row.filled <= 2 < fullest)
    )


def _counts_up(cells: list[str]) -> bool:
    """Headers such as years, or 0, 1, 2."""
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    whole = len(numbers) == sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 1
    return (
        whole
        and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        and (numbers[0] == 0 or numbers[0] > 1800)
    )


def _distinct(names: list[str]) -> list[str]:
    """Repeated names get ".1", ".2" and so on, as in pandas."""
    found: list[str] = []
    for name in names:
        spellings = (f"{name}.{turn}" if turn else name for turn in itertools.count())
        found.append(name and next(own for own in spellings if own not in found and (own == name or own not in names)))
    return found
