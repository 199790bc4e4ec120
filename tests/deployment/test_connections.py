"""What a real server does with a connection, before any route sees a request."""

import http.client
import io
import itertools
import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

from support.servers import service
from tests.service.helpers import npy

BODY = b'{"shape": [3], "dtype": "int16"}'
HEAD = b"POST /v1/tensors/describe HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n" % len(BODY)


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with service(tmp_path_factory.mktemp("impatient"), max_idle_seconds=0.5, max_header_bytes=4096) as running:
        yield running


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), 30)


def answer(connection):
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return response.status, json.loads(response.read())


@pytest.mark.parametrize("cut", [None, 30, -len(BODY) - 2, -len(BODY), -5])
def test_an_offer_of_http2_is_declined_and_the_body_is_read(server, cut):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n\r\n"
    request = HEAD + offer + BODY
    with connect(server) as connection, server.http() as other:
        for _ in range(2):
            connection.sendall(request[:cut])
            other.get("/healthz")  # By now the first piece has been read.
            connection.sendall(request[cut:] if cut else b"")
            status, described = answer(connection)
            assert (status, described["total_size"]) == (200, 6)


def test_headers_that_never_end_lose_the_connection_but_an_idle_one_is_kept(impatient):
    with ExitStack() as stack:

        def opened(requests):
            connection = stack.enter_context(connect(impatient))
            for _ in range(requests):
                connection.sendall(HEAD + b"\r\n" + BODY)
                assert answer(connection)[0] == 200
            return connection

        idle, second, first, silent = opened(1), opened(1), opened(0), opened(0)
        for connection in (first, second):
            connection.sendall(HEAD)
        assert [connection.recv(1) for connection in (first, second, silent)] == [b""] * 3
        idle.sendall(HEAD + b"\r\n" + BODY)
        assert answer(idle)[0] == 200


@pytest.mark.parametrize(
    ("sent", "status", "rule"),
    [
        (HEAD + b"cookie: " + b"a" * 5000, 413, "max_header_bytes"),
        (HEAD + b"no colon\r\n\r\n", 400, "http_syntax"),
        (b"GET /a\0b HTTP/1.1\r\n\r\n", 400, "http_syntax"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400, "method"),
    ],
    ids=["long", "header", "path", "tunnel"],
)
def test_what_is_no_request_gets_a_status(impatient, sent, status, rule):
    with connect(impatient) as connection:
        connection.sendall(sent)
        found, refusal = answer(connection)
    assert (found, refusal["violations"][0]["rule"]) == (status, rule)


@pytest.mark.parametrize(
    ("path", "length", "status"), [("tensors/describe", 2**40, 413), ("operators/pol2d/compute", 9, 404)]
)
def test_a_refusal_before_100_continue_closes_the_connection(server, path, length, status):
    with connect(server) as connection:
        head = f"POST /v1/{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\nExpect: 100-Continue"
        connection.sendall(head.encode() + b"\r\n\r\n")
        whole = connection.makefile("rb").read()
    assert whole.startswith(b"HTTP/1.1 %d" % status) and b"\r\nconnection: close\r\n" in whole


def test_a_body_that_was_asked_for_keeps_the_connection(server):
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(HEAD + b"expect: 100-continue\r\n\r\n")
            assert b"100 Continue" in connection.recv(100)
            connection.sendall(BODY)
            assert answer(connection)[0] == 200


def test_a_query_that_is_too_long_gets_a_status(server):
    with connect(server) as connection:
        connection.sendall(b"POST /v1/operators/abs/compute?call=%s HTTP/1.1\r\n\r\n" % (b"a" * 70_000))
        assert "part of a form" in answer(connection)[1]["description"]


def test_requests_may_follow_one_another_unanswered(server):
    request, last = HEAD + b"\r\n" + BODY, HEAD + b"connection: close\r\n\r\n" + BODY
    with connect(server) as connection:
        connection.sendall(request + request + last + request)
        assert connection.makefile("rb").read().count(b"HTTP/1.1 200") == 3


def test_a_body_does_not_count_as_headers(impatient):
    with impatient.http() as client:
        for _ in range(2):
            assert client.post("/v1/tensors/describe", content=BODY.ljust(600_000)).status_code == 200


def test_large_and_small_chunks_arrive_whole_and_in_order(server):
    values = np.arange(400_000, dtype=np.int32)
    file = io.BytesIO(npy(values))
    chunks = itertools.takewhile(bool, map(file.read, itertools.cycle((70_000, 1, 300, 300_000))))
    call = json.dumps({"params": {"shape": [-1]}})
    with server.http() as client:
        assert client.post("/v1/operators/reshape/compute", params={"call": call}, content=chunks).content == npy(
            values
        )


def test_the_service_listens_before_it_imports_numba(tmp_path):
    program = (
        "import sys, opwright_service.cli\n"
        "from opwright_service.server import ServiceSettings, create_app\n"
        "create_app(ServiceSettings(data_dir=sys.argv[1])).state.service.metrics.of_all_workers()\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
