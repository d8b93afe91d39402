"""The table of ops on a GPU: values against NumPy, and batching rules and gradients against the CPU."""

import numpy as np
import pytest

import numtensor as nt
from numtensor.errors import UnimplementedError
from numtensor.ops import fusing
from tests.op_table import CASES, weighted_gradients
from tests.test_ops import assert_equal, inputs_for, tensors

HOST_ONLY = set(
    """argsort join reduce_join searchsorted sort split_and_join
    split_text substr text_operators to_text_and_back top_k unique upper""".split()
)
ON_GPU = {name: case for name, case in CASES.items() if name not in HOST_ONLY}


def on_gpu(arrays):
    return [x.gpu() for x in tensors(arrays)]


def reversed_on_gpu(arrays):
    return [
        nt.reverse(x, list(range(x.ndim)))
        for x in on_gpu([np.asarray(np.flip(array), array.dtype) for array in arrays])
    ]


@pytest.mark.parametrize("case", ON_GPU.values(), ids=ON_GPU)
def test_values(case):
    random = np.random.default_rng(0)
    for dtype in case.dtypes:
        for sizes in (None, {"a": 3, "b": 35, "c": 2}):
            arrays = inputs_for(case, dtype, random, sizes)
            for move in (on_gpu, reversed_on_gpu):
                got = case.ours(*move(arrays))
                assert "GPU:0" in got.device
                assert_equal(got, case.numpy(*arrays))


@pytest.mark.parametrize(
    "op",
    [
        nt.nn.softmax,
        nt.image.rgb_to_grayscale,
        nt.image.per_image_standardization,
        lambda x: nt.math.l2_normalize(x, [1, 2]),
        lambda x: nt.math.squared_difference(x, x[0]),
    ],
)
def test_large_composed_ops_stay_on_their_device(op, monkeypatch):
    x = nt.constant(np.random.default_rng(0).random((2, 2, 2, 3), np.float32))
    want = op(x)
    monkeypatch.setattr(fusing, "FUSED_FROM", 1)
    for given in (x.gpu(), x):
        assert op(given).device == given.device
        np.testing.assert_allclose(op(given), want, atol=1e-6)


@pytest.mark.parametrize("length", [4, 150])
@pytest.mark.parametrize("op", [nt.argmax, nt.argmin, nt.reduce_max, nt.cumsum])
def test_nan_and_negative_zero_in_folds(op, length):
    x = np.ones((3, length), np.float32)
    x[0, [1, 3]], x[1, :2], x[2, 2:] = np.nan, -0.0, 5
    got, want = op(nt.constant(x).gpu(), 1).numpy(), op(x, 1).numpy()
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[1]), np.signbit(want[1]))


@pytest.mark.parametrize("values", [range(300), [1e-30, *[1] * 8, 1e20, 1e20, 1e-20], []])
def test_running_products_overflow_only_where_the_cpus_do(values):
    x = np.array([values, values], np.float32).T
    np.testing.assert_array_equal(nt.math.cumprod(nt.constant(x).gpu()), x.cumprod(0), strict=True)


@pytest.mark.parametrize("name", sorted(HOST_ONLY))
def test_host_only_ops_say_so(name):
    case = CASES[name]
    with pytest.raises(UnimplementedError, match=r"only on the CPU.*\.cpu\(\)"):
        case.ours(*on_gpu(inputs_for(case, case.dtypes[0], np.random.default_rng(0))))


@pytest.mark.parametrize("case", ON_GPU.values(), ids=ON_GPU)
def test_maps(case):
    random, sizes = np.random.default_rng(0), {"a": 2, "b": 3, "c": 2}
    elements = [inputs_for(case, case.dtypes[0], random, sizes) for _ in range(3)]
    ds = nt.data.Dataset.from_tensor_slices(tuple(tensors(map(np.stack, zip(*elements, strict=True)))))
    for got, arrays in zip(ds.to_device("GPU:0").map(case.ours), elements, strict=True):
        assert "GPU:0" in got.device
        assert_equal(got, case.numpy(*arrays))


@pytest.mark.parametrize("name", [name for name, case in ON_GPU.items() if "float64" in case.dtypes])
def test_gradients(name):
    case, random = CASES[name], np.random.default_rng(0)
    arrays = inputs_for(case, "float64", random, {"a": 3, "b": 4, "c": 2})
    weights = random.normal(size=np.shape(case.numpy(*arrays)))
    gradients = weighted_gradients(case, weights)

    for function in (gradients, nt.function(gradients)):
        for got, want in zip(function(*on_gpu(arrays)), gradients(*tensors(arrays)), strict=True):
            assert "GPU:0" in got.device
            assert_equal(got, want)
