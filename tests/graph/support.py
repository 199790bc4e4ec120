"""Builds small graph documents."""

import io
import json
import zipfile

import numpy as np
import pytest

import opwright
from opwright.graph.partition import PartitionTemplate
from tests.support import random_array


class Net:
    """Each method named after an operator adds a node, and gives the name of its output."""

    def __init__(self, convention="onnx", **inputs):
        described = {
            name: it if isinstance(it, dict) else {"shape": it, "dtype": "float32"} for name, it in inputs.items()
        }
        self.document = {"convention": convention, "inputs": described, "constants": {}, "nodes": [], "outputs": []}
        self.rng = np.random.default_rng(0)

    def constant(self, values, dtype="float32", **fields):
        name = f"c{len(self.document['constants'])}"
        array = np.asarray(values)
        self.document["constants"][name] = {"data": array.tolist(), "dtype": dtype, "shape": array.shape, **fields}
        return name

    def random(self, *shape, low=-1.0):
        return self.constant(self.rng.uniform(low, 1, shape))

    def node(self, operator, params=None, outputs=None, **inputs):
        name = f"{operator}{len(self.document['nodes'])}"
        inputs = {port: it if isinstance(it, str) else self.constant(it) for port, it in inputs.items()}
        node = {"name": name, "operator": operator, "params": params or {}, "inputs": inputs, "outputs": outputs}
        self.document["nodes"].append(node)
        self.document["outputs"] = [name]
        return name

    def unary(self, operator, source, **params):
        return self.node(operator, params, input=source)

    def binary(self, operator, a, b, **params):
        return self.node(operator, params, a=a, b=b)

    def act(self, source, function="relu", **params):
        return self.unary("activation", source, function=function, **params)

    def conv(self, source, inputs, outputs, window=3, **params):
        weights, bias = self.random(outputs, inputs, window, window), self.random(outputs)
        return self.node("conv2d", {"padding": window // 2, **params}, input=source, weights=weights, bias=bias)

    def batch_norm(self, source, channels, **params):
        statistics = {port: self.random(channels, low=0.2) for port in ("mean", "variance", "gamma", "beta")}
        return self.node("batch_norm", params, input=source, **statistics)

    def load(self, *outputs, **options):
        document = {**self.document, "outputs": list(outputs) or self.document["outputs"]}
        return opwright.load_model(json.dumps(document).encode(), **options)

    def operators(self, *outputs, tolerance=1e-5):
        """What runs after the passes, views aside, once its results are seen to be those of the unfused graph."""
        model = self.load(*outputs)
        rng = np.random.default_rng(1)
        inputs = {name: random_array(rng, info.shape, info.dtype) for name, info in model.inputs.items()}
        fused, plain = model.compute(inputs), self.load(*outputs, backend="reference").compute(inputs)
        assert fused.infos == plain.infos
        for name, wanted in plain.arrays.items():
            bound = tolerance * max(np.abs(wanted).max(), 1) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(fused.arrays[name], wanted, rtol=0, atol=bound, strict=True)
        return [operation.name for operation in model.operations() if not operation.node.operator.is_view]


def counted_templates(monkeypatch):
    """A list that grows each time that part of a graph is translated and optimised."""
    made, make = [], PartitionTemplate.__init__
    monkeypatch.setattr(PartitionTemplate, "__init__", lambda *it: made.append(None) or make(*it))
    return made


def refused(function, *arguments, **keywords):
    with pytest.raises(opwright.OpwrightError) as caught:
        function(*arguments, **keywords)
    return caught.value.status


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, npy_bytes(content) if isinstance(content, np.ndarray) else content)
    return buffer.getvalue()


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()
