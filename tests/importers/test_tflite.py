"""Whole .tflite models, and files that are damaged or ask for too much."""

import contextlib

import numpy as np
import pytest

import opwright
from support.oracles.tflite_files import T, build, const, litert, model_of, packed, signature, single
from support.prerequisites import outside_data
from tests.graph.support import refused, zipped
from tests.support import assert_refused, random_array

SMALL, LARGE = "mobilenet_v1_0.25_128_quant", "mobilenet_v1_0.75_192_quant"


def model_bytes(name):
    return outside_data("models", f"{name}.tflite").read_bytes()


@pytest.mark.parametrize("name", [SMALL, LARGE, "vww_96_int8", "vww_96_float"])
def test_every_tensor_is_that_of_litert(name):
    data = model_bytes(name)
    model = opwright.load_model(data)
    [info], [output] = model.inputs.values(), model.outputs
    batch = random_array(np.random.default_rng(0), (2, *info.shape[1:]), info.dtype)
    every, fused = model.run(batch, "*"), model.run(batch)
    assert len(every) == len(model.graph.nodes)
    for item in range(2):
        runner = litert(data, [batch[item : item + 1]])
        theirs = {
            it["name"]: runner.get_tensor(it["index"]) for it in runner.get_tensor_details() if it["name"] in every
        }
        for key, ours in [*every.items(), (output, fused[output])]:
            bound = 1e-5 * max(np.abs(theirs[key]).max(), 1) if info.dtype.is_float else 0
            np.testing.assert_allclose(ours[item : item + 1], theirs[key], rtol=0, atol=bound, strict=True, err_msg=key)
    index = runner.get_output_details()[0]["index"]
    np.testing.assert_array_equal(model.run(batch, [f"#{index}"])[f"#{index}"], fused[output])
    arena, peak = model.memory(batch)
    assert arena <= 1.2 * peak


@pytest.mark.parametrize(("name", "least"), [(SMALL, 0.25), (LARGE, 0.35)])
def test_the_cat_gets_its_published_score(name, least):
    labels = outside_data("models", "imagenet_labels.txt").read_bytes()
    model = opwright.load_model(zipped({"m/model.tflite": model_bytes(name), "m/imagenet_labels.txt": labels}))
    [best] = model.top(model.compute(model.picture(outside_data("models", "cat.bmp").read_bytes())), 3)
    assert {score.label: score.score for score in best}["tiger cat"] >= least


def test_everything_unsupported_is_listed_with_its_node():
    x = T((1, 4))
    operators = [
        ("MyOp", [0], [1], None),
        ("FULLY_CONNECTED", [1, 5], [2], ("FullyConnected", {"weightsFormat": 1})),
        ("ADD", [2, 2], [3], ("Add", {"fusedActivationFunction": 5})),
        ("SKIP_GRAM", [6], [4], None),
    ]
    tensors = [x, x, x, x, x, const(np.eye(4), "float32"), T((4,), "string")]
    status = refused(opwright.load_model, build(tensors, operators, [3, 4]))
    for says in (
        "node 0 't1' (custom MyOp)",
        "weights_format = 'SHUFFLED4x16INT8'",
        "node 2",
        "(SKIP_GRAM)",
        "tensor 't6': it is string",
    ):
        assert_refused(status, "tflite_supported", code="UNSUPPORTED", says=says)


def test_a_weight_of_the_wrong_size_is_named():
    weights = T((2**30, 2**30), data=np.ones(4, np.float32))
    status = refused(opwright.load_model, single("FULLY_CONNECTED", [T((1, 4)), weights], [T((1, 1))]))
    assert_refused(status, "weight_shape", says="tensor 't1'")


def test_weights_alone_may_be_quantised():
    weights = const([[100, -50], [3, 7]], "int8", scale=[0.5, 0.25])
    model = opwright.load_model(single("FULLY_CONNECTED", [T((1, 2)), weights], [T((1, 2))]))
    assert model.run(np.float32([[1, 4]]))["t2"].tolist() == [[-50, 7.75]]


def test_options_that_the_file_decides_are_refused():
    data = model_bytes(SMALL)
    assert opwright.load_model(data, layout="NHWC", resolution=128).inputs["input"].layout == "NHWC"
    assert_refused(refused(opwright.load_model, data, dtype="float16"), "option_applies", code="UNSUPPORTED")


