"""What people read: the page, the OpenAPI document and its viewer, with every script served from here."""

from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles

from opwright.files.documents import json_bytes
from opwright_service.openapi.document import openapi_document
from opwright_service.openapi.viewer import viewer_document
from opwright_service.web.context import Context
from opwright_service.web.responses import DocumentResponse

router = APIRouter(tags=["pages"], include_in_schema=False)

_VIEWER_FILES = "static-offline-docs"
_HEADERS = {
    # Trusted Types make the browser refuse any string that would be parsed as markup or script.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class _PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


_page = _PageFiles(directory=Path(__file__).parent.parent / "page")


def mount_assets(app: FastAPI) -> None:
    app.mount("/page", _page)
    app.mount(f"/{_VIEWER_FILES}", StaticFiles(packages=[("fastapi_offline", "static")]))


@router.get("/")
async def get_page(request: Request) -> Response:
    return await _page.get_response("index.html", request.scope)


@cache
def _whole_document() -> bytes:
    return json_bytes(openapi_document())


@router.get("/openapi.json")
async def get_document(context: Context) -> Response:
    return await context.respond(lambda: Response(_whole_document(), media_type="application/json"))


@router.get("/docs/openapi.json")
async def get_viewer_document(context: Context, operator: str = "") -> Response:
    return await context.respond(lambda: DocumentResponse(viewer_document(operator)))


@router.get("/docs")
async def get_viewer(operator: str = "") -> Response:
    return get_swagger_ui_html(
        openapi_url=f"docs/openapi.json?{urlencode({'operator': operator})}",
        title="Opwright",
        swagger_js_url=f"{_VIEWER_FILES}/swagger-ui-bundle.js",
        swagger_css_url=f"{_VIEWER_FILES}/swagger-ui.css",
        swagger_favicon_url="page/icon.svg",
        # The validator's badge would call out to the internet.
        swagger_ui_parameters={"defaultModelsExpandDepth": 0, "validatorUrl": None, "tryItOutEnabled": True},
    )
