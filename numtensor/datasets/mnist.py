"""MNIST as Keras returns it."""

from numtensor.datasets.downloads import Folder
from numtensor.datasets.loading import ImagesAndLabels, grayscale_arrays


def load_data(*, data_dir: Folder | None = None) -> tuple[ImagesAndLabels, ImagesAndLabels]:
    """`(x_train, y_train), (x_test, y_test)` as uint8 arrays, of shapes `(n, 28, 28)` and `(n,)`."""
    return grayscale_arrays("mnist", data_dir)
