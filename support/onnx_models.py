"""The ONNX models that tests and benchmarks run. Each function gives a file's path, building or fetching it once.

    python -m support.onnx_models    # makes them all, and prints their paths

Files go to OPWRIGHT_MODEL_CACHE, or else ~/.cache/opwright-models. Trained weights come from Hugging Face.
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from support.model_cache import MODEL_CACHE, from_hub

Arrays = dict[str, NDArray[Any]]
OPSET, IR_VERSION = 17, 8
CLASSES = 1000


class Network:
    """An image classifier under construction, in the nodes that PyTorch's exporter writes."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: Arrays = {}

    def node(self, op_type: str, *inputs: str | NDArray[Any], output: str = "", **attributes: Any) -> str:
        name = f"{op_type.lower()}_{len(self.nodes)}"
        names = [given if isinstance(given, str) else f"{name}.{index}" for index, given in enumerate(inputs)]
        self.weights |= {key: given for key, given in zip(names, inputs) if not isinstance(given, str)}
        self.nodes.append(helper.make_node(op_type, names, [output or name], name, **attributes))
        return output or name

    def conv(self, x: str, weights: NDArray[Any], *bias: NDArray[Any], stride: int = 1, groups: int = 1) -> str:
        size = weights.shape[-1]
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.node("Conv", x, weights, *bias, group=groups, **geometry)

    def pooled(self, x: str) -> str:
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def model(self, resolution: int) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes,
            "classifier",
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, resolution, resolution])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


class SeededNetwork(Network):
    """Random weights, scaled so that activations stay near 1 in every layer. Batch norms count as folded."""

    def __init__(self) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)
        self.channels = {"input": 3}

    def parameters(self, shape: tuple[int, ...], gain: float) -> tuple[NDArray[Any], NDArray[Any]]:
        weights = self.random.standard_normal(shape, np.float32) * np.float32(np.sqrt(gain / np.prod(shape[1:])))
        return weights, self.random.standard_normal(shape[0], np.float32) * np.float32(0.1)

    def layer(self, x: str, channels: int, size: int, stride: int, activation: str, *, depthwise: bool = False) -> str:
        groups = channels if depthwise else 1
        gain = 2 if activation in ("Relu", "Relu6", "HardSwish") else 1
        parameters = self.parameters((channels, self.channels[x] // groups, size, size), gain)
        y = self.conv(x, *parameters, stride=stride, groups=groups)
        if activation == "Relu6":
            y = self.node("Clip", y, np.array(0, np.float32), np.array(6, np.float32))
        elif activation:
            y = self.node(activation, y, **({"alpha": 1 / 6} if activation == "HardSigmoid" else {}))
        self.channels[y] = channels
        return y

    def like(self, op_type: str, x: str, *others: str) -> str:
        y = self.node(op_type, x, *others)
        self.channels[y] = self.channels[x]
        return y

    def bottleneck(self, x: str, wide: int, out: int, size: int, stride: int, activation: str, excite: bool) -> str:
        y = x if wide == self.channels[x] else self.layer(x, wide, 1, 1, activation)
        y = self.layer(y, wide, size, stride, activation, depthwise=True)
        if excite:
            gate = self.layer(self.like("GlobalAveragePool", y), _multiple_of_8(wide / 4), 1, 1, "Relu")
            y = self.like("Mul", y, self.layer(gate, wide, 1, 1, "HardSigmoid"))
        y = self.layer(y, out, 1, 1, "")
        return self.like("Add", y, x) if stride == 1 and out == self.channels[x] else y

    def classify(self, features: str, count: int) -> None:
        self.node("Gemm", features, *self.parameters((CLASSES, count), 1), transB=1, output="logits")


def _multiple_of_8(channels: float) -> int:
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * channels)


def _cached(name: str, build: Callable[[], onnx.ModelProto]) -> Path:
    # A folder for each version of this file, so that an edit never meets a stale model.
    path = MODEL_CACHE / hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12] / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(build().SerializeToString())
        partial.replace(path)
    return path


