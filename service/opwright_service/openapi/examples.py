"""The keys, and examples. These are added to every operation by rule, so that a new one cannot lack them."""

import base64
import json
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from opwright.files.npy import npy_bytes
from opwright.ops.contract.operator import Arrays, Operator
from opwright.ops.registry import find_operator, operators
from opwright.runtime.api import plan_call
from opwright_service.openapi.bodies import BINARY, JSON, Json

SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A key from OPWRIGHT_API_KEYS, if that is set."},
    "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key", "description": "The same key, in this header."},
}
SECURITY: list[Json] = [{}, {"bearer": []}, {"apiKey": []}]
"""The empty entry says that a service may have no keys."""

_OPERATOR, _MODEL = "pool2d", "example"
_FILE = "(the bytes of a file)"
_MODEL_CALL = {"inputs": {"x": {"data": [[0, 0, 0]]}}}
_MODEL_OUTPUTS = {"scores": np.full((1, 3), 1 / 3, np.float32)}
_BY_SCHEMA: Json = {
    "GraphDocument": {
        "inputs": {"x": {"shape": ["batch", 3], "dtype": "float32"}},
        "nodes": [{"name": "scores", "operator": "softmax", "inputs": {"input": "x"}}],
        "outputs": ["scores"],
    },
    "TensorInfo": {"shape": [2, 3, 4], "dtype": "float32", "padding": {"top": 1, "right": 2, "bottom": 1, "left": 1}},
    "InspectForm": {"info": {"dtype": "float16", "layout": "NHWC"}},
    "ModelForm": {"options": {"mean": [127.5], "std": [127.5]}},
}
_ANSWERS: Json = {
    "Status": {"ok": True, "code": "OK", "description": "ok"},
    "BackendList": {"backends": []},
    "ModelList": {"models": [], "damaged": {}},
    "OperatorList": {"operators": []},
}


def _carried(arrays: Arrays) -> Json:
    return {name: {"npy": base64.b64encode(npy_bytes(array)).decode()} for name, array in arrays.items()}


def _operator_call(operator: Operator[Any], verb: str, runs_reference: bool) -> Json:
    call: Json = to_jsonable_python(operator.example.call())
    if verb in ("validate", "cases"):
        return call
    arrays = operator.example.arrays()
    if verb == "explain" and runs_reference:
        plan, payloads = plan_call(operator.name, call | {"backend": "reference"}, arrays)
        stated = call.get("outputs", {})
        call["outputs"] = {name: stated.get(name, {}) | it for name, it in _carried(plan.run(payloads)).items()}
    call["inputs"] |= {name: call["inputs"][name] | it for name, it in _carried(arrays).items()}
    return call


def _body(path: str, content_type: str, schema: str, runs_reference: bool) -> Any:
    """A viewer cannot fill in a file, so the calls carry their own tensors."""
    if schema in _BY_SCHEMA or content_type == BINARY:
        return _BY_SCHEMA.get(schema, _FILE)
    _, _, subject, name, verb = path.split("/", 4)
    if subject == "models":
        call = _MODEL_CALL | ({"outputs": _carried(_MODEL_OUTPUTS)} if verb == "explain" else {})
    else:
        call = _operator_call(find_operator(name if name in operators() else _OPERATOR), verb, runs_reference)
    return call if content_type == JSON else {"call": call}


def _schema_name(media: Json) -> str:
    return str(media["schema"].get("$ref", "")).rpartition("/")[2]


def with_examples(paths: Json, runs_reference: bool) -> Json:
    """`runs_reference` adds the output to explain, whose last bits may differ between machines."""
    # A copy, since operations share their parts.
    copied: Json = json.loads(json.dumps(paths))
    for path, item in copied.items():
        for operation in item.values():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path":
                    parameter["example"] = _MODEL if path.startswith("/v1/models") else _OPERATOR
            if "requestBody" in operation:
                for content_type, media in operation["requestBody"]["content"].items():
                    media["example"] = _body(path, content_type, _schema_name(media), runs_reference)
            elif "parameters" not in operation:
                for media in operation["responses"]["200"]["content"].values():
                    media["example"] = _ANSWERS[_schema_name(media)]
    return copied
