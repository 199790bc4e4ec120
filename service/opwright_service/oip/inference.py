"""Runs a model for an infer request."""

from typing import Any, NamedTuple

from opwright.core.dtypes import Array
from opwright.core.status import refusal
from opwright.core.tensor import TensorInfo
from opwright.files.archive import Chunks
from opwright.files.documents import long_json_bytes
from opwright.files.outputs import json_values
from opwright.graph.labels import top_scores
from opwright.graph.model import Model, Result
from opwright_service.oip import framing
from opwright_service.oip.framing import DATATYPES, InferRequest, Parameters, Unframed
from opwright_service.settings import ServiceSettings

VERSION = "1"
"""A model has no history, so this is its only version."""
_JSON_BYTES_A_VALUE = 20


class Framed(NamedTuple):
    document: bytes
    tensors: Chunks


def raw_request(model: Model, body: memoryview) -> Unframed:
    """With a header length of 0, the body is the only input, and its size tells the one free axis."""
    if len(model.inputs) != 1:
        message = f"a body without JSON needs a model with one input, but this has {len(model.inputs)}"
        raise refusal("header_length", framing.HEADER_LENGTH, message)
    [(name, info)] = model.inputs.items()
    shape, free = list(info.shape), list(model.graph.inputs[name].free)
    if len(free) == 1 and info.nbytes:
        shape[free[0]] = len(body) * shape[free[0]] // info.nbytes
    request = InferRequest(inputs=[], parameters=Parameters(binary_data_output=True))
    return Unframed(request, {name: framing.from_bytes(body, info.dtype, shape, f"inputs.{name}")})


def frame(name: str, model: Model, request: InferRequest, result: Result, settings: ServiceSettings) -> Framed:
    asked = {output.name: output.parameters for output in request.outputs or ()}
    all_binary = request.parameters is not None and request.parameters.binary_data_output
    outputs: list[dict[str, Any]] = []
    tensors: Chunks = []
    values = 0
    for key, array in result.arrays.items():
        info, parameters = result.infos[key], asked.get(key) or Parameters()
        output: dict[str, Any] = {"name": key, "datatype": DATATYPES[info.dtype], "shape": list(array.shape)}
        texts = None
        if count := parameters.classification:
            texts, output["shape"] = _classes(key, array, info, count, model.labels)
            output["datatype"] = "BYTES"
        if all_binary if parameters.binary_data is None else parameters.binary_data:
            tensors.append(framing.to_bytes(array) if texts is None else framing.texts_to_bytes(texts))
            output["parameters"] = {"binary_data_size": len(tensors[-1])}
        elif texts is not None:
            output["data"] = texts
        else:
            values += array.size
            settings.require_json_answer_within(values * _JSON_BYTES_A_VALUE)
            output["data"] = json_values(array.reshape(-1), info)
        outputs.append(output)
    identity = {} if request.id is None else {"id": request.id}
    document = {"model_name": name, "model_version": VERSION, **identity, "outputs": outputs}
    return Framed(long_json_bytes(document), tensors)


def _classes(
    name: str, array: Array, info: TensorInfo, count: int, labels: tuple[str, ...]
) -> tuple[list[str], list[int]]:
    rows = top_scores(name, array, info, count, labels)
    texts = [f"{it.score:f}:{it.index}{f':{it.label}' if it.label else ''}" for row in rows for it in row]
    return texts, [len(rows), len(texts) // max(len(rows), 1)] if info.rank > 1 else [len(texts)]
