"""The library's verbs, on a service."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from opwright.core.archive import Archive, byte_view, read_file
from opwright.core.call import Call
from opwright.core.memory import aligned_copy
from opwright.core.npy import Chunks, array_bytes, npy_chunks, npy_header, zip_chunks
from opwright.core.status import Code, OpwrightError, SchemaError, Status, refusal
from opwright.core.tensor import TensorInfo
from opwright.formats.document import GraphStatus
from opwright.graph.description import NodeTime
from opwright.graph.labels import Score
from opwright.ops.contract import Arrays
from opwright_service.catalogue import OperatorEntry, OperatorList
from opwright_service.models.files import with_labels
from opwright_service.models.shelf import ModelEntry, ModelList
from opwright_service.outputs import Computed, Outputs, read_outputs
from opwright_service.payloads import is_raw, stated_inputs
from opwright_service.tensors import Description, Inspection

Tensor = ArrayLike | bytes | os.PathLike[str]
"""An array, or a file (npy, npz, raw, a picture) as its bytes or its path."""
CallLike = Call | Mapping[str, Any] | None
ModelInputs = Mapping[str, Tensor] | Tensor

_PIECE = 1 << 20
_NAME_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "\\\\"})


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else np.dtype(value).name


def _json(document: Any) -> bytes:
    return to_json({} if document is None else document, exclude_none=True, fallback=_listed)


def _file(tensor: Tensor, raw: bool = False) -> Chunks:
    if isinstance(tensor, os.PathLike):
        return [read_file(Path(tensor))]
    if isinstance(tensor, bytes | bytearray | memoryview):
        return [byte_view(tensor)]
    array = np.asarray(tensor)
    if array.dtype.hasobject:
        raise refusal("dtype_real", "inputs", "an input holds Python objects, not numbers")
    if raw:
        return [array_bytes(array)]
    if array.flags.fnc:
        # ACL reads a Fortran-ordered file in its own way, so the order has to arrive too.
        return [npy_header(array.shape, array.dtype, fortran_order=True), array_bytes(array.T)]
    return npy_chunks(array)


def _pieces(chunks: Chunks) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), _PIECE):
            yield bytes(chunk[start : start + _PIECE])


def file_body(chunks: Chunks, content_type: str = "application/octet-stream") -> dict[str, Any]:
    """httpx's arguments for a body that is sent without a copy of the whole."""
    length = sum(map(len, chunks))
    content = b"".join(chunks) if length <= _PIECE else _pieces(chunks)
    return {"content": content, "headers": {"content-type": content_type, "content-length": str(length)}}


def form_body(parts: Mapping[str, Chunks]) -> dict[str, Any]:
    boundary = secrets.token_hex(24)
    chunks: Chunks = []
    for name, content in parts.items():
        header = f'--{boundary}\r\nContent-Disposition: form-data; name="{name.translate(_NAME_ESCAPES)}"\r\n\r\n'
        chunks += [header.encode(), *content, b"\r\n"]
    return file_body([*chunks, f"--{boundary}--\r\n".encode()], f"multipart/form-data; boundary={boundary}")


def _json_body(document: Any) -> dict[str, Any]:
    return file_body([_json(document)], "application/json")


def inputs_body(inputs: Mapping[str, Tensor | None], call: CallLike) -> dict[str, Any]:
    text = _json(call)
    specs = stated_inputs(json.loads(text)) if isinstance(call, Call | Mapping) else {}
    files = {name: _file(tensor, is_raw(specs, name)) for name, tensor in inputs.items() if tensor is not None}
    return form_body({"call": [text], **files})


def _path(kind: str, name: str, verb: str = "") -> str:
    return f"/v1/{kind}/{quote(name, safe='')}{verb}"


def outputs_of(response: httpx.Response) -> Outputs:
    return read_outputs(response.content, json.loads(response.headers["opwright-outputs"]))


def _arrays(response: httpx.Response) -> Arrays:
    return {name: aligned_copy(array) for name, array in outputs_of(response).arrays.items()}


def send(http: httpx.Client, method: str, path: str, **arguments: Any) -> httpx.Response:
    """Every failure, of the connection too, is raised as an OpwrightError."""
    try:
        response = http.request(method, path, **arguments)
    except (httpx.RequestError, httpx.InvalidURL) as error:
        message = f"no answer from {http.base_url}: {error or type(error).__name__}"
        raise refusal("connection", "url", message, code=Code.UNAVAILABLE) from error
    if response.is_success:
        return response
    try:
        status = Status.model_validate_json(response.content)
    except ValidationError:
        message = f"{http.base_url} answered {response.status_code} {response.reason_phrase}, without a Status"
        raise refusal("connection", "url", message, code=Code.UNAVAILABLE) from None
    raise (SchemaError if response.status_code == 422 else OpwrightError)(status)


