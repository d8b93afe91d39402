"""What the steps of a dataset tell about its elements, for consumers that take rows and batches alike."""

import math

from numtensor.data.dataset import Dataset

_MAY_END_EARLY = ("take", "take_while", "zip", "choose_from_datasets")


def is_batched(dataset: Dataset) -> bool:
    """Elements of only vectors could be rows or batches. They are rows if nothing has batched the rows of a table."""
    plan = dataset._plan
    names = [step.name for step in plan.steps()]
    if any(kind.shape == () for kind in plan.signature.kinds):
        return False
    undone = 0
    for name in names:  # From the last step to the first.
        if name == "unbatch":
            undone += 1
        elif "batch" in name or "bucket" in name:
            if not undone:
                return True
            undone -= name != "rebatch"
    return not {"from_tensor_slices", "unbatch"} & set(names)


def is_endless(dataset: Dataset) -> bool:
    """Steps such as `filter` and `unbatch` make an infinite count unknown, so look behind them."""
    steps = dataset._plan.steps(lambda step: step.count is None and step.name not in _MAY_END_EARLY)
    return any(step.count == math.inf for step in steps)
