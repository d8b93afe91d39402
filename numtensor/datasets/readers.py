"""Reading each dataset's files, as they are published, into columns for each split."""

import gzip
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numtensor.datasets.info import ClassLabel
from numtensor.errors import InvalidArgumentError

Features = Mapping[str, Any]
# Shaped like the features, with an array for each. An "image" of strings holds the paths of files to decode.
Columns = dict[str, Any]


def mnist(features: Features, *paths: Path) -> list[Columns]:
    """`paths` are the images and then the labels of each split."""
    return [
        {"image": _idx_array(images, rank=3)[..., None], "label": _idx_array(labels, rank=1).astype(np.int64)}
        for images, labels in zip(paths[::2], paths[1::2], strict=True)
    ]


def cats_vs_dogs(features: Features, folder: Path) -> list[Columns]:
    paths = [path for path in _photos(folder, "PetImages/Cat", "PetImages/Dog") if _is_jfif(path)]
    columns = {
        "image": np.array([str(path) for path in paths], object),
        "image/filename": np.array([path.relative_to(folder).as_posix() for path in paths], object),
        "label": _labels(features["label"], [path.parent.name.lower() for path in paths]),
    }
    return [columns]


def horse2zebra(features: Features, folder: Path) -> list[Columns]:
    def columns(split: str) -> Columns:
        paths = [str(path) for path in _photos(folder, f"horse2zebra/{split}")]
        return {"image": np.array(paths, object), "label": _labels(features["label"], [split[-1]] * len(paths))}

    return [columns(split) for split in ("trainA", "trainB", "testA", "testB")]


def iris(features: Features, path: Path) -> list[Columns]:
    frame = _frame(path, header=None)
    return [{"features": frame.iloc[:, :4].to_numpy(np.float32), "label": _labels(features["label"], frame[4])}]


def heart(features: Features, path: Path) -> list[Columns]:
    frame = _frame(path)
    return [_table(features, frame, frame["target"])]


def adult(features: Features, *paths: Path) -> list[Columns]:
    # The test file opens with a remark after "|", and ends each label with a full stop.
    options = {"names": [*features["features"], "income"], "skipinitialspace": True, "na_values": "?", "comment": "|"}
    frames = [_frame(path, **options) for path in paths]
    return [_table(features, frame, frame["income"].str.rstrip(".")) for frame in frames]


def tiny_shakespeare(features: Features, path: Path) -> list[Columns]:
    text = path.read_bytes().decode()
    train_end = len(text) * 9 // 10
    validation_end = (train_end + len(text)) // 2
    parts = text[:train_end], text[train_end:validation_end], text[validation_end:]
    return [{"text": np.array([part], object)} for part in parts]


def _idx_array(path: Path, rank: int) -> NDArray[np.uint8]:
    """IDX is two zeros, 8 for unsigned bytes, the rank, each size in four big-endian bytes, and the values."""
    data = gzip.decompress(path.read_bytes())
    start = 4 + 4 * rank
    shape = [int.from_bytes(data[at : at + 4]) for at in range(4, start, 4)]
    if data[:4] != bytes([0, 0, 8, rank]) or len(data) != start + math.prod(shape):
        raise InvalidArgumentError(f"{path.name} is not a whole IDX array of rank {rank}.")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def _photos(folder: Path, *subfolders: str) -> list[Path]:
    return [path for subfolder in subfolders for path in sorted((folder / subfolder).glob("*.jpg"))]


def _is_jfif(path: Path) -> bool:
    # TensorFlow Datasets' test for the archive's empty and misnamed files, so that both keep the same photos.
    with path.open("rb") as file:
        return b"JFIF" in file.read(512)


def _frame(path: Path, **options: Any) -> Any:
    import pandas as pd

    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def _table(features: Features, frame: Any, classes: Any) -> Columns:
    columns = {
        name: frame[name].to_numpy(object, na_value=None).astype(spec.dtype.as_numpy_dtype)
        for name, spec in features["features"].items()
    }
    return {"features": columns, "label": _labels(features["label"], classes)}


def _labels(label: ClassLabel, classes: Any) -> NDArray[np.int64]:
    return np.array([label.str2int(name) for name in classes], np.int64)
