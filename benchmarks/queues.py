"""Queues and Sessions, in one spelling for both libraries."""

import numpy as np

CALLS = 5000


def one_at_a_time(library, _input, _columns):
    tf, _ = library()
    queue, value = tf.queue.FIFOQueue(10, tf.float32), tf.constant([1.0, 2.0])

    def run():
        for _ in range(CALLS):
            queue.enqueue(value)
            queue.dequeue()

    return lambda: run


def _runs(library, make_fetch, count):
    tf, _ = library()
    v1, rows = tf.compat.v1, np.random.default_rng(0).random((10_000, 8), np.float32)

    def build():
        with tf.Graph().as_default():
            fetch, sess = (
                make_fetch(v1, v1.data.Dataset.from_tensor_slices((rows, np.arange(len(rows)))).repeat()),
                v1.Session(),
            )
            v1.train.start_queue_runners(sess)

        def run():
            for _ in range(count):
                sess.run(fetch)

        return run

    return build


def get_next(library, _input, _columns):
    return _runs(library, lambda v1, ds: v1.data.make_one_shot_iterator(ds.batch(32)).get_next(), CALLS)


def shuffle_batch(library, _input, _columns):
    def fetch(v1, ds):
        return v1.train.shuffle_batch(v1.data.make_one_shot_iterator(ds).get_next(), 32, 1000, 500)

    return _runs(library, fetch, 500)
