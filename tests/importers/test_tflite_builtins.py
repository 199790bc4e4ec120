"""Each builtin, in a file of its own, against LiteRT's reference kernels. Integers must be identical."""

import struct
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import opwright
from opwright.importers.tflite.registry import BUILTINS
from support.oracles.tflite_files import T, build, const, interpreter, litert, single
from support.prerequisites import ROOT
from tests.support import random_array

RNG = np.random.default_rng(0)
ALL, SIGNED, FLOAT = ("float32", "int8", "uint8"), ("float32", "int8"), ("float32",)
IMAGE = (2, 7, 6, 4)
CASES = []


def tensor(dtype, shape=IMAGE, scale=0.05, zero_point=-9):
    if dtype not in ("int8", "uint8"):
        return T(shape, dtype)
    return T(shape, dtype, scale, zero_point + 128 * (dtype == "uint8"))


def result(dtype, shape=IMAGE):
    return tensor(dtype, shape, 0.083, 11)


def weights(dtype, shape, channels, axis=None):
    """With their bias."""
    if dtype == "float32":
        return [const(RNG.standard_normal(shape), dtype), const(RNG.standard_normal(channels), dtype)]
    per_channel = dtype == "int8" and axis is not None
    scale = RNG.uniform(0.001, 0.003, channels if per_channel else 1).astype(np.float32)
    point = 131 * (dtype == "uint8")
    values = const(RNG.integers(-120, 120, shape) + point, dtype, scale=scale, zero_point=point, axis=axis or 0)
    return [values, const(RNG.integers(-9000, 9000, channels), scale=scale * np.float32(0.05))]


def case(name, inputs, outputs, options=None, positive=False):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    label = f"{name}-{'-'.join(dict.fromkeys(it.dtype for it in inputs))}-{len(CASES)}"
    CASES.append(pytest.param(name, inputs, outputs, options, positive, id=label))


def layers(d):
    x = tensor(d)
    for padding, activation in ((0, 3), (1, 0), (0, 2)):
        window = {"padding": padding, "strideH": 2, "strideW": 1, "fusedActivationFunction": activation}
        dilated = {**window, "dilationWFactor": 2}
        case("CONV_2D", [x, *weights(d, (5, 3, 2, 4), 5, 0)], result(d), ("Conv2D", dilated))
        depthwise = ("DepthwiseConv2D", {**dilated, "depthMultiplier": 2})
        case("DEPTHWISE_CONV_2D", [x, *weights(d, (1, 3, 2, 8), 8, 3)], result(d), depthwise)
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")[: 3 if d == "float32" else 2]:
            case(name, [x], x, ("Pool2D", {**window, "filterHeight": 3, "filterWidth": 2}))
        filters, bias = weights(d, (5, 3, 2, 4), 5, 0)
        for size in ((2, 13, 6, 5), (2, 14, 6, 5)) if padding == 0 else ((2, 15, 7, 5), (2, 16, 7, 5)):
            case("TRANSPOSE_CONV", [const(size), filters, x, bias], result(d, size), ("TransposeConv", window))
    case("CONV_2D", [x, *weights(d, (6, 3, 2, 2), 6, 0)], result(d), ("Conv2D", {"strideH": 1, "strideW": 1}))
    case("FULLY_CONNECTED", [x, *weights(d, (5, 12), 5)], result(d), ("FullyConnected", {"fusedActivationFunction": 1}))
    case("FULLY_CONNECTED", [x, *weights(d, (5, 4), 5, 0)], result(d), ("FullyConnected", {"keepNumDims": True}))
    case("SOFTMAX", [x], tensor(d, IMAGE, 1 / 256, -128), ("Softmax", {"beta": 0.7}))
    case("LOG_SOFTMAX", [x], tensor(d, IMAGE, 1 / 16, 127))
    case("L2_NORMALIZATION", [x], tensor(d, IMAGE, 1 / 128, 0), ("L2Norm", {}))
    for sampling in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
        case("RESIZE_BILINEAR", [x, const([10, 5])], x, ("ResizeBilinear", sampling))
        case("RESIZE_NEAREST_NEIGHBOR", [x, const([10, 5])], x, ("ResizeNearestNeighbor", sampling))


