"""Probes, which need no key and never wait for a thread."""

from fastapi import APIRouter, Response

from opwright.core.status import Code, OpwrightError, Status
from opwright_service.web.context import Context
from opwright_service.web.responses import DocumentResponse

router = APIRouter(tags=["health"])


@router.get("/healthz", summary="Ask whether the process runs", response_model=Status, response_description="It runs.")
async def get_health() -> Response:
    return DocumentResponse(Status(ok=True, code=Code.OK, description="alive"))


@router.get(
    "/readyz",
    summary="Ask whether it is ready",
    response_model=Status,
    response_description="Every model is loaded and warm.",
)
async def get_readiness(context: Context) -> Response:
    if not context.service.ready:
        raise OpwrightError(Status(ok=False, code=Code.UNAVAILABLE, description="models are loading"))
    return DocumentResponse(Status(ok=True, code=Code.OK, description="ready"))


@router.get("/v2/health/live", include_in_schema=False)
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/v2/health/ready", include_in_schema=False)
async def server_ready(context: Context) -> dict[str, bool]:
    await get_readiness(context)
    return {"ready": True}
