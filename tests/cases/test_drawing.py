import json
import subprocess
from itertools import pairwise

import numpy as np
import pytest

import opwright
from opwright import OpwrightError
from opwright.ops.registry import operators
from support.oracles.onnx_node import onnx_model
from support.planted_faults import dense
from support.prerequisites import outside_data, program
from tests.support import assert_refused, reference


def assert_reproduces(case):
    results = reference(case.operator, json.loads(case.files()["case.json"])["call"], **case.inputs)
    for name, array in (results if isinstance(results, dict) else dict.fromkeys(case.outputs, results)).items():
        assert (array.shape, array.tobytes()) == (case.outputs[name].shape, case.outputs[name].tobytes())


@pytest.mark.parametrize("operator", operators())
def test_every_operator_has_cases_that_compute_reproduces(operator):
    cases = opwright.cases(operator, None, 4)
    assert len({json.dumps(case.call) + repr(case.inputs) for case in cases}) > 1
    for case in cases:
        assert_reproduces(case)


def test_a_seed_decides_the_cases_and_a_longer_run_extends_them():
    def files(count, seed):
        return [case.files() for case in opwright.cases("conv2d", None, count, seed)]

    assert files(5, 1) == files(9, 1)[:5]
    assert all(ours["input.npy"] != theirs["input.npy"] for ours, theirs in zip(files(5, 1), files(5, 2)))


def test_pooling_cases_reach_the_edges_and_start_small():
    call = {"params": {"kind": "avg"}, "inputs": {"input": {"dtype": "float16", "layout": "NHWC"}}}
    cases = opwright.cases("pool2d", call, 300, 1)
    shapes = np.array([case.call["inputs"]["input"]["shape"] for case in cases])
    params = [case.call["params"] for case in cases]
    values = [dense(case.call["inputs"]["input"], case.inputs["input"]) for case in cases]
    assert {it["kind"] for it in params} == {"avg"} and {it.dtype.name for it in values} == {"float16"}
    assert {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65} <= set(shapes[:, 3])
    assert (shapes.min(0) == 1).all() and shapes[:, 0].max() > 1
    assert shapes[:20].prod(1).mean() * 5 < shapes[-20:].prod(1).mean()
    assert any(it["window"][0] != it["window"][1] for it in params)
    assert any(np.prod(it["window"]) > 2048 for it in params)
    assert any(it["padding"][0][0] != it["padding"][0][1] for it in params)
    assert any(case.inputs["input"].ndim == 1 for case in cases)
    for trait in (np.isnan, np.isinf):
        assert any(trait(it).any() for it in values)
    assert any(it.size > 100 and (it < 0).all() for it in values)


@pytest.mark.parametrize("operator", ["pool2d", "conv2d", "depthwise_conv2d"])
def test_limits_hold(operator):
    limits = {"max_window": 2, "max_stride": 1, "max_batch": 1, "max_size": 5, "max_padding": 0, "holes": False}
    limits |= {"channel_multiple": 8, "max_channels": 24, "value_range": [0.1, 3.3]}
    for case in opwright.cases(operator, {"inputs": {"input": {"layout": "NHWC"}}}, 40, limits=limits):
        (batch, height, width, channels), params = case.inputs["input"].shape, case.call["params"]
        assert batch == 1 and max(height, width) <= 5 and channels in (8, 16, 24)
        assert case.expected.shape[3] % 8 == 0
        assert max(params.get("window") or case.inputs["weights"].shape[-3:-1]) <= 2
        assert params["strides"] == [1, 1] and not np.any(params["padding"])
        assert all(float(it.min()) >= 0.1 and float(it.max()) <= 3.3 for it in case.inputs.values())


@pytest.mark.parametrize(
    ("operator", "call"),
    [
        ("conv2d", {"convention": "onnx", "inputs": {"weights": {"shape": [5, 3, 2, 4], "dtype": "int8"}}}),
        ("conv2d", {"params": {"groups": 2}, "outputs": {"output": {"shape": [2, 6, 3, 5]}}}),
        ("depthwise_conv2d", {"convention": "tflite", "inputs": {"weights": {"shape": [1, 3, 3, 6]}}}),
        (
            "pool2d",
            {"inputs": {"input": {"shape": [1, 3, 1, 2], "quantization": {"scale": [0.5], "zero_point": [-9]}}}},
        ),
        ("pool2d", {"params": {"kind": "max", "indices": True}, "outputs": {"indices": {"encoding": "hex"}}}),
        ("pool2d", {"inputs": {"input": {"dtype": "bfloat16", "file_layout": "NCHW8c", "encoding": "hex"}}}),
        ("batch_to_space", {"inputs": {"input": {"shape": [35, 2, 2, 2]}}}),
        ("space_to_batch", {"outputs": {"output": {"shape": [4, 3, 5, 6]}}}),
        ("fully_connected", {"inputs": {"input": {"dtype": "int16"}, "bias": {"shape": [11]}}}),
        ("matmul", {"inputs": {"b": {"shape": [2, 7, 9], "dtype": "uint8"}}}),
        ("resize", {"params": {"mode": "cubic"}, "outputs": {"output": {"shape": [1, 2, 9, 4]}}}),
        ("quantize", {"outputs": {"output": {"quantization": {"scale": [1, 2, 4], "zero_point": [0], "axis": 0}}}}),
        ("add", {"inputs": {"a": {"dtype": "int64"}, "b": {"shape": [3, 4]}}}),
        ("concat", {"params": {"axis": 0}, "inputs": {"input_2": {"dtype": "float32"}}}),
        ("permute", {"inputs": {"input": {"shape": [2, 3, 4, 5]}}}),
        ("reshape", {"inputs": {"input": {"shape": [5, 7]}}}),
    ],
)
def test_what_is_stated_stays(operator, call):
    def within(stated, resolved):
        return (
            all(within(it, resolved[key]) for key, it in stated.items())
            if isinstance(stated, dict)
            else stated == resolved
        )

    for case in opwright.cases(operator, call, 6):
        assert within(call, case.call)
        assert_reproduces(case)


