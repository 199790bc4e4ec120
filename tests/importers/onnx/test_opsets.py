"""What changed between opsets, and what the node tests leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import opwright
from tests.importers.onnx.building import model_of, session_of

_random = np.random.default_rng(0)
_SHAPES = {"c": (4,), "g": (2,), "cell": (4, 5, 6), "w1": (6, 2, 3), "wt": (4, 3, 3, 3), "w": (2, 8, 6), "r": (2, 8, 2)}
CONSTANTS = {name: _random.uniform(0.5, 1, shape).astype(np.float32) for name, shape in _SHAPES.items()} | {
    "scales": np.array([1, 1, 0.7, 1.6], np.float32),
    "none": np.zeros(0, np.float32),
    "rows": np.array([2, 4, 30]),
    "steps": np.array([8, 5, 6]),
}
CASES = [
    (7, "y = Softmax(x)"),
    (11, "y = LogSoftmax <axis = -2> (x)"),
    (13, "y = Softmax <axis = 1> (x)"),
    (7, "y = Clip <min = -0.5> (x)"),
    (7, 'y = Pad <pads = [0,0,1,2,0,0,2,1], mode = "reflect"> (x)'),
    (7, "y = Pad <pads = [0,0,1,-2,0,1,2,1], value = 3.0> (x)"),
    (7, "y = Slice <starts = [1,-4], ends = [100,-1], axes = [1,3]> (x)"),
    (7, "a, y = Split <axis = 1, split = [1,3]> (x)"),
    (7, "a = Unsqueeze <axes = [0,3]> (x)  y = Squeeze <axes = [3]> (a)"),
    (11, "a = Unsqueeze <axes = [1]> (x)  y = Squeeze <axes = [1,1,-4]> (a)"),
    (11, "a = Transpose <perm = [0,2,3,1]> (x)  y = LayerNormalization(a, c, c)"),
    (7, "y = ReduceSum <axes = [1,3], keepdims = 0> (x)"),
    (13, "y = ReduceMean(x)"),
    (13, "y = ReduceMax <axes = [1,-3,1]> (x)"),
    (7, "y, i = TopK <k = 2, axis = 2> (x)"),
    (7, "y = BatchNormalization <spatial = 0> (x, cell, cell, cell, cell)"),
    (9, "y = BatchNormalization <epsilon = 0.1> (x, c, c, c, c)"),
    (7, "y = Upsample <scales = [1.0,1.0,2.0,1.5]> (x)"),
    (10, "y = Resize(x, scales)"),
    (10, 'y = Resize <mode = "linear"> (x, scales)'),
    (11, 'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (x, none, scales)'),
    (13, 'y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , scales)'),
    (7, "y = Dropout <ratio = 0.3> (x)"),
    (7, "y = AveragePool <kernel_shape = [3,2], pads = [1,0,1,1]> (x)"),
    (19, "y = AveragePool <kernel_shape = [2,3], strides = [2,2], ceil_mode = 1, count_include_pad = 1> (x)"),
    (18, "y = LpPool <kernel_shape = [2,3], strides = [2,2], ceil_mode = 1, p = 3> (x)"),
    (11, 'a = Reshape(x, rows)  y = Conv <group = 2, strides = [2], auto_pad = "SAME_LOWER"> (a, w1)'),
    (11, "y = ConvTranspose <strides = [2,2], output_shape = [10,12]> (x, wt)"),
    (11, 'y = ConvTranspose <strides = [2,2], auto_pad = "SAME_LOWER", group = 2> (x, wt)'),
    (
        7,
        'a = Reshape(x, steps)  y = LSTM <hidden_size = 2, direction = "bidirectional", activation_alpha = [0.3, 0.1],'
        ' activation_beta = [0.4], activations = ["HardSigmoid","Tanh","Tanh","Sigmoid","LeakyRelu","Tanh"]> (a, w, r)',
    ),
    (
        13,
        "m = ReduceMax <keepdims = 0> (x)  k = Cast <to = 9> (m)  y = If (k) <"
        "then_branch = t () => (float[] p) { p = Neg(x) }, else_branch = e () => (float[] q) { q = Abs(x) }>",
    ),
]


@pytest.mark.parametrize(("opset", "nodes"), CASES)
def test_agrees_with_onnx_runtime(opset, nodes):
    model = model_of(f"(float[2,4,5,6] x) => (float[] y) {{ {nodes} }}", opset, **CONSTANTS)
    x = np.random.default_rng(1).standard_normal((2, 4, 5, 6), np.float32)
    ours, theirs = opwright.onnx_backend.prepare(model).run([x])["y"], session_of(model).run(None, {"x": x})[0]
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("pool", ["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1,", "LpPool <"])
def test_windows_at_the_end_of_the_input_are_counted_as_onnx_runtime_counts_them(opset, pool):
    paddings = ('auto_pad = "VALID"', "pads = [0,0]", "pads = [1,0]")
    for (size, window, stride), padding, ceil in itertools.product(
        [(17, 2, 2), (2, 3, 3), (2, 4, 3), (2, 3, 2), (1, 4, 4), (2, 4, 1)], paddings, (0, 1)
    ):
        if ("Lp" in pool and ceil and opset < 18) or size + (padding == paddings[2]) + 2 * stride <= window:
            continue
        attributes = f"kernel_shape = [{window}], strides = [{stride}], {padding}{', ceil_mode = 1' * ceil}"
        model = model_of(f"(float[1,2,{size}] x) => (float[] y) {{ y = {pool} {attributes}> (x) }}", opset)
        x = np.arange(1, 2 * size + 1, dtype=np.float32).reshape(1, 2, size)
        ours, theirs = opwright.onnx_backend.run_model(model, [x])[0], session_of(model).run(None, {"x": x})[0]
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True, err_msg=f"{size}: {attributes}")
