"""The ASGI application. The API's routes are found by one dictionary lookup; FastAPI serves only the pages."""

import asyncio
import gc
import itertools
import logging
import os
import re
import threading
from pathlib import Path
from time import perf_counter, time
from typing import Any

from opwright.core.schema import quote, suggest
from opwright.core.status import Code, OpwrightError, refusal
from opwright.ops.registry import operators
from opwright_service.monitoring.logs import Answered, JsonLog
from opwright_service.monitoring.metrics import IN_FLIGHT
from opwright_service.oip import routes as oip_routes
from opwright_service.settings import ServiceSettings
from opwright_service.web import (
    backend_routes,
    case_routes,
    explain_routes,
    health_routes,
    model_routes,
    operator_routes,
    tensor_routes,
)
from opwright_service.web.access import Access
from opwright_service.web.admission import SMALL_BYTES, Visit, current_visit
from opwright_service.web.exchange import Disconnected, Headers, Message, Receive, Reply, Request, Send, error_reply
from opwright_service.web.headers import compute_seconds
from opwright_service.web.service import Route, Service, import_kernels

log = logging.getLogger("opwright")

ROUTES = [
    *backend_routes.ROUTES,
    *health_routes.ROUTES,
    *operator_routes.ROUTES,
    *tensor_routes.ROUTES,
    *model_routes.ROUTES,
    *explain_routes.ROUTES,
    *case_routes.ROUTES,
]
"""Those that the OpenAPI document describes."""
STANDARD_ROUTES = [*oip_routes.ROUTES, health_routes.METRICS]
"""Those whose form others have laid down."""

_NAMED = ("operators", "models")
_WITHOUT_KEY = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
_CHANGING = ("PUT", "DELETE")
_LONG = ("/explain", "/cases")
_REQUEST_ID = re.compile(rb"[\w.:=-]{1,128}")
_CLIENT_LEFT = 499


def _template(path: str) -> tuple[str, str]:
    """The route's path, and the name that stood in it."""
    if path.startswith("/v2"):
        return oip_routes.template(path)
    segments = path.removesuffix("/").split("/", 4)
    if len(segments) < 4 or segments[2] not in _NAMED:
        return "/".join(segments), ""
    name, segments[3] = segments[3], "{name}"
    return "/".join(segments), name


def _as_refusal(error: Exception, request_id: bytes) -> OpwrightError:
    if isinstance(error, OpwrightError):
        return error
    if isinstance(error, MemoryError):
        return refusal("memory", "body", "there is not enough memory for this request", code=Code.LIMIT_EXCEEDED)
    log.error("A request failed", exc_info=error, extra={"request_id": request_id.decode()})
    message = f"Opwright failed with {type(error).__name__}; the service's log has the details"
    return refusal("internal", "", f"{message} under {request_id.decode()}", code=Code.RUNTIME_ERROR)


