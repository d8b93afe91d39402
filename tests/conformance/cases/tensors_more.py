"""More ops on strings, ragged and sparse tensors, and sequence columns in other input forms."""

import numpy as np


def _rows(tf):
    return tf.ragged.constant([[1, 2, 3, 4], [], [5, 6], [7]])


def _nested(tf):
    return tf.ragged.constant([[[1, 2], [3]], [], [[4], [], [5, 6, 7]]])


def _sparse(tf):
    return tf.SparseTensor([[0, 1], [0, 2], [2, 0]], [1.0, 2.0, 3.0], [3, 4])


def ragged_slices(tf):
    r = _rows(tf)
    return r[::-1], r[:, :2], r[:, -2:], r[:, ::-1], r[1:, 1:9:2], r[:, 2:0:-1], r[-2], r[0, 1], r[2, ::-1], r[9:]


def nested_ragged_slices(tf):
    r = _nested(tf)
    return r[2], r[2, 2, 1:], r[:, :1], r[..., 1:], r[:, 1:, :1]


def ragged_constructors(tf):
    build, values = tf.RaggedTensor, [1, 2, 3]
    return (
        build.from_value_rowids(values, [0, 0, 2], nrows=4),
        build.from_row_starts(values, [0, 0, 2]),
        build.from_row_limits(values, [1, 3, 3]),
        build.from_nested_row_lengths(values, [[2, 0], [1, 2]]),
        build.from_tensor([[1, 0, 2, 0], [0, 0, 0, 0]], padding=0),
        build.from_tensor([[1, 2], [3, 4]], lengths=[5, 1]),
        build.from_sparse(_rows(tf).to_sparse()),
    )


def ragged_queries(tf):
    r = _nested(tf)
    return (
        r.nrows(),
        r.value_rowids(),
        r.bounding_shape(),
        r.row_lengths(2),
        r.nested_row_splits,
        tf.size(r),
        tf.rank(r),
    )


def ragged_padding(tf):
    words = tf.ragged.constant([["a"], ["b", "c"]])
    vectors = tf.RaggedTensor.from_row_lengths([[1, 2], [3, 4]], [0, 2])
    cut = _rows(tf).to_tensor(shape=[2, 3]), _nested(tf).to_tensor(9, shape=[4, None, 2])
    return cut, _nested(tf).to_tensor(), words.to_tensor(), words.to_tensor("_"), vectors.to_tensor([8, 9])


def ragged_reductions(tf):
    r, nested = tf.cast(_rows(tf), tf.float32), _nested(tf)
    reducers = [tf.reduce_sum, tf.reduce_prod, tf.reduce_mean, tf.reduce_max, tf.reduce_min]
    deep = [tf.reduce_sum(nested, axis) for axis in (0, 1, 2, [1, 2])]
    return [(f(r, 0), f(r, 1), f(r)) for f in reducers], deep, tf.reduce_any(r > 5, 1)


def ragged_broadcasting(tf):
    r = _rows(tf)
    return (
        r + r,
        r * [[1], [2], [3], [4]],
        10 - r,
        r > 2,
        tf.where(r > 2, r, -r),
        tf.maximum(r, 3),
        _nested(tf) * [[[2]]],
    )


def ragged_joining(tf):
    r = _rows(tf)
    joined = (
        tf.concat([r, r[:1]], 0),
        tf.concat([[[0]] * 4, r, r], 1),
        tf.ragged.stack([[1, 2], [3]]),
        tf.stack([r, r], 1),
    )
    return joined, _nested(tf).merge_dims(0, 1), _nested(tf).merge_dims(1, 2), _nested(tf).merge_dims(0, -1)


def ragged_picking(tf):
    r = _rows(tf)
    masked = tf.ragged.boolean_mask(r, r % 2 == 1), tf.ragged.boolean_mask(r, [True, False, False, True])
    mapped = tf.ragged.map_flat_values(tf.multiply, r, r), tf.one_hot(r[2:], 8), tf.zeros_like(r)
    return (
        tf.gather(r, [2, 0]),
        tf.gather(list("abcdefgh"), r),
        masked,
        mapped,
        tf.ragged.range([2, 0, 3]),
        tf.ragged.range([5], [0], -2),
    )


