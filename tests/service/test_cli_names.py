"""Any tensor name on the command line."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from typer.testing import CliRunner

from opwright_service.cli import app


@pytest.mark.parametrize("name", ["/model/Relu_output_0", "a=b", "call", "actual", "../größe"])
def test_a_name_survives_every_command(tmp_path, monkeypatch, name):
    def command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--options", '{"backend": "reference"}'], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    monkeypatch.chdir(tmp_path)
    ends = [[helper.make_tensor_value_info(it, TensorProto.FLOAT, [3])] for it in (name, "y")]
    nodes = [helper.make_node("Neg", [name], [f"{name}/inner"]), helper.make_node("Relu", [f"{name}/inner"], ["y"])]
    onnx.save(helper.make_model(helper.make_graph(nodes, "net", *ends)), "net.onnx")
    np.save("x.npy", np.float32([-1, 2, -3]))
    command("run", "net.onnx", f"{name}=x.npy", "--outputs", "*", "-o", "layers.npz")
    assert np.load("layers.npz")["y"].tolist() == [1, 0, 3]
    command("explain", "net.onnx", f"{name}=x.npy", "--actual", "layers.npz")
    command("cases", "net.onnx", f"{name}=x.npy", "-o", "cases")
    command("compare", "net.onnx", "net.onnx", f"{name}=x.npy")
    assert len(list(tmp_path.glob("cases/*/case.json"))) == 2
