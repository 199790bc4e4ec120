import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import opwright
from opwright.graph.trace import Trace
from opwright.numerics.gguf_blocks import BLOCK_FORMATS
from support.prerequisites import oracle
from tests.importers.onnx.building import assert_agrees, integers, model_of, model_over, normal, session_of

PRODUCTS = {"conv2d", "depthwise_conv2d", "fully_connected", "matmul"}


def pictures(seed):
    return {"x": np.random.default_rng(seed).standard_normal((2, 3, 12, 12), np.float32) * (1 + seed % 2)}


@pytest.fixture
def network(tmp_path):
    shapes = {"w": (8, 3, 3, 3), "b": (8,), "dw": (8, 1, 3, 3), "fc": (6, 16), "fb": (6,), "m": (6, 5)}
    random = np.random.default_rng(0)
    text = """(float[n,3,12,12] x) => (float[n,5] y) {
        c = Conv <pads = [1,1,1,1]> (x, w, b)  r = Relu(c)  d = Conv <group = 8, pads = [1,1,1,1]> (r, dw)
        s = Add(d, r)  p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (s)  g = Sigmoid(p)  t = Mul(p, g)
        l = LeakyRelu <alpha = 0.1> (p)  j = Concat <axis = 1> (t, l)
        a = AveragePool <kernel_shape = [2,2]> (j)  o = GlobalAveragePool(a)  f = Flatten(o)
        h = Gemm <transB = 1> (f, fc, fb)  z = MatMul(h, m)  y = Softmax(z) }"""
    weights = {name: random.standard_normal(shape, np.float32) * 0.3 for name, shape in shapes.items()}
    model = model_of(text, **weights)
    del model.opset_import[1:]
    onnx.save(model, tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


def operand_types(model):
    products = [operation for operation in model.operations() if operation.name in PRODUCTS]
    return [next(iter(operation.inputs.values())).dtype for operation in products]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")])
def test_statically_quantised_models_run_on_integers(network, form, activations, per_channel):
    tools, path, samples = oracle("onnxruntime.quantization"), network.with_name("q.onnx"), map(pictures, range(4))

    class Calibration(tools.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    # With full-range weights, ONNX Runtime's own sums saturate on processors without VNNI.
    options = {"activation_type": tools.QuantType[activations], "per_channel": per_channel, "reduce_range": True}
    tools.quantize_static(network, path, Calibration(), quant_format=tools.QuantFormat[form], **options)
    model = opwright.load_model(path)
    assert operand_types(model) == [activations[1:].lower()] * 4
    theirs = session_of(path, optimise=False).run(None, pictures(1))[0]
    # Two steps of the softmax's output: a tie inside the network may fall either way.
    np.testing.assert_allclose(model.run(pictures(1))["y"], theirs, rtol=0, atol=2.01 / 255)


def test_a_dynamically_quantised_model_is_planned_once(network, monkeypatch):
    tools, path = oracle("onnxruntime.quantization"), network.with_name("q.onnx")
    tools.quantize_dynamic(network, path, weight_type=tools.QuantType.QUInt8)
    model, session = opwright.load_model(path), session_of(path)
    assert operand_types(model) == ["uint8"] * 4
    model.run(pictures(0))
    monkeypatch.setattr(Trace, "advance", lambda self: pytest.fail("it was planned again"))
    for seed in (1, 2):
        np.testing.assert_allclose(model.run(pictures(seed))["y"], session.run(None, pictures(seed))[0], atol=2e-3)


_STORED = "q, s, z = DynamicQuantizeLinear(x)"


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.Gelu(x)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, points, scales)",
        f"{_STORED}  y = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, points, scales)",
        f"{_STORED}  y = com.microsoft.QGemm <alpha = 0.5> (q, s, z, w, scales, points, bias)",
        f"{_STORED}  p = QLinearMatMul(q, s, z, w, scales, points, step, z)  y = DequantizeLinear(p, step, z)",
        f"{_STORED}  c = Less(x, step)  p = com.microsoft.QLinearWhere(c, q, s, z, q, step, z, step, z)"
        "  y = com.microsoft.DequantizeLinear(p, step, z)",
    ],
)
def test_scales_that_only_a_run_can_tell(nodes):
    random = np.random.default_rng(0)
    constants = {
        "w": random.integers(0, 100, (8, 4), np.uint8),
        "scales": random.uniform(0.005, 0.01, 4).astype(np.float32),
        "points": random.integers(40, 60, 4, np.uint8),
        "bias": random.integers(-999, 999, 4, np.int32),
        "step": np.array(0.03, np.float32),
    }
    model = model_of(f"(float[3,8] x) => (float[] y) {{ {nodes} }}", **constants)
    inputs = {"x": random.standard_normal((3, 8), np.float32)}
    ours = opwright.onnx_backend.run_model(model, inputs)[0]
    np.testing.assert_allclose(ours, session_of(model).run(None, inputs)[0], rtol=1e-5, atol=1e-5)


