"""Why somebody else's output differs."""

from opwright.explain.api import DEFAULT_BUDGET
from opwright.explain.payloads import explain_model, explain_operator
from opwright.ops.registry import find_operator
from opwright_service.web.exchange import Reply, Request, bad_query, json_reply
from opwright_service.web.service import Route, Service, document_in

LONGEST_BUDGET = 60


def _budget(request: Request) -> float:
    text = request.text("budget")
    try:
        seconds = DEFAULT_BUDGET if text is None else float(text)
    except ValueError:
        seconds = -1
    if not 0 <= seconds <= LONGEST_BUDGET:
        raise bad_query(
            "budget", "budget", f"budget must be from 0 to {LONGEST_BUDGET} seconds, not {str(text)[:40]!r}"
        )
    return seconds


async def for_operator(service: Service, request: Request) -> Reply:
    operator, budget = find_operator(request.name), _budget(request)
    files = await service.files(request)
    text = service.take_text(request, files, "call")
    return await service.work(lambda: json_reply(explain_operator(operator, document_in(text, "call"), files, budget)))


async def for_model(service: Service, request: Request) -> Reply:
    budget, find_model = _budget(request), service.shelf.reserve(request.name)
    files = await service.files(request)
    text = service.take_text(request, files, "call")
    return await service.work(lambda: json_reply(explain_model(find_model(), document_in(text, "call"), files, budget)))


ROUTES = [
    Route("POST", "/v1/operators/{name}/explain", for_operator, ("call", "budget")),
    Route("POST", "/v1/models/{name}/explain", for_model, ("call", "budget")),
]
