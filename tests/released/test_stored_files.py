"""What users stored with the release opens, whole."""

import shutil

import numpy as np
import pytest
from starlette.testclient import TestClient
from typer.testing import CliRunner

import opwright
from opwright_service.app import create_app
from opwright_service.cli import app
from opwright_service.settings import ServiceSettings
from tests.service.helpers import loaded, npy, png

IMAGE = np.random.default_rng(0).standard_normal((2, 3, 64, 64), np.float32)
SCORES = IMAGE.reshape(2, 3, 32, 2, 32, 2).max(axis=(3, 5)).mean(axis=(2, 3), dtype=np.float64)


def test_a_model_store(released):
    with TestClient(create_app(ServiceSettings(data_dir=released / "store"))) as http:
        listing = http.get("/v1/models").json()
        assert [it["name"] for it in listing["models"]] == ["colours", "document", "scaled.v2"]
        top = http.post("/v1/models/colours/compute?top=1", content=png((0, 8, 0))).json()["top"]
        assert top == [{"index": 1, "label": "green", "score": 8}]
        np.testing.assert_allclose(loaded(http.post("/v1/models/document/compute", content=npy(IMAGE))), SCORES, 1e-6)
        x = np.array([[1, -1, 1], [2, 2, -2]], np.float32)
        assert loaded(http.post("/v1/models/scaled.v2/compute", content=npy(x))).tolist() == [[1, 0, 3], [2, 4, 0]]


def test_a_graph_document(released):
    scores = opwright.load_model(released / "graph.json", backend="reference").run(IMAGE)["scores"]
    np.testing.assert_allclose(scores, SCORES, 1e-6)


@pytest.mark.parametrize("operator", ["pool2d", "conv2d", "split"])
def test_case_folders(released, operator):
    def check():
        return CliRunner().invoke(app, ["check", str(folder), "--budget", "0"], catch_exceptions=False)

    folder = released / "cases" / operator
    for expected in folder.glob("*/expected*.npy"):
        shutil.copy(expected, actual := expected.with_name(expected.name.replace("expected", "actual")))
    assert "all 2 cases pass" in check().output
    np.save(actual, np.load(actual) + 1)
    assert check().exit_code == 1