def arithmetic(d):
    x, row, mask = tensor(d), tensor(d, (6, 1), 0.031, 4), T(IMAGE, "bool")
    for name in ("ADD", "SUB", "MUL"):
        for activation in (0, 3):
            case(name, [x, row], result(d), (name.title(), {"fusedActivationFunction": activation}))
    for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"):
        case(name, [x], result(d))
    case("LEAKY_RELU", [x], result(d), ("LeakyRelu", {"alpha": 0.2}))
    case("LOGISTIC", [x], tensor(d, IMAGE, 1 / 256, -128))
    case("TANH", [x], tensor(d, IMAGE, 1 / 128, 0))
    for approximate in (False, True):
        case("GELU", [x], result(d), ("Gelu", {"approximate": approximate}))
    case("PRELU", [x, row], result(d))
    for name in ("MAXIMUM", "MINIMUM"):
        case(name, [x, tensor(d, (4,))], x)
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        case(name, [x, row], mask)
    for keep in (False, True):
        for name in ("MEAN", "SUM"):
            case(name, [x, const([1, 2])], result(d), ("Reducer", {"keepDims": keep}))
        for name in ("REDUCE_MAX", "REDUCE_MIN"):
            case(name, [x, const([-1, 0])], x, ("Reducer", {"keepDims": keep}))
    case("ARG_MAX", [x, const(1)], T((), "int32"), ("ArgMax", {"outputType": 2}))
    case("ARG_MIN", [x, const([-1])], T((), "int64"), ("ArgMin", {"outputType": 4}))
    case("SELECT", [T((2,), "bool"), x, x], x)
    case("SELECT_V2", [T((4,), "bool"), x, x], x)


def movement(d):
    x = tensor(d)
    case("RESHAPE", [x, const([4, -1])], x)
    case("RESHAPE", [x], x, ("Reshape", {"newShape": [14, 24]}))
    case("SQUEEZE", [tensor(d, (2, 1, 3, 1))], x, ("Squeeze", {}))
    case("SQUEEZE", [tensor(d, (2, 1, 3, 1))], x, ("Squeeze", {"squeezeDims": [-1]}))
    case("EXPAND_DIMS", [x, const(-2)], x)
    case("TRANSPOSE", [x, const([3, 0, 2, 1])], x)
    case("CONCATENATION", [x, result(d) if d == "uint8" else x], x, ("Concatenation", {"axis": -2}))
    case("PACK", [x, x], x, ("Pack", {"axis": 1, "valuesCount": 2}))
    case("UNPACK", [x], [x, x], ("Unpack", {"axis": 0, "num": 2}))
    case("SPLIT", [const(2), x], [x] * 3, ("Split", {"numSplits": 3}))
    case("SPLIT_V", [x, const([2, -1, 1]), const(1)], [x] * 3, ("SplitV", {"numSplits": 3}))
    pairs = const([[0, 0], [1, 2], [3, 0], [0, 1]])
    case("PAD", [x, pairs], x)
    case("PADV2", [x, pairs, const([7], d, scale=x.scale, zero_point=x.zero_point)], x)
    for mode in (0, 1):
        case("MIRROR_PAD", [x, pairs], x, ("MirrorPad", {"mode": mode}))
    case("SLICE", [x, const([0, 1, 2, 0]), const([1, -1, 3, 4])], tensor(d, (1, 6, 3, 4)))
    bounds = [const([0, 5, 1, 0]), const([2, 0, 2, 3]), const([1, -2, 1, 1])]
    for masks in ({}, {"beginMask": 2, "endMask": 8, "shrinkAxisMask": 4}, {"newAxisMask": 1, "ellipsisMask": 2}):
        case("STRIDED_SLICE", [x, *bounds], x, ("StridedSlice", masks))
    case(
        "STRIDED_SLICE", [x, const([0, 1, 2, 1]), const([2] * 4), const([1] * 4)], x, ("StridedSlice", {"offset": True})
    )
    case("REVERSE_V2", [x, const([1])], x)
    case("TILE", [x, const([1, 2, 1, 3])], x)
    case("BROADCAST_TO", [tensor(d, (6, 1)), const(IMAGE)], x)
    case("GATHER", [x, const([[0, 5], [2, 2]])], x, ("Gather", {"axis": 2, "batchDims": 1}))
    case("GATHER_ND", [x, const([[0, 5], [1, 2]])], x)
    case("EMBEDDING_LOOKUP", [const([1, 0, 1]), tensor(d, (2, 5), 0.1, -128 * (d == "uint8"))], tensor(d))
    case("DEPTH_TO_SPACE", [x], x, ("DepthToSpace", {"blockSize": 2}))
    case("SPACE_TO_DEPTH", [tensor(d, (2, 4, 6, 3))], x, ("SpaceToDepth", {"blockSize": 2}))
    case("BATCH_TO_SPACE_ND", [x, const([2, 1]), const([[1, 0], [0, 2]])], x)
    case("BATCH_TO_SPACE_ND", [tensor(d, (4, 3, 2)), const([2]), const([[1, 0]])], x)
    case("SPACE_TO_BATCH_ND", [x, const([2, 4]), const([[1, 0], [0, 2]])], x)
    case("SPACE_TO_BATCH_ND", [tensor(d, (4, 3, 2)), const([2]), const([[1, 0]])], x)
    case("SHAPE", [x], T((4,), "int32"), ("Shape", {"outType": 2}))
    case("RANK", [x], T((), "int32"))
    case("TOPK_V2", [x, const(3)], [x, T((), "int32")])


