import io
import json
import zipfile

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

import opwright
from opwright_service.cli import app
from tests.service.helpers import model_zip

X = np.random.default_rng(0).standard_normal((1, 2, 6, 6)).astype(np.float32)
CALL = {"convention": "onnx", "backend": "reference", "params": {"kind": "avg", "window": 3, "padding": 1}}
RIGHT = opwright.compute("pool2d", CALL, input=X)
COUNTED = opwright.compute("pool2d", CALL | {"convention": "acl"}, input=X)


def test_an_operator(client):
    assert client.explain("pool2d", CALL, actual=RIGHT, input=X).verdict == "match"
    assert client.explain("pool2d", CALL, actual=RIGHT * np.nan, input=X).comparisons[0].worst_absolute == np.inf
    cause = client.explain("pool2d", CALL, actual=COUNTED, budget=60, input=X).causes[0]
    assert (cause.kinds, cause.call["params"]["exclude_padding"]) == (["parameter"], False)
    with pytest.raises(opwright.OpwrightError, match="budget: it must be from 0 to 60"):
        client.explain("pool2d", CALL, actual=RIGHT, budget=61, input=X)


def test_a_model(client):
    entry = client.put_model("explained", model_zip(), backend="reference")
    inputs = {name: np.ones(info.shape, info.dtype.numpy) for name, info in entry.inputs.items()}
    layers = client.run("explained", inputs, "*")
    assert client.explain_model("explained", inputs, layers)
    first = next(iter(layers))
    assert client.explain_model("explained", inputs, {"#0": layers[first] + 1}, budget=0).layer.matched_by == "index"
    client.delete_model("explained")


def test_a_zip_of_hex_dumps_of_a_model(client, url):
    entry = client.put_model("dumped", model_zip(), backend="reference")
    inputs = {name: np.ones(info.shape, info.dtype.numpy) for name, info in entry.inputs.items()}
    first = next(iter(client.run("dumped", inputs, "*").values()))

    def explained(values):
        words = [f"{word:0{2 * values.itemsize}X}\r\n" for word in values.ravel().view(f"u{values.itemsize}")]
        archive, files = io.BytesIO(), {}
        with zipfile.ZipFile(archive, "w") as dumps:
            dumps.writestr("dumps/#0.hex", "".join(words))
        for name, array in inputs.items():
            np.save(buffer := io.BytesIO(), array)
            files[name] = (f"{name}.npy", buffer.getvalue())
        call = json.dumps({"outputs": {"*": {"encoding": "hex"}}})
        files |= {"actual": ("dumps.zip", archive.getvalue()), "call": (None, call)}
        return httpx.post(f"{url}/v1/models/dumped/explain", params={"budget": 0}, files=files, timeout=60).json()

    assert (answer := explained(first)).get("verdict") == "match", answer
    assert explained(first + 1)["layer"]["differing"] == first.size
    client.delete_model("dumped")


@pytest.mark.parametrize("remote", [False, True])
def test_the_command(remote, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "right": RIGHT, "counted": COUNTED}.items():
        np.save(name, array)

    def run(*arguments):
        command = ["explain", "pool2d", "--call", json.dumps(CALL), "x.npy", "--budget", "60", *["--url", url] * remote]
        return CliRunner().invoke(app, [*command, "--actual", *arguments], catch_exceptions=False)

    assert (run("right.npy").exit_code, run("absent.npy").exit_code) == (0, 2)
    result = run("counted.npy", "--json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, "explained")
