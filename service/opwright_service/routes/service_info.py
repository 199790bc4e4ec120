"""What the service says of itself: its back ends and its metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from opwright_service.backends import BackendList, backend_list
from opwright_service.web.context import Context
from opwright_service.web.responses import DocumentResponse

router = APIRouter(tags=["health"])


@router.get(
    "/v1/backends",
    summary="List the back ends",
    response_model=BackendList,
    response_description="Each back end, and the OpenCL devices.",
)
async def list_backends(context: Context) -> Response:
    return await context.respond(lambda: DocumentResponse(backend_list()))


@router.get("/metrics", include_in_schema=False)
async def get_metrics(context: Context) -> Response:
    return Response(generate_latest(context.service.metrics.of_all_workers()), media_type=CONTENT_TYPE_PLAIN_0_0_4)
