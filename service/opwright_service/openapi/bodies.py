"""What the routes pass as `openapi_extra`. They stream their bodies, so FastAPI cannot tell what these hold."""

from typing import Any

Json = dict[str, Any]

SCHEMAS = "#/components/schemas/"
# Generators skip application/x-npy, so files go under the general type.
JSON, BINARY, FORM = "application/json", "application/octet-stream", "multipart/form-data"
FILE: Json = {"type": "string", "format": "binary"}
FILES_ANSWER: Json = {"responses": {"200": {"$ref": "#/components/responses/Outputs"}}}
ZIP_ANSWER: Json = {
    "responses": {"200": {"description": "A zip with a folder for each case.", "content": {BINARY: {"schema": FILE}}}}
}


def ref(name: str) -> Json:
    return {"$ref": SCHEMAS + name}


def _body(content: Json) -> Json:
    return {"requestBody": {"required": True, "content": content}}


def _form(schema: str, document: str) -> Json:
    return {FORM: {"schema": ref(schema), "encoding": {document: {"contentType": JSON}}}}


def json_body(schema: str) -> Json:
    return _body({JSON: {"schema": ref(schema)}})


def form_body(schema: str, document: str) -> Json:
    """`document` is the part that holds JSON."""
    return _body(_form(schema, document))


def upload_body(schema: str, document: str) -> Json:
    """A form, or one file as the whole body."""
    return _body(_form(schema, document) | {BINARY: {"schema": FILE}})
