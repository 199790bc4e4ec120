"""The benchmark's ONNX image classifiers, rebuilt for the peers that do not read ONNX: PyTorch and LiteRT."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.measuring import Call
from support.oracles import tflite_files


class Layer(NamedTuple):
    operator: str
    inputs: list[str]
    constants: list[Any]
    output: str
    attributes: dict[str, Any]


def layers_of(path: Path) -> Iterator[Layer]:
    """With each batch norm folded into the convolution before it, as both peers' converters do."""
    graph = onnx.load(path).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers = [
        Layer(
            node.op_type,
            [name for name in node.input if name not in arrays],
            [arrays[name] for name in node.input if name in arrays],
            node.output[0],
            {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute},
        )
        for node in graph.node
    ]
    for layer, following in zip(layers, [*layers[1:], layers[0]]):
        if following.operator == "BatchNormalization":
            gamma, beta, mean, variance = following.constants
            factor = gamma / np.sqrt(variance + np.float32(1e-5))
            folded = [layer.constants[0] * factor[:, None, None, None], beta - mean * factor]
            yield layer._replace(constants=folded, output=following.output)
        elif layer.operator != "BatchNormalization":
            yield layer


def pytorch(path: Path, x: Any) -> Call:
    """Traced, frozen and optimised for inference, which keeps tensors in oneDNN's layout."""
    import torch
    from torch.nn import functional

    layers = [it._replace(constants=[torch.tensor(array) for array in it.constants]) for it in layers_of(path)]

    def apply(layer: Layer, x: Any, other: Any = None) -> Any:
        how, constants = layer.attributes, layer.constants
        return {
            "Conv": lambda: functional.conv2d(x, *constants, how["strides"], how["pads"][:2], 1, how["group"]),
            "MaxPool": lambda: functional.max_pool2d(x, how["kernel_shape"], how["strides"], how["pads"][:2]),
            "GlobalAveragePool": lambda: functional.adaptive_avg_pool2d(x, 1),
            "Gemm": lambda: functional.linear(x, *constants),
            "Flatten": lambda: x.flatten(1),
            "Relu": lambda: functional.relu(x),
            "Clip": lambda: functional.hardtanh(x, 0.0, 6.0),
            "HardSwish": lambda: functional.hardswish(x),
            "HardSigmoid": lambda: functional.hardsigmoid(x),
            "Add": lambda: x + other,
            "Mul": lambda: x * other,
        }[layer.operator]()

    class Classifier(torch.nn.Module):
        def forward(self, picture: Any) -> Any:
            tensors = {"input": picture}
            for layer in layers:
                tensors[layer.output] = apply(layer, *map(tensors.get, layer.inputs))
            return tensors["logits"]

    torch.set_grad_enabled(False)
    picture = torch.from_numpy(x)
    frozen = torch.jit.optimize_for_inference(torch.jit.trace(Classifier().eval(), picture))
    return lambda: frozen(picture).numpy()


class _TfliteGraph:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.tensors, self.operators = [tflite_files.T(shape)], []

    def add(self, name: str, reads: list[Any], shape: tuple[int, ...] = (), options: Any = None) -> int:
        """`reads` are tensors' numbers, or constants. The output has the first one's shape unless it is given."""
        numbers = []
        for read in reads:
            if isinstance(read, np.ndarray):
                self.tensors.append(tflite_files.const(read, read.dtype.name))
            numbers.append(read if isinstance(read, int) else len(self.tensors) - 1)
        self.tensors.append(tflite_files.T(shape or self.tensors[numbers[0]].shape))
        self.operators.append((name, numbers, [len(self.tensors) - 1], options))
        return len(self.tensors) - 1

    def windowed(self, layer: Layer, x: int) -> int:
        """XNNPACK merges the padding into a convolution. Before the one max pool, which follows a ReLU, zeros do."""
        how, (batch, side, _, channels) = layer.attributes, self.tensors[x].shape
        window, stride, pad = (how[name][0] for name in ("kernel_shape", "strides", "pads"))
        if pad:
            pairs = np.int32([[0, 0], [pad, pad], [pad, pad], [0, 0]])
            x = self.add("PAD", [x, pairs], (batch, side + 2 * pad, side + 2 * pad, channels))
        side, fields = (side + 2 * pad - window) // stride + 1, {"padding": 1, "strideW": stride, "strideH": stride}
        if layer.operator == "MaxPool":
            fields |= {"filterWidth": window, "filterHeight": window}
            return self.add("MAX_POOL_2D", [x], (batch, side, side, channels), ("Pool2D", fields))
        weights, bias = layer.constants
        shape = (batch, side, side, len(weights))
        if how["group"] == 1:
            return self.add("CONV_2D", [x, weights.transpose(0, 2, 3, 1), bias], shape, ("Conv2D", fields))
        options = ("DepthwiseConv2D", {**fields, "depthMultiplier": 1})
        return self.add("DEPTHWISE_CONV_2D", [x, weights.transpose(1, 2, 3, 0), bias], shape, options)

    def layer(self, layer: Layer, x: int, *others: int) -> int:
        batch, channels = self.tensors[x].shape[0], self.tensors[x].shape[-1]
        match layer.operator:
            case "Conv" | "MaxPool":
                return self.windowed(layer, x)
            case "GlobalAveragePool":
                return self.add("MEAN", [x, np.int32([1, 2])], (batch, 1, 1, channels), ("Reducer", {"keepDims": True}))
            case "Flatten":
                return self.add("RESHAPE", [x, np.int32([batch, channels])], (batch, channels))
            case "Gemm":
                shape = (batch, len(layer.constants[1]))
                return self.add("FULLY_CONNECTED", [x, *layer.constants], shape, ("FullyConnected", {}))
            case "HardSigmoid":
                shifted = self.add("ADD", [x, np.float32([3])], options=("Add", {"fusedActivationFunction": 3}))
                return self.add("MUL", [shifted, np.float32([1 / 6])], options=("Mul", {}))
            case "Add" | "Mul":
                return self.add(layer.operator.upper(), [x, *others], options=(layer.operator, {}))
        return self.add({"Relu": "RELU", "Clip": "RELU6", "HardSwish": "HARD_SWISH"}[layer.operator], [x])


def tflite_model(path: Path, shape: tuple[int, ...]) -> bytes:
    """For an input of this shape, with channels last."""
    graph, numbers = _TfliteGraph(shape), {"input": 0}
    for layer in layers_of(path):
        numbers[layer.output] = graph.layer(layer, *map(numbers.__getitem__, layer.inputs))
    return tflite_files.build(graph.tensors, graph.operators, [numbers["logits"]])
