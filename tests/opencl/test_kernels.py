"""Every kernel against the reference. A GPU, which compiles quickly, also gets the types marked `on_gpu`."""

import itertools

import numpy as np
import pytest

from opwright.backends.opencl.planners.elementwise import _FORMULAS
from opwright.numerics.activations import ActivationFunction
from opwright.numerics.rounding import Rounding
from tests.opencl.harness import check, draw, rng, scaled

ONNX, TFLITE = {"convention": "onnx"}, {"convention": "tflite"}


@pytest.fixture
def on_gpu(device):
    return lambda *cases: cases if device.traits.is_gpu else ()


@pytest.fixture(autouse=True, params=["without float64", "sizes as arguments", "sizes compiled in"])
def variant(request, device, traits):
    if request.param == "without float64":
        request.getfixturevalue("without_float64")
    elif not device.traits.is_gpu:
        pytest.skip("PoCL compiles too slowly for more than one variant")
    elif request.param == "sizes compiled in":
        traits(least_fixed_work=0)


def image(dtype, layout, *shape):
    """From channels-last sizes."""
    shape = shape if layout[-1] == "C" else (shape[0], shape[-1], *shape[1:-1])
    return draw(dtype, *shape), {"layout": layout, **({} if "float" in dtype else scaled(0.37, 3))}


def test_moving(on_gpu):
    for dtype, layout in itertools.product(("float16", *on_gpu("uint8", "float32", "int64")), ("NHWC", "NCHW")):
        x, info = image(dtype, layout, 6, 4, 6, 24)
        call = {"inputs": {"input": info if dtype != "int64" else {"layout": layout}}}
        block = {"height": 2, "width": 3}
        check("batch_to_space", {"block_shape": block, "crops": [[1, 2], [0, 4]]}, call, exact=True, input=x)
        check("space_to_batch", {"block_shape": block, "padding": [[1, 3], [2, 1]]}, call, exact=True, input=x)
        for operator, mode in itertools.product(("depth_to_space", "space_to_depth"), ("DCR", "CRD")):
            check(operator, {"block_size": 2, "mode": mode}, call, exact=True, input=x)
        check("convert_layout", {"layout": "NCHW" if layout == "NHWC" else "NHWC"}, call, exact=True, input=x)
        check("permute", {"order": [2, 0, 1]}, exact=True, input=draw(dtype, 3, 67, 70))
    x = draw("float16", 3, 5, 7)
    check("slice", {"starts": [2, 1], "ends": [0, 4], "steps": [-1, 2]}, exact=True, input=x)
    check("pad", {"padding": [[0, 1], [2, 0], [1, 1]], "value": 1.5}, exact=True, input=x)
    check("expand", {"shape": [2, 3, 5, 7]}, exact=True, input=x[:, :1].copy())
    check("split", {"axis": 2, "sizes": [2, 5]}, exact=True, input=x)
    check("unstack", {"axis": 1}, exact=True, input=x)
    check("stack", {"axis": 3}, exact=True, input_0=x, input_1=-x)
    check("concat", {"axis": 1}, exact=True, input_0=x, input_1=draw("float16", 3, 2, 7))
    holes = {"shape": [3, 5], "dtype": "float16", "strides_in_bytes": [28, 4], "offset_in_bytes": 6}
    check("reshape", {"shape": [5, 3]}, {"inputs": {"input": holes}}, exact=True, input=draw("float16", 45))


