"""The routes under /v2."""

from importlib.metadata import version
from time import perf_counter
from typing import Any

from opwright.core.schema import quote
from opwright.core.status import Code, OpwrightError, refusal
from opwright.files.documents import read_json
from opwright.graph.model import Model
from opwright.ops.contract.operator import Infos
from opwright_service.oip import framing
from opwright_service.oip.inference import VERSION, frame, raw_request
from opwright_service.web.exchange import BINARY, JSON, Reply, Request, json_reply
from opwright_service.web.headers import model_headers, server_timing
from opwright_service.web.service import Route, Service
from opwright_service.web.uploads import read_body

_MODEL = "/v2/models/{name}"
_HEADER_LENGTH = framing.HEADER_LENGTH.lower().encode()
_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration", "model_repository", "statistics"]


def template(path: str) -> tuple[str, str]:
    """The route's path, and the model's name in it. Another version than the only one matches no route."""
    segments = path.removesuffix("/").split("/")
    at = 4 if segments[2:4] == ["repository", "models"] else 3 if segments[2:3] == ["models"] else len(segments)
    if at >= len(segments):
        return "/".join(segments), ""
    name, segments[at] = segments[at], "{name}"
    if segments[at + 1 : at + 3] == ["versions", VERSION]:
        del segments[at + 1 : at + 3]
    return "/".join(segments), name


async def server_metadata(service: Service, request: Request) -> Reply:
    return json_reply({"name": "opwright", "version": version("opwright"), "extensions": _EXTENSIONS})


async def live(service: Service, request: Request) -> Reply:
    return json_reply({"live": True})


async def ready(service: Service, request: Request) -> Reply:
    if not service.ready:
        raise refusal("ready", "", "models are loading", code=Code.UNAVAILABLE)
    return json_reply({"ready": True})


async def model_ready(service: Service, request: Request) -> Reply:
    await service.work(lambda: service.shelf.get(request.name))
    return json_reply({"name": request.name, "ready": True})


def _tensors(model: Model, infos: Infos) -> list[dict[str, Any]]:
    free = {(it.tensor, it.axis) for it in model.describe().free_dimensions}
    return [
        {
            "name": name,
            "datatype": framing.DATATYPES[info.dtype],
            "shape": [-1 if (name, axis) in free else size for axis, size in enumerate(info.shape)],
        }
        for name, info in infos.items()
    ]


def _metadata(service: Service, name: str) -> dict[str, Any]:
    model = service.shelf.get(name)
    tensors = {"inputs": _tensors(model, model.inputs), "outputs": _tensors(model, model.outputs)}
    return {"name": name, "versions": [VERSION], "platform": f"opwright_{model.graph.format}", **tensors}


async def model_metadata(service: Service, request: Request) -> Reply:
    return json_reply(await service.work(lambda: _metadata(service, request.name)))


async def model_config(service: Service, request: Request) -> Reply:
    """A max_batch_size of 0 says that no axis is implied: `dims` is the whole shape."""
    metadata = await service.work(lambda: _metadata(service, request.name))
    config = {"name": request.name, "platform": metadata["platform"], "backend": "opwright", "max_batch_size": 0}
    for side in ("input", "output"):
        config[side] = [
            {"name": it["name"], "data_type": f"TYPE_{it['datatype']}", "dims": it["shape"]}
            | ({"format": "FORMAT_NONE"} if side == "input" else {})
            for it in metadata[f"{side}s"]
        ]
    return json_reply(config)


def _statistics(service: Service, names: list[str]) -> Reply:
    entries = []
    for name, (count, seconds) in service.metrics.computations("model", names).items():
        spent, none = {"count": int(count), "ns": int(seconds * 1e9)}, {"count": 0, "ns": 0}
        parts = dict.fromkeys(("fail", "queue", "compute_input", "compute_output", "cache_hit", "cache_miss"), none)
        counts = {"inference_count": int(count), "execution_count": int(count), "batch_stats": []}
        parts |= {"success": spent, "compute_infer": spent}
        entries.append({"name": name, "version": VERSION, **counts, "inference_stats": parts})
    return json_reply({"model_stats": entries})


