"""scikit-learn, PyTorch, Keras 3 and Dask."""

import os
import pickle
import random
import threading
import time

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.errors import InvalidArgumentError
from tests.helpers import output_of, start_python
from tests.test_saving import BATCH, every_kind_of_column

Dataset, DenseFeatures = nt.data.Dataset, nt.layers.DenseFeatures
ADULT = "age work weight education years marital job relation race sex gain loss hours country income".split()


def read_adult(path):
    frame = pd.read_csv(path, names=ADULT, skipinitialspace=True, na_values="?")
    return frame[: len(frame) * 4 // 5], frame[len(frame) * 4 // 5 :]


def adult_columns(train):
    return [
        *fc.infer_columns(train, exclude="income"),
        fc.embedding_column(fc.categorical_column_with_vocabulary("job"), 4),
    ]


# scikit-learn


def test_estimator_checks():
    from sklearn.utils.estimator_checks import check_estimator

    transformer = nt.interop.sklearn.FeatureColumns([fc.normalized_column(fc.numeric_column("x0"), "mean")])
    results = check_estimator(transformer, on_fail=None, on_skip=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_pipelines_searches_and_outputs():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    frame = pd.DataFrame({"word": ["a", "b", None] * 10, "x": np.arange(30.0) % 4}, index=np.arange(30) + 5)
    transformer = nt.interop.sklearn.FeatureColumns()
    options = {"featurecolumns__feature_columns": [[fc.numeric_column("x", normalizer_fn=lambda x: x / 2)], None]}
    search = GridSearchCV(make_pipeline(transformer, LogisticRegression()), options, cv=2).fit(frame, frame.word == "a")
    assert search.best_score_ == 1 and pickle.loads(pickle.dumps(search)).predict(frame[:1]) == [True]
    sparse = transformer.set_params(sparse_output=True).fit_transform(frame)
    named = transformer.set_params(sparse_output=False).set_output(transform="pandas").transform(frame[["x", "word"]])
    assert named.index.equals(frame.index) and named["word=a"].sum() == 10
    np.testing.assert_array_equal(sparse.toarray(), named)


def word_layer(**options):
    return DenseFeatures(fc.embedding_column(fc.categorical_column_with_vocabulary("w"), 2), **options)


WORDS, OTHER_WORDS = pd.DataFrame({"w": ["a", "a", "b"]}), pd.DataFrame({"w": ["b", "b", "a"]})


def test_lists_of_rows_keep_their_numbers():
    names = nt.interop.sklearn.FeatureColumns().fit([[1.5, "a"], [2.5, "b"]]).get_feature_names_out()
    assert names.tolist() == ["x0_normalized", "x1=a", "x1=b", "x1#oov0"]


def test_a_layer_in_scikit_learn():
    transformer, trained = nt.interop.sklearn.FeatureColumns, word_layer().adapt(WORDS)
    np.testing.assert_array_equal(transformer(trained).fit(OTHER_WORDS).transform(WORDS), trained(WORDS))
    want = word_layer(seed=0).adapt(WORDS)(WORDS)
    np.testing.assert_array_equal(transformer(word_layer()).fit_transform(WORDS), want)


def test_adult_in_scikit_learn(real_file):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    train, test = read_adult(real_file("adult.data"))
    model = make_pipeline(nt.interop.sklearn.FeatureColumns(), LogisticRegression(max_iter=1000))
    assert model.fit(train.drop(columns="income"), train.income).score(test, test.income) >= 0.85


# PyTorch


@pytest.mark.parametrize("sparse", [False, True])
def test_the_module_has_the_layers_values_and_gradients(sparse):
    layer = every_kind_of_column()
    module = nt.interop.torch.DenseFeatures(layer, sparse)
    out = module(BATCH)
    np.testing.assert_allclose(out.detach(), layer(BATCH), 1e-6, 1e-7)
    out.nan_to_num().sin().sum().backward()
    with nt.GradientTape() as tape:
        loss = nt.reduce_sum(nt.sin(layer(BATCH)))
    trained = [table for table in module.tables if table.requires_grad]
    for table, want in zip(trained, tape.gradient(loss, layer.trainable_weights), strict=True):
        assert table.grad.is_sparse == sparse
        np.testing.assert_allclose(table.grad.to_dense(), want, 1e-5, 1e-7)
        table.data -= 1
    np.testing.assert_allclose(module.to_layer()(BATCH), module.double()(BATCH).detach(), 1e-5, 1e-6)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_workers_and_ranks_share_each_epoch(workers, persistent):
    from torch.utils.data import DataLoader

    def epochs(rank):
        rows = Dataset.from_tensor_slices({"n": np.arange(50), "s": ["a"] * 50}).shuffle(50).batch(4)
        shard = nt.interop.torch.IterableDataset(rows, rank=rank, world_size=2)
        loader = DataLoader(shard, None, num_workers=workers, persistent_workers=persistent)
        return [[n for batch in loader for n in batch["n"].tolist()] for _ in range(2)]

    first, second = map(list.__add__, epochs(0), epochs(1), strict=True)
    assert sorted(first) == sorted(second) == list(range(50)) and first != second


def test_a_module_keeps_the_ids_of_its_tables():
    layer = word_layer().adapt(WORDS)
    first, second, want = *(nt.interop.torch.DenseFeatures(layer) for _ in range(2)), layer(WORDS).numpy()
    second.tables[0].data += 1
    layer.adapt(OTHER_WORDS)
    plain = first.to_layer(), second.to_layer()
    np.testing.assert_allclose([own(WORDS) for own in plain], [want, want + 1], 1e-6)


def test_rows_are_not_batches():
    with pytest.raises(InvalidArgumentError, match=r"single rows.*batch\(32\)"):
        nt.interop.torch.IterableDataset(Dataset.from_tensor_slices(({"x": [1.0, 2]}, [0, 1])), "binary")


def test_ranks_can_get_equally_many_batches():
    shards = [
        nt.interop.torch.IterableDataset(Dataset.range(7).batch(1), rank=r, world_size=3, drop_uneven=True)
        for r in range(3)
    ]
    assert [list(map(int, shard)) for shard in shards] == [[0, 3], [1, 4], [2, 5]]


def test_labels_suit_the_loss():
    import torch

    def labels(values, *arguments):
        return next(iter(nt.interop.torch.IterableDataset(Dataset.from_tensors(([0, 0], values)), *arguments)))[1]

    for got, want in [
        (labels([1, 0], torch.nn.BCEWithLogitsLoss()), torch.tensor([[1.0], [0]])),
        (labels([1.0, 2.0], torch.nn.CrossEntropyLoss()), torch.tensor([1, 2])),
        (labels(["b", "a"], "classes", ["a", "b"]), torch.tensor([1, 0])),
        (labels([7, 3], torch.nn.functional.mse_loss), torch.tensor([[7.0], [3]])),
    ]:
        torch.testing.assert_close(got, want)
    refused = {
        "'c' is not among": (["c"], None, ["a"]),
        "are text": (["a"],),
        "0 to 1": ([2], "binary"),
        "missing": ([np.nan], "numbers"),
    }
    for message, arguments in refused.items():
        with pytest.raises(InvalidArgumentError, match=message):
            labels(*arguments)


def test_adult_in_pytorch(real_file):
    import torch

    train, test = read_adult(real_file("adult.data"))
    torch.manual_seed(0)
    layer = DenseFeatures(adult_columns(train), seed=0).adapt(train, label="income")
    features, before, loss = nt.interop.torch.DenseFeatures(layer), layer.get_weights()[0], torch.nn.BCEWithLogitsLoss()
    model = torch.nn.Sequential(features, torch.nn.Linear(features.out_features, 1))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    rows = Dataset.from_tensor_slices((train, train.income)).shuffle(len(train), 0).batch(256).repeat(3)
    for x, y in nt.interop.torch.IterableDataset(rows, loss, layer.classes):
        optimiser.zero_grad()
        loss(model(x), y).backward()
        optimiser.step()
    assert ((model(test)[:, 0] > 0).numpy() == (test.income == ">50K")).mean() >= 0.85
    assert np.abs(features.to_layer().get_weights()[0] - before).max() > 0.05


# Keras: its back end is fixed when it is imported.


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_keras(backend, tmp_path):
    script = f"from tests import keras_job; keras_job.run({str(tmp_path)!r})"
    assert output_of(start_python(script, KERAS_BACKEND=backend), timeout=400).endswith("done")


def test_adult_in_keras(real_file):
    script = f"from tests import keras_job; keras_job.adult({str(real_file('adult.data'))!r})"
    assert float(output_of(start_python(script, KERAS_BACKEND="jax"), timeout=400)) >= 0.85


def test_tensorflows_weights_give_its_output():
    """The output is that of tf_keras 2.22, after the same `set_weights`."""
    columns = [
        fc.embedding_column(fc.categorical_column_with_hash_bucket("b", 3), 1),
        fc.embedding_column(fc.categorical_column_with_identity("a", 2), 1, trainable=False),
        fc.embedding_column(fc.categorical_column_with_vocabulary_list("c", ["x", "y"]), 1),
    ]
    layer = DenseFeatures(columns)
    layer.set_weights([[[1], [2], [3]], [[20], [30]], [[300], [400]]])
    assert layer({"a": [1, 0], "b": ["p", "q"], "c": ["x", "y"]}).numpy().tolist() == [[400, 3, 20], [300, 3, 30]]


# Dask


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def dask_job():
    import dask.dataframe as dd

    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=40_000), "word": random.zipf(1.5, 40_000).astype(str), "y": "a"})
    x, word = fc.numeric_column("x"), fc.categorical_column_with_vocabulary("word", min_count=3)
    columns = [fc.normalized_column(x), fc.bucketized_column(x, num_buckets=5), fc.embedding_column(word, 2)]
    return frame, dd.from_pandas(frame, npartitions=12), lambda: DenseFeatures(columns, seed=0)


