"""The documents that /docs shows. The whole one freezes Swagger UI, so each of these holds a few operations."""

import copy
from itertools import groupby

from opwright.files.payloads import ALL_INPUTS
from opwright.ops.registry import find_operator, operators
from opwright_service.openapi.bodies import FILE, FORM, JSON, SCHEMAS, Json, ref
from opwright_service.openapi.document import SUMMARY, document_of, route_paths, typed_paths

_VIEWER_HELP = (
    "The examples run as they are; those for models need the PUT first. To send a file of your own, take that "
    "tensor's `npy` out of the call. Generate clients from [the whole document](openapi.json)."
)


def viewer_document(name: str) -> Json:
    """The operations of one operator or, without a name, all that are no single operator's. Links lead to the rest."""
    if name:
        typed, description = [find_operator(name)], "Back to [the general operations](docs)."
        paths = typed_paths(typed[0])
    else:
        typed, description, paths = [], _operator_links(), copy.deepcopy(route_paths())
        # A graph is a model that can be typed, so the example runs without a file.
        upload = paths["/v1/models/{name}"]["put"]["requestBody"]
        upload["content"] = {JSON: {"schema": ref("GraphDocument")}, **upload["content"]}
    document = document_of(paths, typed, f"{SUMMARY}\n\n{_VIEWER_HELP}\n\n{description}", runs_reference=True)
    for operation in (operation for item in document["paths"].values() for operation in item.values()):
        if form := operation.get("requestBody", {}).get("content", {}).get(FORM):
            form["schema"] = _filled_in(form, document["components"]["schemas"])
    return document


def _filled_in(form: Json, schemas: Json) -> Json:
    """Swagger UI takes a form's examples from its fields alone, and shows no field that has no name."""
    name = form["schema"]["$ref"].removeprefix(SCHEMAS)
    schema: Json = copy.deepcopy(schemas[name])
    for field, example in form["example"].items():
        schema["properties"][field] = schema["properties"][field] | {"example": example}
    if name in ("ComputeForm", "ExplainForm"):
        schema["properties"][ALL_INPUTS] = FILE | {"description": "An npz that holds the inputs by name."}
    return schema


def _operator_links() -> str:
    by_family = groupby(sorted(operators().values(), key=lambda it: (it.family, it.name)), lambda it: it.family)
    lines = [
        f"- {family}: " + ", ".join(f"[{it.name}](docs?operator={it.name})" for it in members)
        for family, members in by_family
    ]
    return "<details><summary>Each operator's own operations</summary>\n\n" + "\n".join(lines) + "\n\n</details>"
