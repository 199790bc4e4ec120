"""Describing a tensor, and inspecting a file."""

from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.files import description, inspection
from opwright.files.documents import read_json
from opwright.files.payloads import Files
from opwright_service.web.exchange import Reply, Request, json_reply
from opwright_service.web.service import Route, Service, document_in


async def describe(service: Service, request: Request) -> Reply:
    axis, body = request.integer("axis"), await service.json_body(request)
    return await service.work(lambda: json_reply(description.describe(read_json(body, "the TensorInfo"), axis)))


def only_file(files: Files, others: str) -> memoryview:
    """The one file of a request, whatever its part is called. `others` names the parts that may stand beside it."""
    contents = [*files.bare, *files.named.values()]
    if not contents:
        raise refusal("missing_file", "file", "no file came: send it as the body, or as the part 'file'")
    if len(contents) > 1:
        message = f"there must be one file beside {others}, but there are {len(contents)}: {quote(list(files.named))}"
        raise refusal("unknown_part", "file", message, 1, len(contents))
    return contents[0]


async def inspect(service: Service, request: Request) -> Reply:
    files = await service.files(request)
    text = service.take_text(request, files, "info")
    content = only_file(files, "the part 'info'")
    return await service.work(lambda: json_reply(inspection.inspect(content, document_in(text, "info"))))


ROUTES = [
    Route("POST", "/v1/tensors/describe", describe, ("axis",)),
    Route("POST", "/v1/tensors/inspect", inspect, ("info",)),
]
