"""What keeps one request from holding up, or crowding out, the others."""

import asyncio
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
from opwright_service.monitoring.metrics import WORKING_BYTES, Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.app import App
from opwright_service.web.headers import compute_seconds
from opwright_service.web.workroom import Workroom
from support.servers import adding_model, wait_until
from tests.service.helpers import npy

MB = 1 << 20


def test_a_small_request_gets_past_others_that_are_held_up(tmp_path):
    async def scenario():
        service, gate = App(ServiceSettings(data_dir=tmp_path, concurrency=2)).service, threading.Event()
        held = [asyncio.ensure_future(service.work(lambda: gate.wait(60))) for _ in range(5)]
        await asyncio.sleep(0)
        assert await service.work(lambda: 7) == 7 and not any(it.done() for it in held)
        gate.set()
        assert await asyncio.gather(*held) == [True] * 5
        with pytest.raises(RuntimeError):
            await service.work(lambda: next(iter(())))

    asyncio.run(scenario())


def test_computations_wait_for_memory_in_turn_and_a_huge_one_runs_alone():
    metrics, gate, order = Metrics(), threading.Event(), []
    room = Workroom(ServiceSettings(max_working_bytes=20 * MB), metrics)
    with ThreadPoolExecutor(3) as pool:
        pool.submit(room.run, 10 * MB, lambda: gate.wait(60))
        wait_until(lambda: metrics.values[WORKING_BYTES])
        for waiting, size in enumerate((50, 5), 1):
            pool.submit(room.run, size * MB, lambda: order.append(metrics.values[WORKING_BYTES] / MB))
            wait_until(lambda count=waiting: len(room._line) == count)
        assert room.run(MB, lambda: "at once") == "at once" and not order
        gate.set()
    assert order == [50, 5] and metrics.values[WORKING_BYTES] == 0


def test_a_small_body_with_a_large_output_waits_for_memory_on_every_route(tmp_path):
    app = App(ServiceSettings(data_dir=tmp_path, max_working_bytes=MB, max_queue_seconds=0.05))
    column, row = np.ones((1100, 1), np.float32), np.ones((1, 1100), np.float32)
    x = {"name": "x", "datatype": "FP32", "shape": [1100, 1], "data": column.tolist()}
    requests = {
        "/v1/operators/add/compute": {"files": {"a": npy(column), "b": npy(row), "call": b'{"backend": "reference"}'}},
        "/v1/models/adding/compute": {"content": npy(column)},
        "/v2/models/adding/infer": {"json": {"inputs": [x], "parameters": {"binary_data_output": True}}},
    }
    with TestClient(app, base_url="http://localhost") as http:
        http.put("/v1/models/adding?backend=reference", content=adding_model(1, 1100)).raise_for_status()

        def ask():
            return [http.post(path, **arguments) for path, arguments in requests.items()]

        for refused in app.service.workroom.run(8 * MB, ask):
            assert refused.status_code == 503 and "OPWRIGHT_MAX_WORKING_BYTES" in refused.text
        assert [answer.status_code for answer in ask()] == [200] * 3


def test_memory_is_given_back_after_a_failure():
    room = Workroom(ServiceSettings(max_working_bytes=1, max_queue_seconds=0.01), Metrics())
    with pytest.raises(OpwrightError, match="busy"):
        room.run(8 * MB, lambda: room.run(8 * MB, list))
    assert room.run(8 * MB, list) == []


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


def test_the_kernel_time_of_a_device_is_the_whole_computation():
    timing = b"read;dur=1.000, compute;dur=8.000, upload;dur=2.000, kernel;dur=3.000, download;dur=1.000"
    assert compute_seconds([(b"server-timing", timing)]) == 0.008
