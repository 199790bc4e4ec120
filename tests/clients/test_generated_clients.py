"""Clients generated from the whole, unedited document, against a live service that wants a key."""

import importlib
import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from opwright_service.openapi.document import openapi_document
from support.prerequisites import ROOT, lacking, oracle, program
from tests.service.helpers import serving

KEY = "a-key-for-generated-clients"
POOLED = np.load(ROOT / "examples" / "image.npy").reshape(1, 3, 32, 2, 32, 2).max(axis=(3, 5))
SCORES = POOLED.mean(axis=(2, 3), dtype=np.float64)
TYPESCRIPT = ROOT / "tests" / "clients" / "typescript"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("clients"), OPWRIGHT_API_KEYS=KEY) as address:
        yield address


@pytest.fixture(scope="module")
def document():
    return openapi_document()


@pytest.fixture
def run(document, tmp_path):
    """Runs a command in a folder with the document and the examples."""
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def output_of(*command):
        environment = {**os.environ, "OPWRIGHT_API_KEY": KEY}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return output_of


def operations(document):
    return sum(map(len, document["paths"].values()))


def test_python(document, url, run, tmp_path, monkeypatch):
    oracle("openapi_python_client")
    (tmp_path / "config.json").write_text('{"post_hooks": []}')  # They only reformat.
    arguments = "generate --path openapi.json --config config.json --meta none --fail-on-warning"
    run(sys.executable, "-m", "openapi_python_client", *arguments.split())
    assert len(list(tmp_path.glob("opwright_client/api/*/[a-z]*.py"))) == operations(document)
    monkeypatch.syspath_prepend(tmp_path)

    def generated(module):
        return importlib.import_module(f"opwright_client.{module}")

    def file(name):
        return generated("types").File(io.BytesIO((ROOT / "examples" / name).read_bytes()))

    models, client = generated("models"), generated("client").AuthenticatedClient(url, KEY)
    params = models.Pool2DParams(kind=models.PoolKind.MAX, window=2, strides=[2, 2])
    inputs = models.Pool2DInputs(input_=models.TensorSpec(shape=[1, 3, 64, 64], dtype=models.DType.FLOAT32))
    call = models.Pool2DCall(backend=models.Backend.REFERENCE, params=params, inputs=inputs)
    validate = generated("api.pooling.validate_pool2d").sync
    assert validate(client=client, body=call).outputs["output"].shape == [1, 3, 32, 32]
    assert validate(client=generated("client").Client(url), body=call).code == models.Code.UNAUTHENTICATED
    assert models.Pool2DCall.from_dict(call.to_dict()) == call

    compute = generated("api.pooling.compute_pool2d").sync
    answer = compute(client=client, body=models.Pool2DForm(call=call, input_=file("image.npy")))
    np.testing.assert_array_equal(np.load(answer.payload), POOLED)
    answer = compute(client=client, body=file("image.npy"), call=json.dumps(call.to_dict()))
    np.testing.assert_array_equal(np.load(answer.payload), POOLED)
    refused = compute(client=client, body=models.Pool2DForm(call=call, input_=file("pool.json")))
    assert (refused.code, refused.violations[0].rule) == (models.Code.INVALID_ARGUMENT, "npy_format")

    put = generated("api.models.put_model").sync
    entry = put("python", client=client, body=file("graph.json"), backend=models.Backend.REFERENCE, std=[1, 2, 3])
    assert entry.inputs["image"].shape == [1, 3, 64, 64]
    answer = generated("api.models.compute_model").sync("python", client=client, body=file("image.npy"))
    np.testing.assert_allclose(np.load(answer.payload), SCORES, rtol=1e-6)


def test_typescript(document, url, run, tmp_path):
    node, tools = program("node"), TYPESCRIPT / "node_modules" / ".bin"
    if not tools.exists():
        lacking("the TypeScript generator (npm ci --prefix tests/clients/typescript)")
    (tmp_path / "node_modules").symlink_to(tools.parent)
    for name in ("journey.ts", "compile.js"):
        shutil.copy(TYPESCRIPT / name, tmp_path)
    run(tools / "openapi-ts", "--input", "./openapi.json", "--output", "client")
    functions = re.findall(r"^export const \w+ =", (tmp_path / "client" / "sdk.gen.ts").read_text(), re.MULTILINE)
    assert len(functions) == operations(document)
    run(node, "compile.js")
    read = json.loads(run(node, "journey.js", url))
    assert read == {"shape": [1, 3, 32, 32], "code": "INVALID_ARGUMENT", "rule": "npy_format"}
    np.testing.assert_array_equal(np.load(tmp_path / "pooled.npy"), POOLED)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), SCORES, rtol=1e-6)
