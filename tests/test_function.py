import functools
import pickle
import random
import types

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import chains
from numtensor.kernels.broadcasting import LARGE


def standardised(mean, deviation):
    return nt.function(lambda x: nt.clip_by_value((nt.math.log1p(nt.cast(x, nt.float32)) - mean) / deviation, -3, 3))


def test_a_chain_is_one_kernel_for_any_constants_and_sizes_and_none_for_small_inputs():
    nt.math.log1p(1.0)  # A logarithm is a kernel at every size.
    chains.kernel.cache_clear()
    standardised(1, 2)(np.arange(1000))
    assert chains.kernel.cache_info().misses == 0
    for mean, shape in [(1, (LARGE,)), (7.5, (3, LARGE))]:
        x = np.random.default_rng(0).integers(0, 9999, shape)
        np.testing.assert_allclose(standardised(mean, 2)(x), np.clip((np.log1p(x) - mean) / 2, -3, 3), atol=1e-6)
    assert chains.kernel.cache_info().misses == 1


def test_python_runs_once_for_each_signature():
    calls = []
    function = nt.function(lambda x, scale=1: calls.append(scale) or x * scale)
    results = [
        function(nt.constant([1.0])),
        function(np.float32([2])),
        function(np.float32([2]), scale=-0.0),
        function(np.float32([2]), scale=0.0),
    ]
    assert [str(x.numpy()) for x in results] == ["[1.]", "[2.]", "[-0.]", "[0.]"]
    assert len(calls) == 3


def test_branches_and_their_errors_are_traced():
    @nt.function
    def classify(x):
        if x < 0:
            raise ValueError("negative")
        return (100 // x if x > 5 else -1) if x else 0

    assert [int(classify(np.int64(x))) for x in (0, 3, 50)] == [0, -1, 2]
    with pytest.raises(ValueError, match="negative"):
        classify(np.int64(-1))
    assert classify.eager_reason is None


def counting_digits(x):
    count = 0
    while x > 0:
        x, count = x // 10, count + 1
    return count


def hiding_the_refusal(x):
    try:
        return len(str(int(x)))
    except Exception:
        return -1


@pytest.mark.parametrize(
    "python",
    [
        counting_digits,
        hiding_the_refusal,
        lambda x: len(str(x.numpy())),
        lambda x: len(f"{x}"),
        lambda x: np.log10(x).astype(int) + 1,
    ],
)
def test_what_needs_values_runs_eagerly(python):
    function = nt.function(python)
    assert [int(function(nt.constant(x))) for x in (7, 1234)] == [1, 4]
    assert function.eager_reason


class Noisy:
    def __init__(self):
        self.generator = np.random.default_rng()

    def __call__(self, x):
        return x + self.generator.random()


@pytest.mark.parametrize(
    "python",
    [
        lambda x: x + random.random(),
        lambda x: x + np.random.rand(),
        lambda x: x + np.random.default_rng().random(),
        functools.partial(lambda x, draw: x + draw(), draw=random.Random().random),
        Noisy(),
        lambda x: x + nt.random.uniform([], dtype=nt.float64),
    ],
)
def test_random_numbers_are_never_frozen(python):
    function = nt.function(python)
    assert len({float(function(np.float64(0))) for _ in range(5)}) == 5


def test_variables_are_read_and_written_in_order_on_each_call():
    total = nt.Variable([0.0])

    @nt.function
    def step(x):
        before = total + 0
        total.assign_add(x)
        return before, total

    step(np.float32([1]))
    assert [x.numpy() for x in step(np.float32([2]))] == [1, 3]
    peek = nt.function(lambda: total.numpy())
    assert (peek().numpy(), total.assign([9]) and peek().numpy()) == (3, 9)


def test_variables_made_inside_behave_as_in_plain_python():
    state = {}

    @nt.function
    def lazy():
        if not state:
            state["w"] = nt.Variable(0.0).assign(5.0)
        return state["w"].assign_add(1.0)

    fresh = nt.function(lambda: nt.Variable(0.0).assign_add(1.0))
    assert [(float(lazy()), float(fresh())) for _ in range(3)] == [(6, 1), (7, 1), (8, 1)]
    assert lazy.eager_reason is None


def test_a_mutable_argument_is_read_anew():
    function, holder = nt.function(lambda holder: holder.x * 2), types.SimpleNamespace(x=1)
    assert int(function(holder)) == 2
    holder.x = 5
    assert int(function(holder)) == 10


@nt.function
def doubled(x):
    return x * 2


def test_annotations_are_not_evaluated():
    @nt.function(input_signature=[nt.TensorSpec([])])
    def halved(x: OnlyForTypeCheckers):  # noqa: F821
        return x / 2

    assert float(halved(x=3.0)) == 1.5


def test_pickling():
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_an_iterator_advances_on_each_call():
    iterator = iter(nt.data.Dataset.range(9))
    function = nt.function(lambda: next(iterator) * 2)
    assert [int(function()) for _ in range(3)] == [0, 2, 4]


def test_py_function_and_print_run_on_each_call(capsys):
    @nt.function
    def function(x):
        nt.print("got", x)
        return nt.numpy_function(np.sort, [x], x.dtype) + 1

    assert [function(np.array(x)).numpy().tolist() for x in ([2, 1], [4, 3])] == [[2, 3], [4, 5]]
    assert (capsys.readouterr().out, function.eager_reason) == ("got [2 1]\ngot [4 3]\n", None)


def test_methods_with_and_without_a_signature():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @nt.function
        def plain(self, x):
            return x * self.factor

        @nt.function(input_signature=[nt.TensorSpec([None], nt.float64)])
        def typed(self, x):
            return x * self.factor

    assert [float(Scaler(n).plain(nt.constant(1.0))) for n in (2, 3)] == [2, 3]
    assert Scaler(2).typed(x=[1, 2]).numpy().tolist() == [2, 4]
    with pytest.raises(InvalidArgumentError, match=r"shape=\(None,\)"):
        Scaler(2).typed([[1]])


def test_a_layer_inside_sees_new_weights_and_new_frames():
    layer = nt.layers.DenseFeatures(fc.embedding_column(fc.categorical_column_with_identity("n", 2), 1))
    function, frame = nt.function(lambda batch: layer(batch) * 2), pd.DataFrame({"n": [0]})
    for table in ([[1], [2]], [[3], [4]]):
        layer.set_weights([table])
        assert function({"n": nt.ragged.constant([[0, 1]])}).numpy() == np.sum(table)
    assert function.eager_reason is None
    assert (function(frame).numpy(), frame.replace(0, 1, inplace=True), function(frame).numpy())[::2] == (6, 8)


def test_a_tensor_kept_from_a_trace_says_so():
    kept = []
    nt.function(kept.append)(nt.constant(1))
    for use in (lambda: kept[0] + 1, kept[0].numpy):
        with pytest.raises(InvalidArgumentError, match="kept from a trace"):
            use()


def test_gaps_pass_through_a_chain():
    x = nt.constant(pd.array([1, None] * LARGE, "Int64"))
    result = nt.function(lambda x: nt.where(nt.is_missing(x), -1, x * 2 + 1))(x)
    assert result.numpy()[:2].tolist() == [3, -1]
