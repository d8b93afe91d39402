"""The kernels behind large arrays, at the values and layouts where they could differ from NumPy."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import numtensor as nt
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.broadcasting import LARGE

DTYPES = ["bool", "int8", "int32", "int64", "uint8", "uint64", "float16", "float32", "float64"]


def large(values, dtype):
    return np.resize(np.array(values, dtype), LARGE + 3)


def every_kind_of_float(dtype):
    """Random bit patterns, everyday sizes, the neighbourhoods of 0 and ±1, and the special values."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    patterns = np.frombuffer(random.bytes(LARGE * info.bits // 8), dtype)
    near = random.normal(size=LARGE) * 10 ** random.uniform(-9, 0, LARGE)
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, info.max, info.min, info.tiny, info.smallest_subnormal]
    wide = random.uniform(-1.2, 1.2, LARGE) * np.log(info.max)
    others = np.concatenate([near, near + 1, near - 1, random.normal(size=LARGE) * 4, wide, special]).astype(dtype)
    return np.concatenate([patterns[np.isfinite(patterns)], others])


APPROXIMATED = "exp expm1 log log1p tanh sigmoid sinh cosh sin cos tan asin acos atan atan2".split()


def arguments_for(name, dtype):
    x = every_kind_of_float(dtype)
    if name in ("sin", "cos", "tan"):  # Near a multiple of a right angle, nearly all digits cancel.
        return [np.append(x, (np.arange(2**20) * np.arccos(np.longdouble(0))).astype(dtype))]
    if name != "atan2":
        return [x]
    pairs = np.array(list(itertools.product(x[-11:], repeat=2))).T
    return [np.append(x, pairs[0]), np.append(np.roll(x, 1001), pairs[1])]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", APPROXIMATED)
def test_approximations_are_within_4_ulp(name, dtype):
    arguments = arguments_for(name, dtype)
    got = getattr(nt, name)(*arguments).numpy()
    with np.errstate(all="ignore"):
        exact = getattr(np, name, scipy.special.expit)(*(x.astype(np.longdouble) for x in arguments))
        want = exact.astype(dtype)
        ordinary = np.isfinite(want) & (want != 0)
        assert (np.abs(got - exact) / np.spacing(np.abs(want)))[ordinary].max() <= 4
    np.testing.assert_array_equal(got[~ordinary], want[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*APPROXIMATED, "softplus"])
def test_values_depend_neither_on_the_size_nor_on_fusing(name, dtype):
    def compute(*arguments):
        return nt.log1p(getattr(nt, name)(*(x * 0.3 for x in arguments)) * 3) + 1

    arguments = arguments_for(name, dtype)
    fused = nt.function(compute)(*arguments).numpy()
    np.testing.assert_array_equal(compute(*arguments), fused)
    for rows in [slice(None, None, 17), *(slice(row, row + 1) for row in range(0, len(fused), 9973))]:
        np.testing.assert_array_equal(compute(*(nt.constant(x[rows]) for x in arguments)), fused[rows])


