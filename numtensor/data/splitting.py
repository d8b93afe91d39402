"""Dividing a plan into disjoint random parts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor.data import order
from numtensor.data.buffering import Prefetch
from numtensor.data.epochs import Chance, Epoch
from numtensor.data.grouping import Batch
from numtensor.data.iterator import whole_pass
from numtensor.data.mapping import Map, with_value
from numtensor.data.node import Node
from numtensor.data.selecting import Part, Repeat, Shuffle
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.memory import allocate
from numtensor.ops.ordering import first_appearances
from numtensor.tensor.convert import borrowed_storage, dense
from numtensor.tensor.storage import Array
from numtensor.tracing import columns


def _moves_rows(node: Node) -> bool:
    return isinstance(node, Repeat) or node.reorders()


def split(plan: Node, fractions: Sequence[float], chance: Chance, stratify: Any, group: Any) -> list[Node]:
    """Split below any reshuffle or repeat, which would otherwise move rows between the parts."""
    if any(map(_moves_rows, plan.steps())):
        plain_map = type(plan) is Map and not plan.reorders() and stratify is None and group is None
        if not (plain_map or isinstance(plan, Shuffle | Repeat | Batch | Prefetch)):
            raise InvalidArgumentError(
                f"The rows of this {plan.name or 'filter'} repeat or change between passes. Call split first."
            )
        return [plan.on(part) for part in split(plan.parent, fractions, chance, stratify, group)]

    classes, groups = (
        None if key is None else _labels(plan, key, name) for name, key in [("stratify", stratify), ("group", group)]
    )
    known = (
        plan.count if plan.count is not None else next((len(own) for own in (classes, groups) if own is not None), None)
    )
    if known == math.inf:
        raise InvalidArgumentError("An endless dataset cannot be split. Use take first.")
    count = sum(map(len, whole_pass(plan))) if known is None else int(known)
    for name, labels in [("stratify", classes), ("group", groups)]:
        if labels is not None and len(labels) != count:
            raise InvalidArgumentError(f"{name} has {len(labels)} values, but the dataset has {count} elements.")
    allocate((count,), np.dtype(np.int64), "Splitting this dataset")
    groups = np.arange(count) if groups is None else groups
    part_of = _assigned(np.zeros(count, np.int64) if classes is None else classes, groups, fractions, chance)[groups]
    return [Part(plan, np.flatnonzero(part_of == part)) for part in range(len(fractions))]


def _labels(plan: Node, key: Any, name: str) -> Array:
    """A number for each element, which is equal where the key is: a column's name, a function, or the values."""
    if not isinstance(key, str) and not callable(key):
        values: Any = dense(borrowed_storage(key))
    else:
        place = -1
        if isinstance(key, str):
            places = [place for place, path in enumerate(plan.signature.structure.paths()) if path[-1:] == (key,)]
            if len(places) != 1:
                raise InvalidArgumentError(
                    f"{name}={key!r} must name one column of the elements, {plan.signature.structure}. For "
                    f"the labels of (features, labels), pass {name}=lambda features, label: label."
                )
            place = places[0]
        found = [
            block.columns[place] for block in whole_pass(plan if place >= 0 else with_value(plan, key, name, "biufO"))
        ]
        values = columns.joined(found) if found else np.empty(0, np.int64)
    if len(values.shape) != 1 or isinstance(values, columns.Listed):
        raise InvalidArgumentError(f"{name} must give one value for each element. Split before you batch.")
    return first_appearances(columns.on(values, None))


def _assigned(classes: Array, groups: Array, fractions: Sequence[float], chance: Chance) -> Array:
    """The part of each group. Within each class, groups in a random order fill one part after another."""
    sizes = np.bincount(groups)
    class_of = np.empty(len(sizes), np.int64)
    class_of[groups[::-1]] = classes[::-1]
    shuffled = np.concatenate(
        [np.empty(0, np.int64), *order.Shuffle(order.Rows(len(sizes)), math.inf, chance).blocks(0, Epoch({}))]
    )
    class_of[shuffled] = first_appearances(class_of[shuffled])  # The classes too come in a random order.
    queue = shuffled[np.argsort(class_of[shuffled], kind="stable")]
    starts = np.concatenate([[0], np.cumsum(np.bincount(class_of, sizes))])
    # Rounding the running totals, and not each class, keeps the whole parts right even with many small classes.
    quotas = np.diff(np.rint(starts[:, None] * np.cumsum(fractions)[:-1] / sum(fractions)), axis=0)
    middles = np.cumsum(sizes[queue]) - sizes[queue] / 2 - starts[class_of[queue]]
    parts = np.empty(len(sizes), np.int64)
    parts[queue] = (middles[:, None] > quotas[class_of[queue]]).sum(axis=1)
    return parts
