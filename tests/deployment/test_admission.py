"""The application is driven as a server would, so that each test decides when a body arrives and a client leaves."""

import asyncio
import json
import threading
import weakref

import numpy as np
import pytest

from opwright_service.app import create_app
from opwright_service.settings import ServiceSettings
from opwright_service.web.context import Context
from opwright_service.web.responses import DocumentResponse
from support.servers import adding_model
from tests.service.helpers import npy

LARGE = bytes(1 << 20)


class Caller:
    def __init__(self, app, path, body=b"", length=None, method="POST"):
        self.messages, self.sent = asyncio.Queue(), []
        self.messages.put_nowait({"type": "http.request", "body": body, "more_body": length is not None})
        headers = [(b"content-length", b"%d" % (length or len(body)))]
        path, _, query = path.partition("?")
        scope = {"type": "http", "method": method, "path": path, "query_string": query.encode(), "headers": headers}
        self.task = asyncio.create_task(app(scope, self.messages.get, self._send))

    async def _send(self, message):
        self.sent.append(message)

    async def answer(self):
        await asyncio.wait_for(self.task, 60)
        return self.sent[0]["status"], self.sent[1]["body"]

    async def refusal(self):
        status, body = await self.answer()
        assert status != 503 or (b"retry-after", b"1") in self.sent[0]["headers"]
        return status, json.loads(body)["violations"][0]["rule"]


@pytest.fixture
def build(tmp_path):
    """Adds /v1/wait, whose work lasts until `gate` is set."""
    gate, bodies = threading.Event(), []

    async def wait(context: Context):
        [body] = (await context.body.upload("call")).files.bare
        bodies.append(weakref.ref(body))
        return await context.respond(lambda: DocumentResponse([gate.wait(60), len(body)]))

    def build(**settings):
        app = create_app(ServiceSettings(data_dir=tmp_path, concurrency=1, **settings))
        app.post("/v1/wait")(wait)
        return app

    build.gate, build.bodies = gate, bodies
    yield build
    gate.set()


async def gauge(app, name):
    await asyncio.sleep(0.01)
    return app.state.service.metrics.of_all_workers().get_sample_value(f"opwright_{name}")


def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(build):
    async def scenario():
        app = build(max_queue=1)
        running, waiting, refused = (Caller(app, "/v1/wait", LARGE) for _ in range(3))
        assert await refused.refusal() == (503, "max_queue")
        assert (await Caller(app, "/healthz", method="GET").answer())[0] == 200
        assert (await Caller(app, "/v1/tensors/describe", b'{"shape": [1], "dtype": "int8"}').answer())[0] == 200
        assert (await gauge(app, "queue_length"), await gauge(app, "bytes_in_flight")) == (1, 2 * len(LARGE))
        waiting.messages.put_nowait({"type": "http.disconnect"})
        await waiting.task
        assert (await gauge(app, "queue_length"), await gauge(app, "bytes_in_flight")) == (0, len(LARGE))
        assert not waiting.sent and build.bodies[1]() is None
        following = Caller(app, "/v1/wait", LARGE)
        await asyncio.sleep(0.01)
        build.gate.set()
        assert [(await caller.answer())[0] for caller in (running, following)] == [200, 200]
        assert await gauge(app, "bytes_in_flight") == await gauge(app, "requests_in_flight") == 0

    asyncio.run(scenario())


def test_uploads_wait_for_memory_and_the_oldest_goes_on(build):
    async def scenario():
        app = build(max_bytes_in_flight=len(LARGE) // 2)
        first, second = Caller(app, "/v1/wait", LARGE), Caller(app, "/v1/wait", LARGE)
        assert await gauge(app, "queue_length") == 1 and not second.messages.empty()
        build.gate.set()
        assert [(await caller.answer())[0] for caller in (first, second)] == [200, 200]

    asyncio.run(scenario())


@pytest.mark.parametrize(("memory", "rule"), [(1, "max_bytes_in_flight"), (1 << 30, "max_queue_seconds")])
def test_a_wait_has_an_end(build, memory, rule):
    async def scenario():
        app = build(max_bytes_in_flight=memory, max_queue_seconds=0.05)
        first, second = Caller(app, "/v1/wait", LARGE), Caller(app, "/v1/wait", LARGE)
        assert await second.refusal() == (503, rule)
        build.gate.set()
        assert (await first.answer())[0] == 200

    asyncio.run(scenario())


def test_a_stalled_upload_holds_little_and_is_ended(build):
    async def scenario():
        app = build(max_idle_seconds=0.5, max_body_bytes=1 << 30)
        stalled = Caller(app, "/v1/wait", LARGE, length=1 << 30)
        assert await gauge(app, "bytes_in_flight") <= 32 << 20
        assert await stalled.refusal() == (413, "max_idle_seconds")
        assert await gauge(app, "bytes_in_flight") == 0

    asyncio.run(scenario())


def test_a_small_request_gets_past_others_that_are_held_up(build):
    async def scenario():
        app = build()
        held = [Caller(app, "/v1/wait", b"small") for _ in range(3)]
        assert (await Caller(app, "/v1/tensors/describe", b'{"shape": [1], "dtype": "int8"}').answer())[0] == 200
        assert not any(caller.task.done() for caller in held)
        build.gate.set()
        assert [(await caller.answer())[0] for caller in held] == [200] * 3

    asyncio.run(scenario())


def test_a_key_is_checked_before_the_body_is_read(build):
    async def scenario():
        caller = Caller(build(api_keys="key"), "/v1/tensors/inspect", LARGE)
        assert await caller.refusal() == (401, "api_key") and not caller.messages.empty()

    asyncio.run(scenario())


def test_a_request_under_way_outlives_its_model(build):
    async def scenario():
        app, body, path = build(), npy(np.ones((1, 1), np.float32)), "/v1/models/adding"
        assert (await Caller(app, f"{path}?backend=reference", adding_model(1), method="PUT").answer())[0] == 200
        uploading = Caller(app, f"{path}/compute", body[:10], length=len(body))
        assert (await Caller(app, path, method="DELETE").answer())[0] == 200
        uploading.messages.put_nowait({"type": "http.request", "body": body[10:]})
        assert await uploading.answer() == (200, npy(np.full((1, 4), 2, np.float32)))
        assert await Caller(app, f"{path}/compute", body).refusal() == (404, "unknown_model")

    asyncio.run(scenario())
