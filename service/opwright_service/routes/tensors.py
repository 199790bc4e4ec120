"""Describing a tensor, and inspecting a file."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from opwright.files.description import Description, describe
from opwright.files.documents import read_json
from opwright.files.inspection import Inspection, inspect, inspecting_bytes
from opwright_service.openapi.bodies import json_body, upload_body
from opwright_service.web.context import Context
from opwright_service.web.queries import QueryModel
from opwright_service.web.responses import DocumentResponse

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])


class DescribeQuery(QueryModel):
    axis: int | None = None
    """The outermost axis that has_holes looks at."""


class InspectQuery(QueryModel):
    info: str | None = None
    """What the file should be, as JSON, when the body is the file."""


@router.post(
    "/describe",
    summary="Describe a buffer",
    response_model=Description,
    response_description="Strides, sizes and axes.",
    openapi_extra=json_body("TensorInfo"),
)
async def describe_tensor(query: Annotated[DescribeQuery, Query()], context: Context) -> Response:
    body = await context.body.whole()
    return await context.respond(lambda: DocumentResponse(describe(read_json(body, "the TensorInfo"), query.axis)))


@router.post(
    "/inspect",
    summary="Say what a file holds",
    response_model=Inspection,
    response_description="The findings.",
    openapi_extra=upload_body("InspectForm", "info"),
)
async def inspect_tensor(query: Annotated[InspectQuery, Query()], context: Context) -> Response:
    upload = await context.body.upload("info", query.info)
    content = upload.files.only_file("the part 'info'")

    def answer() -> Response:
        expected = upload.document("info")
        with context.service.working_memory.reserve(inspecting_bytes(content, expected)):
            return DocumentResponse(inspect(content, expected))

    return await context.respond(answer)
