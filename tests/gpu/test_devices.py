"""Where tensors are and where ops run, memory, and exchange with other libraries."""

import gc
import pickle
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import numtensor as nt
from numtensor.errors import InvalidArgumentError, ResourceExhaustedError
from numtensor.kernels.gpu.runtime import Gpu
from tests.helpers import output_of, start_python

GPU = "/job:localhost/replica:0/task:0/device:GPU:0"


@pytest.mark.parametrize("name", ["GPU:0", "gpu", "/GPU:0", "/device:GPU:0", "cuda:0", GPU])
def test_spellings(name):
    with nt.device(name):
        made = [
            nt.constant(1),
            nt.zeros([2]),
            nt.range(3),
            nt.random.normal([2]),
            nt.Variable([1]),
            nt.cast([1], "int8"),
        ]
        made += [nt.ragged.constant([["a"], []]), nt.eye(2), nt.function(lambda: nt.ones([2]))()]
        with nt.device("CPU:0"):
            assert "CPU:0" in (made[1] + 1).device
    assert {x.device for x in made} == {GPU}
    assert "CPU:0" in nt.constant(1).device


def test_listing_and_absent_devices():
    assert ("/physical_device:GPU:0", "GPU") in nt.config.list_physical_devices()
    with pytest.raises(InvalidArgumentError, match="no GPU:99"):
        nt.constant(1).gpu(99)
    script = """
        import sys, numtensor as nt
        if {hidden}: sys.modules["numba_cuda"] = None
        try: nt.device("GPU:0")
        except ValueError as error: print(nt.config.list_physical_devices("GPU"), error)
    """
    for hidden, advice in ((True, "`cuda` extra"), (False, "install a driver")):
        output = output_of(
            start_python(script.format(hidden=hidden), NUMBA_ENABLE_CUDASIM="0", CUDA_VISIBLE_DEVICES="")
        )
        assert output.startswith("[]") and advice in output


@pytest.mark.parametrize(
    "x",
    [
        nt.constant(2.5),
        nt.constant([1, None]),
        nt.constant([["a", None]]),
        nt.zeros([2, 0]),
        nt.ones([3, 2])[::-1],
        nt.ragged.constant([[1], []]),
        nt.SparseTensor([[1]], [5], [3]),
    ],
    ids=repr,
)
def test_there_and_back(x):
    there = x.gpu()
    assert (there.device, there.cpu().device) == (GPU, x.device)
    assert there.gpu() is there
    assert repr(there) == repr(there.cpu()) == repr(x) == repr(pickle.loads(pickle.dumps(there)))


@pytest.mark.parametrize(
    "op", [nt.add, nt.gather, lambda a, b: nt.concat([a, b], 0), nt.function(nt.add), lambda a, b: nt.constant([a, b])]
)
def test_mixing_devices_is_refused_but_plain_values_follow(op):
    x = nt.constant([1, 0])
    with pytest.raises(InvalidArgumentError, match="GPU:0 and on CPU:0"):
        op(x.gpu(), x)
    got = op(x.gpu(), np.array([1, 0], np.int32))
    assert (got.device, got.numpy().tolist()) == (GPU, op(x, x).numpy().tolist())


@pytest.mark.parametrize(
    "op",
    [
        lambda x: nt.gather([1, 2], x),
        lambda x: nt.gather(x, [3]),
        lambda x: 1 // (x - 1),
        lambda x: x ** (x - 2),
        lambda x: nt.cast(x / 0, "int32"),
        nt.function(lambda x: 1 // (x - 1) + 1),
        lambda x: nt.unsorted_segment_sum(x, x, 2),
        lambda x: nt.gather_nd([[1]], x),
    ],
)
def test_errors_are_the_cpus(op):
    messages = []
    for x in (nt.constant([1, 5]), nt.constant([1, 5]).gpu()):
        with pytest.raises(InvalidArgumentError) as raised:
            op(x)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_refusal_does_not_outlast_its_op():
    x = nt.constant([1, 5]).gpu()
    for _ in range(2):
        assert (10 // x).numpy().tolist() == [10, 2]
        with pytest.raises(InvalidArgumentError):
            nt.gather(x, x)


def test_gaps_are_carried():
    x = nt.constant([1, None, 3]).gpu()
    np.testing.assert_array_equal(nt.cast(x * 2, "float32"), [2, np.nan, 6])
    assert nt.where(nt.is_missing(x), 0, x).numpy().tolist() == [1, 0, 3]


@pytest.mark.parametrize(
    ("draw", "dtype"),
    [("uniform", "float32"), ("uniform", "float64"), ("normal", "float32"), ("truncated_normal", "float64")],
)
def test_a_seed_gives_the_cpus_draws(draw, dtype):
    found = []
    for device in ("CPU:0", "GPU:0"):
        nt.random.set_seed(3)
        with nt.device(device):
            integers = nt.random.uniform([9], -5, 2**40, nt.int64)
            found.append([getattr(nt.random, draw)([40], dtype=dtype), nt.random.shuffle(integers)])
    nt.random.set_seed(None)
    np.testing.assert_allclose(found[1][0], found[0][0], atol=1e-5)
    np.testing.assert_array_equal(found[1][1], found[0][1])


def test_long_reductions_and_deep_products():
    x = np.random.default_rng(0).integers(-9, 9, (700, 3)).astype(np.int32)
    there = nt.constant(x).gpu()
    assert int(nt.reduce_sum(there)) == x.sum()
    np.testing.assert_array_equal(nt.cumsum(there), x.cumsum(0))
    np.testing.assert_array_equal(nt.argmin(there), x.argmin(0))
    np.testing.assert_array_equal(nt.matmul(there, there, transpose_a=True), x.T @ x)
    np.testing.assert_array_equal(nt.where(there > 7), np.argwhere(x > 7))


def test_training_on_the_gpu():
    with nt.device("GPU:0"):
        x, w = nt.constant([[1.0, 0], [0, 1]]), nt.Variable([[0.0], [0]])
    step = nt.function(lambda: w.assign_sub(0.5 * gradient()))

    def gradient():
        with nt.GradientTape() as tape:
            loss = nt.reduce_sum((x @ w - [[2.0], [3]]) ** 2)
        return tape.gradient(loss, w)

    step()
    assert (w.device, w.numpy().tolist()) == (GPU, [[2], [3]])


def test_memory_is_reused_and_work_goes_on_after_running_out():
    x = nt.range(300).gpu()
    x + 1
    gc.collect()  # Compiling a kernel leaves cycles that hold its first arguments.
    with mock.patch.object(Gpu, "_allocate", side_effect=AssertionError):
        for _ in range(3):
            x + 1
    with pytest.raises(ResourceExhaustedError, match=r"GiB, and GPU:0 has .* free"):
        nt.broadcast_to(x, [2**32, 300]) + 1
    nt.config.release_gpu_memory()
    assert int(nt.reduce_max(x + 1)) == 300


def by_interface(x):
    return SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | {"stream": 1}, owner=x)


def by_dlpack(x):
    return SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)


