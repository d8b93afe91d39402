"""Feature columns and datasets for PyTorch."""

import itertools
import operator
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numtensor import data, layers
from numtensor.data.batched import is_batched
from numtensor.data.epochs import Epoch
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.extras import required, uncompiled
from numtensor.kernels.gpu.array import ARRAYS
from numtensor.layers.handoff import Bag, Handoff, Lookup, as_layer
from numtensor.layers.labels import LabelEncoder
from numtensor.ops.random import key_of
from numtensor.tensor import nest
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.tensor import Tensor
from numtensor.tracing.captures import global_generators

torch = required("torch", "interop.torch", "torch")

_EPOCH_BITS = 24
_LABEL_FORMS = {
    "classes": ("CrossEntropyLoss", "NLLLoss", "MultiMarginLoss", "cross_entropy", "nll_loss"),
    "binary": ("BCELoss", "BCEWithLogitsLoss", "binary_cross_entropy", "binary_cross_entropy_with_logits"),
    "numbers": (
        "MSELoss",
        "L1Loss",
        "SmoothL1Loss",
        "HuberLoss",
        "PoissonNLLLoss",
        "mse_loss",
        "l1_loss",
        "huber_loss",
    ),
}


def _to_torch(array: Any) -> Any:
    if type(array) is not np.ndarray:
        return torch.from_dlpack(Tensor(array))
    own = array.flags.writeable and array.flags.c_contiguous
    return torch.from_numpy(array if own else array.copy())


class DenseFeatures(torch.nn.Module):  # type: ignore[misc, name-defined]
    """A layer as a module whose embedding tables are parameters, in `tables`. It takes the layer's batches.

    Args:
        features: A fitted `nt.layers.DenseFeatures`, or a list of columns that learn nothing.
        sparse: Give the tables sparse gradients, for `SparseAdam` or `SGD`.
    """

    def __init__(self, features: layers.DenseFeatures | Sequence[Any], sparse: bool = False) -> None:
        super().__init__()
        self._handoff, self.sparse = Handoff(layer := as_layer(features)), sparse
        self.out_features = self._handoff.width
        trained = set(map(id, layer.trainable_weights))
        self.tables = torch.nn.ParameterList(
            torch.nn.Parameter(torch.from_numpy(table.numpy()), id(table) in trained) for table in layer.weights
        )
        self.register_buffer("_like", torch.empty(0), persistent=False)  # It follows `.to(device, dtype)`.

    def forward(self, batch: Any) -> Any:
        return uncompiled(DenseFeatures._encoded)(self, batch)

    def _encoded(self, batch: Any) -> Any:
        fixed, bags = self._handoff(batch)
        numbers = None if fixed is None else _to_torch(fixed).to(self._like)
        if not bags:
            return numbers
        parts = [numbers[:, p] if isinstance(p, slice) else self._combined(p, bags[p.bag]) for p in self._handoff.parts]  # type: ignore[index]
        return torch.cat(parts, 1)

    def _combined(self, lookup: Lookup, bag: Bag) -> Any:
        table, functional = self.tables[lookup.table], torch.nn.functional
        ids, splits = (_to_torch(array).to(table.device, torch.int64) for array in (bag.ids, bag.splits))
        if lookup.max_norm is not None:  # PyTorch's own would change the table.
            table = functional.embedding(ids, table, sparse=self.sparse)
            table = table * (lookup.max_norm / table.norm(dim=1, keepdim=True).clamp_min(max(lookup.max_norm, 1e-30)))
            ids = torch.arange(len(ids), device=ids.device)
        options = {"mode": "sum", "include_last_offset": True, "sparse": self.sparse and lookup.max_norm is None}
        return functional.embedding_bag(
            ids, table, splits, per_sample_weights=_to_torch(bag.factors).to(table), **options
        )

    def to_layer(self) -> layers.DenseFeatures:
        """A new plain layer with the trained tables, for saving or serving."""
        return self._handoff.with_tables([table.detach().float().cpu().numpy() for table in self.tables])

    def get_extra_state(self) -> Any:
        """A checkpoint's mark of the learned vocabularies."""
        return torch.tensor(self._handoff.mark)

    def set_extra_state(self, state: Any) -> None:
        """Refuse a checkpoint of other vocabularies."""
        self._handoff.check_mark(state.float().cpu().numpy())

    def extra_repr(self) -> str:
        return f"out_features={self.out_features}"


