"""A model's dump that is one bare tensor."""

import numpy as np
import pytest
from onnx import parser

import opwright

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
TEXT = """<ir_version: 8, opset_import: ["" : 17]> net (float[2, 4] x) => (float[2, 1] y)
    { a = Tanh(x) b = Softmax(a) y = ReduceMax<axes = [1]>(b) }"""


@pytest.fixture(scope="module")
def model():
    return opwright.load_model(parser.parse_model(TEXT).SerializeToString(), backend="reference")


def test_an_inner_tensor_is_not_blamed_on_the_output(model):
    inner = model.run(X, "b")["b"]
    [report] = opwright.explain(model, actual=inner, x=X).layers
    assert (report.tensor, report.verdict) == ("b", "match")


def test_the_call_may_say_which_tensor_it_is(model):
    layer = opwright.explain(model, {"outputs": {"b": {}}}, actual=np.tanh(X), budget=0, x=X).layer
    assert (layer.tensor, layer.operator, layer.call_operator) == ("b", "Softmax", "softmax")
