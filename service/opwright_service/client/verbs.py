"""Each verb as a request, and the way to read its answer. Nothing here waits, so both clients share it."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
from pydantic import BaseModel

from opwright.core.memory import aligned_copy
from opwright.core.status import OpwrightError, Status, refusal
from opwright.core.tensor import TensorInfo
from opwright.explain.diagnosis import Diagnosis
from opwright.files.archive import Archive, Chunks, zip_chunks
from opwright.files.description import Description
from opwright.files.inspection import Inspection
from opwright.files.outputs import Outputs, read_outputs, read_warnings
from opwright.files.payloads import ACTUAL
from opwright.graph.description import NodeTime
from opwright.graph.labels import Score
from opwright.importers.document import GraphStatus
from opwright.importers.sidecar import with_labels
from opwright.ops.contract.operator import Arrays
from opwright.testing.case import Case, case_from_files
from opwright.testing.comparing.table import ModelComparison
from opwright.testing.generation import DEFAULT_COUNT
from opwright_service.answers import Computed, ModelEntry, ModelList
from opwright_service.backends import BackendEntry, BackendList
from opwright_service.catalogue import OperatorEntry, OperatorList
from opwright_service.client.bodies import (
    Body,
    CallLike,
    ModelInputs,
    Tensor,
    archive_of,
    file_body,
    form_body,
    inputs_body,
    json_body,
    json_text,
    narrow_type_of,
    tensor_file,
    typed_file,
)
from opwright_service.errors import MalformedError, NotFoundError

Actual = Tensor | Mapping[str, Tensor]
Result = TypeVar("Result")
Document = TypeVar("Document", bound=BaseModel)
Verdict = TypeVar("Verdict", bound=Status)


def _raise(error: OpwrightError) -> Any:
    raise error


@dataclass(frozen=True)
class Exchange(Generic[Result]):
    method: str
    path: str
    read: Callable[[httpx.Response], Result]
    body: Body = field(default_factory=dict)
    query: dict[str, Any] = field(default_factory=dict)
    recover: Callable[[OpwrightError], Result] = _raise


def _path(kind: str, name: str, verb: str = "") -> str:
    return f"/v1/{kind}/{quote(name, safe='')}{verb}"


def _reader(document: type[Document]) -> Callable[[httpx.Response], Document]:
    return lambda response: document.model_validate_json(response.content)


def outputs_of(response: httpx.Response) -> Outputs:
    return read_outputs(response.content, json.loads(response.headers["opwright-outputs"]))


def warnings_of(response: httpx.Response) -> list[str]:
    if header := response.headers.get("opwright-warnings"):
        return list(json.loads(header))
    return read_warnings(response.content)


def _arrays(response: httpx.Response) -> Arrays:
    return {name: aligned_copy(array) for name, array in outputs_of(response).arrays.items()}


def _one_or_all(response: httpx.Response) -> Any:
    arrays = _arrays(response)
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def _verdict(answer: type[Verdict], path: str, document: Any) -> Exchange[Verdict]:
    """As in the library, a malformed document and an unknown name are verdicts too."""

    def recover(error: OpwrightError) -> Verdict:
        if not isinstance(error, MalformedError | NotFoundError):
            raise error
        return answer(**dict(error.status))

    return replace(Exchange("POST", path, _reader(answer), json_body(document)), recover=recover)


def operators() -> Exchange[list[OperatorEntry]]:
    """Each operator's ports, parameter schema, example and kernels."""
    return Exchange("GET", "/v1/operators", lambda response: _reader(OperatorList)(response).operators)


def backends() -> Exchange[list[BackendEntry]]:
    """Which back ends the service can use, and their devices."""
    return Exchange("GET", "/v1/backends", lambda response: _reader(BackendList)(response).backends)


def validate(operator: str, call: CallLike) -> Exchange[Status]:
    """Judges a call from metadata alone."""
    return _verdict(Status, _path("operators", operator, "/validate"), call)


def compute(operator: str, call: CallLike = None, /, **inputs: Tensor | None) -> Exchange[Any]:
    """Runs an operator on inputs given by name. Gives an array, or a dict of several."""
    return Exchange("POST", _path("operators", operator, "/compute"), _one_or_all, inputs_body(inputs, call))


def _explain(
    path: str, call: CallLike, inputs: Mapping[str, Tensor | None], actual: Actual, budget: float | None
) -> Exchange[Diagnosis]:
    query = {} if budget is None else {"budget": budget}
    return Exchange("POST", path, _reader(Diagnosis), inputs_body(inputs, call, actual=_actual_file(actual)), query)


def _actual_file(actual: Actual) -> Chunks:
    if any(map(np.ma.is_masked, actual.values() if isinstance(actual, Mapping) else [actual])):
        raise refusal("actual_masked", "actual", "a file cannot hold a mask; send hex with x for unwritten values")
    if not isinstance(actual, Mapping):
        return typed_file(actual, ACTUAL)
    return archive_of(actual)


def explain(
    operator: str, call: CallLike = None, /, *, actual: Actual, budget: float | None = None, **inputs: Tensor | None
) -> Exchange[Diagnosis]:
    """Whether `actual` is what an operator gives for these inputs, and if not, why."""
    return _explain(_path("operators", operator, "/explain"), call, inputs, actual, budget)


