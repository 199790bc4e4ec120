"""Test cases for an operator, as a zip."""

from opwright.core.settings import settings
from opwright.core.status import Code, refusal
from opwright.files.archive import Chunks, zip_chunks
from opwright.ops.registry import find_operator
from opwright.testing.calls import DEFAULT_COUNT
from opwright.testing.case import parse_formats
from opwright.testing.drawing import draw_cases
from opwright_service.web.exchange import BINARY, Reply, Request
from opwright_service.web.service import Route, Service, document_in


async def cases(service: Service, request: Request) -> Reply:
    operator = find_operator(request.name).name
    count, seed = request.integer("count"), request.integer("seed") or 0
    formats = parse_formats(request.query.get("format", ()))
    body = await service.json_body(request)

    def answer() -> Reply:
        total = DEFAULT_COUNT if count is None else count
        service.settings.require_within("max_cases", total, "count", "{} cases were asked for")
        call, limits = document_in(bytes(body), "call"), document_in((request.text("limits") or "").encode(), "limits")
        files: dict[str, Chunks] = {}
        size, limit = 0, settings().max_output_bytes
        for case in draw_cases(operator, call, total, seed, limits):
            for name, content in case.files(formats).items():
                files[f"{case.name}/{name}"] = [content]
                size += len(content)
            if size > limit:
                message = f"the cases up to {case.name} take {size} bytes, above {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
                raise refusal("max_output_bytes", "count", message, code=Code.LIMIT_EXCEEDED)
        saved_as = f'attachment; filename="{operator}-cases.zip"'.encode()
        return Reply([b"".join(zip_chunks(files))], [(b"content-type", BINARY), (b"content-disposition", saved_as)])

    return await service.work(answer)


ROUTES = [Route("POST", "/v1/operators/{name}/cases", cases, ("count", "seed", "limits", "format"))]