class App:
    def __init__(
        self, settings: ServiceSettings | None = None, log: JsonLog | None = None, metrics_folder: Path | None = None
    ) -> None:
        self.service = Service(settings or ServiceSettings(), metrics_folder)
        self._access = Access(self.service.settings)
        self._log, self._logs_requests = log, self.service.settings.log_requests
        self._id_form, self._ids = os.urandom(6).hex().encode() + b"-%x", itertools.count()
        self._routes: dict[str, dict[str, Route]] = {}
        for route in (*ROUTES, *STANDARD_ROUTES):
            self._routes.setdefault(route.path, {})[route.method] = route
        self._pages: Any = None
        self._building_pages = asyncio.Lock()
        operators()  # Imported here, before any other thread runs.

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        began, service, method = perf_counter(), self.service, scope["method"]
        headers: dict[bytes, bytes] = dict(scope["headers"])
        template, name = _template(scope["path"].removeprefix(scope.get("root_path", "")))
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = self._id_form % next(self._ids)
        common = [(b"x-request-id", request_id), *self._access.cors_headers(headers)]
        length = None if b"transfer-encoding" in headers else headers.get(b"content-length")
        visit = Visit(service.admission, receive, length, method == "PUT" or template.endswith(_LONG))
        methods = self._routes.get(template)
        is_page = methods is None and not template.startswith(("/v1", "/v2"))
        status, sent = _CLIENT_LEFT, 0
        service.metrics.values[IN_FLIGHT] += 1
        try:
            try:
                self._access.check_site(headers, scope.get("server"))
                if method == "OPTIONS" and b"access-control-request-method" in headers:
                    reply = self._access.preflight(headers)
                elif is_page:
                    status, sent = await self._send_page(scope, receive, send, common)
                    return
                else:
                    reply = await self._answer(scope, headers, visit, template, name)
                if (nbytes := reply.length) >= SMALL_BYTES:
                    service.admission.hold_answer(visit, nbytes)
            except Disconnected:
                return
            except Exception as error:
                reply = error_reply(_as_refusal(error, request_id), template.startswith("/v2"))
                nbytes = reply.length
            await reply.send(send, common)
            status, sent = reply.status, nbytes
            if seconds := compute_seconds(reply.headers):
                service.metrics.count_computation("model" if "/models/" in template else "operator", name, seconds)
        finally:
            if visit.held:
                service.admission.release(visit)
            service.metrics.values[IN_FLIGHT] -= 1
            seconds, label = perf_counter() - began, template if methods else "page" if is_page else "unknown"
            verb = method if method in (methods or ("GET",)) else "other"
            service.metrics.count_request(verb, label, status, seconds, visit.received, sent)
            if self._log and self._logs_requests and (status != 200 or template not in _WITHOUT_KEY):
                path = scope["path"][:300]
                self._log.add(Answered(time(), request_id, method, path, status, seconds, visit.received, sent))

    async def _answer(
        self, scope: Message, headers: dict[bytes, bytes], visit: Visit, template: str, name: str
    ) -> Reply:
        method, methods = scope["method"], self._routes.get(template)
        if template not in _WITHOUT_KEY:
            self._access.check_key(headers, method in _CHANGING)
        if methods is None:
            message = f"there is no route {quote(scope['path'])}{suggest(template, self._routes)}"
            raise refusal("unknown_route", "path", message, code=Code.NOT_FOUND)
        route = methods.get("GET" if method == "HEAD" else method)
        if route is None:
            allowed = ", ".join(methods)
            error = refusal("method", "method", f"{template} takes {allowed}, not {method}")
            reply = error_reply(error, template.startswith("/v2"))
            return Reply(reply.chunks, [*reply.headers, (b"allow", allowed.encode())], 405)
        # Other servers' clients and scrapers add query parameters of their own.
        query = scope["query_string"] if template.startswith("/v1") else b""
        token = current_visit.set(visit)
        try:
            return await route.handler(self.service, Request(headers, query, visit.receive, name, route.query))
        finally:
            current_visit.reset(token)

    async def _send_page(self, scope: Message, receive: Receive, send: Send, common: Headers) -> tuple[int, int]:
        status, sent = _CLIENT_LEFT, 0

        async def watched(message: Message) -> None:
            nonlocal status, sent
            if message["type"] == "http.response.start":
                status, message = message["status"], {**message, "headers": [*message["headers"], *common]}
            sent += len(message.get("body", b""))
            await send(message)

        await (await self._page_app())(scope, receive, watched)
        return status, sent

    async def _page_app(self) -> Any:
        """Built on first use: FastAPI and the document would double the time to start."""

        def build() -> Any:
            from opwright_service.web.pages import Pages

            return Pages()

        async with self._building_pages:
            self._pages = self._pages or await self.service.work(build)
        return self._pages

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        self.service.ready = not self.service.shelf.names()
        threading.Thread(target=self._warm, name="opwright-warm", daemon=True).start()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        self.service.close()
        if self._log:
            self._log.flush()
        await send({"type": "lifespan.shutdown.complete"})

    def _warm(self) -> None:
        import_kernels()
        if gc.get_freeze_count():
            gc.freeze()  # The server froze what was imported before.
        self.service.shelf.warm()
        self.service.metrics.count_compilations()
        self.service.ready = True
