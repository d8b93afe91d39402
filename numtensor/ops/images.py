"""Ops on images of shape (height, width, channels), or on batches of them. All are composed from other ops."""

import math
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.ops.arguments import known, operand, size_argument, sizes_argument
from numtensor.ops.fusing import fused
from numtensor.ops.shapes import sizes
from numtensor.tensor import dtypes
from numtensor.tensor.placement import follows_inputs
from numtensor.tensor.tensor import Tensor

__all__ = [
    "central_crop",
    "convert_image_dtype",
    "crop_to_bounding_box",
    "flip_left_right",
    "flip_up_down",
    "grayscale_to_rgb",
    "pad_to_bounding_box",
    "per_image_standardization",
    "random_crop",
    "random_flip_left_right",
    "random_flip_up_down",
    "resize_with_crop_or_pad",
    "rgb_to_grayscale",
    "rot90",
]

_LUMINANCE = np.array([0.2989, 0.5870, 0.1140], np.float32)


def checked_images(images: Any) -> Tensor:
    x = operand(images)
    if x.ndim not in (3, 4):
        raise InvalidArgumentError(
            f"Expected an image of shape (height, width, channels) or a batch of them; got shape {x.shape}. "
            "Give a gray image its last axis with image[..., None]."
        )
    return x


def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Tensor:
    """Convert between floats from 0 to 1 and integers from 0 to their maximum. Values beyond always saturate."""
    x, dtype = operand(image), dtypes.as_dtype(dtype)
    if not (x.dtype.is_numeric and dtype.is_numeric):
        raise DTypeError(f"convert_image_dtype converts numbers; got {x.dtype.name} and {dtype.name}.")
    same_scale = x.dtype is dtype or (x.dtype.is_floating and dtype.is_floating)
    return ops.cast(x, dtype) if same_scale else _rescaled(x, dtype)


