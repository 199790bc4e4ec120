"""ASGI middleware, the outermost first."""

import itertools
import logging
import os
import re
from dataclasses import dataclass
from time import perf_counter

from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwright_service.monitoring.metrics import Metrics

log = logging.getLogger("opwright")

_ONLY_VERSION = re.compile(r"^(/v2/models/[^/]+)/versions/1(?=/|$)")
_REQUEST_ID = re.compile(rb"[\w.:=-]{1,128}")
_PROBES = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_CLIENT_LEFT = 499


@dataclass
class RouteAliases:
    """A route also answers with a slash at its end, to HEAD, and under /v2 with the model's only version."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = _ONLY_VERSION.sub(r"\1", scope["path"])
            # A page's own address decides where its relative links lead, so FastAPI redirects there instead.
            path = path if path == "/" or path.startswith(("/docs", "/page")) else path.removesuffix("/")
            scope = {**scope, "path": path, "method": "GET" if scope["method"] == "HEAD" else scope["method"]}
        await self.app(scope, receive, send)


class RequestLog:
    """Gives each request an id, counts it, and logs it."""

    def __init__(self, app: ASGIApp, metrics: Metrics, writes_lines: bool) -> None:
        self._app, self._metrics, self._writes_lines = app, metrics, writes_lines
        self._new_ids = map((os.urandom(6).hex().encode() + b"-%x").__mod__, itertools.count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status, received, sent = perf_counter(), _CLIENT_LEFT, 0, 0
        given = dict(scope["headers"]).get(b"x-request-id", b"")
        scope["request_id"] = request_id = (given if _REQUEST_ID.fullmatch(given) else next(self._new_ids)).decode()

        async def counted_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            return message

        async def counted_send(message: Message) -> None:
            nonlocal status, sent
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            sent += len(message.get("body", b""))
            await send(message)

        self._metrics.requests_in_flight.inc()
        try:
            await self._app(scope, counted_receive, counted_send)
        finally:
            self._metrics.requests_in_flight.dec()
            seconds, path = perf_counter() - began, scope["path"][:300]
            self._metrics.count_request(*_labels(scope), status, seconds, received, sent)
            if self._writes_lines and (status != 200 or path not in _PROBES):
                fields = {"request_id": request_id, "method": scope["method"], "path": path, "status": status}
                sizes = {"ms": round(1000 * seconds, 3), "received_bytes": received, "sent_bytes": sent}
                log.info("request", extra={"fields": fields | sizes})


def _labels(scope: Scope) -> tuple[str, str]:
    """The method and the route's template. They come from the routes, so a client cannot make up new ones."""
    route, method = scope.get("route"), scope["method"]
    if isinstance(route, APIRoute) and "pages" not in route.tags:
        return method if method in (route.methods or ()) else "other", route.path.replace("{operator}", "{name}")
    return method if method == "GET" else "other", "unknown" if scope["path"].startswith(("/v1", "/v2")) else "page"


@dataclass
class CloseUnreadUploads:
    """A client that is answered before 100 Continue sends no body, so its next request would be taken for one."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_unread = any(name == b"expect" for name, _ in scope.get("headers", ()))

        async def noted_receive() -> Message:
            nonlocal is_unread
            is_unread = False
            return await receive()

        async def closing_send(message: Message) -> None:
            if is_unread and message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        await (self.app(scope, noted_receive, closing_send) if is_unread else self.app(scope, receive, send))
