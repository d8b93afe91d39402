"""Random pipelines against a model in plain Python. An element of the model is an integer."""

import functools
import itertools
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numtensor as nt

Dataset = nt.data.Dataset


def chunks(items, size, drop=False):
    return [items[start : start + size] for start in range(0, len(items) - drop * (size - 1), size)]


def digest(values):
    """Depends on the order, the length and the padding of a batch."""
    flat = nt.reshape(values, [-1])
    return nt.reduce_sum((flat + 1) * nt.range(1, nt.size(flat, nt.int64) + 1)) % 97


def digest_of(values):
    return sum((value + 1) * place for place, value in enumerate(values, 1)) % 97


def padded(rows):
    return digest_of([value for row in rows for value in row + [0] * (max(map(len, rows)) - len(row))])


def run_of(x):
    return list(range(x % 4))


def interleaved(inners, cycle, length):
    waiting, slots = map(iter, inners), [None] * cycle
    for turn in itertools.cycle(range(cycle)):
        slots[turn] = slots[turn] or next(waiting, None)
        if not any(slots):
            return
        yield from (taken := list(itertools.islice(slots[turn] or (), length)))
        slots[turn] = slots[turn] if len(taken) == length else None


def bucketed(rows, size):
    held = [[], []]
    for row in rows:
        held[len(row) >= 2].append(row)
        if len(held[len(row) >= 2]) == size:
            yield padded(held[len(row) >= 2])
            held[len(row) >= 2] = []
    yield from map(padded, filter(None, held))


def shuffled(items, buffer):
    order = Dataset.range(len(items)).shuffle(buffer, 5, reshuffle_each_iteration=False)
    return [items[row] for row in order.as_numpy_iterator()]


def collatz(x):
    return x // 2 if x % 2 == 0 else 3 * x + 1


def alternating(first, second):
    return [x for pair in itertools.zip_longest(first, second) for x in pair if x is not None]