def test_pooling(on_gpu):
    cases = [("float16", "NHWC"), ("float32", "NCHW"), ("uint8", "NHWC"), ("int16", "NHWC")]
    for dtype, layout in (*cases, *on_gpu(("float32", "NHWC"), ("float16", "NCHW"), ("int8", "NCHW"))):
        x, info = image(dtype, layout, 2, 9, 11, 16)
        geometry = {"window": [3, 2], "strides": [2, 3], "padding": [[1, 1], [1, 0]], "rounding": "ceil"}
        kinds, call = ("max", "avg", "l2")[: 2 + ("float" in dtype)], {"inputs": {"input": info}}
        if "float" in dtype:
            x.flat[[5, 700]] = np.nan, -np.inf
        for kind, exclude in itertools.product(kinds, (False, True)):
            params = {"kind": kind, **geometry, "dilations": 1 + exclude, "exclude_padding": exclude}
            check("pool2d", params, call, exact=kind == "max", input=x)
        check("pool2d", {"kind": "avg", "window": "global"}, call, input=x)
        for rounding in () if "float" in dtype else Rounding:
            odd = {"round_with_zero_point": rounding != "half_up", "pad_with_stored_zero": rounding == "floor"}
            params = {"kind": "max" if rounding == "truncate" else "avg", **geometry, "result_rounding": rounding}
            check("pool2d", params | odd, call | {"outputs": {"output": scaled(0.74, 9)}}, input=x)
        x, info = image(dtype, layout.replace("H", "DH"), 2, 5, 4, 6, 16)
        for kind in kinds:
            params = {"kind": kind, "window": [2, 3, 2], "strides": [2, 1, 2], "padding": "same_upper"}
            check("pool3d", params, {"inputs": {"input": info}}, input=x)


def test_a_single_window_from_the_padding_to_the_last_cell():
    """With such sizes compiled in, NVIDIA's compiler once stopped after the first line of taps."""
    for height, window, strides in ((5, 7, [4, 3]), (1, 3, [4, 4])):
        x, info = image("float16", "NHWC", 2, height, 13, 16)
        call, geometry = {"inputs": {"input": info}}, {"strides": strides, "padding": [[2, 2], [2, 2]]}
        check("pool2d", {"kind": "max", "window": window, **geometry}, call, exact=True, input=x)
        layer("depthwise_conv2d", geometry | {"weights_layout": "HWO"}, x, info, (window, window, 16), 16)


def test_pooling_whole_packs_of_a_line(traits, on_gpu):
    traits(least_fixed_work=0)
    cases = [("float16", "avg", 48, {"window": 3, "strides": 2, "padding": [[1, 1], [1, 1]], "exclude_padding": True})]
    for dtype, kind, width in on_gpu(*itertools.product(("float16", "float32"), ("max", "avg", "l2"), (12, 32))):
        cases.append((dtype, kind, width, {"window": [2, 3], "dilations": 2, "padding": [[0, 1], [3, 1]]}))
        cases.append((dtype, kind, width, {"window": 3, "strides": 2, "rounding": "ceil"}))
    for dtype, kind, width, geometry in cases:
        check("pool2d", {"kind": kind, **geometry}, input=draw(dtype, 2, 3, 9, width))


def layer(operator, params, x, info, weights, channels, kernel="opencl"):
    """Runs a float layer once, and an 8-bit one in each mode of requantisation."""
    dtype = x.dtype.name
    if "float" in dtype:
        inputs = {"input": x, "weights": draw(dtype, *weights), "bias": draw(dtype, channels)}
        check(operator, {**params, "activation": "relu6"}, {"inputs": {"input": info}}, kernel, **inputs)
        return
    inputs = {"input": x, "weights": draw("int8", *weights), "bias": rng.integers(-9999, 9999, channels, np.int32)}
    per_channel = scaled(rng.uniform(0.004, 0.01, channels), axis=weights.index(channels))
    call = {"inputs": {"input": info, "weights": per_channel}, "outputs": {"output": scaled(2.5, 70)}}
    modes = ("double_rounding", "single_rounding", "truncate", "float32", "float64")
    for mode, activation in zip(modes, ("none", "relu", "none", "hard_swish", "none")):
        check(operator, {**params, "requantization": mode, "activation": activation}, call, kernel, **inputs)


