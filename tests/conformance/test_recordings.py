"""Small TensorFlow programs, run on numtensor and held to what TensorFlow 2.15 returned for them."""

import importlib
import inspect
import json
import math
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import numtensor as nt

CASES = Path(__file__).parent / "cases"
RECORDINGS = {path.stem: json.loads(path.read_text()) for path in sorted(CASES.glob("*.json"))}
CAUGHT_BY_NAME = {"OutOfRangeError", "CancelledError", "StopIteration"}


class AsTensorFlow:
    """numtensor, with `x` for the names that TensorFlow keeps in Keras."""

    x = SimpleNamespace(**vars(nt.layers) | vars(nt.text), ImageDataGenerator=nt.image.ImageDataGenerator)

    def __getattr__(self, name):
        return getattr(nt, name)


def recorded_form(value):
    match value:
        case nt.SparseTensor():
            return {"sparse": recorded_form([value.indices, value.values, value.dense_shape])}
        case nt.RaggedTensor():
            return {"ragged": recorded_form([value.values, value.row_splits])}
        case nt.Tensor() | nt.Variable() | np.ndarray() | np.generic():
            array = np.asarray(value)
            dtype = nt.as_dtype(array.dtype).name
            return {"dtype": dtype, "shape": list(array.shape), "values": recorded_form(array.ravel().tolist())}
        case Mapping():
            return {"dict": {str(key): recorded_form(item) for key, item in value.items()}}
        case tuple():
            return {"tuple": recorded_form(list(value))}
        case list():
            return list(map(recorded_form, value))
        case bytes():
            return "bytes:" + value.decode("latin-1")
        case float() if not math.isfinite(value):
            return repr(value)
    return value


def assert_same(got, want, where="result", atol=1e-7):
    assert type(got) is type(want), where
    if isinstance(want, dict):
        assert got.keys() == want.keys(), where
        for key in want:
            assert_same(got[key], want[key], f"{where}.{key}", atol)
    elif isinstance(want, list):
        assert len(got) == len(want), where
        for index, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, f"{where}[{index}]", atol)
    else:
        assert got == (pytest.approx(want, rel=1e-5, abs=atol) if isinstance(want, float) else want), where


def module_of(file):
    return importlib.import_module(f"{__package__}.cases.{file}")


@pytest.mark.parametrize(("file", "name"), [(file, name) for file, cases in RECORDINGS.items() for name in cases])
def test_agrees_with_tensorflow(file, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, recording = getattr(module_of(file), name), RECORDINGS[file][name]
    if "returns" in recording:
        assert_same(recorded_form(case(AsTensorFlow())), recording["returns"], atol=getattr(case, "atol", 1e-7))
        return
    with pytest.raises((nt.errors.OpError, TypeError, ValueError, IndexError, RuntimeError, StopIteration)) as raised:
        case(AsTensorFlow())
    assert CAUGHT_BY_NAME & set(recording["raises"]) <= {kind.__name__ for kind in raised.type.__mro__}


@pytest.mark.parametrize("file", RECORDINGS)
def test_every_case_has_a_recording(file):
    functions = inspect.getmembers(module_of(file), inspect.isfunction)
    assert {name for name, _ in functions if not name.startswith("_")} == set(RECORDINGS[file])
