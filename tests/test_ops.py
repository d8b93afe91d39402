"""Every op against NumPy, every shape rule against its op, every batching rule against a loop, and every gradient
against finite differences."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numtensor as nt
from numtensor.kernels.broadcasting import LARGE
from numtensor.tensor.symbol import Abstract
from numtensor.tracing import columns
from numtensor.tracing.graph import execute
from numtensor.tracing.tracer import trace
from numtensor.tracing.vectorizing import BlockRun
from tests.op_table import CASES, ELEMENTWISE, weighted_gradients

WORDS = np.array([b"", b"a", b" a  b", b"Ab c d ", "é".encode()], object)
TOLERANCE = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-12}

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
seeds = given(seed=st.integers(0, 2**32))


def inputs_for(case, dtype, random, sizes=None):
    sizes = sizes or {letter: int(random.integers(case.least_size, 5)) for letter in "abc"}
    arrays = []
    for spec in case.shapes:
        shape = [int(letter) if letter.isdigit() else sizes[letter] for letter in spec.lstrip("#?")]
        if spec.startswith("#"):
            values = random.integers(0, sizes["a"], shape)
        elif spec.startswith("?") or dtype == "bool":
            values = random.random(shape) < 0.6
        elif dtype == "string":
            values = np.array(WORDS[random.integers(0, len(WORDS), shape)], object)
        elif dtype in TOLERANCE:
            values = np.asarray(random.uniform(*((0.1, 0.9) if case.positive else (-2, 2)), shape), dtype)
        else:
            values = np.asarray(random.integers(1 if case.positive else -9, 10, shape)).astype(dtype)
        arrays.append(np.asarray(values))
    return arrays


def strided(array):
    return nt.reverse(nt.constant(np.flip(array), nt.as_dtype(array.dtype)), list(range(array.ndim)))


def tensors(arrays):
    return [nt.constant(array, nt.as_dtype(array.dtype)) for array in arrays]


def assert_equal(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind == "f":
        tolerance = TOLERANCE[want.dtype.name]
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, want)


def traced(case, kinds):
    return trace(lambda symbols: case.ours(*symbols), kinds, case.ours, lists=True)


@each_case
@settings(max_examples=6)
@seeds
def test_values_and_dtypes(case, seed):
    random = np.random.default_rng(seed)
    for dtype in case.dtypes:
        arrays = inputs_for(case, dtype, random)
        want = case.numpy(*arrays)
        assert_equal(case.ours(*tensors(arrays)), want)
        assert_equal(case.ours(*map(strided, arrays)), want)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(("reduce_prod", "repeat_each"))])
def test_large_inputs_agree_with_numpy(name):
    case, random = CASES[name], np.random.default_rng(0)
    axes = max(1, len(set("abc") & set("".join(case.shapes))))
    size = round((1.1 * LARGE) ** (1 / (axes if name in ELEMENTWISE else max(axes, *map(len, case.shapes)))))
    for dtype in (
        case.dtypes if name in ELEMENTWISE else [d for d in case.dtypes if d not in ("float16", "float32")][:2]
    ):
        arrays = inputs_for(case, dtype, random, {"a": size, "b": size + 1, "c": size + 2})
        with np.errstate(all="ignore"):
            want = case.numpy(*arrays)
        got = case.ours(*tensors(arrays))
        np.testing.assert_allclose(
            got, want, 1e-9, 1e-9
        ) if dtype == "float64" and name not in ELEMENTWISE else assert_equal(got, want)


@each_case
@settings(max_examples=6)
@seeds
def test_shape_rules(case, seed):
    random = np.random.default_rng(seed)
    given_tensors = tensors(inputs_for(case, random.choice(case.dtypes), random))
    kinds = [
        Abstract(
            [
                n if axis.isdigit() or random.random() < 0.5 else None
                for axis, n in zip(spec.lstrip("#?"), x.shape, strict=True)
            ],
            x.dtype,
        )
        for spec, x in zip(case.shapes, given_tensors, strict=True)
    ]
    graph, _, (kind,), _ = traced(case, kinds)
    (result,) = execute(graph, [x._data for x in given_tensors])
    assert kind.admits(result)
    assert_equal(nt.Tensor(result), case.ours(*given_tensors))


@each_case
@settings(max_examples=6)
@seeds
def test_batching_rules(case, seed):
    random = np.random.default_rng(seed)
    dtype, count = random.choice(case.dtypes), random.choice([1, 3, 24])
    sizes = {letter: int(random.integers(max(case.least_size, 1), 5)) for letter in "abc"}
    shared = [random.random() < 0.3 for _ in case.shapes]
    shared[random.integers(len(shared))] = False
    uneven = random.choice(["a", "b", "none"]) if not any(shared) else "none"
    elements = [tensors(inputs_for(case, dtype, random, sizes | {uneven: 2 + n % 2})) for n in range(count)]
    elements = [
        [first if share else x for x, first, share in zip(e, elements[0], shared, strict=True)] for e in elements
    ]
    own = [place for place, share in enumerate(shared) if not share]

    def function(symbols):
        return case.ours(*[symbols[own.index(place)] if place in own else x for place, x in enumerate(elements[0])])

    shapes = [
        [
            None if letter == uneven else n
            for letter, n in zip(case.shapes[p].lstrip("#?"), elements[0][p].shape, strict=True)
        ]
        for p in own
    ]
    graph = trace(
        function, [Abstract(shape, elements[0][p].dtype) for shape, p in zip(shapes, own, strict=True)], None, True
    ).graph
    (result,) = BlockRun(None).outputs(
        graph, [columns.packed([e[place]._data for e in elements]) for place in own], count
    )
    for got, element in zip(columns.elements(result), elements, strict=True):
        assert_equal(nt.Tensor(got), case.ours(*element))


DIFFERENTIABLE = {name: case for name, case in CASES.items() if "float64" in case.dtypes}


@pytest.mark.parametrize("case", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
@settings(max_examples=4)
@seeds
def test_gradients(case, seed):
    random = np.random.default_rng(seed)
    arrays = inputs_for(case, "float64", random)
    weights = random.normal(size=np.shape(case.numpy(*arrays)))
    gradients = nt.function(weighted_gradients(case, weights))

    places = [place for place, array in enumerate(arrays) if array.dtype.kind == "f"]
    for found in (gradients(*arrays), gradients.python_function(*tensors(arrays))):
        for place, gradient in zip(places, found, strict=True):
            step = random.normal(size=arrays[place].shape) * 1e-6
            up, down = (
                case.numpy(*[x + sign * step if n == place else x for n, x in enumerate(arrays)]) for sign in (1, -1)
            )
            assert gradient.shape == step.shape
            change = np.sum((np.float64(up) - np.float64(down)) * weights) / 2
            assert np.sum(gradient.numpy() * step) == pytest.approx(change, rel=1e-4, abs=1e-12)
    assert gradients.eager_reason is None


def test_atan2_takes_y_first():
    assert float(nt.atan2(x=2.0, y=1.0)) == float(nt.atan2(1.0, x=2.0)) == pytest.approx(np.arctan2(1, 2))


def test_numbers_serve_as_a_mask():
    assert nt.boolean_mask([1, 2, 3], [1, 0, 2]).numpy().tolist() == [1, 3]


def test_the_sum_norm_of_integers():
    assert int(nt.norm([-2, 1], 1)) == 3


def test_variance_across_ragged_rows():
    rows = nt.ragged.constant([[1e9 + 1, 0.25], [], [1e9 + 3, 0.75, 7]], nt.float64)
    assert nt.reduce_variance(rows, 0).numpy().tolist() == [1, 0.0625, 0]
    assert nt.reduce_variance(nt.ragged.constant([[[1e6, 1e6 + 1]], [[0.25], [0.75]]]), [1, 2]).numpy().tolist() == [
        0.25,
        0.0625,
    ]
    assert nt.reduce_std(nt.ragged.constant([[[1.0, 2], [4]], [[3, 9]]]), 1).to_list() == [[1.5, 0], [0, 0]]


def test_an_empty_ragged_row_adds_no_separator():
    assert nt.strings.reduce_join(nt.ragged.constant([["a"], [], ["b"]]), separator=",").numpy() == b"a,b"


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [(r"\b,", "X"), (r"\b", "X"), (r"cat\B", r"<\0>"), ("(a$)|(a)", r"<\1|\2>"), ("x*", "-"), ("(?i)CAT", r"\\1")],
)
def test_only_the_first_match_is_replaced(pattern, rewrite):
    texts = ["wait, what, cat cats", "ab", "-"]
    expected = [re.sub(pattern, rewrite.replace(r"\0", r"\g<0>"), text, count=1).encode() for text in texts]
    assert nt.strings.regex_replace(texts, pattern, rewrite, replace_global=False).numpy().tolist() == expected


@pytest.mark.parametrize("pattern", ["?", ")("])
def test_a_bad_pattern_is_refused_for_the_first_match_too(pattern):
    with pytest.raises(nt.errors.InvalidArgumentError, match="regular expression"):
        nt.strings.regex_replace("a?b", pattern, "_", replace_global=False)
