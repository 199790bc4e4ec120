"""The convention onnx against ONNX Runtime."""

import numpy as np
import pytest

from support.oracles.onnx_node import run_onnx
from tests.differential.draws import Draw, assert_agree, ours, seeded

every_rank = pytest.mark.parametrize("rank", [2, 3])


def geometry(draw, rank, window):
    """Parameters and attributes. ONNX Runtime takes no dilations with SAME, nor strides longer than the window."""
    if rule := draw.pick(None, None, "same_upper", "same_lower"):
        shared = {"strides": [draw.int(1, size) for size in window]}
        return shared | {"padding": rule}, shared | {"auto_pad": rule.upper()}
    shared = {"strides": draw.ints(1, 3, rank), "dilations": draw.ints(1, 2, rank)}
    pairs = [draw.ints(0, size - 1, 2) for size in window]
    return shared | {"padding": pairs}, shared | {"pads": np.transpose(pairs).ravel().tolist()}


def scale_and_point(quantization, dtype):
    scale = np.array(quantization["scale"], np.float32).squeeze()
    return [scale, np.broadcast_to(np.array(quantization["zero_point"], dtype).squeeze(), scale.shape).copy()]


@seeded(12)
@every_rank
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(seed, rank, transposed):
    draw = Draw(seed)
    (groups, inputs, outputs), window = draw.ints(1, 3, 3), draw.ints(1, 3, rank)
    params, attributes = geometry(draw, rank, window)
    x, bias = draw.array([2, groups * inputs, *draw.ints(5, 8, rank)]), draw.array([groups * outputs])
    weights = draw.array([groups * inputs, outputs, *window] if transposed else [groups * outputs, inputs, *window])
    if transposed and "pads" in attributes:
        params["output_padding"] = attributes["output_padding"] = [draw.int(0, s - 1) for s in params["strides"]]
    expected = run_onnx("ConvTranspose" if transposed else "Conv", [x, weights, bias], group=groups, **attributes)
    operator = f"conv{'_transpose' * transposed}{rank}d"
    assert_agree(ours("onnx", operator, params | {"groups": groups}, input=x, weights=weights, bias=bias), expected)


def quantized_operands(draw, dtype, first_shape, second_shape, axis):
    # uint8 by int8 is left out: without VNNI, ONNX Runtime's sums of two such products saturate.
    first, second = draw.array(first_shape, dtype), draw.array(second_shape, dtype)
    scales = draw.channel_scales(draw.pick(1, second_shape[axis]), axis) | {"zero_point": [100 * (dtype == "uint8")]}
    quantizations = draw.quantization(dtype), scales, draw.quantization(dtype, 0.05, 0.3)
    first_terms, second_terms, output_terms = (scale_and_point(each, dtype) for each in quantizations)
    second = second >> 1 if dtype == "int8" else second
    operands = [first, *first_terms, second, *second_terms, *output_terms]
    return (first, quantizations[0]), (second, scales), {"quantization": quantizations[2]}, operands


@seeded(10)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_convolution(seed, dtype):
    draw = Draw(seed)
    (groups, inputs, outputs), window = draw.ints(1, 4, 3), draw.ints(1, 3, 2)
    params, attributes = geometry(draw, 2, window)
    shapes = [2, groups * inputs, 14, 15], [groups * outputs, inputs, *window]
    (x, weights, output, operands), bias = quantized_operands(draw, dtype, *shapes, 0), draw.bias(groups * outputs)
    params["groups"] = attributes["group"] = groups
    expected = run_onnx("QLinearConv", [*operands, bias], **attributes)
    assert_agree(ours("onnx", "conv2d", params, output, input=x, weights=weights, bias=bias), expected)
    if dtype == "uint8":
        points = {"input_zero_point": operands[2], "weights_zero_point": np.array(100, np.uint8)}
        expected = run_onnx("ConvInteger", [x[0], weights[0], *points.values()], **attributes)
        assert_agree(
            ours("onnx", "conv2d", params, {"dtype": "int32"}, input=x[0], weights=weights[0], **points), expected
        )


