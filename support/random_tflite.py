"""Seeded random TFLite graphs with extreme scales, compared with LiteRT's reference kernels at batch 1 and 3.

python -m support.random_tflite 10000    # prints each seed that disagrees

Scales stay where LiteRT is defined: it aborts on some multipliers, and overflows int32 on others.
"""

import math
import sys
from dataclasses import replace

import numpy as np

import opwright
from support.oracles.tflite_files import T, build, const, litert

_BATCH = 3
_MOST_VALUES = 600
_LAYERS = []


def _layer(*, rank=None, dtypes=("float32", "int8", "uint8", "int16")):
    def register(method):
        _LAYERS.append((method, rank, dtypes))
        return method

    return register


class RandomGraph:
    """Each layer takes a tensor's number, adds an operator that reads it, and returns its output's number."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.operators, dtype = [], self.pick("float32", "int8", "int8", "uint8", "int16")
        shape = (1, *self.rng.integers(1, 7, self.pick(1, 2, 3, 3, 3, 3)).tolist())
        self.tensors = [self.activation(shape, dtype, self.magnitude(1e-6, 1e3) if self.chance(0.4) else 0.05)]
        made = [0]
        for _ in range(self.integer(1, 6)):
            source = self.pick(*made[-2:])
            x = self.tensors[source]
            fitting = [it for it, rank, dtypes in _LAYERS if rank in (None, len(x.shape)) and x.dtype in dtypes]
            made.append(self.pick(*fitting)(self, source, x) if math.prod(x.shape) < _MOST_VALUES else source)
        unread = set(made) - {index for operator in self.operators for index in operator[1]}
        self.outputs = [self.output(index) for index in sorted({*unread, self.pick(*made[1:])})]

    def output(self, index):
        x = self.tensors[index]
        if x.shape[:1] != (1,):
            index = self.add("RESHAPE", [index, const([1, -1])], replace(x, shape=(1, math.prod(x.shape))))
        if x.scale and self.chance(0.2):
            index = self.add("DEQUANTIZE", [index], T(self.tensors[index].shape))
        return index

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def magnitude(self, low, high):
        """One in five is a power of two, which makes ties."""
        exponent = self.rng.uniform(math.log2(low), math.log2(high))
        return 2.0 ** (round(exponent) if self.chance(0.2) else exponent)

    def activation(self, shape, dtype, scale):
        if dtype == "float32":
            return T(tuple(shape))
        limits = np.iinfo(dtype)
        point = (
            0 if dtype == "int16" else self.pick(limits.min, limits.max, *[self.integer(limits.min, limits.max)] * 4)
        )
        return T(tuple(shape), dtype, float(np.float32(scale)), point)

    def result(self, x, shape, gain=1.0):
        """Mostly with a scale that suits values `gain` times x's, and now and then with one far off."""
        error = self.magnitude(1 / 200, 200) if self.chance(0.2) else self.magnitude(0.5, 2)
        return self.activation(shape, x.dtype, np.clip((x.scale or 1) * gain * error, 1e-12, 1e9))

    def values(self, tensor, shape):
        if tensor.dtype == "float32":
            return self.rng.standard_normal(shape).astype(np.float32)
        limits = np.iinfo(tensor.dtype)
        return self.rng.integers(limits.min, limits.max, shape, tensor.dtype, endpoint=True)

    def add(self, name, inputs, output, options=None):
        reads = []
        for given in inputs:
            if isinstance(given, T):
                self.tensors.append(given)
            reads.append(len(self.tensors) - 1 if isinstance(given, T) else given)
        self.tensors.append(output)
        self.operators.append((name, reads, [len(self.tensors) - 1], options))
        return len(self.tensors) - 1

    def fused(self, output):
        # LiteRT refuses a limit that it cannot quantise to int32.
        return {"fusedActivationFunction": self.pick(0, 0, 1, 2, 3) if (output.scale or 1) > 1e-8 else 0}

    def weighted(self, x, shape, axis, output_shape):
        """The weights, the bias and the output."""
        channels = shape[axis]
        depth = math.prod(shape) // channels
        if x.dtype == "float32":
            weights = const(self.values(x, shape) / math.sqrt(depth), "float32")
            return weights, const(self.values(x, channels), "float32"), T(output_shape)
        scale, unsigned = self.magnitude(1e-5, 1), x.dtype == "uint8"
        scales = np.float32(scale * self.rng.uniform(0.2, 2, 1 if unsigned or self.chance(0.3) else channels))
        if len(scales) > 1 and self.chance(0.3):
            scales[self.integer(0, channels - 1)] *= self.pick(0, 1e-4, 1e-9, 30)
        point, values = self.integer(0, 255) * unsigned, self.rng.integers(-127, 128, shape) + 127 * unsigned
        weights = const(values, "uint8" if unsigned else "int8", scale=scales, zero_point=point, axis=axis)
        reach = self.pick(0, 300, 20_000) * (256 if x.dtype == "int16" else 1)
        offsets = self.rng.integers(-reach, reach + 1, channels)
        bias = const(offsets, "int64" if x.dtype == "int16" else "int32", scale=scales * np.float32(x.scale))
        return weights, bias, self.result(x, output_shape, scale * 100 * math.sqrt(depth))

    def window(self, x, dilated):
        """The options, the window and the output's height and width."""
        window, strides = ([self.integer(1, 3) for _ in "hw"] for _ in range(2))
        dilations = [self.pick(1, 1, 2) if dilated else 1 for _ in "hw"]
        spans = [(size - 1) * step + 1 for size, step in zip(window, dilations)]
        valid = self.chance(0.5) and all(span <= size for span, size in zip(spans, x.shape[1:3]))
        sizes = [(size - (span if valid else 1)) // step + 1 for size, span, step in zip(x.shape[1:3], spans, strides)]
        options = {"padding": int(valid), "strideH": strides[0], "strideW": strides[1]}
        return options | dict(zip(("dilationHFactor", "dilationWFactor"), dilations * dilated)), window, sizes

    @_layer(rank=4)
    @_layer(rank=4)
    def convolution(self, source, x):
        (options, window, sizes), channels = self.window(x, True), self.integer(1, 9)
        *operands, output = self.weighted(x, (channels, *window, x.shape[3]), 0, (x.shape[0], *sizes, channels))
        return self.add("CONV_2D", [source, *operands], output, ("Conv2D", options | self.fused(output)))

    @_layer(rank=4)
    def depthwise(self, source, x):
        (options, window, sizes), channels = self.window(x, True), x.shape[3] * self.pick(1, 1, 2)
        *operands, output = self.weighted(x, (1, *window, channels), 3, (x.shape[0], *sizes, channels))
        options |= self.fused(output)
        return self.add("DEPTHWISE_CONV_2D", [source, *operands], output, ("DepthwiseConv2D", options))

    @_layer(rank=4)
    def transposed_convolution(self, source, x):
        (options, window, _), channels = self.window(x, False), self.integer(1, 4)
        steps = zip(x.shape[1:3], (options["strideH"], options["strideW"]), window)
        sizes = [(size - 1) * step + (span if options["padding"] else step) for size, step, span in steps]
        shape = (x.shape[0], *sizes, channels)
        weights, bias, output = self.weighted(x, (channels, *window, x.shape[3]), 0, shape)
        options |= self.fused(output)
        return self.add("TRANSPOSE_CONV", [const(shape), weights, source, bias], output, ("TransposeConv", options))

    @_layer()
    def fully_connected(self, source, x):
        keep, channels = self.chance(0.5), self.integer(1, 20)
        depth = x.shape[-1] if keep or self.chance(0.5) else math.prod(x.shape[1:])
        shape = (*x.shape[:-1], channels) if keep else (math.prod(x.shape) // depth, channels)
        weights, bias, output = self.weighted(x, (channels, depth), 0, shape)
        options = ("FullyConnected", {"keepNumDims": keep} | self.fused(output))
        return self.add("FULLY_CONNECTED", [source, weights, bias if self.chance(0.8) else -1], output, options)

    @_layer(rank=3, dtypes=("float32", "int8", "int16"))
    @_layer(rank=4, dtypes=("float32", "int8", "int16"))
    def gram_matrix(self, source, x):
        gain = (x.scale or 1) * (30_000 if x.dtype == "int16" else 128) * x.shape[-1]
        output = self.result(x, (*x.shape[:-1], x.shape[-2]), gain)
        if x.scale and not 1e-10 < x.scale * gain < 1e8:
            return self.reshape(source, x)
        return self.add("BATCH_MATMUL", [source, source], output, ("BatchMatMul", {"adjY": True}))

    @_layer(rank=4)
    def pool(self, source, x):
        options, window, sizes = self.window(x, False)
        options |= {"filterHeight": window[0], "filterWidth": window[1]} | self.fused(x)
        output = replace(x, shape=(x.shape[0], *sizes, x.shape[3]))
        return self.add(self.pick("AVERAGE_POOL_2D", "MAX_POOL_2D"), [source], output, ("Pool2D", options))

    @_layer(rank=4)
    def resize(self, source, x):
        name, kind = self.pick(("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor"))
        sizes, sampling = (
            [self.integer(1, 9) for _ in "hw"],
            self.pick({}, {"alignCorners": 1}, {"halfPixelCenters": 1}),
        )
        output = replace(x, shape=(x.shape[0], *sizes, x.shape[3]))
        return self.add(f"RESIZE_{name}", [source, const(sizes)], output, (f"Resize{kind}", sampling))

    def operand(self, x):
        """An earlier tensor like x, or a constant that broadcasts with it."""
        computed = [0, *(operator[2][0] for operator in self.operators)]
        alike = [it for it in computed if (self.tensors[it].shape, self.tensors[it].dtype) == (x.shape, x.dtype)]
        if self.chance(0.5):
            index = self.pick(*alike)
            return index, self.tensors[index]
        other = self.result(x, [self.pick(1, size) for size in x.shape[self.integer(0, len(x.shape)) :]])
        other.data = self.values(other, other.shape)
        return other, other

    @_layer()
    @_layer()
    def arithmetic(self, source, x):
        (given, other), name = self.operand(x), self.pick("ADD", "SUB", "MUL")
        reach = 20_000 if x.dtype == "int16" else 100
        gain = (other.scale or 1) * reach if name == "MUL" else max((other.scale or 1) / (x.scale or 1), 1)
        if x.scale and not 1e-10 < x.scale * gain < 1e8:
            return self.reshape(source, x)
        output = self.result(x, x.shape, gain)
        options = self.fused(output)
        if name != "MUL":
            # LiteRT's path for powers of two needs an input at the output's scale, and the other no coarser.
            options["potScaleInt16"] = False
        return self.add(name, self.pick([source, given], [given, source]), output, (name.title(), options))

    @_layer(dtypes=("float32", "int8", "uint8"))
    def prelu(self, source, x):
        slopes = self.activation(x.shape[-1:], x.dtype, self.magnitude(1e-4, 0.1))
        slopes.data = self.values(slopes, slopes.shape)
        return self.add("PRELU", [source, slopes], self.result(x, x.shape))

    @_layer(dtypes=("float32", "int8"))
    def squared_difference(self, source, x):
        given, other = self.operand(x)
        largest = max(x.scale or 1, other.scale or 1)
        if not 1e-6 < largest < 1e2:
            return self.reshape(source, x)
        output = self.activation(x.shape, x.dtype, largest * largest * self.magnitude(1, 1000))
        return self.add("SQUARED_DIFFERENCE", [source, given], output)

    @_layer()
    def extreme(self, source, x):
        other = replace(x, shape=x.shape[-1:], data=self.values(x, x.shape[-1:]))
        return self.add(self.pick("MAXIMUM", "MINIMUM"), [source, other], replace(x))

    @_layer()
    def rectifier(self, source, x):
        names = ["RELU", "RELU6", "LEAKY_RELU"] + ["RELU_N1_TO_1", "RELU_0_TO_1"] * (x.dtype != "int16")
        name, output = self.pick(*names, *["ABS"] * (x.dtype != "uint8")), self.result(x, x.shape)
        if (output.scale or 1) < 1e-8:
            return self.reshape(source, x)
        options = ("LeakyRelu", {"alpha": self.pick(0.01, 0.2, 0.5, 1.5)}) if name == "LEAKY_RELU" else None
        return self.add(name, [source], output, options)

    def spanning(self, x, low):
        """An output whose stored values span `low` to 1."""
        if x.dtype in ("float32", "int16"):
            return replace(x, scale=x.scale and 2**-15)
        return replace(x, scale=(1 - low) / 256, zero_point=int(np.iinfo(x.dtype).min) - 128 * low)

    @_layer()
    def squash(self, source, x):
        name, low = self.pick(("LOGISTIC", 0), ("TANH", -1))
        if x.dtype == "int16" and x.scale > 1:
            return self.reshape(source, x)
        return self.add(name, [source], self.spanning(x, low))

    @_layer(dtypes=("float32", "int8", "uint8"))
    def curve(self, source, x):
        name = self.pick("GELU", "HARD_SWISH", *["ELU"] * (x.dtype != "uint8"))
        options = ("Gelu", {"approximate": self.chance(0.5)}) if name == "GELU" else None
        output = self.result(x, x.shape)
        if x.scale and x.scale >= 64 * output.scale:
            return self.reshape(source, x)
        return self.add(name, [source], output, options)

    @_layer()
    def softmax(self, source, x):
        if x.scale and not 1e-7 < x.scale < 1:
            return self.reshape(source, x)
        return self.add("SOFTMAX", [source], self.spanning(x, 0), ("Softmax", {"beta": self.pick(1.0, 0.3, 2.0)}))

    @_layer(dtypes=("int8", "uint8", "int16"))
    def requantize(self, source, x):
        dtype = self.pick(
            *{"uint8": ["int8", "uint8"], "int16": ["int8", "int16"]}.get(x.dtype, ["int8", "uint8", "int16"])
        )
        gain = 256.0 ** (np.dtype(x.dtype).itemsize - np.dtype(dtype).itemsize)
        return self.add("QUANTIZE", [source], self.result(replace(x, dtype=dtype), x.shape, gain))

    @_layer()
    def reduce(self, source, x):
        axes = self.rng.integers(0, len(x.shape), self.integer(1, 2)).tolist()
        keep = self.chance(0.5) or len(x.shape) - len(set(axes)) < 2
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
        name = self.pick("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
        rescales = name in ("MEAN", "SUM") and self.chance(0.7)
        output = self.result(x, shape) if rescales else replace(x, shape=shape)
        return self.add(name, [source, const(axes)], output, ("Reducer", {"keepDims": keep}))

    @_layer()
    def reshape(self, source, x):
        shape, left = [], math.prod(x.shape)
        for _ in range(self.integer(1, 3)):
            shape.append(self.pick(1, self.pick(*(size for size in range(1, left + 1) if left % size == 0))))
            left //= shape[-1]
        written = [*shape, left]
        if self.chance(0.5):
            written[self.integer(0, len(shape))] = -1
        return self.add("RESHAPE", [source, const(written)], replace(x, shape=(*shape, left)))

    @_layer()
    def transpose(self, source, x):
        order = self.rng.permutation(len(x.shape)).tolist()
        return self.add("TRANSPOSE", [source, const(order)], replace(x, shape=tuple(x.shape[axis] for axis in order)))

    @_layer()
    def pad(self, source, x):
        pairs = [[self.pick(0, 0, 0, 1, 2) for _ in "ab"] for _ in x.shape]
        if len(x.shape) == 4 and self.chance(0.7):
            pairs[0] = pairs[3] = [0, 0]
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pairs))
        return self.add("PAD", [source, const(pairs)], replace(x, shape=shape))

    @_layer()
    def strided_slice(self, source, x):
        cuts = [slice(self.integer(0, size - 1), self.pick(size, size + 5), self.pick(1, 1, 2)) for size in x.shape]
        bounds = [const([getattr(cut, part) for cut in cuts]) for part in ("start", "stop", "step")]
        output = replace(x, shape=np.empty(x.shape, bool)[tuple(cuts)].shape)
        return self.add("STRIDED_SLICE", [source, *bounds], output, ("StridedSlice", {}))

    @_layer()
    def concatenation(self, source, x):
        axis = self.integer(0, len(x.shape) - 1)
        other = self.result(x, x.shape) if x.dtype == "uint8" else replace(x)
        other.data = self.values(other, other.shape)
        shape = tuple(size * (1 + (it == axis)) for it, size in enumerate(x.shape))
        members = [source, self.pick(source, other)]
        return self.add("CONCATENATION", members, replace(x, shape=shape), ("Concatenation", {"axis": axis}))


def _agree(ours, theirs, reach):
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    return np.array_equal(ours, theirs) if reach is None else np.allclose(ours, theirs, rtol=0, atol=1e-4 * reach)


def disagreement(seed, backend="auto"):
    """Empty if all is well. Quantised graphs must be identical, and floats are held to the graph's largest value."""
    graph = RandomGraph(seed)
    data, first = build(graph.tensors, graph.operators, graph.outputs), graph.tensors[0]
    batch = graph.values(first, (_BATCH, *first.shape[1:]))
    runners = [litert(data, [item[None]]) for item in batch]
    computed = [operator[2][0] for operator in graph.operators]
    reach = None if first.scale else max(np.abs(it.get_tensor(index)).max() for it in runners for index in computed)
    model = opwright.load_model(data, backend=backend)
    for size in (1, _BATCH):
        results = model.run(batch[:size])
        for index in graph.outputs:
            if not _agree(results[f"t{index}"], np.concatenate([it.get_tensor(index) for it in runners[:size]]), reach):
                return f"t{index} differs at batch {size} in {[operator[0] for operator in graph.operators]}"
    return ""


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        if fault := disagreement(number):
            print(number, fault, flush=True)
