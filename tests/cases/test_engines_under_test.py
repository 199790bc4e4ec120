"""Cases as one-node models: `check --engine` and `cases --format onnx`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

import opwright
from opwright.testing.engines.onnx_writer import onnx_model
from opwright.testing.engines.sessions import ENGINES
from opwright_service.cli import app
from support.prerequisites import oracle


def command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(("engine", "convention"), [("onnxruntime", "onnx"), ("litert", "tflite")])
def test_an_engine_runs_what_its_format_can_state_and_skips_the_rest(tmp_path, engine, convention):
    oracle(ENGINES[engine].module)
    call = {"convention": convention, "inputs": {"input": {"dtype": "float32", "layout": "NHWC"}}}
    for operator in ("conv2d", "softmax", "prior_box"):
        stated = call | {"params": {"padding": "same_upper", "groups": 1} if operator == "conv2d" else {"axis": -1}}
        for case in opwright.cases(operator, None if operator == "prior_box" else stated, 4):
            case.write(tmp_path / operator)
    report = command("check", tmp_path, "--engine", engine, "--junit", tmp_path / "report.xml")
    assert "8 cases pass\n4 of 12 cases were skipped" in report
    assert (tmp_path / "report.xml").read_text().count("<skipped") == 4
    assert "nothing was checked" in command("check", tmp_path / "prior_box", "--engine", engine, status=1)


def test_a_missing_engine_is_named_with_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    opwright.cases("abs", None, 1)[0].write(tmp_path)
    assert "pip install ai-edge-litert" in command("check", tmp_path, "--engine", "LiteRT", status=2)


def test_a_parameter_that_the_format_lacks_is_skipped_and_not_blamed_on_the_engine():
    call = {"params": {"beta": 2}, "inputs": {"input": {"shape": [2, 5], "dtype": "float32"}}}
    [case] = opwright.cases("softmax", call, 1, limits={"value_range": [-1, 1]})
    with pytest.raises(NotImplementedError):
        onnx_model(case).own_outputs(case)


@pytest.mark.parametrize("operator", ["conv2d", "pool2d", "attention", "top_k"])
def test_the_onnx_format_is_the_layout_of_its_own_node_tests(tmp_path, operator):
    oracle("onnxruntime")
    port = "query" if operator == "attention" else "input"
    call = f'{{"inputs": {{"{port}": {{"dtype": "float32"}}}}}}'
    limits = '{"value_range": [-1, 1]}'
    command("cases", operator, "--call", call, "--limits", limits, "-n", 6, "--format", "onnx", "-o", tmp_path)
    models = sorted(Path(tmp_path).glob("*/model.onnx"))
    assert len(models) >= 5
    for path in models:
        inputs, outputs = (
            {
                it.name: numpy_helper.to_array(it)
                for it in map(onnx.load_tensor, sorted(path.parent.glob(f"*_0/{side}_*")))
            }
            for side in ("input", "output")
        )
        results = ENGINES["onnxruntime"].load(path.read_bytes())(inputs)
        assert list(results) == list(outputs)
        for name, expected in outputs.items():
            np.testing.assert_allclose(results[name], expected, rtol=1e-4, atol=1e-5, strict=True)
