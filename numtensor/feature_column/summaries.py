"""What is learned from a column, in bounded memory. Each summary is made from one batch, and merges with another."""

import heapq
import itertools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.errors import DTypeError, ResourceExhaustedError
from numtensor.kernels import bulk
from numtensor.kernels.memory import allocate, contiguous
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.numbering import numbered
from numtensor.tensor.storage import Array
from numtensor.tensor.strings import BINARY, bytes_of

KEPT_QUANTILES = 1 << 13
_BINS, _COARSEST = 1 << 16, 1 / 1024
_MANY_WORDS = 1 << 15
KEPT_COUNTS = 1 << 20
MOST_DISTINCT = 1 << 24


class Moments(NamedTuple):
    """For each of a row's numbers: how many are finite, their mean, and the sum of their squared deviations."""

    counts: Array
    means: Array
    squares: Array

    @staticmethod
    def of(values: Array) -> Moments:
        found = np.empty((3, values.shape[1]))
        kernels.statistics.moments(contiguous(values.T).reshape(-1), len(values), *found)
        return Moments(found[0].astype(np.int64), found[1], found[2])

    def merged(self, other: Moments) -> Moments:
        counts, distance = self.counts + other.counts, other.means - self.means
        share = other.counts / np.maximum(counts, 1)
        with np.errstate(all="ignore"):
            squares = self.squares + other.squares + distance * share * self.counts * distance
        return Moments(counts, self.means + distance * share, squares)


class Ranks(NamedTuple):
    """Increasing values, each with how many it stands for: itself, and any just above it that were dropped."""

    values: Array
    weights: Array

    @staticmethod
    def joined(parts: list[Ranks]) -> Ranks:
        if len(parts) == 1:
            return parts[0]
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        order = values.argsort(kind="stable")  # Which only has to merge the parts.
        values = values[order]
        return Ranks(values, weights[order].astype(np.float64))._grouped(values[1:] != values[:-1])

    def _grouped(self, differs: Array) -> Ranks:
        """A value joins the one before it, unless it `differs`."""
        starts = np.flatnonzero(np.append(len(self.values) > 0, differs))
        return Ranks(self.values[starts], np.add.reduceat(self.weights, starts))

    def thinned(self) -> Ranks:
        """No rank moves by more than 1 / KEPT_QUANTILES, and a value that is more frequent than that stays alone."""
        if len(self.values) <= KEPT_QUANTILES:
            return self
        ends = np.cumsum(self.weights)
        step = ends[-1] / KEPT_QUANTILES
        cells = np.floor((ends - self.weights) / step)
        return self._grouped((cells[1:] > cells[:-1]) | (self.weights[1:] > step))


class Quantiles(NamedTuple):
    """A sketch of the finite values. Only parts of one level are thinned together, so each level adds one error.

    With n batches, a rank is off by at most 1 / 1024 + (1 + log2 n) / KEPT_QUANTILES: 0.4% for 2**23 batches.
    """

    levels: dict[int, Ranks]

    @staticmethod
    def of(values: Array) -> Quantiles:
        flat = values.reshape(-1)
        if flat.dtype.kind == "i" and flat.size and int(flat.max()) - (low := int(flat.min())) < KEPT_QUANTILES:
            counts = np.bincount(flat.astype(np.int64, copy=False) - low if low else flat)
            distinct, counts = np.flatnonzero(counts) + low, counts[counts > 0]
        elif len(flat) >= 8 * KEPT_QUANTILES:
            return Quantiles({0: _by_bins(contiguous(flat.astype(np.float64, copy=False))).thinned()})
        else:
            distinct, counts = np.unique(flat, return_counts=True)
        finite = np.isfinite(distinct)
        return Quantiles({0: Ranks(distinct[finite].astype(np.float64), counts[finite]).thinned()})

    def merged(self, other: Quantiles) -> Quantiles:
        levels = dict(self.levels)
        for level, ranks in other.levels.items():
            while level in levels:
                ranks, level = Ranks.joined([levels.pop(level), ranks]).thinned(), level + 1
            levels[level] = ranks
        return Quantiles(levels)

    @property
    def ranks(self) -> Ranks:
        return Ranks.joined(list(self.levels.values()))

    def median(self) -> float:
        values, weights = self.ranks
        ends = np.cumsum(weights)
        middle = (
            [ends.searchsorted(ends[-1] / 2, "left"), ends.searchsorted(ends[-1] / 2, "right")] if len(ends) else []
        )
        return float((values[middle] / 2).sum())

    def boundaries(self, buckets: int) -> tuple[float, ...]:
        """At most that many buckets, about equally full, except that a dominant value has one to itself."""
        values, weights = self.ranks
        if len(values) <= buckets:
            return _as_written(values[1:], values)
        dominant = _dominant(weights, buckets)
        runs = _runs_between(dominant, len(values))
        shares = _shared_out([weights[run] for run in runs], buckets - len(dominant))
        found = {values[place] for place in dominant if place}
        found |= {min(_just_above(values, place), values[place + 1]) for place in dominant if place + 1 < len(values)}
        for run, share in zip(runs, shares, strict=True):
            below = np.cumsum(weights[run])[:-1]
            targets = weights[run].sum() * np.arange(1, share) / share
            found.update(values[run][1:][((below[1:] + below[:-1]) / 2).searchsorted(targets)])
        return _as_written(np.array(sorted(found), np.float64), values)


