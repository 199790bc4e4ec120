import json
import os
import threading

import numpy as np
import onnx
import pytest
from starlette.testclient import TestClient

import opwright
from opwright import OpwrightError
from opwright_service.app import create_app
from opwright_service.models.cache import ModelCache
from opwright_service.settings import ServiceSettings
from support.prerequisites import outside_data
from tests.service.helpers import SCALES, assert_error, graph, loaded, model_zip, npy, png, zipped
from tests.support import assert_refused

ONES = np.ones((2, 4, 4, 3), np.float32)
LABELS = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def colours(client):
    return client.put_model("colours", model_zip(), labels=LABELS, mean=0, std=10)


def service(folder, **settings):
    return TestClient(create_app(ServiceSettings(data_dir=folder, **settings)))


def scores(http, name="net"):
    return loaded(http.post(f"/v1/models/{name}/compute", content=npy(ONES[:1])))[0].tolist()


def test_a_graph_is_judged_without_its_weights(client, http):
    status = client.validate_graph(graph())
    assert [(node.name, node.outputs[node.name].shape) for node in status.nodes] == [
        ("scaled", (1, 4, 4, 3)),
        ("scores", (1, 3)),
    ]
    broken = graph()
    broken["constants"]["scales"]["shape"] = [5]
    verdict = http.post("/v1/graphs/validate", json=broken)
    assert verdict.status_code == 200 and "scaled" in verdict.json()["description"] and not verdict.json()["ok"]
    assert_error(http.post("/v1/graphs/validate", json={**graph(), "node": []}), 422, "unknown_field", says="'nodes'")


def test_a_model_describes_itself(client, colours):
    assert (colours.name, colours.labels, colours.inputs["picture"].shape) == ("colours", 3, (1, 4, 4, 3))
    assert client.get_model("colours") == colours
    assert "colours" in [entry.name for entry in client.models()]


def test_inner_tensors_and_profiles(client, http, colours):
    np.testing.assert_array_equal(client.run("colours", {"picture": ONES})["scores"], [SCALES] * 2)
    assert list(client.run("colours", ONES, "*")) == ["scaled", "scores"]
    np.testing.assert_array_equal(client.run("colours", ONES, "#0")["#0"], ONES * SCALES)
    assert loaded(http.post("/v1/models/colours/compute?outputs=scores,scaled", content=npy(ONES))).files == [
        "scores",
        "scaled",
    ]
    assert [(row.name, bool(row.kernel)) for row in client.profile("colours", ONES)] == [
        ("scaled", True),
        ("scores", True),
    ]
    assert_error(http.post("/v1/models/colours/compute?outputs=scale", content=npy(ONES)), 400, "unknown_output")


def test_a_picture_gets_labelled_scores(client, http, colours):
    for body in ({"content": png((10, 200, 30))}, {"files": {"picture": png((10, 200, 30))}}):
        top = http.post("/v1/models/colours/compute?top=2", **body).json()["top"]
        assert [(it["index"], it["label"], round(it["score"], 3)) for it in top] == [(1, "green", 40), (2, "blue", 9)]
    assert [item[0].label for item in client.top("colours", ONES)] == ["blue"] * 2


def test_two_stored_models_are_compared(client, http, colours):
    client.put_model("spoiled", model_zip(SCALES * np.float32([1, 1, 1.5])))
    table = client.compare("colours", "spoiled", {"picture": ONES})
    assert not table and min(table.layers, key=lambda layer: layer.own_sqnr_db).name == "scaled"
    assert table == opwright.compare(model_zip(), model_zip(SCALES * np.float32([1, 1, 1.5])), ONES)
    assert client.compare("colours", "colours", png((1, 2, 3))).verdict == "match"
    assert_error(
        http.post("/v1/models/colours/compare/litert", content=npy(ONES)), 404, "unknown_model", code="NOT_FOUND"
    )
    assert_error(http.post("/v1/models/colours/compare/spoiled"), 400, "missing_input")


