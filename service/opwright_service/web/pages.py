"""What people read: the page, the OpenAPI document and its viewer, with every script served from here."""

import asyncio
import hashlib
from pathlib import Path
from typing import Any

from opwright_service.web.exchange import Message, Receive, Reply, Send

_FOLDER = Path(__file__).parent.parent / "page"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# Trusted Types make the browser refuse any string that would be parsed as markup or script.
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


def _asset(path: Path) -> Reply:
    content = path.read_bytes()
    headers = [
        (b"content-type", f"{_TYPES[path.suffix]}; charset=utf-8".encode()),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
        (b"cache-control", b"no-cache"),
        (b"etag", f'"{hashlib.sha256(content).hexdigest()[:16]}"'.encode()),
    ]
    return Reply([content], headers)


def _reference_pages() -> Any:
    from fastapi_offline import FastAPIOffline

    from opwright_service.openapi.document import openapi_document

    # With hundreds of paths an open list is unusable, and the validator's badge would call out to the internet.
    viewer = {"docExpansion": "none", "filter": True, "defaultModelsExpandDepth": 0, "validatorUrl": None}
    app = FastAPIOffline(title="Opwright", redoc_url=None, swagger_ui_parameters=viewer)
    app.openapi_schema = document = openapi_document()
    app.openapi = lambda: document  # type: ignore[method-assign]
    return app


class Pages:
    """The page does not wait for FastAPI and the document, which take seconds to build."""

    def __init__(self) -> None:
        self._assets = {f"/page/{path.name}": _asset(path) for path in _FOLDER.iterdir() if path.suffix in _TYPES}
        self._assets["/"] = self._assets.pop("/page/index.html")
        self._reference: Any = None
        self._building = asyncio.Lock()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        asset = self._assets.get(scope["path"].removeprefix(scope.get("root_path", "")) or "/")
        if asset and scope["method"] in ("GET", "HEAD"):
            is_cached = (b"etag", dict(scope["headers"]).get(b"if-none-match")) in asset.headers
            await (Reply([], asset.headers, 304) if is_cached else asset).send(send, [])
            return
        async with self._building:
            self._reference = self._reference or await asyncio.to_thread(_reference_pages)
        await self._reference(scope, receive, send)
