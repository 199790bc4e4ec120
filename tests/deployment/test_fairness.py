"""What keeps one request from holding up, or crowding out, the others."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from starlette.testclient import TestClient

from opwright import OpwrightError, TensorInfo
from opwright.files.documents import json_bytes, long_json_bytes, read_json
from opwright.files.outputs import JsonForm, Outputs, json_outputs
from opwright_service.app import create_app
from opwright_service.monitoring.metrics import Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.admission import WorkingMemory
from support.servers import adding_model, wait_until
from tests.service.helpers import npy, npz

MB = 1 << 20


def test_computations_wait_for_memory_in_turn_and_a_huge_one_runs_alone():
    metrics, gate, order = Metrics(), threading.Event(), []
    memory = WorkingMemory(ServiceSettings(max_working_bytes=20 * MB), metrics)

    def taken():
        return metrics.of_all_workers().get_sample_value("opwright_working_bytes") / MB

    with ThreadPoolExecutor(3) as pool:
        pool.submit(memory.reserve(10 * MB)(gate.wait), 60)
        wait_until(taken)
        for waiting, size in enumerate((50, 5), 1):
            pool.submit(memory.reserve(size * MB)(lambda: order.append(taken())))
            wait_until(lambda count=waiting: len(memory._waiting) == count)
        with memory.reserve(MB):
            assert not order
        gate.set()
    assert order == [50, 5] and taken() == 0


def test_a_small_body_with_a_large_output_waits_for_memory_on_every_route(tmp_path):
    app = create_app(ServiceSettings(data_dir=tmp_path, max_working_bytes=MB, max_queue_seconds=0.05))
    column, row = np.ones((1100, 1), np.float32), np.ones((1, 1100), np.float32)
    square = column * row
    x = {"name": "x", "datatype": "FP32", "shape": [1100, 1], "data": column.tolist()}
    requests = {
        "/v1/operators/add/compute": {"files": {"a": npy(column), "b": npy(row), "call": b'{"backend": "reference"}'}},
        "/v1/models/adding/compute": {"content": npy(column)},
        "/v2/models/adding/infer": {"json": {"inputs": [x], "parameters": {"binary_data_output": True}}},
        "/v1/operators/abs/explain": {"files": {"input": npy(square), "actual": npy(square)}},
        "/v1/models/adding/explain": {"files": {"x": npy(column), "actual": npy(square * 2)}},
        "/v1/models/adding/compare/adding": {"content": npy(column)},
        "/v1/operators/abs/cases?count=1": {},
        "/v1/tensors/inspect": {"content": npz(square, save=np.savez_compressed)},
        "/v1/models/large?backend=reference": {"method": "PUT", "content": adding_model(1, 1 << 19)},
    }
    with TestClient(app, base_url="http://localhost") as http:
        http.put("/v1/models/adding?backend=reference", content=adding_model(1, 1100)).raise_for_status()

        def ask():
            return [http.request(url=path, **{"method": "POST", **arguments}) for path, arguments in requests.items()]

        for refused in app.state.service.working_memory.reserve(8 * MB)(ask)():
            assert refused.status_code == 503 and "OPWRIGHT_MAX_WORKING_BYTES" in refused.text
        assert [answer.status_code for answer in ask()] == [200] * len(requests)


def test_memory_is_given_back_after_a_failure():
    memory = WorkingMemory(ServiceSettings(max_working_bytes=1, max_queue_seconds=0.01), Metrics())
    with pytest.raises(OpwrightError, match="busy"), memory.reserve(8 * MB), memory.reserve(8 * MB):
        pass
    assert memory.reserve(8 * MB)(list)() == []


def calls_into_python(function):
    """Each is a place where another thread may take over."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        return function(), events.count("call")
    finally:
        sys.setprofile(None)


def test_long_json_is_read_and_written_with_pauses():
    document = {"data": [0.1, -3, 1e300, 2**70] * 20_000}
    text, pauses = calls_into_python(lambda: long_json_bytes(document))
    assert json.loads(text) == document and pauses > 40
    read, pauses = calls_into_python(lambda: read_json(text, "call"))
    assert repr(read) == repr(document) and pauses >= 80_000


@pytest.mark.parametrize("shape", [(), (0,), (5000, 0), (4097,), (8192,), (3000, 3), (2, 1, 5000), (3, 2049)])
def test_long_json_is_the_same_text(shape):
    data = np.random.default_rng(0).standard_normal(shape).tolist()
    document = {"outputs": [{"name": 'é"', "data": []}, {"data": data}], "by name": {"a": {"data": data}, "b": {}}}
    assert long_json_bytes(document) == json_bytes(document)


@pytest.mark.parametrize("shape", [(40_000,), (7000, 3), (2, 1, 20_000)])
def test_a_long_tensor_is_listed_whole(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    assert json_outputs(Outputs({"y": x}, {"y": TensorInfo.of(x)}), JsonForm(base64=False))["y"]["data"] == x.tolist()
