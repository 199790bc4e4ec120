"""A client that was generated from the released document, against today's service."""

import importlib
import io
import json
import subprocess
import sys
import zipfile

import httpx
import jsonschema_rs
import numpy as np
import pytest

from opwright_service import Client
from opwright_service.openapi.schemas import used_schemas
from support.prerequisites import oracle
from tests.service.helpers import IMAGE, POOL, POOLED, graph, model_zip, npy, serving

ONES = np.ones((1, 4, 4, 3), np.float32)


@pytest.fixture(scope="module")
def ask(released_document, tmp_path_factory):
    """Calls an operation, and holds its answer to the released schema too, since some generators are stricter."""
    oracle("openapi_python_client")
    folder, components = tmp_path_factory.mktemp("released_client"), released_document["components"]
    # The operators' paths are all of one form, so one operator stands for the others.
    paths = {
        path: item
        for path, item in released_document["paths"].items()
        if not path.startswith("/v1/operators/") or path.split("/")[3] in ("{operator}", "pool2d")
    }
    kept = components | {"schemas": used_schemas(components["schemas"], paths)}
    (folder / "openapi.json").write_text(json.dumps(released_document | {"paths": paths, "components": kept}))
    (folder / "config.json").write_text('{"post_hooks": [], "package_name_override": "released_client"}')
    arguments = "-m openapi_python_client generate --path openapi.json --config config.json --meta none"
    subprocess.run([sys.executable, *arguments.split()], cwd=folder, check=True)
    operations = {it["operationId"]: it for item in paths.values() for it in item.values()}

    def ask(name, *path, **arguments):
        module = importlib.import_module(f"released_client.api.{operations[name]['tags'][0]}.{name}")
        answer = module.sync_detailed(*path, client=client, **arguments)
        assert answer.status_code == httpx.codes.OK, answer.content
        if media := operations[name]["responses"]["200"].get("content", {}).get("application/json"):
            jsonschema_rs.validate(media["schema"] | {"components": kept}, json.loads(answer.content))
        return answer.parsed

    with serving(folder) as url, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        client = importlib.import_module("released_client").Client(url, httpx_args={"trust_env": False})
        ask.url = url
        ask.models = importlib.import_module("released_client.models")
        ask.file = lambda content: importlib.import_module("released_client.types").File(io.BytesIO(content))
        yield ask


def test_it_reads_what_the_service_says_of_itself(ask):
    assert ask("get_health").ok and ask("get_readiness").ok and ask("list_backends").backends
    assert ask("get_operator", "cast") in ask("list_operators").operators


def test_it_validates_computes_and_explains(ask):
    models, stated = ask.models, {"shape": [1, 2, 4, 6], "dtype": "float32"}
    call = models.Pool2DCall.from_dict(POOL | {"inputs": {"input": stated}})
    assert ask("validate_pool2d", body=call).outputs["output"].shape == [1, 2, 2, 3]
    answer = ask("compute_pool2d", body=models.Pool2DForm(call=call, input_=ask.file(npy(IMAGE))))
    np.testing.assert_array_equal(np.load(answer.payload), POOLED)
    in_json = models.Pool2DCall.from_dict(POOL | {"inputs": {"input": {"data": IMAGE.tolist()}}})
    assert ask("compute_pool2d_json", body=in_json).outputs["output"].data == POOLED.tolist()
    for actual, verdict in ((POOLED, "match"), (POOLED - 3.5, "explained")):
        form = models.Pool2DExplainForm(call=call, input_=ask.file(npy(IMAGE)), actual=ask.file(npy(actual)))
        assert ask("explain_pool2d", body=form).verdict == verdict
    assert "0001/case.json" in zipfile.ZipFile(ask("draw_pool2d_cases", body=call, count=2).payload).namelist()
    assert ask("describe_tensor", body=models.TensorInfo.from_dict(stated)).total_size == IMAGE.nbytes
    assert ask("inspect_tensor", body=ask.file(npy(IMAGE))).statistics.max_ == 47


def test_it_stores_runs_and_explains_a_model(ask):
    models = ask.models
    assert ask("validate_graph", body=models.GraphDocument.from_dict(graph())).ok
    entry = ask("put_model", "net", body=ask.file(model_zip()), labels=["a", "b", "c"], std=[1, 2, 3])
    assert entry == ask("get_model", "net") and entry.inputs["picture"].shape == [1, 4, 4, 3]
    assert [it.name for it in ask("list_models").models] == ["net"]
    assert np.load(ask("compute_model", "net", body=ask.file(npy(ONES))).payload).tolist() == [[1, 2, 3]]
    call = models.Call.from_dict({"inputs": {"picture": {"data": ONES.tolist()}}})
    assert ask("compute_model_json", "net", body=call, top=1, profile=True).top[0].label == "c"
    form = models.ExplainForm(call=call, actual=ask.file(npy(np.float32([[1, 2, 4]]))))
    assert ask("explain_model", "net", body=form, budget=0.1).verdict != "match"
    assert ask("delete_model", "net").ok


def test_it_lists_a_model_whose_type_it_does_not_know(ask):
    nodes = [{"name": "y", "operator": "copy", "inputs": {"input": "x"}}]
    document = {"inputs": {"x": {"shape": [3], "dtype": "float8_e4m3fn"}}, "nodes": nodes, "outputs": ["y"]}
    with Client(ask.url, trust_env=False) as todays:
        stored = todays.put_model("narrow", json.dumps(document).encode(), backend="reference")
        [listed] = ask("list_models").models
        assert (listed.inputs["x"].dtype, listed["narrow_types"]["x"]) == ("uint8", "float8_e4m3fn")
        assert todays.models() == [stored.model_copy(update={"nodes": []})]
        todays.delete_model("narrow")