@seeded(10)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_matmul(seed, dtype):
    draw = Draw(seed)
    rows, depth, columns = draw.ints(1, 50, 3)
    a, b, output, operands = quantized_operands(draw, dtype, [3, rows, depth], [depth, columns], 1)
    assert_agree(ours("onnx", "matmul", {}, output, a=a, b=b), run_onnx("QLinearMatMul", operands))
    points = {"a_zero_point": operands[2], "b_zero_point": draw.array(draw.pick([], [columns]), dtype)}
    expected = run_onnx("MatMulInteger", [a[0], b[0], *points.values()])
    assert_agree(ours("onnx", "matmul", {}, {"dtype": "int32"}, a=a[0], b=b[0], **points), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize(
    "shapes", [([4], [4]), ([4], [2, 4, 3]), ([2, 3, 4], [4]), ([2, 1, 3, 4], [5, 4, 2]), ([3, 0], [0, 2])], ids=str
)
def test_matmul(dtype, shapes):
    a, b = (Draw(index).array(shape, dtype) for index, shape in enumerate(shapes))
    assert_agree(ours("onnx", "matmul", {}, a=a, b=b), run_onnx("MatMul", [a, b]))


@seeded(10)
def test_gemm(seed):
    draw = Draw(seed)
    (rows, depth, columns), left, right = draw.ints(1, 20, 3), draw.flag(), draw.flag()
    a, b = draw.array([rows, depth][:: -1 if left else 1]), draw.array([depth, columns][:: -1 if right else 1])
    c = draw.array(draw.pick([], [columns], [rows, 1], [rows, columns]))
    factors = {"alpha": draw.pick(1.0, 0.5), "beta": draw.pick(0.0, 1.0, -2.0)}
    expected = run_onnx("Gemm", [a, b, c], transA=left, transB=right, **factors)
    assert_agree(ours("onnx", "gemm", factors | {"transpose_a": left, "transpose_b": right}, a=a, b=b, c=c), expected)


@pytest.mark.parametrize(
    "op_type, function, attributes",
    [
        *[(name, name.lower(), {}) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "Gelu")],
        *[(name, name.lower(), given) for name in ("Elu", "Celu", "Selu") for given in ({}, {"alpha": 0.5})],
        ("Gelu", "gelu_tanh", {"approximate": "tanh"}),
        ("HardSwish", "hard_swish", {}),
        ("HardSigmoid", "hard_sigmoid", {}),
        ("LeakyRelu", "leaky_relu", {}),
        ("ThresholdedRelu", "thresholded_relu", {}),
    ],
)
def test_activation(op_type, function, attributes):
    x = Draw(0).array([500]) * 4
    params = {"function": function, "a": attributes.get("alpha")}
    assert_agree(ours("onnx", "activation", params, input=x), run_onnx(op_type, [x], **attributes))


@seeded(16)
def test_quantize_and_dequantize(seed):
    draw = Draw(seed)
    dtype, axis, x = draw.pick("uint8", "int8", "uint16", "int16"), draw.int(-3, 2), draw.array([4, 7, 9])
    shape, block = draw.pick([], [x.shape[axis]], list(x.shape)), None
    if len(shape) == 3:
        block = draw.int(2, 3)
        shape[axis] = -(-shape[axis] // block)
    given = {"scale": np.asarray(np.abs(draw.array(shape)) / 30, np.float32), "zero_point": draw.array(shape, dtype)}
    params = {"axis": axis, "block_size": block}
    stored = run_onnx("QuantizeLinear", [x, *given.values()], **params)
    assert_agree(ours("onnx", "quantize", params, input=x, **given), stored)
    expected = run_onnx("DequantizeLinear", [stored, *given.values()], **params)
    assert_agree(ours("onnx", "dequantize", params, input=stored, **given), expected)
    x = draw.pick(x, np.abs(x), -np.abs(x), x * 0)
    assert_agree(ours("onnx", "dynamic_quantize", {}, input=x), run_onnx("DynamicQuantizeLinear", [x], outputs=3))


@seeded(8)
def test_normalizations(seed):
    draw = Draw(seed)
    x = draw.array([2, 6, *draw.ints(3, 5, draw.int(1, 3))])
    axis, affine = draw.int(-x.ndim, -1), {"gamma": draw.array([6]), "beta": draw.array([6])}
    statistics = {"mean": draw.array([6]), "variance": np.abs(draw.array([6]))}
    for operator, params, op_type, attributes, given in (
        ("softmax", {"axis": axis}, "Softmax", {"axis": axis}, {}),
        ("log_softmax", {"axis": axis}, "LogSoftmax", {"axis": axis}, {}),
        ("batch_norm", {}, "BatchNormalization", {}, affine | statistics),
        ("instance_norm", {}, "InstanceNormalization", {}, affine),
        ("l2_normalize", {"axis": axis, "p": 1 + seed % 2}, "LpNormalization", {"axis": axis, "p": 1 + seed % 2}, {}),
        ("mean_stddev_norm", {"axes": [0, 1, 2]}, "MeanVarianceNormalization", {"axes": [0, 1, 2]}, {}),
    ):
        expected = run_onnx(op_type, [x, *given.values()], **attributes)
        assert_agree(ours("onnx", operator, params, input=x, **given), expected)
    axes, gamma, beta = list(range(axis, 0)), draw.array(x.shape[axis:]), draw.array(x.shape[axis:])
    expected = run_onnx("LayerNormalization", [x, gamma, beta], outputs=3, axis=axis)
    assert_agree(
        ours("onnx", "layer_norm", {"axes": axes, "statistics": True}, input=x, gamma=gamma, beta=beta), expected
    )
    expected = run_onnx("RMSNormalization", [x, gamma], opset=23, axis=axis)
    assert_agree(ours("onnx", "rms_norm", {"axes": axes}, input=x, gamma=gamma), expected)
    x, params = draw.array([2, 6, 3, 3]), {"size": draw.pick(1, 3, 5), "alpha": 0.5}
    assert_agree(ours("onnx", "local_response_norm", params, input=x), run_onnx("LRN", [x], **params))


@seeded(40)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(seed, mode):
    draw = Draw(seed)
    # With sizes that are powers of two, ONNX Runtime's float32 positions are exact, and so are its ties.
    x = draw.array([1, 2, *(draw.pick(2, 4, 8) if mode == "nearest" else draw.int(3, 9) for _ in range(2))])
    coordinates = draw.pick(
        "half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric", "pytorch_half_pixel", "tf_crop_and_resize"
    )
    shared = {"mode": mode, "axes": [2, 3]}
    # It copies an axis that keeps its size, whatever the scale or roi, so every size changes here.
    sizes, scales, roi = np.array([draw.pick(*{*range(2, 15)} - {size}) for size in x.shape[2:]]), None, None
    if coordinates == "tf_crop_and_resize":
        roi = np.array(
            [draw.real(0.1, 0.4), -draw.real(0.1, 0.2), draw.real(0.6, 0.9), draw.real(1.1, 1.3)], np.float32
        )
    elif coordinates != "align_corners":
        shared["antialias"] = mode != "nearest" and draw.flag()
        if draw.flag():
            sizes, scales = None, np.array([draw.real(0.7, 0.99), draw.real(1.5, 3)], np.float32)
    shared["exclude_outside"] = mode == "cubic" and draw.flag()
    rounding = draw.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding, "extrapolation_value": 7.0}
    expected = run_onnx("Resize", [x, roi, scales, sizes], **shared, **attributes)
    params = shared | {"coordinates": coordinates, "nearest_rounding": rounding, "border_value": 7}
    assert_agree(ours("onnx", "resize", params, input=x, roi=roi, scales=scales, sizes=sizes), expected)


