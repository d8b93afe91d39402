"""What only hardware shows: many blocks of threads at once, more than 2**31 values, and several host threads."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.demo import heart_shaped_table
from tests.gpu.test_layers import on_both
from tests.helpers import heart_layer

pytestmark = pytest.mark.usefixtures("real_gpu")
ROWS = 300_007

OPS = {
    "chain": nt.function(lambda x: nt.maximum(x * 3 - 1, 0) // 2),
    "broadcast": lambda x: x + x[:1] * x[:, :1],
    "unaligned": lambda x: nt.reshape(x, [-1])[1:] * nt.reshape(x, [-1])[:-1],
    "transpose": lambda x: nt.transpose(x) + 1,
    "sum": nt.reduce_sum,
    "sum_down": lambda x: nt.reduce_sum(x, 0),
    "sum_across": lambda x: nt.reduce_sum(x, 1),
    "max_across": lambda x: nt.reduce_max(x, 1),
    "argmax_down": nt.argmax,
    "argmin_across": lambda x: nt.argmin(x, 1),
    "cumsum_down": nt.cumsum,
    "cumsum_across": lambda x: nt.cumsum(x, 1),
    "cumsum_flat": lambda x: nt.cumsum(nt.reshape(x, [-1])),
    "deep_product": lambda x: nt.matmul(x, x, transpose_a=True),
    "tall_product": lambda x: x @ x[:13],
    "gather": lambda x: nt.gather(x, nt.cast(nt.abs(x[:, 0] * x[:, 1]), "int32")),
    "mask": lambda x: nt.boolean_mask(x, x[:, 0] > 1),
    "where": lambda x: nt.where(x > 2),
    "concat": lambda x: nt.concat([x, x[:, :3]], 1),
    "one_hot": lambda x: nt.one_hot(nt.cast(x[:, 0], "int32"), 5),
    "segment_sum": lambda x: nt.unsorted_segment_sum(x, nt.cast(x[:, 0] + 3, "int32"), 7),
}


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_ops_give_the_cpus_values(op, dtype):
    x = nt.constant(np.random.default_rng(0).integers(-3, 4, (ROWS, 13)).astype(dtype))  # Sums of these are exact.
    np.testing.assert_array_equal(op(x.gpu()), op(x), strict=True)


@pytest.mark.parametrize("count", [1, 5, 33, 129, 2305, 40_001])
def test_folds_along_a_middle_axis(count):
    """The sizes lie on both sides of a warp, a block and a part."""
    for outer, inner in itertools.product([1, 3, 70], [1, 2, 20, 33, 300]):
        if outer * count * inner < 2e7:
            x = np.random.default_rng(count).integers(-99, 99, (outer, count, inner)).astype(np.float64)
            there = nt.constant(x).gpu()
            for op, want in [
                (nt.reduce_sum, x.sum),
                (nt.reduce_max, x.max),
                (nt.argmin, x.argmin),
                (nt.cumsum, x.cumsum),
            ]:
                np.testing.assert_array_equal(op(there, 1), want(1), strict=True, err_msg=f"{want} of {x.shape}")


def test_large_copies_arrive_whole():
    x = np.random.default_rng(2).integers(0, 256, 50_000_003, np.uint8)
    np.testing.assert_array_equal(nt.constant(x).gpu()[::-1], x[::-1])


def test_more_values_than_32_bits_can_count():
    count = 2**31 + 5
    with nt.device("GPU:0"):
        x = nt.concat([nt.zeros([count - 1], "int8"), nt.ones([1], "int8")], 0) * 2 + 1
    assert x[-2:].numpy().tolist() == [1, 3]
    assert (int(nt.reduce_max(x)), int(nt.gather(x, np.int64(count - 1)))) == (3, 3)


def test_a_messy_table():
    random = np.random.default_rng(1)
    words = np.array([None, *(f"wörd {n}" * (1 + n % 9) for n in range(5000))], object)
    lengths = random.integers(0, 9, ROWS) + 400 * (np.arange(ROWS) % 100_000 == 7)
    batch = dict(pd.DataFrame({"word": random.choice(words, ROWS), "x": random.normal(size=ROWS)}))
    batch["items"] = np.split(random.integers(0, 900, lengths.sum()), lengths.cumsum()[:-1])
    known = fc.categorical_column_with_vocabulary_list("word", words[1:20].tolist(), num_oov_buckets=3)
    items, steps = fc.categorical_column_with_identity("items", 900), fc.bucketized_column(fc.numeric_column("x"), [0])
    columns = [fc.numeric_column("x"), steps, fc.indicator_column(known), fc.embedding_column(items, 12, "sqrtn")]
    columns += [fc.embedding_column(fc.categorical_column_with_hash_bucket("word", 999), 16)]
    columns += [fc.embedding_column(fc.crossed_column([steps, "word"], 99), 5)]
    columns += [fc.indicator_column(fc.crossed_column([items, known], 11))]
    np.testing.assert_allclose(*on_both(nt.layers.DenseFeatures(columns), batch), atol=1e-5)


@pytest.mark.parametrize("move", [nt.data.Dataset.to_device, nt.data.Dataset.prefetch_to_device])
def test_threads_run_epochs_at_once(move):
    rows, layer = nt.data.Dataset.from_tensor_slices(heart_shaped_table(ROWS)), heart_layer()

    def epoch(ds):
        return np.concatenate([layer(batch)[:, :30].numpy() for batch in ds])

    def batched(ds):
        return ds.shuffle(ROWS, 3, reshuffle_each_iteration=False).batch(20_000)

    want = epoch(batched(rows))
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(epoch, [batched(move(rows, "GPU:0")) for _ in range(4)]):
            np.testing.assert_array_equal(got, want)
