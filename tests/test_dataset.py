import collections
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor.errors import InvalidArgumentError

Dataset = nt.data.Dataset


def values(dataset):
    return [element.tolist() for element in dataset.as_numpy_iterator()]


@given(st.integers(1, 60), st.integers(1, 70), st.integers(0, 5))
def test_shuffle_is_a_sliding_buffer_whatever_the_block_size(rows, buffer, seed):
    order = values(Dataset.range(rows).shuffle(buffer, seed))
    assert sorted(order) == list(range(rows))
    assert all(row < position + buffer for position, row in enumerate(order))
    with mock.patch("numtensor.data.blocks.BLOCK_ROWS", 7):
        assert values(Dataset.range(rows).shuffle(buffer, seed)) == order


def test_a_whole_shuffle_is_uniform():
    seen = collections.Counter(map(tuple, values(Dataset.range(4).shuffle(4, seed=0).repeat(4800).batch(4))))
    assert len(seen) == 24
    assert sum((count - 200) ** 2 / 200 for count in seen.values()) < 50  # Chi-squared, p = 0.001.


def test_a_seed_pins_the_order_of_each_pass(threads):
    dataset = Dataset.range(8).shuffle(8, seed=1)
    assert [values(dataset), values(dataset)] == [[6, 3, 0, 5, 4, 2, 7, 1], [0, 2, 7, 4, 6, 3, 1, 5]]


def test_short_batches_survive_a_shuffle():
    assert sorted(values(Dataset.range(7).batch(3).shuffle(9))) == [[0, 1, 2], [3, 4, 5], [6]]


def test_every_kind_of_column_stays_in_its_row(threads):
    rows = np.arange(90_000)
    frame = pd.DataFrame(
        {
            "row": rows,
            "id": pd.array(rows + 2**60, "Int64"),
            "word": pd.Series(rows % 300).astype("string"),
            "list": [[row] * (row % 3) for row in rows],
        }
    )
    frame.loc[::7, ["id", "word"]] = None
    for batch in Dataset.from_tensor_slices(frame).shuffle(90_000).batch(40_000):
        want = frame.iloc[batch["row"].numpy()]
        np.testing.assert_array_equal(nt.cast(batch["id"] - 2**60, nt.float64), (want["id"] - 2**60).astype(float))
        assert batch["word"].numpy().tolist() == [None if w is pd.NA else w.encode() for w in want["word"]]
        assert batch["list"].to_list() == want["list"].tolist()


@pytest.mark.parametrize("order", [lambda ds: ds, lambda ds: ds.shuffle(10**6), lambda ds: ds.skip(7).shard(3, 1)])
def test_a_large_table_of_many_dtypes_keeps_its_rows(order, threads):
    rows = np.arange(200_001)
    dtypes = ["int8", "float64", "bool", "float16", "uint32", "int16"]
    source = {
        "row": rows,
        "pair": np.c_[rows, rows],
        "word": (rows % 300).astype(str),
        **{t: (rows % 99).astype(t) for t in dtypes},
    }
    dataset = order(Dataset.from_tensor_slices(source)).batch(33_333)
    for batch in dataset.as_numpy_iterator():
        for key, values in (batch | {"word": batch["word"].astype(str)}).items():
            np.testing.assert_array_equal(values, source[key][batch["row"]])


def test_sparse_rows():
    source = nt.SparseTensor([[2, 1], [0, 0], [0, 3]], ["c", "a", "b"], [3, 4])
    first, second = Dataset.from_tensor_slices(source).batch(2)
    assert (first.indices.numpy().tolist(), first.values.numpy().tolist()) == ([[0, 0], [0, 3]], [b"a", b"b"])
    assert (second.indices.numpy().tolist(), second.shape) == ([[0, 1]], (1, 4))


def test_neither_the_source_nor_a_batch_can_change_the_dataset():
    source = np.arange(4)
    dataset = Dataset.from_tensor_slices(source).batch(2)
    source[:] = -1
    for batch in dataset.as_numpy_iterator():
        batch[:] = -1
    for batch in dataset:
        assert not np.shares_memory(np.from_dlpack(batch), np.asarray(batch))
    assert values(dataset) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    "pipeline",
    [lambda ds: ds, lambda ds: ds.shuffle(50), lambda ds: ds.shuffle(9).batch(4), lambda ds: ds.shuffle(50).repeat(2)],
)
def test_split_parts_are_disjoint_and_the_same_in_every_epoch(pipeline):
    def rows(part):
        return set(np.hstack(values(part)).tolist())

    train, test = pipeline(Dataset.range(50)).split([0.8, 0.2])
    first = rows(train), rows(test)
    assert (len(first[0]), len(first[1]), first[0] | first[1]) == (40, 10, set(range(50)))
    assert (rows(train), rows(test)) == first


def test_the_seed_fixes_a_split():
    a, b, c = (values(Dataset.range(50).split([0.5, 0.5], seed=seed)[0]) for seed in (1, 1, 2))
    assert a == b == sorted(a) != c


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.range(9).split([0.8, 0.3]), "adds up to 1"),
        (lambda: Dataset.range(9).shuffle(9).take(5).split([0.5, 0.5]), "Call split first"),
        (lambda: Dataset.from_tensor_slices({"a": [1, 2], "b": [1]}), "'b' has 1 rows, but Column 'a' has 2"),
        (lambda: Dataset.from_tensor_slices(pd.DataFrame({"a": [1, "x"]})), "Column 'a': 1 and 'x'"),
        (lambda: Dataset.from_tensor_slices({}), "no columns"),
        (lambda: list(Dataset.range(3).batch(2).batch(2)), "drop_remainder=True"),
        (lambda: next(Dataset.from_tensor_slices({"n": [None, 1]}).as_numpy_iterator()), "Column 'n'.*gaps"),
    ],
)
def test_errors_say_what_to_do(make, message):
    with pytest.raises(InvalidArgumentError, match=message):
        make()


def test_huge_and_endless_datasets_cost_nothing_up_front():
    assert values(Dataset.range(2**62).skip(2**61).take(1)) == [2**61]
    assert values(Dataset.range(3).repeat().repeat(2).skip(10**12).batch(2).take(2)) == [[1, 2], [0, 1]]
    assert len(list(itertools.islice(Dataset.range(3).repeat().shuffle(10), 50))) == 50
    assert values(Dataset.range(0).repeat()) == []


def test_threads_share_an_iterator():
    iterator = iter(Dataset.range(20_000).shuffle(100))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: [int(element) for element in iterator], range(4)))
    assert sorted(itertools.chain(*parts)) == list(range(20_000))


def test_a_pickled_batch_leaves_the_other_words_behind():
    dataset = Dataset.from_tensor_slices(np.arange(50_000).astype(str)).batch(2)
    saved = pickle.dumps(next(iter(pickle.loads(pickle.dumps(dataset)))))
    assert pickle.loads(saved).numpy().tolist() == [b"0", b"1"]
    assert len(saved) < 2000


def test_the_order_of_a_seed_stays_because_saved_states_rely_on_it():
    rows = nt.data.Dataset.range(10).shuffle(10, seed=1)
    assert list(rows.as_numpy_iterator()) == [0, 4, 8, 1, 2, 7, 9, 6, 3, 5]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, Dataset.from_tensors])
def test_a_list_of_integer_arrays_keeps_their_dtype(dtype, source):
    arrays = [np.full((2, 3), 100, dtype)]
    dataset = source({"image": arrays, "nested": [arrays]})
    arrays[0][:] = 0
    assert [(x.dtype, x.min()) for x in next(dataset.as_numpy_iterator()).values()] == [(dtype, 100)] * 2


def test_a_generator_may_yield_tensors_of_another_dtype():
    dataset = Dataset.from_generator(lambda: [nt.constant([255], nt.uint8), nt.constant([0.5], nt.float64)], nt.float32)
    assert values(dataset) == [[255], [0.5]]


def test_the_way_out_for_a_list_of_datasets():
    parts = [Dataset.range(2), Dataset.range(5, 7)]
    with pytest.raises(InvalidArgumentError, match=r"parts\[int\(i\)\]"):
        Dataset.from_tensor_slices(parts)
    assert values(Dataset.range(len(parts)).interleave(lambda i: parts[int(i)])) == [0, 5, 1, 6]


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("*/*.jpg", ["./d/a.jpg", "./d/b.jpg"]),
        ("./*/a.jpg", ["./d/a.jpg"]),
        (["*/a.jpg", "d/a.jpg"], ["d/a.jpg"]),
        ("d/[^a]*", ["d/b.jpg", "d/e"]),
        (["d/*.png", "d/a*", "d/*a.jpg"], ["d/a.jpg"]),
        ("d/**/c*", ["d/e/f/c.txt"]),
    ],
)
def test_listing_files(pattern, paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d/e/f").mkdir(parents=True)
    for name in ("a.jpg", "b.jpg", ".hidden.jpg", "e/f/c.txt"):
        (tmp_path / "d" / name).touch()
    assert [path.decode() for path in Dataset.list_files(pattern, shuffle=False).as_numpy_iterator()] == paths
    with pytest.raises(InvalidArgumentError, match="absent"):
        Dataset.list_files(["d/*", "d/absent"])