def connect(url: str, timeout: float | None = 600, **options: Any) -> httpx.Client:
    """The first call of a kernel compiles it, hence the long wait for an answer."""
    address = url if "://" in url else f"http://{url}"
    try:
        return httpx.Client(base_url=address, timeout=httpx.Timeout(timeout, connect=10), **options)
    except httpx.InvalidURL as error:
        raise refusal("connection", "url", f"{url} is no address: {error}", code=Code.UNAVAILABLE) from None


class Client:
    """A connection to a service. Refusals are raised as `opwright.OpwrightError`; `options` go to `httpx.Client`.

    with Client("http://127.0.0.1:8000") as client:
        pooled = client.compute("pool2d", {"params": {"kind": "max", "window": 2}}, input=x)
    """

    def __init__(self, url: str = "http://127.0.0.1:8000", *, timeout: float | None = 600, **options: Any) -> None:
        self._http = connect(url, timeout, **options)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _ask(self, answer: type[BaseModel], method: str, path: str, **arguments: Any) -> Any:
        return answer.model_validate_json(send(self._http, method, path, **arguments).content)

    def _verdict(self, answer: type[Status], path: str, document: Any) -> Any:
        try:
            return self._ask(answer, "POST", path, **_json_body(document))
        except OpwrightError as error:
            if not isinstance(error, SchemaError) and error.status.code is not Code.NOT_FOUND:
                raise
            return answer(**dict(error.status))

    def operators(self) -> list[OperatorEntry]:
        listing: OperatorList = self._ask(OperatorList, "GET", "/v1/operators")
        return listing.operators

    def validate(self, operator: str, call: CallLike) -> Status:
        """Judges a call from metadata alone."""
        status: Status = self._verdict(Status, _path("operators", operator, "/validate"), call)
        return status

    def compute(self, operator: str, call: CallLike = None, /, **inputs: Tensor | None) -> Any:
        """Runs an operator on inputs given by name. Gives an array, or a dict of several."""
        arrays = _arrays(
            send(self._http, "POST", _path("operators", operator, "/compute"), **inputs_body(inputs, call))
        )
        return next(iter(arrays.values())) if len(arrays) == 1 else arrays

    def describe(self, info: TensorInfo | Mapping[str, Any], axis: int | None = None) -> Description:
        """Strides, sizes and axes. `axis` is the outermost one that `has_holes` looks at."""
        query = {} if axis is None else {"axis": axis}
        described: Description = self._ask(
            Description, "POST", "/v1/tensors/describe", params=query, **_json_body(info)
        )
        return described

    def inspect(self, tensor: Tensor, info: TensorInfo | Mapping[str, Any] | None = None) -> Inspection:
        """What a file holds, and whether that fits `info`."""
        body = form_body({"info": [_json(info)], "file": _file(tensor)})
        inspection: Inspection = self._ask(Inspection, "POST", "/v1/tensors/inspect", **body)
        return inspection

    def validate_graph(self, document: Mapping[str, Any]) -> GraphStatus:
        status: GraphStatus = self._verdict(GraphStatus, "/v1/graphs/validate", document)
        return status

    def models(self) -> list[ModelEntry]:
        listing: ModelList = self._ask(ModelList, "GET", "/v1/models")
        return listing.models

    def get_model(self, name: str) -> ModelEntry:
        entry: ModelEntry = self._ask(ModelEntry, "GET", _path("models", name))
        return entry

    def put_model(self, name: str, source: str | os.PathLike[str] | bytes, **options: Any) -> ModelEntry:
        """Stores a file, a folder or a file's bytes, with the options of `opwright.load_model`."""
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            file = zip_chunks({path: [content] for path, content in Archive.of_folder(Path(source)).items()})
        else:
            file = _file(Path(source) if isinstance(source, str) else source)
        body = form_body({"options": [_json(with_labels(options, Path()))], "file": file})
        entry: ModelEntry = self._ask(ModelEntry, "PUT", _path("models", name), **body)
        return entry

    def delete_model(self, name: str) -> None:
        send(self._http, "DELETE", _path("models", name))

    def _run(self, model: str, inputs: ModelInputs, **query: Any) -> httpx.Response:
        body = inputs_body(inputs, None) if isinstance(inputs, Mapping) else file_body(_file(inputs))
        return send(self._http, "POST", _path("models", model, "/compute"), params=query, **body)

    def run(self, model: str, inputs: ModelInputs, outputs: str | Sequence[str] | None = None) -> Arrays:
        """A stored model's outputs by name. `outputs` picks other tensors: by name, by `#index`, or all with `*`."""
        return _arrays(self._run(model, inputs, outputs=[outputs] if isinstance(outputs, str) else list(outputs or ())))

    def top(self, model: str, inputs: ModelInputs, count: int = 5) -> list[list[Score]]:
        """For each batch item, the best classes."""
        answer = Computed.model_validate_json(self._run(model, inputs, top=count).content)
        return answer.batch or ([answer.top] if answer.top else [])

    def profile(self, model: str, inputs: ModelInputs) -> list[NodeTime]:
        """Each node's kernel and time in one run."""
        return Computed.model_validate_json(self._run(model, inputs, profile=True).content).profile or []
