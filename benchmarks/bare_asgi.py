"""The least that an ASGI app can do with the same bytes: `python -m benchmarks.bare_asgi PORT`.

It streams the body into a reused buffer, and answers with as many bytes of it as the path says.
"""

import sys
from typing import Any

from opwright_service.server import run_asgi

_buffer = memoryview(bytearray(64 << 20))


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["type"] != "http":
        return
    filled, more = 0, True
    while more:
        message = await receive()
        piece, more = message.get("body", b""), message.get("more_body", False)
        _buffer[filled : filled + len(piece)] = piece
        filled += len(piece)
    length = int(scope["path"][1:]) if scope["method"] == "POST" else 0
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % length)]})
    await send({"type": "http.response.body", "body": _buffer[:length]})


if __name__ == "__main__":
    run_asgi(app, "127.0.0.1", int(sys.argv[1]))