def assert_same_fit(layer, want, frame):
    word, buckets, normalized = layer.feature_columns
    assert word == want.feature_columns[0]
    np.testing.assert_allclose(
        normalized.means + normalized.squares, want.feature_columns[2].means + want.feature_columns[2].squares
    )
    np.testing.assert_allclose(
        np.sort(frame.x).searchsorted(buckets.boundaries) / len(frame), [0.2, 0.4, 0.6, 0.8], atol=1e-3
    )


class CountsArrivals(DenseFeatures):
    def __setstate__(self, state):
        vars(self).update(state)
        os.environ["ARRIVALS"] = os.environ.get("ARRIVALS", "") + "x"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dask_fits_and_transforms(client):
    frame, parts, new_layer = dask_job()
    layer = nt.interop.dask.adapt(new_layer(), parts, label="y")
    assert_same_fit(layer, new_layer().adapt(frame), frame)
    layer.__class__ = CountsArrivals
    got = nt.interop.dask.transform(layer, parts, keep="y").compute()
    pd.testing.assert_frame_equal(got.drop(columns="y"), layer.to_frame(frame))
    assert layer.classes == ["a"] and set(client.run(os.getenv, "ARRIVALS").values()) <= {"x", None}


def test_a_lazy_transform_keeps_its_layer():
    import dask.dataframe as dd

    layer = word_layer().adapt(WORDS)
    lazy, want = nt.interop.dask.transform(layer, dd.from_pandas(WORDS, 2)), layer(WORDS)
    layer.adapt(OTHER_WORDS)
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), want)