def test_convolutions(on_gpu):
    cases = [("float16", "NHWC"), ("float32", "NCHW"), ("uint8", "NHWC")]
    for dtype, layout in (*cases, *on_gpu(("float32", "NHWC"), ("float16", "NCHW"), ("int8", "NCHW"))):
        x, info = image(dtype, layout, 2, 11, 9, 16)
        params = {"strides": [2, 1], "dilations": [1, 2], "padding": [[1, 2], [2, 0]]}
        layer("conv2d", params | {"weights_layout": "OIHW"}, x, info, (72, 16, 3, 2), 72)
        layer("conv2d", {"groups": 2, "weights_layout": "HWIO"}, x, info, (1, 1, 8, 10), 10)
        layer("depthwise_conv2d", params | {"weights_layout": "OHW"}, x, info, (16, 3, 2), 16, "opencl_depthwise")
        layer("depthwise_conv2d", {"depth_multiplier": 2, "weights_layout": "HWO"}, x, info, (3, 3, 32), 32)
        layer("fully_connected", {}, x, info, (5, 11 * 9 * 16), 5)
        x, info = image(dtype, layout.replace("H", "DH"), 1, 4, 5, 6, 3)
        layer("conv3d", {"padding": "same_upper", "weights_layout": "ODHWI"}, x, info, (7, 2, 3, 2, 3), 7)


def test_matrix_products(on_gpu):
    for dtype, (ta, tb) in itertools.product(("float32", "float16"), ((False, False), (True, True))):
        a, b = draw(dtype, 2, 1, *(70, 19)[:: 1 - 2 * ta]), draw(dtype, 3, *(19, 67)[:: 1 - 2 * tb])
        params = {"transpose_a": ta, "transpose_b": tb}
        check("matmul", params, a=a, b=b)
        check("gemm", params | {"alpha": 0.5, "beta": -2}, a=a[0, 0], b=b[0], c=draw(dtype, 70, 1 if ta else 67))
    check("matmul", {}, a=draw("float32", 33), b=draw("float32", 33))
    for output in ({"dtype": "uint8", **scaled(900, 128)}, *on_gpu({"dtype": "int32"})):
        call = {"inputs": {"a": scaled(1, 120), "b": scaled(1, -3)}, "outputs": {"output": output}}
        check("matmul", {}, call, a=draw("uint8", 2, 5, 300), b=draw("int8", 2, 300, 9))


def test_float_formulas(on_gpu):
    a, b = draw("float16", 3, 5, 8), draw("float16", 5, 1)
    a.flat[:3] = np.nan, np.inf, 0
    check("add", {"activation": "relu"}, exact=True, a=a, b=b)
    check("less", {}, a=b, b=a)
    check("activation", {"function": "gelu"}, input=draw("float32", 37))
    x = a.astype(np.float32)
    for name in on_gpu(*_FORMULAS.keys() - {"activation", "clip", "cast"}):
        check(name, {}, **({"a": x, "b": draw("float32", 8)} if " b" in _FORMULAS[name] else {"input": x}))
    for function in on_gpu(*ActivationFunction):
        check("activation", {"function": function}, ONNX, input=x)
    for name, params in on_gpu(("clip", {"min": -0.5}), ("cast", {"dtype": "float16"})):
        check(name, params, exact=True, input=x)


@pytest.mark.parametrize("convention", ["acl", "tflite"])
def test_tables(convention):
    for dtype in ("uint8", "int8"):
        a, b = draw(dtype, 3, 5, 16), draw(dtype, 5, 1)
        call = {"convention": convention, "outputs": {"output": scaled(0.2, 5)}}
        for name in ("add", "sub", "mul", "maximum"):
            check(name, {}, call | {"inputs": {"a": scaled(0.1, 9), "b": scaled(0.03, 1)}}, a=a, b=b)
        check("activation", {"function": "hard_swish"}, call | {"inputs": {"input": scaled(0.1, 9)}}, input=a)
        parts = {"input_0": scaled(0.1, 9), "input_1": scaled(0.2, 5)}
        check("concat", {"axis": 1}, call | {"inputs": parts}, input_0=a, input_1=a)


