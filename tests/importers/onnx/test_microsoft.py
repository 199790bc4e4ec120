"""The operators of ONNX Runtime's optimisers and quantisers, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from tests.importers.onnx.building import assert_agrees, integers, normal

X, VECTOR = normal(2, 5, 8), normal(8)
IMAGE = {"x": normal(1, 3, 6, 6), "w": normal(4, 3, 3, 3), "b": normal(4)}
SKIP = {"x": X, "s": normal(5, 8), "g": VECTOR, "b": normal(8, seed=1)}
EMBEDDING = {
    "ids": integers(0, 9, 2, 5, dtype=np.int32),
    "kinds": integers(0, 2, 2, 5, dtype=np.int32),
    "words": normal(9, 8),
    "places": normal(7, 8),
    "segments": normal(2, 8),
    "g": VECTOR,
    "mask": np.int32([[1, 1, 1, 0, 0], [1] * 5]),
}
BYTES = {
    "x": integers(0, 256, 1, 5, 6, 3, dtype=np.uint8),
    "w": integers(0, 100, 4, 3, 2, 2, dtype=np.uint8),
    "s": np.array(0.003, np.float32),
    "z": np.array(50, np.uint8),
}
CASES = [
    ("y = @FastGelu(x)  y1 = @FastGelu(x, b)  y2 = @BiasGelu(x, b)  y3 = @QuickGelu(x)", {"x": X, "b": VECTOR}),
    ('y = @FusedConv <activation = "Clip", activation_params = [0.0, 2.0], pads = [1,1,1,1]> (x, w, b)', IMAGE),
    ('y = @FusedConv <activation = "HardSigmoid", activation_params = [0.3, 0.4]> (x, w)', IMAGE),
    (
        'y = @FusedConv <activation = "LeakyRelu", activation_params = [0.3]> (x, w, b, z)',
        IMAGE | {"z": normal(1, 4, 4, 4)},
    ),
    ('y = @FusedGemm <activation = "Relu", transB = 1, alpha = 2.0> (x, x)', {"x": X[0]}),
    (
        'y = @FusedGemm <activation = "LeakyRelu", activation_alpha = 0.2, transA = 1> (x, x, b)',
        {"x": X[0], "b": VECTOR},
    ),
    ("y = @FusedMatMul <transB = 1, alpha = 0.3> (x, x)  y1 = @FusedMatMul <transA = 1> (x, x)", {"x": X}),
    ("y = @FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (x, x)", {"x": normal(5, 2, 3, 4)}),
    ('y, "", "", y1 = @SkipLayerNormalization <epsilon = 0.1> (x, s, g, b, g)', SKIP),
    ('y, "", "", y1 = @SkipSimplifiedLayerNormalization (x, s, g, b)  y2 = SimplifiedLayerNormalization(x, g)', SKIP),
    ("y, y1, y2 = @EmbedLayerNormalization(ids, kinds, words, places, segments, g, g, mask)", EMBEDDING),
    ("y, y1 = @EmbedLayerNormalization(ids, , words, places, , g, g, , kinds)", EMBEDDING),
    (
        "y, y1 = @QEmbedLayerNormalization(ids, ids, t, t, t, g, g, mask, s, s, s, s, s, z, z, z, z, z)",
        EMBEDDING | BYTES | {"t": integers(0, 256, 9, 8, dtype=np.uint8), "g": integers(0, 256, 8, dtype=np.uint8)},
    ),
    ("y = @NhwcMaxPool <kernel_shape = [2,3], strides = [2,1]> (x)", BYTES),
    ("y = @QLinearConv <channels_last = 1> (x, s, z, w, s, z, s, z)", BYTES),
    ("y = @GridSample(x, grid)", {"x": IMAGE["x"], "grid": normal(1, 2, 3, 2)}),
]


@pytest.mark.parametrize(("nodes", "inputs"), CASES)
def test_agrees_with_onnx_runtime(nodes, inputs):
    assert_agrees(nodes.replace("@", "com.microsoft."), 17, **inputs)


@pytest.mark.parametrize("scales", [(2,), (2, 12)])
def test_a_dynamically_quantised_lstm_differs_only_by_the_rounding_of_its_activations(scales):
    constants = {
        "w": integers(-60, 60, 2, 8, 12, dtype=np.int8),
        "r": integers(-60, 60, 2, 3, 12, dtype=np.int8),
        "b": normal(2, 24),
        "s": (0.005 + 0.001 * normal(*scales)),
        "z": np.zeros(scales, np.int8),
    }
    attributes = 'hidden_size = 3, direction = "bidirectional"'
    node = f"y, y1, y2 = com.microsoft.DynamicQuantizeLSTM <{attributes}> (x, w, r, b, , , , , s, z, s, z)"
    assert_agrees(node, 17, constants, tolerance=0.01, x=X)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_products_and_lookups_of_packed_weights(bits):
    table = integers(0, 256, 5, 3, 2 * bits, dtype=np.uint8)
    constants = {
        "w": table,
        "rows": table.reshape(5, -1),
        "s": normal(5, 3) / 2**bits,
        "z": integers(0, 256, 5, -(-3 * bits // 8), dtype=np.uint8),
        "b": normal(5),
    }
    for points, depth in itertools.product(["", "z"], [48, 41]):
        attributes = f"bits = {bits}, block_size = 16"
        nodes = f"""y = com.microsoft.MatMulNBits <K = {depth}, N = 5, {attributes}> (x, w, s, {points}, , b)
            y1 = com.microsoft.GatherBlockQuantized <{attributes}> (rows, i, s{f", {points}" * bool(points)})"""
        assert_agrees(nodes, 21, constants, x=normal(2, 3, depth), i=np.array([[4, 0, -2], [1, 1, 7]]))