async def model_statistics(service: Service, request: Request) -> Reply:
    await service.work(lambda: service.shelf.get(request.name))
    return _statistics(service, [request.name])


async def metadata_or_statistics(service: Service, request: Request) -> Reply:
    """/v2/models/stats is about all models, unless one has that name."""
    if request.name == "stats" and "stats" not in (names := await service.work(service.shelf.names)):
        return _statistics(service, names)
    return await model_metadata(service, request)


async def infer(service: Service, request: Request) -> Reply:
    began, settings, headers = perf_counter(), service.settings, request.headers
    find_model = service.shelf.reserve(request.name)
    sent = await read_body(request, service.buffers, settings)

    def answer() -> Reply:
        model, body = find_model(), framing.inflate(sent, headers.get(b"content-encoding", b""), settings)
        length = framing.json_length(headers.get(_HEADER_LENGTH), body)
        is_raw = length == 0 and _HEADER_LENGTH in headers
        asked, arrays = raw_request(model, body) if is_raw else framing.unframe(body, length, settings)
        started, wanted = perf_counter(), [output.name for output in asked.outputs or ()]
        result = service.workroom.run(model.working_bytes(arrays, wanted), lambda: model.compute(arrays, wanted))
        timing = server_timing(began, started, perf_counter())
        document, tensors = frame(request.name, model, asked, result, settings)
        about = [(b"content-type", BINARY if tensors else JSON)]
        about += [(_HEADER_LENGTH, b"%d" % len(document))] if tensors else []
        chunks, coding = framing.deflate([document, *tensors], headers.get(b"accept-encoding", b""))
        about += [(b"content-encoding", coding)] if coding else []
        return Reply(chunks, [*about, *model_headers(result), timing])

    return await service.work(answer)


async def repository_index(service: Service, request: Request) -> Reply:
    body = await service.json_body(request)

    def entry(name: str) -> dict[str, str]:
        try:
            service.shelf.get(name)
        except OpwrightError as error:
            return {"name": name, "version": VERSION, "state": "UNAVAILABLE", "reason": str(error)}
        return {"name": name, "version": VERSION, "state": "READY"}

    def index() -> Reply:
        only_ready = bool(body) and read_json(body, "the request").get("ready") is True
        return json_reply([it for it in map(entry, service.shelf.names()) if it["state"] == "READY" or not only_ready])

    return await service.work(index)


async def load(service: Service, request: Request) -> Reply:
    """Every stored model is loaded when it is needed, so this only does it now."""
    body = await service.json_body(request)

    def check() -> None:
        if body and (parameters := read_json(body, "the request").get("parameters")):
            message = f"load takes no parameters, but {quote(parameters)} came; store a model by PUT /v1/models/NAME"
            raise refusal("load_parameters", "parameters", message, code=Code.UNSUPPORTED)
        service.shelf.get(request.name)

    await service.work(check)
    return json_reply({})


async def unload(service: Service, request: Request) -> Reply:
    message = "a stored model is always offered, by every replica; remove it by DELETE /v1/models/NAME"
    raise refusal("unload", "name", message, code=Code.UNSUPPORTED)


ROUTES = [
    Route("GET", "/v2", server_metadata),
    Route("GET", "/v2/health/live", live),
    Route("GET", "/v2/health/ready", ready),
    Route("GET", _MODEL, metadata_or_statistics),
    Route("GET", f"{_MODEL}/ready", model_ready),
    Route("GET", f"{_MODEL}/config", model_config),
    Route("GET", f"{_MODEL}/stats", model_statistics),
    Route("POST", f"{_MODEL}/infer", infer),
    Route("POST", "/v2/repository/index", repository_index),
    Route("POST", "/v2/repository/models/{name}/load", load),
    Route("POST", "/v2/repository/models/{name}/unload", unload),
]
