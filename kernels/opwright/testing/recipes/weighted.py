"""Cases for convolutions and matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from opwright.core.call import Convention
from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.tensor import Quantization, TensorInfo
from opwright.testing.recipes.draft import Draft, extents_of, recipe
from opwright.testing.recipes.narrow import blocked_length, is_scaled, scaled_operands
from opwright.testing.recipes.sliding import draw_sizes, draw_slides
from opwright.testing.recipes.values import TIES, allows_special, fill, near_zero, plain, put

_MOST_PRODUCTS = 2_000_000


def _weights(draft: Draft, port: str, source: TensorInfo, shape: Sequence[int], axis: int, ties: bool) -> TensorInfo:
    """Symmetric int8, often with a scale for each channel; or uint8 with a zero point."""
    dtype = draft.stated(port).dtype or (DType.INT8 if source.dtype is DType.INT16 else source.dtype)
    quantization = draft.quantization(dtype, draft.scale(exact=ties))
    if quantization and dtype is not DType.UINT8:
        count = shape[axis] if port == "weights" and draft.chance(0.5) else 1
        factors = 2.0 ** (draft.numbers.integers(-1, 1, count) if ties else draft.numbers.uniform(-1, 1, count))
        scales = (quantization.scale[0] * factors).astype(np.float32).tolist() or [1.0]
        quantization = Quantization(scale=scales, axis=axis if count > 1 else None)
    return draft.tensor(port, shape, dtype, quantization=quantization)


def _finish(draft: Draft, ports: tuple[str, str], terms: int, channels: int, ties: bool, bias: str = "bias") -> None:
    """Values, a bias, an activation, and an output scale under which few results saturate."""
    source, weights = (draft.inputs[port] for port in ports)
    activation = draft.param("activation", draft.pick("identity", "identity", "relu", "relu6"))
    linear = activation == "identity" or getattr(activation, "is_identity", False)
    biased = bias in draft.call.inputs or draft.chance(0.7 if ports[0] == "input" else 0.3)
    if source.dtype.is_float:
        fill(draft, ports[0], special=linear and allows_special(draft, compares=False))
        put(draft, ports[1], plain(draft, ports[1], 1 / math.sqrt(max(terms, 1))))
        if biased:
            draft.tensor(bias, [channels], source.dtype)
            put(draft, bias, plain(draft, bias))
        return
    if ties:
        draft.aims.append(TIES)
        stored = [put(draft, port, near_zero(draft, port, 3)) for port in ports]
    else:
        symmetric = np.maximum(plain(draft, ports[1]), -127 if weights.dtype is DType.INT8 else -np.inf)
        stored = [fill(draft, ports[0]), put(draft, ports[1], symmetric)]
    x, w = (np.append(array.astype(float) - info.zero_point, 0) for array, info in zip(stored, (source, weights)))
    reach = 2.5 * math.sqrt(terms * np.mean(x**2) * np.mean(w**2)) + terms * abs(x.mean() * w.mean()) + 1
    if biased:
        draft.tensor(bias, [channels], DType.INT32)
        put(draft, bias, draft.numbers.uniform(-0.5, 0.5, draft.inputs[bias].shape) * min(reach + 8, 2**30))
    dtype = draft.stated_output.dtype or source.dtype
    step = max(reach / 2 ** (8 * dtype.itemsize - 1), 2)
    step = 2.0 ** math.ceil(math.log2(step)) if ties else step * draft.random.uniform(0.8, 1.5)
    scale = float(np.float32(source.scale * weights.scale * step))
    draft.outputs["output"] = {"quantization": draft.quantization(dtype, scale)}


def _stated_channels(draft: Draft) -> int | None:
    """The output channels, if a stated bias or list of scales tells them."""
    bias, quantization = draft.stated("bias").shape, draft.stated("weights").quantization
    return bias[-1] if bias else len(quantization.scale) if quantization and quantization.per_channel else None


def _weights_order(draft: Draft, layout: Layout, depthwise: bool, transposed: bool) -> str:
    """The order that the convention expects, so that a stated shape of the weights means what it means in compute."""
    convention, spatial, stated = draft.call.convention or Convention.ACL, layout.spatial, draft.stated("weights")
    last = layout.channels_last if convention is Convention.ACL else convention is Convention.TFLITE
    last = stated.layout.channels_last if stated.layout else last
    if depthwise:
        short = convention is Convention.ACL if stated.shape is None else len(stated.shape) < 4
        order = ("HWO" if last else "OHW") if short else "IHWO" if last else "OIHW"
    elif spatial == "DHW" and last and not transposed:
        order = "DHWIO"
    elif transposed and spatial == "DHW" and convention is Convention.TFLITE:
        order = "DHWOI"
    else:
        outer, inner = "IO" if transposed and convention in (Convention.ONNX, Convention.PYTORCH) else "OI"
        order = outer + spatial + inner if last else outer + inner + spatial
    return str(draft.param("weights_layout", order))


@recipe("conv2d", "conv3d", "depthwise_conv2d", "conv_transpose2d", "conv_transpose3d")
def convolution(draft: Draft) -> None:
    name, ties = draft.operator.name, draft.chance(0.25)
    depthwise, transposed, layout = "depthwise" in name, "transpose" in name, draft.layout(int(name[-2]))
    order = _weights_order(draft, layout, depthwise, transposed)
    known, image = extents_of(draft.stated("weights"), order), extents_of(draft.stated(), layout)
    outputs = extents_of(draft.stated_output, layout).get("C") or _stated_channels(draft)
    square = draft.window() if draft.chance(0.35) else None
    window = tuple(known.get(letter) or square or draft.window() for letter in layout.spatial)
    if depthwise:
        outputs = known.get("O", outputs)
        multiplier = outputs // image["C"] if outputs and image.get("C") else draft.pick(1, 1, 1, 2, 3)
        if not outputs:
            multiplier = min(multiplier, draft.limits.max_channels // draft.limits.channel_multiple)
        multiplier = max(draft.param("depth_multiplier", multiplier), 1)
        channels = image.get("C", outputs // multiplier if outputs else draft.channels(multiplier))
        outputs, each = channels * multiplier, 1
        extents = {"O": outputs, "I": 1}
    else:
        most = min(draft.limits.max_channels // draft.limits.channel_multiple, 4)
        groups = max(draft.param("groups", 1 if draft.chance(0.85) else draft.between(min(2, most), most)), 1)
        channels = known["I"] * (1 if transposed else groups) if "I" in known else groups * draft.channels(groups)
        outputs = known["O"] * (groups if transposed else 1) if "O" in known else outputs
        channels, outputs = image.get("C", channels), outputs or groups * draft.channels(groups)
        each = channels // groups
        extents = {"O": outputs // groups, "I": channels} if transposed else {"O": outputs, "I": each}
    slides, same = draw_slides(draft, window, 3)
    if transposed:
        sizes = {"N": draft.batch(), **{letter: draft.size(12 // len(window)) for letter in layout.spatial}}
        draft.param("output_padding", tuple(draft.between(0, slide.stride - 1) for slide in slides))
    else:
        sizes = draw_sizes(draft, layout, slides, same)
    terms = each * math.prod(window)
    cells = math.prod(size for letter, size in sizes.items() if letter != "C")
    draft.prefer(image or known or cells * outputs * terms <= _MOST_PRODUCTS * draft.most_elements // 20_000)
    source = draft.image(layout, sizes | {"C": channels}, draft.dtype(), draft.scale(exact=ties))
    extents |= dict(zip(layout.spatial, window))
    _weights(draft, "weights", source, [extents.get(letter, 1) for letter in order], max(order.find("O"), 0), ties)
    _finish(draft, ("input", "weights"), terms, outputs, ties)


def _matrix(draft: Draft, port: str, transposed: bool) -> tuple[int | None, int | None]:
    """The rows and columns of a stated operand."""
    *_, rows, columns = (None, None, *(draft.stated(port).shape or ()))
    return (columns, rows) if transposed else (rows, columns)


def _depth(draft: Draft) -> int:
    """Now and then a sum is longer than float16 can count."""
    if block := draft.given.get("block_size"):
        return blocked_length(draft, block)
    long = draft.growth > 0.3 and draft.chance(0.03) and "max_channels" not in draft.limits.model_fields_set
    return -(-2100 // draft.limits.channel_multiple) * draft.limits.channel_multiple if long else draft.channels()


def _source(draft: Draft, port: str, shape: Sequence[int], ties: bool) -> TensorInfo:
    dtype = draft.dtype(port, (DType.FLOAT32, DType.FLOAT16) if draft.operator.name == "gemm" else ())
    return draft.tensor(port, shape, dtype, quantization=draft.quantization(dtype, draft.scale(exact=ties)))


@recipe("fully_connected")
def fully_connected(draft: Draft) -> None:
    transposed, ties = draft.given.get("transpose_weights", True), draft.chance(0.25)
    depth, outputs = _matrix(draft, "weights", transposed)
    *_, rows, columns = (None, None, *(draft.stated_output.shape or ()))
    flattened = (draft.stated().shape or ())[-draft.given.get("flattened_axes", 1) :]
    depth = depth or (math.prod(flattened) if flattened else _depth(draft))
    outputs = outputs or columns or _stated_channels(draft) or draft.channels()
    if is_scaled(draft, ("input", "weights")):
        shapes = {
            "input": [rows or draft.size(), depth],
            "weights": [outputs, depth] if transposed else [depth, outputs],
        }
        scaled_operands(draft, shapes, (-1, -1 if transposed else -2))
        return
    source = _source(draft, "input", [rows or draft.batch(), depth], ties)
    _weights(draft, "weights", source, [outputs, depth] if transposed else [depth, outputs], int(not transposed), ties)
    _finish(draft, ("input", "weights"), depth, outputs, ties)


@recipe("matmul", "gemm")
def product(draft: Draft) -> None:
    gemm, ties = draft.operator.name == "gemm", draft.chance(0.25)
    turn_a, turn_b = (draft.param(f"transpose_{port}", draft.chance(0.25)) for port in "ab")
    (rows, depth), (depth_of_b, columns) = _matrix(draft, "a", turn_a), _matrix(draft, "b", turn_b)
    *_, wanted_rows, wanted_columns = (None, None, *(draft.stated_output.shape or ()))
    rows, depth = rows or wanted_rows or draft.size(), depth or depth_of_b or _depth(draft)
    columns = columns or wanted_columns or _stated_channels(draft) or draft.channels()
    batch = [] if gemm or draft.chance(0.5) else [draft.batch()]
    for spec in (draft.stated_output, draft.stated("b"), draft.stated("a")):
        batch = list(spec.shape[:-2]) if spec.shape else batch
    if gemm:
        draft.param("alpha", draft.pick(1, 1, 0.5, -2))
        draft.param("beta", draft.pick(1, 1, 0.25, -1))
    first, second = [depth, rows] if turn_a else [rows, depth], [columns, depth] if turn_b else [depth, columns]
    if is_scaled(draft, ("a", "b")):
        scaled_operands(draft, {"a": first, "b": second}, (-2 if turn_a else -1, -1 if turn_b else -2))
        return
    source = _source(draft, "a", batch + first, ties)
    shape = draft.pick(batch, []) + second
    _weights(draft, "b", source, shape, -1, ties)
    _finish(draft, ("a", "b"), depth, columns, ties, "c" if gemm else "bias")
