"""Graphs and stored models."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from opwright.core.status import Code, Status, parse
from opwright.files.documents import Document, plain, read_json
from opwright.files.labels import labels_text
from opwright.files.outputs import JsonForm, Outputs, file_chunks, json_outputs
from opwright.files.payloads import Files
from opwright.graph.model import Model
from opwright.graph.model_payloads import compute_model
from opwright.graph.options import ModelOptions
from opwright.importers.loading import check_graph
from opwright_service.web.exchange import BINARY, Reply, Request, bad_query, json_reply, tensors_reply
from opwright_service.web.headers import model_headers, server_timing
from opwright_service.web.operator_routes import check_json_size, verdict
from opwright_service.web.service import Route, Service, document_in
from opwright_service.web.tensor_routes import only_file

_LISTED_OPTIONS = ("resize", "mean", "std")
_RUN_QUERY = ("outputs", "top", "profile")


async def validate_graph(service: Service, request: Request) -> Reply:
    body = await service.json_body(request)
    return await service.work(partial(verdict, lambda: check_graph(read_json(body, "the graph"))))


async def list_models(service: Service, request: Request) -> Reply:
    return await service.work(lambda: json_reply(service.shelf.listing()))


async def get_model(service: Service, request: Request) -> Reply:
    return await service.work(lambda: json_reply(service.shelf.entry(request.name)))


def _query_options(request: Request) -> Document:
    """A list is given by repeating its name, or with commas."""
    options: Document = {}
    for name, values in request.query.items():
        if name in _LISTED_OPTIONS and values:
            options[name] = [item.strip() for value in values for item in value.strip("[]").split(",")]
        elif name == "labels" and len(values) == 1:
            options[name] = values[0] if "\n" in values[0] else values[0].split(",")
        elif values:
            options[name] = values if name == "labels" else request.text(name)
    return options


async def put_model(service: Service, request: Request) -> Reply:
    service.shelf.check_writable(request.name)
    options = _query_options(request)
    parse(ModelOptions, options)
    files = await service.files(request)
    text, labels = service.take_text(request, files, "options"), files.named.pop("labels", None)
    file = only_file(files, "the parts 'options' and 'labels'")

    def put() -> Reply:
        for more in (document_in(text, "options"), {"labels": labels_text(labels, "labels")} if labels else {}):
            for name in more.keys() & options.keys():
                raise bad_query("repeated_field", name, f"the option {name} was given twice")
            options.update(more)
        return json_reply(service.shelf.put(request.name, file, parse(ModelOptions, options)))

    return await service.work(put)


async def delete_model(service: Service, request: Request) -> Reply:
    await service.work(partial(service.shelf.delete, request.name))
    return json_reply(Status(ok=True, code=Code.OK, description=f"the model {request.name} is deleted"))


def _run(
    service: Service,
    request: Request,
    find_model: Callable[[], Model],
    began: float,
    call: Document,
    files: Files,
    form: JsonForm | None,
) -> Reply:
    """Without a `form`, the answer is a file, unless the query asks for what only JSON can say."""
    top, profile = request.integer("top"), request.flag("profile")
    model, started = find_model(), perf_counter()
    result = compute_model(model, call, files, request.query.get("outputs", ()), profile, service.workroom.run)
    kernel, outputs = ",".join(result.kernels), Outputs(result.arrays, result.infos)
    headers = [*model_headers(result), server_timing(began, started, perf_counter())]
    if form is None and top is None and not profile:
        return Reply(file_chunks(outputs), [(b"content-type", BINARY), *headers])
    answer: dict[str, Any] = {"outputs": {}, "kernel": kernel, "warnings": []}
    if top is None:
        form = form or JsonForm()
        check_json_size(service, form.size(result.infos))
        answer["outputs"] = json_outputs(outputs, form)
    else:
        batch = [[plain(score) for score in item] for item in model.top(result, top)]
        answer |= {"top": batch[0] if batch else []} | ({"batch": batch} if len(batch) > 1 else {})
    if profile:
        answer["profile"] = [plain(row) for row in result.profile]
    return tensors_reply(answer, headers)


async def compute(service: Service, request: Request) -> Reply:
    began, find_model = perf_counter(), service.shelf.reserve(request.name)
    files = await service.files(request)
    text = service.take_text(request, files, "call")
    return await service.work(lambda: _run(service, request, find_model, began, document_in(text, "call"), files, None))


async def compute_json(service: Service, request: Request) -> Reply:
    began, find_model = perf_counter(), service.shelf.reserve(request.name)
    body = await service.json_body(request)

    def answer() -> Reply:
        call = read_json(body, "call")
        return _run(service, request, find_model, began, call, Files(), JsonForm.of(call))

    return await service.work(answer)


ROUTES = [
    Route("POST", "/v1/graphs/validate", validate_graph),
    Route("GET", "/v1/models", list_models),
    Route("GET", "/v1/models/{name}", get_model),
    Route("PUT", "/v1/models/{name}", put_model, tuple(ModelOptions.model_fields)),
    Route("DELETE", "/v1/models/{name}", delete_model),
    Route("POST", "/v1/models/{name}/compute", compute, ("call", *_RUN_QUERY)),
    Route("POST", "/v1/models/{name}/compute/json", compute_json, _RUN_QUERY),
]
