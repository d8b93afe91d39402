"""Batches of the images in a folder of classes, as Keras's `ImageDataGenerator` gave them."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from numtensor import ops
from numtensor.codecs.files import read_file
from numtensor.codecs.images import decoded
from numtensor.data.dataset import Dataset
from numtensor.errors import InvalidArgumentError, NotFoundError
from numtensor.ops import images, resizing
from numtensor.tensor.arguments import whole_number

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp", ".gif")
_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4}
_CLASS_MODES = ("categorical", "binary", "sparse", "input", None)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _images_in(folder: Path, follow_links: bool) -> list[Path]:
    found = []
    for place, folders, names in os.walk(folder, followlinks=follow_links):
        folders[:] = sorted(filter(_visible, folders))
        found += [Path(place, name) for name in sorted(names) if _visible(name) and name.lower().endswith(_SUFFIXES)]
    return found


class DirectoryIterator:
    """Endless NumPy batches; `len` is the number in one pass, and `dataset` is one pass as a `Dataset`."""

    def __init__(
        self,
        root: Path,
        paths: list[Path],
        classes: Any,
        class_indices: dict[str, int],
        load: Callable[..., Any],
        batch_size: int,
        shuffle: bool,
        seed: Any,
    ) -> None:
        self.filepaths, self.filenames = list(map(str, paths)), [str(path.relative_to(root)) for path in paths]
        self.classes = self.labels = np.array(classes, np.int32)
        self.class_indices, self.num_classes, self.batch_size = class_indices, len(class_indices), batch_size
        self.samples = self.n = len(paths)
        rows = Dataset.from_tensor_slices((list(map(os.fsencode, paths)), self.classes))
        self.dataset = (rows.shuffle(len(paths), seed) if shuffle else rows).map(load).batch(batch_size)
        self._fixed = (rows.shuffle(len(paths), seed, reshuffle_each_iteration=False) if shuffle else rows), load
        self.reset()

    def reset(self) -> None:
        """Start a new pass."""
        self._batches: Iterator[Any] = iter(())

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        rows, load = self._fixed
        start = range(len(self))[index] * self.batch_size
        return next(rows.skip(start).take(self.batch_size).map(load).batch(self.batch_size).as_numpy_iterator())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (batch := next(self._batches, None)) is None:
            self._batches = self.dataset.as_numpy_iterator()
            return next(self._batches)
        return batch


class ImageDataGenerator:
    """What to do to each image: flip it at random, call `preprocessing_function` on its array, and `rescale` it.

    `validation_split` is the share of each class that goes to `subset="validation"`.
    """

    def __init__(
        self,
        *,
        rescale: float | None = None,
        horizontal_flip: bool = False,
        vertical_flip: bool = False,
        preprocessing_function: Callable[[Any], Any] | None = None,
        validation_split: float = 0.0,
        **others: Any,
    ) -> None:
        if others:
            raise InvalidArgumentError(
                f"{sorted(others)} are not available. Augment with flow.dataset.map and nt.image."
            )
        if not 0 <= validation_split < 1:
            raise InvalidArgumentError(f"validation_split must be from 0 up to 1; got {validation_split}.")
        self.rescale, self.horizontal_flip, self.vertical_flip = rescale, horizontal_flip, vertical_flip
        self.preprocessing_function, self.validation_split = preprocessing_function, validation_split

    def _changed(self, image: Any, seed: Any) -> Any:
        image = images.random_flip_left_right(image, seed) if self.horizontal_flip else image
        image = images.random_flip_up_down(image, seed) if self.vertical_flip else image
        if (function := self.preprocessing_function) is not None:
            changed = ops.numpy_function(lambda array: np.asarray(function(array), np.float32), [image], "float32")
            image = ops.ensure_shape(changed, image.shape)
        return image * float(self.rescale) if self.rescale else image

    def flow_from_directory(
        self,
        directory: Any,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        *,
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
    ) -> DirectoryIterator:
        """Batches of float32 images and their labels. Each subfolder is a class; hidden files are skipped."""
        if (
            color_mode not in _CHANNELS
            or class_mode not in _CLASS_MODES
            or subset not in (None, "training", "validation")
        ):
            raise InvalidArgumentError(
                f"color_mode is one of {[*_CHANNELS]}, class_mode one of {_CLASS_MODES}, and subset 'training' or "
                f"'validation'; got {color_mode!r}, {class_mode!r} and {subset!r}."
            )
        if not (root := Path(directory).expanduser()).is_dir():
            raise NotFoundError(f"There is no folder {str(directory)!r}.")
        names = list(classes or sorted(own.name for own in root.iterdir() if own.is_dir() and _visible(own.name)))
        if absent := [name for name in names if not (root / name).is_dir()]:
            raise NotFoundError(f"There is no folder for the class {absent[0]!r} in {str(directory)!r}.")
        if class_mode == "binary" and len(names) > 2:
            raise InvalidArgumentError(
                f"class_mode='binary' takes two classes; got {names}. Use 'sparse', or pass classes."
            )
        paths, labels = [], []
        for label, name in enumerate(names):
            own = _images_in(root / name, follow_links)
            held_out = int(self.validation_split * len(own))
            paths += (own := own if subset is None else own[:held_out] if subset == "validation" else own[held_out:])
            labels += [label] * len(own)
        if not paths:
            raise InvalidArgumentError(f"There are no images for this subset in the subfolders of {str(directory)!r}.")

        def load(path: Any, label: Any) -> Any:
            # As Keras decodes.
            image = decoded(read_file(path), _CHANNELS[color_mode], "uint8", fast_dct=False, png_gray=False)
            image = self._changed(
                ops.cast(resizing.resize(image, target_size, interpolation, antialias=True), "float32"), seed
            )
            if class_mode in ("input", None):
                return (image, image) if class_mode else image
            return image, ops.one_hot(label, len(names)) if class_mode == "categorical" else ops.cast(label, "float32")

        indices, size = (
            {name: label for label, name in enumerate(names)},
            whole_number("batch_size", batch_size, least=1),
        )
        return DirectoryIterator(root, paths, labels, indices, load, size, shuffle, seed)
