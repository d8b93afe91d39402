"""Dividing a plan into disjoint random parts."""

import math
from collections.abc import Sequence

import numpy as np

from numtensor.data.plan import Batch, Node, Repeat, Rows, Select, Shuffle
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.memory import allocate


def split(plan: Node, fractions: Sequence[float], seed: int) -> list[Node]:
    """Split below any reshuffle or repeat, which would otherwise move rows between the parts."""
    if plan.reshuffles or any(isinstance(node, Repeat) for node in plan.steps()):
        if not isinstance(plan, Shuffle | Repeat | Batch):
            raise InvalidArgumentError(
                "After a shuffle or repeat, take and skip give no fixed set of rows to split. Call split first."
            )
        return [plan.on(part) for part in split(plan.parent, fractions, seed)]

    count = int(plan.count)
    part_of = allocate((count,), np.min_scalar_type(len(fractions)), "Splitting this dataset")
    order = np.concatenate([np.empty(0, np.int64), *Shuffle(Rows(count), math.inf, seed, False).start_pass()])
    ends = np.rint(np.cumsum(fractions) / sum(fractions) * count).astype(np.int64)
    for part, positions in enumerate(np.split(order, ends[:-1])):
        part_of[positions] = part
    return [Select(plan, np.flatnonzero(part_of == part)) for part in range(len(fractions))]
