"""How functions in a pipeline run: what they capture, when they run, and where their errors come."""

import itertools
import pickle
import signal
import sys
import threading
import time
import traceback
import tracemalloc
import types
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from tests.helpers import output_of, start_python

Dataset = nt.data.Dataset

turn = None


def values(dataset):
    return [element.tolist() for element in dataset.as_numpy_iterator()]


def add_turn(x):
    return x + turn


@pytest.mark.parametrize("prepare", [lambda x: x, lambda x: x.numpy()], ids=["traced", "eager"])
def test_each_map_keeps_the_loop_variable_of_its_turn(prepare):
    global turn
    datasets = []
    for local in (1, 2):
        turn = 10 * local
        datasets.append(Dataset.range(2).map(lambda x: add_turn(prepare(x)) + local))  # noqa: B023
    assert list(map(values, datasets)) == [[11, 12], [22, 23]]


def test_an_eager_function_still_assigns_to_its_closure_and_runs_once_for_each_element():
    calls = 0

    def count(x):
        nonlocal calls
        value = x.numpy()
        calls += 1
        return value

    dataset = Dataset.range(5).shuffle(5).map(count)
    assert (calls, dataset.element_spec, calls) == (0, nt.TensorSpec([], nt.int64), 1)
    assert (sorted(values(dataset.map(lambda x: x + 1).repeat(1))), calls) == ([1, 2, 3, 4, 5], 5)


def test_a_traced_map_after_an_eager_one_follows_each_shape():
    dataset = Dataset.range(1, 4).map(lambda n: np.ones(n.numpy(), int)).map(lambda v: v * v.shape[0])
    assert values(dataset) == [[1], [2, 2], [3, 3, 3]]
    assert values(dataset.padded_batch(3)) == [[[1, 0, 0], [2, 2, 0], [3, 3, 3]]]


def test_effects_run_in_element_order_and_only_on_demand():
    log = []

    def noting(name):
        return lambda x: nt.numpy_function(lambda x: log.append(f"{name}{x}") or x, [x], nt.int64)

    iterator = iter(Dataset.range(99).map(noting("f")).map(noting("g")).take(3).batch(2))
    next(iterator)
    assert log == ["f0", "g0", "f1", "g1"]
    assert (len(list(iterator)), log[4:]) == (1, ["f2", "g2"])


def test_a_generator_is_not_read_ahead():
    source = itertools.count()
    iterator = iter(Dataset.from_generator(lambda: source, nt.int64, ()).map(lambda x: x * 2).batch(40))
    assert (next(iterator).shape, next(iterator).shape, next(source)) == ([40], [40], 80)


def test_a_layer_in_a_map_is_traced_and_sees_each_change_of_its_weights():
    layer = nt.layers.DenseFeatures(fc.embedding_column(fc.categorical_column_with_identity("n", 1), 1))
    dataset = Dataset.from_tensor_slices(({"n": [0] * 8}, range(8))).batch(2).map(lambda x, y: (layer(x), y))
    seen = []
    layer.set_weights([[[0]]])
    for step, (x, _) in enumerate(dataset, 1):
        seen.append(x.numpy().max())
        layer.set_weights([[[step]]])
    assert seen == [0, 1, 2, 3]
    assert "per element" not in dataset.explain()


def test_a_variable_is_read_as_each_batch_is_asked_for():
    scale = nt.Variable(np.int64(1))
    batches = Dataset.range(1, 7).map(lambda x: x * scale).batch(3)
    assert [(x.numpy().tolist(), scale.assign(10))[0] for x in batches] == [[1, 2, 3], [40, 50, 60]]


@pytest.mark.parametrize("prepare", [lambda x: x, lambda x: x.numpy()], ids=["traced", "eager"])
def test_seeded_draws_differ_by_element_and_pass_but_not_by_block(prepare):
    def passes(block_rows):
        with mock.patch("numtensor.data.blocks.BLOCK_ROWS", block_rows):
            dataset = Dataset.range(30).map(
                lambda x: nt.random.uniform([], seed=1) if prepare(x) % 2 else nt.random.normal([], seed=1)
            )
            return values(dataset) + values(dataset)

    assert passes(1) == passes(7) == passes(1000)
    assert len(set(passes(7))) == 60


