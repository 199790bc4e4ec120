import json
import re

import pytest

from opwright.ops.registry import operators
from opwright_service.openapi.document import openapi_document
from tests.service.helpers import api_routes


@pytest.fixture(scope="module")
def document():
    return openapi_document()


def test_the_document_and_the_routes_agree(document):
    described = {(method.upper(), path) for path, item in document["paths"].items() for method in item}
    generic = {(method, re.sub(r"operators/[^/]+", "operators/{name}", path)) for method, path in described}
    assert generic == {tuple(it.split()) for it in api_routes() if not re.search(" /(v2|metrics)", it)}
    for name in operators():
        assert {
            ("POST", f"/v1/operators/{name}/{verb}") for verb in ("validate", "compute", "compute/json")
        } <= described
    assert [name for name in document["components"]["schemas"] if not name.isalnum()] == [], "two types share a name"


def test_every_reference_leads_somewhere(document):
    for kind, name in set(re.findall(r'"#/components/(\w+)/([^"]+)"', json.dumps(document))):
        assert name in document["components"][kind]


def test_every_operation_has_a_name_an_example_and_its_errors(document):
    operations = [(path, operation) for path, item in document["paths"].items() for operation in item.values()]
    assert len({operation["operationId"] for _, operation in operations}) == len(operations)
    for path, operation in operations:
        assert re.fullmatch(r"[a-z]+(_[a-z\d]+)+", operation["operationId"])
        assert '"example":' in json.dumps(operation), path
        assert not path.startswith("/v1") or {"401", "403", "503"} <= operation["responses"].keys()


def test_the_examples_in_json_are_valid(document, http):
    for path, item in document["paths"].items():
        media = item.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json")
        if media and not path.startswith("/v1/models") and not path.endswith("/cases"):
            example = media["example"] | ({"backend": "reference"} if path.endswith("/json") else {})
            answer = http.post(path.replace("{operator}", "pool2d"), json=example)
            assert answer.status_code == 200 and answer.json().get("ok", True), (path, answer.text)


def test_the_viewers_example_of_explain_matches(http):
    for name in list(operators())[::7]:
        path, document = (
            f"/v1/operators/{name}/explain",
            http.get("/docs/openapi.json", params={"operator": name}).json(),
        )
        call = document["paths"][path]["post"]["requestBody"]["content"]["multipart/form-data"]["example"]["call"]
        assert http.post(path, files={"call": json.dumps(call)}).json().get("verdict") == "match", name
