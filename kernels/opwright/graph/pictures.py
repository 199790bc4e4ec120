"""From a picture file to a model's input."""

from typing import TYPE_CHECKING

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.layouts import Layout
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.core.tensor import TensorInfo
from opwright.files.archive import Bytes
from opwright.files.pictures import MODES, read_picture
from opwright.graph.form import GraphInput
from opwright.graph.options import ChannelOrder, ModelOptions, Resample
from opwright.numerics.rounding import round_to_float

if TYPE_CHECKING:
    from PIL.Image import Image


def _taps(size: int, resized: int, kept: range) -> tuple[Array, Array, Array]:
    position = np.clip((np.array(kept) + 0.5) * (size / resized) - 0.5, 0, size - 1)
    low = position.astype(np.intp)
    return low, np.minimum(low + 1, size - 1), position - low


def _resized(image: "Image", size: tuple[int, int], rows: range, columns: range, resample: Resample) -> Array:
    """[H, W, C] pixels: these rows and columns of the picture at `size`. The rest is never made."""
    from PIL.Image import Resampling

    if resample is not Resample.BILINEAR:
        method = Resampling.BILINEAR if resample is Resample.ANTIALIASED else Resampling[resample.name]
        tall, wide = image.height / size[0], image.width / size[1]
        right, bottom = min(columns.stop * wide, image.width), min(rows.stop * tall, image.height)
        part = image.resize((len(columns), len(rows)), method, (columns.start * wide, rows.start * tall, right, bottom))
        return np.atleast_3d(np.asarray(part)).astype(np.float64)
    pixels = np.atleast_3d(np.asarray(image))
    top, bottom_rows, down = _taps(image.height, size[0], rows)
    left, right_columns, across = _taps(image.width, size[1], columns)

    def along(row: Array) -> Array:
        first = pixels[row[:, None], left].astype(np.float64)
        return np.asarray(first + (pixels[row[:, None], right_columns] - first) * across[:, None])

    upper = along(top)
    return np.asarray(upper + (along(bottom_rows) - upper) * down[:, None, None])


def picture_info(name: str, info: TensorInfo, options: ModelOptions) -> TensorInfo:
    """The input with its layout filled in, if a picture can be made into it."""
    layouts = [info.layout or options.layout] if info.layout or options.layout else [Layout.NCHW, Layout.NHWC]
    tagged = [info.replace(layout=layout) for layout in layouts if layout in (Layout.NCHW, Layout.NHWC)]
    fitting = [it for it in tagged if it.rank in (3, 4) and it.extent("C") in MODES]
    if not fitting or not (info.dtype.is_float or info.dtype in EIGHT_BIT):
        message = f"{quote(name)} is {info.dtype} {list(info.shape)}, which is no picture of 1, 3 or 4 channels"
        raise refusal("picture_input", f"inputs.{name}", message)
    fitting = [it for it in fitting if it.extent("C") != 4] or fitting
    if len(fitting) > 1:
        message = f"{quote(name)} is {list(info.shape)}, which may be NCHW or NHWC; give the model a layout"
        raise refusal("picture_layout", f"inputs.{name}", message)
    return fitting[0]


def check_preprocessing(declared: GraphInput, info: TensorInfo, options: ModelOptions) -> None:
    channels = info.extent("C")
    for option, numbers in (("mean", options.mean), ("std", options.std)):
        if numbers and len(numbers) not in (1, channels):
            message = f"{option} has {len(numbers)} numbers, but the input has {channels} channels"
            raise refusal("channel_numbers", option, message, channels, len(numbers))
    for letter, size in zip("HW", (options.resize or ()) * 2):
        if size < info.extent(letter) and info.axes[letter] not in declared.free:
            message = f"resize {size} is less than the input's {info.extent('H')} x {info.extent('W')}"
            raise refusal("resize_size", "resize", message, f"at least {info.extent(letter)}", size)


def preprocess(data: Bytes, name: str, declared: GraphInput, info: TensorInfo, options: ModelOptions) -> Array:
    """One batch item of the input `info`, which `picture_info` gave."""
    field = f"inputs.{name}"
    if info.dtype.is_float and not (options.mean or options.std):
        message = f"{quote(name)} is {info.dtype}, so the model needs a mean and std to take pictures: 127.5 for both"
        raise refusal("preprocessing_needed", field, f"{message} gives -1 to 1, and 0 and 255 give 0 to 1")
    image = read_picture(data, info.extent("C"), field)
    own = (image.height, image.width)
    stated = (options.resize * 2)[:2] if options.resize else None
    height, width = (
        (stated or own)[index] if info.axes[letter] in declared.free else info.extent(letter)
        for index, letter in enumerate("HW")
    )
    size = (stated[0], stated[1]) if stated else (height, width)
    if options.keep_aspect:
        factor = max(size[0] / own[0], size[1] / own[1])
        size = (max(size[0], int(own[0] * factor)), max(size[1], int(own[1] * factor)))
    top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
    pixels = _resized(image, size, range(top, top + height), range(left, left + width), options.resample)
    if options.channel_order is ChannelOrder.BGR and pixels.shape[2] > 1:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    values = _normalised(pixels, info, options)
    values = values if info.layout is Layout.NHWC else values.transpose(2, 0, 1)
    return np.ascontiguousarray(values[None] if info.rank == 4 else values)


def _normalised(pixels: Array, info: TensorInfo, options: ModelOptions) -> Array:
    if not (options.mean or options.std):
        return (np.floor(pixels) - (128 if info.dtype is DType.INT8 else 0)).astype(info.dtype.numpy)
    mean, std = np.array(options.mean or 0.0), np.array(options.std or 1.0)
    unit = 255 if std.max() < 1 and mean.max() <= 1 else 1
    real = (pixels / unit - mean) / std
    if info.dtype.is_float:
        return round_to_float(real, info.dtype)
    return np.asarray(np.clip(np.rint(real / info.scale) + info.zero_point, *info.dtype.limits), info.dtype.numpy)
