"""Whatever is sent arrives, under its own name, or is reported."""

import gzip
import json
import zlib

import numpy as np
import pytest
from onnx import TensorProto, helper
from starlette.testclient import TestClient
from typer.testing import CliRunner

from opwright_service.app import create_app
from opwright_service.cli import app
from opwright_service.settings import ServiceSettings
from tests.service.helpers import IMAGE, POOL, POOLED, assert_error, loaded, npy, npz, png, post_body, post_form, zipped

X = np.array([[1, -2]], np.float32)
PLAIN_NAMES = [
    "call",
    "/conv/Relu_output_0",
    'a"b',
    "caf\u00e9 \u5f20",
    "a;b=c",
    "a\\b",
    "a\r\nb",
    "a,b",
    "x.npy",
    "../x",
]
ODD_NAMES = ["actual", "*", "a%22b", "nul\0after", "\x7f", "n" * 70_000, " x ", "a\\\\b\\"]


def negating(client, name, *outputs):
    """Stores a model with one input, and its negation under each of the other names."""
    x, *ys = (helper.make_tensor_value_info(it, TensorProto.FLOAT, [1, 2]) for it in (name, *outputs))
    graph = helper.make_graph([helper.make_node("Neg", [name], [output]) for output in outputs], "negating", [x], ys)
    client.put_model("names", helper.make_model(graph).SerializeToString(), backend="reference")


@pytest.mark.parametrize("name", PLAIN_NAMES + ODD_NAMES, ids=lambda name: ascii(name[:12]))
def test_any_name_survives_the_client_and_the_inference_protocol(client, http, name):
    for outputs in ([f"{name}'"], [f"{name}'", f"/{name}"]):
        negating(client, name, *outputs)
        answer = client.run("names", {name: X})
        assert {key: value.tolist() for key, value in answer.items()} == dict.fromkeys(outputs, (-X).tolist())
    diagnosis = client.explain_model("names", {name: X}, answer)
    assert diagnosis.verdict == "match" and not diagnosis.warnings
    assert client.explain_model("names", {name: X}, answer | {outputs[1]: X}, budget=0).verdict != "match"
    given = {"name": name, "datatype": "FP32", "shape": [1, 2], "data": [1, -2]}
    assert [
        it["name"] for it in http.post("/v2/models/names/infer", json={"inputs": [given]}).json()["outputs"]
    ] == outputs
    in_json = http.post("/v1/models/names/compute/json", json={"inputs": {name: {"data": X.tolist()}}})
    assert list(in_json.json()["outputs"]) == outputs


@pytest.mark.parametrize("name", PLAIN_NAMES, ids=ascii)
def test_a_name_survives_an_ordinary_form(client, http, name):
    negating(client, name, f"{name}'")
    for call in ({}, {"data": {"call": "{}"}}, {"params": {"call": "{}"}}):
        answer = http.post("/v1/models/names/compute", files={name: ("x.npy", npy(X))}, **call)
        np.testing.assert_array_equal(loaded(answer), -X)
        assert list(json.loads(answer.headers["opwright-outputs"])) == [f"{name}'"]


def test_a_picture_travels_under_any_name(client):
    graph = {
        "inputs": {"call": {"shape": [1, 2, 2, 3], "dtype": "uint8", "layout": "NHWC"}},
        "nodes": [{"name": "y", "operator": "copy", "inputs": {"input": "call"}}],
        "outputs": ["y"],
    }
    client.put_model("names", json.dumps(graph).encode(), backend="reference")
    assert client.run("names", {"call": png((1, 2, 3))})["y"][0, 0, 0].tolist() == [1, 2, 3]


def test_what_was_given_and_not_used_is_reported(client, http):
    def warnings(response):
        assert response.status_code == 200, response.text
        return response.headers.get("opwright-warnings", "")

    assert "spare.npy" in warnings(post_form(http, "pool2d", POOL, input=npz(input=IMAGE, spare=X)))
    assert "bias.bin" in warnings(post_body(http, "pool2d", POOL, zipped({"input.npy": npy(IMAGE), "bias.bin": b"1"})))
    assert "actual.npy" in warnings(post_body(http, "pool2d", POOL, npz(input=IMAGE, actual=POOLED)))
    both = npz(a=X, b=X)
    assert not warnings(post_form(http, "add", {"backend": "reference"}, a=both, b=both))
    negating(client, "x", "y")
    assert "spare.npy" in warnings(http.post("/v1/models/names/compute", files={"x": npz(x=X, spare=X)}))
    files = {"x": npy(X), "actual": zipped({"y.npy": npy(-X), "z.bin": b"1", "__MACOSX/._y.npy": b"?"})}
    [warning] = http.post("/v1/models/names/explain", files=files).json()["warnings"]
    assert "z.bin" in warning and "MACOSX" not in warning
    for files in ({"x": npy(X), "z": npy(X)}, {"x": npy(X), "actual": npy(X)}, {"*": npz(z=X)}):
        assert_error(http.post("/v1/models/names/compute", files=files), 400, "unknown_input")


