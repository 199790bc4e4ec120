"""Each convention's defaults against the framework itself: both sides get only what they cannot do without."""

import ml_dtypes
import numpy as np
import pytest

import opwright
from opwright.core.params import convention_defaults
from opwright.ops.registry import operators
from support.oracles.onnx_node import run_onnx
from support.oracles.tflite_node import Tensor, run_tflite
from support.prerequisites import oracle


def normal(*shape, scale=1.0, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(dtype)


def one(array):
    return {"input": array}


IMAGE, MATRIX = one(normal(2, 4, 5, 6, scale=3)), one(normal(4, 6, scale=3))
# An epsilon shows only on values that are about as small as its root.
SMALL = one(normal(2, 4, 5, 6, scale=1e-3))
STATISTICS = {"mean": normal(4, scale=1e-3), "variance": normal(4, scale=1e-3) ** 2}
ONES, ZEROS, ROW = np.ones(4, np.float32), np.zeros(4, np.float32), np.ones(6, np.float32)
WINDOW = {"window": 3, "padding": 1}
UNEVEN = {"window": 2, "strides": 2, "padding": 1, "rounding": "ceil"}
BYTES = {"a": np.array([100, -100], np.int8), "b": np.array([100, 100], np.int8)}
PAIR = {"a": normal(3, 4), "b": normal(3, 4)[::-1].copy()}
INDEXED = MATRIX | {"indices": np.array([1, -1])}
CHOICE = {"condition": np.array([True, False]), "x": normal(2, 2), "y": np.zeros((2, 2), np.float32)}
CURVES = {"leaky_relu": "LeakyRelu", "elu": "Elu", "selu": "Selu", "celu": "Celu", "hard_sigmoid": "HardSigmoid"}
CURVES |= {"softplus": "Softplus", "gelu": "Gelu", "tanh": "Tanh", "mish": "Mish", "hard_swish": "HardSwish"}

PYTORCH = [
    *(
        ("activation", {"function": name}, MATRIX, lambda t, f, x, name=name: getattr(f, name.replace("d_", "d"))(x))
        for name in CURVES
    ),
    ("add", {}, BYTES, lambda t, f, a, b: a + b),
    ("argmax", {}, IMAGE, lambda t, f, x: t.argmax(x)),
    ("argmin", {"axis": 1}, IMAGE, lambda t, f, x: t.argmin(x, 1)),
    ("batch_norm", {}, SMALL | STATISTICS, lambda t, f, x, mean, variance: f.batch_norm(x, mean, variance)),
    ("cast", {"dtype": "int8"}, one(np.array([300, -200])), lambda t, f, x: x.to(t.int8)),
    ("concat", {}, {"input_0": normal(2, 3), "input_1": normal(2, 3)}, lambda t, f, *parts: t.cat(parts)),
    ("conv2d", {}, IMAGE | {"weights": normal(3, 4, 2, 3)}, lambda t, f, x, w: f.conv2d(x, w)),
    ("conv_transpose2d", {}, IMAGE | {"weights": normal(4, 4, 2, 3)}, lambda t, f, x, w: f.conv_transpose2d(x, w)),
    ("depth_to_space", {"block_size": 2}, one(normal(1, 8, 2, 3)), lambda t, f, x: f.pixel_shuffle(x, 2)),
    ("flatten", {}, IMAGE, lambda t, f, x: t.flatten(x)),
    ("fully_connected", {}, IMAGE | {"weights": normal(3, 6)}, lambda t, f, x, w: f.linear(x, w)),
    ("gather", {}, INDEXED, lambda t, f, x, indices: x[indices]),
    ("greater", {}, PAIR, lambda t, f, a, b: a > b),
    ("group_norm", {"groups": 2}, SMALL, lambda t, f, x: f.group_norm(x, 2)),
    ("instance_norm", {}, SMALL, lambda t, f, x: f.instance_norm(x)),
    ("l2_normalize", {}, one(normal(2, 4, 5, scale=1e-12)), lambda t, f, x: f.normalize(x)),
    ("layer_norm", {}, SMALL, lambda t, f, x: f.layer_norm(x, [6])),
    (
        "local_response_norm",
        {"size": 2},
        one(normal(1, 4, 2, 2, scale=99)),
        lambda t, f, x: f.local_response_norm(x, 2),
    ),
    ("pad", {"padding": 1}, MATRIX, lambda t, f, x: f.pad(x, [1] * 4)),
    ("pool2d", {"kind": "avg", **WINDOW}, IMAGE, lambda t, f, x: f.avg_pool2d(x, 3, padding=1)),
    ("pool2d", {"kind": "l2", "window": 2}, IMAGE, lambda t, f, x: f.lp_pool2d(x, 2, 2)),
    (
        "pool2d",
        {"kind": "max", "indices": True, **UNEVEN},
        IMAGE,
        lambda t, f, x: f.max_pool2d(x, 2, 2, 1, ceil_mode=True, return_indices=True),
    ),
    ("range", {"end": 0, "dtype": "int64"}, {}, lambda t, f: t.arange(0)),
    ("reduce", {"kind": "sum", "axes": []}, IMAGE, lambda t, f, x: x.sum([])),
    ("resize", {"sizes": [7, 4]}, IMAGE, lambda t, f, x: f.interpolate(x, [7, 4])),
    *(
        ("resize", {"sizes": [7, 4], "mode": ours}, IMAGE, lambda t, f, x, it=theirs: f.interpolate(x, [7, 4], mode=it))
        for ours, theirs in (("linear", "bilinear"), ("cubic", "bicubic"), ("area", "area"))
    ),
    *(
        ("rms_norm", {}, one(normal(3, 6, scale=scale, dtype=dtype)), lambda t, f, x: f.rms_norm(x, [6]))
        for dtype, scale in ((np.float32, 1e-3), (np.float16, 1e-3), (ml_dtypes.bfloat16, 1e-3), (np.float64, 1e-8))
    ),
    ("select", {}, CHOICE, lambda t, f, *operands: t.where(*operands)),
    ("slice", {"starts": [-3], "ends": [-1]}, MATRIX, lambda t, f, x: x[-3:-1]),
    ("split", {"count": 3}, one(normal(5, 2)), lambda t, f, x: t.chunk(x, 3)),
    ("top_k", {"k": 2}, MATRIX, lambda t, f, x: t.topk(x, 2)),
    ("triangular", {}, MATRIX, lambda t, f, x: t.triu(x)),
    ("unstack", {}, MATRIX, lambda t, f, x: t.unbind(x)),
]

# Our operator, parameters and inputs; then ONNX's operator, its further inputs and its attributes.
KERNEL = {"kernel_shape": [3, 3], "pads": [1] * 4}
REGIONS = {"rois": np.array([[0.3, 0.2, 5.4, 4.1]], np.float32), "batch_indices": np.array([1])}
SEQUENCE = {"input": normal(3, 2, 4)}
ONNX = [
    *(("activation", {"function": ours}, MATRIX, theirs, [], {}) for ours, theirs in CURVES.items()),
    ("activation", {"function": "thresholded_relu"}, MATRIX, "ThresholdedRelu", [], {}),
    ("add", {}, BYTES, "Add", [], {}),
    ("argmax", {}, IMAGE, "ArgMax", [], {}),
    ("batch_norm", {}, {**SMALL, "gamma": ONES, "beta": ZEROS, **STATISTICS}, "BatchNormalization", [], {}),
    ("conv_transpose2d", {}, IMAGE | {"weights": normal(4, 4, 2, 3)}, "ConvTranspose", [], {}),
    ("depth_to_space", {"block_size": 2}, one(normal(1, 8, 2, 3)), "DepthToSpace", [], {"blocksize": 2}),
    ("flatten", {}, IMAGE, "Flatten", [], {}),
    ("gather", {}, INDEXED, "Gather", [], {}),
    ("gather_elements", {}, MATRIX | {"indices": np.array([[1, -1]])}, "GatherElements", [], {}),
    ("gemm", {}, {"a": normal(3, 3), "b": normal(3, 4), "c": normal(4)}, "Gemm", [], {}),
    ("greater", {}, PAIR, "Greater", [], {}),
    ("group_norm", {"groups": 2}, SMALL, "GroupNormalization", [ONES, ZEROS], {"num_groups": 2}),
    *(
        (ours, {}, SEQUENCE | weights, theirs, [], {"hidden_size": 5})
        for ours, theirs, rows in (
            ("rnn_sequence", "RNN", 5),
            ("gru_sequence", "GRU", 15),
            ("lstm_sequence", "LSTM", 20),
        )
        for weights in [{"weights": normal(1, rows, 4), "recurrent_weights": normal(1, rows, 5)}]
    ),
    ("instance_norm", {}, SMALL, "InstanceNormalization", [ONES, ZEROS], {}),
    ("l2_normalize", {}, one(normal(2, 4, 5, scale=1e-6)), "LpNormalization", [], {}),
    ("layer_norm", {}, SMALL, "LayerNormalization", [ROW], {}),
    ("local_response_norm", {"size": 3}, one(normal(1, 4, 2, 2, scale=99)), "LRN", [], {"size": 3}),
    ("log_softmax", {}, IMAGE, "LogSoftmax", [], {}),
    ("mean_stddev_norm", {}, one(normal(2, 4, 5, 6, scale=1e-4)), "MeanVarianceNormalization", [], {}),
    ("mod", {}, {"a": np.array([-7, 7]), "b": np.array([3, -3])}, "Mod", [], {}),
    ("one_hot", {"depth": 4}, {"indices": np.array([1, -1])}, "OneHot", [np.array(4), np.float32([0, 1])], {}),
    ("pool2d", {"kind": "avg", **WINDOW}, IMAGE, "AveragePool", [], KERNEL),
    ("pool2d", {"kind": "l2", **WINDOW}, IMAGE, "LpPool", [], KERNEL),
    ("pool2d", {"kind": "max", "indices": True, **WINDOW}, IMAGE, "MaxPool", [], KERNEL | {"outputs": 2}),
    ("quantize", {}, one(np.float32([0.5, 1.5, 2.5, 999])) | {"scale": np.float32(1)}, "QuantizeLinear", [], {}),
    ("reduce", {"kind": "sum", "axes": []}, IMAGE, "ReduceSum", [np.zeros(0, np.int64)], {}),
    ("reshape", {"shape": [0, -1]}, IMAGE, "Reshape", [np.array([0, -1])], {}),
    *(
        ("resize", {"sizes": [2, 4, 7, 4], **mode}, IMAGE, "Resize", [None, None, np.array([2, 4, 7, 4])], mode)
        for mode in ({}, {"mode": "linear"}, {"mode": "cubic"})
    ),
    ("rms_norm", {}, SMALL, "RMSNormalization", [ROW], {"opset": 23}),
    ("roi_align", {"pooled_size": 1}, IMAGE | REGIONS, "RoiAlign", [], {}),
    ("select", {}, CHOICE, "Where", [], {}),
    ("slice", {"starts": [-3], "ends": [-1]}, MATRIX, "Slice", [np.array([-3]), np.array([-1])], {}),
    ("softmax", {}, IMAGE, "Softmax", [], {}),
    ("split", {"count": 3}, one(normal(5, 2)), "Split", [], {"num_outputs": 3, "outputs": 3}),
    ("top_k", {"k": 2}, MATRIX, "TopK", [np.array([2])], {"outputs": 2}),
    ("triangular", {}, MATRIX, "Trilu", [], {}),
]

# TFLite's files state most options. These are the points on which they say nothing.
POOL = {"options": "Pool2DOptions", "strideH": 1, "strideW": 1, "filterHeight": 3, "filterWidth": 3}
SAME = {"window": 3, "padding": "same_upper"}
TFLITE = [
    ("add", {}, {port: x.astype(np.int32) << 24 for port, x in BYTES.items()}, "ADD", [], {"options": "AddOptions"}),
    ("argmax", {"axis": 1}, IMAGE, "ARG_MAX", [np.int32([1])], {"options": "ArgMaxOptions", "outputType": 4}),
    ("cast", {"dtype": "int8"}, one(np.int32([300, -200])), "CAST", [], {}),
    ("fully_connected", {}, IMAGE | {"weights": normal(3, 6)}, "FULLY_CONNECTED", [], {}),
    ("fully_connected", {}, IMAGE | {"weights": normal(3, 120)}, "FULLY_CONNECTED", [], {}),
    ("gather", {}, MATRIX | {"indices": np.array([1, 0])}, "GATHER", [], {}),
    ("greater", {}, PAIR, "GREATER", [], {}),
    ("l2_normalize", {}, one(normal(2, 4, 5, scale=3e-7)), "L2_NORMALIZATION", [], {}),
    ("pool2d", {"kind": "avg", **SAME}, IMAGE, "AVERAGE_POOL_2D", [], POOL),
    ("pool2d", {"kind": "l2", **SAME}, IMAGE, "L2_POOL_2D", [], POOL),
    ("reduce", {"kind": "sum", "axes": [1]}, IMAGE, "SUM", [np.int32([1])], {"options": "ReducerOptions"}),
    ("resize", {"sizes": [7, 4]}, IMAGE, "RESIZE_BILINEAR", [np.int32([7, 4])], {"options": "ResizeBilinearOptions"}),
    ("select", {}, CHOICE, "SELECT_V2", [], {}),
    ("top_k", {"k": 2}, MATRIX, "TOPK_V2", [np.array(2, np.int32)], {}),
]


def ours(convention, operator, params, inputs):
    result = opwright.compute(operator, {"convention": convention, "params": params, "backend": "reference"}, **inputs)
    return list(result.values()) if isinstance(result, dict) else [result]


def assert_same(results, wanted):
    for result, expected in zip(results, wanted if isinstance(wanted, list) else [wanted]):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        tolerance = 1e-2 if result.dtype.itemsize == 2 else 1e-4
        np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol=tolerance, atol=2e-5)


