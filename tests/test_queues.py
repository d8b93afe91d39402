"""Queues under many threads, and graph mode. tests/conformance holds TensorFlow's values."""

import collections
import inspect
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
import numtensor.compat.v1 as tf
from numtensor import errors
from numtensor.queue import FIFOQueue, RandomShuffleQueue
from tests.helpers import output_of, start_python


def started(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread


def drained(take):
    found = []
    with pytest.raises(errors.OutOfRangeError):
        while True:
            found.append(take())
    return found


@pytest.mark.parametrize("make", [FIFOQueue, lambda size, *more: RandomShuffleQueue(size, 100, *more)])
def test_a_million_elements_each_arrive_once(make):
    queue, coordinator, found = make(5000, nt.int64, [[]]), nt.train.Coordinator(), []

    def produce(values):
        for value in values[:1000]:
            queue.enqueue(value)
        for part in np.array_split(values[1000:], 40):
            queue.enqueue_many(part)

    def consume(size):
        found.extend(drained(lambda: np.ravel(queue.dequeue_up_to(size) if size > 1 else queue.dequeue())))

    consumers = [started(consume, size) for size in (1, 64, 999, 7000)]
    coordinator.join([started(produce, values) for values in np.arange(10**6).reshape(4, -1)])
    queue.close()
    coordinator.join(consumers)
    np.testing.assert_array_equal(np.sort(np.concatenate(found)), np.arange(10**6))


@given(st.lists(st.tuples(st.booleans(), st.integers(-1, 4))))
def test_any_mix_of_calls_keeps_the_order_of_a_deque(calls):
    queue, model, count = FIFOQueue(-1, [nt.int32, nt.string], [[], []]), collections.deque(), 0
    for puts, size in calls:
        if puts:
            numbers, count = list(range(count, count + abs(size))), count + abs(size)
            words = [str(number).encode() for number in numbers]
            queue.enqueue([numbers[0], words[0]]) if size < 0 else queue.enqueue_many([numbers, words])
            model += zip(numbers, words, strict=True)
        elif abs(size) <= len(model):
            found = queue.dequeue() if size < 0 else queue.dequeue_many(size)
            rows = zip(*[nt.reshape(part, [-1]).numpy().tolist() for part in found], strict=True)
            assert list(rows) == [model.popleft() for _ in range(abs(size))]
    assert queue.size() == len(model)


def test_closing_wakes_every_waiter():
    empty, full, found = FIFOQueue(1, nt.int32, [[]]), FIFOQueue(1, nt.int32), []
    full.enqueue(0)

    def wait(call, *arguments):
        with pytest.raises(errors.OpError) as caught:
            call(*arguments)
        found.append(caught.type.__name__)

    threads = [started(wait, *call) for call in [[empty.dequeue], [empty.dequeue_many, 2], [full.enqueue, 1]] * 3]
    time.sleep(0.1)
    empty.close(), full.close(cancel_pending_enqueues=True)
    nt.train.Coordinator().join(threads)
    assert collections.Counter(found) == {"OutOfRangeError": 6, "CancelledError": 3}


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_a_wait_and_loses_nothing():
    queue = FIFOQueue(5, nt.int32, [[]])
    queue.enqueue_many([[1, 2]])
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        queue.dequeue_many(3)
    assert queue.dequeue_many(2).numpy().tolist() == [1, 2]


def test_a_flat_list_is_not_cut_to_its_first_value():
    with pytest.raises(errors.InvalidArgumentError, match=r"\[\[1, 2, 3\]\]"):
        FIFOQueue(5, nt.int32).enqueue([1, 2, 3])


def test_only_a_shared_name_joins_queues_and_sessions():
    FIFOQueue(5, nt.int32, shared_name="joined").enqueue(7)
    with tf.Graph().as_default():
        shared, own = FIFOQueue(5, nt.int32, shared_name="joined"), FIFOQueue(5, nt.int32)
        with tf.Session() as first:
            first.run([shared.enqueue(8), own.enqueue(9)])
        assert tf.Session().run([shared.dequeue(), shared.dequeue(), own.size()]) == [7, 8, 0]
    with pytest.raises(errors.InvalidArgumentError, match="shared as 'joined'"):
        FIFOQueue(5, nt.string, shared_name="joined")


def test_a_runners_error_reaches_join():
    with tf.Graph().as_default(), tf.Session() as sess:
        text = tf.data.Dataset.from_tensor_slices(["1", "x"]).make_one_shot_iterator().get_next()
        batch, coordinator = tf.train.batch([tf.string_to_number(text)], 5), tf.train.Coordinator()
        threads = tf.train.start_queue_runners(sess, coordinator)
        assert drained(lambda: sess.run(batch)) == []
        with pytest.raises(errors.InvalidArgumentError, match="x"):
            coordinator.join(threads)


def test_the_interpreter_exits_with_runners_alive():
    script = """
import numtensor.compat.v1 as tf
tf.disable_eager_execution()
batch = tf.train.shuffle_batch([tf.random_uniform([2])], 3, 10, 5, num_threads=2)
sess = tf.Session()
tf.train.start_queue_runners(sess, tf.train.Coordinator())
print(sess.run(batch).shape)
"""
    assert output_of(start_python(script)).strip() == "(3, 2)"


def test_a_reader_gives_each_line_with_its_key(tmp_path):
    paths = [str(tmp_path / name) for name in "ab"]
    (tmp_path / "a").write_text("head\n1\n2\n"), (tmp_path / "b").write_text("head\n3\n")
    with tf.Graph().as_default(), tf.Session() as sess:
        read = tf.TextLineReader(1).read(tf.train.string_input_producer(paths, num_epochs=1, shuffle=False))
        tf.train.start_queue_runners()
        assert [(key[-3:], line) for key, line in drained(lambda: sess.run(read))] == [
            (b"a:2", b"1"),
            (b"a:3", b"2"),
            (b"b:2", b"3"),
        ]


def test_fed_file_names_and_sizes_reach_a_dataset(tmp_path):
    (tmp_path / "a").write_text("x\ny\nz\n")
    with tf.Graph().as_default(), tf.Session() as sess:
        names, size = tf.placeholder(tf.string, [None]), tf.placeholder(tf.int64)
        pairs = tf.data.Dataset.zip((tf.data.TextLineDataset(names), tf.data.Dataset.range(9)))
        iterator = (
            pairs.map(lambda text, n: {"text": text + "!", "n": n}).batch(size, True).make_initializable_iterator()
        )
        assert iterator.output_shapes["n"].as_list() == [None]
        iterator.initializer.run({names: [str(tmp_path / "a")], size: 2})
        assert [batch["text"].tolist() for batch in drained(lambda: sess.run(iterator.get_next()))] == [[b"x!", b"y!"]]
    assert next(iter(inspect.signature(nt.data.TextLineDataset).parameters)) == "filenames"


def test_variables_change_only_when_run_and_start_over():
    with tf.Graph().as_default(), tf.Session() as sess:
        count, noise = tf.Variable(1.0), tf.Variable(tf.random_normal([3]))
        by = tf.placeholder_with_default(2.0, [])
        step, start = tf.assign_add(count, by), tf.global_variables_initializer()
        assert [count.eval(), step.eval(), step.eval({by: np.float64(0.5)}), sess.run(count * 2)] == [1, 3, 3.5, 7]
        before = noise.eval()
        start.run()
        assert sess.run(count) == 1 and (noise.eval() != before).all()


def test_misuse_of_a_graph_names_the_way_out():
    with tf.Graph().as_default(), tf.Session() as sess:
        x = tf.placeholder(tf.int32, [2], "ids")
        with pytest.raises(errors.InvalidArgumentError, match=r"feed_dict.*ids"):
            sess.run(x + 1)
        with pytest.raises(errors.InvalidArgumentError, match="value fed"):
            sess.run(x, {x: [1, 2, 3]})
        with pytest.raises(errors.FailedPreconditionError, match=r"Session\.run"):
            x.numpy()
    with pytest.raises(errors.FailedPreconditionError, match="disable_eager_execution"):
        tf.placeholder(tf.int32)


def test_a_feeder_thread_reaches_the_sessions_queue():
    with tf.Graph().as_default(), tf.Session() as sess:
        queue = FIFOQueue(9, nt.int32, [[]])
        nt.train.Coordinator().join([started(lambda: [sess.run(queue.enqueue(n)) for n in (1, 2)]) for _ in range(3)])
        assert sorted(sess.run(queue.dequeue_many(6))) == [1, 1, 1, 2, 2, 2]
        ahead = tf.data.Dataset.range(3).map(lambda _: queue.size()).prefetch(1)
        with pytest.raises(errors.FailedPreconditionError, match="only Session"):
            sess.run(ahead.make_one_shot_iterator().get_next())


def test_placeholders_without_shapes():
    with tf.Graph().as_default(), tf.Session() as sess:
        x, value = tf.placeholder(tf.float32), np.array([[1.0, 2.0], [3.0, 4.0]])
        whole = tf.data.Dataset.from_tensors(x).make_initializable_iterator()
        fetches = (
            nt.reduce_sum(tf.square(x - 1)),
            tf.matmul(x, x),
            tf.concat([x, x], 1),
            tf.rank(x),
            tf.reduce_mean(x, 0),
        )
        expected = 14, value @ value, np.hstack([value, value]), 2, [2, 3]
        np.testing.assert_equal(sess.run(fetches, {x: value}), expected)
        whole.initializer.run({x: value})
        assert tf.reduce_sum(whole.get_next()).eval() == 10


def test_fed_datasets_have_the_shapes_and_values_of_the_run():
    with tf.Graph().as_default(), tf.Session() as sess:
        rows, index, labels = tf.placeholder(tf.int32, [None, None]), tf.placeholder(tf.int64, []), tf.Variable([1, 2])
        ds = tf.data.Dataset.from_tensor_slices((rows, labels)).map(lambda row, label: (row[2:], label)).shard(2, index)
        iterator = ds.make_initializable_iterator()
        sess.run(labels.assign([7, 8]))
        sess.run(iterator.initializer, {rows: np.ones((2, 9), int), index: 1})
        row, label = iterator.get_next()
        assert sess.run([tf.size(row), label]) == [7, 8]


def test_functions_keep_their_effects_and_sparse_tensors_are_fetched(capsys):
    with tf.Graph().as_default(), tf.Session() as sess:
        count, x = tf.Variable(0), tf.placeholder(tf.int32, [None])
        seven = tf.function(lambda: (count.assign_add(1), tf.constant(7))[1])()
        assert [seven.eval(), seven.eval(), count.eval()] == [7, 7, 2]
        sparse = tf.sparse.from_dense(x)
        found, dense, _ = sess.run([sparse, tf.sparse.to_dense(sparse), tf.print(x)], {x: [0, 5]})
        assert (found.values.tolist(), dense.tolist(), capsys.readouterr().out) == ([5], [0, 5], "[0 5]\n")


def test_a_reader_gives_several_lines_of_one_file(tmp_path):
    (tmp_path / "a").write_text("1\n2\n3\n"), (tmp_path / "b").write_text("4\n")
    with tf.Graph().as_default(), tf.Session() as sess:
        names = tf.train.string_input_producer([str(tmp_path / name) for name in "ab"], num_epochs=1, shuffle=False)
        _, lines = tf.TextLineReader().read_up_to(names, 2)
        tf.train.start_queue_runners()
        assert [part.tolist() for part in drained(lambda: sess.run(lines))] == [[b"1", b"2"], [b"3"], [b"4"]]


def test_clear_stop_forgets_the_error():
    coordinator = nt.train.Coordinator()
    coordinator.request_stop(KeyError("lost"))
    coordinator.clear_stop()
    assert not coordinator.should_stop()
    coordinator.join([])