def refuses_ragged_rows_that_differ(tf):
    return _rows(tf) + _rows(tf)[::-1]


def refuses_splits_that_do_not_span_the_values(tf):
    return tf.RaggedTensor.from_row_splits([1, 2, 3], [0, 2])


def refuses_a_position_on_a_ragged_axis(tf):
    return _rows(tf)[:, 0]


def sparse_ops(tf):
    s, sparse = _sparse(tf), tf.sparse
    moved = (
        sparse.reshape(s, [2, -1]),
        sparse.transpose(s),
        sparse.concat(1, [s, s]),
        sparse.retain(s, [True, False, True]),
    )
    sums = sparse.reduce_sum(s), sparse.reduce_sum(s, 0), sparse.reduce_sum(s, -1, keepdims=True)
    return moved, sums, sparse.map_values(tf.add, s, 1.0), tf.cast(s, tf.int32), tf.shape(s)


def refuses_repeated_sparse_indices(tf):
    return tf.sparse.to_dense(tf.SparseTensor([[0], [0]], [1, 2], [2]))


def text_splitting(tf):
    s, strings = tf.constant([" a\tb  c ", "", "añ数"]), tf.strings
    cut = (
        strings.split(s[:2], maxsplit=1),
        strings.split(s, " "),
        strings.split(s, ""),
        strings.split(tf.ragged.constant([["a b"], []])),
    )
    units = strings.bytes_split(s), strings.unicode_split(s, "UTF-8"), strings.unicode_split("añ", "UTF-8")
    points = strings.unicode_decode(s, "UTF-8")
    return cut, units, points, strings.unicode_encode(points, "UTF-8"), strings.unicode_decode([b"a\xffb"], "UTF-8")


def text_joining(tf):
    grid, words = tf.constant([["a", "b"], ["c", "d"]]), tf.strings.split(["x y", "", "z"])
    join = tf.strings.reduce_join
    dense = join(grid, 0), join(grid, [0, 1]), join(grid, [1, 0], separator="-"), join(grid, -1, keepdims=True)
    return dense, join(words, 1, separator="_"), tf.strings.upper(words), tf.strings.length(words), words == "y"


def text_from_numbers(tf):
    x, text = tf.constant([1234.5678, -0.00001, np.inf]), tf.strings.as_string
    return (
        text(x, scientific=True),
        text(x, shortest=True),
        text(x, precision=0),
        text(x, 1, width=8),
        text([-5], width=4, fill="0"),
    )


def text_to_numbers(tf):
    parse = tf.strings.to_number
    return parse(["+5", "-inf", ".5", "5.", "1E-2"]), parse([" 7", "007"], tf.int32), parse("0.1", tf.float64)


def refuses_a_fraction_as_integer_text(tf):
    return tf.strings.to_number("1.5", tf.int32)


def refuses_empty_text_as_a_number(tf):
    return tf.strings.to_number([""])


def text_substrings(tf):
    s, cut = tf.constant([["hello", "añb"], ["xy", "z"]]), tf.strings.substr
    return cut(s, [1, 0], [2, 1]), cut(s, -1, 5, unit="UTF8_CHAR"), cut(s, 1, -1), cut("abc", 3, 1)


def refuses_a_substring_past_the_end(tf):
    return tf.strings.substr(["ab"], 3, 1)


def text_patterns(tf):
    s, replace = tf.constant(["ab ab", "é", ""]), tf.strings.regex_replace
    return (
        replace(s, "^ab", "-"),
        replace(s, ".", r"<\0>"),
        replace(s, "b*", "_"),
        tf.strings.regex_full_match(s, "a|.|ab"),
    )


