"""Loops, scans and sequences, against ONNX Runtime."""

import numpy as np
import pytest

import opwright
from tests.importers.onnx.building import assert_agrees, model_over, normal

X = normal(4, 3, 2)
CONSTANTS = {
    "one": np.array(1),
    "two": np.array(2),
    "back": np.array(-1),
    "half": np.array(0.5, np.float32),
    "yes": np.array(True),
}
HALVING = """body = halve (int64 i, bool c, float[] a) => (bool d, float[] b, float[] m) {
    b = Mul(a, half)  m = ReduceMax <keepdims = 0> (b)  d = Greater(m, limit) }"""
GROWING = """body = grow (int64 i, bool c, float[] a) => (bool d, float[] b) {
    d = Identity(c)  b = Concat <axis = 0> (a, x) }"""
COLLECTING = """body = collect (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
    d = Identity(c)  row = Gather(x, i)  t = SequenceInsert(s, row) }"""
NESTED = """body = outer (int64 i, bool c, float[] a) => (bool d, float[] b) {
    d = Identity(c)
    b = Loop (i, c, a) <body = inner (int64 j, bool e, float[] f) => (bool g, float[] h) {
        g = Identity(e)  late = Greater(i, two)
        h = If (late) <then_branch = p () => (float[] u) { u = Add(f, x) },
                       else_branch = q () => (float[] v) { v = Tanh(f) }> }> }"""
SUMMING = "body = add (float[] s, float[] r) => (float[] t, float[] o) { t = Add(s, r)  o = Mul(t, half) }"


@pytest.mark.parametrize("turns", [0, 1, 4])
@pytest.mark.parametrize(
    "nodes",
    [
        f"y = Loop (n, yes, x) <{GROWING}>",
        f"y = Loop (n, yes, x) <{NESTED}>",
        f"first = Gather(x, back)  e = SequenceConstruct(first)  s = Loop (n, yes, e) <{COLLECTING}>"
        "  y = ConcatFromSequence <axis = -1, new_axis = 1> (s)  y1 = SequenceAt(s, back)  y2 = SequenceLength(s)",
    ],
    ids=["growing", "nested", "collecting"],
)
def test_a_loop_runs_as_often_as_an_input_says(nodes, turns):
    assert_agrees(nodes, 17, CONSTANTS, x=X, n=np.array(turns))


@pytest.mark.parametrize("limit", [100, 0.01])
def test_a_loop_runs_until_its_condition_fails(limit):
    nodes = f'y, maxima = Loop ("", yes, x) <{HALVING}>  y1 = Neg(maxima)'
    assert_agrees(nodes, 17, CONSTANTS, x=X, limit=np.array(limit, np.float32))


@pytest.mark.parametrize(
    "attributes",
    ["scan_input_axes = [1], scan_output_axes = [-1]", "scan_input_axes = [-2], scan_input_directions = [1]"],
)
@pytest.mark.parametrize("backward", [0, 1])
def test_a_scan_takes_any_axis_and_direction(attributes, backward):
    attributes += f", scan_output_directions = [{backward}], num_scan_inputs = 1"
    assert_agrees(f"y, y1 = Scan (start, x) <{attributes}, {SUMMING}>", 17, CONSTANTS, x=X, start=normal(4, 2))


def test_a_scan_of_opset_8_has_a_batch():
    nodes = f'y, y1 = Scan ("", start, x) <directions = [1], num_scan_inputs = 1, {SUMMING}>'
    assert_agrees(nodes, 8, CONSTANTS, x=X, start=normal(4, 2))


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence <axis = 1> (x, two)  t = SequenceInsert(s, x, back)"
        "  y = ConcatFromSequence <axis = 1> (t)",
        "s = SplitToSequence <keepdims = 0> (x)  t = SequenceErase(s, two)  y = ConcatFromSequence <axis = 0> (t)",
        "s = SplitToSequence(x)  t = SequenceMap (s, half) <body = m (float[] a, float[] b) => (float[] c)"
        " { c = Sub(a, b) }>  y = ConcatFromSequence <axis = 2> (t)",
        "s = SplitToSequence <axis = 1, keepdims = 0> (x, one)  t = Identity(s)  y = SequenceAt(t, two)",
        "o = Optional(x)  y = OptionalHasElement(o)  y1 = OptionalGetElement(o)",
        "o = Optional <type: type_proto = float[2]> ()  y = OptionalHasElement(o)  y1 = Neg(x)",
    ],
)
def test_sequences_and_optional_values(nodes):
    assert_agrees(nodes, 18, CONSTANTS, x=X)


@pytest.mark.parametrize(
    ("nodes", "says"),
    [
        ("s = SequenceConstruct(x, x)  y = SequenceAt(s, two)", "position 2 is outside a sequence of 2"),
        ("s = SequenceConstruct(x)  y = Neg(s)", "must be a tensor"),
        ("y = SequenceConstruct(x)", "is a sequence"),
        ("y = SequenceLength(x)", "must be a sequence"),
        (f"y = Loop (two, yes, x, x) <{GROWING}>", "2 carried values"),
    ],
)
def test_misuse_is_named(nodes, says):
    with pytest.raises(opwright.OpwrightError, match=says):
        opwright.onnx_backend.run_model(model_over(nodes, {"x": X}, 17, CONSTANTS), [X])