@pytest.mark.parametrize("function", [nt.sigmoid, lambda x: nt.exp(x) * 2, lambda x: nt.tanh(x) + 1])
def test_a_value_on_a_learned_boundary_keeps_its_bucket_in_a_small_batch(function):
    x, fc = np.random.default_rng(0).integers(1, 60, 2 * LARGE).astype(np.float32) / 20, nt.feature_column
    layer = nt.layers.DenseFeatures(
        fc.bucketized_column(fc.numeric_column("x", normalizer_fn=function), num_buckets=30)
    )
    np.testing.assert_array_equal(layer.adapt({"x": x})({"x": x})[:999], layer({"x": x[:999]}))


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DTYPES, 2)))
def test_casts(source, target):
    x = np.resize(
        np.array([0, 1, 100.5, 2.75, 127] if "float" in source else [0, 1, -1, 300, 2**40 + 5, 2**24 + 1]).astype(
            source
        ),
        LARGE,
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(nt.cast(x, target), x.astype(target), strict=True)


def test_float16_conversions_are_exact():
    halves = np.resize(np.arange(2**16, dtype=np.uint16), LARGE).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        singles = np.concatenate([every_kind_of_float("float32"), (wide[1:] + wide[:-1]) / 2])
        np.testing.assert_array_equal(nt.cast(halves, nt.float32), wide)
        np.testing.assert_array_equal(nt.cast(singles, nt.float16), singles.astype(np.float16))


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["int8", "int32", "uint8", "int64", "uint64"])
def test_floats_at_the_ends_of_an_integer_range(source, target):
    limits = np.iinfo(target)
    with np.errstate(over="ignore"):
        beyond = np.array([np.inf, -np.inf, float(limits.max + 1), -2.0 * limits.max], source)
    for x in (beyond, np.resize(beyond, LARGE)):
        assert nt.saturate_cast(x, target).numpy()[:4].tolist() == [limits.max, limits.min] * 2
    if source != "float16":
        assert int(nt.cast(np.array(limits.min - 0.5, source), target)) == limits.min
    for value in (*beyond, np.nan):
        with pytest.raises(InvalidArgumentError, match=f"has no {target} value"):
            nt.cast(np.append(large([-0.5], source), np.array(value, source)), target)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_at_the_ends(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, y = (
        large(column, dtype)
        for column in zip(*itertools.product([low, high, -7, 0, 7], [low, high, -1, 2, -3]), strict=True)
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(nt.math.floordiv(x, y), x // y)
        np.testing.assert_array_equal(nt.math.floormod(x, y), x % y)
    with pytest.raises(InvalidArgumentError, match="division by zero"):
        nt.function(lambda x: (x // x) + 1)(x)


@pytest.mark.parametrize(
    "chain",
    [
        lambda x, y: x * x % 1000,
        lambda x, y: abs(nt.square(x)) > 0,
        lambda x, y: nt.where(x + y > x, x, y),
        lambda x, y: nt.cast(x * y, nt.bool) & (-x < 0) | (x - y < x),
    ],
)
def test_int64_wraps_within_a_chain(chain):
    x, y = np.array(list(itertools.product([3037000500, 2**63 - 1, -(2**63), 1, 2], repeat=2))).T
    np.testing.assert_array_equal(nt.function(chain)(large(x, "i8"), large(y, "i8"))[:25], chain(nt.constant(x), y))


@pytest.mark.parametrize("name", ["maximum", "minimum", "less", "not_equal", "divide_no_nan", "floormod", "floordiv"])
def test_special_floats_give_the_same_at_any_size(name):
    x, y = np.float32(list(itertools.product([np.nan, np.inf, -np.inf, 0, 1, -2.5], repeat=2))).T
    np.testing.assert_array_equal(getattr(nt, name)(large(x, "f4"), large(y, "f4"))[:36], getattr(nt, name)(x, y))


@settings(max_examples=25)
@given(st.permutations([3, 5, 1, 17_500]), st.lists(st.booleans(), min_size=8, max_size=8))
def test_any_broadcast(shape, full):
    random = np.random.default_rng(0)
    x, y = (random.integers(0, 99, np.where(chosen, shape, 1)) for chosen in (full[:4], full[4:]))
    wide = nt.broadcast_to(x, shape)
    np.testing.assert_array_equal(wide - y, np.broadcast_to(x - y, shape))
    np.testing.assert_allclose(nt.atan2(nt.cast(wide, nt.float64), y), np.broadcast_to(np.arctan2(x, y), shape))


@pytest.mark.parametrize("shape", [(700_001,), (3, 300_000), (300_000, 3), (1000, 301), (40, 300, 30)])
def test_reductions_are_accurate_and_the_same_on_any_threads(shape):
    x = np.random.default_rng(0).normal(1000, 1, shape).astype(np.float32)
    for axis in range(len(shape)):
        nt.config.set_num_threads(1)
        alone = nt.reduce_sum(x, axis).numpy()
        nt.config.set_num_threads(None)
        np.testing.assert_array_equal(nt.reduce_sum(x, axis), alone)
        np.testing.assert_allclose(alone, x.sum(axis, np.float64), rtol=1e-7)
    x.flat[12345] = np.nan
    assert np.isnan(nt.reduce_max(x).numpy())


@pytest.mark.parametrize("bad", [-1, 7, 2**40])
@pytest.mark.parametrize("size", [3, LARGE])
def test_a_gather_out_of_range_names_the_index(bad, size):
    with pytest.raises(InvalidArgumentError, match=rf"index {bad} is not in \[0, 7\)"):
        nt.gather(np.ones((7, 3), np.uint8), np.append(np.zeros(size, int), bad))


@pytest.mark.parametrize("shape", [(-1, 7), (-1, 7, 4), (7, -1)])
def test_the_first_extreme_on_a_short_axis(shape):
    x = np.random.default_rng(0).choice([0, 1, 2, np.nan], 28 * 10_000, p=[0.3, 0.3, 0.3, 0.1]).reshape(shape)
    np.testing.assert_array_equal(nt.argmax(x, shape.index(7)), x.argmax(shape.index(7)))
    np.testing.assert_array_equal(nt.argmin(x, shape.index(7)), x.argmin(shape.index(7)))


@pytest.mark.parametrize(("start", "delta", "dtype"), [(5, -3, "int32"), (2**63, 7, "uint64"), (0.5, 0.25, "float32")])
def test_long_ranges(start, delta, dtype):
    assert nt.range(start, start + delta * LARGE, delta, dtype).numpy().tolist() == [
        start + delta * n for n in range(LARGE)
    ]


def test_argsort_puts_nan_last_and_keeps_ties_in_order():
    x = large([1, np.nan, -0.0, 0.0, -np.nan, -np.inf, -2], "float32")
    np.testing.assert_array_equal(nt.argsort(x), x.argsort(kind="stable"))
    np.testing.assert_array_equal(nt.argsort(x, direction="DESCENDING"), (-x).argsort(kind="stable"))


@pytest.mark.parametrize(
    "op",
    [
        nt.identity,
        nt.round,
        lambda x: nt.cast(x, nt.int64),
        lambda x: nt.saturate_cast(x, nt.int64),
        lambda x: nt.reduce_sum(x, []),
        nt.function(lambda x: x[1:]),
    ],
)
def test_no_result_shares_the_callers_array(op):
    x = np.arange(LARGE)
    assert not np.shares_memory(np.asarray(op(x)), x)


@pytest.mark.parametrize("width", [1, 7, 300, 4099])
@pytest.mark.parametrize("dtype", ["float16", "int32", "float64"])
def test_results_stored_past_the_cache(monkeypatch, threads, dtype, width):
    monkeypatch.setattr("numtensor.kernels.broadcasting.STREAMED_BYTES", 0)
    x = np.random.default_rng(0).integers(0, 99, (3_000_017 // width, width)).astype(dtype)
    for y in (x[::-1].copy(), x[0], x[:, :1]):
        np.testing.assert_array_equal(nt.constant(x) + y, x + y, strict=True)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_deep_product(threads, dtype):
    x = np.random.default_rng(0).integers(-3, 4, (100_003, 5)).astype(dtype)
    np.testing.assert_array_equal(nt.matmul(x, x, transpose_a=True), x.T @ x, strict=True)
    np.testing.assert_array_equal(nt.matmul(x.T.copy(), x[:, :2]), x.T @ x[:, :2], strict=True)


def test_the_first_extreme_of_a_long_vector(threads):
    x = np.zeros(3_000_000, np.float32)
    x[[1_000_000, 2_900_000]] = 1
    assert (int(nt.argmax(x)), int(nt.argmin(x)), nt.argmax(x[None], 1).shape) == (1_000_000, 0, (1,))
    x[[2_000_000, 2_999_999]] = np.nan
    assert int(nt.argmax(x)) == 2_000_000


@pytest.mark.parametrize("words", [["a", "b"], ["b", "c"], ["a", "b", "a"]], ids=["once", "absent", "twice"])
@pytest.mark.parametrize("lowest", [0, -1])
def test_coded_text_is_compared_with_one_word(words, lowest):
    codes = np.random.default_rng(0).integers(lowest, len(words), 5000)
    x = nt.constant(pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), words))
    want = [None if code < 0 else words[code] == "a" for code in codes]
    np.testing.assert_array_equal(nt.is_missing(x == "a"), codes < 0)
    np.testing.assert_array_equal(nt.boolean_mask(x == "a", codes >= 0), [own for own in want if own is not None])


@pytest.mark.parametrize("swapped", [None, 0, 2**16 - 1, 2**17 - 1, LARGE - 2])
def test_reorder_finds_a_single_pair_out_of_order(swapped, threads):
    indices, order = np.argwhere(np.ones((LARGE // 4, 4))), np.arange(LARGE)
    if swapped is not None:
        order[swapped : swapped + 2] = swapped + 1, swapped
    got = nt.sparse.reorder(nt.SparseTensor(indices[order], order, [LARGE // 4, 4]))
    np.testing.assert_array_equal(got.values, np.arange(LARGE))


@pytest.mark.parametrize("count", [1, 16, 17, 100])
@pytest.mark.parametrize("dtype", ["float32", "Int64"])
def test_buckets_with_few_and_many_boundaries(count, dtype):
    random, fc = np.random.default_rng(count), nt.feature_column
    boundaries, x = np.arange(count) * 3, pd.Series(random.integers(-2, 3 * count, 3000), dtype=dtype)
    x[gaps := random.random(len(x)) < 0.5] = None
    got = nt.layers.DenseFeatures(fc.bucketized_column(fc.numeric_column("x"), boundaries.tolist()))({"x": x})
    want = np.eye(count + 1)[boundaries.searchsorted(x.fillna(0).to_numpy(int), "right")] * ~gaps[:, None]
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("exponent", [0.5, 2, -1, 0.3])
def test_a_power_is_the_same_in_a_batch_of_one_row(exponent, dtype):
    x = np.random.default_rng(0).random((LARGE // 8, 9)).astype(dtype)
    x[0, :2], y = (-np.inf, -0.0), np.full((len(x), 1), exponent, dtype)
    rows = np.concatenate([nt.pow(x[row : row + 1], y[:1]) for row in range(1000)])
    np.testing.assert_array_equal(nt.pow(x, y)[:1000], rows)
    np.testing.assert_array_equal(nt.pow(x[:1000], exponent), rows)
