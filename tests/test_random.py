import collections

import numpy as np
import pytest
import scipy.stats

import numtensor as nt
from numtensor import feature_column as fc


@pytest.fixture(autouse=True)
def seeded():
    nt.random.set_seed(0)
    yield
    nt.random.set_seed(None)


@pytest.mark.parametrize("dtype", [nt.float32, nt.float64])
@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda *a, **k: nt.random.uniform(*a, -1, 3, **k), scipy.stats.uniform(-1, 4)),
        (lambda *a, **k: nt.random.normal(*a, 5, 2, **k), scipy.stats.norm(5, 2)),
        (nt.random.truncated_normal, scipy.stats.truncnorm(-2, 2)),
    ],
)
def test_distributions(draw, law, dtype):
    x = draw([300_000], dtype=dtype).numpy()
    assert scipy.stats.kstest(x, law.cdf).pvalue > 0.001
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(-3, 4, "int8"), (-(2**63), 2**63 - 1, "int64"), (2**63, 2**63 + 2, "uint64")]
)
def test_integers_cover_their_range(low, high, dtype):
    x = nt.random.uniform([2000], low, high, dtype).numpy().tolist()
    assert low <= min(x) <= low + (high - low) // 100 and high - 1 - (high - low) // 100 <= max(x) < high


def test_float16_stays_below_one():
    assert nt.random.uniform([100_000], dtype=nt.float16).numpy().max() < 1
    assert nt.random.uniform([100_000], 1, 2, nt.float16).numpy().max() < 2


def test_shuffle_and_categorical_are_fair():
    orders = collections.Counter(tuple(nt.random.shuffle([0, 1, 2]).numpy()) for _ in range(1200))
    assert len(orders) == 6 and scipy.stats.chisquare(list(orders.values())).pvalue > 0.001
    picks = nt.random.categorical(np.array([[np.log(1), -np.inf, np.log(3)]]), 4000).numpy()
    np.testing.assert_allclose(np.bincount(picks[0]), [1000, 0, 3000], rtol=0.1)


def test_a_seed_gives_the_same_draws_at_any_size_on_any_threads_traced_or_not(threads):
    def draws(size):
        return nt.random.normal([size]), nt.random.uniform([size], seed=4)

    results = []
    for function, size in [(draws, 5), (draws, 1_000_003), (nt.function(draws), 5)]:
        nt.random.set_seed(1)
        results.append([x.numpy()[:5].tolist() for _ in range(2) for x in function(size)])
    assert results[0] == results[1] == results[2]
    assert len(set(map(tuple, results[0]))) == 4


def test_the_global_seed_fixes_shuffles_and_tables():
    def made():
        nt.random.set_seed(2)
        layer = nt.layers.DenseFeatures(fc.embedding_column(fc.categorical_column_with_identity("n", 2), 2))
        return layer.get_weights()[0].tolist(), [int(x) for x in nt.data.Dataset.range(20).shuffle(20)]

    assert made() == made()
