"""Each op with its NumPy equivalent. test_ops.py holds values, shape rules, batching and gradients to it."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

import numtensor as nt

FLOATS = ("float32", "float64", "float16")
SIGNED = (*FLOATS, "int8", "int32", "int64")
INTEGERS = ("int8", "int32", "int64", "uint8", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
WIDE = ("float32", "float64", "int32")
ANY = ("float64", "int32", "bool", "string")


class Case(NamedTuple):
    """`shapes` names each input's axes by letter, and equal letters get equal sizes. An input is a "#" for indices
    below the size of `a`, a "?" for booleans, or else of the case's dtype. `positive` keeps values in (0, 1) or from 1.
    """

    ours: Callable
    numpy: Callable
    shapes: tuple[str, ...]
    dtypes: tuple[str, ...]
    positive: bool = False
    least_size: int = 0


def same(function, shapes, dtypes, **options):
    return Case(function, function, shapes, dtypes, **options)


def kept(function):
    """NumPy widens where TensorFlow does not."""
    return lambda x, *others: np.asarray(function(x, *others)).astype(x.dtype)


def quotient(x, y):
    return np.divide(x, y, dtype=x.dtype if x.dtype.kind == "f" else "f4" if x.itemsize <= 2 else "f8")


def segments(ufunc, identity):
    def reference(_, data, ids):
        out = np.full((len(_), *data.shape[1:]), identity(data.dtype), data.dtype)
        ufunc.at(out, ids, data)
        return out

    return reference


def limits(dtype):
    return np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)


def updated(x, rows, new):
    out = x.copy()
    for row, values in zip(rows, new, strict=True):
        out[row] = values
    return out


def ragged(x, keep):
    return nt.ragged.boolean_mask(x, keep)


def left_packed(x, keep, filler=0):
    out = np.full((len(x), keep.sum(axis=1).max(initial=0)), filler, x.dtype)
    for target, row, kept_here in zip(out, x, keep, strict=True):
        target[: kept_here.sum()] = row[kept_here]
    return out


def rows(x):
    return nt.shape(x)[0]


ONE, TWO, THREE = ("ab",), ("a1c", "bc"), ("abc",)

UNARY = {
    **{name: (getattr(np, name), FLOATS, False) for name in "exp expm1 tanh sin cos sinh cosh floor ceil rint".split()},
    **{name: (getattr(np, name), FLOATS, True) for name in "log log1p sqrt tan reciprocal".split()},
    **{name: (getattr(np, f"arc{name[1:]}"), FLOATS, True) for name in "asin acos atan".split()},
    **{name: (getattr(np, name.replace("_", "")), FLOATS, False) for name in "is_nan is_inf is_finite".split()},
    **{name: (getattr(np, name), NUMBERS, False) for name in "abs sign square".split()},
    "negative": (np.negative, SIGNED, False),
    "invert": (np.invert, (*INTEGERS, "bool"), False),
    "rsqrt": (lambda x: x**-0.5, FLOATS, True),
    "sigmoid": (kept(scipy.special.expit), FLOATS, False),
    "softplus": (lambda x: np.logaddexp(x, 0), FLOATS, False),
}
BINARY = {
    **{name: (getattr(np, name), NUMBERS, False) for name in "add subtract multiply maximum minimum".split()},
    **{
        name: (getattr(np, name), NUMBERS, False)
        for name in "equal not_equal less less_equal greater greater_equal".split()
    },
    **{name: (getattr(np, name), (*INTEGERS, "bool"), False) for name in "bitwise_and bitwise_or bitwise_xor".split()},
    "divide": (quotient, NUMBERS, True),
    "divide_no_nan": (np.divide, FLOATS, True),
    "floordiv": (np.floor_divide, ("float64", *INTEGERS), True),
    "floormod": (np.mod, NUMBERS, True),
    "pow": (np.power, NUMBERS, True),
    "atan2": (np.arctan2, FLOATS, True),
}

ELEMENTWISE = {
    **{name: Case(getattr(nt, name), numpy, ONE, *rest) for name, (numpy, *rest) in UNARY.items()},
    **{name: Case(getattr(nt, name), numpy, TWO, *rest) for name, (numpy, *rest) in BINARY.items()},
    "clip": Case(nt.clip_by_value, lambda x, a, b: np.maximum(np.minimum(x, b), a), ("ab", "b", ""), NUMBERS),
    "where": Case(nt.where, np.where, ("?a1", "b", "ab"), (*NUMBERS, "bool")),
    "chain": same(lambda x, y: (x * y + x) * y - 3, TWO, ("float64", "int8")),
}

CASES = ELEMENTWISE | {
    "where_text": Case(nt.where, np.where, ("?a1", "b", "ab"), ("string",)),
    "text_operators": Case(lambda x, y: x + y == y + x, lambda x, y: x + y == y + x, TWO, ("string",)),
    "is_missing": Case(nt.is_missing, lambda x: np.zeros(x.shape, bool), ONE, ANY),
    "cast": Case(lambda x: nt.cast(x, nt.float64), lambda x: x.astype("f8"), ONE, (*NUMBERS, "bool")),
    **{
        f"reduce_{name}_{axis}": Case(
            lambda x, name=name, axis=axis: getattr(nt, f"reduce_{name}")(x, axis, keepdims=axis == 1),
            kept(lambda x, name=name, axis=axis: getattr(np, name)(x, axis, keepdims=axis == 1)),
            THREE,
            ("bool",) if name in ("any", "all") else FLOATS[:2] if name in ("mean", "std") else WIDE,
            least_size=(name in ("max", "min", "mean")) + 2 * (name == "std"),
        )
        for name in "sum prod mean max min any all std".split()
        for axis in (None, 1, (0, 2))
    },
    "argmax": Case(lambda x: nt.argmax(x, 1), lambda x: x.argmax(1), THREE, WIDE, least_size=1),
    "argmin": Case(lambda x: nt.argmin(x[..., :3], 2), lambda x: x[..., :3].argmin(2), THREE, WIDE, least_size=1),
    "cumsum": Case(lambda x: nt.cumsum(x, 1, True, True), kept(lambda x: x[:, ::-1].cumsum(1)[:, ::-1] - x), ONE, WIDE),
    "cumprod": Case(nt.cumprod, kept(lambda x: x.cumprod(0)), ONE, WIDE),
    "softmax": Case(nt.nn.softmax, lambda x: scipy.special.softmax(x, -1), ONE, FLOATS[:2], least_size=1),
    "logsumexp": Case(nt.reduce_logsumexp, scipy.special.logsumexp, ONE, ("float64",), least_size=1),
    "norm": Case(lambda x: nt.norm(x, 3, 1), lambda x: np.linalg.norm(x, 3, 1), ONE, FLOATS[:2], least_size=1),
    **{
        f"segment_{name}": Case(
            lambda a, x, ids, name=name: getattr(nt.math, f"unsorted_segment_{name}")(x, ids, rows(a)),
            segments(*reference),
            ("a", "bc", "#b"),
            WIDE,
            least_size=1,
        )
        for name, reference in {
            "sum": (np.add, lambda _: 0),
            "prod": (np.multiply, lambda _: 1),
            "max": (np.maximum, lambda dtype: limits(dtype).min),
        }.items()
    },
    "reshape": Case(lambda x: nt.reshape(x, [-1, rows(x)]), lambda x: x.reshape(-1, len(x)), THREE, ANY, least_size=1),
    "transpose": Case(lambda x: nt.transpose(x, [2, 0, 1]), lambda x: x.transpose(2, 0, 1), THREE, ANY),
    "squeeze": Case(lambda x: nt.expand_dims(nt.squeeze(x, 1), -1), lambda x: x[:, 0, :, None], ("a1b",), ANY),
    "broadcast": Case(
        lambda x, y: nt.broadcast_to(x, nt.shape(y)), lambda x, y: np.broadcast_to(x, y.shape), ("b1", "abc"), ANY
    ),
    "identity": Case(nt.identity, lambda x: x, ONE, ANY),
    "concat": Case(lambda *parts: nt.concat(parts, 1), lambda *parts: np.concatenate(parts, 1), ("ab", "ac"), ANY),
    "stack": Case(lambda *parts: nt.stack(parts, -1), lambda *parts: np.stack(parts, -1), ONE * 2, ANY),
    "split": Case(lambda x: nt.split(x, [1, -1], 1)[1], lambda x: x[:, 1:], ONE, ANY, least_size=1),
    "tile": Case(lambda x: nt.tile(x, [2, 3]), lambda x: np.tile(x, [2, 3]), ONE, ANY),
    "roll": Case(lambda x: nt.roll(x, 2, 1), lambda x: np.roll(x, 2, 1), ONE, ANY),
    "repeat": Case(lambda x: nt.repeat(x, 2, 1), lambda x: x.repeat(2, 1), ONE, ANY),
    "repeat_each": Case(lambda x, n: nt.repeat(x, n, 0), lambda x, n: x.repeat(n, 0), ("ab", "#a"), ANY, least_size=1),
    **{
        f"pad_{mode}": Case(
            lambda x, mode=mode: nt.pad(x, [[1, 0], [1, 1]], mode),
            lambda x, mode=mode: np.pad(x, [[1, 0], [1, 1]], mode),
            ONE,
            WIDE,
            least_size=2,
        )
        for mode in ("constant", "reflect", "symmetric")
    },
    "index": same(lambda x: x[::-1, None, ..., -1][1:], THREE, ANY, least_size=1),
    "index_by_tensor": same(lambda x, i: x[i:, None, -1 - i], ("aa", "#"), ANY, least_size=1),
    "mask": same(operator.getitem, ("abc", "?ab"), ANY),
    "mask_on_axis": Case(lambda x, keep: nt.boolean_mask(x, keep, 1), lambda x, keep: x[:, keep], ("ab", "?b"), ANY),
    "nonzero": Case(nt.where, np.argwhere, ONE, ("bool", "int32")),
    "gather": Case(nt.gather, operator.getitem, ("ab", "#cb"), ANY, least_size=1),
    "gather_on_axis": Case(
        lambda x, i: nt.gather(x, i, axis=1), lambda x, i: x[:, i], ("bac", "#bc"), ANY, least_size=1
    ),
    "gather_in_batch": Case(
        lambda x, i: nt.gather(x, i, batch_dims=1),
        lambda x, i: np.take_along_axis(x, i, 1),
        ("ba", "#bc"),
        ANY,
        least_size=1,
    ),
    "gather_nd": Case(nt.gather_nd, lambda x, i: x[i[:, 0], i[:, 1]], ("aab", "#c2"), ANY, least_size=1),
    "scatter_update": Case(
        lambda x, i, new: nt.tensor_scatter_nd_update(x, i[:, None], new),
        updated,
        ("ab", "#c", "cb"),
        ANY,
        least_size=1,
    ),
    "one_hot": Case(
        lambda i: nt.one_hot(i, 2, axis=0), lambda i: np.float32([i == 0, i == 1]), ("#ab",), ("int32",), least_size=1
    ),
    "range": Case(lambda n: nt.range(n, -3, -2), lambda n: np.arange(n, -3, -2), ("#",), ("int32",), least_size=1),
    "fill": Case(lambda n, x: nt.fill([n, 2], x), lambda n, x: np.full((n, 2), x), ("#", ""), ANY, least_size=1),
    "sort": Case(lambda x: nt.sort(x, 0, "DESCENDING"), lambda x: np.sort(x, 0)[::-1], THREE, NUMBERS),
    "argsort": Case(nt.argsort, lambda x: x.argsort(kind="stable").astype("i4"), ONE, NUMBERS),
    "top_k": Case(lambda x: nt.math.top_k(x, 2).values, lambda x: np.sort(x)[:, :-3:-1], ONE, WIDE, least_size=2),
    "searchsorted": Case(
        lambda x, y: nt.searchsorted(nt.sort(x), y, "right", nt.int64),
        lambda x, y: np.sort(x).searchsorted(y, "right"),
        ("a", "bc"),
        WIDE,
    ),
    "unique": Case(lambda x: nt.unique(x).y, lambda x: np.array(list(dict.fromkeys(x)), x.dtype), ("a",), ANY),
    "matmul": same(operator.matmul, ("abc", "ca"), WIDE),
    "matmul_in_batch": same(operator.matmul, ("bc", "acb"), WIDE),
    "tensordot": Case(
        lambda x, y: nt.tensordot(x, y, [[0, 2], [1, 0]]),
        lambda x, y: np.tensordot(x, y, [[0, 2], [1, 0]]),
        ("abc", "ca"),
        WIDE,
    ),
    "ragged_pad": Case(
        lambda x, keep: ragged(x, keep).to_tensor(1), lambda x, keep: left_packed(x, keep, 1), ("ab", "?ab"), WIDE
    ),
    "ragged_slice": Case(
        lambda x, keep: ragged(x, keep)[:, 1:].to_tensor(),
        lambda x, keep: left_packed(x, keep)[:, 1:],
        ("ab", "?ab"),
        WIDE,
    ),
    "ragged_sum": Case(
        lambda x, keep, y: nt.reduce_sum(ragged(x, keep) * y, 1),
        kept(lambda x, keep, y: (x * keep * y).sum(1)),
        ("ab", "?ab", "a1"),
        WIDE,
        least_size=2,
    ),
    "ragged_sparse": Case(
        lambda x, keep: nt.sparse.to_dense(ragged(x, keep).to_sparse()), left_packed, ("ab", "?ab"), WIDE
    ),
    "sparse_matmul": Case(
        lambda x, y: nt.sparse.sparse_dense_matmul(nt.sparse.from_dense(x), y), operator.matmul, ("ab", "bc"), WIDE
    ),
    "upper": Case(nt.strings.upper, np.vectorize(bytes.upper, [object]), ONE, ("string",)),
    "substr": Case(
        lambda x, n: nt.strings.substr(x, 0, n),
        np.vectorize(lambda x, n: x[:n], [object]),
        ("ab", "#b"),
        ("string",),
        least_size=1,
    ),
    "reduce_join": Case(
        lambda x: nt.strings.reduce_join(x, 0), lambda x: np.array([b"".join(c) for c in x.T], object), ONE, ("string",)
    ),
    "join": Case(
        lambda x, y: nt.strings.join([x, y], "-"), np.vectorize(lambda x, y: x + b"-" + y, [object]), TWO, ("string",)
    ),
    "split_text": Case(
        lambda x: nt.strings.split(x, maxsplit=1),
        lambda x: np.array(x.item().split(None, 1), object),
        ("",),
        ("string",),
    ),
    "split_and_join": Case(
        lambda x: nt.strings.reduce_join(nt.strings.split(x), -1, separator="+"),
        np.vectorize(lambda x: b"+".join(x.split()), [object]),
        ("a",),
        ("string",),
    ),
    "to_text_and_back": Case(lambda x: nt.strings.to_number(nt.as_string(x), x.dtype), lambda x: x, ONE, INTEGERS),
}


def weighted_gradients(case, weights):
    """The gradients of a case's weighted result, as a function of its inputs."""

    def gradients(*inputs):
        floats = [x for x in inputs if x.dtype.is_floating]
        with nt.GradientTape() as tape:
            tape.watch(floats)
            loss = nt.cast(case.ours(*inputs), nt.float64) * weights
        return list(map(nt.convert_to_tensor, tape.gradient(loss, floats, unconnected_gradients="zero")))

    return gradients
