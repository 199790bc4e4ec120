"""MobileNet v1 from the folder of npy files that ACL's example reads. The weights decide the width."""

import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any

from opwright.core.dtypes import Array, DType
from opwright.core.layouts import Layout
from opwright.core.memory import aligned_copy
from opwright.core.schema import quote
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.tensor import TensorInfo, same_but_outer_ones
from opwright.files.npy import native, read_npy
from opwright.graph.builder import Builder
from opwright.graph.form import Constant, Graph, GraphInput, GraphNode, Tensor
from opwright.graph.options import ModelOptions
from opwright.graph.trace import Problems
from opwright.numerics.rounding import round_to_float

PREPROCESSING = {"mean": (127.5,), "std": (127.5,)}

_STRIDES = (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1)
_STATISTICS = {"mean": "moving_mean", "variance": "moving_variance", "gamma": "gamma", "beta": "beta"}
_EPSILON = 0.001
_LOGITS = "Logits_Conv2d_1c_1x1"
_DTYPES = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)

Shape = tuple[int | str, ...]
"""A name stands for a channel count."""


def is_mobilenet(files: Mapping[str, memoryview]) -> bool:
    return any(posixpath.basename(path).lower().startswith("conv2d_") for path in files)


def _shapes() -> dict[str, Shape]:
    def statistics(layer: str, channels: str) -> dict[str, Shape]:
        return {f"{layer}_BatchNorm_{name}": (channels,) for name in _STATISTICS.values()}

    shapes: dict[str, Shape] = {"Conv2d_0_weights": ("C0", 3, 3, 3), **statistics("Conv2d_0", "C0")}
    for block in range(1, len(_STRIDES) + 1):
        before, after = f"C{block - 1}", f"C{block}"
        shapes[f"Conv2d_{block}_depthwise_depthwise_weights"] = (before, 3, 3)
        shapes |= statistics(f"Conv2d_{block}_depthwise", before)
        shapes[f"Conv2d_{block}_pointwise_weights"] = (after, before, 1, 1)
        shapes |= statistics(f"Conv2d_{block}_pointwise", after)
    return shapes | {f"{_LOGITS}_weights": ("classes", f"C{len(_STRIDES)}", 1, 1), f"{_LOGITS}_biases": ("classes",)}


def _read(files: Mapping[str, memoryview], names: Mapping[str, Shape], problems: Problems) -> dict[str, Array]:
    paths: dict[str, list[str]] = {}
    for path in files:
        paths.setdefault(posixpath.basename(path).lower(), []).append(path)
    arrays = {}
    for name in names:
        file = f"{name}.npy"
        try:
            if not (found := paths.get(file.lower())):
                raise refusal("missing_weight", name, f"{file} is missing")
            if len(found) > 1:
                raise refusal("repeated_weight", name, f"{file} is there {len(found)} times: {quote(found)}")
            array = read_npy(files[found[0]], file)
            if not DType.of(array.dtype).is_float:
                raise refusal("weight_dtype", name, f"{file} must hold floats, not {array.dtype.name}")
            arrays[name] = array
        except OpwrightError as error:
            problems.add(error)
    return arrays


def _fitted(arrays: dict[str, Array], shapes: Mapping[str, Shape], problems: Problems) -> dict[str, Array]:
    # Each channel count is what most of its vectors say, so that one wrong file is blamed and not its neighbours.
    votes: dict[int | str, list[int]] = {}
    for name, array in arrays.items():
        if len(shapes[name]) == 1:
            votes.setdefault(shapes[name][0], []).append(array.size)
        elif name == f"{_LOGITS}_weights" and array.ndim == 4 and not array.flags.fnc:
            votes["classes"] = [array.shape[0]]
    counts = {label: max(sizes, key=sizes.count) for label, sizes in votes.items()}
    fitted = {}
    for name, array in arrays.items():
        known = [size if isinstance(size, int) else counts.get(size) for size in shapes[name]]
        if None in known:
            continue  # The files that would tell have been reported.
        shape = tuple(size or 0 for size in known)
        if array.flags.f_contiguous and not same_but_outer_ones(array.shape, shape):
            # ACL's loader reads a Fortran-ordered file as its bytes lie, with the shape reversed.
            array = array.T if same_but_outer_ones(array.shape[::-1], shape) else array
        if same_but_outer_ones(array.shape, shape):
            fitted[name] = native(array).reshape(shape)
        else:
            message = f"{name}.npy has shape {list(array.shape)}, but must have {list(shape)}"
            problems.add(refusal("weight_shape", name, message, list(shape), list(array.shape)))
    return fitted


