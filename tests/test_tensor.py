import pickle

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor.errors import DTypeError, InvalidArgumentError


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1, "int32"), (2**40, "int64"), (2**63, "uint64"), ([1, 2.5], "float32"), ([], "float32"), ("a", "string")],
)
def test_default_dtypes(value, dtype):
    assert nt.constant(value).dtype.name == dtype


@pytest.mark.parametrize("make", [nt.constant, nt.convert_to_tensor, nt.Variable, lambda x: nt.cast(x, nt.int64)])
def test_a_tensor_is_detached_from_its_source_and_from_its_exports(make):
    source = np.array([1, 2])
    tensor = make(source)
    source[0] = tensor.numpy()[1] = 9
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(tensor)[0] = 9
    assert tensor.numpy().tolist() == [1, 2]


def test_dlpack_shares_only_memory_that_is_the_tensors_own():
    own, variable = nt.constant([1.0, 2.0]) * 2, nt.Variable([1.0, 2.0])
    assert np.shares_memory(np.from_dlpack(own), np.asarray(own))
    assert not np.shares_memory(np.from_dlpack(variable), np.asarray(variable))
    backwards = np.from_dlpack(own[::-1])
    assert (backwards.tolist(), backwards.strides) == ([4, 2], (4,))


def test_integer_gaps_are_carried_and_never_become_numbers():
    tensor = nt.constant(pd.array([2**60 + 1, None], "Int64")) + 1
    assert int(tensor[0]) == 2**60 + 2
    assert np.isnan(nt.cast(tensor, nt.float32).numpy()).tolist() == [False, True]
    for leave in (nt.Tensor.numpy, np.asarray, np.from_dlpack):
        with pytest.raises(DTypeError, match="fillna"):
            leave(tensor)


def test_strings_leave_as_bytes():
    assert nt.constant(["é", None, "a\0"]).numpy().tolist() == ["é".encode(), None, b"a\0"]
    assert nt.constant("é").numpy() == "é".encode()


def test_repr():
    assert repr(nt.constant([1, 2])) == "<nt.Tensor: shape=(2,), dtype=int32, numpy=array([1, 2], dtype=int32)>"
    assert str(nt.constant("a")) == "nt.Tensor(b'a', shape=(), dtype=string)"
    assert repr(nt.ragged.constant([[1], []])) == "<nt.RaggedTensor [[1], []]>"


@pytest.mark.parametrize(
    "value",
    [
        nt.constant([1, None]),
        nt.constant([["a"], [None]]),
        nt.ragged.constant([["a"], []]),
        nt.SparseTensor([[1]], [2.0], [3]),
        nt.Variable([1.0], trainable=False, name="w"),
        nt.TensorSpec([None, 2], nt.int8),
    ],
)
def test_pickling(value):
    assert repr(pickle.loads(pickle.dumps(value))) == repr(value)


def test_nested_ragged_to_sparse():
    sparse = nt.ragged.constant([[[1], [2, 3]], [], [[], [4]]]).to_sparse()
    assert sparse.indices.numpy().tolist() == [[0, 0, 0], [0, 1, 0], [0, 1, 1], [2, 1, 0]]
    assert (sparse.values.numpy().tolist(), sparse.shape) == ([1, 2, 3, 4], (3, 2, 2))


def test_sparse_indices_are_checked():
    with pytest.raises(InvalidArgumentError, match=r"within dense_shape \[2, 2\]; got \[\[2, 0\]\]"):
        nt.SparseTensor([[2, 0]], [1], [2, 2])


def test_endless_nesting_is_refused():
    rows, columns = [], {}
    rows.append(rows)
    columns["a"] = columns
    with pytest.raises(InvalidArgumentError, match="32 deep"):
        nt.constant(rows)
    with pytest.raises(InvalidArgumentError, match="32 deep"):
        nt.data.Dataset.from_tensor_slices(columns)


def test_a_known_shape_is_a_tensor():
    shape = nt.zeros([2, 3, 4]).shape
    assert nt.concat([shape[:1], [1]], 0).numpy().tolist() == [2, 1]
    assert (int(nt.reduce_prod(shape[1:])), nt.constant(shape[:0]).dtype) == (12, nt.int32)
    with pytest.raises(nt.errors.InvalidArgumentError, match=r"nt\.shape"):
        nt.constant(nt.TensorShape([None, 3]))


@pytest.mark.parametrize("other", [[1.0, 2.0], np.array([1, 2])])
def test_a_float64_array_among_other_rows_keeps_its_digits(other):
    assert nt.constant([np.array([1700000001.5, 0.1]), other]).numpy().tolist() == [[1700000001.5, 0.1], [1, 2]]


@pytest.mark.parametrize(
    ("rows", "options", "shape"),
    [
        ([], {"ragged_rank": 1}, [0, None]),
        ([[], []], {"ragged_rank": 2}, [2, None, None]),
        ([[], []], {"ragged_rank": 1, "inner_shape": (4,)}, [2, None, 4]),
    ],
)
def test_empty_lists_have_any_depth(rows, options, shape):
    tensor = nt.ragged.constant(rows, nt.int32, **options)
    assert (tensor.to_list(), tensor.shape, tensor.dtype) == (rows, shape, nt.int32)