def explain_model(
    model: str, inputs: Mapping[str, Tensor], actual: Actual, call: CallLike = None, budget: float | None = None
) -> Exchange[Diagnosis]:
    """The first layer of a stored model whose dump in `actual` is wrong, and why."""
    return _explain(_path("models", model, "/explain"), call, inputs, actual, budget)


def _cases_in(response: httpx.Response) -> list[Case]:
    archive = Archive.of_zip(response.content, "cases")
    folders: dict[str, dict[str, memoryview]] = {}
    for path in archive:
        folder, name = (archive.folder + path).split("/")
        folders.setdefault(folder, {})[name] = archive[path]
    return [case_from_files(folder, files) for folder, files in folders.items()]


def cases(
    operator: str,
    call: CallLike = None,
    /,
    count: int = DEFAULT_COUNT,
    seed: int = 0,
    *,
    limits: Mapping[str, Any] | None = None,
) -> Exchange[list[Case]]:
    """Edge cases, small ones first. What the partial call states stays fixed; the rest is drawn within `limits`."""
    query = {"count": count, "seed": seed, "limits": json_text(limits).decode()}
    return Exchange("POST", _path("operators", operator, "/cases"), _cases_in, json_body(call), query)


def describe(info: TensorInfo | Mapping[str, Any], axis: int | None = None) -> Exchange[Description]:
    """Strides, sizes and axes. `axis` is the outermost one that `has_holes` looks at."""
    query = {} if axis is None else {"axis": axis}
    return Exchange("POST", "/v1/tensors/describe", _reader(Description), json_body(info), query)


def inspect(tensor: Tensor, info: TensorInfo | Mapping[str, Any] | None = None) -> Exchange[Inspection]:
    """What a file holds, and whether that fits `info`."""
    stated = narrow_type_of(tensor) | json.loads(json_text(info))
    body = form_body({"info": [json_text(stated)], "file": tensor_file(tensor)})
    return Exchange("POST", "/v1/tensors/inspect", _reader(Inspection), body)


def validate_graph(document: Mapping[str, Any]) -> Exchange[GraphStatus]:
    """Judges a graph document, and infers every node's outputs."""
    return _verdict(GraphStatus, "/v1/graphs/validate", document)


def models() -> Exchange[list[ModelEntry]]:
    """The service's models, without their nodes."""

    def read(response: httpx.Response) -> list[ModelEntry]:
        return [entry.with_narrow_types() for entry in _reader(ModelList)(response).models]

    return Exchange("GET", "/v1/models", read)


def get_model(name: str) -> Exchange[ModelEntry]:
    """A model's inputs, outputs and nodes."""
    return Exchange("GET", _path("models", name), _reader(ModelEntry))


def put_model(name: str, source: str | os.PathLike[str] | bytes, **options: Any) -> Exchange[ModelEntry]:
    """Stores a file, a folder or a file's bytes, with the options of `opwright.load_model`."""
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        file = zip_chunks({path: [content] for path, content in Archive.of_folder(Path(source)).items()})
    else:
        file = tensor_file(Path(source) if isinstance(source, str) else source)
    body = form_body({"options": [json_text(with_labels(options, Path()))], "file": file})
    return Exchange("PUT", _path("models", name), _reader(ModelEntry), body)


def delete_model(name: str) -> Exchange[None]:
    """Removes a model from the store."""
    return Exchange("DELETE", _path("models", name), lambda response: None)


def _model_body(inputs: ModelInputs) -> Body:
    return inputs_body(inputs, None) if isinstance(inputs, Mapping) else file_body(typed_file(inputs))


def _run(model: str, inputs: ModelInputs, read: Callable[[httpx.Response], Result], **query: Any) -> Exchange[Result]:
    return Exchange("POST", _path("models", model, "/compute"), read, _model_body(inputs), query)


def run(model: str, inputs: ModelInputs, outputs: str | Sequence[str] | None = None) -> Exchange[Arrays]:
    """A stored model's outputs by name. `outputs` picks other tensors: by name, by `#index`, or all with `*`."""
    return _run(model, inputs, _arrays, outputs=[outputs] if isinstance(outputs, str) else list(outputs or ()))


def top(model: str, inputs: ModelInputs, count: int = 5) -> Exchange[list[list[Score]]]:
    """For each batch item, the best classes."""

    def read(response: httpx.Response) -> list[list[Score]]:
        answer = _reader(Computed)(response)
        return answer.batch or ([answer.top] if answer.top else [])

    return _run(model, inputs, read, top=count)


def profile(model: str, inputs: ModelInputs) -> Exchange[list[NodeTime]]:
    """Each node's kernel and time in one run."""
    return _run(model, inputs, lambda response: _reader(Computed)(response).profile or [], profile=True)


def compare(model: str, other: str, inputs: ModelInputs) -> Exchange[ModelComparison]:
    """How far each layer of the stored model `other` is from that of `model`, on these inputs."""
    path = _path("models", model, f"/compare/{quote(other, safe='')}")
    return Exchange("POST", path, _reader(ModelComparison), _model_body(inputs))
