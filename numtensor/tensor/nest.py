"""Structures of dicts, tuples and namedtuples around tensors. None is an empty place, and anything else a leaf."""

import itertools
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.tensor.frames import column_names, columns_of
from numtensor.tensor.from_python import DEEPEST_NESTING
from numtensor.tensor.tensor import Tensor

Path = tuple[Any, ...]

_USUAL_LEAVES = {Tensor, np.ndarray, int}


class Structure(NamedTuple):
    """A container's type, with its keys if it has any and its children. A leaf has no type."""

    kind: Any = None
    keys: tuple[Any, ...] | None = None
    children: tuple[Structure, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """This structure around the leaves."""
        source = iter(leaves)
        if self.kind is None or self.kind is NoneType:
            return None if self.kind else next(source)
        items = [next(source) if child is LEAF else child.build(source) for child in self.children]
        if self.keys is not None:
            return self.kind(zip(self.keys, items, strict=True))
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def zip(self, leaves: Iterator[Iterator[Any]]) -> Iterator[Any]:
        """`build` for each turn of an iterator for each leaf. No Python code runs for each result."""
        if self.kind is None or self.kind is NoneType:
            return itertools.repeat(None) if self.kind else next(leaves)
        rows: Iterator[Any]
        if self.children:
            rows = zip(*[child.zip(leaves) for child in self.children], strict=False)
        else:
            rows = itertools.repeat(())
        if self.keys is not None:
            return map(self.kind, map(zip, itertools.repeat(self.keys), rows))
        return itertools.starmap(self.kind, rows) if hasattr(self.kind, "_fields") else rows

    def leaves(self, value: Any) -> list[Any]:
        """What `value` has at this structure's leaves. Dicts may be in any order, and a list may stand for a tuple."""
        if self.kind is None:
            return [value]
        if self.kind is NoneType and value is None:
            return []
        if self.keys is not None and isinstance(value, Mapping) and value.keys() == set(self.keys):
            items: Any = [value[key] for key in self.keys]
        elif self.keys is None and isinstance(value, tuple | list) and len(value) == len(self.children):
            items = value
        else:
            found = flatten(value)[0] if isinstance(value, tuple | Mapping) else f"a {type(value).__name__}"
            raise InvalidArgumentError(f"Expected the structure {self}; got {found}.")
        if self.children.count(LEAF) == len(items):
            return list(items)
        return [leaf for child, item in zip(self.children, items, strict=True) for leaf in child.leaves(item)]

    def around(self, inner: Iterable[Structure]) -> Structure:
        """This structure with another at each leaf."""
        source = iter(inner)
        if self.kind is None:
            return next(source)
        return self._replace(children=tuple(child.around(source) for child in self.children))

    def without_lists(self) -> Structure:
        children = tuple(child.without_lists() for child in self.children)
        return Structure(tuple if self.kind is list else self.kind, self.keys, children)

    def paths(self) -> list[Path]:
        """The keys and positions that lead to each leaf."""
        steps = zip(self.keys or itertools.count(), self.children, strict=False)
        return [()] if self.kind is None else [(step, *path) for step, child in steps for path in child.paths()]

    def __str__(self) -> str:
        return repr(self.build(itertools.repeat(...))).replace("Ellipsis", "_")


LEAF = Structure()


def flatten(value: Any, lists: bool = False) -> tuple[Structure, list[Any]]:
    """The structure and the leaves. With `lists`, a list is a container; without, a frame is a dict of its columns."""
    leaves: list[Any] = []
    return _flatten(value, lists, leaves, DEEPEST_NESTING), leaves


def _flatten(value: Any, lists: bool, leaves: list[Any], depth: int) -> Structure:
    if depth < 0:
        raise InvalidArgumentError(f"Dicts and tuples are nested more than {DEEPEST_NESTING} deep.")
    if type(value) not in _USUAL_LEAVES:
        if isinstance(value, tuple) or (lists and isinstance(value, list)):
            kind = type(value) if hasattr(value, "_fields") else tuple if isinstance(value, tuple) else list
            return Structure(kind, None, tuple([_flatten(item, lists, leaves, depth - 1) for item in value]))
        if not lists and type(value) is not dict and (names := column_names(value)) is not None:
            value = columns_of(value, names)
        if isinstance(value, Mapping):
            children = tuple([_flatten(item, lists, leaves, depth - 1) for item in value.values()])
            return Structure(OrderedDict if isinstance(value, OrderedDict) else dict, tuple(value), children)
        if value is None:
            return Structure(NoneType)
    leaves.append(value)
    return LEAF


def describe(path: Path) -> str:
    """A leaf's name for an error message."""
    if path and isinstance(path[-1], str):
        return f"Column {path[-1]!r}"
    return "Component " + "".join(f"[{key!r}]" for key in path) if path else "The input"
