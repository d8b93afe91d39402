"""How a CSV file is laid out, as people really save it: its delimiter, what stands above the table, and its header."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from numtensor.errors import InvalidArgumentError

_DELIMITERS = "\t;|,"
_ROWS_LOOKED_AT, _LEAST_ROWS, _CELLS_LOOKED_AT = 200, 40, 10_000
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?\s*|[-+]?inf")


class Layout(NamedTuple):
    """`skipped` lines come before the first row of values. A column without a name has ""."""

    delimiter: str
    skipped: int
    names: list[str]
    header: list[str] | None
    digest: bytes = b""  # Of the start of the file.


class _Row(NamedTuple):
    cells: list[str]
    end: int  # The number of its last line.

    @property
    def start(self) -> int:
        return self.end - "".join(self.cells).count("\n")

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def _rows(text: str, delimiter: str, quoting: bool) -> list[_Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    )
    rows: list[_Row] = []
    full = 0
    try:
        for cells in itertools.islice(reader, _ROWS_LOOKED_AT):
            if any(stripped := list(map(str.strip, cells))):
                rows.append(_Row(stripped, reader.line_num))
            full += 2 * cells.count("") < len(cells) > 2
            if full * len(cells) > _CELLS_LOOKED_AT and full >= max(_LEAST_ROWS, 0.9 * len(rows)):
                break  # A wide table has shown enough.
    except csv.Error:  # A very long field. The rows before it will do.
        pass
    return rows


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """How many rows have the commonest width, and that width. One cell counts only if no row has more."""
    counts = collections.Counter([len(row.cells) for row in rows])
    return max(((count, width) for width, count in counts.items() if width > 1), default=(0, 1))


def _is_most(count: int, rows: Sequence[_Row]) -> bool:
    """Otherwise the file has one column, and the delimiter is only in some of its text."""
    return count >= min(2, len(rows)) and count >= 0.8 * len(rows) - 4


def _delimiter(text: str, quoting: bool, names: Sequence[str] | None) -> str:
    """Of delimiters that fit equally, the comma comes last: it is the likeliest to be part of a value."""

    def merit(delimiter: str) -> tuple[bool, bool, int]:
        rows = _rows(text, delimiter, quoting)
        count, width = _usual_width(rows)
        return _is_most(count, rows), width == len(names or ()), count

    present = [delimiter for delimiter in _DELIMITERS if delimiter in text]
    if present in ([], [","]):
        return ","
    merits = {delimiter: merit(delimiter) for delimiter in present}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][0] else ","


def _numbers_on_top(rows: Sequence[_Row], gaps: Collection[str]) -> list[bool]:
    """Whether the first row has a number, over each column of numbers. A header has none."""
    width = _usual_width(rows[1:])[1]
    below = zip(*[row.cells for row in rows[1:] if len(row.cells) == width], strict=True)
    return [
        bool(_NUMBER.fullmatch(cell))
        for cell, column in zip(rows[0].cells, below, strict=False)
        if cell not in gaps and (values := {*column} - {*gaps}) and all(map(_NUMBER.fullmatch, values))
    ]


def _lacks_numbers(rows: Sequence[_Row], gaps: Collection[str]) -> bool:
    """Whether the first row has words over all the columns of numbers, and there are several."""
    if sum(cell not in gaps and not _NUMBER.fullmatch(cell) for cell in rows[0].cells) < 2:
        return False
    return not any(found := _numbers_on_top(rows, gaps)) and len(found) > 1


def find_layout(
    text: str,
    delimiter: str | None,
    quoting: bool,
    names: Sequence[str] | None,
    header: bool | None,
    skip_rows: int | None,
    gaps: Collection[str],
) -> Layout:
    """`text` is the start of the file. What is None is worked out from it."""
    declared = re.match(r'"?sep=(.)"?\r?\n', text)
    skipped = skip_rows if skip_rows is not None else int(bool(declared))
    last = None if '"' in text else skipped + _ROWS_LOOKED_AT
    text = "".join(itertools.islice(io.StringIO(text, newline=""), skipped, last))
    delimiter = delimiter or (declared[1] if declared else _delimiter(text, quoting, names))
    rows = _rows(text, delimiter, quoting)
    count, width = _usual_width(rows) if names is None else (len(rows), len(names))
    is_table = width > 1 and _is_most(count, rows)
    if skip_rows is None and is_table and rows:
        if last_of_header := _stacked_header(rows):
            raise InvalidArgumentError(
                f"its header takes {last_of_header} lines, as pandas writes columns of several levels. Pass "
                f"skip_rows={skipped + last_of_header} and column_names."
            )
        del rows[: _title_rows(rows, width, names is None or bool(header), gaps)]
    if not rows:
        if names is None:
            raise InvalidArgumentError("it is empty.")
        return Layout(delimiter, skipped, list(names), None)
    first = rows[0]
    if header is None:
        header = _has_header(rows, names, gaps, delimiter)
    if header is False and names is None:
        raise InvalidArgumentError("without a header, it needs column_names=[...].")
    cells = first.cells
    if header and is_table and not any(any(row.cells[len(cells) :]) or any(row.cells[width:]) for row in rows):
        cells = (cells + [""] * width)[:width]  # Only the header, or only the other rows, end in a delimiter.
    if len(cells) != (width if is_table or names is not None else len(cells)):
        raise InvalidArgumentError(
            f"line {skipped + first.end} has {len(cells)} fields, but there are {width} "
            + (
                "in the rows below. Pass the delimiter, skip_rows or column_names."
                if names is None
                else "column_names."
            )
        )
    if not header:
        return Layout(delimiter, skipped + first.start - 1, list(names or ()), None)
    if len(rows) > 5 and _lacks_numbers(rows[1:], gaps):
        raise InvalidArgumentError(
            f"line {skipped + rows[1].end}, {delimiter.join(rows[1].cells)[:60]!r}, has no numbers where the rows "
            f"below do. For units, pass skip_rows={skipped + rows[1].end} and column_names; for gaps, na_values."
        )
    if names is None and "\ufffd" in "".join(cells):
        raise InvalidArgumentError("its header is not UTF-8. Pass the file's encoding, such as encoding='cp1252'.")
    return Layout(delimiter, skipped + first.end, list(names or _distinct(cells)), cells)


def _stacked_header(rows: Sequence[_Row]) -> int:
    """The line that names the index under several lines of names, or 0. It fills just what the first leaves empty."""
    top = rows[0].cells
    for row, below in itertools.pairwise(rows[2:6] if not top[0] else ()):
        if list(map(bool, row.cells)) == [not cell for cell in top] and not _NUMBER.fullmatch(row.cells[0]):
            repeats = len({*top} - {""}) < rows[0].filled
            return row.end if repeats or not rows[1].cells[0] or _NUMBER.fullmatch(below.cells[0]) else 0
    return 0


def _has_header(rows: Sequence[_Row], names: Sequence[str] | None, gaps: Collection[str], delimiter: str) -> bool:
    cells = rows[0].cells
    if names is None and not any(map(_NUMBER.fullmatch, cells)):
        return True
    numbers = {*_numbers_on_top(rows, gaps)}
    if names is None and (True not in numbers or _counts_up(cells)):
        return True
    if names is not None and [cell.lower() for cell in cells] == [name.lower() for name in names]:
        return True
    if names is not None and len(numbers) < 2:
        return numbers == {False}
    raise InvalidArgumentError(
        f"its first row, {delimiter.join(cells)[:60]!r}, may be values and not a header. Pass header=True, or "
        "header=False with column_names=[...]."
    )


def _is_indexed(row: _Row) -> bool:
    """pandas leaves the columns of its index unnamed."""
    return not row.cells[0] and bool(row.cells[-1])


def _title_rows(rows: Sequence[_Row], width: int, before_header: bool, gaps: Collection[str]) -> int:
    """A spreadsheet pads a title to the table's width. Without a header, such a row could be values, and stays."""
    if len(rows[0].cells) == width and rows[0].filled > 2 and not rows[0].cells[0].startswith("#"):
        return 0
    fullest = max(row.filled for row in rows)

    def is_odd(place: int) -> bool:
        row = rows[place]
        if len(row.cells) != width or not before_header:
            return before_header or len(row.cells) == 1
        if row.cells[0].startswith("#"):
            return True
        if _is_indexed(row) or (place and rows[place - 1].filled == width and rows[place - 1].end + 1 == row.start):
            return False  # A header, or a row of values under one that is marked with "#".
        is_dated = not place and rows[1].start > row.end + 1 and any(map(_NUMBER.fullmatch, row.cells))
        return is_dated or (2 * row.filled <= fullest and row.filled <= 2)

    odd = len(list(itertools.takewhile(is_odd, range(len(rows) - 1))))
    if not odd or not before_header:
        return odd
    above, first, numbers = rows[odd - 1], rows[odd], _numbers_on_top(rows[odd:], gaps)
    may_be_header = True not in numbers or _counts_up(first.cells)
    has_title = width > 2 or _counts_up(first.cells) or _is_indexed(first) or (may_be_header and len(above.cells) == 2)
    if {*numbers} == {False} or (above.filled == 1 and has_title):
        return odd
    if first.start > above.end + 1 and may_be_header:
        return odd  # A row of text that stands apart.
    # The header is then the last odd row that is not one of values, such as "#ai,1".
    odd -= 1
    while (
        odd
        and len(rows[odd - 1].cells) == width
        and {*_numbers_on_top(rows[odd:], gaps)} == {True}
        and not _counts_up(rows[odd].cells)
    ):
        odd -= 1
    return odd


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
    if len(set(names)) == len(names):
        return names
    found: list[str] = []
    for name in names:
        spellings = (f"{name}.{turn}" if turn else name for turn in itertools.count())
        found.append(name and next(own for own in spellings if own not in found and (own == name or own not in names)))
    return found
