"""The paths that ops take only on large inputs, against NumPy, pandas and SciPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import numtensor as nt
from numtensor import errors
from numtensor.data import indexed
from numtensor.kernels.broadcasting import LARGE
from numtensor.ops import fusing


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("width", [2, 7, 32, 33])
def test_short_rows_broadcast(random, width, threads):
    x = random.random((LARGE // width + 3, width), np.float32)
    assert_array_equal(nt.constant(x) / nt.constant(x[:, :1]), x / x[:, :1])
    assert_array_equal(nt.constant(x[0]) / nt.constant(x[:, :1]), x[0] / x[:, :1])


@pytest.mark.parametrize(
    "op",
    [
        nt.image.rgb_to_grayscale,
        nt.image.per_image_standardization,
        lambda x: nt.image.convert_image_dtype(x / 255, nt.uint16),
        lambda x: nt.math.l2_normalize(x / 3, [1, 2]),
        lambda x: nt.math.reduce_variance(x, axis=0, keepdims=True),
        lambda x: nt.add_n([x / 7, x / 3, x / 9]),
        lambda x: nt.math.squared_difference(x / 7, 0.1),
    ],
)
def test_fusing_changes_no_bit(random, monkeypatch, op):
    x = nt.constant(random.integers(0, 256, (700, 16, 16, 3), np.uint8))
    fused = op(x)
    monkeypatch.setattr(fusing, "FUSED_FROM", x.numpy().size + 1)
    assert_array_equal(fused, op(x), strict=True)


@pytest.mark.parametrize("shape", [(LARGE + 1,), (LARGE // 3 + 1, 3)])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_running_totals(random, shape, dtype, threads):
    x = (random.random(shape) * 100).astype(dtype)
    assert_array_equal(nt.cumsum(x, -1), x.cumsum(-1, dtype))
    with np.errstate(all="ignore"):
        assert_array_equal(nt.math.cumprod(x, -1), x.cumprod(-1, dtype))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("edges", "values"), [(5, 3), (0, 2), (2, 0)])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_searching_many_rows(random, side, edges, values, dtype):
    bounds, wanted = (random.choice([0, 1, 2, np.nan], (20, 15, n)).astype(dtype) for n in (edges, values))
    bounds.sort()
    expected = [
        [a.searchsorted(b, side) for a, b in zip(*pair, strict=True)] for pair in zip(bounds, wanted, strict=True)
    ]
    assert_array_equal(nt.searchsorted(bounds, wanted, side), expected)


@pytest.mark.parametrize(
    ("dtype", "low"), [("int8", -128), ("int64", -(2**63)), ("uint64", 2**63 - 256), ("uint64", 2**63)]
)
def test_distinct_integers_in_a_small_range(random, dtype, low):
    x = random.integers(low, low + 255, LARGE, dtype, endpoint=True)
    numbers, values = pd.factorize(x)
    found = nt.unique(x)
    assert_array_equal(found.y, values)
    assert_array_equal(found.idx, numbers)


def test_coded_text_is_spelled_out(random):
    column = pd.Categorical.from_codes(random.integers(-1, 4, 70_000), ["", "é", "b" * 32, "long" * 30])
    frame = nt.data.Dataset.from_tensor_slices({"a": column}).to_pandas()
    assert frame["a"].fillna("gap").tolist() == pd.Series(column).astype(object).fillna("gap").tolist()


def test_a_wide_table_keeps_every_dtype(random, monkeypatch, threads):
    monkeypatch.setattr(indexed, "WIDE_TABLE_BYTES", 0)
    table = {dtype: (random.normal(size=999) * 99).astype(dtype) for dtype in ("?", "i1", "i2", "f2", "f4", "i8", "f8")}
    pd.testing.assert_frame_equal(nt.data.Dataset.from_tensor_slices(table).to_pandas(), pd.DataFrame(table))


def test_sparse_ops(random, threads):
    dense = random.random((3000, 40), np.float32) * (random.random((3000, 40)) < 0.5)
    x, expected = nt.sparse.from_dense(dense), scipy.sparse.coo_array(dense)
    assert_array_equal(x.indices, np.column_stack(expected.coords))
    order = random.permutation(expected.nnz)
    for shape in (dense.shape, (2**30, 2**30), (2**40, 2**40)):  # Keys fit with their positions, alone, or not at all.
        mixed = nt.sparse.reorder(nt.SparseTensor(x.indices.numpy()[order], expected.data[order], shape))
        assert_array_equal(mixed.indices, x.indices)
        assert_array_equal(mixed.values, expected.data)
    assert_array_equal(nt.sparse.to_dense(nt.sparse.transpose(x)), dense.T)
    assert_array_equal(nt.sparse.to_dense(nt.sparse.concat(1, [x, x])), np.hstack([dense, dense]))
    assert_array_equal(nt.where(dense.reshape(30, 100, 40)), np.argwhere(dense.reshape(30, 100, 40)))


@pytest.mark.parametrize("bad", [[-1, 0], [0, 9], [9, 0]])
def test_one_bad_coordinate_among_many_is_named(bad):
    indices = np.vstack([np.zeros((5000, 2), int), bad])
    with pytest.raises(errors.InvalidArgumentError, match=rf"{bad[0]}, {bad[1]}"):
        nt.SparseTensor(indices, np.ones(5001), [9, 9])
    with pytest.raises(errors.InvalidArgumentError, match=rf"{bad[0]}, {bad[1]}"):
        nt.gather_nd(np.ones((9, 9)), indices)


@pytest.mark.parametrize("delta", [1, 3])
def test_many_ranges_and_their_rows(random, delta, threads):
    starts, lengths = random.integers(-99, 99, LARGE, np.int32), random.integers(0, 4, LARGE, np.int32)
    rows = nt.ragged.range(starts, starts + delta * lengths, delta)
    steps = np.arange(4, dtype=np.int32)
    assert_array_equal(rows.values, (starts[:, None] + delta * steps)[steps < lengths[:, None]], strict=True)
    again = nt.RaggedTensor.from_value_rowids(rows.values, np.arange(LARGE).repeat(lengths), LARGE)
    assert_array_equal(again.row_lengths(), lengths)


def test_long_pieces_of_text_are_joined_with_their_gaps(random, threads):
    text = pd.Series(random.choice(np.array([" a ", "", None, " é" * 20], object), LARGE), dtype="string[pyarrow]")
    expected = [word if word is None else word.strip().encode() for word in text.to_numpy(object, na_value=None)]
    assert nt.strings.strip(text).numpy().tolist() == expected


@pytest.mark.parametrize("other", [np.float64(0.5), np.arange(700), [0.5] * 700])
def test_a_large_tensor_still_lends_numpy_values_its_dtype(other):
    x = np.ones((1000, 700), np.float32)
    assert_array_equal(nt.math.squared_difference(nt.constant(x), other), np.square(x - np.float32(other)), strict=True)


@pytest.mark.parametrize("value", [0.0, 2.0])
def test_a_single_value_goes_to_sparse_and_back(value):
    assert nt.sparse.to_dense(nt.sparse.from_dense(value)).numpy() == value


@pytest.mark.parametrize("width", [1, 8, 40])
@pytest.mark.parametrize("ordered", [True, False])
def test_sparse_products(random, width, ordered, threads):
    matrix = scipy.sparse.random_array((5000, 60), density=0.3, format="csr", rng=random).tocoo()
    order = np.arange(matrix.nnz) if ordered else random.permutation(matrix.nnz)
    x = nt.SparseTensor(np.column_stack(matrix.coords)[order].astype(np.int64), matrix.data[order], matrix.shape)
    right, left = random.random((60, width)), random.random((5000, width))
    assert_allclose(nt.sparse.sparse_dense_matmul(x, right), matrix @ right)
    assert_allclose(nt.sparse.sparse_dense_matmul(x, left, adjoint_a=True), matrix.T @ left)
    with pytest.raises(errors.InvalidArgumentError, match="matching shapes"):
        nt.sparse.sparse_dense_matmul(x, right[:-1])


@pytest.mark.parametrize("last", [[0, 0], [4999, 0]])
def test_one_repeated_index_among_many_is_refused(last):
    indices = np.vstack([np.column_stack([np.arange(5000), np.zeros(5000, int)]), last])
    with pytest.raises(errors.InvalidArgumentError, match="repeated"):
        nt.sparse.to_dense(nt.SparseTensor(indices, np.ones(5001), [5000, 2]))


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.int32, np.float64])
@pytest.mark.parametrize("shape", [(600_000,), (6000, 100), (60, 100, 100)])
@pytest.mark.parametrize("swapped", [None, 0, 150_000])
def test_many_entries_go_to_their_places(random, dtype, shape, swapped, threads):
    dense = (random.integers(1, 99, shape) * (random.random(shape) < 0.5)).astype(dtype)
    indices = np.argwhere(dense)
    if swapped is not None:
        indices[[swapped, swapped + 1]] = indices[[swapped + 1, swapped]]
    assert_array_equal(nt.sparse.to_dense(nt.SparseTensor(indices, dense[*indices.T], shape)), dense)


def test_the_indices_of_a_sparse_tensor_are_checked_against_another_shape():
    x = nt.SparseTensor([[0, 1], [2, 3]], [1, 2], [3, 4])
    assert nt.sparse.to_dense(nt.SparseTensor(x.indices, [5, 6], x.dense_shape)).numpy()[2, 3] == 6
    with pytest.raises(errors.InvalidArgumentError, match="2, 3"):
        nt.SparseTensor(x.indices, [5, 6], [3, 3])


def test_the_default_of_a_sparse_tensor_has_a_gradient():
    default = nt.Variable(2.0)
    with nt.GradientTape() as tape:
        total = nt.reduce_sum(nt.sparse.to_dense(nt.SparseTensor([[1]], [5.0], [3]), default) * [1.0, 10.0, 100.0])
    assert tape.gradient(total, default).numpy() == 101


@pytest.mark.parametrize("shape", [(3,), (9,), (30,), (200,), (5, 7)])
@pytest.mark.parametrize("reduce", [nt.reduce_sum, nt.reduce_mean, nt.reduce_prod, nt.nn.softmax])
def test_a_row_has_the_same_total_in_any_batch(random, reduce, shape):
    x = random.normal(size=(LARGE // shape[0] + 1, *shape))
    whole = reduce(x, 1).numpy()
    for rows in (slice(0, 1), slice(5, 6), slice(100)):
        assert_array_equal(reduce(x[rows], 1), whole[rows])


def test_a_few_columns_of_many_rows(random, threads):
    x = random.random((LARGE, 3), np.float32)
    assert_array_equal(nt.gather(x, [2, 0], axis=1), x[:, [2, 0]])
    with pytest.raises(errors.InvalidArgumentError, match="index 3"):
        nt.gather(x, [2, 3], axis=1)


@pytest.mark.parametrize("side", ["left", "right"])
def test_one_value_is_searched_in_each_of_many_rows(random, side):
    edges, values = (random.choice([0, 1, 2, np.inf, np.nan], (500, width)) for width in (6, 1))
    edges.sort()
    expected = [row.searchsorted(value, side) for row, value in zip(edges, values, strict=True)]
    assert_array_equal(nt.searchsorted(edges, values, side), expected)


@pytest.mark.parametrize("shape", [(12,), (60,), (30, 3)])
def test_a_total_in_a_map_has_the_eager_bits(random, shape):
    x = random.normal(size=(50, *shape))
    for total in (nt.reduce_sum, lambda own: nt.reduce_mean(own, 0)):
        assert_array_equal(list(nt.data.Dataset.from_tensor_slices(x).map(total)), list(map(total, x)))


def test_what_has_no_single_value_is_refused():
    with pytest.raises(errors.InvalidArgumentError, match="default_value must be a single value"):
        nt.sparse.to_dense(nt.SparseTensor([[1]], [5.0], [3]), [5.0, 6.0])
    with pytest.raises(errors.InvalidArgumentError, match="needs a finite value"):
        nt.random.categorical(np.zeros((2, 0)), 1)