def import_mobilenet(files: Mapping[str, memoryview], options: ModelOptions) -> Graph:
    problems, shapes = Problems(), _shapes()
    dtype, layout = options.dtype or DType.FLOAT32, options.layout or Layout.NCHW
    if dtype not in _DTYPES:
        message = f"mobilenet_v1 runs in {', '.join(_DTYPES)}, not {dtype}"
        problems.add(refusal("dtype_supported", "dtype", message, code=Code.UNSUPPORTED))
    if layout not in (Layout.NCHW, Layout.NHWC):
        problems.add(refusal("layout", "layout", f"the layout of mobilenet_v1 must be NCHW or NHWC, not {layout}"))
    arrays = _fitted(_read(files, shapes, problems), shapes, problems)
    problems.raise_if_any()

    constants = {}
    for name, array in arrays.items():
        # Variances keep their range and precision; ACL, too, gives bfloat16 layers a float32 bias.
        wide = "BatchNorm" in name or (dtype is DType.BFLOAT16 and array.ndim == 1)
        constants[name] = Constant.of(aligned_copy(round_to_float(array, DType.FLOAT32 if wide else dtype)))
    side = options.resolution or (160 if len(arrays["Conv2d_0_weights"]) == 24 else 224)
    shape = (1, side, side, 3) if layout is Layout.NHWC else (1, 3, side, side)
    rounds = () if dtype is DType.FLOAT32 else (DType.FLOAT32,)
    source = GraphInput(
        TensorInfo(shape=shape, dtype=dtype, layout=layout), {0: "batch"}, rounds=rounds, fixed_batch=True
    )
    return Graph("mobilenet_v1", {"input": source}, constants, _nodes(), ["output"])


def _translate(
    operator: str, params: dict[str, Any], ports: list[str], builder: Builder, inputs: list[Tensor | None]
) -> Tensor:
    given = dict(zip(ports, inputs))
    image, weights = given["input"], given.get("weights")
    assert image
    if weights and image.info.layout is Layout.NHWC:
        given["weights"] = builder.permute(weights, (0, 2, 3, 1) if weights.rank == 4 else (1, 2, 0))
    if operator == "reshape":
        params = {"shape": (image.shape[0], image.info.extent("C"))}
    return builder.emit(operator, params, given)["output"]


def _nodes() -> list[GraphNode]:
    nodes: list[GraphNode] = []

    def add(name: str, operator: str, params: dict[str, Any], **weights: str) -> None:
        inputs = {"input": nodes[-1].name if nodes else "input", **weights}
        translate = partial(_translate, operator, params, list(inputs))
        nodes.append(GraphNode(name, operator, list(inputs.values()), [name], translate))

    def layer(name: str, operator: str, weights: str, stride: int) -> None:
        # At even sizes this is the example's (1, 1), or (0, 1) with stride 2. At odd ones it is as in training.
        add(name, operator, {"strides": stride, "padding": "same_upper"}, weights=weights)
        statistics = {port: f"{name}_BatchNorm_{file}" for port, file in _STATISTICS.items()}
        add(f"{name}_BatchNorm", "batch_norm", {"epsilon": _EPSILON}, **statistics)
        add(f"{name}_Relu6", "activation", {"function": "bounded_relu", "a": 6})

    layer("Conv2d_0", "conv2d", "Conv2d_0_weights", 2)
    for block, stride in enumerate(_STRIDES, 1):
        layer(f"Conv2d_{block}_depthwise", "depthwise_conv2d", f"Conv2d_{block}_depthwise_depthwise_weights", stride)
        layer(f"Conv2d_{block}_pointwise", "conv2d", f"Conv2d_{block}_pointwise_weights", 1)
    add("Logits_AvgPool_1a", "pool2d", {"kind": "avg", "window": "global"})
    add(_LOGITS, "conv2d", {}, weights=f"{_LOGITS}_weights", bias=f"{_LOGITS}_biases")
    add("Logits_Reshape", "reshape", {})
    add("output", "softmax", {"axis": -1})
    return nodes