def _resnet(repository: str) -> onnx.ModelProto:
    from safetensors.numpy import load_file

    state, net = load_file(from_hub(repository, "model.safetensors")), Network()

    def normed_conv(x: str, conv: str, norm: str, stride: int) -> str:
        statistics = (state[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var"))
        return net.node("BatchNormalization", net.conv(x, state[f"{conv}.weight"], stride=stride), *statistics)

    x = net.node("Relu", normed_conv("input", "conv1", "bn1", 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({name.removesuffix(".conv1.weight") for name in state if name.endswith(".conv1.weight")}):
        stride = 2 if block.endswith(".0") and not block.startswith("layer1") else 1
        depth = 3 if f"{block}.conv3.weight" in state else 2
        y = x
        for index in range(1, depth + 1):
            # The first 3 x 3 convolution has the stride.
            y = normed_conv(y, f"{block}.conv{index}", f"{block}.bn{index}", stride if index == depth - 1 else 1)
            y = net.node("Relu", y) if index < depth else y
        if f"{block}.downsample.0.weight" in state:
            x = normed_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = net.node("Relu", net.node("Add", y, x))
    net.node("Gemm", net.pooled(x), state["fc.weight"], state["fc.bias"], transB=1, output="logits")
    return net.model(224)


def resnet18() -> Path:
    return _cached("resnet18", lambda: _resnet("timm/resnet18.a1_in1k"))


def resnet50() -> Path:
    return _cached("resnet50", lambda: _resnet("timm/resnet50.a1_in1k"))


def mobilenet_v1(width: float = 1.0, resolution: int = 224) -> Path:
    def build() -> onnx.ModelProto:
        net = SeededNetwork()
        x = net.layer("input", int(32 * width), 3, 2, "Relu6")
        blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
        for channels, stride in blocks:
            x = net.layer(x, net.channels[x], 3, stride, "Relu6", depthwise=True)
            x = net.layer(x, int(channels * width), 1, 1, "Relu6")
        net.classify(net.pooled(x), net.channels[x])
        return net.model(resolution)

    return _cached(f"mobilenet_v1_{width}_{resolution}", build)


# Expansion, output channels, repeats, first stride.
_V2_STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


def mobilenet_v2(resolution: int = 224) -> Path:
    def build() -> onnx.ModelProto:
        net = SeededNetwork()
        x = net.layer("input", 32, 3, 2, "Relu6")
        for expansion, out, repeats, first_stride in _V2_STAGES:
            for stride in [first_stride] + [1] * (repeats - 1):
                x = net.bottleneck(x, net.channels[x] * expansion, out, 3, stride, "Relu6", excite=False)
        net.classify(net.pooled(net.layer(x, 1280, 1, 1, "Relu6")), 1280)
        return net.model(resolution)

    return _cached(f"mobilenet_v2_{resolution}", build)


# Expanded channels, output channels, window, stride, activation, squeeze and excite.
_V3_LARGE_BLOCKS = [
    (16, 16, 3, 1, "Relu", False),
    (64, 24, 3, 2, "Relu", False),
    (72, 24, 3, 1, "Relu", False),
    (72, 40, 5, 2, "Relu", True),
    *[(120, 40, 5, 1, "Relu", True)] * 2,
    (240, 80, 3, 2, "HardSwish", False),
    (200, 80, 3, 1, "HardSwish", False),
    *[(184, 80, 3, 1, "HardSwish", False)] * 2,
    (480, 112, 3, 1, "HardSwish", True),
    (672, 112, 3, 1, "HardSwish", True),
    (672, 160, 5, 2, "HardSwish", True),
    *[(960, 160, 5, 1, "HardSwish", True)] * 2,
]


def mobilenet_v3(resolution: int = 224) -> Path:
    """The large variant."""

    def build() -> onnx.ModelProto:
        net = SeededNetwork()
        x = net.layer("input", 16, 3, 2, "HardSwish")
        for block in _V3_LARGE_BLOCKS:
            x = net.bottleneck(x, *block)
        x = net.pooled(net.layer(x, 960, 1, 1, "HardSwish"))
        net.classify(net.node("HardSwish", net.node("Gemm", x, *net.parameters((1280, 960), 2), transB=1)), 1280)
        return net.model(resolution)

    return _cached(f"mobilenet_v3_{resolution}", build)


def minilm(quantized: bool = False) -> Path:
    return from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx" if quantized else "onnx/model.onnx")


def image_inputs(batch: int = 1, resolution: int = 224, seed: int = 0) -> Arrays:
    """For the ResNets and MobileNets."""
    return {"input": np.random.default_rng(seed).standard_normal((batch, 3, resolution, resolution), np.float32)}


def text_inputs(batch: int = 1, length: int = 128, seed: int = 0) -> Arrays:
    """For MiniLM: random words between [CLS] and [SEP]. Every sentence but the first is shorter, and padded."""
    random = np.random.default_rng(seed)
    lengths = np.array([length, *random.integers(max(length // 2, 2), length + 1, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = random.integers(2000, 10000, (batch, length)) * mask
    ids[:, 0], ids[np.arange(batch), lengths - 1] = 101, 102
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def sentence_embeddings(hidden: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    """MiniLM's unit-length mean over each sentence's tokens."""
    sums = (hidden * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=-1, keepdims=True)


if __name__ == "__main__":
    for path in (resnet18(), resnet50(), mobilenet_v1(), mobilenet_v2(), mobilenet_v3(), minilm(), minilm(True)):
        print(path)
