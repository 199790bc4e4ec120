"""Kernels that share no code with Opwright, each with faults that can be switched on. With none, they are right.

A kernel takes a case's call as JSON, its input files as arrays, and the name of a fault.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Json = dict[str, Any]
Kernel = Callable[[Json, dict[str, Array], str | None], Array]


def dense(info: Json, buffer: Array, *, ignore_holes: bool = False) -> Array:
    if "strides_in_bytes" not in info:
        return buffer
    start = buffer[info["offset_in_bytes"] // buffer.itemsize :]
    if ignore_holes:
        return start[: np.prod(info["shape"])].reshape(info["shape"])
    return np.lib.stride_tricks.as_strided(start, info["shape"], info["strides_in_bytes"]).copy()


def _nhwc(call: Json, files: dict[str, Array], fault: str | None) -> Array:
    info = call["inputs"]["input"]
    x = dense(info, files["input"], ignore_holes=fault == "row stride ignored")
    x = x.transpose(0, 2, 3, 1) if info["layout"] == "NCHW" else x
    return np.broadcast_to(x[:1], x.shape) if fault == "every batch reads the first" else x


def _stored(call: Json, y: Array, fault: str | None) -> Array:
    info = call["outputs"]["output"]
    y = y.astype(info["dtype"])
    channels = y.shape[3]
    if fault == "channel tail after 16 dropped" and channels > 16:
        y[..., channels - channels % 16 :] = 0
    if fault == "channels beyond 64 dropped":
        y[..., 64:] = 0
    return y.transpose(0, 3, 1, 2) if info["layout"] == "NCHW" else y


def _quantization(info: Json) -> tuple[Array, int]:
    given = info.get("quantization", {"scale": [1], "zero_point": [0]})
    return np.float32(given["scale"]), given["zero_point"][0]


def _taps(call: Json, x: Array, window: list[int], outside: float, fault: str | None) -> Array:
    """[tap row, tap column, N, H, W, C], with `outside` wherever a window leaves the input."""
    params, output = call["params"], call["outputs"]["output"]
    rows, columns = (output["shape"][output["layout"].index(letter)] for letter in "HW")
    (down, across), (tall, wide) = params["strides"], params["dilations"]
    (top, bottom), (left, right) = params["padding"]
    if fault == "padding taken as symmetric":
        top, left = (top + bottom + 1) // 2, (left + right + 1) // 2
    if fault == "strides swapped":
        down, across = across, down
    if fault == "column dilation ignored":
        wide = 1
    ys = (np.arange(window[0])[:, None] * tall + np.arange(rows) * down - top)[:, None, :, None]
    xs = (np.arange(window[1])[:, None] * wide + np.arange(columns) * across - left)[None, :, None, :]
    inside = (ys >= 0) & (ys < x.shape[1]) & (xs >= 0) & (xs < x.shape[2])
    taps = x[:, ys.clip(0, x.shape[1] - 1), xs.clip(0, x.shape[2] - 1)]
    return np.moveaxis(np.where(inside[..., None], taps, outside), 0, 2)


def pool(call: Json, files: dict[str, Array], fault: str | None) -> Array:
    params, point = call["params"], _quantization(call["inputs"]["input"])[1]
    x = _nhwc(call, files, fault).astype(np.float64) - point
    window = params["window"][::-1] if fault == "window's height and width swapped" else params["window"]
    if params["kind"] == "max":
        taps = _taps(call, x, window, -np.inf, fault)
        y = np.fmax.reduce(taps, (0, 1)) if fault == "maximum drops NaN" else taps.max((0, 1))
        return _stored(call, (np.maximum(y, 0) if fault == "maximum starts from 0" else y) + point, fault)
    taps = _taps(call, x, window, 0, fault)
    terms = taps**2 if params["kind"] == "l2" else taps
    sums = terms.sum((0, 1))
    if fault == "float16 running sum" and call["inputs"]["input"]["dtype"] == "float16":
        sums = np.cumsum(terms.reshape(-1, *sums.shape).astype(np.float16), 0)[-1].astype(np.float64)
    counted, whole = np.ones((1, *x.shape[1:3], 1)), call
    if not params["exclude_padding"] or fault == "padding always counted":
        counted = np.pad(counted, [(0, 0), *params["padding"], (0, 0)], constant_values=1)
        whole = call | {"params": params | {"padding": [[0, 0], [0, 0]]}}
    overhang = fault == "last partial window divided in full" and not params["exclude_padding"]
    y = sums / _taps(whole, counted, window, float(overhang), fault).sum((0, 1))
    y = np.sqrt(y) if params["kind"] == "l2" else y
    if "int" in call["outputs"]["output"]["dtype"]:
        y = np.nan_to_num(np.floor(y + 0.5) if fault == "ties round up" else np.rint(y)) + point
    return _stored(call, y, fault)


def _requantize(sums: Array, params: Json, fault: str | None) -> Array:
    multiplier, shift = np.int64(params["multiplier"]), np.int64(params["shift"])
    if fault == "first channel's scale for all":
        multiplier, shift = multiplier[:1], shift[:1]
    if fault == "one rounding instead of two":
        return (sums * multiplier + (1 << (30 - shift))) >> (31 - shift)
    high, right = ((sums << shift.clip(0)) * multiplier + (1 << 30)) >> 31, (-shift).clip(0)
    return np.sign(high) * ((np.abs(high) + ((1 << right) >> 1)) >> right)


def convolve(call: Json, files: dict[str, Array], fault: str | None) -> Array:
    """conv2d and depthwise_conv2d."""
    params, inputs, output = call["params"], call["inputs"], call["outputs"]["output"]
    point, order = _quantization(inputs["input"])[1], params["weights_layout"]
    x, w = _nhwc(call, files, fault).astype(np.float64) - point, files["weights"].astype(np.float64)
    w = w - (0 if fault == "weights' zero point ignored" else _quantization(inputs["weights"])[1])
    w = np.einsum(f"{order}->OHWI", w) if "I" in order else np.einsum(f"{order}->OHW", w)[..., None]
    w = w[:, ::-1, ::-1] if fault == "kernel flipped" else w
    taps = _taps(call, x, list(w.shape[1:3]), -point if fault == "padded with a stored 0" else 0, fault)
    groups = 1 if fault == "groups all read the first" else params.get("groups", x.shape[3])
    taps = taps[..., : groups * w.shape[3]].reshape(*taps.shape[:5], groups, w.shape[3])
    if fault == "depth multiplier outermost":
        sums = np.einsum("yxnhwgi,ogyxi->nhwog", taps, w.reshape(-1, groups, *w.shape[1:]))
    else:
        sums = np.einsum("yxnhwgi,goyxi->nhwgo", taps, w.reshape(groups, -1, *w.shape[1:]))
    sums = sums.reshape(*sums.shape[:3], -1)
    bias = files.get("bias", np.zeros(1)).astype(np.float64)
    sums = sums + (np.resize(bias[:8], bias.size) if fault == "bias repeats after 8 channels" else bias)
    function = params["activation"]["function"]
    low, high = {"identity": (-np.inf, np.inf), "relu": (0, np.inf)}.get(function, (0, 6))
    high = np.inf if fault == "relu6 has no ceiling" else high
    if "float" in output["dtype"]:
        return _stored(call, sums.clip(low, high), fault)
    scale, point = _quantization(output)
    y = _requantize(sums.astype(np.int64), params, fault).clip(*np.floor(np.float32([low, high]) / scale + 0.5)) + point
    limits = np.iinfo(output["dtype"])
    return _stored(call, y.astype(np.int64) if fault == "wraps around" else y.clip(limits.min, limits.max), fault)


def batch_to_space(call: Json, files: dict[str, Array], fault: str | None) -> Array:
    x, block, crops = _nhwc(call, files, fault), call["params"]["block_shape"], call["params"]["crops"]
    tall, wide = block["height"], block["width"]
    batch = len(x) // (tall * wide)
    y = np.empty((batch, x.shape[1] * tall, x.shape[2] * wide, x.shape[3]), x.dtype)
    for n, row, column in np.ndindex(batch, tall, wide):
        cell = column * tall + row if fault == "block in column order" else row * wide + column
        cell = (row * tall + column) % (tall * wide) if fault == "block taken as square" else cell
        y[n, row::tall, column::wide] = x[n * tall * wide + cell if fault == "batch outermost" else cell * batch + n]
    (top, bottom), (left, right) = [pair[::-1] for pair in crops] if fault == "crops on the wrong side" else crops
    return _stored(call, y[:, top : y.shape[1] - bottom, left : y.shape[2] - right], fault)


KERNELS: dict[str, Kernel] = {
    "pool2d": pool,
    "conv2d": convolve,
    "depthwise_conv2d": convolve,
    "batch_to_space": batch_to_space,
}
FAULTS = {
    "pool2d": {
        "maximum starts from 0": 1,
        "maximum drops NaN": 2,
        "float16 running sum": 2,
        "padding always counted": 1,
        "last partial window divided in full": 1,
        "ties round up": 2,
        "window's height and width swapped": 1,
        "channel tail after 16 dropped": 17,
        "row stride ignored": 2,
        "every batch reads the first": 2,
    },
    "conv2d": {
        "kernel flipped": 3,
        "padding taken as symmetric": 2,
        "padded with a stored 0": 2,
        "one rounding instead of two": 2,
        "wraps around": 2,
        "groups all read the first": 4,
        "column dilation ignored": 3,
        "relu6 has no ceiling": 2,
    },
    "depthwise_conv2d": {
        "depth multiplier outermost": 6,
        "first channel's scale for all": 3,
        "weights' zero point ignored": 2,
        "bias repeats after 8 channels": 19,
        "strides swapped": 2,
        "channels beyond 64 dropped": 87,
    },
    "batch_to_space": {
        "block in column order": 4,
        "block taken as square": 2,
        "batch outermost": 4,
        "crops on the wrong side": 2,
        "row stride ignored": 2,
        "channel tail after 16 dropped": 17,
    },
}
"""Each with the fewest input values that can show it."""
