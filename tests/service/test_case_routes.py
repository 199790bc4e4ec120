import io
import json
import zipfile

import numpy as np
import pytest

import opwright

HEX = {"file_layout": "NHCWB16", "encoding": "hex", "word_bytes": 4}


@pytest.mark.parametrize(
    ("operator", "call", "count"), [("conv2d", {"outputs": {"output": HEX}}, 3), ("top_k", None, 1)]
)
def test_the_client_gets_the_librarys_cases(client, operator, call, count):
    remote, local = (it.cases(operator, call, count, 5, limits={"max_batch": 1}) for it in (client, opwright))
    assert [(case.name, case.files()) for case in remote] == [(case.name, case.files()) for case in local]


def test_the_zip_has_a_folder_for_each_case(http):
    answer = http.post("/v1/operators/softmax/cases?count=2&format=raw")
    files = ["case.json", "input.npy", "input.bin", "expected.npy", "expected.bin"]
    assert zipfile.ZipFile(io.BytesIO(answer.content)).namelist() == [f"000{n}/{it}" for n in "01" for it in files]


@pytest.mark.parametrize(
    ("query", "status"),
    [("count=0", 400), ("count=99999", 413), ("seed=x", 422), ("format=pdf", 400), ("limits=[", 422)],
)
def test_bad_queries(http, query, status):
    answer = http.post(f"/v1/operators/pool2d/cases?{query}", json={})
    assert (answer.status_code, answer.json()["ok"]) == (status, False)


def test_hex_goes_in_and_comes_out(http, client):
    stated = {"shape": [1, 1, 1, 3], "dtype": "int8", "layout": "NHWC", "encoding": "hex"}
    call = {"backend": "reference", "inputs": {"input": stated}, "outputs": {"output": HEX}}
    path, text = "/v1/operators/neg/compute", "00fdfeff\n" + "00000000\n" * 3
    assert http.post(path, params={"call": json.dumps(call)}, content=b"1 2\r\n3").text == text
    assert client.compute("neg", call, input=b"01 02 03").tobytes().decode() == text
    assert "line 2" in http.post(path, params={"call": json.dumps(call)}, content=b"1 2\n?").json()["description"]
    assert client.inspect(b"01 02 7f", stated).statistics.max == np.int8(127)
