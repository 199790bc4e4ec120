"""Operators that work on each element by itself."""

from functools import reduce

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, require, unsupported
from opwright.importers.onnx.registry import ANY, FLAG, NO_EFFECT, translates
from opwright.importers.onnx.tensors import DTYPES

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg "
    "Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh"
)
_UNARY = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseNot": "bitwise_not",
    "IsNaN": "is_nan",
    "Not": "logical_not",
}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Greater", "Less", "PRelu")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
_ACTIVATIONS = {
    "Celu": "celu",
    "Elu": "elu",
    "HardSigmoid": "hard_sigmoid",
    "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu",
    "Mish": "mish",
    "Relu": "relu",
    "Selu": "selu",
    "Sigmoid": "logistic",
    "Softplus": "soft_relu",
    "Softsign": "softsign",
    "Swish": "swish",
    "ThresholdedRelu": "thresholded_relu",
}


@translates(" ".join(_UNARY))
def unary(node: NodeContext) -> Tensor:
    return node.op(_UNARY[node.op_type], input=node[0])


def _log_sum_exp_axis(node: NodeContext, source: Tensor, result: Tensor) -> int | None:
    """The axis, if `result` is log(sum(exp(source))). Subtracting that step by step would round small results to 0."""
    steps = []
    for name in ("log", "reduce", "exp"):
        operation = node.builder.producer(result)
        if operation is None or operation.name != name:
            return None
        steps.append(operation)
        result = operation.inputs["input"]
    total = steps[1].params
    fits = result.key == source.key and total.kind == "sum" and total.keep_dims and len(total.axes) == 1
    return int(total.axes[0]) if fits else None


@translates(" ".join(_BINARY))
def binary(node: NodeContext) -> Tensor:
    if node.op_type == "Sub" and (axis := _log_sum_exp_axis(node, node[0], node[1])) is not None:
        return node.op("log_softmax", {"axis": axis}, input=node[0])
    return node.op(_BINARY[node.op_type], a=node[0], b=node[1])


@translates(" ".join(_VARIADIC))
def variadic(node: NodeContext) -> Tensor:
    return reduce(lambda a, b: node.op(_VARIADIC[node.op_type], a=a, b=b), node.all())


@translates("Mean")
def mean(node: NodeContext) -> Tensor:
    wide = DType.FLOAT64 if node[0].dtype is DType.FLOAT64 else DType.FLOAT32
    total = variadic(node.substitute("Sum", [node.cast(tensor, wide) for tensor in node.all()]))
    return node.cast(node.op("div", a=total, b=node.constant(len(node.inputs), wide)), node[0].dtype)


@translates("Mod", fmod=FLAG)
def mod(node: NodeContext) -> Tensor:
    return node.op("mod", {"fmod": node.flag("fmod")}, a=node[0], b=node[1])


@translates("BitShift", direction=("LEFT", "RIGHT"))
def bit_shift(node: NodeContext) -> Tensor:
    return node.op(f"shift_{node.get('direction').lower()}", a=node[0], b=node[1])


@translates("IsInf", detect_negative=FLAG, detect_positive=FLAG)
def is_inf(node: NodeContext) -> Tensor:
    return node.op("is_inf", {name: bool(value) for name, value in node.attributes.items()}, input=node[0])


@translates("Where")
def where(node: NodeContext) -> Tensor:
    return node.op("select", condition=node[0], x=node[1], y=node[2])


@translates("Cast CastLike", to=ANY, saturate=FLAG, round_mode=("up", "down", "nearest"))
def cast(node: NodeContext) -> Tensor:
    dtype = DTYPES[node.get("to")] if node.op_type == "Cast" else node[1].dtype
    if not (dtype.is_narrow and dtype.is_float):
        return node.cast(node[0], dtype)
    params = {"dtype": dtype, "overflow": overflow_of(node, dtype), "exponent_rounding": node.get("round_mode")}
    return node.op("cast", params, input=node[0])


def overflow_of(node: NodeContext, dtype: DType) -> str:
    """The attribute saturate speaks only of 8-bit floats."""
    return "wrap" if dtype.is_float and dtype.bits == 8 and not node.get("saturate", 1) else "saturate"


@translates("BitCast", to=ANY)
def bit_cast(node: NodeContext) -> Tensor:
    return node.op("bit_cast", {"dtype": DTYPES[node.get("to")]}, input=node[0])


@translates(" ".join(_ACTIVATIONS), alpha=ANY, beta=ANY, gamma=ANY)
def activation(node: NodeContext) -> Tensor:
    if node.op_type == "Relu" and node[0].dtype.is_integer:
        return node.op("clip", {"min": 0}, input=node[0])
    constants = {"a": node.get("alpha"), "b": node.get("beta", node.get("gamma"))}
    return node.op("activation", {"function": _ACTIVATIONS[node.op_type], **constants}, input=node[0])


@translates("Gelu", approximate=("none", "tanh"))
def gelu(node: NodeContext) -> Tensor:
    function = "gelu_tanh" if node.get("approximate") == "tanh" else "gelu"
    return node.op("activation", {"function": function}, input=node[0])


@translates("Clip", min=ANY, max=ANY)
def clip(node: NodeContext) -> Tensor:
    bounds = {"maximum": node.optional(1), "minimum": node.optional(2)}
    if all(bound is None or bound.is_constant for bound in bounds.values()):
        low, high = node.number(1, node.get("min")), node.number(2, node.get("max"))
        return node.op("clip", {"min": low, "max": high}, input=node[0])
    result = node[0]
    for operator, bound in bounds.items():
        if bound:
            require(bound.info.size == 1, f"a bound must be one value, not of shape {list(bound.shape)}")
            result = node.op(operator, a=result, b=node.reshape(bound, ()))
    return result


@translates("Dropout", ratio=NO_EFFECT, seed=NO_EFFECT)
def dropout(node: NodeContext) -> list[Tensor]:
    if node.number(2, False):
        raise unsupported("training mode is not supported")
    if not node.wants(1):
        return [node[0]]
    dtype = DType.BOOL if node.opset >= 10 else node[0].dtype
    return [node[0], node.op("fill", {"shape": node[0].shape, "value": 1, "dtype": dtype})]
