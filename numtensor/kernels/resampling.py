"""Resizing images: each output pixel is a weighted sum of a few rows, and then of a few columns."""

import numpy as np
from numpy import float32, uint64

from numtensor.kernels.compiling import Floats, Inputs, Int32s, Kernel


@Kernel
def resize(
    images: Inputs,
    height: int,
    rows: Int32s,
    row_weights: Floats,
    new_height: int,
    places: Int32s,
    place_weights: Floats,
    new_size: int,
    line: Floats,
    out: Floats,
    start: int,
    stop: int,
) -> None:
    """Output rows `start` to `stop` of all the images. Sources and weights come tap by tap; `line` is scratch."""
    size = len(line)
    for target in range(start, stop):
        image, y = target // new_height, target % new_height
        for tap in range(len(rows) // new_height):
            first, weight = (image * height + rows[tap * new_height + y]) * size, row_weights[tap * new_height + y]
            for i in range(size):
                line[i] = (line[i] if tap else float32(0)) + weight * float32(images[uint64(first + i)])
        for tap in range(len(places) // new_size):
            for i in range(new_size):
                at, here = uint64(tap * new_size + i), uint64(target * new_size + i)
                out[here] = (out[here] if tap else float32(0)) + place_weights[at] * line[np.uint32(places[at])]
