"""Epochs over files. numtensor gets the plain spelling, and tf.data its hand-tuned ones."""

import multiprocessing.util
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import contestants, tables
from benchmarks.measuring import peak_megabytes

AUTOTUNE = -1


def _scratch(name):
    """A path that lasts as long as the process."""
    folder = tempfile.mkdtemp()
    multiprocessing.util.Finalize(None, shutil.rmtree, [folder], exitpriority=0)
    return f"{folder}/{name}"


def epoch(library, spellings, path, _columns):
    tf, dense_features = library()
    return lambda: [lambda ds=spelling(tf, dense_features, path): contestants.drain(ds) for spelling in spellings]  # noqa: B008


def write_lines():
    random, path = np.random.default_rng(1), _scratch("lines.txt")
    words = np.array(["".join(random.choice(list("etaoinshrdlu"), random.integers(2, 10))) for _ in range(10_000)])
    Path(path).write_text("".join(" ".join(random.choice(words, n)) + "\n" for n in random.integers(3, 11, 60_000)))
    return path


def _hashed_words(tf):
    return lambda text: tf.strings.to_hash_bucket_fast(tf.strings.split(text), 20_000)


def text_batches(tf, _, path):
    return tf.data.TextLineDataset(path).map(_hashed_words(tf)).shuffle(50_000).padded_batch(64)


def text_batches_by_hand(tf, _, path):
    batches, hashed = tf.data.TextLineDataset(path).shuffle(50_000).batch(64), _hashed_words(tf)
    return batches.map(lambda text: hashed(text).to_tensor(), AUTOTUNE).prefetch(AUTOTUNE)


def write_csv():
    tables.heart(200_000).to_csv(path := _scratch("heart.csv"), index=False)
    return path


def _encoded(tf, dense_features, batches):
    layer = dense_features(tables.heart_columns(tf.feature_column))
    return batches.map(lambda x: layer(x), AUTOTUNE).prefetch(AUTOTUNE)


def csv_features(nt, dense_features, path):
    return _encoded(nt, dense_features, nt.data.read_csv(path).batch(256))


def csv_features_by_make_csv_dataset(tf, dense_features, path):
    return _encoded(tf, dense_features, tf.data.experimental.make_csv_dataset(path, 256, num_epochs=1, shuffle=False))


def csv_features_by_lines(tf, dense_features, path):
    row = tables.heart(1)
    defaults = [{"i": 0, "f": 0.0}.get(dtype.kind, "") for dtype in row.dtypes]
    lines = tf.data.TextLineDataset(path).skip(1).batch(256)
    batches = lines.map(lambda text: dict(zip(row, tf.io.decode_csv(text, defaults), strict=True)), AUTOTUNE)
    return _encoded(tf, dense_features, batches)


def write_records():
    nt, _ = contestants.numtensor()
    random, path = np.random.default_rng(2), _scratch("rows.tfrecord")
    with nt.io.TFRecordWriter(path) as writer:
        for row in range(100_000):
            feature = {f"x{k}": {"float_list": {"value": [value]}} for k, value in enumerate(random.random(8))}
            feature["word"] = {"bytes_list": {"value": [b"word%d" % (row % 999)]}}
            feature["ids"] = {"int64_list": {"value": random.integers(0, 10**6, 5).tolist()}}
            writer.write(nt.train.Example(features={"feature": feature}).SerializeToString())
    return path


def _spec(tf):
    fixed = tf.io.FixedLenFeature
    return {f"x{k}": fixed([], tf.float32) for k in range(8)} | {
        "word": fixed([], tf.string),
        "ids": fixed([5], tf.int64),
    }


def parsed_one_by_one(tf, _, path):
    return tf.data.TFRecordDataset(path).map(lambda record: tf.io.parse_single_example(record, _spec(tf))).batch(256)


def parsed_in_batches(tf, _, path):
    batches = tf.data.TFRecordDataset(path).batch(256)
    return batches.map(lambda records: tf.io.parse_example(records, _spec(tf)), AUTOTUNE).prefetch(AUTOTUNE)


def write_jpegs():
    from PIL import Image

    random, stem = np.random.default_rng(3), _scratch("")
    for number in range(400):
        coarse = Image.fromarray(random.integers(0, 256, (40, 50, 3), np.uint8))
        coarse.resize(tuple(random.integers(350, 500, 2)), Image.BICUBIC).save(f"{stem}{number}.jpg", quality=85)
    return f"{stem}*.jpg"


def resized_jpegs(tf, _, pattern):
    def load(path):
        return tf.image.resize(tf.image.decode_jpeg(tf.io.read_file(path), channels=3), [160, 160])

    return tf.data.Dataset.list_files(pattern).map(load, AUTOTUNE).batch(32).prefetch(AUTOTUNE)


def memory_for_a_2_gb_csv_over_500_mb():
    """The whole process's peak."""
    nt, _ = contestants.numtensor()
    header, rows = tables.census(20_000).to_csv(index=False).encode().split(b"\n", 1)
    with open(path := _scratch("census.csv"), "wb") as file:
        file.writelines([header + b"\n", *[rows] * (copies := 2 * 10**9 // len(rows) + 1)])
    peak_megabytes()
    assert sum(len(next(iter(batch.values()))) for batch in nt.data.read_csv(path).batch(4096)) == 20_000 * copies
    return peak_megabytes() / 500, 1
