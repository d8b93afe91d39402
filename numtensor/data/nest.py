"""Structures of dicts, tuples and namedtuples. Anything else, a list too, is a leaf; None is an empty place."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from numtensor.errors import InvalidArgumentError
from numtensor.tensor.frames import column_names, columns_of
from numtensor.tensor.from_python import DEEPEST_NESTING

Path = tuple[Any, ...]


def map_leaves(function: Callable[[Path, Any], Any], value: Any, path: Path = ()) -> Any:
    """The same structure with `function(path, leaf)` for each leaf. A frame becomes a dict of its columns."""
    if len(path) > DEEPEST_NESTING:
        raise InvalidArgumentError(f"Dicts and tuples are nested more than {DEEPEST_NESTING} deep.")
    if (names := column_names(value)) is not None:
        value = columns_of(value, names)
    if isinstance(value, Mapping):
        kind = OrderedDict if isinstance(value, OrderedDict) else dict
        return kind((key, map_leaves(function, item, (*path, key))) for key, item in value.items())
    if isinstance(value, tuple):
        items = [map_leaves(function, item, (*path, index)) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return None if value is None else function(path, value)


def zip_structure(structure: Any, leaves: Iterator[Iterator[Any]]) -> Iterator[Any]:
    """Elements shaped like `structure`, from an iterator for each leaf. No Python code runs for each element."""
    if structure is None:
        return itertools.repeat(None)
    if not isinstance(structure, dict | tuple):
        return next(leaves)
    parts = [zip_structure(part, leaves) for part in (structure.values() if isinstance(structure, dict) else structure)]
    rows = zip(*parts, strict=False) if parts else itertools.repeat(())
    if isinstance(structure, dict):
        return map(type(structure), map(zip, itertools.repeat(tuple(structure)), rows))
    return itertools.starmap(type(structure), rows) if hasattr(structure, "_fields") else rows


def describe(path: Path) -> str:
    """A leaf's name for an error message."""
    if path and isinstance(path[-1], str):
        return f"Column {path[-1]!r}"
    return "Component " + "".join(f"[{key!r}]" for key in path) if path else "The input"