@fused
def _rescaled(x: Tensor, dtype: dtypes.DType) -> Tensor:
    if dtype.is_floating:
        wide = dtypes.float32 if dtype is dtypes.float16 else dtype
        return ops.cast(ops.cast(x, wide) * (1 / x.dtype.max), dtype)
    if x.dtype.is_floating:
        return ops.saturate_cast(ops.cast(x, np.promote_types(x.dtype.dtype, np.float32)) * (dtype.max + 0.5), dtype)
    own, wanted = x.dtype.max + 1, dtype.max + 1
    return (
        ops.saturate_cast(x // (own // wanted), dtype)
        if own > wanted
        else ops.saturate_cast(x, dtype) * (wanted // own)
    )


def flip_left_right(image: Any) -> Tensor:
    """The mirror image."""
    return checked_images(image)[..., ::-1, :]


def flip_up_down(image: Any) -> Tensor:
    """The image upside down, and not turned."""
    return checked_images(image)[..., ::-1, :, :]


@follows_inputs
def _flipped_by_chance(x: Tensor, flipped: Tensor, seed: Any) -> Tensor:
    return ops.where(ops.random.uniform((*sizes(x)[:-3], 1, 1, 1), seed=seed) < 0.5, flipped, x)


def random_flip_left_right(image: Any, seed: Any = None) -> Tensor:
    """`flip_left_right` of each image, with a chance of one half."""
    return _flipped_by_chance(x := checked_images(image), flip_left_right(x), seed)


def random_flip_up_down(image: Any, seed: Any = None) -> Tensor:
    """`flip_up_down` of each image, with a chance of one half."""
    return _flipped_by_chance(x := checked_images(image), flip_up_down(x), seed)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """The image after `k` quarter turns against the clock."""
    x = checked_images(image)
    if k % 4 >= 2:
        x = x[..., ::-1, ::-1, :]
    return ops.transpose(flip_left_right(x), [*range(x.ndim - 3), -2, -3, -1]) if k % 2 == 1 else x


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The part of that size whose top left corner is at the offsets."""
    batch = (x := checked_images(image)).ndim - 3
    return ops.slice(
        x, [*[0] * batch, offset_height, offset_width, 0], [*[-1] * batch, target_height, target_width, -1]
    )


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The image at the offsets, on a black one of that size."""
    x, target = checked_images(image), sizes_argument("the target", [target_height, target_width])
    offsets = sizes_argument("the offsets", [offset_height, offset_width])
    widths = [[start, new - start - own] for start, new, own in zip(offsets, target, sizes(x)[-3:-1], strict=True)]
    padded = ops.pad(x, [*[[0, 0]] * (x.ndim - 3), *widths, [0, 0]])
    return ops.ensure_shape(padded, (*x.shape[:-3], *known(target), x.shape[-1]))


def _not_below_zero(size: Any) -> Any:
    return max(size, 0) if isinstance(size, int) else ops.maximum(size, 0)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """The middle of the image, with black around it where it is smaller."""
    x, target = checked_images(image), sizes_argument("the target", [target_height, target_width], least=1)
    spare = [own - new for own, new in zip(sizes(x)[-3:-1], target, strict=True)]
    top, left = (_not_below_zero(extra) // 2 for extra in spare)
    middle = x[..., top : top + target[0], left : left + target[1], :]
    return pad_to_bounding_box(middle, _not_below_zero(-spare[0]) // 2, _not_below_zero(-spare[1]) // 2, *target)


def central_crop(image: Any, central_fraction: float) -> Tensor:
    """The middle part, with about that fraction of the height and of the width."""
    x, fraction = checked_images(image), float(central_fraction)
    if not 0 < fraction <= 1:
        raise InvalidArgumentError(f"central_fraction must be above 0 and at most 1; got {central_fraction}.")
    height, width = sizes(x)[-3:-1]
    top, left = (
        size_argument("The margin", ops.cast(((own := ops.cast(size, "float64")) - own * fraction) / 2, "int64"))
        for size in (height, width)
    )
    return x[..., top : height - top, left : width - left, :]


def random_crop(value: Any, size: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """A block of `size`, which names every axis, from a random place."""
    x, wanted = operand(value), sizes_argument("size", size)
    if len(wanted) != x.ndim or any(
        None not in pair and pair[0] > pair[1] for pair in zip(known(wanted), x.shape, strict=True)
    ):
        raise InvalidArgumentError(f"A block of size {size} does not fit in the shape {x.shape}.")
    room = ops.stack([ops.cast(own - new + 1, "int64") for own, new in zip(sizes(x), wanted, strict=True)])
    return ops.slice(x, ops.unstack(ops.random.uniform([x.ndim], 0, room, "int64", seed)), wanted)


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """The luminance, as one channel of the same dtype."""
    x = operand(images)
    return _luminance(ops.ensure_shape(x, [*[None] * (x.ndim - 1), 3]))


@fused
def _luminance(x: Tensor) -> Tensor:
    red, green, blue = (convert_image_dtype(x[..., n : n + 1], dtypes.float32) * _LUMINANCE[n] for n in range(3))
    return convert_image_dtype(red + green + blue, x.dtype)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The one channel three times."""
    x = operand(images)
    return ops.concat([ops.ensure_shape(x, [*[None] * (x.ndim - 1), 1])] * 3, -1)


def per_image_standardization(image: Any) -> Tensor:
    """Each image as float32 with mean 0 and, unless it is nearly uniform, deviation 1."""
    return _standardized(checked_images(image))


@fused
def _standardized(x: Tensor) -> Tensor:
    """Each use has a cast of its own, which is quicker to repeat in a fused pass than to store."""
    axes, least = [-3, -2, -1], ops.rsqrt(ops.cast(math.prod(sizes(x)[-3:]), dtypes.float32))
    mean = ops.reduce_mean(ops.cast(x, dtypes.float32), axes, True)
    deviation = ops.sqrt(ops.reduce_mean(ops.square(ops.cast(x, dtypes.float32) - mean), axes, True))
    return (ops.cast(x, dtypes.float32) - mean) / ops.maximum(deviation, least)