for dtype in ALL:
    layers(dtype)
    arithmetic(dtype)
    movement(dtype)
for dtype in SIGNED:
    x = tensor(dtype)
    case("ABS", [x], result(dtype))
    case("EXP", [x], result(dtype))
    case("ELU", [x], result(dtype))
    case("SQUARED_DIFFERENCE", [x, tensor(dtype, (4,), 0.02)], result(dtype))
    case("RSQRT", [tensor(dtype, IMAGE, 0.05, -128)], tensor(dtype, IMAGE, 0.01, -128), positive=True)
    case("LOG", [tensor(dtype, IMAGE, 0.05, -128)], result(dtype), positive=True)
    case("BATCH_MATMUL", [x, tensor(dtype, (7, 3, 4), 0.004, 0)], result(dtype), ("BatchMatMul", {"adjY": True}))
    case("BATCH_MATMUL", [x, tensor(dtype, (6, 3), 0.004, 0)], result(dtype), ("BatchMatMul", {"adjX": True}))
for dtype in ("int8", "uint8"):
    case("QUANTIZE", [T(IMAGE)], result(dtype))
    case("QUANTIZE", [tensor("uint8")], result(dtype))
    case("QUANTIZE", [tensor("int8")], result(dtype))
    case("DEQUANTIZE", [tensor(dtype)], T(IMAGE))
case("DEQUANTIZE", [T(IMAGE, "float16")], T(IMAGE))
# Larger divisors make LiteRT shift by more than 31 bits, which turns quotients near 0 into 0 or 255.
case("DIV", [tensor("uint8"), const([9, 11, 12, 13], "uint8", scale=0.4, zero_point=10)], result("uint8"), ("Div", {}))

WIDE, WIDER = T(IMAGE, "int16", 0.0002), T(IMAGE, "int16", 0.00031)
for name in ("ADD", "SUB", "MUL"):
    case(
        name, [WIDE, T((4,), "int16", 0.0001)], WIDER, (name.title(), {"potScaleInt16": False} if name != "MUL" else {})
    )
for name in ("RELU", "RELU6", "ABS", "QUANTIZE"):
    case(name, [WIDE], WIDER)
case("LEAKY_RELU", [WIDE], WIDER, ("LeakyRelu", {"alpha": 0.2}))
case("MEAN", [WIDE, const([1, 2])], WIDER, ("Reducer", {}))
case("RESIZE_BILINEAR", [WIDE, const([10, 5])], WIDE, ("ResizeBilinear", {}))
for name in ("LOGISTIC", "TANH", "SOFTMAX"):
    case(name, [WIDE], T(IMAGE, "int16", 2**-15), ("Softmax", {"beta": 1.0}) if name == "SOFTMAX" else None)
for name, kind, shape, axis in (
    ("CONV_2D", "Conv2D", (4, 3, 2, 4), 0),
    ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 2, 4), 3),
    ("FULLY_CONNECTED", "FullyConnected", (4, 24), None),
):
    filters, bias = weights("int8", shape, 4, axis)
    bias = const(bias.data, "int64", scale=filters.scale * np.float32(WIDE.scale))
    case(name, [WIDE, filters, bias], WIDER, (kind, {} if axis is None else {"strideH": 1, "strideW": 2}))
