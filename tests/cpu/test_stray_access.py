"""Every kernel over small geometries, under the harness that shows a stray read or write.

The suite runs a part of the sweep. With OPWRIGHT_TEST_FULL_SWEEP=1 it runs whole, in a few minutes.
"""

import itertools
import os
import random
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import opwright
from opwright.core.dtypes import DType
from opwright.runtime import chains, cpu_program
from tests.cpu.comparison import check
from tests.cpu.harness import run_guarded, run_model_guarded
from tests.graph.support import Net

FULL = bool(os.environ.get("OPWRIGHT_TEST_FULL_SWEEP"))
DTYPES = ("float32", "float32", "float16", "uint8", *(("int8", "bfloat16") if FULL else ()))
# Below, at and above the lanes of every target.
CHANNELS = (1, 2, 3, 7, 8, 9, 16, 17, 33)


class Axis(NamedTuple):
    size: int = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0


EVERY_AXIS = [Axis(*it) for it in itertools.product((1, 2, 3, 4, 6), (1, 2, 3, 5), (1, 2, 3), (1, 2), *[range(3)] * 2)]
SMALLEST_AXES = [Axis(*it) for it in itertools.product((1, 2), (1, 2, 3), (1, 2), (1,), (0, 1), (0, 1))]


class Picture(NamedTuple):
    axes: list[Axis]
    dtype: str = "float32"
    batch: int = 1
    channels: int = 16
    channels_last: bool = True

    def info(self):
        letters, sizes = "DHW"[-len(self.axes) :], [axis.size for axis in self.axes]
        layout = f"N{letters}C" if self.channels_last else f"NC{letters}"
        shape = [self.batch, *sizes, self.channels] if self.channels_last else [self.batch, self.channels, *sizes]
        return described(shape, self.dtype) | {"layout": layout}

    @property
    def window(self):
        return [axis.window for axis in self.axes]

    def geometry(self):
        return {
            "strides": [axis.stride for axis in self.axes],
            "dilations": [axis.dilation for axis in self.axes],
            "padding": [[axis.before, axis.after] for axis in self.axes],
        }


def described(shape, dtype):
    quantization = {"quantization": {"scale": 0.5, "zero_point": 2}} if "int" in dtype else {}
    return {"shape": list(shape), "dtype": dtype, **quantization}


def sample(rng, cases, count):
    cases = list(cases)
    return cases if FULL else rng.sample(cases, min(count, len(cases)))


def pictures(rng, rank):
    """Each geometry along each axis. The other axes are often one cell, since planners take short cuts for those."""
    for axis in SMALLEST_AXES:
        yield Picture([*[Axis()] * (rank - 1), axis])
    for position, axis in sample(rng, itertools.product(range(rank), EVERY_AXIS), 40):
        axes = [rng.choice([Axis(), axis, rng.choice(EVERY_AXIS)]) for _ in range(rank)]
        axes[position] = axis
        yield Picture(axes, rng.choice(DTYPES), rng.choice([1, 1, 2]), rng.choice(CHANNELS), rng.random() < 0.7)


def small_integers(info, seed=0):
    """Their sums of products are exact in float32, in any order."""
    low = 0 if info["dtype"].startswith("u") else -3
    return np.random.default_rng(seed).integers(low, 4, info["shape"]).astype(DType(info["dtype"]).numpy)


def check_all(cases, exact=False):
    """Each case is an operator, its parameters and its inputs' descriptions. Many must be valid."""
    verdicts = []
    for operator, params, inputs in cases:
        call = {"convention": "onnx", "params": params, "inputs": inputs}
        if "weights" in inputs and "quantization" in inputs["weights"]:
            call["outputs"] = {"output": {"quantization": {"scale": 2.0, "zero_point": 100}}}
        verdicts.append(opwright.validate(operator, call).ok)
        if verdicts[-1]:
            arrays = {port: small_integers(info, seed) for seed, (port, info) in enumerate(inputs.items())}
            check(operator, call, None, exact=exact, absolute=1e-6, **arrays)
    assert sum(verdicts) > len(verdicts) // 4


