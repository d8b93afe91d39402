"""`cond`, loops and Python callbacks."""

import collections

import numpy as np
import pytest

import numtensor as nt
from numtensor.errors import InvalidArgumentError


def test_map_fn_takes_a_list_of_tensors_as_a_structure():
    pair = [nt.constant([1, 2, 3]), nt.constant([10, 20, 30])]
    assert nt.map_fn(lambda x: x[0] + x[1], pair, nt.int32).numpy().tolist() == [11, 22, 33]
    assert np.array(nt.map_fn(lambda x: [x[1], x[0]], pair)).tolist() == [[10, 20, 30], [1, 2, 3]]
    assert nt.map_fn(lambda x: x["a"][0] + x["a"][1], {"a": pair}, nt.int32).numpy().tolist() == [11, 22, 33]
    whole, half = nt.map_fn(lambda x: [x, x / 2], pair[0], fn_output_signature=[nt.int32, nt.float64])
    assert (whole.numpy().tolist(), half.numpy().tolist()) == ([1, 2, 3], [0.5, 1, 1.5])


def test_map_fn_keeps_ragged_rows():
    rows = nt.ragged.constant([[1, 2], [3]])
    assert nt.map_fn(lambda x: x + 1, rows).to_list() == [[2, 3], [4]]
    assert nt.map_fn(lambda x: x[:1], rows).to_list() == [[1], [3]]
    assert nt.map_fn(nt.reduce_sum, rows, fn_output_signature=nt.int32).numpy().tolist() == [3, 3]


def test_a_dense_result_beside_a_ragged_one_stays_dense():
    _, dense = nt.map_fn(lambda x: (x[0], x[1] * 2), (nt.ragged.constant([[1, 2], [3]]), nt.eye(2)))
    assert (type(dense), dense.numpy().tolist()) == (nt.Tensor, [[2, 0], [0, 2]])


def test_a_list_that_is_taken_for_one_tensor_is_refused():
    with pytest.raises(InvalidArgumentError, match="structure"):
        nt.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, x * 2), [0, [1.0, 2.0]])
    with pytest.raises(InvalidArgumentError, match="structure"):
        nt.map_fn(lambda x: x * 2, [np.arange(2), np.arange(2)])


def test_a_number_opposite_a_tensor_takes_its_dtype():
    numbers = nt.data.Dataset.range(3).map(lambda x: nt.cond(x > 0, lambda: x, lambda: 0))
    assert (numbers.element_spec.dtype, list(numbers.as_numpy_iterator())) == (nt.int64, [0, 1, 2])


def test_while_loop_keeps_nested_variables_apart():
    Pair = collections.namedtuple("Pair", "count scale")

    def body(turn, state):
        return turn + 1, {"pair": Pair(state["pair"].count + 1, state["pair"].scale / 2)}

    _, state = nt.while_loop(lambda turn, _: turn < 3, body, (0, {"pair": Pair(2**24, 1.0)}), parallel_iterations=1)
    assert (int(state["pair"].count), float(state["pair"].scale)) == (2**24 + 3, 0.125)


def test_numbers_from_a_traced_cond_are_tensors():
    one = 1
    signed = nt.function(lambda x: nt.cond(x > 0, lambda: one, lambda: -1)[None] / 2)
    assert signed(nt.constant(-3)).numpy().tolist() == [-0.5]
    assert (signed.eager_reason, signed(nt.constant(3)).dtype) == (None, nt.float64)


@pytest.mark.parametrize("decorator", [nt.py_function, nt.numpy_function])
def test_a_callback_as_a_decorator(decorator):
    @decorator(Tout=nt.float32)
    def scaled(x, *, by):
        return x.numpy() * by if hasattr(x, "numpy") else x * by

    traced = nt.function(lambda x: scaled(x, by=3.0))
    assert (float(traced(nt.constant(2.0))), traced.eager_reason) == (6, None)
    with pytest.raises(InvalidArgumentError, match="Tout"):
        decorator(scaled, [1.0])


def test_print_summarizes(capsys):
    nt.print(nt.range(9), summarize=2)
    nt.print(nt.range(2000), summarize=-1)
    short, whole = capsys.readouterr().out.split("\n", 1)
    assert short == "[0 1 ... 7 8]"
    assert whole.strip("[]\n").split() == list(map(str, range(2000)))
