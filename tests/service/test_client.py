import asyncio
import inspect

import httpx
import ml_dtypes
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from opwright import OpwrightError
from opwright_service import AsyncClient, Client, errors
from opwright_service.cli import app
from opwright_service.client import transport
from support.prerequisites import oracle
from tests.service.helpers import IMAGE, POOL, POOLED, SCALES, model_zip

CALL = {**POOL, "backend": "reference"}
NO_MODELS = httpx.Response(200, json={"models": []})


def refused(http_status, code, **headers):
    return httpx.Response(http_status, json={"ok": False, "code": code, "description": "no"}, headers=headers)


@pytest.fixture(params=[Client, AsyncClient])
def scripted(request, monkeypatch):
    """Calls a verb on a service that gives these answers in turn, and records the requests and pauses."""

    def call(answers, verb="models", *arguments, **options):
        def answer(asked):
            call.requests.append(asked)
            due = answers[len(call.requests) - 1]
            if isinstance(due, Exception):
                raise due
            return httpx.Response(due.status_code, headers=due.headers, content=due.content)

        result = getattr(request.param(transport=httpx.MockTransport(answer), **options), verb)(*arguments)
        return asyncio.run(result) if request.param is AsyncClient else result

    async def pause(seconds):
        call.pauses.append(seconds)

    call.requests, call.pauses = [], []
    monkeypatch.setattr(transport.time, "sleep", call.pauses.append)
    monkeypatch.setattr(transport.asyncio, "sleep", pause)
    return call


def test_the_twins_have_the_same_verbs():
    def verbs(kind):
        return {name: inspect.signature(it) for name, it in vars(kind).items() if not name.startswith("_")}

    assert verbs(Client) == verbs(AsyncClient)
    assert all(inspect.iscoroutinefunction(getattr(AsyncClient, name)) for name in verbs(Client))


def test_the_asyncio_client_on_a_service(url):
    large = np.arange(1 << 20, dtype=np.float32).reshape(1, 1, 1024, 1024)

    async def work():
        async with AsyncClient(url, trust_env=False) as client:
            small, big = await asyncio.gather(*(client.compute("pool2d", CALL, input=x) for x in (IMAGE, large)))
            np.testing.assert_array_equal(small, POOLED)
            np.testing.assert_array_equal(big, large[:, :, 1::2, 1::2])
            assert (await client.validate("pool2", CALL)).code == "NOT_FOUND"
            assert {"cpu", "reference"} <= {backend.name for backend in await client.backends() if backend.available}
            await client.put_model("awaited", model_zip(), backend="reference")
            scores = await client.run("awaited", np.ones((1, 4, 4, 3), np.float32))
            np.testing.assert_array_equal(scores["scores"], [SCALES])
            await client.delete_model("awaited")
            with pytest.raises(errors.NotFoundError, match="awaited"):
                await client.get_model("awaited")

    asyncio.run(work())


def test_what_an_input_may_be(client):
    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return IMAGE

    class Exported:
        __dlpack__, __dlpack_device__ = IMAGE.__dlpack__, IMAGE.__dlpack_device__

    torch = oracle("torch")
    for tensor in (Convertible(), Exported(), torch.tensor(IMAGE, requires_grad=True)):
        np.testing.assert_array_equal(client.compute("pool2d", CALL, input=tensor), POOLED)
    pooled = client.compute("pool2d", CALL, input=torch.tensor(IMAGE).bfloat16())
    np.testing.assert_array_equal(pooled, POOLED.astype(ml_dtypes.bfloat16), strict=True)
    with pytest.raises(OpwrightError, match="a list, gives no array"):
        client.compute("pool2d", CALL, input=[[1], [2, 3]])


@pytest.mark.parametrize(
    ("http_status", "code", "error"),
    [
        (400, "INVALID_ARGUMENT", errors.InvalidArgumentError),
        (422, "INVALID_ARGUMENT", errors.MalformedError),
        (400, "UNSUPPORTED", errors.UnsupportedError),
        (401, "UNAUTHENTICATED", errors.UnauthenticatedError),
        (403, "PERMISSION_DENIED", errors.PermissionDeniedError),
        (404, "NOT_FOUND", errors.NotFoundError),
        (413, "LIMIT_EXCEEDED", errors.LimitExceededError),
        (500, "RUNTIME_ERROR", errors.ServiceError),
        (503, "UNAVAILABLE", errors.UnavailableError),
    ],
)
def test_errors_are_typed_and_not_retried_unless_told(scripted, http_status, code, error):
    with pytest.raises(error) as raised:
        scripted([refused(http_status, code)])
    assert (raised.value.status.code, scripted.pauses) == (code, [])


def test_a_request_is_sent_again_whole(scripted):
    busy, done = refused(503, "UNAVAILABLE", **{"retry-after": "3"}), refused(400, "INVALID_ARGUMENT")
    with pytest.raises(errors.InvalidArgumentError):
        scripted([busy, httpx.ReadError("reset"), httpx.Response(502), done], "run", "net", bytes(3 << 20))
    assert [len(asked.content) for asked in scripted.requests] == [3 << 20] * 4
    assert 3 <= scripted.pauses[0] <= 3.75 and scripted.pauses[1] < scripted.pauses[2] < 1


@pytest.mark.parametrize(
    ("failure", "sent"),
    [
        (httpx.ConnectError("refused"), 3),
        (httpx.ReadTimeout(""), 1),
        (refused(503, "UNAVAILABLE", **{"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), 3),
        (refused(503, "UNAVAILABLE", **{"retry-after": "3600"}), 1),
    ],
)
def test_retries_end(scripted, failure, sent):
    with pytest.raises(errors.UnavailableError):
        scripted([failure] * 9, retries=2)
    assert len(scripted.requests) == sent


def test_a_deletion_whose_answer_was_lost(scripted):
    assert scripted([httpx.ReadError("reset"), refused(404, "NOT_FOUND")], "delete_model", "net") is None


def test_keys(scripted, monkeypatch):
    monkeypatch.setenv("OPWRIGHT_API_KEY", "from-a-file\n")
    scripted([NO_MODELS] * 2)
    scripted([NO_MODELS] * 2, api_key="given")
    assert [asked.headers["authorization"] for asked in scripted.requests] == ["Bearer from-a-file", "Bearer given"]


def test_the_command_line_guides():
    runner = CliRunner()
    for command in typer.main.get_command(app).commands:
        assert "opwright " + command in runner.invoke(app, [command, "-h"]).output.partition("Example")[2]
    words = {"_OPWRIGHT_COMPLETE": "complete_bash", "COMP_WORDS": "opwright run pool", "COMP_CWORD": "2"}
    assert runner.invoke(app, prog_name="opwright", env=words).output.split() == ["pool2d", "pool3d"]