def convolution(rng, operator, picture):
    spatial, channels = "DHW"[-len(picture.axes) :], picture.channels
    if operator == "depthwise_conv2d":
        outputs = channels * rng.choice([1, 1, 2])
        params, shape = {"weights_layout": "HWO", "depth_multiplier": outputs // channels}, [*picture.window, outputs]
    else:
        groups = rng.choice([1, 2]) if channels in (2, 8) else 1
        outputs = groups * rng.choice(CHANNELS)
        params = {"weights_layout": f"O{spatial}I", "groups": groups}
        ends = (outputs // groups, channels) if "transpose" in operator else (outputs, channels // groups)
        shape = [ends[0], *picture.window, ends[1]]
    inputs = {"input": picture.info(), "weights": described(shape, picture.dtype)}
    if rng.random() < 0.5:
        inputs["bias"] = {"shape": [outputs], "dtype": "int32" if "int" in picture.dtype else picture.dtype}
    return operator, params | picture.geometry(), inputs


def test_one_row_that_is_padded_at_its_end_reads_zeros():
    call = {"convention": "onnx", "params": {"padding": "same_upper", "strides": [1, 2]}}
    result = run_guarded("conv2d", call, input=np.ones((1, 16, 1, 8), "f4"), weights=np.ones((16, 16, 1, 3), "f4"))
    assert result[0, :, 0].tolist() == [[48, 48, 48, 32]] * 16


@pytest.mark.parametrize("operator", ["conv2d", "conv3d", "depthwise_conv2d", "conv_transpose2d", "conv_transpose3d"])
def test_convolutions(operator):
    rng = random.Random(operator)
    check_all((convolution(rng, operator, it) for it in pictures(rng, int(operator[-2]))), exact=True)


@pytest.mark.parametrize("operator", ["pool2d", "pool3d"])
def test_pooling(operator):
    rng = random.Random(operator)

    def case(picture):
        kind = rng.choice(["max", "avg", "l2"] if FULL else ["max", "avg"])
        params = {"kind": kind, "window": picture.window, "rounding": rng.choice(["floor", "ceil"])}
        params |= {"exclude_padding": rng.random() < 0.5, "indices": kind == "max" and rng.random() < 0.2}
        return operator, params | picture.geometry(), {"input": picture.info()}

    check_all(map(case, pictures(rng, int(operator[-2]))))


def test_square_and_global_windows():
    """They have kernels of their own, which the sweep of single axes seldom meets."""
    rng = random.Random(0)

    def cases(window, size, stride, before, after):
        across = Axis(size, window, stride, 1, before, after)
        down = rng.choice(EVERY_AXIS)._replace(window=window, dilation=1)
        picture = Picture([down, across], rng.choice(DTYPES), rng.choice([1, 2]), rng.choice(CHANNELS[4:]))
        yield convolution(rng, "depthwise_conv2d", picture)
        for info in (picture.info(), picture._replace(channels_last=False).info()):
            kind = rng.choice(["max", "avg"])
            yield "pool2d", {"kind": kind, "window": window, **picture.geometry()}, {"input": info}
            yield "pool2d", {"kind": kind, "window": "global"}, {"input": info}

    geometries = itertools.product((2, 3, 5), (1, 2, 3, 4, 5, 8, 31, 32, 33), (1, 2), range(3), range(3))
    check_all(case for geometry in sample(rng, geometries, 20) for case in cases(*geometry))


def test_matrix_products():
    rng = random.Random(0)

    def case(rows, depth, columns):
        dtype, flips = rng.choice(DTYPES), {f"transpose_{port}": rng.random() < 0.5 for port in "ab"}
        if "int" in dtype or rng.random() < 0.3:
            shapes = {"input": [rows, depth], "weights": [columns, depth]}
            return "fully_connected", {}, {port: described(shape, dtype) for port, shape in shapes.items()}
        shapes = {
            "a": [*rng.choice([[], [2]]), *([depth, rows] if flips["transpose_a"] else [rows, depth])],
            "b": [*rng.choice([[], [2]]), *([columns, depth] if flips["transpose_b"] else [depth, columns])],
            "c": rng.choice([[], [columns], [rows, 1], [rows, columns]]),
        }
        return "gemm", flips, {port: described(shape, dtype) for port, shape in shapes.items()}

    sizes = itertools.product((1, 2, 3, 5, 6, 7, 13), (*CHANNELS, 65), (*CHANNELS, 15, 63, 64, 65))
    check_all((case(*it) for it in sample(rng, sizes, 60)), exact=True)


def cases_of_three_axes(shape, dtype):
    """A call of each kernel that has no window."""
    outer, length, inner = shape
    x, line = {"input": described(shape, dtype)}, described([length], dtype)
    image = {"input": described([4, outer * 2, length * 2, inner], dtype) | {"layout": "NHWC"}}
    for operator in ("softmax", "log_softmax", "argmax", "l2_normalize", "instance_norm", "unstack"):
        yield operator, {"axis": 1}, x
    for other in ([length, 1], [inner], [outer, 1, inner], shape):
        yield "add", {}, {"a": x["input"], "b": described(other, dtype)}
    for mode in ("nearest", "linear"):
        yield "resize", {"mode": mode, "axes": [1, 2], "sizes": [inner + 1, length]}, x
    for order in ([0, 2, 1], [2, 1, 0], [1, 0, 2]):
        yield "permute", {"order": order}, x
    yield "reduce", {"kind": "mean", "axes": [1]}, x
    yield "reduce", {"kind": "max", "axes": [0, 2]}, x
    yield "layer_norm", {"axes": [1]}, x | {"gamma": line, "beta": line}
    yield "batch_norm", {"axis": 1, "epsilon": 4}, x | {"mean": line, "variance": line}
    yield "activation", {"function": "logistic"}, x
    yield "clip", {"min": -1, "max": 1}, x
    yield "abs", {}, x
    yield "less", {}, {"a": x["input"], "b": described([inner], dtype)}
    yield "select", {}, {"condition": {"shape": [length, 1], "dtype": "bool"}, "x": x["input"], "y": x["input"]}
    yield "cast", {"dtype": "int32"}, x
    yield "dynamic_quantize", {}, x
    yield "quantize", {"axis": 1}, x | {"scale": line, "zero_point": {"shape": [length], "dtype": "int8"}}
    yield "gather", {"axis": 1, "out_of_range": "clamp"}, x | {"indices": {"shape": [3], "dtype": "int64"}}
    yield "concat", {"axis": 2}, {"input_0": x["input"], "input_1": x["input"]}
    yield "reverse", {"axes": [1, 2]}, x
    yield "tile", {"multiples": [1, 2, 3]}, x
    yield "pad", {"padding": [[0, 0], [1, 0], [0, 2]]}, x
    yield "space_to_depth", {"block_size": 2}, image
    yield "batch_to_space", {"block_shape": {"height": 2, "width": 2}, "crops": [[1, 0], [0, 1]]}, image
    yield "space_to_batch", {"block_shape": {"height": 3, "width": 1}, "padding": [[outer, 0], [0, 1]]}, image


def cases_of_quantized_tensors(shape):
    x = {"input": described(shape, "uint8")}
    for arithmetic, axis in (("tflite", 2), ("exact", 1), ("exact", 2)):
        yield "softmax", {"axis": axis, "arithmetic": arithmetic}, x
    yield "activation", {"function": "hard_swish"}, x
    yield "dequantize", {}, x
    for operator in ("add", "maximum"):
        yield operator, {}, {"a": x["input"], "b": described(shape[-1:], "uint8")}


def test_kernels_without_windows():
    rng = random.Random(0)
    shapes = [[1, 1, 1], *sample(rng, itertools.product((1, 3), *[(*CHANNELS, 15, 31, 32, 65)] * 2), 4)]
    floats = (cases_of_three_axes(shape, rng.choice(["float32", "float16"][: 1 + FULL])) for shape in shapes)
    check_all(itertools.chain(*floats, *map(cases_of_quantized_tensors, shapes)))


def add_layer(net, source, channels, outputs, picture):
    """Depthwise if `outputs` is None."""
    shape = (outputs, *picture.window, channels) if outputs else (*picture.window, channels)
    params = {"weights_layout": "OHWI" if outputs else "HWO", **picture.geometry()}
    if picture.dtype == "uint8":
        weights = net.constant(net.rng.integers(-2, 3, shape), "int8", quantization={"scale": 0.125})
        stated = {"output": {"quantization": {"scale": 0.5, "zero_point": 100}}}
    else:
        weights, stated = net.constant(net.rng.integers(-1, 2, shape)), None
    return net.node("conv2d" if outputs else "depthwise_conv2d", params, stated, input=source, weights=weights)


def check_model(net):
    print(net.document["inputs"], [node["params"] for node in net.document["nodes"]], flush=True)
    model = net.load()
    inputs = {name: small_integers(info) for name, info in net.document["inputs"].items()}
    wanted = net.load(backend="reference").run(inputs)
    for name, result in run_model_guarded(model, inputs).items():
        np.testing.assert_array_equal(result, wanted[name])
    return [node.kernel for node in model.describe().nodes]


@pytest.mark.parametrize("residual", [False, True])
def test_winograd_and_joined_additions(residual):
    rng, seen = random.Random(residual), set()
    for height, width, *padding in sample(rng, itertools.product((3, 8, 9), (4, 12, 13), *[range(3)] * 4), 16):
        axes = [Axis(height, 3, 1, 1, *padding[:2]), Axis(width, 3, 1, 1, *padding[2:])]
        picture, outputs = Picture(axes, batch=rng.choice([1, 2]), channels=rng.choice([32, 33])), rng.choice([32, 47])
        sizes = [Axis(axis.size + axis.before + axis.after - 2) for axis in axes]
        net = Net(x=picture.info(), r=picture._replace(axes=sizes, channels=outputs).info())
        layer = add_layer(net, "x", picture.channels, outputs, picture)
        net.unary("neg", net.binary("add", layer, "r") if residual else layer)
        seen.update(check_model(net))
    assert {"convolution_winograd", "convolution_tiles"} <= seen
    assert ("fused" in seen) == residual


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_chains(dtype, monkeypatch):
    rng, lengths = random.Random(dtype), []
    monkeypatch.setattr(cpu_program, "chained", lambda *it: lengths.append(len(it[0])) or chains.chained(*it))
    monkeypatch.setattr(chains, "_LEAST_TENSOR_BYTES", 0)
    monkeypatch.setattr(chains, "_MOST_REPEATED_ROWS", 99)
    monkeypatch.setattr(chains, "settings", lambda: SimpleNamespace(threads=2))
    for axis in sample(rng, (axis for axis in EVERY_AXIS if axis.size > 4), 12):
        across = rng.choice([axis, rng.choice(EVERY_AXIS)])._replace(size=rng.choice([44, 45]))
        window = Picture([axis._replace(size=rng.choice([12, 13])), across], dtype, 2, rng.choice(CHANNELS))
        pointwise, inner = window._replace(axes=[Axis(), Axis()]), rng.choice(CHANNELS[1:])
        net = Net(x=window.info())
        if rng.random() < 0.5:
            layer = add_layer(net, add_layer(net, "x", window.channels, inner, pointwise), inner, None, window)
        else:
            layer = add_layer(net, "x", window.channels, inner, window)
        add_layer(net, layer, inner, rng.choice(CHANNELS), pointwise)
        check_model(net)
    assert {2, 3} <= set(lengths)
