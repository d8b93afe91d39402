"""Dataset pipelines beside tf.data."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import contestants
from benchmarks.contestants import drain
from benchmarks.measuring import best_seconds, in_new_process

TARGET = 2


def images():
    random = np.random.default_rng(8)
    return random.integers(0, 256, (60_000, 28, 28), np.uint8), random.integers(0, 10, 60_000)


def image_map(source, _columns, library, by_hand=False):
    tf, _ = library()

    def scale(image, label):
        return tf.cast(image, tf.float32) / 255.0, label

    def build():
        ds = tf.data.Dataset.from_tensor_slices(source)
        ds = (
            ds.shuffle(10_000).batch(128).map(scale, -1).prefetch(-1)
            if by_hand
            else ds.map(scale).shuffle(10_000).batch(128)
        )
        return lambda: drain(ds)

    return build


def characters():
    """The codes of Tiny Shakespeare if it is at hand, or else as many random ones."""
    path = Path(__file__).parents[2] / "shared" / "data" / "tinyshakespeare.txt"
    return (
        np.fromfile(path, np.uint8).astype(int)
        if path.exists()
        else np.random.default_rng(9).integers(0, 65, 1_115_394)
    )


def character_windows(codes, _columns, library):
    tf, _ = library()

    def build():
        ds = tf.data.Dataset.from_tensor_slices(codes).batch(101, drop_remainder=True)
        ds = ds.map(lambda chunk: (chunk[:-1], chunk[1:])).shuffle(10_000).batch(64)
        return lambda: drain(ds)

    return build


def digits(x):
    count = x * 0
    while x > 0:
        x, count = x // 10, count + 1
    return count


def collatz(x):
    if x % 2 == 0:
        return x // 2
    else:
        return 3 * x + 1


# `ds` has 50,000 integers, `few` 2,000, and `runs` vectors of up to 20. Nearly all end in batches, which spares tf.data
# its cost for each element that Python takes.
TRANSFORMATIONS = {
    "elements, one by one": "few",
    "map": "ds.map(lambda x: x * 2 + 1).batch(256)",
    "map with `if`": "ds.map(collatz).batch(256)",
    "map of batches": "ds.batch(256).map(lambda x: x - tf.reduce_max(x))",
    "map with random numbers": "ds.map(lambda x: tf.random.uniform([4])).batch(256)",
    "map of strings": "lines.map(lambda s: tf.strings.to_hash_bucket_fast(tf.strings.split(s), 999)).padded_batch(64)",
    "map with `while`, one by one": "few.map(digits)",
    "map with `while`": "few.map(digits).batch(256)",
    "py_function": "few.map(lambda x: tf.py_function(lambda x: x.numpy() + 1, [x], tf.int64)).batch(256)",
    "numpy_function": "few.map(lambda x: tf.numpy_function(lambda x: x + 1, [x], tf.int64)).batch(256)",
    "from_generator": "Dataset.from_generator(lambda: range(2000), tf.int64, ()).batch(256)",
    "from_generator, shuffled": "Dataset.from_generator(lambda: range(2000), tf.int64, ()).shuffle(500)",
    "filter": "ds.filter(lambda x: x % 3 > 0).batch(256)",
    "filter, shuffled": "ds.filter(lambda x: x % 3 > 0).shuffle(5000).batch(256)",
    "take_while": "ds.take_while(lambda x: x < 49_000).batch(256)",
    "flat_map": "runs.flat_map(Dataset.from_tensor_slices).batch(256)",
    "flat_map with an inner map": "few.flat_map(lambda n: Dataset.range(5).map(lambda k: n + k)).batch(256)",
    "interleave": "few.interleave(lambda x: Dataset.from_tensors(x).repeat(10), 4, 2).batch(256)",
    "window": "few.window(12, 1, drop_remainder=True).flat_map(lambda w: w.batch(12)).batch(256)",
    "zip": "Dataset.zip((ds, ds.skip(5))).batch(256)",
    "enumerate": "ds.enumerate().batch(256)",
    "concatenate": "ds.concatenate(ds).batch(256)",
    "shard": "ds.shard(3, 1).batch(256)",
    "unbatch": "ds.batch(100).unbatch().batch(256)",
    "rebatch": "ds.batch(100).rebatch(256)",
    "padded_batch": "runs.padded_batch(64)",
    "ragged_batch": "runs.ragged_batch(64)",
    "bucket_by_sequence_length": "runs.bucket_by_sequence_length(tf.size, [5, 12], [64, 64, 32])",
    "unique": "ds.map(lambda x: x * x % 9973).unique().batch(256)",
    "scan, a running sum": "ds.scan(np.int64(0), lambda s, x: (s + x, s)).batch(256)",
    "scan, in general": "few.scan(np.int64(0), lambda s, x: ((s * 3 + x) % 997, s)).batch(256)",
    "sample_from_datasets": "Dataset.sample_from_datasets([ds, ds], [0.7, 0.3]).batch(256)",
    "choose_from_datasets": "Dataset.choose_from_datasets([ds, ds], Dataset.range(2).repeat()).batch(256)",
    "ignore_errors": "ds.map(lambda x: 7 // (x % 1000)).ignore_errors().batch(256)",
    "cache": "ds.map(lambda x: x + 1).cache().batch(256)",
    "cache in a file": "ds.map(lambda x: x + 1).cache(folder + '/cache').batch(256)",
    "load": "(ds.save(folder + '/saved'), Dataset.load(folder + '/saved'))[1].batch(256)",
    "prefetch": "ds.batch(256).prefetch(2)",
    "reduce": "Reduced(lambda: ds.reduce(np.int64(0), lambda s, x: s + x))",
}


class Reduced:
    def __init__(self, reduce):
        self.reduce = reduce

    def __iter__(self):
        yield self.reduce()


def _seconds(library):
    tf, _ = library()
    ds, times = tf.data.Dataset.from_tensor_slices(np.arange(50_000)), {}
    lines = tf.data.Dataset.from_tensor_slices([f"line {n} of the text " * (1 + n % 3) for n in range(20_000)])
    runs = ds.take(10_000).map(lambda x: tf.range(x % 21))
    with tempfile.TemporaryDirectory() as folder:
        names = {
            "tf": tf,
            "Dataset": tf.data.Dataset,
            "ds": ds,
            "few": ds.take(2000),
            "lines": lines,
            "runs": runs,
            "folder": folder,
        }
        for name, code in TRANSFORMATIONS.items():
            pipeline = eval(code, globals() | names)
            drain(pipeline)
            times[name] = best_seconds(lambda: drain(pipeline), 0.2)  # noqa: B023
    return times


def compare():
    ours, theirs = (in_new_process(_seconds, library) for library in (contestants.numtensor, contestants.tensorflow))
    print(f"\n| Transformation | Ratio (target {TARGET}x) | numtensor: ms | tf.data: ms |\n|---|---|---|---|")
    for name in TRANSFORMATIONS:
        ratio = theirs[name] / ours[name]
        verdict = f"{ratio:.1f}x" + " (miss)" * (ratio < TARGET)
        print(f"| {name} | {verdict} | {ours[name] * 1e3:.1f} | {theirs[name] * 1e3:.1f} |")