def test_warnings_that_overflow_their_header_reach_the_command_line(client, url, tmp_path):
    names = [f"x{index}" for index in range(20)]
    node = {"name": "y", "operator": "concat", "params": {"axis": 0}}
    node["inputs"] = {f"input_{index}": name for index, name in enumerate(names)}
    inputs = {name: {"shape": [1, 2], "dtype": "float32"} for name in names}
    client.put_model(
        "many", json.dumps({"inputs": inputs, "nodes": [node], "outputs": ["y"]}).encode(), backend="reference"
    )
    for name in names:
        (tmp_path / f"{name}.npz").write_bytes(npz(**{name: X, "spare": X}))
    files = [f"{name}={tmp_path / name}.npz" for name in names]
    result = CliRunner().invoke(app, ["run", "many", *files, "--url", url, "--json", "-o", str(tmp_path / "y.npy")])
    assert [warning.split()[0] for warning in json.loads(result.stdout)["warnings"]] == [f"inputs.{it}" for it in names]
    assert np.load(tmp_path / "y.npy").shape == (20, 2)


def test_a_field_left_blank_is_reported_and_an_empty_file_is_refused(http):
    call, files = {"backend": "reference"}, {"input": npy(X), "weights": npy(X)}
    assert (
        "'bias' is empty"
        in post_form(http, "fully_connected", call, **files, bias=("", b"")).headers["opwright-warnings"]
    )
    assert_error(
        post_form(http, "fully_connected", call, **files, bias=("b.npy", b"")), 400, "npy_format", says="empty"
    )
    nothing = {"inputs": {"input": {"shape": [0], "dtype": "int8", "encoding": "raw"}}}
    assert loaded(post_form(http, "copy", nothing, input=(None, b""))).shape == (0,)


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("GZIP", gzip.compress),
        ("x-gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
        ("identity", bytes),
    ],
)
def test_a_compressed_body_is_inflated_on_every_route(http, coding, compress):
    def post(path, **arguments):
        request = http.build_request("POST", path, **arguments)
        headers = {"content-type": request.headers.get("content-type", ""), "content-encoding": coding}
        return http.post(request.url, content=compress(request.read()), headers=headers)

    path, call, large = "/v1/operators/pool2d/compute", {"call": json.dumps(POOL)}, np.tile(IMAGE, (9000, 1, 1, 1))
    np.testing.assert_array_equal(loaded(post(path, params=call, content=npy(large))), np.tile(POOLED, (9000, 1, 1, 1)))
    np.testing.assert_array_equal(loaded(post(path, data=call, files={"input": npy(IMAGE)})), POOLED)
    assert post("/v1/tensors/describe", json={"shape": [3], "dtype": "int16"}).json()["total_size"] == 6


def test_inflating_has_a_limit_and_names_its_faults(tmp_path):
    packed = gzip.compress(npy(IMAGE))
    with TestClient(create_app(ServiceSettings(data_dir=tmp_path, max_body_bytes=20_000))) as http:

        def post(body, coding="gzip"):
            return http.post("/v1/tensors/inspect", content=body, headers={"content-encoding": coding})

        assert_error(post(gzip.compress(bytes(10**7))), 413, "max_body_bytes", code="LIMIT_EXCEEDED", says="inflates")
        assert_error(post(packed[:-1]), 400, "content_encoding", says="truncated")
        assert_error(post(packed + b"more"), 400, "content_encoding", says="not gzip")
        assert_error(post(packed, "br"), 400, "content_encoding", code="UNSUPPORTED")
        assert_error(post_body(http, "pool2d", POOL, packed), 400, "npy_format", says="Content-Encoding: gzip")
