"""Models with free axes: they load without a size that works, and one plan serves many shapes."""

import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opwright.core.tensor import TensorInfo
from opwright.graph.form import Graph, GraphInput, GraphNode
from opwright.graph.model import Model
from opwright.ops.registry import find_operator
from opwright.runtime import resizable_program
from tests.graph.support import Net, counted_templates, refused
from tests.support import assert_refused

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def attention_net():
    net = Net(x=["batch", "length", 8], past=["batch", "past", 8], ids={"shape": ["batch", "length"], "dtype": "int64"})
    x = net.binary("add", "x", net.node("gather", {"axis": 0}, input=net.random(10, 8), indices="ids"))
    keys = net.node("concat", {"axis": 1}, input_0="past", input_1=net.binary("matmul", x, net.random(8, 8)))

    def heads(tensor, order):
        return net.unary("permute", net.unary("reshape", tensor, shape=[0, 0, 2, 4]), order=order)

    scores = net.binary("mul", net.binary("matmul", heads(x, [0, 2, 1, 3]), heads(keys, [0, 2, 3, 1])), 0.5)
    mixed = net.binary("matmul", net.unary("softmax", scores, axis=-1), heads(keys, [0, 2, 1, 3]))
    joined = net.unary("reshape", net.unary("permute", mixed, order=[0, 2, 1, 3]), shape=[0, 0, 8])
    normalised = net.unary("layer_norm", net.binary("add", joined, x), axes=[2])
    net.unary("slice", normalised, starts=[1], ends=[2**62], axes=[1])
    return net


def attention_inputs(batch, length, past):
    return {"x": floats(batch, length, 8), "past": floats(batch, past, 8), "ids": RNG.integers(0, 10, (batch, length))}


def picture_net():
    net = Net(x={"shape": ["batch", 3, "height", "width"], "dtype": "float32", "layout": "NCHW"})
    first = net.act(net.batch_norm(net.conv("x", 3, 16, strides=2), 16))
    second = net.binary("add", net.conv(net.unary("pad", first, padding=[0, 0, 1, 1]), 16, 16, padding=0), first)
    gate = net.act(net.unary("pool2d", second, kind="avg", window="global"), "logistic")
    pooled = net.unary("pool2d", net.binary("mul", second, gate), kind="max", window=2, strides=2)
    net.unary("resize", pooled, scales=[2, 2], axes=[2, 3], mode="nearest")
    return net


def assert_as_reference(net, input_sets):
    model, reference = net.load(), net.load(backend="reference")
    for inputs in input_sets:
        found, wanted = model.compute(inputs, profile=True), reference.compute(inputs)
        assert found.infos == wanted.infos
        for name, array in wanted.arrays.items():
            np.testing.assert_allclose(found.arrays[name], array, rtol=1e-4, atol=1e-4, strict=True)


def test_attention_at_any_lengths():
    corners = [(batch, length, past) for batch in (1, 2) for length in (1, 2, 4) for past in (0, 1, 4)]
    others = zip(RNG.integers(1, 4, 25), RNG.integers(1, 80, 25), RNG.integers(0, 80, 25))
    assert_as_reference(attention_net(), [attention_inputs(*sizes) for sizes in (*others, *corners)])


def test_pictures_of_any_size():
    sizes = zip(RNG.integers(1, 3, 25), RNG.integers(3, 50, 25), RNG.integers(3, 50, 25))
    assert_as_reference(picture_net(), [{"x": floats(batch, 3, height, width)} for batch, height, width in sizes])


def test_padding_and_transposed_convolution_at_any_width():
    net = Net(x={"shape": [1, 2, 3, "width"], "dtype": "float32", "layout": "NCHW"})
    padded = net.unary("pad", "x", padding=[0, 0, 1, 2], value=1.5)
    net.node("conv_transpose2d", {"strides": [1, 3]}, input=padded, weights=net.random(2, 3, 2, 2))
    assert_as_reference(net, [{"x": floats(1, 2, 3, width)} for width in (9, 2, 10, 11, 40, 4200)])


def test_new_lengths_need_no_translation_few_planners_and_no_more_memory(monkeypatch):
    model, templates, planned = attention_net().load(), counted_templates(monkeypatch), []
    plan_node = resizable_program.plan_node
    monkeypatch.setattr(resizable_program, "plan_node", lambda node: planned.append(None) or plan_node(node))

    def held_after(lengths):
        for past in lengths:
            model.run(attention_inputs(1, 3, past))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(2, 100))
    planned.clear()
    tracemalloc.start()
    try:
        before, after = held_after(range(100, 140)), held_after(range(140, 200))
    finally:
        tracemalloc.stop()
    assert len(templates) == 1 and len(planned) < 30 and after < 1.3 * before


def test_new_picture_sizes_need_no_translation(monkeypatch):
    model, templates = picture_net().load(), counted_templates(monkeypatch)
    for height, width in ((16, 16), (20, 33), (41, 18), (32, 32)):
        model.run(floats(1, 3, height, width))
    assert len(templates) == 1


