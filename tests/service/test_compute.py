import base64
import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import opwright
from opwright.ops.registry import operators
from tests.service.helpers import IMAGE, POOL, POOLED, loaded, npy, npz, post_body, post_form, zipped

RAW = {"shape": [1, 2, 4, 6], "dtype": "float32", "encoding": "raw"}
FILES = {
    "plain": npy(IMAGE),
    "version 2": npy(IMAGE, (2, 0)),
    "version 3": npy(IMAGE, (3, 0)),
    "Fortran": npy(np.asfortranarray(IMAGE)),
    "big-endian": npy(IMAGE.astype(">f4")),
    "npz": npz(input=IMAGE),
    "npz without names": npz(IMAGE),
    "compressed npz": npz(save=np.savez_compressed, input=IMAGE),
    "zipped folder": zipped({"dump\\input.npy": npy(IMAGE), "__MACOSX/dump/._input.npy": b"?", "dump/notes.txt": "x"}),
}


@pytest.mark.parametrize("form", FILES)
def test_every_form_of_a_file_gives_the_same_result(http, form):
    np.testing.assert_array_equal(loaded(post_body(http, "pool2d", POOL, FILES[form])), POOLED, strict=True)
    np.testing.assert_array_equal(loaded(post_form(http, "pool2d", POOL, input=FILES[form])), POOLED, strict=True)


@pytest.mark.parametrize("content_type", ["application/json", "text/plain", "multipart/form-data; boundary=x"])
def test_a_body_is_read_by_its_content(http, content_type):
    response = post_body(http, "pool2d", POOL, npy(IMAGE), headers={"content-type": content_type})
    np.testing.assert_array_equal(loaded(response), POOLED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_parts_count_by_name_and_a_call_may_come_from_windows(http, encoding):
    call = json.dumps(POOL, indent=1).replace("\n", "\r\n").encode(encoding)
    files = {"input": (None, npy(IMAGE)), "call": ("blob", call)}
    np.testing.assert_array_equal(loaded(http.post("/v1/operators/pool2d/compute", files=files)), POOLED)


def test_headers_describe_the_answer(http):
    call = {"params": {"kind": "avg", "window": 3, "padding": 1}, "backend": "reference"}
    headers = post_form(http, "pool2d", call, input=npy(IMAGE)).headers
    assert headers["Opwright-Kernel"] == "reference"
    described = {"shape": [1, 2, 4, 6], "dtype": "float32", "layout": "NCHW"}
    assert json.loads(headers["Opwright-Outputs"]) == {"output": described}
    assert any("exclude_padding" in warning for warning in json.loads(headers["Opwright-Warnings"]))
    assert "compute;dur=" in headers["Server-Timing"]
    headers = post_form(http, "pool2d", POOL, input=npy(IMAGE)).headers
    assert headers["Opwright-Kernel"] != "reference" and "Opwright-Warnings" not in headers


def test_an_npz_holds_its_own_descriptions_when_the_header_cannot(http, client):
    x = np.arange(200, dtype=np.int32).reshape(100, 2)
    response = post_body(http, "unstack", {"params": {"axis": 0}}, npy(x))
    assert sum(len(name) + len(value) for name, value in response.headers.raw) < 4000
    assert loaded(response).files == [f"output_{index}" for index in range(100)]
    comment = zipfile.ZipFile(io.BytesIO(response.content)).getinfo("output_7.npy").comment
    assert json.loads(comment) == {"shape": [2], "dtype": "int32"}
    np.testing.assert_array_equal(client.compute("unstack", {"params": {"axis": 0}}, input=x)["output_7"], x[7])


def test_raw_buffers_go_in_and_come_out(http, client):
    call = {**POOL, "inputs": {"input": RAW}, "outputs": {"output": {"encoding": "raw", "byte_order": "big"}}}
    assert post_body(http, "pool2d", call, IMAGE.tobytes()).content == POOLED.astype(">f4").tobytes()
    assert post_form(http, "pool2d", call, input=IMAGE.tobytes()).content == POOLED.astype(">f4").tobytes()
    for given in (IMAGE, IMAGE.tobytes()):
        assert client.compute("pool2d", call, input=given).tobytes() == POOLED.astype(">f4").tobytes()


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"\x93NUMPY"])
def test_a_raw_buffer_may_look_like_a_file(http, start):
    call = {"params": {"shape": [-1]}, "inputs": {"input": {"shape": [2, 8], "dtype": "uint8", "encoding": "raw"}}}
    assert loaded(post_body(http, "reshape", call, start.ljust(16))).tobytes() == start.ljust(16)


