"""explain on the dumps of small ONNX models: which dump is which tensor, and what an engine is allowed."""

import io
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

import opwright
from opwright.explain.payloads import ExplainRun
from opwright.files.npy import npy_bytes
from opwright.files.payloads import Files
from support.prerequisites import oracle

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((1, 8, 12, 12)).astype(np.float32)


def model_of(nodes, constants, outputs):
    make, tensor = onnx.helper, onnx.helper.make_tensor_value_info
    graph = make.make_graph(
        [make.make_node(operator, inputs, [output], **attributes) for operator, inputs, output, attributes in nodes],
        "model",
        [tensor("x", onnx.TensorProto.FLOAT, X.shape)],
        [make.make_empty_tensor_value_info(name) for name in outputs],
        [onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in constants.items()],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


def convolutions(count):
    nodes, source = [], "x"
    for index in range(count):
        nodes.append(("Conv", [source, f"w{index}"], f"/c{index}/Conv_output_0", {"pads": [1] * 4}))
        nodes.append(("Relu", [nodes[-1][2]], source := f"/r{index}/Relu_output_0", {}))
    weights = {f"w{index}": RANDOM.normal(0, 0.15, (8, 8, 3, 3)).astype(np.float32) for index in range(count)}
    return nodes, weights


NODES, WEIGHTS = convolutions(3)
NAMES = [node[2] for node in NODES]


def load(**options):
    return opwright.load_model(model_of(NODES, WEIGHTS, NAMES[-1:]), backend="reference", **options)


@pytest.fixture(scope="module")
def right():
    model = load()
    return model, model.run(X, "*")


@pytest.mark.parametrize("rename", [str, lambda name: name[1:], lambda name: name.replace("/", "_")])
def test_a_relu_that_did_nothing_is_found_under_any_spelling_of_its_name(right, rename):
    model, layers = right
    diagnosis = opwright.explain(model, actual={rename(NAMES[1]): layers[NAMES[0]]}, x=X)
    assert (diagnosis.verdict, diagnosis.layer.tensor, diagnosis.layer.matched_by) == ("explained", NAMES[1], "name")
    assert diagnosis.causes[0].kinds == ["activation"]


def test_values_alone_cannot_vouch_for_a_layer_that_may_have_done_nothing(right):
    model, layers = right
    diagnosis = opwright.explain(model, actual={"dump": layers[NAMES[0]]}, x=X)
    assert (diagnosis.verdict, diagnosis.layers[0].verdict) == ("unexplained", None)
    assert NAMES[1] in diagnosis.warnings[-1]
    twice = opwright.explain(model, actual={"a": layers[NAMES[0]], "b": layers[NAMES[0]]}, x=X)
    assert (twice.verdict, twice.layer.tensor) == ("explained", NAMES[1])


@pytest.mark.parametrize("dumped", [(0, 1), (1,), (0, 3)])
def test_values_are_enough_where_no_such_layer_is_left_unchecked(right, dumped):
    model, layers = right
    assert opwright.explain(model, actual={f"dump{index}": layers[NAMES[index]] for index in dumped}, x=X)


def test_with_only_the_final_output_it_says_what_to_dump_next(right):
    model, layers = right
    diagnosis = opwright.explain(model, actual=RANDOM.permuted(layers[NAMES[-1]]), budget=0, x=X)
    assert diagnosis.dump_next == NAMES[2]
    assert "The fault is at or before node 5" in diagnosis.summary
    assert "first wrong layer" not in diagnosis.summary


def run_rounding_to(dtype):
    """Every layer rounds its operands and its output."""
    layers, values = {}, X

    def rounded(array):
        return array.astype(dtype).astype(np.float32)

    for name, weights in zip(NAMES[::2], WEIGHTS.values()):
        call = {"convention": "onnx", "backend": "reference", "params": {"padding": 1}}
        layers[name] = rounded(opwright.compute("conv2d", call, input=rounded(values), weights=rounded(weights)))
        values = layers[NAMES[NAMES.index(name) + 1]] = np.maximum(layers[name], 0)
    return layers


@pytest.mark.parametrize("dumped", [NAMES, NAMES[-1:]])
def test_a_model_may_have_its_precision_and_no_less(right, dumped):
    halves, bfloats = ({name: run_rounding_to(it)[name] for name in dumped} for it in (np.float16, ml_dtypes.bfloat16))
    assert not opwright.explain(right[0], actual=bfloats, budget=0, x=X)
    assert opwright.explain(load(precision="bfloat16"), actual=bfloats, x=X)
    assert opwright.explain(right[0], {"precision": "float16"}, actual=halves, x=X)
    wrong = {name: it * np.float32(1.1) for name, it in bfloats.items()}
    assert not opwright.explain(load(precision="bfloat16"), actual=wrong, budget=0, x=X)
    if len(dumped) > 1:
        assert not opwright.explain(load(precision="float16"), actual=bfloats, budget=0, x=X)


def quantized_model(outputs):
    """Scales that are powers of two bring many results to a tie."""
    nodes, source = [("QuantizeLinear", ["x", "s", "z"], "q", {}), ("DequantizeLinear", ["q", "s", "z"], "d", {})], "d"
    constants = {"s": np.float32(0.03), "z": np.uint8(128), "ws": np.float32(1 / 512), "wz": np.int8(0)}
    for index in range(2):
        constants[f"w{index}"] = np.random.default_rng(index).integers(-60, 60, (8, 8, 3, 3)).astype(np.int8)
        nodes += [
            ("DequantizeLinear", [f"w{index}", "ws", "wz"], f"real{index}", {}),
            ("Conv", [source, f"real{index}"], f"c{index}", {"pads": [1] * 4}),
            ("QuantizeLinear", [f"c{index}", "s", "z"], f"q{index}", {}),
            ("DequantizeLinear", [f"q{index}", "s", "z"], source := f"d{index}", {}),
        ]
    return model_of(nodes, constants, outputs)


@pytest.mark.parametrize("dumped", [["q", "q0", "q1"], ["d", "d0", "d1"], ["d1"]])
def test_a_step_at_a_near_tie_is_honest_and_any_other_is_not(dumped):
    runtime = oracle("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(quantized_model(dumped), options)
    theirs = dict(zip(dumped, session.run(dumped, {"x": X})))
    model = opwright.load_model(quantized_model(["d1"]), backend="reference")
    ours = model.run(X, dumped)
    assert any((theirs[name] != ours[name]).any() for name in dumped)
    assert opwright.explain(model, actual=theirs, x=X)
    step = 1 if dumped[-1] == "q1" else np.float32(0.03)
    if len(dumped) > 1:
        theirs[dumped[-1]].flat[5] += step
    else:
        theirs[dumped[-1]] += 2 * step
    assert not opwright.explain(model, actual=theirs, budget=0, x=X)


def test_our_own_npz_comes_back_whole_and_other_files_are_reported(right):
    model, layers = right
    archive = io.BytesIO()
    np.savez(archive, **layers)
    with zipfile.ZipFile(archive, "a") as members:
        members.writestr("relu.txt", "1 2 3")
    files = Files({"actual": memoryview(archive.getvalue()), "x": memoryview(npy_bytes(X))}, [])
    diagnosis = ExplainRun(model, {}, files).diagnose(0)
    assert {layer.matched_by for layer in diagnosis.layers} == {"name"}
    assert "relu.txt" in diagnosis.summary
