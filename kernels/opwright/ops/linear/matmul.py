"""Matrix products: matmul and gemm."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import ACL_LAYER_TYPES, FLOATS, Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Real
from opwright.core.tensor import TensorInfo
from opwright.numerics.accumulation import is_half, matrix_factors
from opwright.numerics.activations import NO_ACTIVATION, FusedActivation
from opwright.numerics.bounds import Bands
from opwright.numerics.formula import Formula, Index, SumRows, flat_sum
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.alternatives import setting
from opwright.ops.contract.bounds import activated, magnitudes, sum_band, wide_results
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
from opwright.ops.contract.parts import broadcast_followers, following
from opwright.ops.linear.scaled import MatrixOperator, ScaledParams, is_scaled, scale_ports
from opwright.ops.linear.sums import product_formula, product_part, zero_points
from opwright.ops.linear.weighted import BIAS, QUANTIZED, zero_point_ports
from opwright.ops.registry import register

_OPERANDS = (Port("a", "[..., rows, K], or a vector [K]."), Port("b", "[..., K, columns], or a vector [K]."))


class Transposes(Params):
    transpose_a: bool = False
    """Whether the last two axes of a are swapped first (ACL's adj_lhs). It does nothing to a vector."""
    transpose_b: bool = False
    """The same for b (ACL's adj_rhs)."""


class MatmulParams(ScaledParams, Transposes):
    """Those of every sum of products, and the transposes."""


class GemmParams(Transposes):
    alpha: Real = 1.0
    beta: Real = 1.0
    """With 0, c is not read."""
    activation: FusedActivation = NO_ACTIVATION


class GemmShape(NamedTuple):
    """[*batch, rows, depth] times [*batch, depth, columns]. Each operand's batch axes are padded to one rank."""

    a_batch: tuple[int, ...]
    b_batch: tuple[int, ...]
    rows: int
    depth: int
    columns: int

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(b if a == 1 else a for a, b in zip(self.a_batch, self.b_batch))

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.batch, self.rows, self.columns


def _matrix_shapes(inputs: Infos, params: Transposes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    def swapped(shape: tuple[int, ...], swap: bool) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1], shape[-2]) if swap else shape

    a, b = inputs["a"].shape, inputs["b"].shape
    a = (1, *a) if len(a) == 1 else swapped(a, params.transpose_a)
    b = (*b, 1) if len(b) == 1 else swapped(b, params.transpose_b)
    return (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b


def gemm_shape(node: Node[Any]) -> GemmShape:
    """The sizes of a matmul or gemm, after transposing. A vector counts as one row of a, or one column of b."""
    a, b = _matrix_shapes(node.inputs, node.params)
    return GemmShape(a[:-2], b[:-2], a[-2], a[-1], b[-1])


def _check_product(rules: Rules, params: Transposes) -> tuple[GemmShape, TensorInfo]:
    if not all([rules.rank("a", 1, 8), rules.rank("b", 1, 8)]):
        rules.stop_if_broken()
    left, right = rules.inputs["a"], rules.inputs["b"]
    a, b = _matrix_shapes(rules.inputs, params)
    shapes = f"a is {list(left.shape)} and b is {list(right.shape)}"
    message = f"the rows of a have {a[-1]} values, but the columns of b have {b[-2]} ({shapes})"
    rules.require(a[-1] == b[-2], "inner_size", "inputs.b.shape", message, a[-1], b[-2])
    fits = all(ours == theirs or 1 in (ours, theirs) for ours, theirs in zip(a[:-2], b[:-2]))
    rules.require(fits, "broadcast", "inputs.b.shape", f"the batch axes do not broadcast ({shapes})")
    product = GemmShape(a[:-2], b[:-2], a[-2], a[-1], b[-1])
    shape = (*product.batch, *[product.rows] * (left.rank > 1), *[product.columns] * (right.rank > 1))
    return product, left.replace(shape=shape, layout=None)


def _column_axis(b: TensorInfo, params: Transposes) -> int | None:
    return b.rank - 1 - params.transpose_b if b.rank > 1 else None


def _matrices(a: Array, b: Array, params: Transposes) -> tuple[Array, Array]:
    a = a[None] if a.ndim == 1 else a.swapaxes(-1, -2) if params.transpose_a else a
    b = b[:, None] if b.ndim == 1 else b.swapaxes(-1, -2) if params.transpose_b else b
    return a, b


def _multiply(a: Array, b: Array, params: Transposes) -> Array:
    return np.asarray(np.matmul(*_matrices(a, b, params)))


def _rows_and_columns(node: Node[Any], inputs: Arrays, index: Index) -> tuple[Array, Array]:
    """Those that meet in some outputs, in float64."""
    (a, b), (*batch, row, column) = _matrices(inputs["a"], inputs["b"], node.params), index
    a, b = (np.broadcast_to(it, (*gemm_shape(node).batch, *it.shape[-2:])) for it in (a, b.swapaxes(-1, -2)))
    return a[*batch, row].astype(np.float64), b[*batch, column].astype(np.float64)


def _followers(node: Node[Any], *broadcast: str) -> dict[int, dict[str, int]]:
    """The inputs' axes that run with each axis of the output. `broadcast` names inputs that broadcast to it."""
    a, b, params, batch = node.inputs["a"], node.inputs["b"], node.params, len(gemm_shape(node).batch)
    own = [
        {port: axis - batch - 2 for port in "ab" if node.inputs[port].rank >= batch + 2 - axis} for axis in range(batch)
    ]
    own += [{"a": -2 + params.transpose_a}] * (a.rank > 1) + [{"b": -1 - params.transpose_b}] * (b.rank > 1)
    others = broadcast_followers(node, range(len(own)), broadcast)
    return {axis: ports | others[axis] for axis, ports in enumerate(own)}


class Matmul(MatrixOperator[MatmulParams]):
    """a @ b + bias, with NumPy's rules for batch axes and vectors, and a fused activation.

    8- and 16-bit operands are summed and requantised, and b may have a scale for each column; an output stated as
    int32 is the raw sums. Wider integers wrap. With a narrow float, a_scale or b_scale, the operands' real values are
    multiplied, and the output is a float.
    """

    name = "matmul"
    acl_dtypes = (*ACL_LAYER_TYPES, DType.BFLOAT16)
    aliases = (
        *("GEMMLowpMatrixMultiplyCore", "GEMMLowpOutputStage", "MatMulInteger", "QLinearMatMul", "BATCH_MATMUL"),
        *("mm", "bmm", "scaled_mm"),
    )
    params = MatmulParams
    multiplied = ("a", "b")
    inputs = (*_OPERANDS, BIAS, *zero_point_ports("a", "b"), *scale_ports("a", "b"))
    dtypes = (*FLOATS, *QUANTIZED, DType.INT32, DType.UINT32, DType.INT64, DType.UINT64)
    example = Example({}, {"a": {"shape": [2, 3, 8], "dtype": "float32"}, "b": {"shape": [8, 4], "dtype": "float32"}})

    def infer(self, rules: Rules, params: MatmulParams) -> tuple[MatmulParams, Infos]:
        self.check_types(rules, params)
        product, shaped = _check_product(rules, params)
        axis = _column_axis(rules.inputs["b"], params)
        explicit, output = self.output_stage(rules, params, shaped, product.columns, axis)
        return explicit, {"output": output}

    def depth_axes(self, params: MatmulParams) -> tuple[int, int]:
        return -2 if params.transpose_a else -1, -1 if params.transpose_b else -2

    def multiply(self, node: Node[MatmulParams], inputs: Arrays) -> Array:
        b = self.centred(node, inputs, "b", _column_axis(node.inputs["b"], node.params))
        if is_half(node.params.accumulator):
            product, factors = (
                gemm_shape(node),
                matrix_factors(*_matrices(self.centred(node, inputs, "a"), b, node.params)),
            )
            result = self.finish_narrow(node, (*product.batch, product.rows, product.columns), factors, inputs)
            return result.reshape(node.output.shape)
        sums = _multiply(self.centred(node, inputs, "a"), b, node.params)
        return self.finish(node, sums, inputs).reshape(node.output.shape)

    def work(self, node: Node[MatmulParams]) -> int:
        return node.output.size * max(gemm_shape(node).depth, 1)

    def part(self, node: Node[MatmulParams], region: Region) -> Part | None:
        columns = node.output.rank - 1 if node.inputs["b"].rank > 1 else -1
        return product_part(node, region, self.with_scales(node, _followers(node, "bias", "b_zero_point")), columns)

    def formula(self, node: Node[MatmulParams], inputs: Arrays) -> Formula | None:
        if is_scaled(node):
            return self.formula(*self.unscaled(node, inputs))

        def factors(index: Index) -> tuple[Array, Array, Array]:
            rows, columns = _rows_and_columns(node, inputs, index)
            points = zero_points(node, inputs, "b", index[-1])[:, None]
            return rows - zero_points(node, inputs, "a"), columns - points, index[-1]

        product = gemm_shape(node)
        return product_formula(node, inputs, product.shape, flat_sum("each sum", product.depth), factors)

    def acl_refusals(self, node: Node[MatmulParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        sizes = gemm_shape(node)
        # GEMM serves a single matrix b.
        if sizes.a_batch != sizes.b_batch and math.prod(sizes.b_batch) > 1:
            yield "batch axes that broadcast"


class Gemm(Operator[GemmParams]):
    """alpha * a @ b + beta * c on floats, and a fused activation."""

    name = "gemm"
    aliases = ("addmm",)
    params = GemmParams
    multiplied, fitted = ("a", "b"), ("alpha", "beta")
    inputs = (*_OPERANDS, Port("c", "A bias, or any tensor that broadcasts to the output.", Arity.OPTIONAL))
    example = Example(
        {"alpha": 0.5},
        {
            "a": {"shape": [3, 8], "dtype": "float32"},
            "b": {"shape": [8, 4], "dtype": "float32"},
            "c": {"shape": [4], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: GemmParams) -> tuple[GemmParams, Infos]:
        rules.dtype("a", FLOATS)
        rules.same_dtype("b", "a")
        _, output = _check_product(rules, params)
        if c := rules.inputs.get("c"):
            rules.same_dtype("c", "a")
            message = f"c, {list(c.shape)}, does not broadcast to the output, {list(output.shape)}"
            pairs = zip(reversed(c.shape), reversed(output.shape))
            fits = c.rank <= output.rank and all(size in (1, wanted) for size, wanted in pairs)
            rules.require(fits, "broadcast", "inputs.c.shape", message, list(output.shape), list(c.shape))
        return params.replace(activation=params.activation.resolved(rules)), {"output": output}

    def reference(self, node: Node[GemmParams], inputs: Arrays) -> Arrays:
        params, wide = node.params, {name: array.astype(np.float64) for name, array in inputs.items()}
        sums = params.alpha * _multiply(wide["a"], wide["b"], params).reshape(node.output.shape)
        if "c" in wide and params.beta:
            sums = sums + params.beta * wide["c"]
        return {"output": round_to_float(params.activation.apply(sums), node.output.dtype)}

    def work(self, node: Node[GemmParams]) -> int:
        return node.output.size * max(gemm_shape(node).depth, 1)

    def error_bound(self, node: Node[GemmParams], inputs: Arrays) -> Bands:
        params = node.params
        exact = wide_results(node, inputs, activation=NO_ACTIVATION)["output"]
        sizes = wide_results(
            node, magnitudes(inputs), activation=NO_ACTIVATION, alpha=abs(params.alpha), beta=abs(params.beta)
        )
        band = sum_band(node, exact, sizes["output"], gemm_shape(node).depth + 1, roundings=3)
        return {"output": activated(node, band, params.activation)}

    def alternatives(self, node: Node[GemmParams]) -> Iterator[Alternative]:
        yield setting(node, "alpha was ignored", alpha=1.0)
        if "c" in node.inputs:
            yield setting(node, "c was left out", CauseKind.BIAS, beta=0.0)
            yield setting(node, "beta was ignored", beta=1.0)

    def part(self, node: Node[GemmParams], region: Region) -> Part | None:
        return following(node, region, _followers(node, "c"))

    def formula(self, node: Node[GemmParams], inputs: Arrays) -> Formula | None:
        params, product = node.params, gemm_shape(node)
        of = flat_sum("each sum", product.depth)
        c = np.broadcast_to(inputs["c"] if "c" in inputs and params.beta else 0, node.output.shape)

        def gather(index: Index) -> SumRows:
            offsets = params.beta * c.reshape(product.shape)[index].astype(np.float64)
            factors = _rows_and_columns(node, inputs, index)
            return SumRows(of, *factors, lambda sums: params.activation.apply(params.alpha * sums + offsets))

        return Formula(product.shape, (), (of,), gather, multiplies=True)


register("products", Matmul(), Gemm())
