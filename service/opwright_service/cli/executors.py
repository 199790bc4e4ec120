"""The two places where a command's work is done: this process, and a service."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from opwright.core.status import Code, OpwrightError, SchemaError, Status, parse, refusal
from opwright.files import inspection
from opwright.files.documents import Document, json_bytes
from opwright.files.outputs import Outputs
from opwright.files.payloads import Files
from opwright.graph.description import NodeTime
from opwright.graph.labels import Score
from opwright.graph.model import Model
from opwright.graph.model_payloads import ModelRun
from opwright.graph.options import ModelOptions
from opwright.importers.loading import open_model
from opwright.importers.sidecar import sidecar_options, with_labels
from opwright.ops.registry import find_operator
from opwright.runtime.operator_payloads import OperatorRun, check_with_payloads, operator_payloads
from opwright_service import client
from opwright_service.answers import Computed, ModelEntry
from opwright_service.cli.reports import Refused
from opwright_service.client.bodies import input_parts
from opwright_service.client.verbs import warnings_of

# What a service says when it cannot read a file, as against a file that it read and found wrong.
_UNREADABLE = ("npy_", "hex_", "npz_", "zip_", "picture_", "dtype_real", "base64", "connection")
_NO_VERDICT = (Code.NOT_FOUND, Code.RUNTIME_ERROR, Code.UNAVAILABLE, Code.UNAUTHENTICATED, Code.PERMISSION_DENIED)


class Wanted(NamedTuple):
    call: Document
    outputs: list[str]
    top: int | None
    profile: bool
    tensors: bool = True
    """Whether the outputs themselves are needed, beside the scores and times."""


class Outcome(NamedTuple):
    outputs: Outputs
    kernel: str
    warnings: list[str] = []
    scores: list[list[Score]] = []
    profile: list[NodeTime] = []


class Runnable(NamedTuple):
    run: Callable[[Files, Wanted], Outcome]
    inputs: int
    """How many a model has; 0 for an operator."""
    labelled: bool = False


@contextmanager
def judging() -> Iterator[None]:
    try:
        yield
    except OpwrightError as error:
        unreadable = any(violation.rule.startswith(_UNREADABLE) for violation in error.status.violations)
        if isinstance(error, SchemaError) or unreadable or error.status.code in _NO_VERDICT:
            raise
        raise Refused(error.status) from None


def local_model(target: str, options: Document) -> Model:
    path = Path(target)
    if not path.exists() and not path.suffix and path.name == target:
        find_operator(target)
    return open_model(path, parse(ModelOptions, sidecar_options(path) | with_labels(options, Path())))


class Local:
    def validate(self, operator: str, call: Document) -> Status:
        try:
            with judging():
                return check_with_payloads(operator, call)
        except Refused as error:
            return error.status

    def inspect(self, content: memoryview, info: Document) -> inspection.Inspection:
        return inspection.inspect(content, info)

    def operator(self, name: str) -> Runnable:
        find_operator(name)

        @judging()
        def run(files: Files, wanted: Wanted) -> Outcome:
            planned = OperatorRun.plan(name, wanted.call, files)
            return Outcome(planned.compute(), planned.kernel, planned.warnings)

        return Runnable(run, 0)

    def model(self, target: str, options: Document) -> Runnable:
        model = local_model(target, options)

        @judging()
        def run(files: Files, wanted: Wanted) -> Outcome:
            asked = ModelRun(model, wanted.call, files, wanted.outputs)
            if wanted.profile:
                asked.compute()  # The first run packs and compiles.
            result = asked.compute(wanted.profile)
            scores = model.top(result, wanted.top) if wanted.top else []
            outputs = Outputs(result.arrays, result.infos)
            warnings = [*model.graph.warnings, *asked.warnings]
            return Outcome(outputs, ",".join(result.kernels), warnings, scores, result.profile)

        return Runnable(run, len(model.inputs), bool(model.labels))


class Remote:
    def __init__(self, url: str) -> None:
        self._http = client.connect(url)

    def _post(self, path: str, body: dict[str, Any], **query: Any) -> Any:
        return client.send(self._http, "POST", path, params=query, **body)

    def validate(self, operator: str, call: Document) -> Status:
        body = client.file_body([json_bytes(call)], "application/json")
        return Status.model_validate_json(self._post(f"/v1/operators/{quote(operator, '')}/validate", body).content)

    def inspect(self, content: memoryview, info: Document) -> inspection.Inspection:
        body = client.form_body({"info": [json_bytes(info)], "file": [content]})
        return inspection.Inspection.model_validate_json(self._post("/v1/tensors/inspect", body).content)

    def _compute(self, path: str, body: dict[str, Any], **query: Any) -> Outcome:
        response = self._post(path, body, **query)
        warnings = warnings_of(response)
        return Outcome(client.outputs_of(response), response.headers["opwright-kernel"], warnings)

    def operator(self, name: str) -> Runnable:
        @judging()
        def run(files: Files, wanted: Wanted) -> Outcome:
            call, payloads, unused = operator_payloads(find_operator(name), wanted.call, files)
            outcome = self._compute(f"/v1/operators/{name}/compute", client.inputs_body(payloads, call))
            return outcome._replace(warnings=outcome.warnings + unused)

        return Runnable(run, 0)

    def model(self, target: str, options: Document) -> Runnable:
        if options:
            raise refusal("options", "options", "with --url a model has the options that it was stored with")
        path = f"/v1/models/{quote(target, '')}"
        try:
            entry = ModelEntry.model_validate_json(client.send(self._http, "GET", path).content)
        except OpwrightError as error:
            raise _nor_an_operator(target, error) from None

        @judging()
        def run(files: Files, wanted: Wanted) -> Outcome:
            return self._run_model(f"{path}/compute", list(entry.inputs), files, wanted)

        return Runnable(run, len(entry.inputs), entry.labels > 0)

    def _run_model(self, path: str, names: list[str], files: Files, wanted: Wanted) -> Outcome:
        def body() -> dict[str, Any]:
            if len(files.bare) == 1 and not files.named:
                return client.file_body([files.bare[0]])
            free = [name for name in names if name not in files.named]
            if len(files.bare) > len(free):
                raise refusal("extra_file", "inputs", f"there are more files than the model's {len(names)} inputs")
            return client.form_body(
                input_parts({name: [file] for name, file in (files.named | dict(zip(free, files.bare))).items()})
            )

        query: dict[str, Any] = {"call": json_bytes(wanted.call).decode(), "outputs": wanted.outputs}
        outcome = self._compute(path, body(), **query) if wanted.tensors else Outcome(Outputs({}, {}), "")
        if not (wanted.top or wanted.profile):
            return outcome
        query |= {"top": wanted.top or "", "profile": wanted.profile}
        answer = Computed.model_validate_json(self._post(path, body(), **query).content)
        scores = answer.batch or ([answer.top] if answer.top else [])
        return outcome._replace(
            kernel=answer.kernel, warnings=answer.warnings, scores=scores, profile=answer.profile or []
        )


def _nor_an_operator(target: str, error: OpwrightError) -> OpwrightError:
    if error.status.code is Code.NOT_FOUND:
        try:
            find_operator(target)
        except OpwrightError as other:
            return OpwrightError.of(other.status.violations + error.status.violations, Code.NOT_FOUND)
    return error


def executor_for(url: str | None) -> Local | Remote:
    return Remote(url) if url else Local()
