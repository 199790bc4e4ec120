"""The convention tflite against LiteRT's reference kernels: integer results must be identical."""

import itertools

import numpy as np
import pytest

from opwright.ops.recurrent.cells import GATES, bias_of
from support.oracles.tflite_node import Tensor, run_tflite
from tests.differential.draws import Draw, assert_agree, ours, seeded

FUSED = ("none", "relu", "relu_n1_to_1", "relu6")
PADDINGS = ("same_upper", "valid")
every_dtype = pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
with_int16 = pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int16"])
eight_bit = pytest.mark.parametrize("dtype", ["uint8", "int8"])


def tensor(draw, shape, dtype, low=0.01, high=0.1):
    if dtype == "int16":
        return Tensor(draw.array(shape, dtype), draw.quantization(dtype, low / 256, high / 256, symmetric=True))
    return Tensor(draw.array(shape, dtype), None if dtype == "float32" else draw.quantization(dtype, low, high))


def constant(values):
    return Tensor(np.array(values, np.int32), constant=True)


def like(source, quantization=None):
    return Tensor(source.array.ravel()[:1], quantization or source.quantization)


def check(operator, params, inputs, output, expected):
    named = {name: (given.array, given.quantization) for name, given in inputs.items()}
    stated = {"dtype": output.array.dtype.name, "quantization": output.quantization}
    assert_agree(ours("tflite", operator, params, stated, **named), expected)


def layer(draw, dtype, input_shape, weights_shape, axis):
    source, channels = tensor(draw, input_shape, dtype), weights_shape[axis]
    weights, output = (
        tensor(draw, weights_shape, dtype.replace("16", "8"), 0.002, 0.02),
        tensor(draw, [1], dtype, 0.02, 0.3),
    )
    bias = Tensor(draw.array([channels]), constant=True)
    if dtype in ("int8", "int16"):
        weights.quantization = draw.channel_scales(draw.pick(1, channels), axis)
    if dtype != "float32":
        scales = [scale * source.quantization["scale"][0] for scale in weights.quantization["scale"]]
        bias = Tensor(draw.bias(channels), {"scale": scales, "axis": 0}, constant=True)
    if dtype == "int16":
        bias.array = bias.array.astype(draw.pick(np.int32, np.int64)) * 256
    weights.constant = True
    return {"input": source, "weights": weights, "bias": bias}, output


def window_options(draw):
    strides, padding, fused = draw.ints(1, 3, 2), draw.int(0, 1), draw.int(0, 3)
    fields = {"strideH": strides[0], "strideW": strides[1], "padding": padding, "fusedActivationFunction": fused}
    return {"strides": strides, "padding": PADDINGS[padding], "activation": FUSED[fused]}, fields


@seeded(12)
@with_int16
@pytest.mark.parametrize("depthwise", [False, True])
def test_convolution(seed, dtype, depthwise):
    draw = Draw(seed)
    channels, window, multiplier, dilations = draw.int(1, 9), draw.ints(1, 3, 2), draw.int(1, 3), draw.ints(1, 2, 2)
    shape = [1, *window, channels * multiplier] if depthwise else [draw.int(1, 20), *window, channels]
    inputs, output = layer(draw, dtype, [2, *draw.ints(6, 20, 2), channels], shape, 3 * depthwise)
    if depthwise and dtype == "int16":
        inputs["bias"].array = inputs["bias"].array.astype(np.int64)
    params, fields = window_options(draw)
    fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    names = ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions") if depthwise else ("CONV_2D", "Conv2DOptions")
    expected = run_tflite(names[0], list(inputs.values()), [output], names[1], **fields)
    check("depthwise_conv2d" if depthwise else "conv2d", params | {"dilations": dilations}, inputs, output, expected)