def test_a_call_describes_a_models_buffers(http, colours):
    path, x = "/v1/models/colours/compute", np.arange(48, dtype=np.float32).reshape(1, 4, 4, 3)
    expected = (x * SCALES).mean((1, 2))
    planar = {
        "inputs": {"picture": {"encoding": "raw", "file_layout": "NCHW"}},
        "outputs": {"scores": {"encoding": "raw"}},
    }
    response = http.post(path, params={"call": json.dumps(planar)}, content=x.transpose(0, 3, 1, 2).tobytes())
    assert response.content == expected.tobytes()
    answer = http.post(f"{path}/json", json={"inputs": {"picture": {"data": x.tolist()}}}).json()
    assert answer["outputs"]["scores"]["data"] == expected.tolist()
    wrong = json.dumps({"inputs": {"picture": {"layout": "NCHW"}}})
    assert_error(http.post(path, params={"call": wrong}, content=npy(x)), 400, "layout_matches", says="file_layout")
    assert http.post(path, content=npy(x.astype(np.float64))).status_code == 400
    assert_error(http.post("/v1/models/colors/compute"), 404, "unknown_model", code="NOT_FOUND", says="'colours'")


def test_options_in_the_query_are_values_and_never_paths(http, tmp_path):
    entry = http.put("/v1/models/query?mean=1,2,3&std=2&labels=a,b,c&keep_aspect=true", content=model_zip()).json()
    assert (entry["options"]["mean"], entry["options"]["keep_aspect"], entry["labels"]) == ([1, 2, 3], True, 3)
    (labels := tmp_path / "labels.txt").write_text("a\nb\nc\n")
    assert_error(http.put("/v1/models/query", params={"labels": str(labels)}, content=model_zip()), 400, "label_count")
    assert (
        http.put("/v1/models/query", files={"file": model_zip(), "labels": labels.read_bytes()}).json()["labels"] == 3
    )
    assert_error(http.put("/v1/models/query?resolutoin=3"), 422, "unknown_field", says="'resolution'")
    assert_error(http.put("/v1/models/..x", content=model_zip()), 400, "model_name")


