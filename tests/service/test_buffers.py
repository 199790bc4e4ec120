import asyncio
import gc
import math
from unittest.mock import Mock

import numpy as np
import pytest
from starlette.requests import ClientDisconnect, Request

from opwright.core.memory import address_of
from opwright.files.npy import npy_chunks, read_npy
from opwright_service.client import form_body
from opwright_service.settings import ServiceSettings
from opwright_service.web.bodies import RequestBody
from opwright_service.web.buffers import BufferPool
from tests.service.helpers import header_only

SIZE = 1 << 19


def upload(pool, body, headers=(), whole=True):
    pieces = [
        {"type": "http.request", "body": body[at : at + 70_000], "more_body": True}
        for at in range(0, len(body), 70_000)
    ]
    pieces.append({"type": "http.request" if whole else "http.disconnect"})

    async def receive():
        return pieces.pop(0)

    request = Request({"type": "http", "headers": [(b"content-length", b"%d" % len(body)), *headers]}, receive)
    return asyncio.run(
        RequestBody(request, ServiceSettings(), pool, Mock(held_by=lambda _: math.inf)).upload("call")
    ).files


def test_a_buffer_is_lent_again_only_when_no_view_of_it_is_left():
    pool = BufferPool(4 * SIZE)
    first = pool.lend(SIZE)
    first[:] = 7
    last_view = npy_chunks(np.ndarray((8,), np.int32, first.data[64:]).reshape(2, 4))[1][4:]
    del first
    second = pool.lend(SIZE)
    assert not second.any()
    del last_view
    assert pool.lend(SIZE).all()


def test_the_pool_keeps_no_more_than_its_limit():
    pool = BufferPool(3 * SIZE)
    for buffer in [pool.lend(SIZE) for _ in range(4)]:
        buffer[:] = 1
    del buffer
    assert sum(buffer.all() for buffer in [pool.lend(SIZE) for _ in range(4)]) == 2


def test_values_land_on_a_cache_line_and_the_buffer_returns_without_the_collector():
    pool, file = BufferPool(8 * SIZE), header_only((SIZE // 4,)) + b"\1" * SIZE
    form = form_body({"call": [b"{}"], 'a"\\b': [file], "b": [header_only((1,)) + bytes(4)]})
    gc.disable()
    try:
        files = upload(pool, form["content"], [(b"content-type", form["headers"]["content-type"].encode())])
        addresses = [address_of(read_npy(files.named[name])) for name in ('a"\\b', "b")]
        del files
        addresses.append(address_of(read_npy(upload(pool, file).bare[0])))
        assert pool.lend(SIZE)[SIZE // 2] == 1 and len(pool._spare) == 1
    finally:
        gc.enable()
    assert [address % 64 for address in addresses] == [0, 0, 0]


def test_half_an_upload_is_never_a_file():
    with pytest.raises(ClientDisconnect):
        upload(BufferPool(0), bytes(SIZE), whole=False)


@pytest.mark.parametrize("content", [b"", b"x\r\n", b"\r\n\r\n--a", b"x\r\n--bb\r\n", b"--b--\r\n."])
def test_a_part_may_hold_what_looks_like_a_boundary(content):
    head = b'--b\r\nContent-Disposition: form-data; name="%s"; filename="x.npy"\r\nContent-Type: a/b\r\n\r\n'
    body = head % b"x" + b"." + content + b"\r\n" + head % b"y" + b"\r\n--b--\r\n"
    for boundary in (b"b", b'"b"'):
        files = upload(BufferPool(0), body, [(b"content-type", b"multipart/form-data; boundary=" + boundary)])
        assert files.named == {"x": b"." + content, "y": b""}
