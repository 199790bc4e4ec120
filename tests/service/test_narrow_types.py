"""Narrow types, packing and safetensors over HTTP."""

import json

import numpy as np
import pytest

from opwright import OpwrightError
from opwright.core.dtypes import NARROW_FLOATS, NARROW_INTEGERS
from opwright.files.safetensors import read_safetensors, safetensors_chunks
from tests.service.helpers import npy

CALL = {"backend": "reference"}


@pytest.mark.parametrize("dtype", NARROW_FLOATS + NARROW_INTEGERS)
def test_the_client_sends_and_receives_every_narrow_type(client, dtype):
    values = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)
    result = client.compute("copy", CALL, input=values)
    assert (result.dtype, result.tobytes()) == (values.dtype, values.tobytes())
    assert client.explain("copy", CALL, actual=values, input=values).verdict == "match"
    assert client.explain("copy", CALL, actual=values[::-1], input=values).verdict != "match"


def test_json_holds_values_or_the_words_of_a_packed_tensor(http):
    inputs = {"input": {"dtype": "float4_e2m1fn", "data": [0.5, -6, 1]}}
    for fields, data in (({}, [0.5, -6, 1]), ({"packing": {}}, [0xF1, 2])):
        answer = http.post("/v1/operators/copy/compute/json", json={"inputs": inputs, "outputs": {"output": fields}})
        output = answer.json()["outputs"]["output"]
        assert output["data"] == data
        again = http.post("/v1/operators/copy/compute/json", json={"inputs": {"input": output}})
        assert again.json()["outputs"]["output"]["data"] == [0.5, -6, 1]


def test_a_safetensors_file_is_a_body_an_answer_and_a_whole_call_to_explain(http):
    tensors = {"a": np.array([[1, 2]], "float8_e4m3fn"), "b": np.array([[3], [4]], "float8_e5m2")}
    body, query = b"".join(safetensors_chunks(tensors)), {"call": json.dumps(CALL)}
    answer = http.post("/v1/operators/matmul/compute", content=body, params=query | {"format": "safetensors"})
    assert read_safetensors(answer.content)["output"].tolist() == [[11]]
    body = b"".join(safetensors_chunks(tensors | {"actual": np.float32([[11]])}))
    assert http.post("/v1/operators/matmul/explain", content=body, params=query).json()["verdict"] == "match"


def test_a_packed_tensor_is_described_by_its_words(http):
    info = {"shape": [3, 17], "dtype": "int4", "packing": {"word_dtype": "int32"}}
    described = http.post("/v1/tensors/describe", json=info).json()
    assert (described["strides_in_bytes"], described["total_size"]) == ([12, 4], 36)


@pytest.mark.parametrize(("dtype", "other"), [("float8_e4m3fn", "float8_e5m2"), ("int4", "uint4")])
def test_a_narrow_type_keeps_its_name_on_every_route(client, http, dtype, other):
    nodes = [{"name": "y", "operator": "copy", "inputs": {"input": "x"}}]
    graph = {"inputs": {"x": {"shape": [3], "dtype": dtype}}, "nodes": nodes, "outputs": ["y"]}
    client.put_model("narrow", json.dumps(graph).encode(), backend="reference")
    x = np.array([1, -2, 3], dtype)
    for given in (x, {"x": x}):
        np.testing.assert_array_equal(client.run("narrow", given)["y"], x, strict=True)
    for given in (x.view(other), {"x": x.view(other)}):
        with pytest.raises(OpwrightError, match=other):
            client.run("narrow", given)
    assert client.explain_model("narrow", {"x": x}, {"y": x}).verdict == "match"
    assert client.explain("copy", CALL, actual=x.view(other), input=x, budget=0).verdict != "match"
    assert (client.inspect(x).info.dtype, client.inspect(x).statistics.min) == (dtype, -2)
    archive = http.post("/v1/models/narrow/compute?format=npz", content=npy(x)).content
    np.testing.assert_array_equal(client.compute("copy", CALL, input=archive), x, strict=True)
    [described] = http.get("/v2/models/narrow").json()["inputs"]
    [output] = http.post("/v2/models/narrow/infer", json={"inputs": [described | {"data": [1, -2, 3]}]}).json()[
        "outputs"
    ]
    assert (output["datatype"], output["data"]) == (described["datatype"], [1, -2, 3])


def test_a_large_packed_output_shows_nothing_of_a_reused_buffer(client):
    ones, zeros = np.full((100_000, 8), -1, "int4"), np.zeros((100_000, 5), "int4")
    call = {"outputs": {"output": {"packing": {"word_dtype": "int32"}}}}
    for x, word in [(ones, -1)] * 2 + [(zeros, 0)] * 2:
        assert (client.compute("copy", call, input=x) == word).all()
