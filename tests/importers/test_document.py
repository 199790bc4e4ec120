"""The JSON graph format."""

import json
import re

import numpy as np
import pytest

import opwright
from opwright.core.settings import settings
from support.prerequisites import ROOT
from tests.graph.support import npy_bytes, refused, zipped
from tests.support import assert_refused

DOCUMENT = json.loads(re.search(r"```json[^\n]*\n(.*?)```", (ROOT / "docs" / "models.md").read_text(), re.DOTALL)[1])
"""Version 1, as the manual shows it."""
RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((4, 3, 3, 3)).astype(np.float32)
X = RNG.standard_normal((2, 8, 8, 3)).astype(np.float32)


def expected():
    call = {"params": {"padding": 1, "activation": "relu"}, "inputs": {"input": {"layout": "NHWC"}}}
    features = opwright.compute("conv2d", call, input=X, weights=WEIGHTS, bias=np.float32([0, 0.5, 0, -1]))
    exponentials = np.exp(features.mean((1, 2)))
    return exponentials / exponentials.sum(1, keepdims=True)


def changed(index, **fields):
    nodes = [{**node, **fields} if position == index else node for position, node in enumerate(DOCUMENT["nodes"])]
    return {**DOCUMENT, "nodes": nodes}


@pytest.mark.parametrize(
    ("folder", "weights", "encoding"),
    [
        ("", WEIGHTS, "utf-8"),
        ("a/b/", WEIGHTS.astype(">f4"), "utf-8-sig"),
        ("net\\", np.asfortranarray(WEIGHTS), "utf-16"),
    ],
)
def test_a_zip_as_people_make_it_runs(folder, weights, encoding):
    files = {f"{folder}net.json": json.dumps(DOCUMENT).encode(encoding), f"{folder}weights/conv.npy": weights}
    files |= {"__MACOSX/._net.json": b"\0", f"{folder}config.json": "{}", f"{folder}Labels.txt": "a\r\nb\r\nc\r\nd\r\n"}
    model = opwright.load_model(zipped(files | {"README": "above the rest"}))
    np.testing.assert_allclose(model.run(X)["scores"], expected(), atol=1e-6)
    assert model.labels == tuple("abcd")
    config = f"{folder}config.json".replace("\\", "/")
    assert model.describe().warnings == [f"the file '{name}' was not used" for name in (config, "README")]


def test_a_folder_and_a_bare_document_run_and_read_nothing_outside(tmp_path):
    (tmp_path / "net" / "weights").mkdir(parents=True)
    (tmp_path / "net" / "graph.json").write_text(json.dumps(DOCUMENT))
    (tmp_path / "net" / "weights" / "conv.npy").write_bytes(npy_bytes(WEIGHTS))
    for source in (tmp_path, tmp_path / "net" / "graph.json"):
        np.testing.assert_allclose(opwright.load_model(source).run(X)["scores"], expected(), atol=1e-6)
    (tmp_path / "outside.npy").write_bytes(npy_bytes(WEIGHTS))
    document = {**DOCUMENT, "constants": {**DOCUMENT["constants"], "filters": {"file": "../outside.npy"}}}
    (tmp_path / "net" / "graph.json").write_text(json.dumps(document))
    assert_refused(refused(opwright.load_model, tmp_path / "net" / "graph.json"), "missing_weight")


def test_a_model_does_not_keep_the_callers_buffer():
    data = bytearray(zipped({"graph.json": json.dumps(DOCUMENT), "weights/conv.npy": WEIGHTS}))
    model = opwright.load_model(data)
    data[:] = bytes(len(data))
    np.testing.assert_allclose(model.run(X)["scores"], expected(), atol=1e-6)