def test_json_answers_in_the_form_of_its_question(http):
    def output(spec):
        call = {"params": {"order": [1, 0]}, "inputs": {"input": spec}}
        return http.post("/v1/operators/permute/compute/json", json=call).json()["outputs"]["output"]

    nested = output({"data": [[1, "NaN"], ["-Infinity", 0.5]], "dtype": "float16"})
    assert nested == {"shape": [2, 2], "dtype": "float16", "data": [[1, "-Infinity"], ["NaN", 0.5]]}
    assert output({"data": [1, 2, 3, 2**63 - 1], "shape": [2, 2], "dtype": "int64"})["data"] == [1, 3, 2, 2**63 - 1]
    encoded = output({"npy": base64.encodebytes(npy(IMAGE[0, 0])).decode()})["npy"]
    np.testing.assert_array_equal(np.load(io.BytesIO(base64.b64decode(encoded))), IMAGE[0, 0].T)


def test_validate_reads_a_payload_in_the_call(http):
    call = {**POOL, "inputs": {"input": {"npy": base64.b64encode(npy(IMAGE)).decode()}}}
    assert http.post("/v1/operators/pool2d/validate", json=call).json()["outputs"]["output"]["shape"] == [1, 2, 2, 3]


@pytest.mark.parametrize("multipart", [False, True])
@pytest.mark.parametrize("step", [5, 100_000])
def test_a_body_may_come_in_pieces_of_unknown_length(http, multipart, step):
    x = np.arange(step * 4, dtype=np.float32)
    body, headers = npy(x), {}
    if multipart:
        body = b'--b\r\nContent-Disposition: form-data; name="input"\r\n\r\n' + body + b"\r\n--b--\r\n"
        headers = {"content-type": "multipart/form-data; boundary=b"}
    pieces = (body[start : start + step] for start in range(0, len(body), step))
    response = post_body(http, "reshape", {"params": {"shape": [4, -1]}}, pieces, headers=headers)
    np.testing.assert_array_equal(loaded(response), x.reshape(4, -1))


def test_concurrent_requests_never_see_each_other(client):
    def check(seed):
        side = (8, 400, 720)[seed % 3]
        x = np.random.default_rng(seed).random((1, 2, side, side), np.float32)
        if seed % 2:
            return np.array_equal(client.compute("reshape", {"params": {"shape": [-1]}}, input=x), x.ravel())
        expected = x.reshape(1, 2, side // 2, 2, side // 2, 2).max((3, 5))
        return np.array_equal(client.compute("pool2d", POOL, input=x), expected)

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(check, range(36)))


def test_one_call_with_other_values_gives_other_answers(http):
    for factor in range(1, 6):
        np.testing.assert_array_equal(loaded(post_body(http, "pool2d", POOL, npy(IMAGE * factor))), POOLED * factor)
    for shape in ([6, 8], [8, 6], [6, 8], [8, 6]):
        assert loaded(post_form(http, "reshape", {}, input=npy(IMAGE), shape=npy(shape))).shape == tuple(shape)


@pytest.mark.parametrize(
    "x", [np.zeros((0, 3), np.int8), np.array(2.5), np.ones(3, ml_dtypes.bfloat16), np.ones(2, bool)]
)
def test_unusual_tensors_come_back_as_they_went(client, x):
    result = client.compute("copy", None, input=x)
    assert (result.dtype, result.shape, result.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert result.flags.writeable


def test_a_fortran_file_that_fits_only_reversed_is_read_as_acl_does(http, client):
    x = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    call = {"params": {"shape": [6]}, "inputs": {"input": {"shape": [3, 2]}}}
    assert "Fortran" in post_body(http, "reshape", call, npy(x)).headers["Opwright-Warnings"]
    np.testing.assert_array_equal(client.compute("reshape", call, input=x), x.T.ravel())


def test_every_operator_is_listed_and_its_example_served_as_the_library_runs_it(client):
    entries = client.operators()
    assert [entry.name for entry in entries] == list(operators())
    for entry in entries:
        call, arrays = {**entry.example, "backend": "reference"}, operators()[entry.name].example.arrays()
        assert client.validate(entry.name, call) == opwright.validate(entry.name, call), entry.name
        served, local = client.compute(entry.name, call, **arrays), opwright.compute(entry.name, call, **arrays)
        np.testing.assert_equal(served, local, err_msg=entry.name)


def test_the_viewer_needs_nothing_from_outside(http):
    page = http.get("/docs").text
    assert "://" not in page
    assert http.get("/static-offline-docs/swagger-ui-bundle.js").is_success and "swagger-ui-bundle.js" in page
    assert "/v1/operators/pool2d/compute" in http.get("/openapi.json").json()["paths"]
    assert http.get("/healthz").json()["ok"]
