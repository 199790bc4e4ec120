"""Graphs and stored models."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import ConfigDict, Field, model_validator

from opwright.core.status import Code, Status, parse
from opwright.explain.diagnosis import Diagnosis
from opwright.explain.payloads import ExplainRun
from opwright.files.documents import Document, plain, read_json
from opwright.files.labels import labels_text
from opwright.files.outputs import JsonForm, Outputs, json_outputs
from opwright.files.payloads import Files
from opwright.graph.model import Model, Result
from opwright.graph.model_payloads import ModelRun, model_inputs
from opwright.graph.options import ModelOptions
from opwright.importers.document import GraphStatus
from opwright.importers.loading import check_graph
from opwright.ops.contract.operator import Arrays
from opwright.testing.comparing.api import compare
from opwright.testing.comparing.table import ModelComparison
from opwright_service.answers import Computed, ModelEntry, ModelList
from opwright_service.models.store import NAME_PATTERN
from opwright_service.openapi.bodies import FILES_ANSWER, form_body, json_body, upload_body
from opwright_service.routes.parameters import CallQuery, ComputeQuery, ExplainQuery
from opwright_service.settings import LONG_RUN
from opwright_service.web.context import Context, RequestContext
from opwright_service.web.queries import QueryModel, bad_query
from opwright_service.web.responses import (
    DocumentResponse,
    RunReport,
    outputs_response,
    verdict_response,
)

router = APIRouter(prefix="/v1", tags=["models"])

# The store checks the name, and says what a name may be.
ModelName = Annotated[str, Path(json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})]

_COMPARING_BYTES_A_VALUE = 24
"""`compare` holds about six float32 copies of every tensor."""


class RunQuery(QueryModel):
    outputs: list[str] = []
    """Tensors to return: names, `#index` or `*`."""
    top: Annotated[int | None, Field(json_schema_extra={"minimum": 1})] = None
    """Answer with this many labelled scores."""
    profile: bool = False
    """Add each node's kernel and time."""


class RunFilesQuery(RunQuery, ComputeQuery):
    pass


class OptionsQuery(ModelOptions, QueryModel):
    """Every model option is a query parameter. A list is given by repeating its name, or with commas."""

    model_config = ConfigDict(defer_build=False)

    @model_validator(mode="before")
    @classmethod
    def _split_lists(cls, given: Document) -> Document:
        return {name: _split(name, value) if isinstance(value, list) else value for name, value in given.items()}


def _split(option: str, values: list[str]) -> Any:
    if option != "labels":
        return [item.strip() for value in values for item in value.strip("[]").split(",")]
    if len(values) != 1 or not values[0]:
        return values
    return values[0] if "\n" in values[0] else values[0].split(",")


def _run(context: RequestContext, name: str, run: ModelRun, profile: bool) -> tuple[Result, RunReport]:
    with context.settings.time_limit():  # Planning folds constants, and those may hold a loop.
        nbytes = run.working_bytes
    with context.computing("model", name, nbytes), context.settings.time_limit():
        result = run.compute(profile)
    return result, RunReport(",".join(result.kernels), result.infos, run.warnings, context.timing)


def _json_answer(context: RequestContext, name: str, run: ModelRun, query: RunQuery, form: JsonForm) -> Response:
    result, report = _run(context, name, run, query.profile)
    answer: Document = {"outputs": {}, "kernel": report.kernel, "warnings": run.warnings}
    if query.top is None:
        context.settings.require_json_answer_within(form.size(result.infos))
        answer["outputs"] = json_outputs(Outputs(result.arrays, result.infos), form)
    else:
        batch = [[plain(score) for score in item] for item in run.model.top(result, query.top)]
        answer |= {"top": batch[0] if batch else []} | ({"batch": batch} if len(batch) > 1 else {})
    if query.profile:
        answer["profile"] = [plain(row) for row in result.profile]
    return DocumentResponse(answer, headers=report.headers()[0])


@router.post(
    "/models/{name}/compute",
    summary="Run a model on npy files or a picture",
    description="With `top` or `profile`, the bytes of the answer are a `Computed` document in JSON.",
    response_class=Response,
    openapi_extra=upload_body("ComputeForm", "call") | FILES_ANSWER,
)
async def compute_model(name: ModelName, query: Annotated[RunFilesQuery, Query()], context: Context) -> Response:
    find_model = context.service.models.reserve(name)
    upload = await context.body.upload("call", query.call, may_name_input=True)

    def answer() -> Response:
        run = ModelRun(find_model(), upload.document("call"), upload.files, query.outputs)
        if query.top is not None or query.profile:
            return _json_answer(context, name, run, query, JsonForm())
        result, report = _run(context, name, run, profile=False)
        return outputs_response(result.arrays, report, query.format, context.request)

    return await context.respond(answer)