def rows(table):
    return pytest.mark.parametrize("row", table, ids=[row[0] for row in table])


@rows(PYTORCH)
def test_pytorch(row):
    operator, params, inputs, run = row
    torch = oracle("torch")
    tensors = [torch.tensor(x.astype(float)).to(getattr(torch, x.dtype.name)) for x in inputs.values()]
    wanted = run(torch, torch.nn.functional, *tensors)
    wanted = [x.double().numpy().astype(str(x.dtype)[6:]) for x in (wanted if isinstance(wanted, tuple) else [wanted])]
    assert_same(ours("pytorch", operator, params, inputs), wanted)


@rows(ONNX)
def test_onnx(row):
    operator, params, inputs, op_type, more, attributes = row
    assert_same(ours("onnx", operator, params, inputs), run_onnx(op_type, [*inputs.values(), *more], **attributes))


@rows(TFLITE)
def test_tflite(row):
    operator, params, inputs, builtin, more, options = row
    results = ours("tflite", operator, params, inputs)
    tensors = [*map(Tensor, inputs.values()), *(Tensor(x, constant=True) for x in more)]
    assert_same(results, run_tflite(builtin, tensors, [Tensor(x) for x in results], **options))


def test_every_epsilon_is_tried():
    tried = {row[0] for row in (*PYTORCH, *ONNX, *TFLITE)} | {"fuse_batch_norm"}
    assert {name for name, it in operators().items() if "epsilon" in it.params.model_fields} <= tried
    for convention, table in (("pytorch", PYTORCH), ("onnx", ONNX)):
        for name in tried - {row[0] for row in table} - {"fuse_batch_norm"}:
            epsilons = convention_defaults(operators()[name].params).get("epsilon", {})
            assert epsilons.get(convention) == epsilons.get("acl"), (name, convention)