def test_a_model_reads_nothing_outside_its_upload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (secret := tmp_path / "w.bin").write_bytes(SCALES.tobytes())
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[3] x) => (float[3] y) {y = Mul(x, w)}'
    model = onnx.parser.parse_model(text)
    weights = model.graph.initializer.add(name="w", dims=[3], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    location = weights.external_data.add(key="location")
    with service(tmp_path) as http:
        for location.value in (str(secret), f"../{tmp_path.name}/w.bin", "w.bin"):
            for upload in (model.SerializeToString(), zipped({"m.onnx": model.SerializeToString()})):
                refused = http.put("/v1/models/net", content=upload)
                assert refused.json()["violations"][0]["rule"].startswith(("external_data", "missing_weight"))
        whole = zipped({"m.onnx": model.SerializeToString(), "w.bin": SCALES.tobytes()})
        assert http.put("/v1/models/net?backend=reference", content=whole).is_success


def test_a_model_survives_a_restart_and_a_bad_replacement(tmp_path, monkeypatch):
    with service(tmp_path) as http:
        assert http.put("/v1/models/net?labels=a,b,c", content=model_zip()).is_success
        for bad in (
            model_zip(np.ones(4, np.float32)),
            model_zip()[:-40],
            zipped({"graph.json": json.dumps(graph())}),
            b"?",
        ):
            assert http.put("/v1/models/net", content=bad).status_code == 400
            assert http.put("/v1/models/other", content=bad).status_code == 400

        def full_disk(descriptor):
            raise OSError(28, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full_disk)
            refused = http.put("/v1/models/net", content=model_zip(SCALES * 2))
        assert_error(refused, 503, "store_writable", code="UNAVAILABLE", says="No space")
        assert scores(http) == [1, 2, 3]
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["net.model"]
    with service(tmp_path) as http:
        assert (scores(http), http.get("/v1/models/net").json()["labels"]) == ([1, 2, 3], 3)


def test_services_that_share_a_store_see_each_others_changes(tmp_path):
    with service(tmp_path) as first, service(tmp_path) as second:
        for factor in (1, 2):
            first.put("/v1/models/net", content=model_zip(SCALES * factor))
            assert scores(second) == (SCALES * factor).tolist()
        assert first.delete("/v1/models/net").json()["ok"]
        assert [second.get("/v1/models/net").status_code, second.delete("/v1/models/net").status_code] == [404, 404]


def test_a_store_of_version_1_opens_and_a_later_one_is_left_alone(tmp_path):
    """The files are spelled out, so that a change to the writer cannot change this test."""
    (tmp_path / "models").mkdir()
    (tmp_path / "store.json").write_text('{"version":1}')
    options = '{"labels":["a","b","c"],"mean":[0.0],"std":[2.0],"resize":[4],"keep_aspect":true,"resample":"nearest"}'
    (tmp_path / "models/net.model").write_bytes(zipped({"options.json": options, "file": model_zip()}))
    (tmp_path / "models/torn.model").write_bytes(b"PK\x03\x04")
    with service(tmp_path) as http:
        assert http.post("/v1/models/net/compute?top=1", content=png((8, 0, 0))).json()["top"] == [
            {"index": 0, "label": "a", "score": 4}
        ]
        assert list(http.get("/v1/models").json()["damaged"]) == ["torn"]
        assert http.delete("/v1/models/torn").is_success
    (tmp_path / "store.json").write_text('{"version":2}')
    with pytest.raises(OpwrightError) as caught:
        service(tmp_path)
    assert_refused(caught.value.status, "store_version", code="UNSUPPORTED")


def test_the_read_only_folder_is_loaded_before_the_service_is_ready(tmp_path, monkeypatch):
    (folder := tmp_path / "mounted").mkdir()
    (folder / "net.zip").write_bytes(model_zip())
    (folder / "net.json").write_text('{"labels": "names.txt"}', encoding="utf-8-sig")
    (folder / "names.txt").write_bytes(b"a\r\nb\r\nc\r\n")
    (folder / "torn.tflite").write_bytes(b"?")
    gate, warm = threading.Event(), ModelCache.warm
    monkeypatch.setattr(ModelCache, "warm", lambda cache: gate.wait(60) and warm(cache))
    with service(tmp_path, models=folder) as http:
        assert (http.get("/readyz").status_code, http.get("/healthz").status_code) == (503, 200)
        gate.set()
        for thread in threading.enumerate():
            if thread.name == "opwright-warm":
                thread.join()
        assert http.get("/readyz").status_code == 200
        listing = http.get("/v1/models").json()
        assert [(it["name"], it["labels"], it["read_only"]) for it in listing["models"]] == [("net", 3, True)]
        assert list(listing["damaged"]) == ["torn"]
        for response in (http.put("/v1/models/net", content=model_zip()), http.delete("/v1/models/net")):
            assert_error(response, 403, "model_read_only", code="PERMISSION_DENIED")


def test_mobilenet_from_acls_files_sees_an_egyptian_cat(client, http):
    folder = outside_data("models")
    query = "architecture=mobilenet_v1&resolution=160&layout=NCHW"
    files = {"file": (folder / "mobilenet_v1_075_160_model.zip").read_bytes()}
    files["labels"] = (folder / "imagenet_labels.txt").read_bytes()
    assert http.put(f"/v1/models/mobilenet?{query}", files=files).json()["inputs"]["input"]["shape"] == [1, 3, 160, 160]
    output = client.run("mobilenet", {"input": folder / "cat_160_nchw.npy"})["output"]
    np.testing.assert_allclose(output.ravel(), np.load(folder / "cat_160_expected.npy").ravel(), atol=1e-4)
    assert "Egyptian cat" in client.top("mobilenet", folder / "cat_160_nchw.npy")[0][0].label
    assert "cat" in client.top("mobilenet", folder / "cat.bmp")[0][0].label
