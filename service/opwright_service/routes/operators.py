"""One set of routes for every operator in the registry."""

from functools import cache, lru_cache
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import Field

from opwright.core.status import Status
from opwright.explain.diagnosis import Diagnosis
from opwright.explain.payloads import ExplainRun
from opwright.files import storage
from opwright.files.documents import Document, json_bytes, read_json
from opwright.files.npy import is_npy
from opwright.files.outputs import JsonForm, Outputs, json_outputs
from opwright.files.payloads import Files
from opwright.ops.registry import find_operator
from opwright.runtime.operator_payloads import OperatorRun, check_with_payloads
from opwright.testing.case import parse_formats
from opwright.testing.drawing import draw_cases
from opwright.testing.generation import DEFAULT_COUNT
from opwright_service.answers import Computed
from opwright_service.case_archive import zip_of_cases
from opwright_service.catalogue import OperatorEntry, OperatorList, operator_entry, operator_list
from opwright_service.openapi.bodies import FILES_ANSWER, ZIP_ANSWER, form_body, json_body, upload_body
from opwright_service.routes.parameters import ComputeQuery, ExplainQuery
from opwright_service.web.bodies import SMALL_BYTES, Upload
from opwright_service.web.buffers import SMALLEST_POOLED
from opwright_service.web.context import Context, RequestContext
from opwright_service.web.queries import QueryModel
from opwright_service.web.responses import (
    DocumentResponse,
    RunReport,
    file_response,
    outputs_response,
    verdict_response,
)

router = APIRouter(prefix="/v1/operators", tags=["operators"])

_LONGEST_REMEMBERED_CALL = 4096


class CasesQuery(QueryModel):
    count: Annotated[int, Field(json_schema_extra={"minimum": 1})] = DEFAULT_COUNT
    """How many."""
    seed: int = 0
    """The same seed gives the same cases."""
    limits: str | None = None
    """Bounds on what is drawn, as JSON."""
    format: list[str] = []
    """The formats that are wanted beside npy, such as raw, hex or c."""


@lru_cache(256)
def _short_call(text: bytes) -> Document:
    return read_json(text, "call") if text else {}


def _compute(context: RequestContext, operator: str, run: OperatorRun) -> tuple[Outputs, RunReport]:
    with context.computing("operator", operator, run.working_bytes):
        lend = context.service.buffers.lend
        out = {
            name: np.ndarray(storage.payload_shape(info), storage.payload_type(info), lend(info.total_size))
            for name, info in run.outputs_written_in_place().items()
            if info.total_size >= SMALLEST_POOLED
        }
        outputs = run.compute(out)
    return outputs, RunReport(run.kernel, outputs.infos, run.warnings, context.timing)


def _instant_run(operator: str, upload: Upload) -> OperatorRun | None:
    """A run that takes less time than handing it to a thread and back, and so is made on the event loop."""
    files = [*upload.files.bare, *upload.files.named.values()]
    if (
        len(upload.text) > _LONGEST_REMEMBERED_CALL
        or sum(map(len, files)) >= SMALL_BYTES
        or not all(map(is_npy, files))
    ):
        return None
    run = OperatorRun.if_planned(operator, _short_call(upload.text), upload.files)
    return run if run and run.is_instant else None


@router.post(
    "/{operator}/compute",
    summary="Run an operator on npy files",
    response_class=Response,
    openapi_extra=upload_body("ComputeForm", "call") | FILES_ANSWER,
)
async def compute_operator(operator: str, query: Annotated[ComputeQuery, Query()], context: Context) -> Response:
    find_operator(operator)
    upload = await context.body.upload("call", query.call)

    def answer(run: OperatorRun) -> Response:
        outputs, report = _compute(context, operator, run)
        return outputs_response(outputs.arrays, report, query.format, context.request)

    if instant := _instant_run(operator, upload):
        return answer(instant)
    return await context.respond(lambda: answer(OperatorRun.plan(operator, upload.document("call"), upload.files)))


@router.post(
    "/{operator}/compute/json",
    summary="Run an operator on values in the call",
    response_model=Computed,
    response_description="The outputs, in the form in which the inputs came.",
    openapi_extra=json_body("Call"),
)
async def compute_operator_json(operator: str, context: Context) -> Response:
    find_operator(operator)
    body = await context.body.whole()

    def answer() -> Response:
        call = read_json(body, "call")
        form, run = JsonForm.of(call), OperatorRun.plan(operator, call, Files(), len(body))
        context.settings.require_json_answer_within(form.size(run.outputs))
        outputs, report = _compute(context, operator, run)
        document = {"outputs": json_outputs(outputs, form), "kernel": run.kernel, "warnings": run.warnings}
        return DocumentResponse(document, headers=report.headers()[0])

    return await context.respond(answer)


@router.post(
    "/{operator}/validate",
    summary="Judge a call of an operator from metadata alone",
    response_model=Status,
    response_description="The verdict, whether or not the call is valid.",
    openapi_extra=json_body("Call"),
)
async def validate_operator(operator: str, context: Context) -> Response:
    find_operator(operator)
    body = await context.body.whole()
    return await context.respond(
        lambda: verdict_response(lambda: check_with_payloads(operator, read_json(body, "call")))
    )


@router.post(
    "/{operator}/explain",
    summary="Say why an output of an operator differs",
    response_model=Diagnosis,
    response_description="The diagnosis, whatever its verdict.",
    openapi_extra=form_body("ExplainForm", "call"),
)
async def explain_operator(operator: str, query: Annotated[ExplainQuery, Query()], context: Context) -> Response:
    find_operator(operator)
    upload = await context.body.upload("call", query.call)

    def answer() -> Response:
        run = ExplainRun(operator, upload.document("call"), upload.files)
        with context.service.working_memory.reserve(run.working_bytes):
            return DocumentResponse(run.diagnose(query.budget))

    return await context.respond(answer, is_long=True)


@router.post(
    "/{operator}/cases",
    summary="Draw test cases for an operator",
    response_class=Response,
    openapi_extra=json_body("Call") | ZIP_ANSWER,
)
async def draw_operator_cases(operator: str, query: Annotated[CasesQuery, Query()], context: Context) -> Response:
    find_operator(operator)
    context.settings.require_within("max_cases", query.count, "count", "{} cases were asked for")
    formats, body = parse_formats(query.format), await context.body.whole()

    def answer() -> Response:
        call = read_json(body, "call") if body else {}
        limits = read_json(query.limits.encode(), "limits") if query.limits else {}
        cases = draw_cases(operator, call, query.count, query.seed, limits)
        chunks = zip_of_cases(cases, formats, call, context.service.working_memory)
        return file_response(chunks, {"content-disposition": f'attachment; filename="{operator}-cases.zip"'})

    return await context.respond(answer, is_long=True)


@cache
def _listing() -> bytes:
    return json_bytes(operator_list())


@router.get("", summary="List the operators", response_model=OperatorList, response_description="Every operator.")
async def list_operators(context: Context) -> Response:
    return await context.respond(lambda: Response(_listing(), media_type="application/json"))


@router.get(
    "/{operator}", summary="Describe an operator", response_model=OperatorEntry, response_description="The operator."
)
async def get_operator(operator: str, context: Context) -> Response:
    return await context.respond(lambda: DocumentResponse(operator_entry(operator)))
