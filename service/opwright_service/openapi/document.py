"""The paths. Each operator has typed ones of its own, which the generic routes serve."""

import inspect
from importlib.metadata import version
from typing import Any

from pydantic_core import to_jsonable_python

from opwright.core.status import Code
from opwright.ops.contract.operator import Operator
from opwright.ops.registry import find_operator, operators
from opwright_service.models.store import NAME_PATTERN
from opwright_service.openapi.examples import SECURITY, SECURITY_SCHEMES, with_examples
from opwright_service.openapi.schemas import FILE, Json, all_schemas, ref, title_of, used_schemas

# Generators skip application/x-npy, so files go under the general type.
_JSON, _BINARY, _FORM = "application/json", "application/octet-stream", "multipart/form-data"
_ERRORS = {
    "400": ("Refused", Code.INVALID_ARGUMENT, "A rule is broken, or something is not supported."),
    "401": ("Unauthenticated", Code.UNAUTHENTICATED, "The service has keys, and the request has none of them."),
    "403": ("Forbidden", Code.PERMISSION_DENIED, "The key or the origin may not do this, or the model is read-only."),
    "404": ("NotFound", Code.NOT_FOUND, "There is no such operator or model."),
    "413": ("LimitExceeded", Code.LIMIT_EXCEEDED, "A limit is exceeded. The Status names its setting."),
    "422": ("Malformed", Code.INVALID_ARGUMENT, "A document or the query breaks its schema."),
    "503": ("Unavailable", Code.UNAVAILABLE, "The service cannot do this now. Retry-After says when to ask again."),
}
_WITHOUT_KEY = ("get_health", "get_readiness")
_ALWAYS_POSSIBLE = ("401", "403", "503")
_HEADERS = {
    "Opwright-Kernel": "Which kernel ran; `reference` for plain NumPy.",
    "Opwright-Outputs": "The outputs' TensorInfos, as JSON. An npz also holds each as its member's comment.",
    "Opwright-Warnings": "A JSON list, if there are any.",
    "Server-Timing": "Milliseconds spent reading and computing.",
}
_TEXT: Json = {"type": "string"}


def _json(schema: str, example: Any = None) -> Json:
    return {_JSON: {"schema": ref(schema)} | ({"example": example} if example else {})}


def _upload(form: str, document: str) -> Json:
    multipart = {"schema": ref(form), "encoding": {document: {"contentType": _JSON}}}
    return {_FORM: multipart, _BINARY: {"schema": FILE}}


def _answer(schema: str, description: str) -> Json:
    return {"description": description, "content": _json(schema)}


def _query(name: str, schema: Json, description: str) -> Json:
    return {"name": name, "in": "query", "description": description, "schema": schema}


def _operation(
    name: str,
    tag: str,
    summary: str,
    answer: Json,
    body: Json | None = None,
    parameters: list[Json] | None = None,
    errors: tuple[str, ...] = ("400", "404", "413", "422"),
    description: str = "",
) -> Json:
    codes = sorted({*errors, *(() if name in _WITHOUT_KEY else _ALWAYS_POSSIBLE)})
    responses = {code: {"$ref": f"#/components/responses/{_ERRORS[code][0]}"} for code in codes}
    operation = {
        "operationId": name,
        "tags": [tag],
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "requestBody": body and {"required": True, "content": body},
        "responses": {"200": answer, **responses},
    }
    return {key: value for key, value in operation.items() if value}


_VERDICT = _answer("Status", "The verdict, whether or not the call is valid.")
_COMPUTED = _answer("Computed", "The outputs, in the form in which the inputs came.")
_FILES = {"$ref": "#/components/responses/Outputs"}
_CALL_QUERY = _query("call", _TEXT, "The Call as JSON, when the body is one npy or npz file.")
_BUDGET = _query("budget", {"type": "number", "minimum": 0, "maximum": 60}, "Seconds for the search. Default: 5.")


