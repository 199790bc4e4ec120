"""The unmodified tritonclient against a live service."""

import asyncio
import json

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_asyncio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import opwright
from opwright.core.dtypes import WIDE_TYPES, DType
from opwright_service.oip.framing import DATATYPES
from support.prerequisites import outside_data
from support.servers import adding_model
from tests.service.helpers import model_zip
from tests.support import random_array

X = np.array([[1], [np.inf], [np.nan]], np.float32)
Y = np.tile(X + 1, 4)
LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def http(server):
    graph = {
        "inputs": {dtype.value: {"shape": ["n", 3], "dtype": dtype} for dtype in WIDE_TYPES},
        "nodes": [{"name": f"{it}_out", "operator": "copy", "inputs": {"input": it}} for it in WIDE_TYPES],
        "outputs": [f"{dtype}_out" for dtype in WIDE_TYPES],
    }
    with server.http() as http:
        for name, file in {"plus": adding_model(1), "types": json.dumps(graph), "colours": model_zip()}.items():
            query = {"backend": "reference"} | ({"labels": "red,green,blue"} if name == "colours" else {})
            http.put(f"/v1/models/{name}", content=file, params=query).raise_for_status()
        yield http


@pytest.fixture(scope="module")
def client(server, http):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def given(name, array, binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def test_health_metadata_and_the_repository(client):
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.is_model_ready("plus") and client.is_model_ready("plus", "1")
    assert not client.is_model_ready("plus", "2") and not client.is_model_ready("minus")
    assert client.get_model_metadata("plus")["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [-1, 4]}]
    config = client.get_model_config("plus", "1")
    assert (config["max_batch_size"], config["input"][0]["data_type"], config["input"][0]["dims"]) == (
        0,
        "TYPE_FP32",
        [-1, 1],
    )
    assert {"name": "plus", "version": "1", "state": "READY"} in client.get_model_repository_index()
    client.load_model("plus")
    before = client.get_inference_statistics("plus")["model_stats"][0]["inference_count"]
    client.infer("plus", [given("x", X)])
    after = {it["name"]: it["inference_count"] for it in client.get_inference_statistics()["model_stats"]}
    assert after["plus"] == before + 1


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("binary", ["all", "none", "mixed"])
def test_every_datatype_comes_back_as_it_went(client, binary, rows):
    arrays = {dtype: random_array(np.random.default_rng(0), (rows, 3), dtype) for dtype in WIDE_TYPES}
    choices = {"all": [True, True], "none": [False, False], "mixed": [True, False]}[binary]
    is_binary = {dtype: choices[index % 2] or dtype is DType.BFLOAT16 for index, dtype in enumerate(WIDE_TYPES)}
    inputs = [given(dtype.value, array, is_binary[dtype]) for dtype, array in arrays.items()]
    outputs = [triton.InferRequestedOutput(f"{dtype}_out", is_binary[dtype]) for dtype in WIDE_TYPES]
    result = client.infer("types", inputs, outputs=outputs, request_id="mine")
    assert result.get_response()["id"] == "mine"
    for dtype, array in arrays.items():
        assert result.get_output(f"{dtype}_out")["datatype"] == DATATYPES[dtype]
        np.testing.assert_array_equal(result.as_numpy(f"{dtype}_out"), array, strict=True)


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_both_clients_with_compression_and_values_that_are_not_finite(server, client, coding):
    options = {"request_compression_algorithm": coding, "response_compression_algorithm": coding}

    async def infer(inputs, outputs):
        async with triton_asyncio.InferenceServerClient(f"127.0.0.1:{server.port}") as twin:
            assert await twin.is_server_ready() and await twin.get_model_repository_index()
            return await twin.infer("plus", inputs, outputs=outputs, **options)

    for binary in (True, False):
        inputs, outputs = [given("x", X, binary)], None if binary else [triton.InferRequestedOutput("y", False)]
        for result in (client.infer("plus", inputs, outputs=outputs, **options), asyncio.run(infer(inputs, outputs))):
            np.testing.assert_array_equal(result.as_numpy("y"), Y, strict=True)


def test_classes_and_a_body_without_json(client, http):
    outputs = [triton.InferRequestedOutput("scores", class_count=2)]
    result = client.infer("colours", [given("picture", np.ones((1, 4, 4, 3), np.float32))], outputs=outputs)
    assert result.as_numpy("scores").tolist() == [[b"3.000000:2:blue", b"2.000000:1:green"]]
    raw = http.post("/v2/models/plus/infer", content=X.tobytes(), headers={LENGTH: "0"})
    np.testing.assert_array_equal(np.frombuffer(raw.content[int(raw.headers[LENGTH]) :], "f4"), Y.ravel())


def test_a_tflite_model(client, http):
    path = outside_data("models", "vww_96_int8.tflite")
    http.put("/v1/models/person?backend=reference", content=path.read_bytes()).raise_for_status()
    [described] = client.get_model_metadata("person")["inputs"]
    x = random_array(np.random.default_rng(0), [abs(size) for size in described["shape"]], "int8")
    [(name, expected)] = opwright.load_model(path, backend="reference").run(x).items()
    np.testing.assert_array_equal(client.infer("person", [given(described["name"], x)]).as_numpy(name), expected)


def test_errors_reach_the_client_as_words(client):
    for ask, says in (
        (lambda: client.infer("plsu", [given("x", X)]), "404.*no model 'plsu'"),
        (lambda: client.infer("plus", [given("x", Y)]), r"400.*must have shape \[batch, 1\]"),
        (lambda: client.infer("plus", [given("x", np.full((1, 1), 0.1))]), "must be float32"),
        (lambda: client.infer("plus", [given("x", np.array([[b"a"]], object))]), "BYTES"),
        (lambda: client.infer("plus", [given("x", X)], outputs=[triton.InferRequestedOutput("z")]), "'z'"),
        (lambda: client.unload_model("plus"), "DELETE"),
        (lambda: client.load_model("plus", config="{}"), "PUT"),
        (client.get_trace_settings, "no route"),
    ):
        with pytest.raises(InferenceServerException, match=says):
            ask()


@pytest.mark.parametrize(
    ("change", "tail", "length", "rule"),
    [
        ({}, 7, None, "binary_data_size"),
        ({}, 9, None, "binary_data_size"),
        ({}, 8, "-1", "header_length"),
        ({}, 8, "99999", "header_length"),
        ({"shape": [3, 1]}, 8, None, "binary_data_size"),
        ({"shape": [-2, -1]}, 8, None, "greater_than_equal"),
        ({"shape": [0, 2**62, 2**62]}, 8, None, "shape_size"),
        ({"data": [1, 2]}, 8, None, "input_data"),
        ({"parameters": {}, "data": [1]}, 0, None, "data_count"),
        ({"parameters": {}, "data": [[1, 2]]}, 0, None, "data_count"),
    ],
)
def test_bad_framing(http, change, tail, length, rule):
    x = {"name": "x", "datatype": "FP32", "shape": [2, 1], "parameters": {"binary_data_size": 8}}
    text = json.dumps({"inputs": [x | change]}).encode()
    answer = http.post("/v2/models/plus/infer", content=text + bytes(tail), headers={LENGTH: length or str(len(text))})
    assert (answer.status_code, answer.json()["violations"][0]["rule"]) == (400, rule) and answer.json()["error"]


def test_json_holds_no_bare_nan(http):
    x = {"name": "x", "datatype": "FP32", "shape": [3, 1], "data": ["NaN", "-Infinity", 1]}
    answer = json.loads(http.post("/v2/models/plus/infer", json={"inputs": [x]}).text, parse_constant=pytest.fail)
    assert answer["outputs"][0]["data"][::4] == ["NaN", "-Infinity", 2]
