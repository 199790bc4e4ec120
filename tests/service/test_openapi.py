import importlib
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from opwright.ops.registry import operators
from opwright_service.openapi.document import openapi_document
from opwright_service.openapi.schemas import used_schemas
from opwright_service.web.app import ROUTES
from tests.service.helpers import IMAGE, POOLED, SCALES, model_zip, npy
from tests.support import oracle


@pytest.fixture(scope="module")
def document():
    return openapi_document()


def test_the_document_and_the_routes_agree(document):
    described = {(method.upper(), path) for path, item in document["paths"].items() for method in item}
    generic = {(method, re.sub(r"operators/[^/]+", "operators/{name}", path)) for method, path in described}
    assert generic == {(route.method, route.path) for route in ROUTES}
    for name in operators():
        assert {
            ("POST", f"/v1/operators/{name}/{verb}") for verb in ("validate", "compute", "compute/json")
        } <= described
    assert [name for name in document["components"]["schemas"] if not name.isalnum()] == [], "two types share a name"


def test_the_generator_skips_nothing(document, tmp_path):
    generator = oracle("openapi_python_client")
    options = generator.config.ConfigFile(), generator.MetaType.NONE, tmp_path, "utf-8", True, None
    parsed = generator.GeneratorData.from_dict(document, config=generator.Config.from_sources(*options))
    collections = parsed.endpoint_collections_by_tag.values()
    assert [*parsed.errors, *(error for collection in collections for error in collection.parse_errors)] == []
    assert sum(len(collection.endpoints) for collection in collections) == sum(map(len, document["paths"].values()))


@pytest.fixture(scope="module")
def generated(document, tmp_path_factory):
    """A client for all but most of the operators, since rendering each takes a while."""
    oracle("openapi_python_client")
    folder = tmp_path_factory.mktemp("generated")
    paths = {path: item for path, item in document["paths"].items() if not re.search(r"operators/(?!pool2d)\w", path)}
    responses = document["components"]["responses"]
    components = {
        "responses": responses,
        "schemas": used_schemas(document["components"]["schemas"], [paths, responses]),
    }
    (folder / "openapi.json").write_text(json.dumps({**document, "paths": paths, "components": components}))
    (folder / "config.json").write_text('{"post_hooks": []}')
    arguments = "generate --path openapi.json --config config.json --meta none --fail-on-warning"
    subprocess.run([sys.executable, "-m", "openapi_python_client", *arguments.split()], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda module: importlib.import_module(f"opwright_client.{module}")


def test_a_generated_client_validates_and_computes(generated, url):
    models, client = generated("models"), generated("client").Client(url)

    def file(content):
        return generated("types").File(io.BytesIO(content))

    params = models.Pool2DParams(kind=models.PoolKind.MAX, window=2, strides=[2, 2])
    inputs = models.Pool2DInputs(input_=models.TensorSpec(shape=[1, 2, 4, 6], dtype=models.DType.FLOAT32))
    call = models.Pool2DCall(params=params, inputs=inputs)
    status = generated("api.pooling.validate_pool2d").sync(client=client, body=call)
    assert (status.ok, status.outputs["output"].shape) == (True, [1, 2, 2, 3])
    assert models.Pool2DCall.from_dict(call.to_dict()) == call

    compute = generated("api.pooling.compute_pool2d")
    answer = compute.sync(client=client, body=models.Pool2DForm(call=call, input_=file(npy(IMAGE))))
    np.testing.assert_array_equal(np.load(answer.payload), POOLED)
    answer = compute.sync(client=client, body=file(npy(IMAGE)), call=json.dumps(call.to_dict()))
    np.testing.assert_array_equal(np.load(answer.payload), POOLED)
    refused = compute.sync(client=client, body=models.Pool2DForm(call=call, input_=file(b"?")))
    assert (refused.code, refused.violations[0].rule) == (models.Code.INVALID_ARGUMENT, "npy_format")

    entry = generated("api.models.put_model").sync("generated", client=client, body=file(model_zip()), std=[1, 2, 3])
    assert entry.inputs["picture"].shape == [1, 4, 4, 3]
    body = file(npy(np.ones((1, 4, 4, 3), np.float32)))
    answer = generated("api.models.compute_model").sync("generated", client=client, body=body)
    np.testing.assert_array_equal(np.load(answer.payload), [SCALES])
