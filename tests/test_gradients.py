"""Tapes, variables and embedding tables. test_ops.py checks each op's own gradient."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.errors import InvalidArgumentError


def gradient(function, x):
    with nt.GradientTape() as tape:
        tape.watch(x := nt.convert_to_tensor(x))
        y = function(x)
    return tape.gradient(y, x)


def test_second_derivative():
    assert float(gradient(lambda x: gradient(lambda x: nt.reduce_sum(x * [1, 2]) ** 3, x), 2.0)) == 27 * 12


def test_through_a_list_and_a_traced_function():
    assert float(gradient(lambda x: nt.reduce_sum([x, nt.function(nt.square)(x), 1.0]), 3.0)) == 7


def test_through_py_function_in_a_trace():
    def function(x):
        return nt.ensure_shape(nt.py_function(nt.square, [x], nt.float32), []) + x

    assert float(nt.function(lambda x: gradient(function, x))(nt.constant(3.0))) == 7


def test_indexed_slices_multiply_as_their_dense_values():
    g = gradient(lambda x: nt.gather(x, [2, 0, 0]), [1.0, 2.0, 3.0])
    assert np.asarray(g * g).tolist() == [4, 0, 1]


def test_products_with_zeros():
    assert gradient(nt.reduce_prod, [2.0, 0.0, 3.0]).numpy().tolist() == [0, 6, 0]
    assert gradient(nt.math.cumprod, [2.0, 0.0, 3.0, 0.0]).numpy().tolist() == [1, 8, 0, 0]


IDS = fc.categorical_column_with_identity("n", 5)
BATCH = {
    "n": [[0, 3, 3], [], [1, -1, 4]],
    "m": [[2], [0, 1], []],
    "w": [[1.0, 2.0, -1.0], [], [0.5, 9.0, 3.0]],
    "x": [1, 2, 3],
}


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("max_norm", [None, 0.8])
@pytest.mark.parametrize("traced", [False, True])
def test_embedding_gradients_against_finite_differences(combiner, max_norm, traced):
    options = {"dimension": 3, "combiner": combiner, "max_norm": max_norm}
    columns = [
        fc.numeric_column("x"),
        fc.embedding_column(fc.weighted_categorical_column(IDS, "w"), **options),
        *fc.shared_embeddings([IDS, fc.categorical_column_with_identity("m", 5)], **options),
    ]
    layer, random = nt.layers.DenseFeatures(columns, seed=0), np.random.default_rng(0)
    weights, tables = random.normal(size=(3, 10)), layer.get_weights()

    def gradients():
        with nt.GradientTape() as tape:
            loss = layer(BATCH) * weights
        found = tape.gradient(loss, layer.trainable_variables)
        assert [type(part) for part in found] == [nt.IndexedSlices] * 2
        return list(map(nt.convert_to_tensor, found))

    found = (nt.function(gradients) if traced else gradients)()
    steps = [random.normal(size=table.shape) * 1e-3 for table in tables]
    losses = []
    for sign in (1, -1):
        layer.set_weights([table + sign * step for table, step in zip(tables, steps, strict=True)])
        losses.append(np.sum(layer(BATCH).numpy() * weights))
    predicted = sum(np.sum(part.numpy() * step) for part, step in zip(found, steps, strict=True))
    assert predicted == pytest.approx((losses[0] - losses[1]) / 2, abs=3e-6)


def test_sequence_gradients_skip_the_padding():
    layer = nt.layers.SequenceFeatures(fc.embedding_column(fc.sequence_categorical_column_with_identity("n", 3), 1))
    with nt.GradientTape() as tape:
        steps, _ = layer({"n": [[2, 2, 1], [1]]})
    assert np.asarray(tape.gradient(steps, layer.weights[0])).tolist() == [[0], [2], [2]]


def test_a_gradient_for_a_layers_input_is_refused():
    layer = nt.layers.DenseFeatures(fc.numeric_column("x"))
    with pytest.raises(InvalidArgumentError, match="tables only"):
        gradient(lambda x: layer({"x": x}), [1.0])


@pytest.mark.parametrize("wrap", [lambda function: function, nt.function])
def test_a_training_step_neither_densifies_nor_copies_a_table(wrap, monkeypatch):
    monkeypatch.setattr("numtensor.kernels.memory._POOLED_BYTES", 2**40)  # So that tracemalloc sees every array.
    layer = nt.layers.DenseFeatures(fc.embedding_column(fc.categorical_column_with_identity("n", 500_000), 4))
    (table,), before = layer.weights, layer.get_weights()[0]

    @wrap
    def step(n):
        with nt.GradientTape() as tape:
            loss = layer({"n": n})
        table.assign_sub(0.5 * tape.gradient(loss, table))

    step(np.array([7, 7]))
    tracemalloc.start()
    step(np.array([7, 9]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < before.nbytes / 10
    before[[7, 9]] -= [[1.5], [0.5]]
    np.testing.assert_allclose(table, before, atol=1e-6)


@pytest.mark.parametrize("read", [nt.Variable.value, np.asarray, lambda v: v[1:], lambda v: np.asarray(v)[1:].T])
def test_a_sparse_update_leaves_earlier_reads_alone(read):
    variable = nt.Variable(np.zeros((3, 2)))
    earlier = read(variable)
    variable.assign_add(nt.IndexedSlices(np.ones((2, 2)), [2, 2], [3, 2]))
    assert (np.sum(earlier), variable.numpy()[2].tolist()) == (0, [2, 2])


def test_a_sparse_update_out_of_range_is_refused():
    with pytest.raises(InvalidArgumentError, match="no row"):
        nt.Variable([0.0]).assign_add(nt.IndexedSlices([1.0], [1], [1]))


def test_wide_and_deep_reaches_84_percent_on_adult(real_file):
    names = "age work weight education years marital job relation race sex gain loss hours country income".split()
    frame = pd.read_csv(real_file("adult.data"), names=names, skipinitialspace=True, na_values="?")
    labels = (frame.pop("income") == ">50K").astype("float32")
    train, test = frame[:26_000], frame[26_000:]

    def standardised(key):
        mean, deviation = train[key].mean(), train[key].std()
        return fc.numeric_column(key, normalizer_fn=lambda x: (nt.cast(x, nt.float32) - mean) / deviation)

    words = [
        fc.categorical_column_with_vocabulary_list(key, train[key].dropna().unique())
        for key in ("work", "education", "marital", "job", "relation", "sex")
    ]
    cross = fc.embedding_column(fc.crossed_column(["education", "job"], 1000), 8)
    layer = nt.layers.DenseFeatures(
        [*map(standardised, ["age", "years", "gain", "loss", "hours"]), *map(fc.indicator_column, words), cross], seed=0
    )
    width = len(layer.feature_names)
    wide, bias = nt.Variable(nt.zeros([width, 1])), nt.Variable(0.0)
    hidden, deep = (nt.Variable(nt.random.normal(shape, stddev=0.1, seed=1)) for shape in ([width, 16], [16, 1]))
    variables = [wide, bias, hidden, deep, *layer.trainable_variables]

    def logits(batch):
        x = layer(batch)
        return (x @ wide + nt.maximum(x @ hidden, 0) @ deep + bias)[:, 0]

    @nt.function
    def step(batch, y):
        with nt.GradientTape() as tape:
            z = logits(batch)
            loss = nt.reduce_mean(nt.math.softplus(z) - y * z)
        for variable, slope in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(0.2 * slope)

    table = layer.get_weights()[0]
    for batch, y in (
        nt.data.Dataset.from_tensor_slices((train, labels[:26_000])).shuffle(26_000, seed=0).repeat(5).batch(128)
    ):
        step(batch, y)
    assert np.mean((logits(test) > 0).numpy() == labels[26_000:]) >= 0.84
    assert step.eager_reason is None
    assert (layer.get_weights()[0] != table).any()


@pytest.mark.parametrize("method", ["bilinear", "nearest", "bicubic", "area", "lanczos3"])
@pytest.mark.parametrize(("size", "antialias"), [((7, 9), False), ((3, 2), True)])
def test_resizing_has_the_gradient_of_its_matrix(method, size, antialias):
    random = np.random.default_rng(0)
    image, weights = random.random((5, 4, 2), np.float32), random.random((*size, 2), np.float32)
    pixels = nt.image.resize(np.eye(40, dtype=np.float32).reshape(40, 5, 4, 2), size, method, antialias=antialias)
    found = gradient(lambda x: nt.image.resize(x, size, method, antialias=antialias) * weights, image)
    np.testing.assert_allclose(found, np.tensordot(pixels, weights, 3).reshape(5, 4, 2), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: nt.where(x > 0, nt.sqrt(x), 0.0), [0.0, 4], [0, 0.25]),
        (lambda x: nt.where(x > 0, nt.rsqrt(x), 0.0), [0.0, 4], [0, -0.0625]),
        (lambda x: nt.norm(x[:, None] - x, axis=-1), [[0.0, 0], [3, 4]], [[-1.2, -1.6], [1.2, 1.6]]),
        (nt.reduce_std, [2.0, 2], [0, 0]),
    ],
)
def test_a_root_of_zero_gives_no_nan(function, x, expected):
    np.testing.assert_allclose(gradient(function, x), expected, rtol=1e-6)


def test_slices_without_a_shape_update_a_variable():
    variable, slices = nt.Variable([1.0, 2, 3]), nt.IndexedSlices([5.0], [1])
    assert variable.scatter_add(slices).numpy().tolist() == [1, 7, 3]
    with pytest.raises(InvalidArgumentError, match="dense_shape"):
        nt.convert_to_tensor(slices)