case("DEQUANTIZE", [WIDE], T(IMAGE))
for name in ("EXP", "LOG", "RSQRT", "SQRT", "NEG"):
    case(name, [WIDE], WIDER, positive="SQRT" in name)
for approximate in (False, True):
    case("GELU", [WIDE], WIDER, ("Gelu", {"approximate": approximate}))
for name in ("ADD", "SUB"):
    fine, coarse = T(IMAGE, "int16", 2**-15), T(IMAGE, "int16", 2**-11)
    case(name, [coarse, fine], coarse, (name.title(), {"fusedActivationFunction": 1}))
    case(name, [fine, coarse], coarse, (name.title(), {}))
    case(name, [fine, coarse], coarse)
for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
    case(name, [WIDE], WIDE, ("Pool2D", {"strideH": 2, "strideW": 1, "filterHeight": 3, "filterWidth": 2}))
case("PRELU", [WIDE, tensor("int8", (4,), 0.01, 0)], WIDER)
case("LESS", [WIDE, WIDER], T(IMAGE, "bool"))
case("CONCATENATION", [WIDE, WIDER], WIDE, ("Concatenation", {"axis": 1}))
narrow_sums = ("TransposeConv", {"strideH": 1, "strideW": 1, "quantizedBiasType": 2})
case("TRANSPOSE_CONV", [const(IMAGE), weights("int8", (4, 2, 2, 4), 4, 0)[0], WIDE], WIDER, narrow_sums)
for dtype in ("int8", "uint8"):
    case("SOFTMAX", [tensor(dtype)], T(IMAGE, "int16", 2**-16, -(2**15)), ("Softmax", {"beta": 1.0}))
    case("MUL", [WIDE, T(IMAGE, "int16", 2**-15)], result(dtype), ("Mul", {}))
case("TANH", [tensor("uint8")], T(IMAGE, "uint8", 0.01, 100))
# logistic(2 / 256) lies so near a tie that each of LiteRT's float32 steps counts.
case("LOGISTIC", [const([-126], "int8", scale=2**-8, zero_point=-128)], T((1,), "int8", 2**-8, -128))
case("LOG", [tensor("int8")], result("int8"))
case("BATCH_MATMUL", [tensor("int8"), tensor("int8", (4, 3))], T(IMAGE, "int32"), ("BatchMatMul", {}))

X, MASK, WHOLE = T(IMAGE), T(IMAGE, "bool"), T(IMAGE, "int32")
for name in ("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE"):
    case(name, [X], X)
case("SQRT", [X], X, positive=True)
case("POW", [X, T((4,))], X, positive=True)
for operand in (X, WHOLE):
    divisor = const([3, -2, 7, -5], operand.dtype)
    case("DIV", [operand, divisor], operand, ("Div", {"fusedActivationFunction": 1}))
    case("FLOOR_DIV", [operand, divisor], operand)
    case("FLOOR_MOD", [operand, divisor], operand)
    case("ADD_N", [operand] * 3, operand)
    case("CUMSUM", [operand, const(1)], operand, ("Cumsum", {"exclusive": True, "reverse": True}))
    case("FILL", [const([2, 3]), T((), operand.dtype)], operand)
    case("RANGE", [const(value, operand.dtype) for value in (9, 1, -3)], operand)
    on, off = const(5, operand.dtype), const(-1, operand.dtype)
    case("ONE_HOT", [const([[0, 2], [-1, 7]]), const(3), on, off], operand, ("OneHot", {"axis": 1}))
    case("SCATTER_ND", [const([[3], [0], [3]]), T((3, 2), operand.dtype), const([5, 2])], operand)
case("REDUCE_PROD", [X, const([3])], X, ("Reducer", {}))
case("BROADCAST_ARGS", [const([2, 1, 3]), const([4, 1])], WHOLE)
case("BITWISE_XOR", [WHOLE, WHOLE], WHOLE)
case("RIGHT_SHIFT", [WHOLE, const([0, 1, 5, 31])], WHOLE)
case("CAST", [X], WHOLE)
case("CAST", [WHOLE], T(IMAGE, "uint8"))
case("LOGICAL_NOT", [MASK], MASK)
for name in ("LOGICAL_AND", "LOGICAL_OR"):
    case(name, [MASK, T((4,), "bool")], MASK)
