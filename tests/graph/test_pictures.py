"""Pictures in, labels out."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from opwright.files.npy import read_npy
from opwright.files.pictures import is_picture
from tests.graph.support import Net, refused
from tests.support import assert_refused

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = PIXELS[..., :1].repeat(3, 2)


def taking(shape=(1, 4, 6, 3), dtype="uint8", quantization=None, **options):
    net = Net(x={"shape": shape, "dtype": dtype, "quantization": quantization})
    net.unary("copy", "x")
    return net.load(**options)


def saved(image, kind="PNG", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(PIXELS), exif=exif)


@pytest.mark.parametrize(
    ("data", "wanted"),
    [
        (saved(PIXELS, "BMP"), PIXELS),
        (saved(np.dstack([PIXELS, PIXELS[..., 0]])), PIXELS),
        (saved(Image.fromarray(PIXELS).quantize(), transparency=bytes(range(24))), PIXELS),
        (saved(PIXELS[..., 0]), GREY),
        (saved(PIXELS[..., 0].astype(np.uint16) * 257), GREY),
        (turned(), PIXELS),
        (saved(PIXELS, "WEBP", lossless=True), PIXELS),
        (saved(PIXELS, "GIF", save_all=True, append_images=[Image.fromarray(GREY)]), PIXELS),
        (saved(PIXELS, "TIFF", compression="tiff_lzw"), PIXELS),
        (saved((PIXELS[..., 0].astype(np.uint16) * 256).astype(">u2"), "TIFF"), GREY),
        (saved(PIXELS, "PPM"), PIXELS),
        (saved(Image.new("CMYK", (6, 4), (0, 255, 255, 0)), "JPEG", quality=100), np.tile([255, 0, 0], (4, 6, 1))),
    ],
    ids=["bmp", "alpha", "palette", "grey", "16-bit", "exif", "webp", "gif", "tiff", "16-bit tiff", "ppm", "cmyk"],
)
def test_kinds_of_picture(data, wanted):
    assert is_picture(data)
    np.testing.assert_array_equal(taking().picture(data), wanted[None])


def test_a_picture_in_place_of_an_npy_file_is_called_a_picture():
    assert_refused(refused(read_npy, saved(PIXELS, "WEBP")), "picture_input", says="is a picture")


def test_mean_and_std_on_either_scale():
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    wanted = ((PIXELS / 255 - mean) / std).transpose(2, 0, 1)[None]
    for unit in (1, 255):
        model = taking((1, 3, 4, 6), "float32", mean=mean * unit, std=std * unit)
        np.testing.assert_allclose(model.picture(saved(PIXELS)), wanted, atol=1e-6)
    assert_refused(refused(taking(dtype="float32").picture, saved(PIXELS)), "preprocessing_needed")


def test_bgr_turns_the_colours_round_before_the_mean_is_taken_off():
    model = taking(dtype="float32", channel_order="bgr", mean=[104, 117, 123])
    np.testing.assert_array_equal(model.picture(saved(PIXELS))[0], PIXELS[..., ::-1] - np.float32([104, 117, 123]))
    rgba = np.dstack([PIXELS, PIXELS[..., 0] // 2])
    model = taking((1, 4, 6, 4), layout="NHWC", channel_order="BGR")
    np.testing.assert_array_equal(model.picture(saved(rgba))[0], rgba[..., [2, 1, 0, 3]])


def test_quantised_inputs():
    np.testing.assert_array_equal(taking(dtype="int8").picture(saved(PIXELS))[0], PIXELS.astype(int) - 128)
    model = taking(dtype="int8", quantization={"scale": 1 / 64, "zero_point": 10}, mean=128, std=64)
    np.testing.assert_array_equal(model.picture(saved(PIXELS))[0], np.minimum(PIXELS.astype(int) - 118, 127))


def test_resizing_and_cropping():
    halved = PIXELS.reshape(2, 2, 3, 2, 3).mean((1, 3)).astype(np.uint8)
    np.testing.assert_array_equal(taking((1, 2, 3, 3), layout="NHWC").picture(saved(PIXELS))[0], halved)
    for resample in ("bilinear", "antialiased", "bicubic", "nearest"):
        model = taking((1, 2, 2, 3), resize=4, keep_aspect=True, resample=resample)
        np.testing.assert_array_equal(model.picture(saved(PIXELS))[0], PIXELS[1:3, 2:4])
    assert_refused(refused(taking, resize=3), "resize_size")
    assert_refused(refused(taking((1, 3, 3, 3)).picture, saved(PIXELS)), "picture_layout")


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_huge_picture_is_refused_from_its_header(side):
    data = saved(PIXELS)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    huge = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    assert_refused(refused(taking().picture, huge), "picture_size", code="LIMIT_EXCEEDED")


@pytest.mark.parametrize(
    "data",
    [b"", saved(PIXELS)[:60], saved(np.float32(GREY[..., 0]), "TIFF"), b"\0\0\0\x18ftypheic"],
    ids=["empty", "cut", "floats", "heic"],
)
def test_what_is_no_picture_is_refused(data):
    assert_refused(refused(taking().picture, data), "picture_format")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1 cat\n2 dog\n3 owl", ("cat", "dog", "owl")),
        ("1 cat\n2 dog", ("", "cat", "dog")),
        ("1 star\n2 stars\n3 stars", ("1 star", "2 stars", "3 stars")),
        ("cat\n\ndog\n\nowl\n", ("cat", "dog", "owl")),
    ],
)
def test_the_number_of_classes_settles_how_labels_are_numbered(text, labels):
    assert taking((1, 3), labels=text).labels == labels


def test_top_gives_real_scores_for_each_item():
    model = taking((1, 3), "int8", {"scale": 0.5, "zero_point": -128}, labels=["a", "b", "c"])
    best = model.top(model.compute(np.int8([[-128, 0, 0], [127, -126, -127]])), 2)
    assert [[(it.label, it.score) for it in row] for row in best] == [[("b", 64), ("c", 64)], [("a", 127.5), ("b", 1)]]
    assert_refused(refused(taking().top, taking().compute(PIXELS)), "top_classes")