@pytest.mark.parametrize("values", [[["a", "b"], [], ["b"]], [[1], [2, 3], None], [True, None, False]])
def test_objects_that_dask_printed(values):
    import dask
    import dask.dataframe as dd

    frame = pd.DataFrame({"w": values})
    layer = word_layer(seed=0).adapt(frame)
    with dask.config.set(scheduler="sync"):
        for use in (nt.interop.dask.adapt, lambda *both: nt.interop.dask.transform(*both).compute()):
            with pytest.raises(InvalidArgumentError, match=r"'w' holds the text.*dataframe.convert-string"):
                use(layer, dd.from_pandas(frame, 1))
        with dask.config.set({"dataframe.convert-string": False}):
            fitted = nt.interop.dask.adapt(word_layer(seed=0), dd.from_pandas(frame, 1))
    np.testing.assert_array_equal(fitted(frame), layer(frame))


def test_frames_of_the_wrong_library():
    import dask.dataframe as dd

    with pytest.raises(InvalidArgumentError, match=r"from pandas.*layer.adapt"):
        nt.interop.dask.adapt(word_layer(), WORDS)
    with pytest.raises(InvalidArgumentError, match=r"Dask.*head"):
        fc.infer_columns(dd.from_pandas(WORDS, 1))


def _dies_once(partition, marker):
    if len(partition) and partition.index[0] > 20_000 and not os.path.exists(marker):
        open(marker, "w").close()
        threading.Timer(0.2, os._exit, [1]).start()
        time.sleep(5)
    return partition


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dask_survives_a_killed_worker(client, tmp_path):
    frame, parts, new_layer = dask_job()
    fragile = parts.map_partitions(_dies_once, str(tmp_path / "died"), meta=parts._meta)
    assert_same_fit(nt.interop.dask.adapt(new_layer(), fragile), new_layer().adapt(frame), frame)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("change", [lambda x: x.bfloat16(), lambda x: x.to_sparse()])