def test_stated_values_stay():
    inputs = {"input": {"data": [[[[1]]], [[[2]]]]}, "block_shape": {"data": [1, 2]}}
    [case] = opwright.cases("batch_to_space", {"params": {"crops": 0}, "inputs": inputs}, 1)
    assert case.expected.tolist() == [[[[1, 2]]]]


@pytest.mark.parametrize(
    ("call", "options", "rule", "code"),
    [
        ({"params": {"windw": 2}}, {}, "unknown_field", "INVALID_ARGUMENT"),
        ({"params": {"window": 0}}, {}, "at_least", "INVALID_ARGUMENT"),
        ({"params": {"window": [2, 2, 2]}}, {}, "axis_count", "INVALID_ARGUMENT"),
        ({"params": {"strides": []}}, {}, "axis_count", "INVALID_ARGUMENT"),
        ({"inputs": {"input": {"layout": "NDHWC"}}}, {}, "layout", "INVALID_ARGUMENT"),
        ({"inputs": {"imput": {}}}, {}, "unknown_input", "INVALID_ARGUMENT"),
        ({"inputs": {"input": {"shape": [9999] * 4}}}, {}, "max_output_bytes", "LIMIT_EXCEEDED"),
        ({}, {"limits": {"max_windw": 2}}, "unknown_field", "INVALID_ARGUMENT"),
        (
            {"inputs": {"input": {"dtype": "uint8"}}},
            {"limits": {"value_range": [-2, -1]}},
            "value_range",
            "INVALID_ARGUMENT",
        ),
        ({}, {"count": 10**9}, "count", "LIMIT_EXCEEDED"),
    ],
)
def test_an_impossible_request_says_why(call, options, rule, code):
    with pytest.raises(OpwrightError) as caught:
        opwright.cases("pool2d", call, **options)
    assert_refused(caught.value.status, rule, code=code)


def test_raw_hex_and_the_c_header_hold_the_same_values(tmp_path):
    call = {"inputs": {"input": {"dtype": "float32", "data": [[-0.1, "NaN", "-Infinity", 1e-40, 3]]}}}
    folder = opwright.cases("copy", call, 1, limits={"holes": False})[0].write(tmp_path, "raw, HEX,c")
    expected = np.load(folder / "expected.npy")
    assert (folder / "expected.bin").read_bytes() == expected.tobytes()
    assert [int(word, 16) for word in (folder / "expected.hex").read_text().split()] == expected.view("u4")[0].tolist()
    source = (
        '#include <stdio.h>\n#include "case.h"\nint main(void) { fwrite(case_input, 4, CASE_INPUT_COUNT, stdout); }'
    )
    subprocess.run(
        [program("gcc"), "-Werror", "-x", "c", "-", "-o", "show"], input=source.encode(), cwd=folder, check=True
    )
    assert subprocess.check_output([folder / "show"]) == expected.tobytes()


def test_a_models_layers_chain_from_its_input_to_its_output():
    model = opwright.load_model(outside_data("models", "vww_96_int8.tflite"), backend="reference")
    inputs = dict.fromkeys(model.inputs, np.random.default_rng(0).integers(-128, 128, (1, 96, 96, 3), np.int8))
    cases = opwright.cases(model, inputs=inputs)
    assert [case.notes["layer"]["index"] for case in cases] == list(range(len(model.graph.nodes)))
    for earlier, later in pairwise(cases):
        np.testing.assert_array_equal(earlier.expected, later.inputs["input"])
        assert_reproduces(later)
    np.testing.assert_array_equal(cases[-1].expected, *model.run(inputs).values())


def test_layers_whose_shapes_depend_on_values():
    inputs = [np.arange(6, dtype="f"), np.int64([3, 2])]
    model = opwright.load_model(onnx_model("Reshape", inputs).SerializeToString())
    [case] = opwright.cases(model, inputs=dict(zip(model.inputs, inputs)))
    assert case.expected.tolist() == [[0, 1], [2, 3], [4, 5]]
    inputs = [np.float32([[[0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]]), np.float32([[[3, 2, 1]]]), np.int64([9])]
    model = opwright.load_model(onnx_model("NonMaxSuppression", inputs).SerializeToString())
    [case] = opwright.cases(model, inputs=dict(zip(model.inputs, inputs)))
    assert case.expected.tolist() == [[0, 0, 0], [0, 0, 2]]