class IterableDataset(torch.utils.data.IterableDataset):  # type: ignore[misc, name-defined]
    """A batched `Dataset` for a training loop, or for `DataLoader(..., batch_size=None)`.

    Numbers become PyTorch tensors; text, lists and integers with gaps stay as they are, for `DenseFeatures`. Each batch
    goes to one worker of one rank, and all of them shuffle alike, and anew in each epoch.

    Args:
        loss: A loss of PyTorch's, or one of "binary", "classes" and "numbers". The labels of `(features, labels)` then
            come as it needs them: int64 of shape (rows,) for classes, and otherwise float32 of shape (rows, 1).
        classes: The labels' possible values, such as `layer.classes`. A label becomes its position.
        rank, world_size: By default those of `torch.distributed`.
        drop_uneven: Leave the last few batches out if that gives all ranks equally many, as DDP without `join` needs.
    """

    def __init__(
        self,
        dataset: data.Dataset,
        loss: Any = None,
        classes: Sequence[Any] | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        drop_uneven: bool = False,
    ) -> None:
        if not isinstance(dataset, data.Dataset):
            raise DTypeError(f"Expected a numtensor Dataset; got a {type(dataset).__name__}.")
        if not is_batched(dataset):
            raise InvalidArgumentError(
                f"The dataset's elements are single rows: {dataset.element_spec}. Call dataset.batch(32) first, and "
                "give a DataLoader batch_size=None."
            )
        if (rank is None) != (world_size is None):
            raise InvalidArgumentError("Give both rank and world_size, or neither.")
        if world_size is None:
            running = torch.distributed.is_available() and torch.distributed.is_initialized()
            rank, world_size = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if running else (0, 1)
        self._ranks = whole_number("world_size", world_size, least=1)
        self._rank = whole_number("rank", rank, 0, self._ranks - 1)
        self._dataset = dataset.take(len(dataset) // self._ranks * self._ranks) if drop_uneven else dataset
        self._form, self._encode = None if loss is None else _label_form(loss), LabelEncoder(classes)
        self._passes = 0
        self._epoch = torch.zeros(2, dtype=torch.int64).share_memory_()  # The latest pass, and what `set_epoch` chose.

    def __len__(self) -> int:
        return len(range(self._rank, len(self._dataset), self._ranks))

    def set_epoch(self, epoch: int) -> None:
        """Fix the order of the coming passes. Needed only to resume, or if a rank makes passes of its own."""
        self._epoch[1] = whole_number("epoch", epoch, least=0) + 1

    def _next_epoch(self, worker: Any) -> int:
        """Workers are copies, so the count is in shared memory. All of one pass write the same word there."""
        self._passes += 1
        token = key_of(worker and worker.seed - worker.id, self._passes) >> _EPOCH_BITS
        latest, count = divmod(int(self._epoch[0]), 1 << _EPOCH_BITS)
        self._epoch[0] = (token << _EPOCH_BITS) + (count := (count + (latest != token)) % (1 << _EPOCH_BITS))
        return int(self._epoch[1]) or count

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        own, shares = (
            self._rank + self._ranks * (worker.id if worker else 0),
            self._ranks * (worker.num_workers if worker else 1),
        )
        by_row_numbers = shares > 1 and self._dataset._plan.indexed() is not None
        plan = (self._dataset.shard(shares, own) if by_row_numbers else self._dataset)._plan
        number, chances = self._next_epoch(worker), enumerate(plan.upcoming_epoch().passes)
        # A seed that was drawn at random differs between the ranks, whose shards would then overlap.
        seeds = {c: c.seed if self._ranks == 1 or c.given_seed is not None else key_of(place) for place, c in chances}
        epoch = Epoch({chance: (seed, number) for chance, seed in seeds.items()})
        elements: Iterator[Any] = data.Iterator(plan, numpy=False, epoch=epoch)
        if shares > 1 and not by_row_numbers:
            # All run the user's Python for every element with the same random numbers, and so come to the same batches.
            states = _random_states(key_of(worker.seed - worker.id if self._ranks == 1 else 0, number) % 2**32)
            if worker is None:
                elements = _drawing_from(states, elements)
            else:
                _exchange(states)
            elements = itertools.islice(elements, own, None, shares)
        return map(self._converted, elements)

    def _converted(self, element: Any) -> Any:
        if type(element) is tuple and len(element) > 1 and not isinstance(element[1], dict | tuple):
            return _numbers_to_torch(element[0]), self._labels(element[1]), *map(_numbers_to_torch, element[2:])
        if self._form or self._encode.classes:
            raise InvalidArgumentError("With a loss or classes, the elements must be (features, labels).")
        return _numbers_to_torch(element)

    def _labels(self, given: Any) -> Any:
        if self._form is None and self._encode.classes is None and given._data.dtype != object:
            return _numbers_to_torch(given)
        labels = self._encode(given)
        if self._form == "classes" and labels.shape[1:] in ((), (1,)):
            _refuse(labels, (labels < 0) | (labels % 1 != 0) if labels.dtype != bool else False, "whole numbers from 0")
            labels = labels.reshape(-1).astype(np.int64)
        elif self._form is not None:
            _refuse(labels, self._form == "binary" and (labels < 0) | (labels > 1), "from 0 to 1")
            labels = labels.astype(np.float32).reshape(*labels.shape[:1], *labels.shape[1:] or (1,))
        return _to_torch(labels).to(given._data.gpu.index) if hasattr(given._data, "gpu") else _to_torch(labels)


def _random_states(seed: int) -> list[Any]:
    of_torch = torch.Generator().manual_seed(seed).get_state().numpy()
    return [random.Random(seed).getstate(), np.random.RandomState(seed).get_state(legacy=False), of_torch]


def _exchange(states: list[Any]) -> list[Any]:
    """Give Python's, NumPy's and PyTorch's global generators these states, and return the ones that they had."""
    before = []
    for (get, put), state in zip(global_generators(), states, strict=True):
        before.append(get())
        put(state)
    return before


def _drawing_from(states: list[Any], elements: Iterator[Any]) -> Iterator[Any]:
    """Between the elements, the training loop has its own random numbers back."""

    def following() -> Any:
        outer = _exchange(states)
        try:
            return next(elements)
        finally:
            states[:] = _exchange(outer)

    return map(operator.call, itertools.repeat(following))


def _refuse(labels: Any, wrong: Any, wanted: str) -> None:
    if np.count_nonzero(wrong):
        raise InvalidArgumentError(
            f"This loss takes labels that are {wanted}; got {labels[wrong][0]}. Pass classes=[...]."
        )


def _label_form(loss: Any) -> str:
    names = {
        getattr(loss, "__name__", None),
        *(kind.__name__ for kind in type(loss).__mro__),
        loss if type(loss) is str else None,
    }
    for form, losses in _LABEL_FORMS.items():
        if names & set(itertools.chain([form], losses)):
            return form
    raise InvalidArgumentError(f"The labels for {loss!r} are not known. Pass loss='binary', 'classes' or 'numbers'.")


def _numbers_to_torch(value: Any) -> Any:
    if type(value) is Tensor:
        return _to_torch(value._data) if type(value._data) in ARRAYS else value
    if type(value) is dict:
        return {key: _numbers_to_torch(item) for key, item in value.items()}
    structure, leaves = nest.flatten(value)
    return value if structure == nest.LEAF else structure.build(map(_numbers_to_torch, leaves))