def test_a_damaged_file_gives_a_status():
    x = T((1, 4, 4, 2), "int8", 0.1)
    filters, window = const(np.ones((2, 1, 1, 2)), "int8", scale=[0.1, 0.2]), {"strideH": 1, "strideW": 1}
    operators = [("CONV_2D", [0, 1, -1], [2], ("Conv2D", window)), ("RESHAPE", [2, 3], [4], None)]
    data = build([x, filters, x, const([1, 32]), T((1, 32), "int8", 0.1)], operators, [4])
    for length in range(8, len(data) - 16, 16):
        assert not refused(opwright.load_model, data[:length]).ok
    for position in np.flatnonzero(np.frombuffer(data, np.uint8)):
        for value in (0, 0xFF):
            with contextlib.suppress(opwright.OpwrightError):
                model = opwright.load_model(
                    data[:position] + bytes([value]) + data[position + 1 :], backend="reference"
                )
                if all(info.size < 10_000 for info in model.inputs.values()):
                    model.warm()


def test_an_operator_code_may_leave_its_deprecated_field_out():
    model = model_of(([T((3,))] * 3, [("MUL", [0, 1], [2], None)], [2]))
    model.operatorCodes[0].deprecatedBuiltinCode = 0
    results = opwright.load_model(packed(model)).run({"t0": np.float32([1, 2, 3]), "t1": np.float32([10, 20, 30])})
    assert results["t2"].tolist() == [10, 40, 90]


def test_hybrid_weights_in_a_uint8_tensor_are_signed():
    weights = const([[255, 2]], "uint8", scale=0.5, zero_point=128)
    model = opwright.load_model(single("FULLY_CONNECTED", [T((1, 2)), weights], [T((1, 1))]))
    assert model.run(np.float32([[8, 1]]))["t2"].tolist() == [[-3]]


@pytest.mark.parametrize("scale", [0, [0, 0]])
def test_weights_whose_scales_are_all_zero_give_the_zero_point(scale):
    inputs = [T((1, 2), "int8", 1), const([[9, 9], [5, 5]], "int8", scale=scale), const([70, 70])]
    model = opwright.load_model(single("FULLY_CONNECTED", inputs, [T((1, 2), "int8", 1, -3)]))
    assert model.run(np.int8([[1, 2]]))["t3"].tolist() == [[-3, -3]]


@pytest.mark.parametrize(("shape", "together"), [([2, 3], False), ([-1, 3], True)])
def test_a_batch_that_is_free_only_in_name_keeps_its_items_apart(shape, together):
    tensors = [T((1, 6)), const(shape), T((2, 3)), const([0]), T((1, 3))]
    operators = [("RESHAPE", [0, 1], [2], None), ("SUM", [2, 3], [4], ("Reducer", {"keepDims": True}))]
    model = model_of((tensors, operators, [4]))
    model.subgraphs[0].tensors[0].shapeSignature = [-1, 6]
    result = opwright.load_model(packed(model), backend="reference").run(np.float32([[1] * 6, [10] * 6]))["t4"]
    assert result.tolist() == ([[22] * 3] if together else [[2] * 3, [20] * 3])


def with_signatures():
    model = model_of(*(([T((2,))] * 2, [(name, [0], [1], None)], [1]) for name in ("NEG", "SQUARE")))
    model.signatureDefs = [signature("negate", 0, {"x": 0}, {"y": 1}), signature("square", 1, {"x": 0}, {"x": 1})]
    return packed(model)


def test_a_signature_picks_a_subgraph_and_gives_second_names():
    x = np.float32([2, 3])
    assert opwright.load_model(with_signatures()).run({"x": x}, ["y"])["y"].tolist() == [-2, -3]
    model = opwright.load_model(with_signatures(), signature="square")
    assert model.run({"t0": x})["t1"].tolist() == model.run({"x": x}, ["x"])["x"].tolist() == [4, 9]
    assert (model.describe().input_aliases, model.describe().output_aliases) == ({"x": "t0"}, {"x": "t1"})
    status = refused(opwright.load_model, with_signatures(), signature="sqare")
    assert_refused(status, "unknown_signature", says="negate")
