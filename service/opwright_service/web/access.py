"""Who may ask: keys, and without keys the Host and Origin that a browser sends. All is judged from the headers."""

import hashlib
import hmac
import ipaddress
from functools import lru_cache

from opwright.core.schema import quote
from opwright.core.status import Code, refusal
from opwright_service.settings import ServiceSettings, listed
from opwright_service.web.exchange import Headers, Reply

_EXPOSED = (
    b"Opwright-Kernel, Opwright-Outputs, Opwright-Warnings, Server-Timing, Retry-After, X-Request-Id, "
    b"Content-Disposition, Inference-Header-Content-Length"
)
_VARY = (b"vary", b"Origin")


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


def _digests(keys: str) -> list[bytes]:
    """All have one length, so comparing them tells nothing of a key's."""
    return [hashlib.sha256(key.encode()).digest() for key in listed(keys)]


def _host_name(header: bytes) -> str:
    text = header.decode("latin-1").lower()
    return text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0].removesuffix(".")


class Access:
    def __init__(self, settings: ServiceSettings) -> None:
        self._full = _digests(settings.api_keys.get_secret_value())
        self._all = self._full + _digests(settings.read_keys.get_secret_value())
        self._origins = {origin.lower().rstrip("/").encode() for origin in listed(settings.cors_origins)}
        self._hosts = {_host_name(host.encode()) for host in listed(settings.allowed_hosts)}
        self._checks_host = bool(self._hosts) or (is_loopback(settings.host) and not self._all)
        self._knows_host = lru_cache(64)(self._is_own_host)

    def _is_own_host(self, header: bytes, address: str | None) -> bool:
        name = _host_name(header)
        return is_loopback(name) or name == address or name in self._hosts or "*" in self._hosts

    def _lets_in(self, origin: bytes) -> bool:
        return origin.lower() in self._origins or b"*" in self._origins

    def check_site(self, headers: dict[bytes, bytes], server: tuple[str, int] | None) -> None:
        """A web page can make a browser post anywhere, and can point its own name at this machine."""
        host, origin = headers.get(b"host"), headers.get(b"origin")
        if self._checks_host and host is not None and not self._knows_host(host, server[0] if server else None):
            message = f"the Host {quote(host.decode('latin-1'))} is not this service's; see OPWRIGHT_ALLOWED_HOSTS"
            raise refusal("foreign_host", "Host", message, code=Code.PERMISSION_DENIED)
        if origin is None or self._all or self._lets_in(origin):
            return
        if origin.lower().partition(b"://")[2] != (host or b"?").lower():
            message = f"the Origin {quote(origin.decode('latin-1'))} is not in OPWRIGHT_CORS_ORIGINS"
            raise refusal("foreign_origin", "Origin", message, code=Code.PERMISSION_DENIED)

    def check_key(self, headers: dict[bytes, bytes], changes_models: bool) -> None:
        if not self._all:
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = (token.strip() if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
        digests = [hashlib.sha256(key).digest() for key in given if key]

        def among(keys: list[bytes]) -> bool:
            return sum(hmac.compare_digest(digest, key) for digest in digests for key in keys) > 0

        if not among(self._all):
            message = "the key is not known" if digests else "a key is needed, as Authorization: Bearer or X-API-Key"
            raise refusal("api_key", "Authorization", message, code=Code.UNAUTHENTICATED)
        if changes_models and not among(self._full):
            message = "this key is one of OPWRIGHT_READ_KEYS: it may compute, but not change models"
            raise refusal("read_key", "Authorization", message, code=Code.PERMISSION_DENIED)

    def cors_headers(self, headers: dict[bytes, bytes]) -> Headers:
        if not self._origins:
            return []
        origin = headers.get(b"origin")
        if origin is None or not self._lets_in(origin):
            return [_VARY]
        return [_VARY, (b"access-control-allow-origin", origin), (b"access-control-expose-headers", _EXPOSED)]

    def preflight(self, headers: dict[bytes, bytes]) -> Reply:
        """A browser asks this before it sends a key."""
        if not self._lets_in(origin := headers.get(b"origin", b"")):
            message = f"the Origin {quote(origin.decode('latin-1'))} is not in OPWRIGHT_CORS_ORIGINS"
            raise refusal("foreign_origin", "Origin", message, code=Code.PERMISSION_DENIED)
        allowed = [
            (b"access-control-allow-methods", b"GET, POST, PUT, DELETE"),
            (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"authorization")),
            (b"access-control-allow-private-network", b"true"),
            (b"access-control-max-age", b"600"),
        ]
        return Reply([], allowed)