def _explaining(name: str, tag: str, summary: str, form: str, named: list[Json]) -> Json:
    answer = _answer("Diagnosis", "The diagnosis, whatever its verdict.")
    return _operation(f"explain_{name}", tag, summary, answer, {_FORM: _upload(form, "call")[_FORM]}, [*named, _BUDGET])


_CASES = {"description": "A zip with a folder for each case.", "content": {_BINARY: {"schema": FILE}}}
_CASES_QUERY = [
    _query("count", {"type": "integer", "minimum": 1}, "How many. Default: 100."),
    _query("seed", {"type": "integer"}, "The same seed gives the same cases."),
    _query("limits", _TEXT, "Bounds on what is drawn, as JSON."),
    _query("format", {"type": "array", "items": _TEXT}, "Beside npy: raw, hex or c."),
]


def _operator_paths(operator: Operator[Any] | None) -> Json:
    """Without an operator: the untyped paths, which take any by name."""
    if operator is None:
        name, tag, path, call, form, example, about = (
            "operator",
            "operators",
            "{operator}",
            "Call",
            "ComputeForm",
            {},
            "",
        )
        named = [{"name": "operator", "in": "path", "required": True, "schema": _TEXT}]
    else:
        name = path = operator.name
        tag, call, form, named = find_operator(name).family, f"{title_of(name)}Call", f"{title_of(name)}Form", []
        example, about = to_jsonable_python(operator.example.call()), inspect.cleandoc(operator.description)
    validate = f"Judge a call of {name} from metadata alone"
    operations = {
        "validate": _operation(f"validate_{name}", tag, validate, _VERDICT, _json(call, example), named),
        "compute": _operation(
            f"compute_{name}",
            tag,
            f"Run {name} on npy files",
            _FILES,
            _upload(form, "call"),
            [*named, _CALL_QUERY],
            description=about,
        ),
        "explain": _explaining(
            name, tag, f"Say why an output of {name} differs", f"{title_of(name) if operator else ''}ExplainForm", named
        ),
        "cases": _operation(
            f"draw_{name}_cases", tag, f"Draw test cases for {name}", _CASES, _json(call), [*named, *_CASES_QUERY]
        ),
        "compute/json": _operation(
            f"compute_{name}_json", tag, f"Run {name} on values in the call", _COMPUTED, _json(call), named
        ),
    }
    return {f"/v1/operators/{path}/{verb}": {"post": operation} for verb, operation in operations.items()}


def _general_paths() -> Json:
    operator = [{"name": "operator", "in": "path", "required": True, "schema": _TEXT}]
    axis = _query("axis", {"type": "integer"}, "The outermost axis that has_holes looks at.")
    info = _query("info", _TEXT, "What the file should be, as JSON, when the body is the file.")
    padded = {"shape": [2, 3, 4], "dtype": "float32", "padding": {"top": 1, "right": 2, "bottom": 1, "left": 1}}
    alive, ready = _answer("Status", "It runs."), _answer("Status", "Every model is loaded and warm.")
    backends = _answer("BackendList", "Each back end, and the OpenCL devices.")
    listing, entry = _answer("OperatorList", "Every operator."), _answer("OperatorEntry", "The operator.")
    described, inspected = _answer("Description", "Strides, sizes and axes."), _answer("Inspection", "The findings.")
    return {
        "/healthz": {"get": _operation("get_health", "health", "Ask whether the process runs", alive, errors=())},
        "/readyz": {"get": _operation("get_readiness", "health", "Ask whether it is ready", ready, errors=("503",))},
        "/v1/backends": {"get": _operation("list_backends", "health", "List the back ends", backends, errors=())},
        "/v1/operators": {"get": _operation("list_operators", "operators", "List the operators", listing, errors=())},
        "/v1/operators/{operator}": {
            "get": _operation("get_operator", "operators", "Describe an operator", entry, None, operator, ("404",))
        },
        "/v1/tensors/describe": {
            "post": _operation(
                "describe_tensor", "tensors", "Describe a buffer", described, _json("TensorInfo", padded), [axis]
            )
        },
        "/v1/tensors/inspect": {
            "post": _operation(
                "inspect_tensor", "tensors", "Say what a file holds", inspected, _upload("InspectForm", "info"), [info]
            )
        },
    }


