"""The remaining ops, each in one spelling for numtensor and TensorFlow.

`x` and `y` are floats, `n` ids, `g` sorted ids of groups, `b` booleans and `s` text. `m` has 8 floats in a row, and
`lists` and `sparse` about 8. `pairs` is a copy of the indices of `sparse`.
Where an op only makes a view, `* 2` has its values read.
"""

import functools

import numpy as np

from benchmarks import contestants
from benchmarks.sweep import inputs
from benchmarks.sweep.decoding import pixels
from benchmarks.sweep.jobs import Job

NUMBERS = """
    tf.acos(x); tf.atan2(x, y); tf.cos(x); tf.cosh(x); tf.tan(x); tf.math.expm1(x); tf.math.rsqrt(x); tf.floor(x)
    tf.math.softplus(x); tf.nn.relu(x); tf.sign(x); tf.math.is_finite(x); tf.math.divide_no_nan(x, y); n & 255
    tf.math.squared_difference(x, y); b & ~b; tf.add_n([x, y, x]); tf.argmin(m, 1); tf.math.count_nonzero(b)
    tf.reduce_any(b); tf.reduce_prod(m, 1); tf.math.reduce_std(m, 0); tf.reduce_logsumexp(m, 1); tf.nn.moments(m, [0])
    tf.nn.softmax(m); tf.nn.log_softmax(m); tf.norm(m, axis=1); tf.math.l2_normalize(m, 1); tf.clip_by_norm(m, 1.0)
    tf.math.cumprod(m, 1); tf.linalg.matvec(m, m[0]); tf.tensordot(m, m, [[0], [0]]); tf.fill([rows], 1.0)
    tf.tile(m, [2, 1]); tf.repeat(x, 3); tf.roll(x, 5, 0); tf.reverse(m, [1]) * 2; tf.where(b)
    tf.sequence_mask(n % 8, 8); tf.gather_nd(m, n[:, None]); tf.scatter_nd(n[:, None], x, [rows])
    tf.tensor_scatter_nd_update(x, n[:, None], y); tf.unique_with_counts(n)
    tf.math.unsorted_segment_mean(x, g, rows); tf.math.unsorted_segment_max(m, g, rows)
    tf.random.truncated_normal([rows]); tf.random.categorical(m, 1); tf.random.shuffle(x)
"""
LISTS = """
    tf.RaggedTensor.from_value_rowids(x, g); tf.RaggedTensor.from_row_lengths(lists.values, lists.row_lengths())
    tf.RaggedTensor.from_tensor(m); tf.RaggedTensor.from_sparse(sparse); lists.value_rowids(); lists * 2
    tf.reduce_mean(lists, 1); tf.gather(lists, n); tf.concat([lists, lists], 1); tf.ragged.boolean_mask(lists, b)
    tf.SparseTensor(sparse.indices, sparse.values, sparse.dense_shape); tf.sparse.to_dense(sparse)
    tf.SparseTensor(pairs, sparse.values, sparse.dense_shape)
    tf.sparse.from_dense(m); tf.sparse.reorder(sparse); tf.sparse.transpose(sparse); tf.sparse.reshape(sparse, [-1])
    tf.sparse.retain(sparse, sparse.values > 0.5); tf.sparse.concat(1, [sparse, sparse])
    tf.sparse.reduce_sum(sparse, 1); tf.sparse.sparse_dense_matmul(sparse, tf.ones([sparse.shape[1], 8]))
"""
TEXT = """
    tf.strings.bytes_split(s); tf.strings.unicode_split(s, "UTF-8"); tf.strings.reduce_join(words, 1, separator="_")
    tf.strings.unicode_encode(points, "UTF-8"); tf.io.decode_raw(tf.strings.substr(s, 0, 4), tf.uint8)
"""
IMAGES = """
    tf.image.flip_left_right(images) * 2; tf.image.rot90(images) * 2; tf.image.central_crop(images, 0.5) * 2
    tf.image.resize_with_crop_or_pad(images, 20, 12); tf.image.grayscale_to_rgb(images[..., :1])
"""


@functools.lru_cache(3)
def _names(library, rows):
    tf, random = library()[0], np.random.default_rng(4)
    x, y, m = (random.random(shape, np.float32) for shape in (rows, rows, (rows, 8)))
    n, lengths = random.integers(0, rows, rows), random.integers(4, 13, rows)
    arrays = {"x": x, "y": y, "m": m, "n": n, "g": np.sort(n) // 8, "b": x > 0.5, "images": pixels(rows)}
    names = {name: tf.constant(array) for name, array in arrays.items()}
    lists = tf.RaggedTensor.from_row_lengths(random.random(lengths.sum(), np.float32), lengths)
    s = tf.constant(inputs.text(rows, 1000)["a"].to_numpy(object))
    text = {"s": s, "words": tf.strings.split(s), "points": tf.strings.unicode_decode(s, "UTF-8")}
    names["pairs"] = tf.constant(lists.to_sparse().indices.numpy())
    return names | text | {"tf": tf, "rows": rows, "lists": lists, "sparse": lists.to_sparse()}


def _spelling(library, expression):
    return lambda rows: eval(f"lambda: [{expression}]", dict(_names(library, rows)))


JOBS = {
    f"`{expression}`": Job(
        {shape: int},
        {
            "numtensor": _spelling(contestants.numtensor, expression),
            "TensorFlow": _spelling(contestants.tensorflow, expression),
        },
    )
    for shape, table in {"numbers": NUMBERS, "lists of 8": LISTS, "short text": TEXT, "16 x 16 images": IMAGES}.items()
    for expression in map(str.strip, table.strip().replace("\n", ";").split(";"))
}