def test_validate_describes_every_node():
    status = opwright.validate_graph(DOCUMENT)
    assert status.ok
    assert {name: info.shape for name, info in status.outputs.items()} == {
        "conv": (1, 8, 8, 4),
        "relu": (1, 8, 8, 4),
        "mean": (1, 4),
        "scores": (1, 4),
    }
    assert status.nodes[0].params["padding"] == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("document", "rule", "code", "says"),
    [
        (changed(0, params={"groups": 2}), "groups_divide", "INVALID_ARGUMENT", "node 0 'conv' (conv2d)"),
        (changed(0, params={"stride": 2}), "unknown_field", "INVALID_ARGUMENT", "did you mean 'strides'"),
        (changed(1, operator="activaton"), "unknown_operator", "UNSUPPORTED", "did you mean 'activation'"),
        (changed(1, inputs={"input": "cnv"}), "unknown_tensor", "INVALID_ARGUMENT", "did you mean 'conv'"),
        (changed(1, inputs={"input": "scores"}), "node_order", "INVALID_ARGUMENT", "before any node gives it"),
        (changed(1, outputs={"output": "conv"}), "repeated_tensor", "INVALID_ARGUMENT", "'conv'"),
        (changed(1, outputs={"result": "relu"}), "unknown_output", "INVALID_ARGUMENT", "'result'"),
        ({**DOCUMENT, "outputs": ["score"]}, "unknown_tensor", "INVALID_ARGUMENT", "did you mean 'scores'"),
        ({**DOCUMENT, "version": 2, "new": 1}, "graph_version", "UNSUPPORTED", "version 2"),
        ({**DOCUMENT, "nodes": [{}] * (settings().max_graph_nodes + 1)}, "graph_size", "LIMIT_EXCEEDED", "nodes"),
        ([], "model_type", "INVALID_ARGUMENT", ""),
    ],
)
def test_violations_name_the_node(document, rule, code, says):
    assert_refused(opwright.validate_graph(document), rule, code=code, says=says)


def test_every_problem_is_listed_at_once():
    document = changed(2, operator="no_such_thing")
    document["constants"] = {**document["constants"], "other": {}}
    document["nodes"].append(
        {"name": "extra", "operator": "softmax", "params": {"axis": 9}, "inputs": {"input": "image"}}
    )
    status = refused(opwright.load_model, zipped({"graph.json": json.dumps(document), "weights/conv.npy": WEIGHTS[:2]}))
    rules = {violation.rule for violation in status.violations}
    assert rules == {"missing_weight", "shape_matches", "axis_in_rank", "unknown_operator"}


@pytest.mark.parametrize(
    ("data", "rule"),
    [
        (b"", "model_format"),
        (b"hello", "model_format"),
        (npy_bytes(X), "model_format"),
        (b'{"nodes": [', "json_syntax"),
        (b"PK\x03\x04 cut short", "zip_format"),
        (zipped({"notes.txt": "hello"}), "model_format"),
        (zipped({"a.tflite": "", "b.onnx": ""}), "one_model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_refused(data, rule):
    assert_refused(refused(opwright.load_model, data), rule)


def test_validate_passes_on_warnings():
    [warning] = opwright.validate_graph(changed(1, params={"function": "tanh"})).warnings
    assert warning.startswith("node 1 'relu'") and "0 everywhere" in warning


def test_validate_folds_little_and_says_so():
    def document(repeats):
        most = {"kind": "max", "axes": [0], "keep_dims": True}
        nodes = [
            {"name": "many", "operator": "tile", "params": {"multiples": [repeats]}, "inputs": {"input": "one"}},
            {"name": "most", "operator": "reduce", "params": most, "inputs": {"input": "many"}},
            {"name": "y", "operator": "reshape", "inputs": {"input": "one", "shape": "most"}},
        ]
        return {"inputs": {}, "constants": {"one": {"data": [1], "dtype": "int32"}}, "nodes": nodes, "outputs": ["y"]}

    assert opwright.validate_graph(document(1000)).ok
    assert_refused(
        opwright.validate_graph(document(10**8)), "max_work", code="LIMIT_EXCEEDED", says="MAX_WORK / 100000"
    )
