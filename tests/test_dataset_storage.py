"""Saving, caching in files, resuming, splitting, and leaving for pandas."""

import collections
import contextlib
import itertools
import json
import signal
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor.errors import InvalidArgumentError, NotFoundError
from tests.helpers import output_of, start_python

Dataset = nt.data.Dataset
Pair = collections.namedtuple("Pair", "left right")


def everything():
    """One of each kind of component. tests/saved/version_1 holds this, so it must not change."""
    rows = {
        "id": pd.array([2**60, None, 3], "Int64"),
        "word": ["a", None, "é"],
        "grid": np.arange(12, dtype=np.float16).reshape(3, 2, 2),
        "tags": nt.ragged.constant([["x"], [], ["y", "z"]]),
        "nested": nt.ragged.constant([[[1], []], [], [[2, 3]]]),
        7: nt.SparseTensor([[0, 1], [2, 0]], [0.5, 1.5], [3, 2]),
    }
    source = Dataset.from_tensor_slices((rows, [2, 0, 1]))
    return source.map(lambda row, n: (row, Pair(nt.ones([n, 3 - n], nt.bool), None), nt.zeros([0, 2])))


def shown(dataset):
    return repr((list(dataset), dataset.element_spec))


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
@pytest.mark.parametrize(
    "make",
    [
        everything,
        lambda: everything().take(0),
        lambda: everything().map(lambda row, *_: row).batch(2),
        lambda: Dataset.range(3).map(lambda n: np.ones([1] * int(n))),
    ],
)
def test_what_is_saved_loads_the_same(tmp_path, make, compression):
    make().save(tmp_path, compression)
    assert shown(Dataset.load(tmp_path, make().element_spec)) == shown(make())


def test_a_file_of_format_version_1_opens():
    assert shown(Dataset.load(Path(__file__).parent / "saved" / "version_1")) == shown(everything())


def test_many_blocks_and_saving_over_the_source(tmp_path):
    with mock.patch("numtensor.data.blocks.BLOCK_BYTES", 100):
        Dataset.range(500).save(tmp_path)
        Dataset.load(tmp_path).map(lambda x: -x).save(tmp_path)
    assert (len(Dataset.load(tmp_path)), [int(x) for x in Dataset.load(tmp_path).skip(498)]) == (500, [-498, -499])


@pytest.fixture(scope="module")
def saved_bytes(tmp_path_factory):
    everything().save(folder := tmp_path_factory.mktemp("saved"))
    return (folder / "dataset.arrow").read_bytes()


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_a_damaged_file_is_an_error_and_never_shorter(tmp_path_factory, saved_bytes, place, byte, cut):
    at, folder = int(place * len(saved_bytes)), tmp_path_factory.mktemp("damaged")
    (folder / "dataset.arrow").write_bytes(saved_bytes[:at] + (b"" if cut else bytes([byte]) + saved_bytes[at + 1 :]))
    with pytest.raises(InvalidArgumentError, match="damaged") if cut else contextlib.suppress(InvalidArgumentError):
        assert len(list(Dataset.load(folder))) == 3


def test_an_absent_or_newer_file_says_so(tmp_path):
    with pytest.raises(NotFoundError, match="no saved dataset"):
        Dataset.load(tmp_path)
    with mock.patch("numtensor.data.arrow_format.FORMAT_VERSION", 99):
        Dataset.range(1).save(tmp_path)
    with pytest.raises(InvalidArgumentError, match=r"version 99.*Upgrade"):
        Dataset.load(tmp_path)


CACHING = """
    import os, numpy as np, numtensor as nt
    def rows():
        print("generating", flush=True)
        for n in range(30):
            if n == 20 and os.environ.get("DIE"):
                os.kill(os.getpid(), 9)
            yield np.full(100_000, n)
    scale = {"by": np.int64(2)}
    source = nt.data.Dataset.from_generator(rows, nt.int64).map(lambda x: x.numpy() * scale["by"])
    print(sum(int(x[0]) for x in source.shuffle(3).cache(os.environ["CACHE"])))
"""


def test_a_killed_writer_leaves_no_cache_and_a_whole_one_serves_the_next_process(tmp_path):
    killed = start_python(CACHING, CACHE=str(tmp_path / "rows"), DIE="1")
    killed.communicate()
    assert (killed.returncode, (tmp_path / "rows.arrow").exists()) == (-signal.SIGKILL, False)
    assert [output_of(start_python(CACHING, CACHE=str(tmp_path / "rows"))) for _ in range(2)] == [
        "generating\n870",
        "870",
    ]