def dense_layer(x_scale, w_scale, y_scale, bias, depth=4):
    text = f"""(int8[1,{depth}] x) => (int8[1,2] y) {{
        a = DequantizeLinear(x, x_scale)  b = DequantizeLinear <axis = 0> (w, w_scale)
        sums = Gemm <transB = 1> (a, b, bias)  y = QuantizeLinear(sums, y_scale, zero) }}"""
    floats = {"x_scale": x_scale, "w_scale": w_scale, "y_scale": y_scale, "bias": bias}
    constants = {name: np.array(value, np.float32) for name, value in floats.items()}
    model = model_of(text, w=np.full((2, depth), 127, np.int8), zero=np.array(0, np.int8), **constants)
    return opwright.load_model(model.SerializeToString())


@pytest.mark.parametrize(
    ("layer", "operands", "expected"),
    [
        pytest.param((0.01, 0.01, 0.1, [1.5, -2]), "int8", [80, 45], id="ordinary"),
        pytest.param((0.01, [0.01, 0], 0.1, [1.5, -2]), "int8", [80, -20], id="a pruned channel"),
        pytest.param((0.01, 7e-8, 0.02, [1.5032, 0]), "float32", [75, 0], id="the bias leaves no room for the sums"),
        pytest.param((2, 0.5, 1000, [-64516, 0]), "int8", [0, 65], id="a bias of whole steps"),
        pytest.param((2, 0.5, 0.05, [-64514.5, -64516.25]), "float32", [30, -5], id="the bias lies between steps"),
        pytest.param((0.001, 0.001, 100, [0, 0], 140_000), "float32", [23, 23], id="the sums overflow int32"),
        pytest.param((1e-25, 1e-25, 1e-30, [2e-29, 0]), "float32", [20, 0], id="the scales underflow"),
    ],
)
def test_a_product_is_fused_only_where_integers_give_the_same(layer, operands, expected):
    model = dense_layer(*layer)
    assert operand_types(model) == [operands]
    assert model.run(np.full(model.inputs["x"].shape, 127, np.int8))["y"].tolist() == [expected]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("point", ["", ", z"])
def test_weights_in_blocks_are_multiplied_packed(dtype, point):
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1
    constants = {"w": integers(low, high, 41, 5, dtype=dtype), "z": integers(low, high, 3, 5, dtype=dtype)}
    constants["s"], inputs = normal(3, 5) / high, {"x": normal(2, 3, 41)}
    nodes = f"r = DequantizeLinear <axis = 0, block_size = 16> (w, s{point})  y = MatMul(x, r)"
    assert_agrees(nodes, 21, constants, **inputs)
    model = opwright.load_model(model_over(nodes, inputs, 21, constants).SerializeToString())
    assert [operation.name for operation in model.operations()] == ["matmul_nbits"]


def test_four_bit_tensors_are_read_from_external_data(tmp_path):
    weights = np.array([[-8, 7, 0], [1, -1, 3], [2, -3, 5]], ml_dtypes.int4)
    nodes = """a = DequantizeLinear(x, s)  b = DequantizeLinear(w, s)  c = MatMul(a, b)
        y = QuantizeLinear <output_dtype = 3> (c, s)"""
    x = np.eye(3, dtype=np.int8)
    model = model_over(nodes, {"x": x}, 21, {"w": weights, "s": np.array(1, np.float32)})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    loaded = opwright.load_model(tmp_path / "m.onnx")
    assert operand_types(loaded) == ["int8"]
    np.testing.assert_array_equal(loaded.run(x)["y"], weights.astype(np.int8))


@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, 0), (0, 0), (1, 1)])
def test_lookups_in_four_bit_tables(gathered, blocked):
    blocks = [3 if axis == blocked else 40 for axis in range(2)]
    constants = {"w": integers(-8, 8, 40, 40, dtype=ml_dtypes.int4), "s": normal(*blocks)}
    constants["z"] = integers(-8, 8, *blocks, dtype=ml_dtypes.int4)
    attributes = f"gather_axis = {gathered}, quantize_axis = {blocked}, block_size = 16"
    node = f"y = com.microsoft.GatherBlockQuantized <{attributes}> (w, i, s, z)"
    assert_agrees(node, 21, constants, i=np.array([[39, 0, -2], [16, 15, 40]]))


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_gguf_blocks_decode_as_in_onnxs_reference(name):
    block = BLOCK_FORMATS[name]
    inputs = {"x": integers(0, 256, 6 * block.nbytes, dtype=np.uint8)}
    model = model_over(f'y = DequantizePacked <format = "gguf:{name}", shape = [3,{2 * block.values}]> (x)', inputs, 29)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_array_equal(opwright.onnx_backend.run_model(model, inputs)[0], expected, strict=True)