def test_a_generator_in_a_module_or_a_base_class_is_not_frozen():
    module = types.ModuleType("augmenting")
    module.generator = np.random.default_rng(0)

    class Base:
        generator = np.random.default_rng(0)

        def __call__(self, _):
            return self.generator.random()

    for function in (lambda _: module.generator.random(), type("Derived", (Base,), {})()):
        assert len(set(values(Dataset.range(5).map(function)))) == 5


def test_shards_do_not_repeat_each_others_draws():
    shards = [Dataset.range(6).shard(2, n).map(lambda _: nt.random.uniform([], seed=1)) for n in range(2)]
    assert len({*values(shards[0]), *values(shards[1])}) == 6


def test_an_empty_dataset_passes_through_eager_maps():
    empty = Dataset.range(3).filter(lambda x: x < 0).map(lambda x: (x.numpy(), 1)).map(lambda a, b: a + b)
    assert (values(empty.batch(2)), values(empty.concatenate(Dataset.range(1)))) == ([], [0])


def test_take_counts_only_good_elements_when_errors_are_ignored():
    assert values(Dataset.range(9).map(lambda x: 6 // (x - 1)).take(3).ignore_errors()) == [-6, 6, 3]


def test_explain_tells_how_each_step_runs():
    def scale(x):
        return x * 2

    def shift(x):
        return x + 1

    dataset = Dataset.range(9).map(scale).map(shift).shuffle(3).filter(lambda x: x.numpy() > 1).batch(2)
    assert [" ".join(line.split()) for line in dataset.explain().splitlines()] == [
        "range(rows=9) one gather for each column of a block",
        "map(function=scale + shift) vectorised, after the rows are chosen",
        "shuffle(buffer_size=3, seed=None, reshuffle=True) by row numbers",
        "filter(function=<lambda>) per element, because it reads the values of a tensor",
        "batch(size=2, drop_remainder=False) a block at a time",
    ]


def test_fusing_maps_loses_no_error():
    assert values(
        Dataset.from_tensor_slices(["1", "x"]).map(nt.strings.to_number).map(lambda _: 0).ignore_errors()
    ) == [0]


def test_ignoring_errors_after_zip_keeps_the_pairs():
    numbers = Dataset.from_tensor_slices(["0", "x", "2"]).map(nt.strings.to_number)
    assert [(int(a), int(b)) for a, b in numbers.enumerate().ignore_errors()] == [(0, 0), (2, 2)]


def test_a_gap_fails_a_filter():
    frame = pd.DataFrame({"town": ["Oslo", None, "Rome"], "n": [1, 2, 3]})
    assert Dataset.from_tensor_slices(frame).filter(lambda row: row["town"] != "Rome").to_pandas()["n"].tolist() == [1]


def test_a_column_of_lists_stays_ragged_through_a_map():
    dataset = Dataset.from_tensor_slices(pd.DataFrame({"tags": [["a"], [], ["b", "c"]]})).map(
        lambda row: {**row, "n": nt.size(row["tags"])}
    )
    (batch,) = dataset.batch(3)
    assert (batch["tags"].to_list(), batch["n"].numpy().tolist()) == ([[b"a"], [], [b"b", b"c"]], [1, 0, 2])


def test_a_long_inner_range_is_not_made_at_once():
    assert values(Dataset.from_tensor_slices([2, 2**60]).flat_map(Dataset.range).take(4)) == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ds: ds.map(lambda x, y: x), "missing 1 required"),
        (lambda ds: ds.map(lambda x: x + 0.5), "Cannot convert 0.5"),
        (lambda ds: ds.filter(lambda x: x + 1), "must return one boolean"),
        (lambda ds: list(ds.map(lambda x: Dataset.range(x))), "use flat_map"),
        (lambda ds: list(ds.flat_map(lambda x: x)), "must return a Dataset"),
        (lambda ds: list(ds.map(lambda x: "a" if x.numpy() else 1)), "unlike its first"),
        (
            lambda ds: list(ds.map(lambda x: {"v": nt.range(x)}).batch(2)),
            r"Column 'v'.*\(0,\) and \(1,\).*padded_batch",
        ),
        (lambda ds: list(ds.map(lambda x: next(iter(())) if x.numpy() else 1)), "raised StopIteration"),
        (lambda ds: ds.flat_map(lambda x: Dataset.range(x + 2).shuffle(4)).split([0.5, 0.5]), "Call split first"),
        (lambda ds: ds.filter(lambda _: nt.random.uniform([]) < 0.5).split([0.5, 0.5]), "Call split first"),
        (lambda ds: Dataset.sample_from_datasets([ds, ds]).skip(1), "would overlap"),
        (lambda ds: Dataset.zip(shuffled := ds.shuffle(3), shuffled.cache()), "mispaired"),
        (lambda ds: iter(ds).load_state_dict({"version": 1}), "whole iterator state"),
        (lambda ds: ds.repeat().to_pandas(), "endless"),
        (lambda ds: ds.repeat().reduce(0, nt.add), "endless"),
        (lambda ds: len(ds.filter(lambda x: x > 0)), "Only a pass"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        make(Dataset.range(3))


def prefetch_threads():
    return [thread for thread in threading.enumerate() if "prefetch" in thread.name]


def test_a_workers_error_comes_at_its_element_with_the_users_traceback():
    def picky(x):
        if x.numpy() == 2:
            raise KeyError("two")
        return x

    iterator = iter(Dataset.range(10**9).map(picky).prefetch(8))
    assert [int(next(iterator)) for _ in range(2)] == [0, 1]
    with pytest.raises(KeyError) as raised:
        next(iterator)
    assert 'raise KeyError("two")' in "".join(traceback.format_tb(raised.tb))
    assert int(next(iterator)) == 3
    del iterator, raised
    assert prefetch_threads() == []


def test_an_abandoned_iterator_leaves_no_thread():
    for _ in Dataset.range(9).repeat().prefetch(2).map(lambda x: x.numpy()).batch(2).prefetch(2):
        assert len(prefetch_threads()) == 2
        break
    assert prefetch_threads() == []


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_a_waiting_consumer_and_its_thread():
    def slow():
        signal.raise_signal(signal.SIGINT)
        yield from (time.sleep(0.05) or 1 for _ in itertools.count())

    with pytest.raises(KeyboardInterrupt):
        list(Dataset.from_generator(slow, nt.int32).prefetch(1))
    assert prefetch_threads() == []


def test_the_interpreter_exits_while_a_thread_prefetches():
    assert (
        output_of(
            start_python(
                "import numtensor as nt; it = iter(nt.data.Dataset.range(9).repeat().prefetch(1)); print(int(next(it)))"
            )
        )
        == "0"
    )


@pytest.fixture
def peak_megabytes(monkeypatch):
    monkeypatch.setattr("numtensor.kernels.memory._POOLED_BYTES", 2**40)  # So that tracemalloc sees every array.

    def measure(dataset):
        next(iter(dataset))
        tracemalloc.start()
        for _ in dataset:
            pass
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    return measure


def test_large_elements_make_small_blocks(peak_megabytes):
    dataset = Dataset.range(60).map(lambda x: nt.cast(x, nt.float32) + nt.ones([2_500_000]))
    assert peak_megabytes(dataset) < 60
    assert peak_megabytes(dataset.filter(lambda x: x[0] > 0).shuffle(2).batch(2).prefetch(1)) < 200


def test_an_endless_source_runs_in_flat_memory(peak_megabytes):
    endless = (
        Dataset.counter()
        .filter(lambda x: x % 3 > 0)
        .shuffle(1000)
        .window(2)
        .flat_map(lambda w: w.batch(2))
        .batch(50_000)
    )
    assert peak_megabytes(endless.take(60)) < 1.3 * peak_megabytes(endless.take(6))


def test_a_dataset_with_lambdas_pickles():
    dataset = (
        Dataset.range(6)
        .map(lambda x: x * 2)
        .filter(lambda x: x.numpy() > 2)
        .flat_map(lambda x: Dataset.from_tensors(x))
        .batch(9)
    )
    assert values(pickle.loads(pickle.dumps(dataset))) == values(dataset) == [[4, 6, 8, 10]]


def test_a_pytorch_worker_reshuffles_each_epoch(monkeypatch):
    def epoch(base_seed, worker):
        info = mock.Mock(seed=base_seed + worker, id=worker)
        monkeypatch.setitem(sys.modules, "torch.utils.data", mock.Mock(get_worker_info=lambda: info))
        return values(pickle.loads(saved))

    saved = pickle.dumps(Dataset.range(30).shuffle(30))
    assert epoch(100, 0) == epoch(100, 1) != epoch(200, 0)


def test_progress_shows_the_total(capsys):
    assert values(Dataset.range(7).batch(2).progress("epoch"))[-1] == [6]
    assert "4/4" in capsys.readouterr().err
