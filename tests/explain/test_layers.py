"""explain on a model's dumps."""

import numpy as np
import onnx
import pytest

import opwright
from support.prerequisites import outside_data


def load(name, **options):
    model = opwright.load_model(outside_data("models", name), backend="reference", **options)
    [(port, info)] = model.inputs.items()
    values = np.random.default_rng(0).uniform(-1, 1, info.shape) * (1 if info.dtype.is_float else 127)
    return model, {port: values.astype(info.dtype.numpy)}


@pytest.fixture(scope="module")
def other_rounding():
    other, inputs = load("vww_96_int8.tflite", rounding="DEPTHWISE_CONV_2D:truncate")
    return load("vww_96_int8.tflite")[0], inputs, other, other.run(inputs, "*")


@pytest.mark.parametrize("how", ["name", "shape and values"])
def test_the_first_wrong_layer_and_its_cause(other_rounding, how):
    model, inputs, _, layers = other_rounding
    dumps = layers if how == "name" else {f"layer{index}": it for index, it in enumerate(list(layers.values())[:3])}
    diagnosis = opwright.explain(model, actual=dumps, budget=60, **inputs)
    assert (diagnosis.verdict, diagnosis.layer.index, diagnosis.layer.matched_by) == ("explained", 1, how)
    assert diagnosis.causes[0].call["params"]["requantization"] == "truncate"
    assert {layer.operator for layer in diagnosis.layers if layer.verdict != "match"} == {"DEPTHWISE_CONV_2D"}


def test_a_model_matches_under_its_own_rounding_but_not_with_a_stray_dump(other_rounding):
    _, inputs, other, layers = other_rounding
    assert opwright.explain(other, actual=layers, **inputs)
    assert opwright.explain(other, actual=layers | {"stray": np.ones(7)}, **inputs).verdict == "unexplained"


def test_a_cause_in_a_layer_that_was_not_dumped(other_rounding):
    model, inputs, _, layers = other_rounding
    names = list(layers)
    diagnosis = opwright.explain(model, actual={name: layers[name] for name in names[:3:2]}, budget=60, **inputs)
    assert diagnosis.causes[0].description.startswith("in node 1 (DEPTHWISE_CONV_2D), another requantization")


def test_a_float_model_with_few_dumps():
    model, inputs = load("vww_96_float.tflite")
    name, right = list(model.run(inputs, "*").items())[8]
    assert opwright.explain(model, actual={name: right}, **inputs)
    assert not opwright.explain(model, actual={name: right * np.float32(1.001)}, budget=0, **inputs)


def test_a_model_whose_shapes_depend_on_its_data(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]> found(float[1, 6, 4] x, float[1, 1, 6] s) => (float[n, 3] y) {
        most = Constant<value = int64[1] {6}>()
        where = NonMaxSuppression(x, s, most)
        cast = Cast<to = 1>(where)
        y = Softmax<axis = 0>(cast)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "found.onnx")
    model = opwright.load_model(tmp_path / "found.onnx", backend="reference")
    boxes = np.float32([[[at, at, at + 1, at + 1] for at in (0, 0, 2, 4, 4, 6)]])
    inputs = {"x": boxes, "s": np.float32([[[1, 2, 3, 4, 5, 6]]])}
    layers = {name: it for name, it in model.run(inputs, "*").items() if name != "most"}
    assert len(layers["where"]) == 4
    assert opwright.explain(model, actual=layers, **inputs)
    other = np.exp(layers["cast"]) / np.exp(layers["cast"]).sum(1, keepdims=True)
    assert "axis=1" in opwright.explain(model, actual=layers | {"y": other}, budget=60, **inputs).causes[0].description
    short = opwright.explain(model, actual={name: it[1:] for name, it in layers.items()}, budget=0, **inputs)
    assert (short.verdict, short.layer.tensor) == ("unexplained", "where")


def test_an_unknown_rounding_is_refused():
    with pytest.raises(opwright.OpwrightError, match="did you mean 'CONV_2D'"):
        load("vww_96_int8.tflite", rounding={"CONV_2": "float32"})
