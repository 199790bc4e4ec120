import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

from opwright_service.app import create_app
from opwright_service.settings import ServiceSettings
from tests.service.helpers import IMAGE, POOL, assert_error, header_only, npy, npz, post_body, post_form

COMPUTE, VALIDATE = "/v1/operators/pool2d/compute", "/v1/operators/pool2d/validate"
FLOATS = {"shape": [1, 2, 4, 6], "dtype": "float32"}
BAD_FILES = {
    "truncated values": (npy(IMAGE)[:-5], "npy_truncated", "192 bytes, but 187 follow"),
    "truncated header": (npy(IMAGE)[:40], "npy_truncated", "128 bytes"),
    "huge header": (header_only((2**20, 2**20)), "npy_truncated", "4398046511104"),
    "overflow": (header_only((2**40, 2**40, 0)), "size_overflow", "64 bits"),
    "negative size": (header_only((-1, 4)), "npy_header", "[-1, 4]"),
    "nine axes": (npy(np.zeros((1,) * 9)), "rank_limit", "9 dimensions"),
    "code in the header": (header_only("print(1)"), "npy_header", "damaged"),
    "pickle": (npy(np.array([{}])), "npy_pickle", "pickled"),
    "complex": (npy(np.zeros(2, np.complex64)), "dtype_real", "complex64"),
    "text": (b"1,2,3\n", "npy_format", "not an npy"),
    "truncated npz": (npz(input=IMAGE)[:-30], "zip_format", "zip"),
    "damaged npz": (npz(input=IMAGE).replace(IMAGE.tobytes()[40:48], b"damaged!"), "zip_member", "checksum"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named(http, case):
    content, rule, says = BAD_FILES[case]
    assert_error(post_body(http, "pool2d", POOL, content), 400, rule, says=says)
    assert_error(post_form(http, "pool2d", POOL, input=content), 400, rule, says=says)
    assert_error(http.post("/v1/tensors/inspect", content=content), 400, rule, says=says)


def test_missing_repeated_and_unknown_parts(http):
    call, file = ("call", json.dumps(POOL)), npy(IMAGE)
    assert_error(http.post(COMPUTE, files=[call]), 400, "missing_input", "inputs.input")
    assert_error(post_body(http, "pool2d", POOL, b""), 400, "missing_input", "inputs.input")
    assert_error(
        http.post(COMPUTE, files=[call, ("input", file), ("input", file)]), 400, "repeated_part", "inputs.input"
    )
    assert_error(http.post(COMPUTE, files=[call, ("input", file)], params=[call]), 400, "repeated_part", "call")
    assert_error(http.post(COMPUTE, files=[call, ("inptu", file)]), 400, "unknown_input", says="did you mean 'input'")
    assert_error(http.post(COMPUTE, files=[("cal", "{}"), ("input", file)]), 400, "unknown_input", says="mean 'call'")
    assert_error(post_body(http, "pool2d", POOL, npz(input=IMAGE, bias=IMAGE)), 400, "unknown_input", "inputs.bias")
    assert_error(
        post_form(http, "pool2d", {**POOL, "inputs": {"input": {"data": 1}}}, input=file), 400, "repeated_input"
    )


@pytest.mark.parametrize(
    ("body", "boundary", "says"),
    [
        (b'--b\r\nContent-Disposition: form-data; name="input"\r\n\r\n' + npy(IMAGE), "; boundary=b", "truncated"),
        (b"--b\r\nContent-Type: text/plain\r\n\r\nx\r\n--b--\r\n", "; boundary=b", "no name"),
        (b"--b\r\nno header here\r\n", "; boundary=b", "malformed"),
        (b"--b--\r\n", "", "no boundary"),
    ],
)
def test_broken_multipart(http, body, boundary, says):
    response = http.post(COMPUTE, content=body, headers={"content-type": "multipart/form-data" + boundary})
    assert_error(response, 400, "multipart_format", says=says)


BAD_JSON = {
    "deep lists": (b"[" * 100_000 + b"]" * 100_000, "json_depth"),
    "deep objects": (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, "json_depth"),
    "deep but parseable": (b'{"params": {"window": ' + b"[" * 500 + b"]" * 500 + b"}}", "json_depth"),
    "cut short": (b'{"params": ', "json_syntax"),
    "an npy file": (npy(IMAGE), "json_syntax"),
    "half a surrogate": (b'{"params": {"\\ud800": 1}}', "json_syntax"),
    "endless number": (b'{"params": ' + b"9" * 5000 + b"}", "json_syntax"),
    "a list": (b"[1]", "json_object"),
    "a field twice": (b'{"params": {"window": 2, "window": 3}}', "repeated_field"),
}


@pytest.mark.parametrize("case", BAD_JSON)
def test_bad_json_is_a_schema_error_on_every_route(http, case):
    text, rule = BAD_JSON[case]
    code = "LIMIT_EXCEEDED" if rule == "json_depth" else "INVALID_ARGUMENT"
    for path in (VALIDATE, f"{COMPUTE}/json", "/v1/tensors/describe", "/v1/graphs/validate"):
        assert_error(http.post(path, content=text), 422, rule, code=code)
    assert_error(http.post(COMPUTE, files={"call": text, "input": npy(IMAGE)}), 422, rule, "call", code)


def test_misspellings_get_a_suggestion(http):
    assert_error(http.post("/v1/operators/pol2d/validate"), 404, "unknown_operator", code="NOT_FOUND", says="'pool2d'")
    assert_error(http.get("/v1/operators/pool2D"), 404, "unknown_operator", code="NOT_FOUND", says="'pool2d'")
    call = {"params": {**POOL["params"], "stride": 2}, "inputs": {"input": FLOATS}}
    assert_error(http.post(VALIDATE, json=call), 422, "unknown_field", "params.stride", says="'strides'")
    assert_error(http.post(COMPUTE, params={"cal": "{}"}), 422, "unknown_field", "cal", says="'call'")
    assert_error(http.post(COMPUTE + "r"), 404, "unknown_route", code="NOT_FOUND", says="compute'")
    assert_error(http.get(COMPUTE), 405, "method", says="POST")


@pytest.mark.parametrize(
    ("params", "outputs", "http_status", "code"),
    [
        ({"window": 0}, {}, 400, "INVALID_ARGUMENT"),
        ({"strides": -1}, {}, 400, "INVALID_ARGUMENT"),
        ({}, {"output": {"shape": [1, 2, 3, 2]}}, 400, "INVALID_ARGUMENT"),
        ({"padding": 10**6}, {}, 413, "LIMIT_EXCEEDED"),
        ({}, {"output": {"padding": {"top": 2**40}}}, 413, "LIMIT_EXCEEDED"),
    ],
)
def test_compute_rejects_with_the_status_of_validate(http, params, outputs, http_status, code):
    call = {"params": POOL["params"] | params, "inputs": {"input": FLOATS}, "outputs": outputs}
    verdict, refused = http.post(VALIDATE, json=call), post_form(http, "pool2d", call, input=npy(IMAGE))
    assert (verdict.status_code, refused.status_code, refused.json()["code"]) == (200, http_status, code)
    assert verdict.json() == refused.json()
    assert set(verdict.json()["violations"][0]) == {"rule", "field", "message", "expected", "actual"}


@pytest.mark.parametrize(
    ("stated", "rule", "says"),
    [
        ({"dtype": "float16"}, "dtype_matches", "float16, but its data is float32"),
        ({"shape": [1, 2, 6, 4]}, "shape_matches", "[1, 2, 6, 4], but its data has shape [1, 2, 4, 6]"),
        ({**FLOATS, "strides_in_bytes": [800, 400, 24, 4]}, "strides_in_buffer", "reach byte 496"),
        ({**FLOATS, "encoding": "raw"}, "payload_size", "320 bytes"),
        ({"npy": "not base64!"}, "base64", "base64"),
    ],
)
def test_a_mismatch_names_both_sides(http, stated, rule, says):
    assert_error(post_body(http, "pool2d", {**POOL, "inputs": {"input": stated}}, npy(IMAGE)), 400, rule, says=says)


def test_a_query_is_read_as_people_write_it(http):
    assert_error(http.post(f"{COMPUTE}?call={{}}&call={{}}"), 422, "repeated_field", "call")
    assert_error(http.get("/v1/models?verbose"), 422, "unknown_field", "verbose")
    assert_error(http.post("/v1/models/a/compute?profile=maybe"), 422, "bool_parsing", "profile")
    assert_error(http.post("/v1/models/a/explain?budget=nan"), 422, "budget", "budget")
    assert http.post("/v1/tensors/describe?axis=", json=FLOATS).json()["size"] == 48


def test_a_route_answers_with_a_slash_at_its_end_and_to_head(http):
    assert http.post("/v1/tensors/describe/", json=FLOATS).status_code == 200
    assert (http.head("/healthz").status_code, http.head("/healthz").content) == (200, b"")
    assert set(http.post("/v1/models/a").headers["allow"].split(", ")) == {"GET", "PUT", "DELETE"}


def test_a_fault_in_the_service_is_a_status_that_names_the_request(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("opwright_service.routes.tensors.describe", lambda *_: next(iter(())))
    with TestClient(create_app(ServiceSettings(data_dir=tmp_path))) as http:
        answer = http.post("/v1/tensors/describe", json=FLOATS, headers={"x-request-id": "mine"})
    assert_error(answer, 500, "internal", code="RUNTIME_ERROR", says="under mine")
    assert answer.headers["x-request-id"] == "mine" and "StopIteration" in caplog.text


def test_limits_name_their_settings(tmp_path):
    limits = ServiceSettings(data_dir=tmp_path, max_body_bytes=2000, max_json_bytes=300, max_parts=2)
    with TestClient(create_app(limits)) as http:
        growing = {"params": {"multiples": [1000]}, "inputs": {"input": {"data": [1]}}}
        for response, rule in (
            (http.post(COMPUTE, content=bytes(2001)), "max_body_bytes"),
            (http.post(COMPUTE, content=iter([bytes(1500)] * 2)), "max_body_bytes"),
            (http.post(VALIDATE, content=b" " * 301), "max_json_bytes"),
            (http.post("/v1/operators/tile/compute/json", json=growing), "max_json_bytes"),
            (http.post(COMPUTE, files={"a": b"1", "b": b"2", "c": b"3"}), "max_parts"),
        ):
            assert_error(response, 413, rule, code="LIMIT_EXCEEDED", says=f"OPWRIGHT_{rule.upper()}")


ODD = st.sampled_from(
    [None, True, -1, 0, 3, 2**40, 2**63, 2**64, 1.5, float("nan"), float("inf"), "", "raw", "nchw", {}]
)
VALUES = st.recursive(ODD, lambda inner: st.lists(inner, max_size=4), max_leaves=5)
TENSOR_FIELDS = "shape dtype layout quantization strides_in_bytes offset_in_bytes padding file_layout encoding data npy"
PLACES = [
    *(("params", name) for name in ("kind", "window", "strides", "padding", "dilations", "accumulator")),
    *((*side, name) for side in (("inputs", "input"), ("outputs", "output")) for name in TENSOR_FIELDS.split()),
    *(("inputs", "input", "quantization", name) for name in ("scale", "zero_point", "axis")),
    *((name,) for name in ("params", "inputs", "outputs", "convention", "tolerance")),
    ("inputs", "input"),
]


@settings(max_examples=150)
@given(st.sampled_from(PLACES), VALUES)
def test_no_value_in_any_field_is_a_server_error(http, place, value):
    call = node = json.loads(json.dumps({**POOL, "backend": "reference", "inputs": {"input": FLOATS}}))
    for key in place[:-1]:
        node = node.setdefault(key, {})
    node[place[-1]] = value
    verdict = http.post(VALIDATE, content=json.dumps(call))
    assert verdict.status_code in (200, 422), verdict.text
    assert post_body(http, "pool2d", call, npy(IMAGE)).status_code < 500