def test_a_torch_tensor_that_numpy_cannot_hold_is_named(change):
    torch = pytest.importorskip("torch")
    with pytest.raises(InvalidArgumentError, match=r"Column 'x'.*float\(\)"):
        nt.layers.DenseFeatures(fc.numeric_column("x"))({"x": change(torch.ones(2))})


@pytest.mark.parametrize(("workers", "ranks"), [(2, 1), (0, 2), (2, 2)])
def test_shares_are_disjoint_when_pythons_random_numbers_decide_the_batches(workers, ranks):
    torch = pytest.importorskip("torch")

    def with_length(number):
        return number, nt.range(random.randint(1, 3) + np.random.randint(3) + int(torch.randint(3, ())))

    rows = Dataset.range(60).map(with_length).bucket_by_sequence_length(lambda _, x: nt.size(x), [4], [4, 4])
    seen, outer = [], random.getstate()
    for rank in range(ranks):
        shard = nt.interop.torch.IterableDataset(rows, rank=rank, world_size=ranks)
        loader = torch.utils.data.DataLoader(shard, None, num_workers=workers)
        seen += [number for numbers, _ in loader for number in numbers.tolist()]
    assert sorted(seen) == list(range(60)) and random.getstate() == outer


def test_a_checkpoint_suits_only_its_vocabularies():
    pytest.importorskip("torch")
    first, same, other = (nt.interop.torch.DenseFeatures(word_layer().adapt(x)) for x in (WORDS, WORDS, OTHER_WORDS))
    first.tables[0].data += 1
    same.load_state_dict(first.state_dict())
    assert same(WORDS).equal(first(WORDS))
    same.load_state_dict({key: (0.999 * own + 0.001 * own).bfloat16() for key, own in first.state_dict().items()})
    with pytest.raises(InvalidArgumentError, match="other vocabularies"):
        other.load_state_dict(first.state_dict())


@pytest.mark.parametrize(("workers", "ranks"), [(2, 1), (0, 3)])
def test_each_row_gets_random_numbers_of_its_own(workers, ranks):
    torch = pytest.importorskip("torch")
    noise = Dataset.range(96).map(lambda _: np.random.rand()).batch(8)
    shards = (nt.interop.torch.IterableDataset(noise, rank=rank, world_size=ranks) for rank in range(ranks))
    loaders = (torch.utils.data.DataLoader(shard, None, num_workers=workers) for shard in shards)
    assert len({value for loader in loaders for batch in loader for value in batch.tolist()}) == 96


@pytest.mark.filterwarnings("ignore::UserWarning")  # Of the compiler, about its own work.
def test_torch_compile_leaves_the_encoding_alone():
    torch = pytest.importorskip("torch")
    module = nt.interop.torch.DenseFeatures(layer := word_layer().adapt(WORDS))
    for function in (module, lambda batch: torch.from_dlpack(layer(batch))):
        for _ in range(3):
            np.testing.assert_allclose(torch.compile(function, backend="eager")(WORDS).detach(), layer(WORDS), 1e-6)
