"""Models with free axes and loops, over HTTP."""

import numpy as np
import onnx
import pytest
from starlette.testclient import TestClient

from opwright_service.app import create_app
from opwright_service.settings import ServiceSettings
from tests.service.helpers import assert_error, loaded, npy

FREE = """g (float[N, C, T] x) => (float[N, C, ?] twice, float[N, C, 1] mean, int64[3, ?] found) {
    twice = Concat<axis = 2>(x, x)
    mean = ReduceMean<axes = [2]>(x)
    found = NonZero(x)
}"""
COUNTING = """g (float start) => (float last) <bool yes = {1}> {
    last = Loop("", yes, start) <body = b (int64 i, bool go, float x) => (bool more, float y) {
        one = Constant<value_float = 1.0>()
        y = Sub(x, one)
        at_end = Equal(x, one)
        more = Not(at_end)
    }>
}"""


@pytest.fixture
def http(tmp_path):
    with TestClient(create_app(ServiceSettings(data_dir=tmp_path, max_run_seconds=0.5))) as client:
        yield client


def put(http, graph):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    return http.put("/v1/models/net?backend=reference", content=model.SerializeToString()).raise_for_status().json()


def test_a_free_axis_has_a_name_under_v1_and_is_minus_one_under_v2(http):
    assert put(http, FREE)["shapes"]["mean"] == ["N", "C", 1]
    metadata = http.get("/v2/models/net").json()
    shapes = {it["name"]: it["shape"] for it in metadata["inputs"] + metadata["outputs"]}
    assert shapes == {"x": [-1, -1, -1], "twice": [-1, -1, -1], "mean": [-1, -1, 1], "found": [3, -1]}
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2, 3], "data": [0, 1, 0, 0, 0, 2]}
    outputs = http.post("/v2/models/net/infer", json={"inputs": [x]}).json()["outputs"]
    assert [it["shape"] for it in outputs] == [[1, 2, 6], [1, 2, 1], [3, 2]]


def test_a_loop_that_never_ends_costs_one_request(http):
    put(http, COUNTING)
    endless = np.float32(0.5)
    assert_error(
        http.post("/v1/models/net/compute", content=npy(endless)),
        413,
        "time_limit",
        code="LIMIT_EXCEEDED",
        says="OPWRIGHT_MAX_RUN_SECONDS",
    )
    start = {"name": "start", "datatype": "FP32", "shape": [], "data": [0.5]}
    assert "time limit" in http.post("/v2/models/net/infer", json={"inputs": [start]}).json()["error"]
    assert loaded(http.post("/v1/models/net/compute", content=npy(np.float32(3)))) == 0
