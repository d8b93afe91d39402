"""Resizing by each method, and the other image ops."""

import numpy as np

METHODS = "bilinear nearest bicubic area gaussian lanczos3 lanczos5 mitchellcubic".split()
IMAGE = np.random.RandomState(0).randint(0, 256, (7, 5, 3)).astype(np.uint8)


def _resized(tf, size, antialias):
    scaled = tf.constant(IMAGE[..., :1] / np.float32(255) + 1)
    return {method: tf.image.resize(scaled, size, method, antialias=antialias) for method in METHODS}


def resize_smaller(tf):
    return _resized(tf, [3, 2], False)


def resize_smaller_with_antialias(tf):
    return _resized(tf, [3, 2], True)


def resize_wider_and_lower(tf):
    return _resized(tf, [4, 8], False)


def resize_keeps_the_aspect_ratio(tf):
    return tf.image.resize(IMAGE, [4, 4], preserve_aspect_ratio=True)


def crops_pads_and_turns(tf):
    return (
        tf.image.central_crop(IMAGE, 0.5),
        tf.image.resize_with_crop_or_pad(IMAGE, 2, 8),
        tf.image.pad_to_bounding_box(IMAGE[:2, :2], 1, 0, 3, 3),
        tf.image.rot90(IMAGE[:2], 3),
    )


def grayscale_and_standardisation(tf):
    return tf.image.rgb_to_grayscale(IMAGE), tf.image.per_image_standardization(IMAGE[:2])
