"""Picture files, decoded by Pillow."""

import re
import struct
from typing import TYPE_CHECKING

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.tensor import TensorInfo
from opwright.files.archive import BufferFile, Bytes, byte_view

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 1 << 26
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
"""Pillow's mode for each number of channels."""

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "BMP": rb"BM",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PPM": rb"P[1-6]\s",
}
# Phones and browsers also save HEIC and AVIF. They are not read, but the refusal should speak of pictures.
_ANY_SIGNATURE = re.compile(b"|".join([*_SIGNATURES.values(), rb"....ftyp(hei|mif1|avi)"]), re.DOTALL)
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, OverflowError, struct.error)


def is_picture(data: Bytes) -> bool:
    return _ANY_SIGNATURE.match(bytes(byte_view(data)[:16])) is not None


def _too_large(field: str, what: str) -> OpwrightError:
    message = f"{what}, above the limit of {MOST_PIXELS}"
    return refusal("picture_size", field, message, f"at most {MOST_PIXELS}", code=Code.LIMIT_EXCEEDED)


def _with_eight_bits(image: "Image", field: str) -> "Image":
    """Pillow would clip wider grey values at 255 rather than scale them."""
    from PIL import Image

    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        message = f"{field} holds signed, 32-bit or float pixels, whose range is unknown; save them as an npy file"
        raise refusal("picture_format", field, message)
    return image.convert("RGBA") if image.mode == "P" else image


def read_picture(data: Bytes, channels: int, field: str) -> "Image":
    """The first frame, upright, with 8 bits to a channel. Alpha is dropped unless four channels are asked for."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(BufferFile(data), formats=[it.upper() for it in _SIGNATURES])  # type: ignore[arg-type]
        if image.width * image.height > MOST_PIXELS:
            raise _too_large(field, f"the picture has {image.width} x {image.height} pixels")
        ImageOps.exif_transpose(image, in_place=True)
        return _with_eight_bits(image, field).convert(MODES[channels])
    except Image.DecompressionBombError:
        raise _too_large(field, "the picture has too many pixels") from None
    except UnidentifiedImageError:
        message = f"{field} is not a whole picture in one of the formats {', '.join(_SIGNATURES)}"
        raise refusal("picture_format", field, message) from None
    except _DAMAGE as error:
        raise refusal("picture_format", field, f"the picture is damaged: {str(error)[:200]}") from None


def read_pixels(file: Array, channels: int, field: str) -> Array:
    """[H, W, C], from an array of a picture file's bytes."""
    return np.atleast_3d(np.asarray(read_picture(file.tobytes(), channels, field)))


def picture_tensor(file: Array, info: TensorInfo, field: str) -> Array:
    """For the encoding image: the pixels as they are, from 0 to 255."""
    pixels, wanted = read_pixels(file, info.extent("C"), field), [info.extent(letter) for letter in "HW"]
    if (size := list(pixels.shape[:2])) != wanted:
        message = f"{field} is stated with the height and width {wanted}, but the picture has {size}"
        raise refusal("shape_matches", f"{field}.shape", message, wanted, size)
    ordered = pixels if info.layout and info.layout.channels_last else pixels.transpose(2, 0, 1)
    return ordered.astype(info.dtype.numpy, order="C").reshape(info.shape)
