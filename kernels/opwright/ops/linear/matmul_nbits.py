"""A matrix product whose weights are packed in 2, 4 or 8 bits, with a scale for each block."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.numerics.bounds import Bands
from opwright.numerics.formula import Formula, Index, SumRows, flat_sum
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.alternatives import Change, editing
from opwright.ops.contract.bounds import sum_band
from opwright.ops.contract.operator import (
    Alternative,
    Arity,
    Arrays,
    CauseKind,
    Example,
    Infos,
    Node,
    Operator,
    Part,
    Port,
    Region,
)
from opwright.ops.contract.parts import cut_info, following
from opwright.ops.registry import register

BITS = (2, 4, 8)
LEAST_BLOCK = 16
INPUT_STEPS = 127


class MatmulNbitsParams(Params):
    bits: Int = 4
    """The width of one weight: 2, 4 or 8."""
    block_size: Int | None = None
    """How many weights along K share a scale: a power of two, and at least 16. Left out: as the weights' shape says."""
    quantize_input: bool = False
    """Whether each block of the input is first rounded to whole steps of a 127th of its largest magnitude, ties to
    even. This is ONNX Runtime's accuracy_level 4. A NaN or an infinity then makes its whole row NaN."""


def _fields(packed: Array, bits: int) -> Array:
    """The unsigned values along the last axis, lowest field first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    values = (packed[..., None] >> shifts) & (2**bits - 1)
    return np.asarray(values).reshape(*packed.shape[:-1], packed.shape[-1] * len(shifts))


def _with_fields_reversed(bits: int, packed: Array) -> Array:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(np.bitwise_or.reduce(_fields(packed[..., None], bits) << shifts[::-1], -1))


def _real_weights(node: Node[MatmulNbitsParams], inputs: Arrays) -> Array:
    """[N, K] in float64."""
    bits, (columns, blocks, block_bytes) = node.params.bits, inputs["weights"].shape
    zero_point = inputs.get("zero_point", np.full((columns, blocks), 2.0 ** (bits - 1)))
    if zero_point.dtype == np.uint8:
        zero_point = _fields(zero_point.reshape(columns, -(-blocks * bits // 8)), bits)[:, :blocks]
    zero_point, scale = (it.astype(np.float64).reshape(columns, blocks, 1) for it in (zero_point, inputs["scale"]))
    real = (_fields(inputs["weights"], bits) - zero_point) * scale
    return np.asarray(real.reshape(columns, blocks * block_bytes * 8 // bits)[:, : node.input.shape[-1]])


def _real_input(node: Node[MatmulNbitsParams], x: Array) -> Array:
    """As it is multiplied, in float64. Its steps are worked out in float32, unless it is wider."""
    if not node.params.quantize_input:
        return x.astype(np.float64)
    depth, size = x.shape[-1], node.params.block_size or LEAST_BLOCK
    x = np.pad(x if x.dtype == np.float64 else x.astype(np.float32), [(0, 0)] * (x.ndim - 1) + [(0, -depth % size)])
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // size, size)
    with np.errstate(all="ignore"):
        scale = np.abs(blocks).max(-1, keepdims=True) / INPUT_STEPS
        steps = np.rint(blocks / np.where(scale == 0, 1, scale)).clip(-INPUT_STEPS, INPUT_STEPS)
        return np.asarray(steps.astype(np.float64) * scale).reshape(x.shape)[..., :depth]


def _check_table(rules: Rules, port: str, rows: int, columns: int) -> None:
    shape, wanted = list(rules.inputs[port].shape), [rows, columns]
    message = f"{port} must have the shape {wanted}, or those values in one axis, not {shape}"
    rules.require(shape in (wanted, [rows * columns]), "block_table", f"inputs.{port}.shape", message, wanted, shape)


def _check_types(rules: Rules) -> None:
    rules.dtype("input", FLOATS)
    rules.dtype("weights", (DType.UINT8,))
    for port, info in rules.inputs.items():
        if port in ("scale", "bias") or (port == "zero_point" and info.dtype is not DType.UINT8):
            rules.same_dtype(port, "input")
        message = f"{port} takes no quantization; the scales and zero points are inputs"
        rules.require(not info.quantization, "not_quantized", f"inputs.{port}.quantization", message)


class MatmulNbits(Operator[MatmulNbitsParams]):
    """input @ ((weights - zero_point) * scale).T + bias, for unsigned weights that are packed into bytes along K.

    The tensors lie as those of ONNX Runtime's MatMulNBits do. The CPU kernel reads them so, and never widens them.
    """

    name = "matmul_nbits"
    params = MatmulNbitsParams
    inputs = (
        Port("input", "[..., K], of a float type."),
        Port("weights", "uint8 [N, blocks, bytes of a block], lowest field first. The last block may be partly used."),
        Port("scale", "[N, blocks], of the input's type."),
        Port(
            "zero_point",
            "uint8 [N, bytes], packed as the weights are, or [N, blocks] of the input's type. Left out: 2^(bits - 1).",
            Arity.OPTIONAL,
        ),
        Port("bias", "[N], of the input's type.", Arity.OPTIONAL),
    )
    derived, multiplied = ("block_size",), ("input",)
    example = Example(
        {"bits": 4},
        {
            "input": {"shape": [2, 64], "dtype": "float32"},
            "weights": {"shape": [3, 2, 16], "dtype": "uint8"},
            "scale": {"shape": [3, 2], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: MatmulNbitsParams) -> tuple[MatmulNbitsParams, Infos]:
        _check_types(rules)
        rules.rank("input", 1, 8)
        rules.rank("weights", 3)
        rules.require(params.bits in BITS, "bits", "params.bits", f"bits must be 2, 4 or 8, not {params.bits}")
        rules.stop_if_broken()
        source, shape = rules.inputs["input"], list(rules.inputs["weights"].shape)
        columns, depth = shape[0], source.shape[-1]
        size = shape[2] * 8 // params.bits if params.block_size is None else params.block_size
        message = f"a block must hold a power of two of weights, and at least {LEAST_BLOCK}, not {size}"
        if not rules.require(size >= LEAST_BLOCK and size.bit_count() == 1, "block_size", "params.block_size", message):
            rules.stop_if_broken()
        blocks = -(-depth // size)
        wanted = [columns, blocks, size * params.bits // 8]
        message = f"{depth} weights of {params.bits} bits in blocks of {size} have the shape {wanted}, not {shape}"
        rules.require(shape == wanted, "inner_size", "inputs.weights.shape", message, wanted, shape)
        _check_table(rules, "scale", columns, blocks)
        if zero_point := rules.inputs.get("zero_point"):
            packed = zero_point.dtype is DType.UINT8
            _check_table(rules, "zero_point", columns, -(-blocks * params.bits // 8) if packed else blocks)
        if bias := rules.inputs.get("bias"):
            message = f"bias must have the shape [{columns}], not {list(bias.shape)}"
            rules.require(bias.shape == (columns,), "bias_shape", "inputs.bias.shape", message)
        output = source.replace(shape=(*source.shape[:-1], columns), layout=None)
        return params.replace(block_size=size), {"output": output}

    def reference(self, node: Node[MatmulNbitsParams], inputs: Arrays) -> Arrays:
        x, bias = _real_input(node, inputs["input"]), np.asarray(inputs.get("bias", 0), np.float64)
        return {"output": round_to_float(x @ _real_weights(node, inputs).T + bias, node.output.dtype)}

    def work(self, node: Node[MatmulNbitsParams]) -> int:
        return node.output.size * max(node.input.shape[-1], 1)

    def error_bound(self, node: Node[MatmulNbitsParams], inputs: Arrays) -> Bands:
        x, bias = _real_input(node, inputs["input"]), np.asarray(inputs.get("bias", 0), np.float64)
        weights = _real_weights(node, inputs).T
        magnitude = np.abs(x) @ np.abs(weights) + np.abs(bias)
        # A term rounds when the zero point is taken off, when it is scaled, and when it is multiplied.
        return {"output": sum_band(node, x @ weights + bias, magnitude, len(weights) + ("bias" in inputs), 3)}

    def alternatives(self, node: Node[MatmulNbitsParams]) -> Iterator[Alternative]:
        bits = node.params.bits
        if bits < 8:
            phrase = "the fields of each byte were read highest first"
            reversed_fields = editing(CauseKind.WEIGHTS, phrase, "weights", partial(_with_fields_reversed, bits))
            yield replace(reversed_fields, name=Change.PACKING_ORDER)
        sign_bits = np.uint8(255 // (2**bits - 1) << (bits - 1))
        yield editing(CauseKind.WEIGHTS, "the weights were read as signed", "weights", lambda it: it ^ sign_bits)
        if "zero_point" in node.inputs:
            yield editing(CauseKind.QUANTIZATION, "the zero points were left out", "zero_point", np.zeros_like)
        if "bias" in node.inputs:
            yield editing(CauseKind.BIAS, "the bias was left out", "bias", np.zeros_like)

    def part(self, node: Node[MatmulNbitsParams], region: Region) -> Part | None:
        last, columns = node.input.rank - 1, region[-1]
        part = following(node, region, {axis: {"input": axis} for axis in range(last)} | {last: {}})
        for port in node.inputs.keys() - {"input"}:
            # A table may have its rows one after another in a single axis.
            each = node.inputs[port].shape[0] // node.output.shape[-1]
            rows = {0: slice(columns.start * each, columns.stop * each)}
            part.node.inputs[port], part.inputs[port] = cut_info(node.inputs[port], rows)
        return part

    def formula(self, node: Node[MatmulNbitsParams], inputs: Arrays) -> Formula | None:
        rows, count = inputs["input"].reshape(-1, node.input.shape[-1]), node.output.shape[-1]
        of = flat_sum("each sum", rows.shape[1])

        def gather(index: Index) -> SumRows:
            row, column = index
            tables = {port: it.reshape(count, -1)[column] for port, it in inputs.items() if port != "input"}
            weights = _real_weights(node, tables | {"weights": inputs["weights"][column]})
            bias = np.asarray(tables.get("bias", 0), np.float64).reshape(-1)
            return SumRows(of, _real_input(node, rows[row]), weights, lambda sums: sums + bias)

        return Formula((len(rows), count), (), (of,), gather, multiplies=True)


register("products", MatmulNbits())