def _option_queries(schemas: Json) -> list[Json]:
    queries = []
    for name, field in schemas["ModelOptions"]["properties"].items():
        schema = next((arm for arm in field.get("anyOf", ()) if arm.get("type") == "array"), field)
        # A query holds an object as text, in the form that its description gives.
        schema = _TEXT if schema.get("type") == "object" else schema
        bare = {key: value for key, value in schema.items() if key != "description"}
        queries.append(_query(name, bare, field.get("description", "")))
    return queries


def _model_paths(schemas: Json) -> Json:
    name = {"name": "name", "in": "path", "required": True, "schema": _TEXT | {"pattern": f"^{NAME_PATTERN}$"}}
    outputs = _query("outputs", {"type": "array", "items": _TEXT}, "Tensors to return: names, `#index` or `*`.")
    top = _query("top", {"type": "integer", "minimum": 1}, "Answer with this many labelled scores.")
    profile = _query("profile", {"type": "boolean"}, "Add each node's kernel and time.")
    entry, writing = _answer("ModelEntry", "The model."), ("400", "403", "404", "413", "422", "503")
    graph = _answer("GraphStatus", "The verdict, with every node's outputs.")
    upload, options = _upload("ModelForm", "options"), [name, *_option_queries(schemas)]
    return {
        "/v1/graphs/validate": {
            "post": _operation("validate_graph", "models", "Judge a graph document", graph, _json("GraphDocument"))
        },
        "/v1/models": {
            "get": _operation("list_models", "models", "List the models", _answer("ModelList", "All."), errors=())
        },
        "/v1/models/{name}": {
            "get": _operation("get_model", "models", "Describe a model", entry, None, [name]),
            "put": _operation("put_model", "models", "Check and store a model", entry, upload, options, writing),
            "delete": _operation(
                "delete_model", "models", "Delete a model", _answer("Status", "It is gone."), None, [name], writing
            ),
        },
        "/v1/models/{name}/compute": {
            "post": _operation(
                "compute_model",
                "models",
                "Run a model on npy files or a picture",
                _FILES,
                _upload("ComputeForm", "call"),
                [name, _CALL_QUERY, outputs, top, profile],
                description="With `top` or `profile`, the bytes of the answer are a `Computed` document in JSON.",
            )
        },
        "/v1/models/{name}/explain": {
            "post": _explaining("model", "models", "Name the first wrong layer, and why", "ExplainForm", [name])
        },
        "/v1/models/{name}/compute/json": {
            "post": _operation(
                "compute_model_json",
                "models",
                "Run a model on values in the call",
                _COMPUTED,
                _json("Call"),
                [name, outputs, top, profile],
            )
        },
    }


def openapi_document() -> Json:
    schemas = all_schemas()
    paths = _general_paths() | _model_paths(schemas) | _operator_paths(None)
    for operator in operators().values():
        paths |= _operator_paths(operator)
    files = {
        "description": "An npy file, an npz for several outputs, or bare bytes for an output stated as raw.",
        "headers": {name: {"description": text, "schema": _TEXT} for name, text in _HEADERS.items()},
        "content": {_BINARY: {"schema": FILE}},
    }
    errors = {
        name: {"description": text, "content": _json("Status", {"ok": False, "code": code.value, "description": text})}
        for name, code, text in _ERRORS.values()
    }
    summary = "Arm Compute Library's tensor operators, and small models. Shapes and axes are in NumPy's order."
    return {
        "openapi": "3.1.0",
        "info": {"title": "Opwright", "version": version("opwright"), "description": summary},
        "security": SECURITY,
        "paths": with_examples(paths),
        "components": {
            "responses": errors | {"Outputs": files},
            "securitySchemes": SECURITY_SCHEMES,
            "schemas": used_schemas(schemas, paths),
        },
    }
