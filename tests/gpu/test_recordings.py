"""TensorFlow's recordings, with each program run inside a GPU block."""

import pytest

import numtensor as nt
from numtensor.errors import UnimplementedError
from tests.conformance import test_recordings as recordings

FILES = ("features", "tensors", "tensors_more")
NEED_THE_CPU = set(
    """comparisons sort_and_argsort unique_keeps_first_appearance_order searchsorted
    scattering_and_slicing sequences_of_vectors_and_their_room""".split()
)
CASES = [(file, name) for file in FILES for name in recordings.RECORDINGS[file] if name != "device_scope"]


@pytest.mark.parametrize(("file", "name"), CASES)
def test_agrees_with_tensorflow(file, name, tmp_path, monkeypatch):
    with nt.device("GPU:0"):
        if name in NEED_THE_CPU or (name.startswith(("strings_", "text_")) and "hash" not in name):
            with pytest.raises(UnimplementedError, match="only on the CPU"):
                getattr(recordings.module_of(file), name)(recordings.AsTensorFlow())
        else:
            recordings.test_agrees_with_tensorflow(file, name, tmp_path, monkeypatch)
