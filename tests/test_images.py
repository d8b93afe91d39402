"""Image files and folders, against Pillow. tests/conformance holds TensorFlow's values."""

import base64
import hashlib
import io
import sys

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import numtensor as nt
from numtensor import errors
from numtensor.codecs import images

NAMES = {"cats/a.jpg": "RGB", "cats/b.JPG": "L", "dogs/c.jpeg": "CMYK", "dogs/d.JPEG": "RGB"}


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for size, (name, mode) in enumerate(NAMES.items(), 20):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(random.integers(0, 256, (size, 30, 3), np.uint8)).convert(mode).save(tmp_path / name, "JPEG")
    (tmp_path / "cats" / "._a.jpg").write_bytes(b"not an image")
    (tmp_path / ".thumbnails").mkdir()
    return tmp_path


def load(path):
    pixels = nt.image.decode_jpeg(nt.io.read_file(path), channels=3, dct_method="INTEGER_ACCURATE")  # As in Pillow.
    image = nt.image.convert_image_dtype(pixels, nt.float32)
    return nt.image.resize(image, [8, 12], antialias=True), path


def test_a_folder_decoded_scaled_resized_cached_shuffled_and_batched(folder, threads):
    ds = nt.data.Dataset.list_files(folder / "*" / "*").map(load).cache().shuffle(4).batch(3)
    found = [pair for _ in range(2) for batch in ds.as_numpy_iterator() for pair in zip(*batch, strict=True)]
    assert len(found) == 8
    for pixels, path in found:
        expected = Image.open(io.BytesIO(nt.io.read_file(path).numpy())).convert("RGB").resize((12, 8), Image.BILINEAR)
        np.testing.assert_allclose(pixels, np.asarray(expected) / 255, atol=1.5 / 255)


def test_a_flow_takes_mixed_modes_and_suffixes_and_skips_hidden_files(folder):
    flow = nt.image.ImageDataGenerator(rescale=1 / 255).flow_from_directory(folder, (8, 12), shuffle=False)
    pixels, labels = next(flow)
    assert (flow.class_indices, labels.argmax(1).tolist()) == ({"cats": 0, "dogs": 1}, [0, 0, 1, 1])
    for found, name in zip(pixels, NAMES, strict=True):
        with Image.open(folder / name) as image:
            np.testing.assert_allclose(found * 255, image.convert("RGB").resize((12, 8), Image.NEAREST), atol=1e-3)


@pytest.mark.parametrize("kept", [0, 10, 700])
def test_a_broken_image_is_named(folder, kept):
    (folder / "dogs" / "broken.jpg").write_bytes((folder / "cats" / "a.jpg").read_bytes()[:kept])
    ds = nt.data.Dataset.list_files(folder / "*" / "*").map(load)
    with pytest.raises(errors.InvalidArgumentError, match=r"broken\.jpg"):
        list(ds)
    assert len(list(ds.ignore_errors())) == 4


def test_sixteen_bits_of_gray_reach_floats():
    Image.fromarray(np.array([[200, 65535]], np.uint16)).save(file := io.BytesIO(), "PNG")
    np.testing.assert_allclose(nt.image.decode_image(file.getvalue(), dtype=nt.float32)[0, :, 0], [200 / 65535, 1])


def test_too_many_pixels_are_refused(folder, monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 500)
    with pytest.raises(errors.InvalidArgumentError, match="30 x 20 pixels, more than the limit of 500"):
        nt.image.decode_image(nt.io.read_file(folder / "cats" / "a.jpg"))