def _as_written(boundaries: Array, values: Array) -> tuple[float, ...]:
    """The float32 0.4 is a little above 0.4. A boundary learned from it must let a served 0.4 into its bucket too."""
    with np.errstate(over="ignore"):
        if (values.astype(np.float32) == values).all():
            boundaries = np.minimum(boundaries, boundaries.astype(np.float32).astype(str).astype(np.float64))
    return tuple(boundaries.tolist())


def _by_bins(values: Array) -> Ranks:
    """Counting is several times quicker than sorting, which is left for the values in bins that are too coarse."""
    sample = np.abs(values[:: len(values) // KEPT_QUANTILES])
    sizes = sample[(sample > 0) & (sample < np.inf)].view(np.int64)
    low, high = (int(sizes.min()), int(sizes.max())) if len(sizes) else (0, 0)
    shift = ((high - low) // (_BINS // 2 - 3)).bit_length()
    bins, found = allocate(values.shape, np.dtype(np.uint16)), allocate((_BINS, 3), values.dtype)
    counts, least, greatest = found.T
    kernels.statistics.count_in_bins(values, values.view(np.int64), low, shift, bins, found.reshape(-1))
    used = np.flatnonzero(counts[1:] > 0) + 1
    counts, least = counts[used], least[used]
    too_full = (counts > counts.sum() * _COARSEST) & (least < greatest[used])
    if not too_full.any():
        return Ranks(least, counts)
    ranks, coarse = Ranks(least[~too_full], counts[~too_full]), np.zeros(_BINS, bool)
    coarse[used[too_full]] = True
    return Ranks.joined([ranks, Ranks(*np.unique(values[bulk.take(coarse, bins)], return_counts=True))])


def _runs_between(places: list[int], count: int) -> list[slice]:
    return [slice(low + 1, high) for low, high in itertools.pairwise([-1, *sorted(places), count]) if high > low + 1]


def _dominant(weights: Array, buckets: int) -> list[int]:
    """The values that would each fill a bucket, as long as the runs between them can still have one."""
    found: list[int] = []
    rest = weights.sum()
    for place in np.argsort(-weights, kind="stable")[:buckets].tolist():
        needed = len(found) + 1 + len(_runs_between([*found, place], len(weights)))
        if weights[place] * (buckets - len(found)) < rest or needed > buckets:
            break
        found.append(place)
        rest -= weights[place]
    return found


def _shared_out(runs: list[Array], buckets: int) -> list[int]:
    """One bucket for each run, and each further one for the run whose buckets are fullest."""
    shares = [1] * len(runs)
    sums = [float(run.sum()) for run in runs]
    offers = ((-sums[n] / own, n) for n, run in enumerate(runs) for own in range(1, min(len(run), buckets)))
    for _, n in heapq.nsmallest(buckets - len(runs), offers):
        shares[n] += 1
    return shares


def _just_above(values: Array, place: int) -> float:
    """The least boundary that leaves the value below it, in float32 too."""
    if (values == np.trunc(values)).all() and abs(values[place]) < 2**24:
        return values[place] + 1
    with np.errstate(over="ignore"):
        above = float(np.nextafter(np.float32(values[place]), np.float32(np.inf)))
    return max(above, values[place] + float(np.finfo(np.float32).tiny))


def counts_capacity(max_size: int | None) -> int | None:
    """How many values to count for a vocabulary of at most `max_size`."""
    return None if max_size is None else max(KEPT_COUNTS, 20 * max_size)


class Counts(NamedTuple):
    """How often each text or integer occurs, as tables of `values` and `counts` that are added up now and then.

    With a `capacity`, only so many of the most frequent are kept, by Misra and Gries's rule: a count is then too low by
    at most the number of values divided by the capacity.
    """

    key: str
    parts: list[pa.Table]
    capacity: int | None = None
    is_added_up: bool = False

    def merged(self, other: Counts) -> Counts:
        parts = [part for part in (*self.parts, *other.parts) if len(part)]
        if len({pa.types.is_integer(part["values"].type) for part in parts}) > 1:
            raise DTypeError(f"Column {self.key!r} has text in some batches and numbers in others. Convert all to one.")
        counts = self._replace(parts=parts, is_added_up=False)
        # Waiting until the parts have doubled keeps the work linear.
        return counts._added_up() if parts and sum(map(len, parts)) > 2 * len(parts[0]) + 4096 else counts

    def _added_up(self) -> Counts:
        kinds = {part["values"].type for part in self.parts}
        parts = self.parts
        if len(kinds) > 1:
            parts = [part.set_column(0, "values", part["values"].cast(pa.uint64())) for part in parts]
        whole = pa.concat_tables(parts).combine_chunks()
        codes, values = numbered(whole["values"].chunk(0))
        bulk.fold_into("add", counts := np.zeros(len(values), np.int64), codes, whole["counts"].to_numpy())
        if self.capacity is not None and len(counts) > self.capacity:
            least = np.partition(counts, -self.capacity - 1)[-self.capacity - 1]
            kept = np.argsort(-counts, kind="stable")[: self.capacity]
            values, counts = values.take(kept), counts[kept] - least
        if len(counts) > max(MOST_DISTINCT, self.capacity or 0):
            raise ResourceExhaustedError(
                f"Column {self.key!r} has more than {MOST_DISTINCT:,} distinct values. Give its vocabulary a max_size, "
                "or use categorical_column_with_hash_bucket."
            )
        return self._replace(parts=[pa.table({"values": values, "counts": counts})], is_added_up=True)

    def most_frequent(self) -> tuple[Any, Array]:
        """The values as an Arrow array, and their counts. Ties are in the order of the values."""
        if not any(map(len, self.parts)):
            return pa.array([], BINARY), np.empty(0, np.int64)
        (table,) = (self if self.is_added_up else self._added_up()).parts
        order = np.asarray(_by_count_then_value(table))
        return table["values"].chunk(0).take(order), table["counts"].to_numpy()[order]


def _by_count_then_value(table: pa.Table) -> Any:
    """Comparing text is slow, so many words are first put in order by their first 8 bytes."""
    keys = [("counts", "descending"), ("values", "ascending")]
    if len(table) < _MANY_WORDS or table["values"].type != BINARY:
        return arrow("sort_indices", table, keys)
    heads, counts = np.empty(len(table), np.uint64), table["counts"].to_numpy()
    kernels.text.heads(*bytes_of(table["values"].chunk(0)), heads)
    order = heads.byteswap(inplace=True).argsort()
    tied = np.diff(heads[order]) == 0
    if len(places := np.flatnonzero(np.append(tied, False) | np.append(False, tied))):
        order[places] = order[places][arrow("sort_indices", table["values"].take(order[places])).to_numpy()]
    fewer = (counts.max() - counts).astype(np.min_scalar_type(counts.max()))  # Narrow ones are sorted by radix.
    return order[fewer[order].argsort(kind="stable")]