@router.post(
    "/models/{name}/compute/json",
    summary="Run a model on values in the call",
    response_model=Computed,
    response_description="The outputs, in the form in which the inputs came.",
    openapi_extra=json_body("Call"),
)
async def compute_model_json(name: ModelName, query: Annotated[RunQuery, Query()], context: Context) -> Response:
    find_model, body = context.service.models.reserve(name), await context.body.whole()

    def answer() -> Response:
        call = read_json(body, "call")
        return _json_answer(
            context, name, ModelRun(find_model(), call, Files(), query.outputs), query, JsonForm.of(call)
        )

    return await context.respond(answer)


@router.post(
    "/models/{name}/explain",
    summary="Name the first wrong layer, and why",
    response_model=Diagnosis,
    response_description="The diagnosis, whatever its verdict.",
    openapi_extra=form_body("ExplainForm", "call"),
)
async def explain_model(name: ModelName, query: Annotated[ExplainQuery, Query()], context: Context) -> Response:
    find_model = context.service.models.reserve(name)
    upload = await context.body.upload("call", query.call, may_name_input=True)

    def answer() -> Response:
        run = ExplainRun(find_model(), upload.document("call"), upload.files)
        with context.service.working_memory.reserve(run.working_bytes), context.settings.time_limit(LONG_RUN):
            return DocumentResponse(run.diagnose(query.budget))

    return await context.respond(answer, is_long=True)


@router.post(
    "/models/{name}/compare/{other}",
    summary="Compare a model with another, layer by layer",
    response_model=ModelComparison,
    response_description="The table of layers, whatever its verdict.",
    openapi_extra=upload_body("ComputeForm", "call"),
)
async def compare_models(
    name: ModelName, other: ModelName, query: Annotated[CallQuery, Query()], context: Context
) -> Response:
    find_model, find_other = context.service.models.reserve(name), context.service.models.reserve(other)
    upload = await context.body.upload("call", query.call, may_name_input=True)

    def answer() -> Response:
        models = find_model(), find_other()
        _, inputs, unused = model_inputs(models[0], upload.document("call"), upload.files)
        nbytes = _COMPARING_BYTES_A_VALUE * sum(_values_in_run(model, inputs) for model in models)
        with context.service.working_memory.reserve(nbytes), context.settings.time_limit(LONG_RUN):
            table = compare(*models, inputs)
        return DocumentResponse(table.model_copy(update={"warnings": table.warnings + unused}))

    return await context.respond(answer, is_long=True)


def _values_in_run(model: Model, inputs: Arrays) -> int:
    """Of all the tensors, taken to grow with the inputs."""
    described = model.describe()
    growth = sum(array.size for array in inputs.values()) / max(sum(info.size for info in described.inputs.values()), 1)
    return int(max(growth, 1) * sum(info.size for node in described.nodes for info in node.outputs.values()))


@router.get("/models", summary="List the models", response_model=ModelList, response_description="All.")
async def list_models(context: Context) -> Response:
    return await context.respond(lambda: DocumentResponse(context.service.models.listing()))


@router.get("/models/{name}", summary="Describe a model", response_model=ModelEntry, response_description="The model.")
async def get_model(name: ModelName, context: Context) -> Response:
    return await context.respond(lambda: DocumentResponse(context.service.models.entry(name)))


@router.put(
    "/models/{name}",
    summary="Check and store a model",
    response_model=ModelEntry,
    response_description="The model.",
    openapi_extra=upload_body("ModelForm", "options"),
)
async def put_model(name: ModelName, query: Annotated[OptionsQuery, Query()], context: Context) -> Response:
    context.service.models.check_writable(name)
    upload = await context.body.upload("options")
    labels = upload.files.named.pop("labels", None)
    file = upload.files.only_file("the parts 'options' and 'labels'")

    def answer() -> Response:
        options = query.model_dump(mode="json", exclude_unset=True)
        for more in (upload.document("options"), {"labels": labels_text(labels, "labels")} if labels else {}):
            for option in more.keys() & options.keys():
                raise bad_query("repeated_field", option, f"the option {option} was given twice")
            options |= more
        memory = context.service.working_memory
        return DocumentResponse(context.service.models.put(name, file, parse(ModelOptions, options), memory))

    return await context.respond(answer, is_long=True)


@router.delete("/models/{name}", summary="Delete a model", response_model=Status, response_description="It is gone.")
async def delete_model(name: ModelName, context: Context) -> Response:
    def answer() -> Response:
        context.service.models.delete(name)
        return DocumentResponse(Status(ok=True, code=Code.OK, description=f"the model {name} is deleted"))

    return await context.respond(answer)


@router.post(
    "/graphs/validate",
    summary="Judge a graph document",
    response_model=GraphStatus,
    response_description="The verdict, with every node's outputs.",
    openapi_extra=json_body("GraphDocument"),
)
async def validate_graph(context: Context) -> Response:
    body = await context.body.whole()
    return await context.respond(lambda: verdict_response(lambda: check_graph(read_json(body, "the graph"))))
