import io
import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from opwright_service.cli import app
from tests.service.helpers import IMAGE, POOL, POOLED, model_zip, npy, png

CALL = json.dumps(POOL)


@pytest.fixture(params=["local", "remote"])
def opwright(request, tmp_path, monkeypatch):
    """The command, in a folder that holds x.npy and a model called `opwright.model`."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", IMAGE)
    Path("net.zip").write_bytes(model_zip())
    Path("net.json").write_text('{"labels": ["red", "green", "blue"], "mean": 0, "std": 1}')
    remote = ["--url", request.getfixturevalue("url")] if request.param == "remote" else []
    if remote:
        request.getfixturevalue("client").put_model("cli", "net.zip", **json.loads(Path("net.json").read_text()))

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(app, [*arguments, *remote], stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    run.model = "cli" if remote else "net.zip"
    return run


def test_validate_tells_invalid_from_unusable(opwright):
    call = {**POOL, "inputs": {"input": {"shape": [1, 2, 4, 6], "dtype": "float32"}}}
    Path("call.json").write_text(json.dumps(call, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert "[1, 2, 2, 3]" in opwright("validate", "pool2d", "--call", "call.json").stdout
    invalid = json.dumps({**call, "params": {"kind": "max", "window": 0}})
    assert json.loads(opwright("validate", "pool2d", "--call", invalid, "--json", status=1).stdout)["ok"] is False
    assert "'pool2d'" in opwright("validate", "pol2d", "--call", "call.json", status=2).stderr
    assert "not JSON" in opwright("validate", "pool2d", "--call", "{", status=2).stderr
    assert "gone.json" in opwright("validate", "pool2d", "--call", "gone.json", status=2).stderr


def test_run_writes_files_and_pipes(opwright):
    opwright("run", "pool2d", "--call", CALL, "input=x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), POOLED)
    piped = opwright("run", "pool2d", "--call", CALL, "-", "-o", "-", stdin=npy(IMAGE)).stdout_bytes
    np.testing.assert_array_equal(np.load(io.BytesIO(piped)), POOLED)
    np.save("z.npy", IMAGE * 3)
    opwright("run", "sub", "z.npy", "x.npy", "-o", "difference.npz")
    np.testing.assert_array_equal(np.load("difference.npz")["output"], IMAGE * 2)
    opwright("run", "concat", "--call", '{"params": {"axis": 0}}', "z.npy", "x.npy", "-o", "both.npy")
    np.testing.assert_array_equal(np.load("both.npy"), np.concatenate([IMAGE * 3, IMAGE]))


def test_run_tells_invalid_from_unusable(opwright):
    opwright("run", "pool2d", "--call", '{"params": {"kind": "max", "window": 0}}', "x.npy", status=1)
    assert "not an npy" in opwright("run", "pool2d", "--call", CALL, "net.json", status=2).stderr
    assert "gone.npy" in opwright("run", "pool2d", "--call", CALL, "gone.npy", status=2).stderr
    assert "'pool2d'" in opwright("run", "pol2d", "x.npy", status=2).stderr
    assert (
        ".npz"
        in opwright("run", "unstack", "--call", '{"params": {"axis": 1}}', "x.npy", "-o", "y.npy", status=2).stderr
    )


def test_inspect(opwright):
    assert "float32 [1, 2, 4, 6]" in opwright("inspect", "x.npy").stdout
    assert json.loads(opwright("inspect", "x.npy", "--json").stdout)["statistics"]["max"] == 47
    assert "float16" in opwright("inspect", "x.npy", "--info", '{"dtype": "float16"}', status=1).stdout
    opwright("inspect", "net.json", status=2)


def test_a_model_runs_on_each_of_many_files(opwright):
    Path("a.png").write_bytes(png((200, 0, 0)))
    Path("b.png").write_bytes(png((0, 0, 200)))
    Path("torn.png").write_bytes(png((0, 0, 0))[:30])
    assert opwright("run", opwright.model, "a.png").stdout.split()[:3] == ["200.0000", "0", "red"]
    result = opwright("run", opwright.model, "a.png", "torn.png", "b.png", "--top", "1", "--json", status=2)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["file"], line["top"][0]["label"]) for line in lines] == [("a.png", "red"), ("b.png", "blue")]
    assert "torn.png" in result.stderr
    opwright("run", opwright.model, "a.png", "b.png", "-o", "out")
    np.testing.assert_allclose(np.load("out/b.npy"), [[0, 0, 600]])
    assert "scaled" in opwright("run", opwright.model, "picture=a.png", "--profile").stdout


def test_an_unusable_setting_is_named():
    result = CliRunner().invoke(app, ["serve"], env={"OPWRIGHT_PORT": "eighty"})
    assert (result.exit_code, "OPWRIGHT_PORT" in result.stderr) == (2, True)