# Each takes the dataset or the list, and a number from 1 to 5.
STEPS = {
    "take": (lambda ds, n: ds.take(4 * n), lambda xs, n: xs[: 4 * n]),
    "skip": (lambda ds, n: ds.skip(n), lambda xs, n: xs[n:]),
    "shard": (lambda ds, n: ds.shard(n, n // 2), lambda xs, n: xs[n // 2 :: n]),
    "repeat": (lambda ds, n: ds.repeat(n % 3), lambda xs, n: xs * (n % 3)),
    "cycle": (lambda ds, n: ds.repeat().take(9 * n), lambda xs, n: (xs * 9 * n)[: 9 * n]),
    "shuffle": (lambda ds, n: ds.shuffle(n * n, 5, False), lambda xs, n: shuffled(xs, n * n)),
    "map": (lambda ds, n: ds.map(lambda x: x * n % 89), lambda xs, n: [x * n % 89 for x in xs]),
    "branch": (lambda ds, n: ds.map(collatz), lambda xs, n: list(map(collatz, xs))),
    "eager": (
        lambda ds, n: Dataset.range(0).concatenate(ds.map(lambda x: x.numpy() + n)),
        lambda xs, n: [x + n for x in xs],
    ),
    "py_function": (
        lambda ds, n: ds.map(lambda x: nt.ensure_shape(nt.py_function(collatz, [x], nt.int64), [])),
        lambda xs, n: list(map(collatz, xs)),
    ),
    "filter": (lambda ds, n: ds.filter(lambda x: x % 5 != n), lambda xs, n: [x for x in xs if x % 5 != n]),
    "take_while": (
        lambda ds, n: ds.take_while(lambda x: x != 7 * n),
        lambda xs, n: list(itertools.takewhile((7 * n).__ne__, xs)),
    ),
    "unique": (lambda ds, n: ds.unique(), lambda xs, n: list(dict.fromkeys(xs))),
    "errors": (
        lambda ds, n: ds.map(lambda x: 60 // (x % n)).ignore_errors(),
        lambda xs, n: [60 // (x % n) for x in xs if x % n],
    ),
    "errors_in_batches": (
        lambda ds, n: ds.map(lambda x: 60 // (x % 5)).batch(n).ignore_errors().map(digest),
        lambda xs, n: list(map(digest_of, chunks([60 // (x % 5) for x in xs if x % 5], n))),
    ),
    "batch": (lambda ds, n: ds.batch(n, n % 2).map(digest), lambda xs, n: list(map(digest_of, chunks(xs, n, n % 2)))),
    "shuffled_batches": (
        lambda ds, n: ds.batch(n).shuffle(4, 5, False).unbatch(),
        lambda xs, n: sum(shuffled(chunks(xs, n), 4), []),
    ),
    "batch_twice": (
        lambda ds, n: ds.batch(2, True).batch(n).map(digest),
        lambda xs, n: [digest_of(sum(rows, [])) for rows in chunks(chunks(xs, 2, True), n)],
    ),
    "rebatch": (
        lambda ds, n: ds.batch(3).rebatch([n, 6]).map(digest),
        lambda xs, n: [digest_of(part) for both in chunks(xs, n + 6) for part in (both[:n], both[n:]) if part],
    ),
    "padded": (
        lambda ds, n: ds.map(lambda x: nt.range(x % 4)).padded_batch(n).map(digest),
        lambda xs, n: list(map(padded, chunks(list(map(run_of, xs)), n))),
    ),
    "ragged": (
        lambda ds, n: ds.map(lambda x: nt.range(x % 4)).ragged_batch(n).unbatch().map(digest),
        lambda xs, n: [digest_of(run_of(x)) for x in xs],
    ),
    "bucket": (
        lambda ds, n: ds.map(lambda x: nt.range(x % 4)).bucket_by_sequence_length(nt.size, [2], [n, n]).map(digest),
        lambda xs, n: list(bucketed(map(run_of, xs), n)),
    ),
    "window": (
        lambda ds, n: ds.window(3, n, 1 + n % 2).flat_map(lambda w: w.batch(3)).map(digest),
        lambda xs, n: [digest_of(xs[start :: 1 + n % 2][:3]) for start in range(0, len(xs), n)],
    ),
    "flat_map": (lambda ds, n: ds.flat_map(lambda x: Dataset.range(x % 4)), lambda xs, n: sum(map(run_of, xs), [])),
    "inner_map": (
        lambda ds, n: ds.flat_map(
            lambda x: Dataset.range(n).skip(x % 3).map(lambda k: 12 // (k - 2) + x)
        ).ignore_errors(),
        lambda xs, n: [12 // (k - 2) + x for x in xs for k in range(x % 3, n) if k != 2],
    ),
    "interleave": (
        lambda ds, n: ds.interleave(lambda x: Dataset.from_tensors(x).repeat(x % 4), n, 2),
        lambda xs, n: list(interleaved([[x] * (x % 4) for x in xs], n, 2)),
    ),
    "interleave_eagerly": (
        lambda ds, n: Dataset.range(1).concatenate(ds).interleave(lambda x: Dataset.range(int(x) % 4), 2, n),
        lambda xs, n: list(interleaved(map(run_of, [0, *xs]), 2, n)),
    ),
    "zip": (
        lambda ds, n: Dataset.zip(ds, ds.skip(n)).map(nt.maximum),
        lambda xs, n: list(map(max, xs, xs[n:], strict=False)),
    ),
    "enumerate": (lambda ds, n: ds.enumerate(n).map(nt.add), lambda xs, n: list(map(sum, enumerate(xs, n)))),
    "concatenate": (lambda ds, n: ds.take(n).concatenate(ds), lambda xs, n: xs[:n] + xs),
    "choose": (
        lambda ds, n: Dataset.choose_from_datasets([ds, Dataset.range(n)], Dataset.range(2).repeat(), False),
        lambda xs, n: alternating(xs, range(n)),
    ),
    "running_sum": (
        lambda ds, n: ds.scan(np.int64(n), lambda s, x: (s + x, s % 9)),
        lambda xs, n: [s % 9 for s in itertools.accumulate([n, *xs])][:-1],
    ),
    "scan": (
        lambda ds, n: ds.scan(np.int64(n), lambda s, x: ((s * 3 + x) % 50,) * 2),
        lambda xs, n: list(itertools.accumulate([n, *xs], lambda s, x: (s * 3 + x) % 50))[1:],
    ),
    "cache": (lambda ds, n: ds.cache(), lambda xs, n: xs),
    "prefetch": (lambda ds, n: ds.prefetch(n), lambda xs, n: xs),
}

SOURCES = [
    Dataset.range,
    lambda rows: Dataset.from_tensor_slices(np.arange(rows)),
    lambda rows: Dataset.from_generator(lambda: range(rows), nt.int64, ()),
]

pipelines = st.tuples(
    st.sampled_from(SOURCES),
    st.integers(0, 40),
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 5)), min_size=1, max_size=5),
)


def built(source, rows, steps):
    return functools.reduce(lambda ds, step: STEPS[step[0]][0](ds, step[1]), steps, source(rows))


@pytest.mark.parametrize("block_rows", [1, 7, 1 << 17])
@pytest.mark.parametrize("thread_count", [1, 2])
@settings(max_examples=120)
@given(pipelines, st.integers(0, 9))
def test_pipelines_follow_the_model(block_rows, thread_count, pipeline, pause):
    stages = itertools.accumulate(pipeline[2], lambda xs, s: STEPS[s[0]][1](xs, s[1]), initial=list(range(pipeline[1])))
    *inputs, want = stages
    # As in TensorFlow, repeating a dataset of unknown length counts as endless, even if it turns out to be empty.
    countable = all(xs or name != "cycle" for xs, (name, _) in zip(inputs, pipeline[2], strict=True))
    with (
        mock.patch("numtensor.data.blocks.BLOCK_ROWS", block_rows),
        mock.patch("numtensor.settings._num_threads", thread_count),
    ):
        dataset = built(*pipeline)
        assert [list(dataset.as_numpy_iterator()) for _ in range(2)] == [want, want]
        assert not countable or int(dataset.cardinality()) in (len(want), nt.data.UNKNOWN_CARDINALITY)
        assert int(dataset.reduce(np.int64(0), nt.add)) == sum(want)

        first, second = iter(dataset), iter(built(*pipeline))
        before = list(map(int, itertools.islice(first, pause)))
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert before + list(map(int, second)) == want
