"""All that the released OpenAPI document names is still in today's."""

import pytest

from opwright_service.openapi.document import openapi_document


@pytest.fixture(scope="module")
def document():
    return openapi_document()


def operations(document):
    return {(method, path): it for path, item in document["paths"].items() for method, it in item.items()}


def form_of(schema):
    """What a generator makes a type of."""
    if isinstance(schema, dict):
        return {key: form_of(it) for key, it in schema.items() if key in ("$ref", "type", "items", "anyOf", "format")}
    return list(map(form_of, schema)) if isinstance(schema, list) else schema


def media(holder):
    return {kind: form_of(it["schema"]) for kind, it in holder.get("content", {}).items()}


def test_operations_keep_their_ids_tags_parameters_and_bodies(released_document, document):
    todays = operations(document)
    for key, old in operations(released_document).items():
        new = todays[key]
        assert (new["operationId"], new["tags"]) == (old["operationId"], old["tags"])
        parameters = {it["name"]: it for it in new.get("parameters", ())}
        for parameter in old.get("parameters", ()):
            assert form_of(parameters.pop(parameter["name"])["schema"]) == form_of(parameter["schema"]), key
        assert not any(it.get("required") for it in parameters.values()), key
        assert media(new.get("requestBody", {})) == media(old.get("requestBody", {})), key
        for code, answer in old["responses"].items():
            assert (media(new["responses"][code]), new["responses"][code].get("$ref")) == (
                media(answer),
                answer.get("$ref"),
            )


def test_schemas_keep_their_names_fields_and_values(released_document, document):
    for name, old in released_document["components"]["schemas"].items():
        new = document["components"]["schemas"][name]
        assert set(new.get("properties", ())) >= set(old.get("properties", ())), name
        assert set(new.get("enum", ())) >= set(old.get("enum", ())), name
        if name.endswith(("Call", "Params", "Form", "Options")):
            assert set(new.get("required", ())) <= set(old.get("required", ())), name