for name in ("REDUCE_ANY", "REDUCE_ALL"):
    case(name, [MASK, const([0])], MASK, ("Reducer", {}))
response = {"radius": 1, "bias": 0.8, "alpha": 0.3, "beta": 0.6}
case("LOCAL_RESPONSE_NORMALIZATION", [X], X, ("LocalResponseNormalization", response))
volume, strides = T((1, 3, 4, 5, 2)), {"strideD": 1, "strideH": 2, "strideW": 2}
case("CONV_3D", [volume, *weights("float32", (2, 3, 2, 2, 3), 3)], volume, ("Conv3D", strides))
filters, bias = weights("float32", (2, 3, 2, 3, 2), 3)
case("CONV_3D_TRANSPOSE", [const([1, 3, 8, 9, 3]), filters, volume, bias], volume, ("Conv3D", strides))
detection = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 2, "nms_score_threshold": -9.0}
detection |= {"nms_iou_threshold": 0.5, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
boxes = [T((1, 20, 4)), T((1, 20, 3)), const(RNG.uniform(0.1, 0.9, (20, 4)), "float32")]
case("TFLite_Detection_PostProcess", boxes, [T(())] * 4, bytes(flexbuffers.Dumps(detection)))

for name in ("SUM", "PROD", "MAX", "MIN"):
    case(f"UNSORTED_SEGMENT_{name}", [X, const([[0, 3, -1, 0, 3, 1, 1]] * 2), const([5])], X)
case("SEGMENT_SUM", [T((4, 3)), const([0, 0, 1, 2])], X)
case("SPARSE_TO_DENSE", [const([[0, 1], [2, 0]]), const([3, 2]), T((2,)), T(())], X, ("SparseToDense", {}))
case("SPARSE_TO_DENSE", [const([4, 1]), const([5]), T(()), T(())], X, ("SparseToDense", {}))
for sizes, starts in (((2, 3, 6, 4), [1, 2, 0, 0]), ((1, 3, 2, 4), [1, 9, -1, 0]), (IMAGE, [1] * 4)):
    case("DYNAMIC_UPDATE_SLICE", [X, T(sizes), const(starts)], X)
case("REVERSE_SEQUENCE", [X, const([3, 7])], X, ("ReverseSequence", {"seqDim": 1}))
case("REVERSE_SEQUENCE", [X, const([0, 1, 6, 4])], X, ("ReverseSequence", {"seqDim": 2, "batchDim": 3}))
case("MATRIX_DIAG", [X], X)
case("MATRIX_SET_DIAG", [X, T((2, 7, 4))], X)
case("MATRIX_SET_DIAG", [T((2, 3, 5)), T((2, 3))], X)
case("WHERE", [MASK], T((1, 4), "int64"))
case("UNIQUE", [T((300,), "int8")], [T((1,), "int8"), T((300,), "int32")], ("Unique", {}))
case("BUCKETIZE", [X], WHOLE, ("Bucketize", {"boundaries": [-1, 0, 0.5]}))
case("BITCAST", [X], WHOLE)
case("FAKE_QUANT", [X], X, ("FakeQuant", {"min": -0.7, "max": 1.3, "numBits": 4}))
case("ATAN2", [X, const(RNG.standard_normal(IMAGE), "float32")], X)
EDGES = np.meshgrid(*[[0.0, -0.0, 2, -2, np.inf, -np.inf]] * 2)
case("ATAN2", [const(it, "float32") for it in EDGES], X)
corners = RNG.random((30, 2))
limits = [const(np.hstack([corners, corners + 0.5]), "float32"), T((30,)), const(12), *[const(0.3, "float32")] * 2]
case("NON_MAX_SUPPRESSION_V4", limits, [T((12,), "int32"), T((), "int32")])
case("NON_MAX_SUPPRESSION_V5", [*limits, const(0, "float32")], [T((12,), "int32"), T((12,)), T((), "int32")])


def values_for(described, positive):
    array = random_array(np.random.default_rng(len(described.shape)), described.shape, described.dtype)
    if not positive:
        return array
    return np.abs(array) + np.float32(0.1) if described.scale is None else np.maximum(array, described.zero_point + 1)


@pytest.mark.parametrize(("name", "inputs", "outputs", "options", "positive"), CASES)
def test_a_builtin_agrees_with_litert(name, inputs, outputs, options, positive):
    data = single(name, inputs, outputs, options)
    arrays = {f"t{index}": values_for(it, positive) for index, it in enumerate(inputs) if it.data is None}
    # This reference kernel drops the last cell of its window. LiteRT's default one is as documented.
    flawed = name == "LOCAL_RESPONSE_NORMALIZATION"
    runner = litert(data, arrays.values(), "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if flawed else "BUILTIN_REF")
    results = opwright.load_model(data, backend="reference").run(arrays)
    assert len(results) == len(outputs)
    for details in runner.get_output_details():
        ours, theirs = results[details["name"]], runner.get_tensor(details["index"])
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("part", ["REAL", "IMAG", "COMPLEX_ABS"])
@pytest.mark.parametrize(("rows", "lengths"), [(1, [1, 16]), (3, [4, 8])])
def test_the_parts_of_a_fourier_transform(part, rows, lengths):
    shape = (2, lengths[0], lengths[1] // 2 + 1)
    spectra = [T(it, "complex64") for it in (shape, (*shape, 1), shape, (2, shape[1] * shape[2]))]
    operators = [
        ("RFFT2D", [0, 1], [4], None),
        ("EXPAND_DIMS", [4, 2], [5], None),
        ("SQUEEZE", [5], [6], ("Squeeze", {"squeezeDims": [-1]})),
        ("RESHAPE", [6, 3], [7], None),
        (part, [7], [8], None),
    ]
    tensors = [T((2, rows, 12)), const(lengths), const(-1), const([2, -1]), *spectra, T(spectra[-1].shape)]
    data, x = build(tensors, operators, [8]), values_for(tensors[0], False)
    ours = opwright.load_model(data, backend="reference").run(x)["t8"]
    np.testing.assert_allclose(ours, litert(data, [x]).get_tensor(8), atol=1e-5, strict=True)


def assert_agrees_with_xnnpack(tensors, operators):
    """LiteRT runs MediaPipe's operators only through this delegate."""
    data, x = build(tensors, operators, [len(tensors) - 1]), values_for(tensors[0], False)
    runner = interpreter.Interpreter(model_content=data)
    runner.allocate_tensors()
    runner.set_tensor(0, x)
    runner.invoke()
    [ours] = opwright.load_model(data, backend="reference").run(x).values()
    np.testing.assert_allclose(ours, runner.get_tensor(len(tensors) - 1), atol=1e-5, strict=True)


@pytest.mark.parametrize(("padding", "window", "sizes"), [(1, 2, (14, 12)), (1, 4, (14, 12)), (2, 3, (15, 13))])
def test_mediapipes_transposed_convolution(padding, window, sizes):
    tensors = [X, *weights("float32", (3, window, window, 4), 3), T((2, *sizes, 3))]
    options = struct.pack("<3i", padding, 2, 2)
    assert_agrees_with_xnnpack(tensors, [("Convolution2DTransposeBias", [0, 1, 2], [3], options)])


def test_mediapipes_pooling_and_unpooling():
    whole, pooled, options = T((2, 6, 6, 4)), T((2, 3, 3, 4)), struct.pack("<10i", 2, *[2] * 4, *[0] * 5)
    operators = [("MaxPoolingWithArgmax2D", [0], [1, 2], options), ("MaxUnpooling2D", [1, 2], [3], options)]
    assert_agrees_with_xnnpack([whole, pooled, pooled, whole], operators)
    data = single("MaxPoolingWithArgmax2D", [T((1, 2, 2, 1))], [T((1, 1, 1, 1))] * 2, options)
    results = opwright.load_model(data, backend="reference").run(np.float32([3, 1, 7, 2]).reshape(1, 2, 2, 1))
    assert [it.item() for it in results.values()] == [7, np.float32(2.1)]


def test_every_builtin_is_tested_and_documented():
    names = {name.removeprefix("custom ") for name in BUILTINS}
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_tflite*.py"))
    assert [name for name in names - {parameters.values[0] for parameters in CASES} if f'"{name}"' not in tests] == []
    page = (ROOT / "docs" / "tflite.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []
