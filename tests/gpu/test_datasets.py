"""Pipelines whose elements are on a GPU."""

import functools
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor.kernels.gpu.runtime import Gpu
from tests.test_pipelines import STEPS

Dataset = nt.data.Dataset
# These bring in elements from the CPU, or need an op that runs only there.
NOT_ALONE = {"choose", "eager", "enumerate", "interleave_eagerly", "unique"}
FRAME = pd.DataFrame(
    {
        "n": pd.array([1, None, 3, 4, 5], "Int64"),
        "word": ["a", None, "c", "a", "e"],
        "list": [[1], [], [2, 3, 4], [5], [6, 7]],
        "words": [["x"], ["y", "z"], [], ["x"], ["q"]],
    }
)


@pytest.mark.parametrize("move", [Dataset.to_device, Dataset.prefetch_to_device])
@pytest.mark.parametrize("name", sorted(STEPS.keys() - NOT_ALONE))
def test_steps_follow_the_model(name, move):
    ours, model = STEPS[name]
    with mock.patch("numtensor.data.blocks.BLOCK_ROWS", 7):
        ds = ours(move(Dataset.from_tensor_slices(np.arange(13)), "GPU:0"), 3)
        assert list(map(int, ds)) == model(list(range(13)), 3)


@pytest.mark.parametrize("batch", [Dataset.batch, Dataset.padded_batch, Dataset.ragged_batch])
@pytest.mark.parametrize("move", [Dataset.to_device, Dataset.prefetch_to_device])
def test_messy_tables(move, batch):
    def pipeline(ds):
        return batch(ds.shuffle(5, seed=1).repeat(2), 3)

    source = Dataset.from_tensor_slices(FRAME)
    got = list(pipeline(move(source, "GPU:0")))
    assert all("GPU:0" in column.device for element in got for column in element.values())
    assert repr(got) == repr(list(pipeline(source)))


def test_a_table_is_copied_once():
    ds = Dataset.from_tensor_slices({"a": np.ones((50, 9)), "b": np.ones(50)}).shuffle(50).to_device("GPU:0").batch(8)
    list(ds)
    with mock.patch.object(Gpu, "upload", autospec=True, side_effect=Gpu.upload) as upload:
        list(ds)
    assert sum(call.args[1].nbytes for call in upload.call_args_list) < 50 * 8 + 20  # Row numbers and flags.
    assert "kept there" in ds.explain()


def test_streaming_goes_through_both_pinned_buffers():
    data = np.random.default_rng(0).random((3, 1_300_000))
    got = list(Dataset.from_tensor_slices(data).apply(nt.data.experimental.prefetch_to_device("/gpu:0")))
    np.testing.assert_array_equal(nt.stack(got), data)


def test_steps_before_the_move_run_on_the_cpu():
    ds = Dataset.from_tensor_slices(["b", "a"]).map(nt.strings.upper).to_device("GPU:0")
    with nt.device("GPU:0"):
        assert [(x.numpy(), "GPU:0" in x.device) for x in ds] == [(b"B", True), (b"A", True)]
        assert ds.to_device("CPU:0").map(nt.strings.lower).to_pandas().iloc[:, 0].tolist() == ["b", "a"]


def test_ignore_errors_does_not_hide_an_op_that_needs_the_cpu():
    with pytest.raises(nt.errors.UnimplementedError):
        list(Dataset.from_tensor_slices([[2, 1]]).to_device("GPU:0").map(nt.sort).ignore_errors())


def test_ways_out(tmp_path):
    source = Dataset.from_tensor_slices(FRAME)
    ds = source.to_device("GPU:0")
    ds.save(tmp_path)
    for other in (ds, Dataset.load(tmp_path), pickle.loads(pickle.dumps(ds)), ds.cache(), ds.cache(tmp_path / "c")):
        for _ in range(2):
            assert repr(list(other)) == repr(list(source))
    assert ds.to_pandas()[["n", "word"]].equals(source.to_pandas()[["n", "word"]])
    numbers = Dataset.range(4).to_device("GPU:0")
    assert int(numbers.reduce(np.int64(0), nt.add)) == sum(numbers.as_numpy_iterator()) == 6
    assert sorted(
        map(int, functools.reduce(Dataset.concatenate, numbers.split([0.5, 0.5], stratify=lambda n: n % 2)))
    ) == [0, 1, 2, 3]