def test_quantization(on_gpu):
    for real, stored in (("float16", "int8"), *on_gpu(("float32", "uint8"))):
        x, along = (rng.integers(-600, 600, (4, 3, 50)) / 8).astype(real), scaled([0.25, 0.1, 3], [0, 5, 9], axis=1)
        x.flat[:2] = np.nan, np.inf
        for rounding, scaling in zip(Rounding, itertools.cycle(("divide", "reciprocal"))):
            call = {"outputs": {"output": {"dtype": stored, **along}}}
            check("quantize", {"result_rounding": rounding, "scaling": scaling}, call, input=x)
        check("dequantize", {"dtype": real}, {"inputs": {"input": along}}, exact=True, input=draw(stored, 4, 3, 500))
    for q in on_gpu(draw("uint8", 4, 3)):
        terms = {"scale": np.float32([0.5, 0.1, 2]), "zero_point": np.uint8([1, 2, 200])}
        check("dequantize", {}, ONNX, exact=True, input=q, **terms)
        check("quantize", {}, ONNX, input=draw("float32", 4, 3), **terms)


def test_reductions_and_softmax(on_gpu):
    for dtype in ("float32", "int8", *on_gpu("float16", "uint8")):
        x, info = image(dtype, "NHWC", 3, 5, 7, 70)
        call, kinds = {"inputs": {"input": info}}, ["sum", "mean", "min", "max", "l1"]
        kinds += ["prod", "sum_square", "l2", "log_sum_exp"] * ("float" in dtype)
        for kind, axes in zip(kinds, itertools.cycle(([1, 2], [3], [0, 2], [0, 1, 3]))):
            check("reduce", {"kind": kind, "axes": axes}, call, input=x)
        check("reduce", {"kind": "mean", "axes": [1, 2]}, call | TFLITE, input=x)
        for operator, axis, beta in (("softmax", -1, 0.1), ("softmax", 1, -0.5), ("log_softmax", 2, 1)):
            check(operator, {"axis": axis, "beta": beta}, call, input=x)
        check("softmax", {"beta": 0.2}, call | TFLITE, input=x)


def test_normalizations(on_gpu):
    for dtype in ("float32", *on_gpu("float16")):
        x, info = image(dtype, "NHWC", 2, 5, 7, 12)
        call, affine = {"inputs": {"input": info}}, {"gamma": draw(dtype, 12), "beta": draw(dtype, 12)}
        check("layer_norm", {}, input=x + 100, **affine)
        check("rms_norm", {"axes": [1, 3]}, input=x, gamma=draw(dtype, 5, 12))
        check("instance_norm", {"gamma": 2, "beta": 1}, call, input=x, **affine)
        check("group_norm", {"groups": 3}, call, input=x, **affine)
        check("mean_stddev_norm", {}, ONNX, input=x)
        check("l2_normalize", {"axis": 1}, input=x)
        check("batch_norm", {}, call, input=x, mean=affine["beta"], variance=abs(affine["beta"]), gamma=affine["gamma"])
        for kind in ("cross_map", "in_map_2d"):
            check("local_response_norm", {"kind": kind, "size": 3, "alpha": 0.5}, call, input=x)
    for operator in ("l2_normalize", "mean_stddev_norm"):
        check(operator, {}, {"inputs": {"input": scaled(0.1, 3)}}, input=draw("int8", 9, 40))


def test_resize(on_gpu):
    for dtype in ("int8", "float32", *on_gpu("float16", "uint8")):
        x, info = image(dtype, "NHWC", 2, 7, 6, 3)
        for mode, convention in (("linear", ONNX), ("linear", TFLITE), ("cubic", ONNX), ("nearest", ONNX)):
            params = {"mode": mode, "axes": [1, 2], "sizes": [12, 4]}
            check("resize", params, {"inputs": {"input": info}, **convention}, input=x)
    x, info = image("uint8", "NHWC", 2, 7, 6, 3)
    for sizes in ([11, 13], [7, 9]):
        check("resize", {"mode": "linear", "sizes": sizes}, {"inputs": {"input": info}, **TFLITE}, input=x)
