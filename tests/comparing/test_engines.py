import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest

import opwright
from opwright.testing.engines.sessions import ENGINES
from support.prerequisites import oracle, outside_data


def stand_in(is_wrong):
    """ONNX Runtime, but a HardSigmoid gets another slope if `is_wrong(the node before it, the outputs)`."""
    oracle("onnxruntime")

    def run(content, inputs):
        model = onnx.load_from_string(content)
        producers = {node.output[0]: node for node in model.graph.node}
        outputs = {it.name for it in model.graph.output}
        for node in model.graph.node:
            if node.op_type == "HardSigmoid" and is_wrong(producers.get(node.input[0]), outputs):
                node.attribute.append(onnx.helper.make_attribute("alpha", 1 / 6))
        return ENGINES["onnxruntime"].load(model.SerializeToString())(inputs)

    return run


def reduced_to(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def test_onnx_runtime_matches(small, samples, tmp_path):
    oracle("onnxruntime")
    table = opwright.compare(small, "ONNXRuntime", samples, reduce=tmp_path)
    assert table.verdict == "match" and len(table.layers) == 11 and not any(tmp_path.iterdir())
    assert min(layer.sqnr_db for layer in table.layers) > 110


def test_openvino_is_handed_bfloat16_and_gives_it_back():
    oracle("openvino")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 21]> main (bfloat16[3] x) => (bfloat16[3] y) { y = Add(x, x) }'
    )
    x = np.array([0.5, -3, 2.0**100], ml_dtypes.bfloat16)
    np.testing.assert_array_equal(
        ENGINES["openvino"].load(model.SerializeToString())({"x": x})["y"], x + x, strict=True
    )


def test_litert_matches_bit_for_bit():
    oracle("ai_edge_litert")
    x = np.random.default_rng(0).integers(-128, 128, (1, 49, 10, 1), np.int8)
    table = opwright.compare(outside_data("models", "kws_ref_model.tflite"), "litert", x)
    assert table.verdict == "match" and len(table.layers) == 13 and not any(it.max_error for it in table.layers)


def test_one_wrong_operator_is_named_and_reduced_to_itself(deep, samples, tmp_path):
    table = opwright.compare(deep, stand_in(lambda *_: True), samples[0], reduce=tmp_path, budget=1)
    assert table.diagnosis.layer.tensor == min(table.layers, key=lambda it: it.own_sqnr_db).name == "/block31/act"
    assert reduced_to(tmp_path) == ["HardSigmoid"]


def test_a_wrong_fusion_is_reduced_to_its_two_nodes(deep, samples, tmp_path):
    fused = stand_in(lambda before, outputs: before and before.output[0] not in outputs)
    table = opwright.compare(deep, fused, samples[0], reduce=tmp_path, budget=0)
    assert table.verdict != "match" and "fuses" in table.warnings[0]
    assert reduced_to(tmp_path) == ["Conv", "HardSigmoid"]


def test_the_script_fails_where_the_engine_is_wrong(tmp_path):
    """XNNPACK rounds otherwise than the reference kernels, which stands in for a fault."""
    oracle("ai_edge_litert")
    x = np.random.default_rng(0).integers(-128, 128, (1, 96, 96, 3), np.int8)
    table = opwright.compare(
        outside_data("models", "vww_96_int8.tflite"), "litert-xnnpack", x, reduce=tmp_path, budget=0
    )
    assert "still wrong on 1 of the 31 nodes" in table.summary
    script = (tmp_path / "reproduce.py").read_text()
    for kernels, status in (("AUTO", 1), ("BUILTIN_REF", 0)):
        (tmp_path / "reproduce.py").write_text(script.replace("Type.AUTO", f"Type.{kernels}"))
        assert subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True).returncode == status


@pytest.mark.parametrize(
    ("other", "says"),
    [
        ("onnxruntim", "did you mean 'onnxruntime'"),
        ("litert", "runs tflite models"),
        ("openvino", "pip install openvino"),
    ],
)
def test_an_engine_that_cannot_serve_is_named(small, samples, monkeypatch, other, says):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(opwright.OpwrightError, match=says):
        opwright.compare(small, other, samples)
