"""The notation for parts of splits, such as "train[:80%]+test"."""

import re
from collections.abc import Collection
from typing import NamedTuple

from numtensor.errors import InvalidArgumentError

_END = r"(?:(-?\d+(?:_\d+)*(?:\.\d+)?)%?)?"
_SLICE = re.compile(rf"(\w+)(?:\[{_END}:{_END}\])?")


class Slice(NamedTuple):
    text: str
    split: str
    start: float | None = None
    stop: float | None = None
    percent: bool = False

    def rows(self, count: int) -> range:
        """The rows that this takes of a split that has `count`."""
        limit = 100 if self.percent else count
        if any(end is not None and abs(end) > limit for end in (self.start, self.stop)):
            raise InvalidArgumentError(
                f"{self.text!r} reaches past the {count} examples of {self.split!r}. Keep its ends within ±{limit}."
            )
        # Each end is rounded on its own, so slices that share an end neither overlap nor leave a gap.
        start, stop = (
            None if end is None else round(end * count / 100 if self.percent else end)
            for end in (self.start, self.stop)
        )
        return range(count)[start:stop]


def parse(expression: object, splits: Collection[str]) -> list[Slice]:
    """The slices that `expression` joins with "+"."""
    if not isinstance(expression, str):
        raise InvalidArgumentError(f"split must be a string, or a list or tuple of strings; got {expression!r}.")
    slices = []
    for text in expression.replace(" ", "").split("+"):
        slices += [Slice(split, split) for split in splits] if text == "all" else [_parse_one(text, splits)]
    return slices


def _parse_one(text: str, splits: Collection[str]) -> Slice:
    match = _SLICE.fullmatch(text)
    if not match or ("." in text and "%" not in text):
        raise InvalidArgumentError(
            f"Cannot read the split {text!r}. Write it like 'train', 'train[:100]', 'train[80%:]' or 'train+test'."
        )
    split, start, stop = match.groups()
    if split not in splits:
        raise InvalidArgumentError(f"There is no split {split!r}. Use one of {list(splits)}, or 'all' with no slice.")
    return Slice(text, split, float(start) if start else None, float(stop) if stop else None, "%" in text)
