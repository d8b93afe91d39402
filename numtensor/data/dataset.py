"""The public `Dataset`. Its methods only check their arguments and extend a plan."""

import builtins
import itertools
import math
import os
import pickle
from collections import abc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.codecs import files
from numtensor.data import (
    buffering,
    combining,
    grouping,
    mapping,
    nesting,
    reports,
    selecting,
    sources,
    splitting,
    storing,
    transferring,
)
from numtensor.data.blocks import Block
from numtensor.data.collating import Collator, PaddingCollator, RaggedCollator
from numtensor.data.epochs import Chance
from numtensor.data.graph_mode import DatasetType, InGraphs
from numtensor.data.indexed import Table
from numtensor.data.iterator import Iterator, element_spec, tensors, whole_pass
from numtensor.data.node import Node, Signature
from numtensor.data.scanning import Scan
from numtensor.data.traced import Rows, making_rows
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.pickling import pickled
from numtensor.tensor import devices, dtypes, nest
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.spec import TensorSpec
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

AUTOTUNE = -1
INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2

Function = Callable[..., Any]

_CODECS = {None: None, "": None, "NONE": None, "GZIP": "zstd", "SNAPPY": "lz4"}
_USUAL_CYCLE_LENGTH = 4  # TensorFlow's is the number of cores, which would make the order depend on the machine.