@seeded(10)
@with_int16
def test_transposed_convolution(seed, dtype):
    draw = Draw(seed)
    params, fields = window_options(draw)
    window, size, channels = draw.ints(1, 4, 2), draw.ints(5, 12, 2), draw.int(1, 6)
    cells = [(n - (k if fields["padding"] else 1)) // s + 1 for n, k, s in zip(size, window, params["strides"])]
    inputs, output = layer(draw, dtype, [2, *cells, 3], [channels, *window, 3], 0)
    operands = [constant([2, *size, channels]), inputs["weights"], inputs["input"], inputs["bias"]]
    expected = run_tflite("TRANSPOSE_CONV", operands, [output], "TransposeConvOptions", version=4, **fields)
    check("conv_transpose2d", params | {"output_size": size}, inputs, output, expected)


@seeded(12)
@with_int16
def test_fully_connected(seed, dtype):
    draw = Draw(seed)
    depth, fused, keep = draw.int(1, 40), draw.int(0, 3), draw.flag()
    inputs, output = layer(draw, dtype, [3, 50, depth], [draw.int(1, 40), depth], 0)
    fields = {"fusedActivationFunction": fused, "keepNumDims": keep}
    expected = run_tflite("FULLY_CONNECTED", list(inputs.values()), [output], "FullyConnectedOptions", **fields)
    check("fully_connected", {"activation": FUSED[fused], "keep_dims": keep}, inputs, output, expected)


@seeded(5)
@eight_bit
@pytest.mark.parametrize("operator", ["conv2d", "depthwise_conv2d", "conv_transpose2d", "fully_connected"])
def test_sums_at_and_beside_ties(seed, dtype, operator):
    """Random sums are almost never near enough to a tie to tell one multiplier or rounding from the next."""
    draw = Draw(seed)
    scales = [draw.real(0.002, 0.01), draw.real(0.002, 0.01), 20.0] if seed else [0.5, 0.25, 0.5]
    first, second, third = ({"scale": [scale], "zero_point": [128 * (dtype == "uint8")]} for scale in scales)
    ties = np.rint((np.arange(-100, 100) + 0.5) * scales[2] / (scales[0] * scales[1]))
    sums = (ties[:, None] + np.arange(-12, 13)).astype(np.int32).ravel()
    builtin, options, shape = {
        "conv2d": ("CONV_2D", "Conv2DOptions", [len(sums), 1, 1, 1]),
        "depthwise_conv2d": ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", [1, 1, 1, len(sums)]),
        "conv_transpose2d": ("TRANSPOSE_CONV", "TransposeConvOptions", [len(sums), 1, 1, 1]),
        "fully_connected": ("FULLY_CONNECTED", "FullyConnectedOptions", [len(sums), 1]),
    }[operator]
    inputs = {
        "input": Tensor(np.full([1] * len(shape), first["zero_point"][0], dtype), first),
        "weights": Tensor(np.ones(shape, dtype), second, constant=True),
        "bias": Tensor(sums, {"scale": [scales[0] * scales[1]]}, constant=True),
    }
    operands, output = list(inputs.values()), Tensor(np.zeros(1, dtype), third)
    if operator == "conv_transpose2d":
        operands[:2] = constant([1, 1, 1, len(sums)]), inputs["weights"], inputs["input"]
    fields = {"strideH": 1, "strideW": 1} if len(shape) > 2 else {}
    check(operator, {}, inputs, output, run_tflite(builtin, operands, [output], options, **fields))


@seeded(6)
def test_enough_products_to_tell_the_multipliers_precision(seed):
    draw = Draw(seed)
    a, b = tensor(draw, [700, 24], "int8"), tensor(draw, [24, 700], "int8")
    output = Tensor(a.array, {"scale": [a.quantization["scale"][0] * b.quantization["scale"][0] * draw.real(500, 900)]})
    check("matmul", {}, {"a": a, "b": b}, output, run_tflite("BATCH_MATMUL", [a, b], [output], "BatchMatMulOptions"))


@seeded(10)
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_matmul(seed, dtype):
    draw = Draw(seed)
    (rows, depth, columns), left, right = draw.ints(1, 40, 3), draw.flag(), draw.flag()
    a = tensor(draw, [2, 1, *[rows, depth][:: -1 if left else 1]], dtype)
    b = tensor(draw, [3, *[depth, columns][:: -1 if right else 1]], dtype, 0.002, 0.02)
    output = tensor(draw, [1], dtype, 0.05, 0.3)
    expected = run_tflite("BATCH_MATMUL", [a, b], [output], "BatchMatMulOptions", adjX=left, adjY=right)
    check("matmul", {"transpose_a": left, "transpose_b": right}, {"a": a, "b": b}, output, expected)


@seeded(12)
@every_dtype
@pytest.mark.parametrize("operator", ["softmax", "log_softmax"])
def test_softmax(seed, dtype, operator):
    draw = Draw(seed)
    source, low = tensor(draw, [100, draw.int(1, 60)], dtype, 0.003, 0.5), -128 * (dtype == "int8")
    if operator == "softmax":
        params, options, quantization = {"beta": draw.pick(1.0, 0.3, 2.0)}, "SoftmaxOptions", (1 / 256, low)
    else:
        params, options, quantization = {}, "LogSoftmaxOptions", (1 / 16, low + 255)
    output = like(source, source.quantization and {"scale": quantization[:1], "zero_point": quantization[1:]})
    check(
        operator, params, {"input": source}, output, run_tflite(operator.upper(), [source], [output], options, **params)
    )


@seeded(6)
@every_dtype
@pytest.mark.parametrize(
    "function",
    ["relu", "relu6", "relu_n1_to_1", "leaky_relu", "hard_swish", "logistic", "tanh", "elu", "gelu", "gelu_tanh"],
)
def test_activation(seed, dtype, function):
    draw = Draw(seed)
    dtype = "int8" if (function, dtype) == ("elu", "uint8") else dtype
    source, output = tensor(draw, [2000], dtype, 0.003, 0.2), tensor(draw, [1], dtype, 0.01, 0.2)
    if dtype != "float32" and function in ("logistic", "tanh"):
        point = -128 * (dtype == "int8") + 128 * (function == "tanh")
        output.quantization = {"scale": [1 / 128 if function == "tanh" else 1 / 256], "zero_point": [point]}
    params = {"function": function, "a": draw.real(0.01, 2) if function == "leaky_relu" else None}
    builtin, options, fields = {
        "leaky_relu": ("LEAKY_RELU", "LeakyReluOptions", {"alpha": params["a"]}),
        "gelu": ("GELU", "GeluOptions", {}),
        "gelu_tanh": ("GELU", "GeluOptions", {"approximate": True}),
    }.get(function, (function.upper(), None, {}))
    check("activation", params, {"input": source}, output, run_tflite(builtin, [source], [output], options, **fields))


@seeded(6)
@pytest.mark.parametrize(
    "dtype, target",
    [
        *itertools.product(["float32", "uint8", "int8"], ["uint8", "int8"]),
        ("float32", "int16"),
        ("int16", "int8"),
        ("int8", "int16"),
        ("int16", "int16"),
    ],
)
def test_quantize_and_dequantize(seed, dtype, target):
    draw = Draw(seed)
    source, output = tensor(draw, [2000], dtype), tensor(draw, [1], target)
    if dtype == "float32":
        source.array[:400] = np.arange(-200, 200) / 2 * output.quantization["scale"][0]
    else:
        real = Tensor(np.zeros(1, np.float32))
        check("dequantize", {}, {"input": source}, real, run_tflite("DEQUANTIZE", [source], [real]))
    check("quantize", {}, {"input": source}, output, run_tflite("QUANTIZE", [source], [output]))


@seeded(15)
@with_int16
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_resize(seed, dtype, mode):
    draw = Draw(seed)
    source, sizes = tensor(draw, [2, *draw.ints(1, 14, 2), 5], dtype), draw.ints(1, 30, 2)
    coordinates = draw.pick("asymmetric", "half_pixel", "align_corners")
    fields = {"alignCorners": coordinates == "align_corners", "halfPixelCenters": coordinates == "half_pixel"}
    builtin, options = {
        "nearest": ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
        "bilinear": ("RESIZE_BILINEAR", "ResizeBilinearOptions"),
    }[mode]
    expected = run_tflite(builtin, [source, constant(sizes)], [like(source)], options, **fields)
    check("resize", {"mode": mode, "sizes": sizes, "coordinates": coordinates}, {"input": source}, source, expected)


@seeded(6)
@every_dtype
def test_l2_normalize(seed, dtype):
    draw = Draw(seed)
    source = tensor(draw, [200, draw.pick(1, 2, 7, 300)], dtype)
    output = like(source, source.quantization and {"scale": [1 / 128], "zero_point": [128 * (dtype == "uint8")]})
    check(
        "l2_normalize",
        {},
        {"input": source},
        output,
        run_tflite("L2_NORMALIZATION", [source], [output], "L2NormOptions"),
    )


@seeded(4)
def test_local_response_norm(seed):
    draw = Draw(seed)
    source, radius = tensor(draw, [2, 3, 4, 7], "float32"), draw.int(1, 8)
    fields = {"radius": radius, "bias": 2.0, "alpha": 0.25, "beta": 0.75}
    expected = run_tflite(
        "LOCAL_RESPONSE_NORMALIZATION", [source], [source], "LocalResponseNormalizationOptions", **fields
    )
    # The reference kernel, unlike TensorFlow's definition, stops one channel short of the window's end.
    params = {"size": 2 * radius, "extra_cell_before": True, "kappa": 2, "alpha": 0.25, "beta": 0.75}
    check("local_response_norm", params, {"input": source}, source, expected)


@seeded(16)
@every_dtype
def test_pooling(seed, dtype):
    draw = Draw(seed)
    kind = draw.pick("max", "avg", "l2" if dtype == "float32" else "avg")
    source, window = tensor(draw, [2, *draw.ints(4, 12, 2), draw.int(1, 20)], dtype), draw.ints(1, 4, 2)
    params, fields = window_options(draw)
    fields |= {"filterHeight": window[0], "filterWidth": window[1], "fusedActivationFunction": 0}
    builtin = {"max": "MAX_POOL_2D", "avg": "AVERAGE_POOL_2D", "l2": "L2_POOL_2D"}[kind]
    expected = run_tflite(builtin, [source], [like(source)], "Pool2DOptions", **fields)
    params = {"kind": kind, "window": window, "strides": params["strides"], "padding": params["padding"]}
    check("pool2d", params, {"input": source}, source, expected)


@seeded(6)
@every_dtype
def test_blocks(seed, dtype):
    draw = Draw(seed)
    (height, width), size = draw.ints(1, 3, 2), draw.int(2, 3)
    block, margins = {"height": height, "width": width}, [draw.ints(0, 2, 2), draw.ints(0, 2, 2)]
    sizes = [5 * height - sum(margins[0]), 5 * width - sum(margins[1])]
    for operator, shape, params, builtin, options in (
        (
            "batch_to_space",
            [2 * height * width, 5, 6, 3],
            {"crops": margins},
            "BATCH_TO_SPACE_ND",
            "BatchToSpaceNDOptions",
        ),
        ("space_to_batch", [2, *sizes, 3], {"padding": margins}, "SPACE_TO_BATCH_ND", "SpaceToBatchNDOptions"),
    ):
        source = tensor(draw, shape, dtype)
        expected = run_tflite(builtin, [source, constant([height, width]), constant(margins)], [like(source)], options)
        check(operator, params | {"block_shape": block}, {"input": source}, source, expected)
    source = tensor(draw, [2, 2 * size, size, 2 * size * size], dtype)
    for operator, options in (("depth_to_space", "DepthToSpaceOptions"), ("space_to_depth", "SpaceToDepthOptions")):
        expected = run_tflite(operator.upper(), [source], [like(source)], options, blockSize=size)
        check(operator, {"block_size": size}, {"input": source}, source, expected)


@seeded(6)
@pytest.mark.parametrize("function", ["relu", "relu6", "leaky_relu", "logistic", "tanh", "softmax"])
def test_functions_of_int16(seed, function):
    draw = Draw(seed)
    source, output = tensor(draw, [2000, 9], "int16"), tensor(draw, [1], "int16")
    if seed < 3:
        source.quantization["scale"] = [2.0 ** (seed - 13)]
    if function in ("logistic", "tanh", "softmax"):
        output.quantization["scale"] = [2.0**-15]
    options, fields = {
        "leaky_relu": ("LeakyReluOptions", {"alpha": 0.01}),
        "softmax": ("SoftmaxOptions", {"beta": 1.0}),
    }.get(function, (None, {}))
    operator, params = ("softmax", {}) if function == "softmax" else ("activation", {"function": function})
    check(
        operator, params, {"input": source}, output, run_tflite(function.upper(), [source], [output], options, **fields)
    )


@seeded(6)
def test_gelu_of_int16_is_within_a_step(seed):
    """Not identical: a knot of the table that lies at a tie depends on the last bit of LiteRT's float32 GELU."""
    draw = Draw(seed)
    source, output = tensor(draw, [2000, 9], "int16"), tensor(draw, [1], "int16")
    expected = run_tflite("GELU", [source], [output], "GeluOptions")
    stated, given = {"quantization": output.quantization}, (source.array, source.quantization)
    for result in ours("tflite", "activation", {"function": "gelu"}, stated, input=given):
        assert np.abs(result.astype(int) - expected).max() <= 1
        assert np.mean(result != expected) < 0.01


def lstm_shapes(draw):
    """In the order of TFLite's inputs, with None for what the drawn options leave out."""
    gated, peepholes, projected, normalized = (draw.flag() for _ in range(4))
    batch, inputs, units = 6, draw.int(1, 20), draw.int(4, 20)
    # LiteRT's integer kernel takes the length of its peepholes from the output, so there the two must be equal.
    outputs = draw.int(1, 9) if projected and not peepholes else units

    def gates(name, shape, present=True):
        return {name(gate): shape if present and (gated or gate != "input") else None for gate in GATES}

    shapes = {"input": [batch, inputs]}
    shapes |= gates("input_to_{}_weights".format, [units, inputs]) | gates(
        "recurrent_to_{}_weights".format, [units, outputs]
    )
    shapes |= gates("cell_to_{}_weights".format, [units], peepholes) | gates(bias_of, [units])
    del shapes["cell_to_cell_weights"]
    shapes |= {
        "projection_weights": [outputs, units] if projected else None,
        "projection_bias": [outputs] if projected else None,
    }
    shapes |= {"output_state_in": [batch, outputs], "cell_state_in": [batch, units]}
    return shapes | gates("{}_layer_norm_weights".format, [units], normalized)


def integer_lstm_tensor(draw, name, shape):
    if name.endswith("bias"):
        return Tensor(draw.bias(shape), {"scale": [1.0]})
    if name == "cell_state_in":
        return Tensor(draw.array(shape, "int16") >> 2, {"scale": [2.0 ** -draw.int(9, 15)]})
    if name.startswith("cell_to") or "layer_norm" in name:
        return Tensor(draw.array(shape, "int16"), draw.quantization("int16", 1e-5, 5e-5, symmetric=True))
    return Tensor(draw.array(shape, "int8"), draw.quantization("int8", 0.002, 0.01, symmetric=name.endswith("weights")))


@seeded(24)
@pytest.mark.parametrize("operator", ["lstm", "qlstm"])
def test_lstm_step(seed, operator):
    draw = Draw(seed)
    shapes, params = lstm_shapes(draw), {"cell_clip": draw.pick(0.0, 0.7), "projection_clip": draw.pick(0.0, 0.3)}
    tensors = {
        name: tensor(draw, shape, "float32") if operator == "lstm" else integer_lstm_tensor(draw, name, shape)
        for name, shape in shapes.items()
        if shape
    }
    intermediates = []
    if operator == "qlstm":
        stages = [draw.quantization("int16", 1e-4, 1e-3, symmetric=True) for _ in GATES] + [
            draw.quantization("int8", 0.004, 0.01, symmetric="projection_weights" in tensors)
        ]
        intermediates = [Tensor(np.zeros(0, np.int16), stage) for stage in stages]
        params |= {f"{gate}_intermediate_scale": stage["scale"][0] for gate, stage in zip(GATES, stages)}
        params |= {"hidden_state_scale": stages[4]["scale"][0], "hidden_state_zero_point": stages[4]["zero_point"][0]}
    results = ours("tflite", operator, params, **{name: (x.array, x.quantization) for name, x in tensors.items()})
    for name, given in tensors.items():
        given.variable, given.constant = name.endswith("state_in"), name.endswith(("weights", "bias"))
    fields = {"fusedActivationFunction": 4, "cellClip": params["cell_clip"], "projClip": params["projection_clip"]}
    output = like(tensors["output_state_in"])
    expected = run_tflite(
        "LSTM", list(map(tensors.get, shapes)), [output], "LSTMOptions", intermediates=intermediates, **fields
    )
    assert_agree(results, [expected, tensors["cell_state_in"].array])


@seeded(3)
def test_rnn_step(seed):
    draw = Draw(seed)
    shapes = {"input": [2, 5], "weights": [4, 5], "recurrent_weights": [4, 4], "bias": [4], "hidden_state": [2, 4]}
    arrays = {name: draw.array(shape) for name, shape in shapes.items()}
    tensors = [Tensor(array.copy(), variable=name == "hidden_state") for name, array in arrays.items()]
    expected = run_tflite("RNN", tensors, [like(tensors[0])], "RNNOptions", fusedActivationFunction=4)
    assert_agree(ours("tflite", "rnn", {}, **arrays), expected)
