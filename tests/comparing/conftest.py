import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper


@pytest.fixture(scope="package")
def samples():
    return [{"x": np.random.default_rng(seed).standard_normal((1, 4, 8, 8)).astype(np.float32)} for seed in range(4)]


def network(blocks, activations=("Relu",)):
    """Blocks of a convolution and an activation, with tensors named as PyTorch's exporter names them."""
    rng, nodes, weights, last = np.random.default_rng(0), [], [], "x"
    for block in range(blocks):
        weights.append(numpy_helper.from_array(rng.normal(0, 0.24, (4, 4, 3, 3)).astype(np.float32), f"w{block}"))
        weights.append(numpy_helper.from_array(rng.normal(0, 0.1, 4).astype(np.float32), f"b{block}"))
        summed, activated = f"/block{block}/conv", f"/block{block}/act"
        nodes.append(helper.make_node("Conv", [last, f"w{block}", f"b{block}"], [summed], f"conv{block}", pads=[1] * 4))
        nodes.append(helper.make_node(activations[block % len(activations)], [summed], [activated], f"act{block}"))
        last = activated
    nodes.append(helper.make_node("Add", [last, "/block0/act"], ["y"], "skip"))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 4, 8, 8])] for name in "xy"]
    graph = helper.make_graph(nodes, "network", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    onnx.save(network(5), path := tmp_path_factory.mktemp("models") / "small.onnx")
    return path


@pytest.fixture(scope="package")
def deep():
    """101 nodes, of which one is a HardSigmoid."""
    return network(50, ["Tanh"] * 31 + ["HardSigmoid"] + ["Tanh"] * 18).SerializeToString()
