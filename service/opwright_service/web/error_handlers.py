"""Every error is answered with a Status."""

import logging
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from opwright.core.schema import quote, suggest
from opwright.core.status import Code, OpwrightError, SchemaError, refusal, schema_error
from opwright.files.documents import plain
from opwright_service.web.responses import DocumentResponse

log = logging.getLogger("opwright")

_HTTP_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.UNSUPPORTED: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.LIMIT_EXCEEDED: 413,
    Code.RUNTIME_ERROR: 500,
    Code.UNAVAILABLE: 503,
}
_HEADERS = {Code.UNAUTHENTICATED: {"www-authenticate": "Bearer"}, Code.UNAVAILABLE: {"retry-after": "1"}}


def error_response(error: OpwrightError, path: str) -> Response:
    status = error.status
    is_stalled = any(violation.rule == "max_idle_seconds" for violation in status.violations)
    headers = _HEADERS.get(status.code, {}) | ({"connection": "close"} if is_stalled else {})
    if path.startswith("/v2"):  # Clients of the Open Inference Protocol read `error`, and know no 422.
        return DocumentResponse({"error": status.description, **plain(status)}, _HTTP_STATUS[status.code], headers)
    return DocumentResponse(status, 422 if isinstance(error, SchemaError) else _HTTP_STATUS[status.code], headers)


async def _refused(request: Request, error: OpwrightError) -> Response:
    return error_response(error, request.scope["path"])


async def _bad_query(request: Request, error: RequestValidationError) -> Response:
    without_place = [details | {"loc": details["loc"][1:]} for details in error.errors()]
    return await _refused(request, schema_error(without_place))


async def _out_of_memory(request: Request, error: MemoryError) -> Response:
    message = "there is not enough memory for this request"
    return await _refused(request, refusal("memory", "body", message, code=Code.LIMIT_EXCEEDED))


async def _no_route(request: Request, error: HTTPException) -> Response:
    path, routes = request.scope["path"], [it for it in iter_route_contexts(request.app.routes) if it.methods]
    methods = [method for route in routes if route.path_regex.match(path) for method in route.methods or ()]
    if not methods:
        message = f"there is no route {quote(path)}{suggest(path, [str(route.path) for route in routes])}"
        return await _refused(request, refusal("unknown_route", "path", message, code=Code.NOT_FOUND))
    allowed = ", ".join(methods)
    response = await _refused(
        request, refusal("method", "method", f"{quote(path)} takes {allowed}, not {request.method}")
    )
    response.status_code, response.headers["allow"] = 405, allowed
    return response


EXCEPTION_HANDLERS: dict[Any, Any] = {
    OpwrightError: _refused,
    RequestValidationError: _bad_query,
    MemoryError: _out_of_memory,
    HTTPException: _no_route,
}


@dataclass
class UnexpectedErrors:
    """Starlette's handler for these runs outside all middleware, so its answer would lack the request's id."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.app(scope, receive, send)
        except ClientDisconnect:
            pass
        except OpwrightError as error:
            await error_response(error, scope["path"])(scope, receive, send)
        except Exception as error:
            if scope["type"] != "http":
                raise
            log.exception("A request failed", extra={"fields": {"request_id": scope["request_id"]}})
            message = f"Opwright failed with {type(error).__name__}; the service's log has the details"
            failure = refusal("internal", "", f"{message} under {scope['request_id']}", code=Code.RUNTIME_ERROR)
            await error_response(failure, scope["path"])(scope, receive, send)
