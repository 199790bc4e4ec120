"""One set of routes for every operator in the registry."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from time import perf_counter
from typing import Any

from opwright.core.status import OpwrightError, SchemaError, Status
from opwright.files.archive import is_zip
from opwright.files.documents import read_json
from opwright.files.outputs import JsonForm, file_chunks, json_outputs
from opwright.files.payloads import Files
from opwright.ops.contract.operator import Arrays, Operator
from opwright.ops.registry import find_operator
from opwright.ops.resolve import bound_ports
from opwright.runtime.api import check
from opwright.runtime.call_plan import signature
from opwright.runtime.operator_payloads import operator_payloads
from opwright_service.catalogue import operator_entry, operator_list
from opwright_service.web.exchange import BINARY, Reply, Request, json_reply, tensors_reply
from opwright_service.web.headers import server_timing
from opwright_service.web.jobs import Job
from opwright_service.web.service import Route, Service, document_in

_LONGEST_REMEMBERED_CALL = 4096
_LARGEST_READ_INLINE = 1 << 20


@cache
def _listing() -> Reply:
    return json_reply(operator_list())


async def list_operators(service: Service, request: Request) -> Reply:
    return await service.work(_listing)


async def get_operator(service: Service, request: Request) -> Reply:
    return await service.work(lambda: json_reply(operator_entry(request.name)))


def verdict(judge: Callable[[], Status]) -> Reply:
    """Either verdict is an answer. Only a document that breaks its schema is an error."""
    try:
        return json_reply(judge())
    except SchemaError:
        raise
    except OpwrightError as error:
        return json_reply(error.status)


async def validate(service: Service, request: Request) -> Reply:
    operator = find_operator(request.name)
    body = await service.json_body(request)

    def judge() -> Status:
        return check(operator.name, *operator_payloads(operator, read_json(body, "call"), Files()))

    return await service.work(partial(verdict, judge))


@lru_cache(256)
def _short_call(text: bytes) -> dict[str, Any]:
    return document_in(text, "call")


def _key(operator: Operator[Any], text: bytes, payloads: Arrays) -> Hashable:
    return operator.name, text, signature(bound_ports(operator), payloads)


async def compute(service: Service, request: Request) -> Reply:
    began, operator = perf_counter(), find_operator(request.name)
    files = await service.files(request)
    text = service.take_text(request, files, "call")
    short = len(text) <= _LONGEST_REMEMBERED_CALL

    def answer(job: Job, payloads: Arrays) -> Reply:
        started = perf_counter()
        outputs, headers = job.run(payloads, service.buffers, service.workroom)
        timing = server_timing(began, started, perf_counter())
        return Reply(file_chunks(outputs), [(b"content-type", BINARY), *headers, timing])

    def plan_and_answer() -> Reply:
        call, payloads = operator_payloads(operator, _short_call(text) if short else document_in(text, "call"), files)
        plan = partial(Job, operator, call, payloads)
        return answer(service.jobs.get(_key(operator, text, payloads), plan) if short else plan(), payloads)

    contents = (*files.bare, *files.named.values())
    if short and sum(map(len, contents)) <= _LARGEST_READ_INLINE and not any(map(is_zip, contents)):
        _, payloads = operator_payloads(operator, _short_call(text), files)
        job = service.jobs.peek(_key(operator, text, payloads))
        if job and job.is_tiny:
            return answer(job, payloads)
    return await service.work(plan_and_answer)


async def compute_json(service: Service, request: Request) -> Reply:
    began, operator = perf_counter(), find_operator(request.name)
    body = await service.json_body(request)

    def answer() -> Reply:
        document = read_json(body, "call")
        form, (call, payloads) = JsonForm.of(document), operator_payloads(operator, document, Files())
        job = Job(operator, call, payloads, 0 if payloads else len(body))  # Base64 is no longer in the call.
        check_json_size(service, form.size(job.planned.outputs))
        started = perf_counter()
        outputs, headers = job.run(payloads, service.buffers, service.workroom)
        timing = server_timing(began, started, perf_counter())
        about = {"kernel": job.planned.kernel, "warnings": job.planned.warnings}
        return tensors_reply({"outputs": json_outputs(outputs, form), **about}, [*headers, timing])

    return await service.work(answer)


def check_json_size(service: Service, size: int) -> None:
    service.settings.require_within("max_json_bytes", size, "outputs", "as JSON the outputs would take about {} bytes")


ROUTES = [
    Route("GET", "/v1/operators", list_operators),
    Route("GET", "/v1/operators/{name}", get_operator),
    Route("POST", "/v1/operators/{name}/validate", validate),
    Route("POST", "/v1/operators/{name}/compute", compute, ("call",)),
    Route("POST", "/v1/operators/{name}/compute/json", compute_json),
]
