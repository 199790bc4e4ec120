"""The keys, and examples. These are added to every operation by rule, so that a new one cannot lack them."""

import base64
import json
from typing import Any

from pydantic_core import to_jsonable_python

from opwright.files.npy import npy_chunks
from opwright.ops.contract.operator import Operator
from opwright.ops.registry import find_operator, operators
from opwright_service.openapi.bodies import Json

SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A key from OPWRIGHT_API_KEYS, if that is set."},
    "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key", "description": "The same key, in this header."},
}
SECURITY: list[Json] = [{}, {"bearer": []}, {"apiKey": []}]
"""The empty entry says that a service may have no keys."""

_OPERATOR, _MODEL = "pool2d", "net"
_FILE = "(the bytes of a file)"
_MODEL_CALL = {"inputs": {"x": {"data": [[1, 2, 3]]}}}
_BY_SCHEMA: Json = {
    "GraphDocument": {
        "inputs": {"x": {"shape": ["batch", 3], "dtype": "float32"}},
        "nodes": [{"name": "scores", "operator": "softmax", "inputs": {"input": "x"}}],
        "outputs": ["scores"],
    },
    "TensorInfo": {"shape": [2, 3, 4], "dtype": "float32", "padding": {"top": 1, "right": 2, "bottom": 1, "left": 1}},
    "InspectForm": {"file": _FILE, "info": {"dtype": "float16", "layout": "NHWC"}},
    "ModelForm": {"file": _FILE, "options": {"mean": [127.5], "std": [127.5]}},
}
_ANSWERS: Json = {
    "Status": {"ok": True, "code": "OK", "description": "ok"},
    "BackendList": {"backends": []},
    "ModelList": {"models": [], "damaged": {}},
    "OperatorList": {"operators": []},
}


def _with_values(operator: Operator[Any]) -> Json:
    call: Json = to_jsonable_python(operator.example.call())
    for name, array in operator.example.arrays().items():
        call["inputs"][name]["npy"] = base64.b64encode(b"".join(npy_chunks(array))).decode()
    return call


def _body(path: str, content_type: str, schema: str) -> Any:
    if schema in _BY_SCHEMA or content_type == "application/octet-stream":
        return _BY_SCHEMA.get(schema, _FILE)
    _, _, subject, name, *verb = path.split("/")
    actual = {"actual": _FILE} if verb == ["explain"] else {}
    if subject == "models":
        return _MODEL_CALL if content_type == "application/json" else {"x": _FILE, **actual}
    operator = find_operator(name if name in operators() else _OPERATOR)
    call = to_jsonable_python(operator.example.call())
    if content_type == "application/json":
        return _with_values(operator) if verb == ["compute", "json"] else call
    return {"call": call, **dict.fromkeys(operator.example.arrays(), _FILE), **actual}


def _schema_name(media: Json) -> str:
    return str(media["schema"].get("$ref", "")).rpartition("/")[2]


def with_examples(paths: Json) -> Json:
    # A copy, since operations share their parts.
    copied: Json = json.loads(json.dumps(paths))
    for path, item in copied.items():
        for operation in item.values():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path":
                    parameter["example"] = _MODEL if path.startswith("/v1/models") else _OPERATOR
            if "requestBody" in operation:
                for content_type, media in operation["requestBody"]["content"].items():
                    media["example"] = _body(path, content_type, _schema_name(media))
            elif "parameters" not in operation:
                for media in operation["responses"]["200"]["content"].values():
                    media["example"] = _ANSWERS[_schema_name(media)]
    return copied