class Dataset(InGraphs, metaclass=DatasetType):
    """A lazy sequence of elements, each a tensor or a structure of them. Start with a `from_` method or `range`.

    Each method returns a new dataset. `name`, `num_parallel_calls` and `deterministic` are accepted as hints: the order
    is always deterministic, and vectorised steps use all cores by themselves.
    """

    def __init__(self, plan: Node) -> None:
        self._plan = plan

    # Sources

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """One element for each row of the tensors, arrays, lists or frames in any nesting of dicts and tuples.

        A frame becomes a dict of its columns. Rows are taken by position, and the values are copied.
        """
        return _traced(Rows(tensors)) if making_rows() else Dataset(sources.slices(tensors))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """The one element `tensors`."""
        return _traced(Rows.from_tensors(tensors)) if making_rows() else Dataset(sources.whole(tensors))

    @staticmethod
    def from_generator(
        generator: Function,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields, called anew for each pass. `args` reach it as NumPy values.

        Describe an element by `output_signature`, a structure of specs, or by `output_types` and `output_shapes`.
        """
        if (output_signature is None) == (output_types is None) or (
            output_signature is not None and output_shapes is not None
        ):
            raise InvalidArgumentError("Give from_generator either an output_signature, or output_types.")
        if output_signature is None:
            structure, types = nest.flatten(output_types, lists=True)
            shapes = [None] * len(types) if output_shapes is None else structure.leaves(output_shapes)
            output_signature = structure.build(map(TensorSpec, shapes, types, strict=True))
        arguments = [convert_to_tensor(value).numpy() for value in (() if args is None else args)]
        return Dataset(sources.Generated(generator, arguments, output_signature))

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: str | None = None) -> Dataset:
        """The numbers of Python's `range(*args)`."""
        if making_rows():
            return _traced(Rows.range(args, output_type))
        numbers = builtins.range(*(whole_number("An argument of range", value) for value in args))
        return Dataset(sources.numbers(numbers, dtypes.as_dtype(output_type)))

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: str | None = None) -> Dataset:
        """The numbers from `start` on."""
        return Dataset(
            sources.counter(whole_number("start", start), whole_number("step", step), dtypes.as_dtype(dtype))
        )

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: str | None = None
    ) -> Dataset:
        """The paths that match a pattern or a list of them, shuffled on each pass unless `shuffle` is false.

        A wildcard does not match a hidden file, and `**` matches folders at any depth.
        """
        found = files.matching(file_pattern, InvalidArgumentError, each=False)
        paths = sorted(map(os.fsencode, {os.path.normpath(path): path for path in found}.values()))
        dataset = Dataset(sources.slices(paths))
        return dataset if shuffle is not None and not shuffle else dataset.shuffle(len(paths), seed)

    @staticmethod
    def load(path: str | os.PathLike[str], element_spec: Any = None, compression: str | None = None) -> Dataset:
        """What `save` wrote to the folder `path`. The file tells its compression; an `element_spec` is checked."""
        dataset = Dataset(storing.Loaded(Path(path)))
        structure, kinds = dataset._plan.signature
        if element_spec is not None and not all(
            spec.abstract().admits(kind) for spec, kind in zip(structure.leaves(element_spec), kinds, strict=True)
        ):
            raise InvalidArgumentError(f"The dataset at {str(path)!r} has {dataset.element_spec}, not {element_spec}.")
        return dataset

    # Functions of elements

    def map(
        self,
        map_func: Function,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """`map_func` of each element. A tuple is passed as separate arguments.

        Write it for one element. It is traced now and then run on many at once, or if that is not possible, as with
        `.numpy()`, called for each. Either way it keeps the values that it captures now. See `explain`.
        """
        return Dataset(mapping.Map.of(self._plan, map_func))

    def filter(self, predicate: Function, name: str | None = None) -> Dataset:
        """The elements for which `predicate` is true. It runs as in `map`, and a missing answer is false."""
        return Dataset(mapping.Filter(self._plan, predicate, until_false=False))

    def take_while(self, predicate: Function, name: str | None = None) -> Dataset:
        """The elements before the first for which `predicate` is false."""
        return Dataset(mapping.Filter(self._plan, predicate, until_false=True))

    def flat_map(self, map_func: Function, name: str | None = None) -> Dataset:
        """The elements of the dataset that `map_func` returns for each element."""
        return Dataset(nesting.FlatMap(self._plan, map_func))

    def interleave(
        self,
        map_func: Function,
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Like `flat_map`, but `block_length` (1) elements come from each of `cycle_length` (4) datasets in turn."""
        cycle = (
            _USUAL_CYCLE_LENGTH if cycle_length in (None, AUTOTUNE) else whole_number("cycle_length", cycle_length, 1)
        )
        block = 1 if block_length is None else whole_number("block_length", block_length, 1)
        return Dataset(nesting.Interleave(self._plan, map_func, cycle, block))

    def scan(self, initial_state: Any, scan_func: Function, name: str | None = None) -> Dataset:
        """The second results of `scan_func(state, element)`, whose first is the next state."""
        return Dataset(Scan(self._plan, initial_state, scan_func, reduces=False))

    def reduce(self, initial_state: Any, reduce_func: Function, name: str | None = None) -> Any:
        """The state after `state = reduce_func(state, element)` for each element."""
        return Dataset(Scan(self._plan, initial_state, reduce_func, reduces=True)).get_single_element()

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`."""
        return Dataset(_plan_of(transformation_func(self)))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset:
        """Drop the elements that failed in earlier steps. `log_warning` logs each."""
        return Dataset(selecting.IgnoreErrors(self._plan, bool(log_warning)))

    # Choosing and ordering

    def shuffle(
        self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: bool | None = True, name: str | None = None
    ) -> Dataset:
        """Draw elements at random from a sliding buffer. One as large as the dataset gives a uniform shuffle.

        The order depends only on `seed` and on how many passes came before.
        """
        whole = whole_number("buffer_size", buffer_size) == UNKNOWN_CARDINALITY and self._plan.count != math.inf
        size = math.inf if whole else whole_number("buffer_size", buffer_size, least=1)
        each_pass = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return Dataset(selecting.Shuffle(self._plan, size, Chance(seed, each_pass)))

    def take(self, count: Any, name: str | None = None) -> Dataset:
        """The first `count` elements, or all for -1."""
        count = whole_number("count", count)
        return Dataset(selecting.Span(self._plan, 0, math.inf if count < 0 else count))

    def skip(self, count: Any, name: str | None = None) -> Dataset:
        """All but the first `count` elements. Refused after a shuffle that changes on each pass; see `split`."""
        count = whole_number("count", count, least=0)
        steps = self._plan.steps(enter=lambda node: node.name not in ("repeat", "cache"))
        if any(node.reorders() for node in steps if not isinstance(node, mapping.Map)):
            raise InvalidArgumentError(
                "skip after shuffle would drop other elements on each pass, so a take/skip split would overlap. "
                "Use Dataset.split([0.8, 0.2]), or shuffle with reshuffle_each_iteration=False."
            )
        return Dataset(selecting.Span(self._plan, count, math.inf))

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element, from element `index` on."""
        shards = whole_number("num_shards", num_shards, least=1)
        return Dataset(selecting.Shard(self._plan, shards, whole_number("index", index, 0, shards - 1)))

    def repeat(self, count: Any = None, name: str | None = None) -> Dataset:
        """The elements `count` times over, or endlessly for None or -1."""
        times = -1 if count is None else whole_number("count", count, least=-1)
        return Dataset(selecting.Repeat(self._plan, math.inf if times == -1 else times))

    def unique(self, name: str | None = None) -> Dataset:
        """The first occurrence of each integer or string."""
        return Dataset(selecting.Unique(self._plan))

    def split(
        self, fractions: Sequence[float], *, seed: Any = None, stratify: Any = None, group: Any = None
    ) -> tuple[Dataset, ...]:
        """Divide the elements at random into disjoint parts, which are the same on every pass.

        `fractions` add up to 1. Parts keep the elements' order. After a `repeat`, or a `shuffle` that changes on each
        pass, the split applies to what went into it, and each part is then shuffled, batched and repeated alike.

        Each value of `stratify` gets the same shares, and the elements with one value of `group` stay together. Either
        is a column's name, a function of an element, or a value for each element.
        """
        shares = np.asarray(fractions)
        if shares.dtype.kind not in "iuf" or shares.ndim != 1 or (shares < 0).any() or not abs(shares.sum() - 1) < 1e-6:
            raise InvalidArgumentError(f"fractions must be a list that adds up to 1, like [0.8, 0.2]; got {fractions}.")
        return tuple(
            map(Dataset, splitting.split(self._plan, shares.tolist(), Chance(seed, each_pass=False), stratify, group))
        )

    # Batches and windows

    def _batched(self, size: Any, drop_remainder: bool, collate: Collator) -> Dataset:
        return Dataset(
            grouping.Batch(self._plan, whole_number("batch_size", size, least=1), bool(drop_remainder), collate)
        )

    def batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stack each `batch_size` elements. The last batch may be short, unless `drop_remainder` drops it."""
        return self._batched(batch_size, drop_remainder, Collator(self._plan))

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Like `batch`, but each axis is padded to its size in `padded_shapes`, or for None to the batch's largest.

        `padding_values` is one value, or one for each component; by default zero or the empty string.
        """
        return self._batched(batch_size, drop_remainder, PaddingCollator(self._plan, padded_shapes, padding_values))

    def ragged_batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        row_splits_dtype: Any = dtypes.int64,
        name: str | None = None,
    ) -> Dataset:
        """Like `batch`, but components whose shape may vary become ragged tensors."""
        if dtypes.as_dtype(row_splits_dtype) is not dtypes.int64:
            raise DTypeError("Row splits are always int64. Leave row_splits_dtype out.")
        return self._batched(batch_size, drop_remainder, RaggedCollator(self._plan))

    def unbatch(self, name: str | None = None) -> Dataset:
        """The slices of each element on its first axis."""
        return Dataset(grouping.Unbatch(self._plan))

    def rebatch(self, batch_size: Any, drop_remainder: bool = False, name: str | None = None) -> Dataset:
        """`unbatch` and then `batch`, with one size or with a list of sizes in turn."""
        sizes = [whole_number("batch_size", size, least=1) for size in np.atleast_1d(batch_size).tolist() or [0]]
        if len(set(sizes)) == 1:
            rows = (self._plan.signature.kinds[0].shape or [None])[0] if self._plan.exact else None
            return self.unbatch().batch(sizes[0], drop_remainder or (rows is not None and rows % sizes[0] == 0))
        return Dataset(grouping.BatchInTurns(grouping.Unbatch(self._plan), sizes, bool(drop_remainder)))

    def bucket_by_sequence_length(
        self,
        element_length_func: Function,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of elements whose lengths fall between the same two boundaries.

        There is one batch size more than there are boundaries. `pad_to_bucket_boundary` pads to the longest length of
        the bucket, and `no_padding` only stacks.
        """
        bounds = [whole_number("A bucket boundary", bound, least=1) for bound in bucket_boundaries]
        sizes = [whole_number("A batch size", size, least=1) for size in bucket_batch_sizes]
        if len(sizes) != len(bounds) + 1 or bounds != sorted(set(bounds)):
            raise InvalidArgumentError("bucket_boundaries must increase, and bucket_batch_sizes must be one longer.")

        def collator(bound: int | None) -> Collator | None:
            if no_padding:
                return Collator(self._plan)
            if not pad_to_bucket_boundary:
                return PaddingCollator(self._plan, padded_shapes, padding_values)
            return None if bound is None else PaddingCollator(self._plan, padded_shapes, padding_values, bound - 1)

        lengths = mapping.with_value(self._plan, element_length_func, "element length", "iu")
        return Dataset(
            grouping.Bucket(lengths, bounds, sizes, bool(drop_remainder), list(map(collator, [*bounds, None])))
        )

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """Datasets of `size` elements, `stride` apart, starting every `shift` elements. Each component gets its own."""
        given = {"size": size, "shift": size if shift is None else shift, "stride": stride}
        size, shift, stride = (whole_number(key, value, least=1) for key, value in given.items())
        return Dataset(grouping.Windows(self._plan, size, shift, stride, bool(drop_remainder), _window))

    # Several datasets

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """The datasets' elements side by side, in the structure that the datasets are given in, up to the shortest."""
        if bool(args) == (datasets is not None):
            raise InvalidArgumentError("Give zip its datasets either by position or as `datasets`.")
        given = datasets if not args else args[0] if len(args) == 1 else args
        if making_rows():
            return _traced(Rows.zip(given))
        structure, parts = nest.flatten(tuple(given) if isinstance(given, list) else given)
        return Dataset(combining.Zip(structure, _plans_of(parts)))

    def enumerate(self, start: Any = 0, name: str | None = None) -> Dataset:
        """Pairs of an int64 count from `start` and an element."""
        return Dataset.zip(Dataset.counter(start), self)

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """These elements, and then those of `dataset`, which have the same structure and dtypes."""
        return Dataset(combining.Concatenate(self._plan, _plan_of(dataset)))

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = True
    ) -> Dataset:
        """For each of the choices, the next element of that dataset. An empty one ends it or is skipped."""
        return Dataset(combining.Choose(_plans_of(datasets), _plan_of(choice_dataset), bool(stop_on_empty_dataset)))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Dataset:
        """The next element of a dataset that is chosen at random, by `weights`: a list, or a dataset of lists.

        With a `seed`, each pass chooses alike, unless `rerandomize_each_iteration` is true.
        """
        plans, chance = (
            _plans_of(datasets),
            Chance(seed, bool(seed is None if rerandomize_each_iteration is None else rerandomize_each_iteration)),
        )
        if isinstance(weights, Dataset):
            choices = weights.map(lambda row: ops.random.categorical(ops.log(row)[None], 1, seed=chance.seed)[0, 0])
            return Dataset(combining.Choose(plans, choices._plan, bool(stop_on_empty_dataset)))
        shares = np.ones(len(plans)) if weights is None else np.asarray(weights, np.float64)
        if shares.shape != (len(plans),) or not (shares >= 0).all() or not 0 < shares.sum() < math.inf:
            raise InvalidArgumentError(f"weights must be {len(plans)} numbers from 0 up, not all 0; got {weights}.")
        used = list(itertools.compress(plans, shares))
        return Dataset(
            combining.Choose(used, combining.Choices(shares[shares > 0], chance), bool(stop_on_empty_dataset))
        )

    # Keeping and running ahead

    def cache(self, filename: str | os.PathLike[str] = "", name: str | None = None) -> Dataset:
        """Keep the elements of the first whole pass: in memory, or in the file `filename + ".arrow"`.

        A file that another pipeline, or other data in memory, wrote is written anew.
        """
        return Dataset(
            storing.FileCache(self._plan, Path(f"{os.fspath(filename)}.arrow"))
            if filename
            else buffering.Cache(self._plan)
        )

    def prefetch(self, buffer_size: Any, name: str | None = None) -> Dataset:
        """Prepare `buffer_size` elements, or a block, ahead on another thread. `AUTOTUNE` is a few."""
        size = AUTOTUNE if buffer_size is None else whole_number("buffer_size", buffer_size, least=AUTOTUNE)
        return Dataset(buffering.Prefetch(self._plan, 4 if size == AUTOTUNE else size)) if size else self

    def to_device(self, device: str) -> Dataset:
        """The same elements on a device, such as "GPU:0", where the later steps then run.

        A table in memory is copied once and kept there. Anything else is copied a block at a time on each pass.
        """
        return Dataset(transferring.ToDevice(self._plan, devices.find(device), streamed=False))

    def prefetch_to_device(self, device: str, buffer_size: Any = AUTOTUNE) -> Dataset:
        """Like `prefetch`, and the thread also copies the elements to a device, while that works on earlier ones."""
        return Dataset(transferring.ToDevice(self._plan, devices.find(device), streamed=True)).prefetch(buffer_size)

    def progress(self, desc: str | None = None, **options: Any) -> Dataset:
        """Show a tqdm bar during each pass, with the total if it is known. `options` go to tqdm."""
        return Dataset(buffering.Progress(self._plan, {"desc": desc, **options}))

    def save(self, path: str | os.PathLike[str], compression: str | None = None) -> None:
        """Write one pass into the folder `path`, for `load`. "GZIP" selects Zstandard, and "SNAPPY" LZ4."""
        if compression not in _CODECS:
            raise InvalidArgumentError(f"compression must be None, 'GZIP' or 'SNAPPY'; got {compression!r}.")
        if self._plan.count == math.inf:
            raise InvalidArgumentError("The dataset is endless. Use take, or give repeat a count.")
        storing.save(self._plan, Path(path), _CODECS[compression])

    # Reading

    @property
    def element_spec(self) -> Any:
        """The structure of an element, with a spec for each tensor."""
        return element_spec(self._plan)

    def cardinality(self) -> Tensor:
        """The number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`, as an int64 tensor."""
        count = self._plan.count
        number = UNKNOWN_CARDINALITY if count is None else INFINITE_CARDINALITY if count == math.inf else count
        return Tensor(np.array(number, np.int64))

    def __len__(self) -> int:
        if self._plan.count is None:
            raise TypeError("Only a pass can tell this dataset's length. Count it with sum(1 for _ in dataset).")
        if self._plan.count == math.inf:
            raise TypeError("The dataset is endless, so it has no length. Use take, or give repeat a count.")
        return int(self._plan.count)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator:
        return Iterator(self._plan, numpy=False)

    def as_numpy_iterator(self) -> Iterator:
        """Iterate with NumPy arrays in place of tensors. Strings are `bytes`, and sparse tensors stay as they are."""
        return Iterator(self._plan, numpy=True)

    def get_single_element(self, name: str | None = None) -> Any:
        """The element of a dataset that has exactly one."""
        blocks = list(itertools.islice(whole_pass(self._plan), 2))
        if sum(map(len, blocks)) != 1:
            raise InvalidArgumentError(f"The dataset has {'more than one element' if blocks else 'no elements'}.")
        structure, kinds = self._plan.signature
        return structure.build(map(next, map(tensors, blocks[0].columns, kinds, strict=True)))

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each element and a column for each component. For batches, `unbatch` first."""
        return reports.to_pandas(self._plan)

    def explain(self) -> str:
        """The steps, and how each runs: by row numbers, vectorised, or per element and why."""
        return reports.explain(self._plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickled(self._plan),)

    def __repr__(self) -> str:
        return f"<Dataset element_spec={self.element_spec}>"

    def _repr_html_(self) -> str:
        return reports.as_html(self._plan)


def _unpickled(plan: bytes) -> Dataset:
    return Dataset(pickle.loads(plan))


def _traced(rows: Rows) -> Dataset:
    return rows  # type: ignore[return-value]


def _window(column: Any, kind: Abstract) -> Dataset:
    return Dataset(sources.InMemory("window", Table(Block([column], column.shape[0])), Signature(nest.LEAF, [kind])))


def _plan_of(dataset: Any) -> Node:
    if not isinstance(dataset, Dataset):
        raise DTypeError(f"Expected a Dataset; got a {type(dataset).__name__}.")
    return dataset._plan


def _plans_of(datasets: abc.Iterable[Any]) -> list[Node]:
    if not (plans := list(map(_plan_of, datasets))):
        raise InvalidArgumentError("Expected at least one dataset; got none.")
    return plans
