"""Passes that recognise layers which an exporter has written out in primitives."""

import math

from opwright.core.dtypes import DType
from opwright.graph.builder import Operation
from opwright.graph.passes.rewriter import Rewriter, is_plain
from opwright.graph.tensor import Tensor

_MOST_FACTORS = 6
_GELU_CUBE = 0.044715
_TOLERANCES = {DType.FLOAT64: 1e-14, DType.FLOAT32: 1e-6, DType.FLOAT16: 1e-3, DType.BFLOAT16: 4e-3}


class _Match:
    """Looks back from one operation, and remembers those that it passes."""

    def __init__(self, rewriter: Rewriter, last: Operation) -> None:
        self.rewriter, self.passed = rewriter, [last]
        # Exporters write constants with as few digits as their type holds.
        self._tolerance = _TOLERANCES.get(last.output.dtype, 0.0)

    def near(self, value: float | None, wanted: float) -> bool:
        return value is not None and math.isclose(value, wanted, rel_tol=self._tolerance)

    def take(self, tensor: Tensor | None, *operators: str) -> Operation | None:
        operation = tensor and self.rewriter.sole_producer(tensor, *operators)
        if not operation or not is_plain(operation):
            return None
        self.passed.append(operation)
        return operation

    def factors(self, tensor: Tensor) -> tuple[float, list[Tensor]]:
        """A tensor as a number times some tensors."""
        if (value := self.rewriter.scalar(tensor)) is not None:
            return value, []
        operation = self.rewriter.sole_producer(tensor, "mul", "div")
        if not operation or len(self.passed) > 3 * _MOST_FACTORS or not self.is_product(operation):
            return 1.0, [tensor]
        self.passed.append(operation)
        return self.product(operation)

    def is_product(self, operation: Operation) -> bool:
        divides_by_number = operation.name == "div" and bool(self.rewriter.scalar(operation.inputs["b"]))
        return (operation.name == "mul" or divides_by_number) and is_plain(operation)

    def product(self, operation: Operation) -> tuple[float, list[Tensor]]:
        (first, left), (second, right) = (self.factors(operation.inputs[port]) for port in "ab")
        return first * second if operation.name == "mul" else first / second, left + right

    def plus_number(self, tensor: Tensor) -> tuple[Tensor | None, float | None]:
        if add := self.take(tensor, "add"):
            for ours, other in ("ab", "ba"):
                if (number := self.rewriter.scalar(add.inputs[other])) is not None:
                    return add.inputs[ours], number
        return None, None

    def is_multiple(self, tensor: Tensor, factor: float, *keys: str) -> bool:
        number, leaves = self.factors(tensor)
        if len(leaves) == 1 < len(keys) and (power := self.take(leaves[0], "pow")):
            leaves = [power.inputs["a"]] * len(keys) * (self.rewriter.scalar(power.inputs["b"]) == len(keys))
        return self.near(number, factor) and tuple(leaf.key for leaf in leaves) == keys


def _is_tanh(operation: Operation) -> bool:
    params = operation.params
    return operation.name == "tanh" or (params.function == "tanh" and params.constants == (1, 1))


def _gelu(match: _Match, x: Tensor, gate: Tensor) -> str | None:
    """Which GELU x * gate / 2 is."""
    inner, one = match.plus_number(gate)
    function = match.take(inner, "erf", "tanh", "activation")
    if one != 1 or not function:
        return None
    if function.name == "erf":
        return "gelu" if match.is_multiple(function.inputs["input"], math.sqrt(0.5), x.key) else None
    number, leaves = match.factors(function.inputs["input"])
    total = len(leaves) == 1 and match.take(leaves[0], "add")
    if not (_is_tanh(function) and match.near(number, math.sqrt(2 / math.pi)) and total):
        return None
    first, cube = sorted(total.inputs.values(), key=lambda tensor: tensor.key != x.key)
    return "gelu_tanh" if first.key == x.key and match.is_multiple(cube, _GELU_CUBE, *[x.key] * 3) else None