@pytest.mark.parametrize("lend", [by_dlpack, by_interface])
def test_exchange_shares_memory(lend):
    x = nt.transpose(nt.reshape(nt.range(6).gpu(), [2, 3]))
    back, address, life = nt.from_dlpack(lend(x)), x._data.address, weakref.ref(x._data)
    del x
    gc.collect()
    assert (back.device, back._data.address, back.numpy().tolist()) == (GPU, address, [[0, 3], [1, 4], [2, 5]])
    assert nt.constant(by_interface(back))._data.address != address
    del back
    gc.collect()
    assert life() is None


def test_shared_memory_is_exported_as_a_copy():
    variable = nt.Variable(nt.range(3).gpu())
    for x in (variable, variable.value()):
        assert nt.from_dlpack(by_dlpack(x))._data.address != x._data.address
    assert variable.value().__cuda_array_interface__["data"][0] != variable._data.address
    assert variable.__dlpack_device__() == (2, 0)
    assert not hasattr(nt.range(3), "__cuda_array_interface__")


def test_misaligned_arrays_are_refused():
    lent = by_interface(nt.range(9.0).gpu())
    lent.__cuda_array_interface__ |= {"shape": (3,), "strides": (5,)}
    with pytest.raises(InvalidArgumentError, match="aligned"):
        nt.from_dlpack(lent)


def test_captured_values_follow_a_function_that_runs_eagerly():
    w, x = nt.Variable([1.0, 2]), nt.constant([[3.0, 4]]).gpu()
    scale = nt.function(lambda a: a * w * float(nt.reduce_max(a)))
    assert scale(x).numpy().tolist() == [[12, 32]]
    rows = nt.data.Dataset.from_tensor_slices(x.cpu()).to_device("GPU:0").map(scale.python_function)
    assert rows.reduce(np.ones(2, np.float32), nt.add).numpy().tolist() == [13, 33]


def test_joined_strings_keep_only_their_words():
    words = nt.constant(["a", None, "c"]).gpu()
    for _ in range(5):
        words = nt.concat([words, nt.concat([words, ["z"]], 0)], 0)[:2]
    assert words.numpy().tolist() == [b"a", None] and len(words._data.words.array) < 9


def test_a_consumers_stream_waits():
    x = nt.range(3).gpu()
    with mock.patch.object(Gpu, "order") as order:
        x.__dlpack__(stream=1)
        x.__dlpack__(stream=77)
    order.assert_called_once_with(77)


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_exchange_with_frameworks(library, real_gpu):
    module = pytest.importorskip(library)
    x = nt.exp(nt.range(1 << 22, dtype="float32").gpu() * 0)
    theirs = module.from_dlpack(x)
    assert float(theirs.sum()) == 1 << 22
    assert float(nt.reduce_sum(nt.from_dlpack(theirs * 2))) == 1 << 23
    assert nt.from_dlpack(theirs)._data.address == x._data.address


def test_exchange_across_streams(real_gpu):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x = nt.from_dlpack(torch.ones(1 << 24, device="cuda"))
        for _ in range(50):
            x = x + 1
        assert torch.from_dlpack(x).min().item() == 51


def test_the_first_zeros_in_a_block_do_not_place_later_ones():
    nt.ops.creation._scalar.cache_clear()
    with nt.device("GPU:0"):
        there = nt.zeros([2], nt.bool)
    assert ("GPU" in there.device, "GPU" in nt.zeros([2], nt.bool).device) == (True, False)
