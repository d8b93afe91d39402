"""Which columns of a file a table reader gives, and in what structure."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numtensor.data.node import Signature
from numtensor.errors import InvalidArgumentError
from numtensor.tensor import nest
from numtensor.tensor.symbol import Abstract


def chosen_names(
    path: str, present: list[str], columns: Sequence[str] | None, label: str | None, dtypes: Mapping[str, Any] | None
) -> tuple[list[str], str | None, dict[str, Any]]:
    """The columns to read with the label last, the label, and the dtypes. Letter case counts only if it has to."""

    uses = collections.Counter(present)

    def found(name: str) -> str:
        if not isinstance(name, Hashable):
            raise InvalidArgumentError(f"Expected the name of one column; got {name!r}. For several labels, use map.")
        alike = [name] * uses[name] or [own for own in present if own.lower() == str(name).lower()]
        if uses[name] > 1:
            raise InvalidArgumentError(
                f"{path!r} has {uses[name]} columns named {name!r}. Rename one, or pass columns."
            )
        if len(alike) != 1:
            raise InvalidArgumentError(
                f"{path!r} has no column {name!r}. It has {present[:30]}{' and more' * (len(present) > 30)}."
            )
        return alike[0]

    if not isinstance(dtypes, Mapping | None):
        raise InvalidArgumentError(f"dtypes is a dict from column names to dtypes; got {dtypes!r}.")
    last = [] if label is None else [found(label)]
    names = list(map(found, present if columns is None else [columns] if isinstance(columns, str) else columns))
    if not (names := [*dict.fromkeys(name for name in names if name not in last), *last]):
        raise InvalidArgumentError(f"There is no column to read from {path!r}.")
    return names, next(iter(last), None), {found(name): dtype for name, dtype in (dtypes or {}).items()}


def row_signature(names: list[str], label: str | None, kinds: list[Abstract], container: type = dict) -> Signature:
    row = container((name, 0) for name in names if name != label)
    return Signature(nest.flatten(row if label is None else (row, 0))[0], kinds)
