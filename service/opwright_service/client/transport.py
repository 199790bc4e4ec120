"""Sending a request, again if need be. Every request may be repeated: computing changes nothing, and PUT replaces."""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from pydantic import ValidationError

from opwright.core.status import Code, OpwrightError, Status, refusal
from opwright_service.client.bodies import Pieces
from opwright_service.errors import error_for

URL, TIMEOUT, RETRIES = "http://127.0.0.1:8000", 600, 4
"""The first call of a kernel compiles it, hence the long wait for an answer."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 60.0
_LOST = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)
_GATEWAY_FAILURES = (502, 503, 504)


def _unavailable(message: str) -> OpwrightError:
    return error_for(refusal("connection", "url", message, code=Code.UNAVAILABLE).status, 503)


def http_options(url: str, timeout: float | None, api_key: str | None, options: dict[str, Any]) -> dict[str, Any]:
    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise _unavailable(f"{url} is no address: {error}") from None
    headers = httpx.Headers(options.get("headers"))
    # The service then answers with an npz whenever the headers have no room for a name or the warnings.
    headers.setdefault("accept", "*/*, application/zip")
    # A key that was read from a file ends in a line break.
    key = (os.environ.get("OPWRIGHT_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        message = "the API key may hold only printable ASCII characters"
        raise error_for(refusal("api_key", "api_key", message, code=Code.UNAUTHENTICATED).status, 401)
    if key:
        headers.setdefault("authorization", f"Bearer {key}")
    return options | {"base_url": address, "timeout": httpx.Timeout(timeout, connect=10), "headers": headers}


def connect(url: str, timeout: float | None = TIMEOUT, api_key: str | None = None, **options: Any) -> httpx.Client:
    return httpx.Client(**http_options(url, timeout, api_key, options))


def _told_pause(response: httpx.Response) -> float | None:
    told = response.headers.get("retry-after", "")
    try:
        return max(0.0, float(told))
    except ValueError:
        try:
            return max(0.0, (parsedate_to_datetime(told) - datetime.now(UTC)).total_seconds())
        except (TypeError, ValueError):
            return None


class _Attempts:
    """Says after each failure how long to pause, or raises it."""

    def __init__(self, url: httpx.URL, method: str, retries: int) -> None:
        self._url, self._method, self._retries = url.copy_with(userinfo=b""), method, retries
        self._failures = 0
        self._unanswered = False

    def is_done(self, response: httpx.Response) -> bool:
        """A deletion whose answer was lost has already happened."""
        return response.is_success or (self._unanswered and (self._method, response.status_code) == ("DELETE", 404))

    def after_error(self, cause: Exception) -> float:
        error = _unavailable(f"no answer from {self._url}: {str(cause) or type(cause).__name__}")
        error.__cause__ = cause
        self._unanswered |= not isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
        return self._pause(error, self._backoff() if isinstance(cause, _LOST) else None)

    def after_refusal(self, response: httpx.Response) -> float:
        code = response.status_code
        pause = _told_pause(response) if code in (429, 503) else None
        try:
            error = error_for(Status.model_validate_json(response.content), code)
        except ValidationError:
            error = _unavailable(f"{self._url} answered {code} {response.reason_phrase}, without a Status")
            if pause is None and code in _GATEWAY_FAILURES:
                pause = self._backoff()
        return self._pause(error, pause)

    def _backoff(self) -> float:
        return min(_FIRST_PAUSE * 2.0 ** min(self._failures, 10), _LONGEST_PAUSE)

    def _pause(self, error: OpwrightError, seconds: float | None) -> float:
        self._failures += 1
        if seconds is None or seconds > _LONGEST_PAUSE or self._failures > self._retries:
            raise error
        # Clients that were refused together should not come back together.
        return seconds * random.uniform(1, 1.25)


def send(http: httpx.Client, method: str, path: str, retries: int = RETRIES, **arguments: Any) -> httpx.Response:
    """Every failure, of the connection too, is raised as an OpwrightError."""
    attempts = _Attempts(http.base_url, method, retries)
    while True:
        try:
            response = http.request(method, path, **arguments)
        except (httpx.RequestError, httpx.InvalidURL) as error:
            time.sleep(attempts.after_error(error))
            continue
        if attempts.is_done(response):
            return response
        time.sleep(attempts.after_refusal(response))


async def _stream(pieces: Pieces) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece


async def send_async(
    http: httpx.AsyncClient, method: str, path: str, retries: int, content: Any = None, **arguments: Any
) -> httpx.Response:
    attempts = _Attempts(http.base_url, method, retries)
    while True:
        body = _stream(content) if isinstance(content, Pieces) else content
        try:
            response = await http.request(method, path, content=body, **arguments)
        except (httpx.RequestError, httpx.InvalidURL) as error:
            await asyncio.sleep(attempts.after_error(error))
            continue
        if attempts.is_done(response):
            return response
        await asyncio.sleep(attempts.after_refusal(response))
