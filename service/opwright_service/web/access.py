"""Who may ask: keys, and without keys the Host and Origin that a browser sends. All is judged from the headers."""

import hashlib
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from opwright.core.schema import quote
from opwright.core.status import Code, refusal
from opwright_service.settings import ServiceSettings, listed

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_HeaderKey = Annotated[str | None, Depends(APIKeyHeader(name="X-API-Key", auto_error=False))]


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(settings: ServiceSettings) -> None:
    if not (is_loopback(settings.host) or settings.has_keys or settings.allow_open):
        message = (
            f"on {settings.host} other machines could use this service and replace its models: "
            "set OPWRIGHT_API_KEYS, or OPWRIGHT_ALLOW_OPEN=true if something else keeps them out"
        )
        raise refusal("allow_open", "OPWRIGHT_HOST", message, code=Code.PERMISSION_DENIED)


def _is_among(given: list[bytes], keys: list[str]) -> bool:
    """Digests all have one length, so the time that comparing them takes tells nothing of a key."""
    pairs = ((hashlib.sha256(one).digest(), hashlib.sha256(key.encode()).digest()) for one in given for key in keys)
    return sum(hmac.compare_digest(*pair) for pair in pairs) > 0


def key_checker(settings: ServiceSettings) -> Callable[..., Awaitable[None]]:
    """A dependency for the routes that need a key."""
    full_keys, read_keys = listed(settings.api_keys.get_secret_value()), listed(settings.read_keys.get_secret_value())

    async def check_key(request: Request, bearer: _Bearer, header_key: _HeaderKey) -> None:
        given = [key.strip().encode("latin-1") for key in (bearer.credentials if bearer else "", header_key) if key]
        if not _is_among(given, full_keys + read_keys):
            message = "the key is not known" if given else "a key is needed, as Authorization: Bearer or X-API-Key"
            raise refusal("api_key", "Authorization", message, code=Code.UNAUTHENTICATED)
        if request.method in ("PUT", "DELETE") and not _is_among(given, full_keys):
            message = "this key is one of OPWRIGHT_READ_KEYS: it may compute, but not change models"
            raise refusal("read_key", "Authorization", message, code=Code.PERMISSION_DENIED)

    return check_key


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].removesuffix(".")


class SameSiteOnly:
    """A web page can make a browser post anywhere, and can point its own name at this machine."""

    def __init__(self, app: ASGIApp, settings: ServiceSettings) -> None:
        self._app, self._origins = app, settings.origins
        self._hosts = {_host_name(host.lower()) for host in listed(settings.allowed_hosts)}
        is_open_locally = is_loopback(settings.host) and not settings.has_keys
        self._checks_host = "*" not in self._hosts and (bool(self._hosts) or is_open_locally)
        self._checks_origin = "*" not in self._origins and not settings.has_keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        host, origin = (headers.get(name, b"").decode("latin-1").lower() for name in (b"host", b"origin"))
        name, own_address = _host_name(host), (scope.get("server") or [None])[0]
        if host and self._checks_host and not (is_loopback(name) or name == own_address or name in self._hosts):
            message = f"the Host {quote(host)} is not this service's; see OPWRIGHT_ALLOWED_HOSTS"
            raise refusal("foreign_host", "Host", message, code=Code.PERMISSION_DENIED)
        if (
            origin
            and self._checks_origin
            and origin not in self._origins
            and origin.partition("://")[2] != (host or "?")
        ):
            message = f"the Origin {quote(origin)} is not in OPWRIGHT_CORS_ORIGINS"
            raise refusal("foreign_origin", "Origin", message, code=Code.PERMISSION_DENIED)
        await self._app(scope, receive, send)