def test_a_pass_that_stops_or_fails_leaves_no_file(tmp_path):
    next(iter(Dataset.from_generator(lambda: range(9), nt.int64).cache(tmp_path / "a")))
    assert len(list(Dataset.range(9).cache(tmp_path / "b").take(3))) == 3
    with pytest.raises(InvalidArgumentError, match="division"):
        Dataset.range(9).map(lambda x: 1 // (x - 5)).save(tmp_path)
    assert list(tmp_path.iterdir()) == []


def scaled_by_class(factor):
    class Base:
        def __call__(self, x):
            return x.numpy() * self.factor

    return type("Scale", (Base,), {"factor": factor})()


def scaled_by_module(factor):
    module = types.ModuleType("settings")
    module.factor = factor
    return lambda x: x.numpy() * module.factor


def calling(function):
    return lambda x: nt.numpy_function(function, [x], nt.int64)


@pytest.mark.parametrize(
    "pair",
    [
        [calling(np.negative), calling(np.square)],
        [calling({1: 5}.get), calling({1: 6}.get)],
        [scaled_by_class(2), scaled_by_class(3)],
        [scaled_by_module(2), scaled_by_module(3)],
    ],
)
def test_a_cache_file_tells_functions_apart(tmp_path, pair):
    for function in pair:
        dataset = Dataset.range(1, 2).map(function)
        assert shown(dataset.cache(tmp_path / "c")) == shown(dataset)


def test_a_cache_file_tells_column_names_apart(tmp_path):
    for names in ("ab", "ba"):
        (row,) = Dataset.from_tensor_slices(dict(zip(names, [[1], [2]], strict=True))).cache(tmp_path / "c")
        assert int(row[names[0]]) == 1


@pytest.mark.parametrize("file", ["", "c"])
def test_a_cache_fills_under_zip_and_agrees_with_its_unfinished_passes(tmp_path, file):
    calls = itertools.count().__next__
    cached = Dataset.range(50).shuffle(50).map(calling(lambda x: x + 0 * calls())).cache(file and tmp_path / file)
    head = [int(x) for x in cached.take(40)]
    assert [[int(x) for _, x in cached.enumerate()][:40] for _ in range(2)] == [head, head]
    assert calls() == 90


@pytest.mark.parametrize("file", ["", "c"])
def test_a_cache_keeps_no_pass_with_a_failure(tmp_path, file):
    divisors = iter([1, 0, 1, 1, 1, 1])
    cached = Dataset.range(3).map(calling(lambda x: int(x) // next(divisors))).cache(file and tmp_path / file)
    assert [[int(x) for x in cached.ignore_errors()] for _ in range(3)] == [[0, 2], [0, 1, 2], [0, 1, 2]]


def test_a_cache_never_overwrites_a_strangers_file(tmp_path):
    (tmp_path / "mine.arrow").write_text("precious")
    with pytest.raises(InvalidArgumentError, match="not a numtensor dataset"):
        list(Dataset.range(3).cache(tmp_path / "mine"))
    assert (tmp_path / "mine.arrow").read_text() == "precious"


RESUMING = """
    import json, os, numtensor as nt
    dataset = nt.data.Dataset.range(40).shuffle(40).map(lambda x: x + nt.random.uniform([], 0, 99, nt.int64))
    dataset = dataset.repeat(2).batch(7)
    iterator = iter(dataset)
    if "STATE" in os.environ:
        iterator.load_state_dict(json.loads(os.environ["STATE"]))
    else:
        for _ in range(8):
            next(iterator)
    print(json.dumps([iterator.state_dict(), [x.numpy().tolist() for x in [*iterator, *dataset]]]))
"""


def test_an_unseeded_pass_resumes_in_a_new_process():
    state, rest = json.loads(output_of(start_python(RESUMING)))
    assert json.loads(output_of(start_python(RESUMING, STATE=json.dumps(state)))) == [state, rest]


def test_resuming_maps_no_earlier_element_again():
    seen = []
    dataset = Dataset.range(100).shuffle(100).map(lambda x: seen.append(x.numpy()) or x).repeat(3).batch(10).prefetch(1)
    iterator = iter(dataset)
    iterator.load_state_dict(iterator.state_dict() | {"position": 28})
    assert np.concatenate(list(iterator)).tolist() == seen
    assert len(seen) == 20


def test_the_state_of_another_pipeline_is_refused():
    first, second = (iter(Dataset.range(50).split([0.5, 0.5])[0]) for _ in range(2))
    with pytest.raises(InvalidArgumentError, match="give split a seed"):
        second.load_state_dict(first.state_dict())


FRAME = pd.DataFrame({"kind": ["rare"] * 10 + ["usual"] * 90, "user": np.arange(100) // 4, "row": range(100)})


@pytest.mark.parametrize("key", ["kind", lambda row: row["kind"], FRAME["kind"]], ids=["name", "function", "values"])
def test_stratified_parts_have_the_same_shares(key):
    parts = Dataset.from_tensor_slices(FRAME).shuffle(100).batch(8).split([0.7, 0.2, 0.1], stratify=key)
    assert [part.unbatch().to_pandas()["kind"].value_counts().tolist() for part in parts] == [[63, 7], [18, 2], [9, 1]]


def test_many_tiny_classes_still_give_the_right_sizes():
    splits = [Dataset.range(100).split([0.8, 0.2], seed=seed, stratify=lambda x: x) for seed in (0, 1)]
    assert list(map(len, splits[0])) == [80, 20]
    assert shown(splits[0][1]) != shown(splits[1][1])


def test_groups_stay_together_also_after_a_filter():
    rows = Dataset.from_tensor_slices(FRAME).filter(lambda row: row["row"] >= 20)
    train, test = (part.to_pandas() for part in rows.split([0.75, 0.25], group="user", stratify="kind"))
    assert (len(train), len(test), set(train["user"]) & set(test["user"])) == (60, 20, set())


def test_to_pandas_keeps_dtypes_and_gaps():
    frame = pd.DataFrame({"n": pd.array([2**60, None], "Int64"), "s": ["é", None], "x": np.float32([1, np.nan])})
    found = Dataset.from_tensor_slices((frame, [[1, 2], [3, 4]])).to_pandas()
    assert [cell.tolist() for cell in found.pop("1")] == [[1, 2], [3, 4]]
    pd.testing.assert_frame_equal(found, frame)
