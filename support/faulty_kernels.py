"""Small NumPy kernels with faults that can be switched on. They share no code with Opwright.

Each family draws a call with its inputs, and gives a function from a set of faults to that kernel's output.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Random = np.random.Generator
Array = Any


class Drawn(NamedTuple):
    operator: str
    call: dict[str, Any]
    inputs: dict[str, Array]
    kernel: Callable[[set[str]], Array]
    faults: dict[str, str]
    """The kind of cause that each one is."""


_BUFFER_FAULTS = {
    "input read as NCHW": "layout",
    "input channels reversed": "channel_order",
    "output in NCHW": "layout",
    "output in Fortran order": "layout",
    "output rows padded": "layout",
}
_WINDOW_FAULTS = {
    "strides swapped": "parameter",
    "padding on the other side": "parameter",
    "one more on top": "parameter",
}
_SWAPPED = {"output bytes swapped": "byte_order"}


def _image(shape: tuple[int, ...], dtype: str, **more: Any) -> dict[str, Any]:
    return {"shape": list(shape), "dtype": dtype, "layout": "NHWC", **more}


def _scaled(scale: Any, zero_point: int = 0, **more: Any) -> dict[str, Any]:
    return {"quantization": {"scale": np.ravel(scale).tolist(), "zero_point": [zero_point], **more}}


def _loaded(x: Array, faults: set[str]) -> Array:
    if "input read as NCHW" in faults:
        n, h, w, c = x.shape
        x = x.reshape(n, c, h, w).transpose(0, 2, 3, 1)
    if "int8 read as uint8" in faults:
        x = x.view(np.uint8)
    return x[..., ::-1] if "input channels reversed" in faults else x


def _stored(y: Array, faults: set[str]) -> Array:
    if "output in NCHW" in faults:
        y = y.transpose(0, 3, 1, 2)
    if "output in Fortran order" in faults:
        y = y.ravel("F").reshape(y.shape)
    if "output rows padded" in faults:
        y = np.pad(y, [(0, 0)] * (y.ndim - 1) + [(0, 3)]).ravel()
    return y.byteswap() if "output bytes swapped" in faults else np.ascontiguousarray(y)


def _geometry(random: Random, window: list[int]) -> dict[str, Any]:
    padding = [[int(random.integers(size)) for _ in range(2)] for size in window]
    return {"strides": random.integers(1, 4, 2).tolist(), "padding": padding}


def _taps(x: Array, window: list[int], params: dict[str, Any], faults: set[str], fill: float) -> list[Array]:
    """For each tap in row order, what every window reads there."""
    strides = params["strides"][::-1] if "strides swapped" in faults else params["strides"]
    pads = [pair[::-1] if "padding on the other side" in faults else pair[:] for pair in params["padding"]]
    pads[0][0] += "one more on top" in faults
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, window, (1, 2))[:, :: strides[0], :: strides[1]]
    return [views[..., row, column] for row in range(window[0]) for column in range(window[1])]


def _shape(random: Random) -> tuple[int, ...]:
    return (int(random.integers(1, 3)), *random.integers(7, 13, 2).tolist(), int(random.integers(3, 10)))


def pooling(random: Random) -> Drawn:
    dtype, kind = str(random.choice(["float32", "float16"])), str(random.choice(["avg", "avg", "max"]))
    x, window = random.standard_normal(_shape(random)).astype(dtype), random.integers(2, 5, 2).tolist()
    params = {"kind": kind, "window": window, "exclude_padding": True, **_geometry(random, window)}

    def kernel(faults: set[str]) -> Array:
        source = _loaded(x, faults).astype(np.float32)
        if kind == "max":
            fill = 0 if "padding wins" in faults else -np.inf
            return _stored(np.max(_taps(source, window, params, faults, fill), 0).astype(dtype), faults)
        total = np.zeros((), np.float16 if "float16 sum" in faults else np.float32)
        for tap in _taps(source, window, params, faults, 0):
            total = total + tap.astype(total.dtype)
        count = sum(_taps(np.ones_like(source), window, params, faults, "padding counted" in faults))
        return _stored((total.astype(np.float32) / np.maximum(count, 1)).astype(dtype), faults)

    own = (
        {"padding wins": "parameter"}
        if kind == "max"
        else {"padding counted": "parameter", "float16 sum": "accumulator"}
    )
    call = {"params": params, "inputs": {"input": _image(x.shape, dtype)}}
    return Drawn("pool2d", call, {"input": x}, kernel, own | _WINDOW_FAULTS | _BUFFER_FAULTS | _SWAPPED)


def _filters(weights: Array, faults: set[str]) -> Array:
    """[O, taps, I]"""
    o, h, w, i = weights.shape
    if "weights read as OIHW" in faults:
        weights = weights.reshape(o, i, h, w).transpose(0, 2, 3, 1)
    return (weights[:, ::-1, ::-1] if "kernel flipped" in faults else weights).reshape(o, h * w, i)


_FILTER_FAULTS = {"weights read as OIHW": "weights", "kernel flipped": "weights"}
_STAGE_FAULTS = {"no bias": "bias", "no activation": "activation"}


def _float_product(taps: list[Array], filters: Array, bias: Array, faults: set[str]) -> Array:
    total = np.zeros((), np.float16 if "float16 sum" in faults else np.float32)
    for index, tap in enumerate(taps):
        for channel in range(tap.shape[-1]):
            product = tap[..., channel, None].astype(np.float32) * filters[:, index, channel].astype(np.float32)
            total = total + product.astype(total.dtype)
    total = total.astype(np.float32) + (0 if "no bias" in faults else bias.astype(np.float32))
    return (total if "no activation" in faults else np.maximum(total, 0)).astype(bias.dtype)


def convolution(random: Random) -> Drawn:
    dtype, window = str(random.choice(["float32", "float16"])), random.integers(2, 4, 2).tolist()
    x = random.standard_normal(_shape(random)).astype(dtype)
    weights = random.standard_normal((int(random.integers(2, 9)), *window, x.shape[-1])).astype(dtype)
    bias, params = random.standard_normal(len(weights)).astype(dtype), _geometry(random, window)

    def kernel(faults: set[str]) -> Array:
        taps = _taps(_loaded(x, faults), window, params, faults, 0)
        return _stored(_float_product(taps, _filters(weights, faults), bias, faults), faults)

    call = {"params": params | {"activation": "relu"}, "inputs": {"input": _image(x.shape, dtype)}}
    faults = (
        {"float16 sum": "accumulator"} | _FILTER_FAULTS | _STAGE_FAULTS | _WINDOW_FAULTS | _BUFFER_FAULTS | _SWAPPED
    )
    return Drawn("conv2d", call, {"input": x, "weights": weights, "bias": bias}, kernel, faults)


def _narrowed(whole: Array, faults: set[str]) -> Array:
    return (whole if "wraps" in faults else np.clip(whole, -128, 127)).astype(np.int64).astype(np.int8)


def quantized_convolution(random: Random) -> Drawn:
    x, window = random.integers(-128, 128, _shape(random), np.int8), random.integers(2, 4, 2).tolist()
    weights = random.integers(-127, 128, (int(random.integers(2, 9)), *window, x.shape[-1]), np.int8)
    bias, params = random.integers(-9000, 9000, len(weights), np.int32), _geometry(random, window)
    scales = random.uniform(0.002, 0.004, len(weights)).astype(np.float32)
    zero_in, zero_out = random.integers(-20, 20, 2).tolist()

    def kernel(faults: set[str]) -> Array:
        point = 0 if "input zero point ignored" in faults else zero_in
        taps = _taps(_loaded(x, faults).astype(np.int64) - point, window, params, faults, 0)
        filters = _filters(weights, faults).astype(np.int64)
        total = sum(tap @ filters[:, index].T for index, tap in enumerate(taps)) + (0 if "no bias" in faults else bias)
        factor = scales[:1] if "one scale" in faults else scales
        fraction, exponent = np.frexp(factor.astype(np.float64))
        product, right = total * np.round(fraction * 2**31).astype(np.int64), -exponent.astype(np.int64)
        if "truncates" in faults:
            steps = product >> (31 + right)
        else:
            high = (product + 2**30) >> 31
            steps = np.sign(high) * ((np.abs(high) + (1 << (right - 1))) >> right)
        return _stored(_narrowed(steps + zero_out + 5 * ("output zero point off" in faults), faults), faults)

    inputs = {"input": _image(x.shape, "int8", **_scaled(0.5, zero_in)), "weights": _scaled(scales, axis=0)}
    call = {"params": params, "inputs": inputs, "outputs": {"output": _scaled(0.5, zero_out)}}
    own = dict.fromkeys(("input zero point ignored", "one scale", "output zero point off"), "quantization")
    own |= {"truncates": "rounding", "wraps": "overflow", "no bias": "bias", "int8 read as uint8": "dtype"}
    faults = own | _FILTER_FAULTS | _WINDOW_FAULTS | _BUFFER_FAULTS
    return Drawn("conv2d", call, {"input": x, "weights": weights, "bias": bias}, kernel, faults)


def fully_connected(random: Random) -> Drawn:
    rows, depth, columns = random.integers((2, 16, 4), (6, 100, 20)).tolist()
    x, weights, bias = (
        random.standard_normal(it).astype(np.float32) for it in ((rows, depth), (columns, depth), columns)
    )

    def kernel(faults: set[str]) -> Array:
        matrix = weights.reshape(depth, columns).T if "weights read as [K, O]" in faults else weights
        return _stored(_float_product([x], matrix[:, None], bias, faults), faults)

    faults = {"weights read as [K, O]": "weights", "float16 sum": "accumulator", "output in Fortran order": "layout"}
    inputs = {"input": x, "weights": weights, "bias": bias}
    return Drawn(
        "fully_connected", {"params": {"activation": "relu"}}, inputs, kernel, faults | _STAGE_FAULTS | _SWAPPED
    )


def blocks(random: Random) -> Drawn:
    n, h, w, c = _shape(random)
    if random.random() < 0.5:
        x = random.standard_normal((n, h, w, 4 * c)).astype(np.float32)

        def to_space(faults: set[str]) -> Array:
            source, y = _loaded(x, faults), np.empty((n, 2 * h, 2 * w, c), np.float32)
            for cell in range(4):
                y[:, cell // 2 :: 2, cell % 2 :: 2] = (
                    source[..., cell::4] if "CRD" in faults else source[..., cell * c :][..., :c]
                )
            return _stored(y, faults)

        call = {"params": {"block_size": 2}, "inputs": {"input": _image(x.shape, "float32")}}
        return Drawn("depth_to_space", call, {"input": x}, to_space, {"CRD": "parameter"} | _BUFFER_FAULTS | _SWAPPED)
    x, crops = random.standard_normal((6 * n, h, w, c)).astype(np.float32), random.integers(0, 3, (2, 2)).tolist()

    def from_batch(faults: set[str]) -> Array:
        rows, columns = (3, 2) if "block swapped" in faults else (2, 3)
        source, y = _loaded(x, faults), np.empty((n, rows * h, columns * w, c), np.float32)
        for cell in range(6):
            y[:, cell // columns :: rows, cell % columns :: columns] = source[cell * n : (cell + 1) * n]
        (top, bottom), (left, right) = (pair[::-1] if "crops on the other side" in faults else pair for pair in crops)
        return _stored(y[:, top : rows * h - bottom, left : columns * w - right], faults)

    call = {"params": {"block_shape": [2, 3], "crops": crops}, "inputs": {"input": _image(x.shape, "float32")}}
    own = {"block swapped": "parameter", "crops on the other side": "parameter"}
    return Drawn("batch_to_space", call, {"input": x}, from_batch, own | _BUFFER_FAULTS | _SWAPPED)


def resize(random: Random) -> Drawn:
    x, sizes = random.standard_normal(_shape(random)).astype(np.float32), random.integers(4, 24, 2).tolist()

    def kernel(faults: set[str]) -> Array:
        y = _loaded(x, faults)
        for axis, new in zip((1, 2), sizes[::-1] if "sizes swapped" in faults else sizes):
            old, cells = y.shape[axis], np.arange(new, dtype=np.float32)
            at = (
                cells * np.float32(old / new) if "asymmetric" in faults else (cells + 0.5) * np.float32(old / new) - 0.5
            )
            at = np.clip(cells * np.float32((old - 1) / (new - 1)) if "align corners" in faults else at, 0, old - 1)
            low, share = at.astype(int), (at % 1).reshape(-1, *[1] * (3 - axis))
            y = y.take(low, axis) * (1 - share) + y.take(np.minimum(low + 1, old - 1), axis) * share
        return _stored(y, faults)

    call = {"params": {"mode": "linear", "sizes": sizes}, "inputs": {"input": _image(x.shape, "float32")}}
    own = dict.fromkeys(("asymmetric", "align corners", "sizes swapped"), "parameter")
    return Drawn("resize", call, {"input": x}, kernel, own | _BUFFER_FAULTS | _SWAPPED)


def softmax(random: Random) -> Drawn:
    x = (3 * random.standard_normal(_shape(random))).astype(np.float32)

    def kernel(faults: set[str]) -> Array:
        axis, scaled = (
            1 if "another axis" in faults else 3,
            _loaded(x, faults) * (1 if "beta ignored" in faults else 0.5),
        )
        terms = np.exp(scaled - scaled.max(axis, keepdims=True))
        total = np.zeros((), np.float16 if "float16 sum" in faults else np.float32)
        for term in np.moveaxis(terms, axis, 0):
            total = total + term.astype(total.dtype)
        return _stored(terms / np.expand_dims(total, axis), faults)

    call = {"params": {"beta": 0.5}, "inputs": {"input": _image(x.shape, "float32")}}
    own = {"another axis": "parameter", "beta ignored": "parameter", "float16 sum": "accumulator"}
    return Drawn("softmax", call, {"input": x}, kernel, own | _BUFFER_FAULTS | _SWAPPED)


def quantization(random: Random) -> Drawn:
    x, point = (random.integers(-700, 700, _shape(random)) / 8).astype(np.float32), int(random.integers(-30, 30))

    def kernel(faults: set[str]) -> Array:
        steps = _loaded(x, faults) / (1 if "scale ignored" in faults else 0.5)
        whole = np.trunc(steps + np.copysign(0.5, steps)) if "ties away" in faults else np.rint(steps)
        whole = np.trunc(steps) if "truncates" in faults else whole
        return _stored(_narrowed(whole + (0 if "zero point ignored" in faults else point), faults), faults)

    call = {
        "inputs": {"input": _image(x.shape, "float32")},
        "outputs": {"output": {"dtype": "int8", **_scaled(0.5, point)}},
    }
    own = {"ties away": "rounding", "truncates": "rounding", "wraps": "overflow"}
    own |= {"scale ignored": "quantization", "zero point ignored": "quantization"}
    return Drawn("quantize", call, {"input": x}, kernel, own | _BUFFER_FAULTS)


FAMILIES = (pooling, convolution, quantized_convolution, fully_connected, blocks, resize, softmax, quantization)