JPEG = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAEBAQEBAQEBAQEBAQEBAQIBAQEBAQIBAQECAgICAgICAgIDAwQDAwMDAwICAwQDAwQEBAQEAgMFBQQE"
    "BQQEBAT/2wBDAQEBAQEBAQIBAQIEAwIDBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAT/wAARCAANABUD"
    "ASIAAhEBAxEB/8QAGQAAAgMBAAAAAAAAAAAAAAAAAAoDBwgJ/8QAJRAAAQMEAQMFAQAAAAAAAAAAAQIDBAUGBxEACBNBCRIUFTGB/8QAFwEAAwEA"
    "AAAAAAAAAAAAAAAABgcICf/EACYRAAAFAwMDBQAAAAAAAAAAAAECAwQFBgcRAAgSEyFBFSNCUWH/2gAMAwEAAhEDEQA/AOleCMds9MFSVck+cw+h"
    "KNlKHBsa5ivqmv8At67cwwsmtVeGldLlfJEIvpDzhSQdAb345ZmarvriqJOSqY8oJjKIBWdfh4qtmPMl+HqwoFt/dSxSJNdSy9E76u0tJWdgj88c"
    "QVlb0yG4Og5C3m5QnqlToJqOCvUvaT4kLkpOmHkPvUQbdL+Wb3hXHeQx6bVbUW0ancJMhVyoDpMvIqnUx3DPx03jaPrFM2VQoFvItOpykU9hMdLz"
    "UVxaF+wa2CB54chwRhLHFbxnbNTqdt0+VLlU1p111xhJUolAJJP94cyxm7wkjZh1Hoth4JqGKHfwBsBoXld8daQskvERSXFsicyaYDgRAhRwUM/g"
    "Br//2Q=="
)


@pytest.mark.parametrize(
    ("options", "shape", "recorded"),
    [
        ({}, (13, 21, 3), "9391531aba4b"),
        ({"dct_method": "INTEGER_ACCURATE"}, (13, 21, 3), "cfe54dcdd1b4"),
        ({"channels": 1}, (13, 21, 1), "2f943ab5ce95"),
        ({"ratio": 2}, (7, 11, 3), "1554d701a925"),
        ({"ratio": 8}, (2, 3, 3), "b176fe496553"),
    ],
)
def test_jpeg_pixels_are_those_recorded_from_tensorflow(options, shape, recorded):
    pixels = nt.io.decode_jpeg(JPEG, **options).numpy()
    assert (pixels.shape, hashlib.sha256(pixels.tobytes()).hexdigest()[:12]) == (shape, recorded)


def test_without_simplejpeg_the_accurate_dct_is_used(monkeypatch):
    accurate = nt.io.decode_jpeg(JPEG, dct_method="INTEGER_ACCURATE")
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    np.testing.assert_array_equal(nt.io.decode_jpeg(JPEG), accurate)


def test_an_unknown_dct_method_is_refused():
    with pytest.raises(errors.InvalidArgumentError, match="dct_method"):
        nt.io.decode_jpeg(JPEG, dct_method="FLOAT")


def png(pixels, mode, **options):
    Image.fromarray(np.uint8(pixels)).convert(mode).save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


@pytest.mark.parametrize(("mode", "marked", "channels"), [("RGB", (1, 2, 3), 3), ("L", 3, 1), ("P", 0, 4)])
def test_a_transparent_colour_adds_a_channel_only_to_a_palette(mode, marked, channels):
    assert nt.io.decode_png(png(np.zeros((2, 2, 3)), mode, transparency=marked)).shape == (2, 2, channels)


def test_gray_from_a_png_is_rounded_down():
    content = png([[[0, 255, 0, 9], [77, 77, 77, 255]]], "RGBA")
    assert nt.io.decode_png(content, 1).numpy().tolist() == [[[149], [77]]]
    assert nt.io.decode_png(content, 2).numpy().tolist() == [[[149, 9], [77, 255]]]


def test_options_for_encoding():
    pixels = np.random.default_rng(0).integers(0, 9, (32, 32, 3), np.uint8)
    assert len(nt.io.encode_png(pixels, 0).numpy()) > pixels.size > len(nt.io.encode_png(pixels, 9).numpy())
    options = {"progressive": True, "optimize_size": True, "chroma_downsampling": False}
    image = Image.open(io.BytesIO(nt.io.encode_jpeg(pixels, "rgb", **options).numpy()))
    assert (image.info["progressive"], image.layer[0][1:3]) == (1, (1, 1))
    with pytest.raises(errors.InvalidArgumentError):
        nt.io.encode_jpeg(pixels, "grayscale")


def test_gray_from_a_png_with_a_gamma_is_mixed_in_linear_light():
    (chunks := PngImagePlugin.PngInfo()).add(b"sRGB", b"\0")
    assert nt.io.decode_png(png([[[255, 0, 0], [9, 9, 9]]], "RGB", pnginfo=chunks), 1).numpy().tolist() == [
        [[147], [9]]
    ]
