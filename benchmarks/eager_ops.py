"""Single eager ops: on 10 elements beside TensorFlow, and on 10 million beside TensorFlow and NumPy."""

import numpy as np
import scipy.special

from benchmarks import contestants
from benchmarks.measuring import best_seconds, in_new_process

SMALL, LARGE = 10, 10_000_000
SMALL_TARGET, LARGE_TARGET = 3, 1

# In TensorFlow's spelling, and in NumPy's. `x` and `y` are float32, `d` float64, `n` int32 and `m` a matrix of `x`.
OPS = {
    "x + y": "x + y",
    "x * 2.5": "x * 2.5",
    "d / d": "d / d",
    "n // 7": "n // 7",
    "n % 7": "n % 7",
    "x ** y": "x ** y",
    "x > y": "x > y",
    "m - m[0]": "m - m[0]",
    "tf.abs(n)": "np.abs(n)",
    "tf.sqrt(x)": "np.sqrt(x)",
    "tf.exp(x)": "np.exp(x)",
    "tf.math.log(d)": "np.log(d)",
    "tf.math.log1p(x)": "np.log1p(x)",
    "tf.tanh(x)": "np.tanh(x)",
    "tf.sigmoid(x)": "scipy.special.expit(x)",
    "tf.sin(x)": "np.sin(x)",
    "tf.round(x)": "np.round(x)",
    "tf.maximum(x, y)": "np.maximum(x, y)",
    "tf.clip_by_value(x, 0.2, 0.8)": "np.clip(x, 0.2, 0.8)",
    "tf.where(b, x, y)": "np.where(b, x, y)",
    "tf.cast(n, tf.float32)": "n.astype('f4')",
    "tf.cast(x, tf.int32)": "x.astype('i4')",
    "tf.cast(d, tf.float32)": "d.astype('f4')",
    "tf.cast(x, tf.float16)": "x.astype('f2')",
    "tf.saturate_cast(n, tf.uint8)": "n.clip(0, 255).astype('u1')",
    "tf.reduce_sum(x)": "x.sum()",
    "tf.reduce_max(x)": "x.max()",
    "tf.reduce_mean(m, 0)": "m.mean(0)",
    "tf.reduce_sum(m, 1)": "m.sum(1)",
    "tf.argmax(x)": "x.argmax()",
    "tf.argmax(m, 1)": "m.argmax(1)",
    "tf.cumsum(x)": "x.cumsum()",
    "tf.gather(x, n)": "x[n]",
    "tf.gather(m, r)": "m[r]",
    "tf.boolean_mask(x, b)": "x[b]",
    "tf.concat([x, y], 0)": "np.concatenate([x, y])",
    "tf.stack([x, y], 1)": "np.stack([x, y], 1)",
    "tf.pad(m, [[1, 1], [2, 0]])": "np.pad(m, [[1, 1], [2, 0]])",
    "tf.one_hot(r, 10)": "np.float32(r[:, None] == np.arange(10))",
    "tf.range(size)": "np.arange(size, dtype='i4')",
    "tf.sort(x)": "np.sort(x)",
    "tf.argsort(x)": "np.argsort(x)",
    "tf.matmul(m, m, transpose_a=True)": "m.T @ m",
    "tf.random.uniform([size])": "random.random(size, 'f4')",
    "tf.random.normal([size])": "random.standard_normal(size, 'f4')",
    # These only make views, or take Python values, so they are timed on 10 elements alone.
    "tf.reshape(x, [2, -1])": None,
    "tf.transpose(m)": None,
    "x[2:]": None,
    "tf.zeros([size])": None,
    "tf.constant([1.0, 2.0, 3.0])": None,
    "tf.strings.lower(s)": None,
    "tf.strings.to_hash_bucket_fast(s, 9)": None,
}


def _seconds(library, size):
    random, names = np.random.default_rng(7), {"np": np, "scipy": scipy, "size": size}
    x, y = random.random((2, size), np.float32)
    data = {"x": x, "y": y, "d": random.random(size), "n": random.integers(0, size, size, np.int32), "b": x > y}
    data |= {"m": x.reshape(-1, 10), "r": random.integers(0, size // 10, size // 10), "s": ["Some Text"] * SMALL}
    if library != "NumPy":
        names["tf"], _ = contestants.numtensor() if library == "numtensor" else contestants.tensorflow()
        data = {name: names["tf"].constant(values) for name, values in data.items()}
    repeats, times = 100 if size == SMALL else 1, {}
    for op, numpy in OPS.items():
        if numpy or size == SMALL:
            loop = f"lambda: [{numpy if library == 'NumPy' else op} for _ in range({repeats})]"
            function = eval(loop, names | data | {"random": random})
            function()
            times[op] = best_seconds(function, 0.05 if size == SMALL else 0.3) / repeats
    return times


def _cell(ours, peer, target, unit):
    return f"{peer / ours:.1f}x{' (miss)' if round(peer / ours, 1) < target else ''} | {ours * unit:.1f}"


def compare():
    small = [in_new_process(_seconds, library, SMALL) for library in ("numtensor", "TensorFlow")]
    ours, *peers = (in_new_process(_seconds, library, LARGE) for library in ("numtensor", "TensorFlow", "NumPy"))
    print(f"\n| Op | 10 elements (target {SMALL_TARGET}x) | µs | 10M (target {LARGE_TARGET}x) | ms |\n|" + "---|" * 5)
    for op in OPS:
        large = _cell(ours[op], min(peer[op] for peer in peers), LARGE_TARGET, 1e3) if op in ours else " | "
        print(f"| `{op}` | {_cell(small[0][op], small[1][op], SMALL_TARGET, 1e6)} | {large} |", flush=True)
