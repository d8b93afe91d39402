"""Decoding and encoding images, by simplejpeg and Pillow. The content decides the format, not the function's name."""

import contextlib
import io
import os
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.extras import required
from numtensor.kernels import threads
from numtensor.kernels.memory import allocate
from numtensor.ops.arguments import operand
from numtensor.ops.images import convert_image_dtype
from numtensor.ops.shapes import ensure_shape
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.storage import Array, to_array
from numtensor.tensor.strings import BINARY, Strings, Words
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing import columns

__all__ = ["decode_bmp", "decode_image", "decode_jpeg", "decode_png", "encode_jpeg", "encode_png"]

MOST_PIXELS = 1 << 27
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM"]
_JPEG_START = b"\xff\xd8\xff"
_JPEG_MODES = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_JPEG_FORMATS = {"": None, "grayscale": 1, "rgb": 3}
_DCT_METHODS = ("", "INTEGER_FAST", "INTEGER_ACCURATE")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SRGB_GAMMA = 0.45455
_PNG_GRAY = np.array([9797, 19234, 3737], np.int32)  # In 32,768ths. libpng rounds down, and Pillow to the nearest.


def _pillow() -> Any:
    return required("PIL.Image", "Reading or writing an image", "images")


def _check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(f"it has {width:,} x {height:,} pixels, more than the limit of {MOST_PIXELS:,}")


