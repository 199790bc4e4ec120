"""The document: FastAPI's account of the routes, and for each operator a typed copy of the generic ones."""

import inspect
import json
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from opwright.core.status import Code
from opwright.ops.contract.operator import Operator
from opwright.ops.registry import operators
from opwright_service.openapi.bodies import BINARY, FILE, JSON, SCHEMAS, Json, ref
from opwright_service.openapi.examples import SECURITY, SECURITY_SCHEMES, with_examples
from opwright_service.openapi.schemas import all_schemas, title_of, used_schemas, without_default
from opwright_service.routes import DOCUMENTED_ROUTERS

SUMMARY = "Arm Compute Library's tensor operators, and whole models. Shapes and axes are in NumPy's order."
_ERRORS = {
    "400": ("Refused", Code.INVALID_ARGUMENT, "A rule is broken, or something is not supported."),
    "401": ("Unauthenticated", Code.UNAUTHENTICATED, "The service has keys, and the request has none of them."),
    "403": ("Forbidden", Code.PERMISSION_DENIED, "The key or the origin may not do this, or the model is read-only."),
    "404": ("NotFound", Code.NOT_FOUND, "There is no such operator or model."),
    "413": ("LimitExceeded", Code.LIMIT_EXCEEDED, "A limit is exceeded. The Status names its setting."),
    "422": ("Malformed", Code.INVALID_ARGUMENT, "A document or the query breaks its schema."),
    "503": ("Unavailable", Code.UNAVAILABLE, "The service cannot do this now. Retry-After says when to ask again."),
}
_ERRORS_OF_PROBES = {"get_health": (), "get_readiness": ("503",)}
_ALWAYS_POSSIBLE = ("401", "403", "503")
_HEADERS = {
    "Opwright-Kernel": "Which kernel ran; `reference` for plain NumPy.",
    "Opwright-Outputs": "The outputs' TensorInfos, as JSON. An npz also holds each as its member's comment.",
    "Opwright-Warnings": "A JSON list, if there are any.",
    "Server-Timing": "Milliseconds spent reading and computing.",
}
_TEXT: Json = {"type": "string"}
_GENERIC = "/v1/operators/{operator}/"


def _parameter(parameter: Json) -> Json:
    """In the form that generators handle best: one type, and no default that a client would send."""
    arms = [arm for arm in parameter["schema"].get("anyOf", ()) if arm.get("type") != "null"]
    schema = {key: value for key, value in parameter["schema"].items() if key not in ("anyOf", "title")}
    while arms:  # One number or a list of them is a list, in a query.
        chosen = next((arm for arm in arms if arm.get("type") == "array"), arms[0])
        arms = chosen.get("anyOf", [])
        schema |= {} if arms else chosen
    description = without_default(schema).pop("description", None)
    # A query holds an object as text, in the form that its description gives.
    tidied = parameter | {"schema": _TEXT if schema.get("type") == "object" else schema}
    return tidied | ({"description": description} if description else {})


def _operation(operation: Json) -> Json:
    takes_input = "parameters" in operation or "requestBody" in operation
    codes = _ERRORS_OF_PROBES.get(operation["operationId"], _ERRORS if takes_input else _ALWAYS_POSSIBLE)
    answer, errors = operation["responses"]["200"], {it: f"#/components/responses/{_ERRORS[it][0]}" for it in codes}
    responses = {"200": {"$ref": answer["$ref"]} if "$ref" in answer else answer}
    parameters = {"parameters": list(map(_parameter, operation["parameters"]))} if "parameters" in operation else {}
    return operation | parameters | {"responses": responses | {code: {"$ref": to} for code, to in errors.items()}}


@cache
def route_paths() -> Json:
    app = FastAPI(generate_unique_id_function=lambda route: route.name, separate_input_output_schemas=False)
    for router in DOCUMENTED_ROUTERS:
        app.include_router(router)
    paths = app.openapi()["paths"]
    return {path: {method: _operation(operation) for method, operation in item.items()} for path, item in paths.items()}


def typed_paths(operator: Operator[Any]) -> Json:
    name, title, paths = operator.name, title_of(operator.name), {}
    typed_schemas = {"Call": f"{title}Call", "ComputeForm": f"{title}Form", "ExplainForm": f"{title}ExplainForm"}
    for path, item in route_paths().items():
        if path.startswith(_GENERIC):
            text = json.dumps(item["post"])
            for generic, typed in typed_schemas.items():
                text = text.replace(f'"{SCHEMAS}{generic}"', f'"{SCHEMAS}{typed}"')
            operation = json.loads(text)
            operation |= {
                "operationId": operation["operationId"].replace("operator", name),
                "tags": [operator.family],
                "summary": operation["summary"].replace("an operator", name),
                "description": inspect.cleandoc(operator.description) if path.endswith("/compute") else "",
                "parameters": [it for it in operation["parameters"] if it["in"] != "path"],
            }
            paths[path.replace("{operator}", name)] = {"post": {key: it for key, it in operation.items() if it}}
    return paths


def document_of(paths: Json, typed: Iterable[Operator[Any]], description: str, runs_reference: bool) -> Json:
    files = {
        "description": "An npy file, an npz for several outputs, or bare bytes for an output stated as raw.",
        "headers": {name: {"description": text, "schema": _TEXT} for name, text in _HEADERS.items()},
        "content": {BINARY: {"schema": FILE}},
    }
    responses = {"Outputs": files}
    for name, code, text in _ERRORS.values():
        example = {"ok": False, "code": code.value, "description": text}
        responses[name] = {"description": text, "content": {JSON: {"schema": ref("Status"), "example": example}}}
    schemas = used_schemas(all_schemas(list(typed)), [paths, responses])
    return {
        "openapi": "3.1.0",
        "info": {"title": "Opwright", "version": version("opwright"), "description": description},
        "security": SECURITY,
        "paths": with_examples(paths, runs_reference),
        "components": {"responses": responses, "securitySchemes": SECURITY_SCHEMES, "schemas": schemas},
    }


def openapi_document() -> Json:
    typed = {path: item for operator in operators().values() for path, item in typed_paths(operator).items()}
    return document_of(route_paths() | typed, operators().values(), SUMMARY, runs_reference=False)
