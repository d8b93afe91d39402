"""`image.resize`, with TensorFlow's filters and its pixel centres."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor import kernels, ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import bulk, threads
from numtensor.kernels.memory import FLOAT32, allocate, contiguous
from numtensor.ops.arguments import Shape, known, require_kinds, sizes_argument
from numtensor.ops.images import checked_images
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.storage import Array, Dense, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor


class ResizeMethod:
    """The names of the filters."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = "bilinear", "nearest", "bicubic", "area"
    LANCZOS3, LANCZOS5, GAUSSIAN, MITCHELLCUBIC = "lanczos3", "lanczos5", "gaussian", "mitchellcubic"


def _cubic(b: float, c: float) -> Any:
    """Mitchell and Netravali's family."""
    near = [2 - 1.5 * b - c, 2 * b + c - 3, 0, 1 - b / 3]
    far = [-b / 6 - c, b + 5 * c, -2 * b - 8 * c, 4 * b / 3 + 4 * c]
    return lambda x: np.where(x < 1, np.polyval(near, x), np.polyval(far, x))


# Each filter's radius, and its weight at a distance within that.
_FILTERS: dict[str, tuple[float, Any]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _cubic(0, 0.5)),
    "mitchellcubic": (2, _cubic(1 / 3, 1 / 3)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x)),
    "lanczos3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "lanczos5": (5, lambda x: np.sinc(x) * np.sinc(x / 5)),
}


def _centres(size: int, new_size: int) -> Array:
    return (np.arange(new_size, dtype=np.float32) + 0.5) * (np.float32(size) / np.float32(new_size))


def _nearest(size: int, new_size: int) -> Array:
    return np.minimum(_centres(size, new_size).astype(np.int64), size - 1)


@functools.lru_cache(1024)
def _taps(size: int, new_size: int, channels: int, method: str, antialias: bool) -> tuple[Array, Array]:
    """For each of an even number of taps, and each output value along one axis: the input value, and its weight."""
    scale, centres = size / new_size, _centres(size, new_size).astype(np.float64)
    if method == "area":
        edges = np.arange(new_size + 1) * scale
        sources = np.floor(edges[:-1]) + np.arange(math.ceil(scale) + 1)[:, None]
        weights = np.maximum(np.minimum(sources + 1, edges[1:]) - np.maximum(sources, edges[:-1]), 0)
    else:
        (radius, weigh), stretch = _FILTERS[method], max(scale, 1) if antialias else 1
        if method == "bicubic" and not antialias:  # TensorFlow looks these weights up in a table.
            centres = np.rint((centres - 0.5) * 1024) / 1024 + 0.5
        sources = np.floor(centres - radius * stretch + 0.5) + np.arange(math.ceil(2 * radius * stretch))[:, None]
        distances = np.abs(sources + 0.5 - centres) / stretch
        weights = np.where(distances < radius, weigh(distances), 0)
    weights = weights * ((sources >= 0) & (sources < size))
    sources, weights = (np.pad(own, [(0, len(own) % 2), (0, 0)]) for own in (sources, weights))
    sources = np.where(weights == 0, sources[weights.argmax(0), np.arange(new_size)], sources)
    places = (sources[..., None] * channels + np.arange(channels)).astype(np.int32)
    return places.reshape(-1), (weights / weights.sum(0)).repeat(channels).astype(np.float32)


def _infer(x: Any, size: Shape, method: str, antialias: bool) -> Abstract:
    require_kinds("resize", x, "biuf" if method == "nearest" else "iuf")
    return Abstract((*x.shape[:-3], *known(size), x.shape[-1]), x.dtype if method == "nearest" else np.float32)


def _resize(x: Dense, size: Shape, method: str, antialias: bool) -> Array:
    shape, images, (height, width, channels) = _infer(x, size, method, antialias).shape, to_array(x), x.shape[-3:]
    if min(height, width, channels, *size) < 1 or max(width, size[1]) * channels >= 2**31:
        raise InvalidArgumentError(f"An image of shape {x.shape[-3:]} cannot be resized to {size}.")
    out = allocate(shape, FLOAT32)
    if method == "nearest":
        for axis, new in zip((images.ndim - 3, images.ndim - 2), size, strict=True):
            images = bulk.take(images, _nearest(x.shape[axis], new), axis)
        return images
    flat = contiguous(images.astype(np.float32) if images.dtype == np.float16 else images).reshape(-1)
    down, across = _taps(height, size[0], 1, method, antialias), _taps(width, size[1], channels, method, antialias)

    def fill(start: int, stop: int) -> None:
        line = np.empty(width * channels, np.float32)
        kernels.resampling.resize(
            flat, height, *down, size[0], *across, size[1] * channels, line, out.reshape(-1), start, stop
        )

    threads.in_parts(fill, math.prod(shape[:-2]), out.size)
    return out


def _spread_back(g: Dense, size: Shape, method: str, antialias: bool) -> Array:
    """The transpose of resizing from `size`."""
    values = to_array(g)
    for axis, old in zip((-3, -2), size, strict=True):
        matrix = np.zeros((new := values.shape[axis], old), values.dtype)
        places, weights = (_nearest(old, new), 1) if method == "nearest" else _taps(old, new, 1, method, antialias)
        np.add.at(matrix, (np.arange(len(places)) % new, places), weights)
        values = np.moveaxis(np.tensordot(values, matrix, (axis, 0)), -1, axis)
    return values


def _gradient_by(op: Callable[[], Op]) -> Callable[..., Tensor]:
    def gradient(_: int, g: Tensor, y: Tensor, x: Tensor, size: Shape, **options: Any) -> Tensor:
        return ops.cast(apply(op(), g, size=ops.shapes.sizes(x)[-3:-1], **options), x.dtype)

    return gradient


_RESIZE: Op = Op("resize", _resize, _infer, _resize, _gradient_by(lambda: _SPREAD_BACK), devices=Devices.CPU)
_SPREAD_BACK: Op = Op(
    "resize_back", _spread_back, _infer, _spread_back, _gradient_by(lambda: _RESIZE), devices=Devices.CPU
)


def resize(
    images: Any,
    size: Any,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """An image of shape (height, width, channels), or a batch, at a new `(height, width)`.

    The result is float32, except that "nearest" keeps the dtype. `preserve_aspect_ratio` makes it the largest that fits
    in `size`. `antialias` widens the filter when shrinking; "area" and "nearest" have no such form.
    """
    x, new = checked_images(images), sizes_argument("size", size, least=1)
    if len(new) != 2 or method not in (*_FILTERS, "nearest", "area"):
        raise InvalidArgumentError(
            f"resize takes a (height, width) and one of nt.image.ResizeMethod; got {size} and {method!r}."
        )
    if preserve_aspect_ratio:
        own = [ops.cast(length, "float32") for length in ops.shapes.sizes(x)[-3:-1]]
        scale = ops.minimum(*(ops.cast(wanted, "float32") / length for wanted, length in zip(new, own, strict=True)))
        new = sizes_argument("size", [ops.cast(ops.maximum(ops.round(scale * length), 1), "int64") for length in own])
    return apply(_RESIZE, x, size=new, method=method, antialias=bool(antialias))
