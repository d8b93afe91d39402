"""Single ops on a GPU, beside the faster of PyTorch and CuPy."""

import cupy
import numpy as np
import torch

import numtensor as nt
from benchmarks.gpu.timing import against, assert_alike

SIZES, WIDTH = (1000, 20_000_000), 20

# numtensor's spelling, and then PyTorch's and CuPy's where they differ.
OPS = [
    ("x + y",),
    ("x * 2.5",),
    ("x > y",),
    ("n // 7",),
    ("m - m[0]",),
    ("tf.exp(x)",),
    ("tf.where(b, x, y)",),
    ("tf.clip_by_value(x, 0.2, 0.8)", "x.clip(0.2, 0.8)", "x.clip(0.2, 0.8)"),
    ("tf.cast(n, tf.float32)", "n.to(tf.float32)", "n.astype(tf.float32)"),
    ("tf.nn.softmax(m)", "m.softmax(1)", "(e := tf.exp(m - m.max(1, keepdims=True))) / e.sum(1, keepdims=True)"),
    ("tf.reduce_sum(x)", "x.sum()", "x.sum()"),
    ("tf.reduce_max(x)", "x.max()", "x.max()"),
    ("tf.reduce_mean(m, 0)", "m.mean(0)", "m.mean(0)"),
    ("tf.reduce_sum(m, 1)", "m.sum(1)", "m.sum(1)"),
    ("tf.argmax(m, 1)",),
    ("tf.cumsum(x, 0)",),
    ("tf.gather(x, n)", "x.index_select(0, n)", "x[n]"),
    ("tf.gather(m, r)", "m.index_select(0, r)", "m[r]"),
    ("tf.boolean_mask(x, b)", "x[b]", "x[b]"),
    ("tf.concat([x, y], 0)", "tf.cat([x, y])", "tf.concatenate([x, y])"),
    ("tf.stack([x, y], 1)",),
    ("tf.one_hot(k, 10)", "tf.nn.functional.one_hot(k, 10).float()", "(k[:, None] == tf.arange(10)).astype('f')"),
    ("tf.matmul(m, m, transpose_a=True)", "m.T @ m", "m.T @ m"),
    ("m @ m[:20]",),
]
LIBRARIES = {
    "numtensor": (nt, lambda array: nt.constant(array).gpu()),
    "PyTorch": (torch, lambda array: torch.tensor(array).cuda()),
    "CuPy": (cupy, cupy.asarray),
}


def namespaces(size):
    random, rows = np.random.default_rng(9), size // WIDTH
    x, y = random.random((2, size), np.float32)
    arrays = {"x": x, "y": y, "b": x > 0.5, "m": x.reshape(rows, WIDTH), "n": random.integers(0, size, size, np.int32)}
    arrays |= {"r": random.integers(0, rows, rows), "k": random.integers(0, 10, rows)}
    return [{"tf": tf} | {key: move(array) for key, array in arrays.items()} for tf, move in LIBRARIES.values()]


def cell(spellings, spaces):
    ours, *peers = [eval(f"lambda: {text}", space) for text, space in zip(spellings * 3, spaces, strict=False)]
    assert_alike(ours(), peers[0](), spellings[0])
    ratio, peer, own = against(ours, dict(zip(list(LIBRARIES)[1:], peers, strict=True)))
    return f"{ratio:.1f}x {peer} | {own * 1e6:,.0f}"


def compare():
    print("| Op | 1,000 values | µs | 20M values | µs |\n|---|---|---|---|---|")
    by_size = [namespaces(size) for size in SIZES]
    for spellings in OPS:
        print(f"| `{spellings[0]}` | {' | '.join(cell(spellings, spaces) for spaces in by_size)} |", flush=True)
