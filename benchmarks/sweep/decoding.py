"""Image ops on a batch, and decoding records that are in memory."""

import numpy as np

from benchmarks import contestants
from benchmarks.sweep.inputs import MOST_WIDE_ROWS, mixed
from benchmarks.sweep.jobs import Job


def pixels(rows):
    return np.random.default_rng(3).integers(0, 256, (min(rows, MOST_WIDE_ROWS), 16, 16, 3), np.uint8)


def csv_lines(rows):
    return np.array(mixed(rows).to_csv(header=False, index=False).splitlines(), object)


def examples(rows):
    nt, _ = contestants.numtensor()
    features = [
        {"x": {"float_list": {"value": [row / 7]}}, "ids": {"int64_list": {"value": range(row, row + 50)}}}
        for row in range(1000)
    ]
    return np.resize(
        np.array([nt.train.Example(features={"feature": f}).SerializeToString() for f in features], object), rows
    )


def on_tensor(shapes, work):
    def spelling(library):
        def prepare(values):
            tf, _ = library()
            x = tf.constant(values)
            return lambda: [work(tf, x)]

        return prepare

    return Job(shapes, {"numtensor": spelling(contestants.numtensor), "TensorFlow": spelling(contestants.tensorflow)})


def parsed(tf, records):
    fixed = tf.io.FixedLenFeature
    return tf.io.parse_example(records, {"x": fixed([], tf.float32), "ids": fixed([50], tf.int64)})


IMAGES = {"16 x 16 images": pixels}
JOBS = {
    "image.resize": on_tensor(IMAGES, lambda tf, x: tf.image.resize(x, [12, 12])),
    "image.convert_image_dtype": on_tensor(IMAGES, lambda tf, x: tf.image.convert_image_dtype(x, tf.float32)),
    "image.rgb_to_grayscale": on_tensor(IMAGES, lambda tf, x: tf.image.rgb_to_grayscale(x)),
    "image.random_flip_left_right": on_tensor(IMAGES, lambda tf, x: tf.image.random_flip_left_right(x)),
    "image.per_image_standardization": on_tensor(IMAGES, lambda tf, x: tf.image.per_image_standardization(x)),
    "io.decode_csv": on_tensor(
        {"mixed table": csv_lines}, lambda tf, x: tf.io.decode_csv(x, [0.0, 0.0, 0, 0, *[""] * 4])
    ),
    "io.parse_example": on_tensor({"lists of 50 ids": examples}, parsed),
}
