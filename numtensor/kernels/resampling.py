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
    """Output rows `start` to `stop` of all the images. Sources and weights come in pairs of taps; `line` is scratch."""
    size = len(line)
    for target in range(start, stop):
        image, y = target // new_height, target % new_height
        for tap in range(0, len(rows) // new_height, 2):
            at = tap * new_height + y
            first, second = (image * height + rows[at]) * size, (image * height + rows[at + new_height]) * size
            weight, next_weight = row_weights[at], row_weights[at + new_height]
            for i in range(size):
                total = (line[i] if tap else float32(0)) + weight * float32(images[uint64(first + i)])
                line[i] = total + next_weight * float32(images[uint64(second + i)])
        for tap in range(0, len(places) // new_size, 2):
            for i in range(new_size):
                one, here = uint64(tap * new_size + i), uint64(target * new_size + i)
                two = one + uint64(new_size)
                total = (out[here] if tap else float32(0)) + place_weights[one] * line[np.uint32(places[one])]
                out[here] = total + place_weights[two] * line[np.uint32(places[two])]