def made_tensors(tf):
    grids = tf.meshgrid([1, 2, 3], [4, 5]), tf.meshgrid([1, 2], [3], indexing="ij")
    spaced = (
        tf.linspace([0.0, 1.0], 4.0, 3),
        tf.linspace([0.0, 1.0], 4.0, 3, axis=-1),
        tf.linspace(1.0, 2.0, 1),
        tf.linspace(0, 1, 3),
    )
    return (
        grids,
        spaced,
        tf.eye(2, 3, [1], tf.int32),
        tf.sequence_mask([1, 0, 2]),
        tf.sequence_mask(1, 3, tf.int32),
        tf.range(0.1, 0.4, 0.1),
    )


def refuses_a_range_that_leads_away(tf):
    return tf.range(5, 0)


def scattering_and_slicing(tf):
    x = tf.reshape(tf.range(6), [2, 3])
    scattered = tf.scatter_nd([[1], [1], [3]], [1, 2, 3], [4]), tf.tensor_scatter_nd_add(x, [[0, 1]], [10])
    return (
        scattered,
        tf.slice(x, [1, 1], [1, -1]),
        tf.gather_nd(x, [[2], [0]], batch_dims=1),
        tuple(tf.math.top_k(x, 2)),
    )


def refuses_a_slice_past_the_end(tf):
    return tf.slice([1, 2, 3], [2], [2])


def statistics(tf):
    x = tf.constant([[3.0, 4.0], [0.0, 0.0]])
    norms = (
        tf.norm(x),
        tf.norm(x, 1, axis=1),
        tf.norm(x, np.inf),
        tf.math.l2_normalize(x, 1),
        tf.clip_by_norm(x, 1.0, [1]),
    )
    segments = tf.math.unsorted_segment_mean(x, [2, 2], 3), tf.math.unsorted_segment_min(x, [1, -1], 2)
    return norms, segments, tf.nn.log_softmax(x), tf.add_n([x, x]), tf.math.bincount([2, 2], binary_output=True)


def sequences_of_vectors_and_their_room(tf):
    fc = tf.feature_column
    x = tf.SparseTensor([[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 1]], [1.0, 2.0, 3.0, 4.0], [3, 3, 2])
    n = tf.SparseTensor([[0, 1], [1, 0]], [1, 0], [3, 3])
    columns = [
        fc.sequence_numeric_column("x", (2,), 0.5),
        fc.indicator_column(fc.sequence_categorical_column_with_identity("n", 2)),
    ]
    return tuple(tf.x.SequenceFeatures(columns)({"x": x, "n": n}))


def refuses_shared_embeddings_of_different_sizes(tf):
    ids = [tf.feature_column.categorical_column_with_identity(key, size) for key, size in [("a", 2), ("b", 3)]]
    return tf.function(lambda: len(tf.feature_column.shared_embeddings(ids, 2)))()


def text_case_beyond_ascii(tf):
    return tf.strings.upper(["stra\xdfe", ""], "utf-8"), tf.strings.lower(
        ["\u039f\u0394\u039f\u03a3", "\u0130"], "utf-8"
    )


def refuses_hexadecimal_integer_text(tf):
    return tf.strings.to_number(["1", "0x10"], tf.int32)


def refuses_updates_of_another_shape(tf):
    return tf.tensor_scatter_nd_update(tf.zeros([3, 2]), [[0], [1]], [1.0, 2.0, 3.0, 4.0])


def small_conveniences(tf):
    x = tf.constant([[1.0, -2.0], [3.0, 4.0]])
    mapped = (
        tf.map_fn(tf.reduce_sum, x),
        tf.map_fn(lambda pair: pair[0] > pair[1], (x, -x), fn_output_signature=tf.bool),
    )
    shaped = tf.repeat(1, 2, axis=0), tf.expand_dims(x, [0]), tf.matmul(x, x, adjoint_a=True)
    return (
        mapped,
        shaped,
        tf.nn.relu(x),
        tuple(tf.nn.moments(x, [0])),
        _sparse(tf) * 2.0,
        _sparse(tf) / [1.0, 2.0, 4.0, 8.0],
    )