@seeded(10)
@pytest.mark.parametrize("op_type, gates", [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_sequences(seed, op_type, gates):
    draw = Draw(seed)
    direction, (steps, batch, inputs, units) = draw.pick("forward", "reverse", "bidirectional"), draw.ints(1, 5, 4)
    count, rows = 1 + (direction == "bidirectional"), gates * units
    given = {
        "input": draw.array([steps, batch, inputs]),
        "weights": draw.array([count, rows, inputs]),
        "recurrent_weights": draw.array([count, rows, units]),
        "bias": draw.pick(None, draw.array([count, 2 * rows])),
        "sequence_lengths": draw.pick(None, np.array(draw.ints(1, steps, batch), np.int32)),
        "initial_hidden": draw.pick(None, draw.array([count, batch, units])),
    }
    params = {"direction": direction, "clip": draw.pick(None, 0.8)}
    if op_type == "LSTM":
        given |= {"initial_cell": draw.array([count, batch, units]), "peepholes": draw.array([count, 3 * units])}
    if op_type != "RNN":
        params["input_forget" if op_type == "LSTM" else "linear_before_reset"] = draw.flag()
    expected = run_onnx(op_type, list(given.values()), outputs=2 + (op_type == "LSTM"), hidden_size=units, **params)
    assert_agree(ours("onnx", f"{op_type.lower()}_sequence", params, **given), expected)


@seeded(24)
@every_rank
def test_pooling(seed, rank):
    draw = Draw(seed)
    kind, window, x = draw.pick("max", "avg", "l2"), draw.ints(1, 3, rank), draw.array([2, 3, *draw.ints(5, 9, rank)])
    params, attributes = geometry(draw, rank, window)
    ceil, flag = "pads" in attributes and draw.flag(), draw.flag()
    op_type, more_params, more_attributes = {
        "max": ("MaxPool", {"indices": True, "index_column_major": flag}, {"outputs": 2, "storage_order": flag}),
        "avg": ("AveragePool", {"exclude_padding": flag}, {"count_include_pad": not flag}),
        "l2": ("LpPool", {}, {}),
    }[kind]
    params |= {"kind": kind, "window": window, "rounding": "ceil" if ceil else "floor", **more_params}
    expected = run_onnx(op_type, [x], opset=22, kernel_shape=window, ceil_mode=ceil, **attributes, **more_attributes)
    assert_agree(ours("onnx", f"pool{rank}d", params, input=x), expected)


@pytest.mark.parametrize("size", [2, 3])
def test_depth_and_space(size):
    x = Draw(size).array([2, 2 * size * size, size, 2 * size])
    for mode in ("DCR", "CRD"):
        expected = run_onnx("DepthToSpace", [x], blocksize=size, mode=mode)
        assert_agree(ours("onnx", "depth_to_space", {"block_size": size, "mode": mode}, input=x), expected)
    assert_agree(
        ours("onnx", "space_to_depth", {"block_size": size}, input=x), run_onnx("SpaceToDepth", [x], blocksize=size)
    )
