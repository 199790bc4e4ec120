"""The Open Inference Protocol's routes, under /v2."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response

from opwright.core.schema import quote
from opwright.core.status import Code, OpwrightError, refusal
from opwright.files.documents import read_json
from opwright_service.oip import framing, metadata
from opwright_service.oip.inference import VERSION, frame, raw_request
from opwright_service.web.context import Context
from opwright_service.web.responses import BINARY, DocumentResponse, RunReport, file_response

router = APIRouter(prefix="/v2", include_in_schema=False)

_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration", "model_repository", "statistics"]


@router.post("/models/{name}/infer")
async def infer(name: str, context: Context) -> Response:
    settings, given = context.settings, context.request.headers
    find_model, body = context.service.models.reserve(name), await context.body.whole("max_body_bytes")

    def answer() -> Response:
        model, length = find_model(), framing.json_length(given.get(framing.HEADER_LENGTH), body)
        is_raw = length == 0 and framing.HEADER_LENGTH in given
        asked, arrays = raw_request(model, body) if is_raw else framing.unframe(body, length, settings)
        wanted = [output.name for output in asked.outputs or ()]
        with settings.time_limit():  # Planning folds constants, and those may hold a loop.
            nbytes = model.working_bytes(arrays, wanted)
        with context.computing("model", name, nbytes), settings.time_limit():
            result = model.compute(arrays, wanted)
        document, tensors = frame(name, model, asked, result, settings)
        chunks, coding = framing.deflate([document, *tensors], given.get("accept-encoding", ""))
        headers, _ = RunReport(",".join(result.kernels), result.infos, (), context.timing).headers()
        headers |= {framing.HEADER_LENGTH: str(len(document))} if tensors else {}
        headers |= {"content-encoding": coding} if coding else {}
        return file_response(chunks, headers, BINARY if tensors else "application/json")

    return await context.respond(answer)


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "opwright", "version": version("opwright"), "extensions": _EXTENSIONS}


@router.get("/models/{name}")
async def model_metadata(name: str, context: Context) -> Response:
    def answer() -> Response:
        models = context.service.models
        # /v2/models/stats is about all models, unless one has that name.
        if name == "stats" and name not in (names := models.names()):
            return DocumentResponse(metadata.statistics(names, context.service.metrics))
        return DocumentResponse(metadata.model_metadata(name, models.get(name)))

    return await context.respond(answer)


@router.get("/models/{name}/ready")
async def model_ready(name: str, context: Context) -> Response:
    def answer() -> Response:
        context.service.models.get(name)
        return DocumentResponse({"name": name, "ready": True})

    return await context.respond(answer)


@router.get("/models/{name}/config")
async def model_config(name: str, context: Context) -> Response:
    return await context.respond(lambda: DocumentResponse(metadata.config(name, context.service.models.get(name))))


@router.get("/models/{name}/stats")
async def model_statistics(name: str, context: Context) -> Response:
    def answer() -> Response:
        context.service.models.get(name)
        return DocumentResponse(metadata.statistics([name], context.service.metrics))

    return await context.respond(answer)


@router.post("/repository/index")
async def repository_index(context: Context) -> Response:
    models, body = context.service.models, await context.body.whole()

    def entry(name: str) -> dict[str, str]:
        try:
            models.get(name)
        except OpwrightError as error:
            return {"name": name, "version": VERSION, "state": "UNAVAILABLE", "reason": str(error)}
        return {"name": name, "version": VERSION, "state": "READY"}

    def answer() -> Response:
        only_ready = bool(body) and read_json(body, "the request").get("ready") is True
        return DocumentResponse([it for it in map(entry, models.names()) if it["state"] == "READY" or not only_ready])

    return await context.respond(answer)


@router.post("/repository/models/{name}/load")
async def load_model(name: str, context: Context) -> Response:
    """Every stored model is loaded when it is needed, so this only does it now."""
    body = await context.body.whole()

    def answer() -> Response:
        if body and (parameters := read_json(body, "the request").get("parameters")):
            message = f"load takes no parameters, but {quote(parameters)} came; store a model by PUT /v1/models/NAME"
            raise refusal("load_parameters", "parameters", message, code=Code.UNSUPPORTED)
        context.service.models.get(name)
        return DocumentResponse({})

    return await context.respond(answer)


@router.post("/repository/models/{name}/unload")
async def unload_model(name: str) -> None:
    message = "a stored model is always offered, by every replica; remove it by DELETE /v1/models/NAME"
    raise refusal("unload", "name", message, code=Code.UNSUPPORTED)