def _plain_jpeg(content: bytes, channels: int, ratio: int, fast_dct: bool) -> Array:
    """Unlike Pillow, simplejpeg has TensorFlow's default DCT, and decodes straight into an array."""
    import simplejpeg

    height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
    _check_size(width, height)
    if colours in ("CMYK", "YCCK") or channels not in (0, *_JPEG_MODES):
        raise ValueError
    shape = -(-height // ratio), -(-width // ratio), channels or (1 if colours == "Gray" else 3)
    least = {"min_height": shape[0], "min_width": shape[1]} if ratio > 1 else {}
    out = allocate(shape, np.dtype(np.uint8))
    return simplejpeg.decode_jpeg(content, _JPEG_MODES[shape[2]], fastdct=fast_dct, buffer=out, **least)


def _gray_of_png(colours: Array, chunks: dict[Any, Any]) -> Array:
    """As libpng has it: in linear light, if the file tells its gamma."""
    gamma = _SRGB_GAMMA if "srgb" in chunks else chunks.get("gamma") or 1
    if abs(gamma - 1) <= 0.05:
        return (colours @ _PNG_GRAY >> 15).astype(np.uint8)
    linear, encoded = ((255 * np.linspace(0, 1, 256) ** power + 0.5).astype(np.uint8) for power in (1 / gamma, gamma))
    gray = encoded[(linear[colours] @ _PNG_GRAY + (1 << 14)) >> 15]
    return np.where((colours == colours[..., :1]).all(-1), colours[..., 0], gray)


def _pixels(
    content: bytes, channels: int, wide: bool, ratio: int, only_still: bool, fast_dct: bool, png_gray: bool
) -> Array:
    if content.startswith(_JPEG_START):
        with contextlib.suppress(ValueError, ImportError):  # Pillow reads odd and slightly damaged files too.
            pixels = _plain_jpeg(content, channels, ratio, fast_dct)
            return pixels * np.uint16(257) if wide else pixels
    image = _pillow().open(io.BytesIO(content), formats=_FORMATS)
    _check_size(image.width, image.height)
    if only_still and image.format == "GIF" and image.is_animated:
        raise ValueError("it is an animation; for its first frame, pass expand_animations=False")
    if ratio > 1:
        image.draft(None, (max(image.width // ratio, 1), max(image.height // ratio, 1)))
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip such values at 255.
        if not image.mode.startswith("I;16"):
            raise ValueError("its pixels are 32 bits wide")
        gray, count = np.asarray(image, np.uint16), channels or 1
        pixels = np.stack([gray] * (1 if count < 3 else 3) + [np.full_like(gray, 65535)] * (count in (2, 4)), -1)
        return pixels if wide else (pixels >> 8).astype(np.uint8)
    if wide and any(";16" in str(tile[3]) for tile in image.tile if image.format != "BMP"):
        raise ValueError("only 8 of the 16 bits of its colours can be read; decode it as uint8")
    has_alpha = image.has_transparency_data and image.mode not in ("1", "L", "RGB")  # There it is only a marked colour.
    is_gray, by_libpng = image.mode in ("1", "L", "LA"), png_gray and image.format == "PNG"
    mode = _MODES[count := channels or (1 if is_gray else 3) + has_alpha]
    image = image.convert("RGBA") if image.mode == "P" else image
    if by_libpng and count < 3 and not is_gray:
        pixels = np.asarray(image.convert("RGBA"))
        pixels = np.dstack([_gray_of_png(pixels[..., :3], image.info), pixels[..., 3 : 2 + count]])
    else:
        pixels = np.asarray(image if image.mode == mode else image.convert(mode)).reshape(image.height, image.width, -1)
    return pixels * np.uint16(257) if wide else pixels


def _decode_each(contents: Strings, **options: Any) -> list[Array]:
    origins, codes = contents.words.origins, contents.positions().reshape(-1).tolist()

    def decode(code: int) -> Array:
        try:
            return _pixels((contents.words.array[code].as_py() if code >= 0 else None) or b"", **options)
        except ImportError:
            raise
        except Exception as error:  # Pillow's decoders raise nearly every kind.
            name = "The image" if origins is None or code < 0 else f"The image {os.fsdecode(origins[code] or b'')!r}"
            cause = f"it is none of {', '.join(_FORMATS)}" if "identify" in str(error) else str(error)
            raise InvalidArgumentError(
                f"{name} cannot be decoded: {cause}. Remove it, or use ignore_errors()."
            ) from None

    return threads.parallel_map(decode, codes)


def _infer(contents: Any, channels: int, wide: bool, **_: Any) -> Abstract:
    if contents.shape:
        raise InvalidArgumentError(
            f"An image is decoded from one string; got shape {contents.shape}. Map before you batch."
        )
    return Abstract((None, None, channels or None), np.uint16 if wide else np.uint8)


def _decode(contents: Strings, **options: Any) -> Array:
    _infer(contents, **options)
    return _decode_each(contents, **options)[0]


def _decode_block(contents: Strings, **options: Any) -> Any:
    images = _decode_each(contents, **options)
    small = images[0].nbytes < threads.LARGE_ELEMENT_BYTES or len(images) == 1
    return columns.packed(images) if small else columns.Listed(images)  # Packing would only copy large ones.


_DECODE = Op("decode_image", _decode, _infer, _decode_block, devices=Devices.CPU)


def decoded(
    contents: Any,
    channels: Any,
    dtype: Any,
    ratio: int = 1,
    only_still: bool = False,
    fast_dct: bool = True,
    png_gray: bool = True,
) -> Tensor:
    wanted, count = dtypes.as_dtype(dtype), whole_number("channels", channels or 0, 0, 4)
    options = {"channels": count, "wide": wanted is not dtypes.uint8, "ratio": ratio, "only_still": only_still}
    options |= {"fast_dct": fast_dct, "png_gray": png_gray}
    _pillow()
    return convert_image_dtype(apply(_DECODE, operand(contents, dtypes.string), **options), wanted)


def decode_image(
    contents: Any,
    channels: Any = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """A JPEG, PNG, BMP, GIF, WebP, TIFF or PPM image, of shape (height, width, channels). Floats go from 0 to 1.

    `channels` is 1 for gray, 3 for RGB, 4 for RGBA, or None for the image's own. An animation is refused, unless
    `expand_animations=False` asks for its first frame.
    """
    return decoded(contents, channels, dtype, only_still=bool(expand_animations))


def decode_jpeg(
    contents: Any, channels: int = 0, ratio: int = 1, *, dct_method: str = "", name: str | None = None
) -> Tensor:
    """`decode_image`, as uint8. A `ratio` of 2, 4 or 8 shrinks a JPEG as it is decoded."""
    if ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"ratio must be 1, 2, 4 or 8; got {ratio!r}.")
    if dct_method not in _DCT_METHODS:
        raise InvalidArgumentError(f"dct_method must be one of {_DCT_METHODS}; got {dct_method!r}.")
    return decoded(contents, channels, dtypes.uint8, ratio, fast_dct=dct_method != "INTEGER_ACCURATE")


def decode_png(contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None) -> Tensor:
    """`decode_image`."""
    return decoded(contents, channels, dtype)


def decode_bmp(contents: Any, channels: int = 0, name: str | None = None) -> Tensor:
    """`decode_image`, as uint8."""
    return decoded(contents, channels, dtypes.uint8)


def _encode(image: Any, **options: Any) -> Strings:
    if (
        len(image.shape) != 3
        or image.dtype != np.uint8
        or image.shape[2] not in (_MODES if options["format"] == "PNG" else (1, 3))
    ):
        raise DTypeError(
            f"{options['format']} cannot hold {image.dtype} of shape {image.shape}. Give one image of shape "
            "(height, width, channels), as uint8 from convert_image_dtype."
        )
    pixels, file = to_array(image), io.BytesIO()
    _pillow().fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, **options)
    return Strings(Words(pa.array([file.getvalue()], BINARY)), None, ())


_ENCODE = Op("encode_image", _encode, lambda image, **_: Abstract((), object), devices=Devices.CPU)


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """The bytes of a PNG file, for uint8 of shape (height, width, channels). `compression` is zlib's level."""
    return apply(_ENCODE, operand(image), format="PNG", compress_level=whole_number("compression", compression, -1, 9))


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    *,
    name: str | None = None,
) -> Tensor:
    """The bytes of a JPEG file, for uint8 of shape (height, width, 1 or 3). A `format` is "grayscale" or "rgb"."""
    if format not in _JPEG_FORMATS:
        raise InvalidArgumentError(f"format must be one of {list(_JPEG_FORMATS)}; got {format!r}.")
    pixels = ensure_shape(image, [None, None, _JPEG_FORMATS[format]]) if format else operand(image)
    options = {
        "progressive": bool(progressive),
        "optimize": bool(optimize_size),
        "subsampling": -1 if chroma_downsampling else 0,
    }
    return apply(_ENCODE, pixels, format="JPEG", quality=whole_number("quality", quality, 0, 100), **options)
