"""Draws small QDQ graphs. Most scales suit their tensors; the rest are extreme, zero or far too fine or coarse."""

import math
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper


class Stored(NamedTuple):
    name: str
    shape: tuple
    """Channels, height and width."""
    dtype: type
    scale: float
    quantization: list
    """The names of the scale and the zero point."""
    layer: str


class Real(NamedTuple):
    name: str
    shape: tuple
    magnitude: float


class QdqGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.stored = [], [], []
        shape = (self.pick(1, 2, 4, 6, 8, 17), self.pick(1, 3, 4, 6), self.pick(1, 2, 5, 8))
        self.stored.append(self.described("x", shape, self.any_scale(), "input"))
        layers = [self.conv] * 4 + [self.dense, self.arithmetic] * 2
        layers += [self.conv_transpose, self.pool, self.pool, self.activation, self.concat, self.resize, self.move]
        for _ in range(self.pick(1, 2, 3, 4)):
            layer = self.pick(*layers)
            self.quantize(layer(self.dequantize(self.stored[-1])), layer.__name__)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, probability):
        return self.random.random() < probability

    def any_scale(self):
        return 10 ** (self.random.uniform(-22, 15) if self.chance(0.25) else self.random.uniform(-3, 0.5))

    def constant(self, values, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def reshape(self, name, *shape):
        return self.node("Reshape", name, self.constant([0, *shape], np.int64))

    def described(self, name, shape, scale, layer):
        dtype = self.pick(np.int8, np.uint8)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        point = self.pick(low, high, low + 128, low + 128, self.random.integers(low, high))
        return Stored(name, shape, dtype, scale, [self.constant(scale), self.constant(point, dtype)], layer)

    def dequantize(self, stored):
        return Real(self.node("DequantizeLinear", stored.name, *stored.quantization), stored.shape, 128 * stored.scale)

    def quantize(self, real, layer):
        misfit = 10 ** (self.random.uniform(-3, 3) if self.chance(0.2) else self.random.uniform(-0.5, 0.5))
        stored = self.described("", real.shape, min(max(real.magnitude / 128 * misfit, 1e-30), 1e15), layer)
        if self.chance(0.3) and layer in ("pool", "move", "concat", "resize"):
            stored = self.stored[-1]._replace(shape=real.shape, layer=layer)
        self.stored.append(stored._replace(name=self.node("QuantizeLinear", real.name, *stored.quantization)))

    def weights(self, shape, axis):
        """Their name and their scales. Now and then a channel is pruned or all but dead."""
        dtype, scales = self.pick(np.int8, np.int8, np.uint8), np.float32(self.any_scale())
        middle = 128 * (dtype is np.uint8)
        points = middle + self.pick(0, 0, self.random.integers(-100, 100))
        if self.chance(0.6):
            scales = scales * self.random.uniform(0.3, 1, shape[axis]).astype(np.float32)
            scales[self.random.integers(len(scales))] *= self.pick(1, 1, 1, 1e-3, 1e-6, 1e-9, 0)
            points = points + self.random.integers(-9, 9, len(scales)) * self.chance(0.2)
        values = self.constant(self.random.integers(-128, 128, shape) + middle, dtype)
        return self.node(
            "DequantizeLinear", values, self.constant(scales), self.constant(points, dtype), axis=axis
        ), scales

    def operands(self, source, shape, axis, channels):
        """The weights, any bias, and the size of the sums."""
        weights, scales = self.weights(shape, axis)
        steps = np.resize(scales * np.float32(self.stored[-1].scale), channels)
        magnitude = source.magnitude * 64 * float(scales.max()) * math.sqrt(math.prod(shape) / channels)
        bias = self.random.standard_normal(channels) * (magnitude or 1) * self.pick(1e-3, 0.3, 0.3, 30)
        kind = self.pick("none", "float", "float", "int32", "int32")
        if kind == "none":
            return [weights], magnitude
        magnitude = self.pick(max(magnitude, np.abs(bias).max()), magnitude)
        if kind == "float":
            return [weights, self.constant(bias)], magnitude
        steps = steps * np.float32(self.pick(1, 1, 1, 0.5, 1000))
        whole = np.clip(bias / np.maximum(steps.astype(float), 1e-60), -(2**31), 2**31 - 1)
        return [
            weights,
            self.node("DequantizeLinear", self.constant(whole, np.int32), self.constant(steps), axis=0),
        ], magnitude

    def clamped(self, name, shape, magnitude):
        if self.chance(0.25):
            name = self.node("Relu", name)
        elif self.chance(0.25):
            bounds = sorted(self.random.uniform(-1, 1, 2) * magnitude)
            name = self.node("Clip", name, *(self.constant(it) if self.chance(0.8) else "" for it in bounds))
        return Real(name, shape, magnitude)

    def windows(self, sizes):
        window = [self.pick(1, 2, 3) for _ in sizes]
        strides = [self.pick(1, 1, 2) for _ in sizes]
        before = [self.pick(taps // 2, taps - 1) for taps in window]
        after = [max(self.pick(0, taps // 2), taps - size - pad) for taps, size, pad in zip(window, sizes, before)]
        counts = [
            (size + a + b - taps) // step + 1 for size, a, b, taps, step in zip(sizes, before, after, window, strides)
        ]
        return {"kernel_shape": window, "strides": strides, "pads": before + after}, counts

    def conv(self, source):
        (channels, *sizes), name = source.shape, source.name
        if flat := self.chance(0.2):
            sizes = [math.prod(sizes)]
            name = self.reshape(name, channels, *sizes)
        groups = self.pick(1, 1, channels, math.gcd(channels, 2))
        outputs = groups * (self.pick(1, 2) if groups > 2 else self.pick(1, 3, 8, 17))
        geometry, counts = self.windows(sizes)
        operands, magnitude = self.operands(
            source, (outputs, channels // groups, *geometry["kernel_shape"]), 0, outputs
        )
        real = self.clamped(self.node("Conv", name, *operands, group=groups, **geometry), (outputs, *counts), magnitude)
        return Real(self.reshape(real.name, outputs, 1, -1), (outputs, 1, *counts), magnitude) if flat else real

    def conv_transpose(self, source):
        (channels, height, width), stride = source.shape, self.pick(1, 2)
        groups, each = self.pick(1, 1, math.gcd(channels, 2)), self.pick(1, 2, 5)
        operands, magnitude = self.operands(source, (channels, each, 2, 2), 1, groups * each)
        name = self.node("ConvTranspose", source.name, *operands, strides=[stride] * 2, group=groups)
        return self.clamped(name, (groups * each, (height - 1) * stride + 2, (width - 1) * stride + 2), magnitude)

    def dense(self, source):
        outputs, transposed = self.pick(1, 3, 16, 33), self.pick(0, 1)
        if self.chance(0.4):
            axis = self.pick(1, 1, 1, 0)
            weights, scales = self.weights((source.shape[2], outputs), axis)
            magnitude = source.magnitude * 64 * float(scales.max()) * math.sqrt(source.shape[2])
            return self.clamped(self.node("MatMul", source.name, weights), (*source.shape[:2], outputs), magnitude)
        shape = (math.prod(source.shape), outputs)[:: 1 - 2 * transposed]
        operands, magnitude = self.operands(source, shape, 1 - transposed, outputs)
        name = self.node("Gemm", self.node("Flatten", source.name), *operands, transB=transposed)
        real = self.clamped(name, (outputs, 1, 1), magnitude)
        return real._replace(name=self.reshape(real.name, *real.shape))

    def arithmetic(self, source):
        if self.chance(0.5):
            other = self.dequantize(self.pick(*(it for it in self.stored if it.shape == source.shape)))
        else:
            name, scales = self.weights(self.pick(source.shape, (source.shape[0], 1, 1), (1,)), 0)
            other = Real(name, (), 128 * float(scales.max()))
        op_type = self.pick("Add", "Sub", "Mul")
        magnitude = source.magnitude * other.magnitude if op_type == "Mul" else source.magnitude + other.magnitude
        return self.clamped(
            self.node(op_type, *[source.name, other.name][:: self.pick(1, -1)]), source.shape, magnitude
        )

    def pool(self, source):
        op_type = self.pick("MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
        geometry, counts = ({}, (1, 1)) if "Global" in op_type else self.windows(source.shape[1:])
        if op_type == "AveragePool":
            geometry["count_include_pad"] = self.pick(0, 1)
        return Real(self.node(op_type, source.name, **geometry), (source.shape[0], *counts), source.magnitude)

    def activation(self, source):
        op_type = self.pick("Relu", "LeakyRelu", "HardSwish", "Sigmoid", "HardSigmoid", "Tanh", "Softmax")
        magnitude = {"Sigmoid": 1, "HardSigmoid": 1, "Softmax": 1, "Tanh": min(source.magnitude, 1)}
        attributes = {"axis": self.pick(1, -1)} if op_type == "Softmax" else {}
        name = self.node(op_type, source.name, **attributes)
        return Real(name, source.shape, magnitude.get(op_type, source.magnitude))

    def concat(self, source):
        other = self.dequantize(self.pick(*(it for it in self.stored if it.shape[1:] == source.shape[1:])))
        shape = (source.shape[0] + other.shape[0], *source.shape[1:])
        magnitude = self.pick(source.magnitude, other.magnitude)
        return Real(self.node("Concat", source.name, other.name, axis=1), shape, magnitude)

    def resize(self, source):
        name = self.node("Resize", source.name, "", self.constant([1, 1, 2, 2]), mode=self.pick("nearest", "linear"))
        return Real(name, (source.shape[0], 2 * source.shape[1], 2 * source.shape[2]), source.magnitude)

    def move(self, source):
        order = self.random.permutation(3).tolist()
        name = self.node("Transpose", source.name, perm=[0, *(axis + 1 for axis in order)])
        return Real(name, tuple(source.shape[axis] for axis in order), source.magnitude)

    def _model(self, nodes, inputs, outputs, prefix=""):
        def declared(stored, prefix=""):
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(stored.dtype))
            return helper.make_tensor_value_info(prefix + stored.name, kind, ["n", *map(int, stored.shape)])

        graph = helper.make_graph(
            nodes, "qdq", [declared(it, prefix) for it in inputs], [*map(declared, outputs)], self.constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def model(self):
        return self._model(self.nodes, self.stored[:1], self.stored[-1:])

    def layers_apart(self):
        """The same layers, each reading its quantised inputs from the model's inputs."""
        model = self._model(self.nodes, self.stored, self.stored[1:], "given_")
        names = {it.name for it in self.stored}
        for node in model.graph.node:
            node.input[:] = [f"given_{name}" if name in names else name for name in node.input]
        return model