def test_a_shape_that_keeps_coming_gets_chains_and_the_same_bits(monkeypatch):
    net = Net(x={"shape": [1, "height", 24, 8], "dtype": "float32", "layout": "NHWC"})
    name = net.conv(net.conv("x", 8, 8, window=1), 8, 8, window=1)
    monkeypatch.setattr("opwright.runtime.chains._LEAST_TENSOR_BYTES", 1)
    model, x, made, make = net.load(), floats(1, 40, 24, 8), [], resizable_program.make_program
    monkeypatch.setattr(resizable_program, "make_program", lambda *it: made.append(make(*it)) or made[-1])
    results = [model.run(x)[name] for _ in range(8)]
    assert [program.arena_bytes for program in made] == [0] and all((it == results[0]).all() for it in results)


def test_a_translator_that_cannot_take_symbols_gets_plain_sizes(monkeypatch):
    net = Net(x=["rows", 3])
    name, infer = net.unary("neg", "x"), type(operator := find_operator("neg")).infer
    model = net.load()
    monkeypatch.setattr(
        operator,
        "infer",
        lambda rules, params: json.dumps(rules.inputs["input"].shape) and infer(operator, rules, params),
    )
    for rows in (2, 3):
        assert model.run(np.ones((rows, 3), np.float32))[name].tolist() == [[-1] * 3] * rows


def test_a_constant_that_a_translator_makes_for_one_size_never_serves_another():
    def translate(builder, inputs):
        [source], size = inputs, inputs[0].shape[0]
        ramp = builder.derived(f"ramp {size}", source.info, lambda: np.arange(int(size), dtype=np.float32) * size)
        return builder.op("add", a=source, b=ramp)

    declared = GraphInput(TensorInfo(shape=(1,), dtype="float32"), {0: "length"})
    model = Model(Graph("test", {"x": declared}, {}, [GraphNode("ramp", "Ramp", ["x"], ["y"], translate)], ["y"]))
    for size in (5, 3, 7, 5):
        assert model.run(np.zeros(size, np.float32))["y"].tolist() == list(range(0, size * size, size))


def test_threads_that_bring_new_shapes_at_once_each_get_their_own_answer():
    model, alone = attention_net().load(), attention_net().load()
    input_sets = [attention_inputs(1 + past % 2, 3 + past % 5, past) for past in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for inputs, found in zip(input_sets, pool.map(model.run, input_sets)):
            np.testing.assert_equal(found, alone.run(inputs))


def test_no_trial_size_has_to_work():
    net = Net(x=["frames", "bands"])
    name = net.binary("add", net.binary("matmul", "x", net.random(13, 2)), net.random(300, 2))
    model = net.load()
    model.warm()
    assert model.describe().shapes["x"] == ["frames", "bands"]
    assert model.run(floats(300, 13))[name].shape == (300, 2)
    assert_refused(refused(model.run, floats(299, 13)), "broadcast", says="[299, 2]")
    assert_refused(refused(model.run, floats(2, 2, 2)), "shape_matches", says="[frames, bands]")


@pytest.mark.parametrize(
    "build",
    [lambda net: net.binary("matmul", "x", net.random(5, 2)), lambda net: net.binary("add", "x", net.random(5))],
)
def test_a_fault_at_every_size_is_refused_when_loading(build):
    net = Net(x=["batch", "length", 4])
    build(net)
    assert "node 0" in refused(net.load).description


def test_outputs_follow_the_inputs_by_name():
    net = Net(x={"shape": ["batch", 3, "height", 8], "dtype": "float32", "layout": "NCHW"})
    name = net.conv("x", 3, 4, strides=4)
    assert net.load().describe().shapes == {"x": ["batch", 3, "height", 8], name: ["batch", 4, "height", 2]}


def test_no_output_axis_is_called_fixed_unless_it_is_seen_to_be():
    net = Net(x=["rows", 2], y=["others", 2])
    added = net.binary("add", net.node("concat", {"axis": 0}, input_0="x", input_1="y"), net.random(2, 2))
    assert all(isinstance(size, str) for size in net.load().describe().shapes[added])
    net = Net(boxes=[1, 3, 4], scores=[1, 1, 3])
    kept = net.unary("neg", net.node("non_max_suppression", boxes="boxes", scores="scores"))
    assert isinstance(net.load().describe().shapes[kept][0], str)


def test_a_length_that_the_data_decides_is_symbolic_too(monkeypatch):
    net = Net(x=[60], count={"shape": [1], "dtype": "int64"})
    kept = net.node("slice", {"starts": [0]}, input=net.unary("neg", "x"), ends=net.binary("add", "count", "count"))
    name = net.unary("softmax", kept, axis=0)
    model, templates, x = net.load(), counted_templates(monkeypatch), floats(60)
    for count in range(1, 25):
        wanted = np.exp(-x[: 2 * count])
        np.testing.assert_allclose(model.run({"x": x, "count": np.array([count])})[name], wanted / wanted.sum(), 1e-5)
    assert len(templates) == 2