def _gated(match: _Match, factor: float, x: Tensor, gate: Tensor) -> str | None:
    """The activation that factor * x * gate is."""
    if match.near(factor, 0.5):
        return _gelu(match, x, gate)
    function = match.take(gate, "activation", "clip")
    if not function:
        return None
    params, source = function.params, function.inputs["input"]
    if match.near(factor, 1 / 6):
        bounds = (params.min, params.max) if function.name == "clip" else params.clamp()
        shifted, three = match.plus_number(source)
        return "hard_swish" if bounds == (0, 6) and three == 3 and shifted and shifted.key == x.key else None
    if factor != 1 or function.name == "clip" or source.key != x.key:
        return None
    if params.function == "hard_sigmoid" and match.near(params.a, 1 / 6) and params.b == 0.5:
        return "hard_swish"
    return "silu" if params.function == "logistic" else None


def recognise_gated_activation(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """x times a gate that is a function of x: GELU in both forms, swish and hard swish."""
    if operation.name not in ("mul", "div"):
        return None
    for order in (1, -1):
        match = _Match(rewriter, operation)
        factor, leaves = match.product(operation) if match.is_product(operation) else (1.0, [])
        if len(leaves) == 2 and (function := _gated(match, factor, *leaves[::order])):
            rewriter.absorb(*match.passed)
            return rewriter.builder.op("activation", {"function": function}, input=leaves[::order][0])
    return None


def _mean_of(match: _Match, tensor: Tensor | None) -> tuple[Tensor | None, tuple[int, ...]]:
    reduce = match.take(tensor, "reduce")
    if not reduce or reduce.params.kind != "mean" or not reduce.params.keep_dims:
        return None, ()
    return reduce.inputs["input"], tuple(reduce.params.axes)


def _normalised(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """d / sqrt(mean(d^2) + epsilon), with d = x - mean(x) over the last axes."""
    match, centred = _Match(rewriter, operation), operation.inputs["a"]
    root, difference = match.take(operation.inputs["b"], "sqrt"), rewriter.producer(centred)
    if not root or not difference or difference.name != "sub" or not is_plain(difference):
        return None
    variance, epsilon = match.plus_number(root.inputs["input"])
    squares, axes = _mean_of(match, variance)
    x, mean_axes = _mean_of(match, difference.inputs["b"])
    if not (squares and x and axes) or x.key != difference.inputs["a"].key:
        return None
    square = match.take(squares, "square")
    is_square = (
        square.inputs["input"].key == centred.key if square else match.is_multiple(squares, 1, *[centred.key] * 2)
    )
    if not is_square or not axes == mean_axes == tuple(range(axes[0], x.rank)):
        return None
    rewriter.absorb(difference, *match.passed)
    return rewriter.builder.op("layer_norm", {"axes": axes, "epsilon": epsilon}, input=x)


def recognise_layer_norm(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """The normalisation itself, and then a constant gain and offset that follow it."""
    if operation.name not in ("div", "mul", "add") or not is_plain(operation):
        return None
    if operation.name == "div":
        return _normalised(rewriter, operation)
    source, constant = sorted(operation.inputs.values(), key=lambda tensor: tensor.is_constant)
    norm = rewriter.sole_producer(source, "layer_norm")
    port = "gamma" if operation.name == "mul" else "beta"
    if not norm or not constant.is_constant or not {port, "beta"}.isdisjoint(norm.inputs):
        return None
    axes = tuple(norm.params.axes)
    inner = source.shape[source.rank - len(axes) :]
    if axes != tuple(range(source.rank - len(axes), source.rank)):
        return None
    if constant.shape[-len(inner) :] != inner or constant.info.size != math.prod(inner):
        return None
    rewriter.absorb(norm)
    return rewriter.rebuild(norm, None, **{port: rewriter.builder.reshape(constant, inner)})
