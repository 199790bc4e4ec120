"""Operators that work on each element by itself."""

from functools import reduce

from opwright.core.dtypes import DType
from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, require, unsupported
from opwright.importers.onnx.table import ANY, translates
from opwright.importers.onnx.tensors import DTYPES

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg "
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
def unary(site: Site) -> Tensor:
    return site.op(_UNARY[site.op_type], input=site[0])


def _log_sum_exp_axis(site: Site, source: Tensor, result: Tensor) -> int | None:
    """The axis, if `result` is log(sum(exp(source))). Subtracting that step by step would round small results to 0."""
    steps = []
    for name in ("log", "reduce", "exp"):
        operation = site.builder.producer(result)
        if operation is None or operation.name != name:
            return None
        steps.append(operation)
        result = operation.inputs["input"]
    total = steps[1].params
    fits = result.key == source.key and total.kind == "sum" and total.keep_dims and len(total.axes) == 1
    return int(total.axes[0]) if fits else None


@translates(" ".join(_BINARY))
def binary(site: Site) -> Tensor:
    if site.op_type == "Sub" and (axis := _log_sum_exp_axis(site, site[0], site[1])) is not None:
        return site.op("log_softmax", {"axis": axis}, input=site[0])
    return site.op(_BINARY[site.op_type], a=site[0], b=site[1])


@translates(" ".join(_VARIADIC))
def variadic(site: Site) -> Tensor:
    return reduce(lambda a, b: site.op(_VARIADIC[site.op_type], a=a, b=b), site.all())


@translates("Mean")
def mean(site: Site) -> Tensor:
    wide = DType.FLOAT64 if site[0].dtype is DType.FLOAT64 else DType.FLOAT32
    total = variadic(site.like("Sum", [site.cast(tensor, wide) for tensor in site.all()]))
    return site.cast(site.op("div", a=total, b=site.constant(len(site.inputs), wide)), site[0].dtype)


@translates("Mod", fmod=(0, 1))
def mod(site: Site) -> Tensor:
    return site.op("mod", {"fmod": bool(site.get("fmod"))}, a=site[0], b=site[1])


@translates("BitShift", direction=("LEFT", "RIGHT"))
def bit_shift(site: Site) -> Tensor:
    return site.op(f"shift_{site.get('direction').lower()}", a=site[0], b=site[1])


@translates("IsInf", detect_negative=ANY, detect_positive=ANY)
def is_inf(site: Site) -> Tensor:
    return site.op("is_inf", {name: bool(value) for name, value in site.attributes.items()}, input=site[0])


@translates("Where")
def where(site: Site) -> Tensor:
    return site.op("select", condition=site[0], x=site[1], y=site[2])


# saturate and round_mode speak only of 8-bit floats, which are refused by their type.
@translates("Cast CastLike", to=ANY, saturate=ANY, round_mode=ANY)
def cast(site: Site) -> Tensor:
    return site.cast(site[0], DTYPES[site.get("to")] if site.op_type == "Cast" else site[1].dtype)


@translates(" ".join(_ACTIVATIONS), alpha=ANY, beta=ANY, gamma=ANY)
def activation(site: Site) -> Tensor:
    if site.op_type == "Relu" and site[0].dtype.is_integer:
        return site.op("clip", {"min": 0}, input=site[0])
    constants = {"a": site.get("alpha"), "b": site.get("beta", site.get("gamma"))}
    return site.op("activation", {"function": _ACTIVATIONS[site.op_type], **constants}, input=site[0])


@translates("Gelu", approximate=("none", "tanh"))
def gelu(site: Site) -> Tensor:
    function = "gelu_tanh" if site.get("approximate") == "tanh" else "gelu"
    return site.op("activation", {"function": function}, input=site[0])


@translates("Clip", min=ANY, max=ANY)
def clip(site: Site) -> Tensor:
    bounds = {"maximum": site.optional(1), "minimum": site.optional(2)}
    if all(bound is None or bound.is_constant for bound in bounds.values()):
        low, high = site.number(1, site.get("min")), site.number(2, site.get("max"))
        return site.op("clip", {"min": low, "max": high}, input=site[0])
    result = site[0]
    for operator, bound in bounds.items():
        if bound:
            require(bound.info.size == 1, f"a bound must be one value, not of shape {list(bound.shape)}")
            result = site.op(operator, a=result, b=site.reshape(bound, ()))
    return result


@translates("Dropout", ratio=ANY, seed=ANY)
def dropout(site: Site) -> list[Tensor]:
    if site.number(2, False):
        raise unsupported("training mode is not supported")
    if not site.wants(1):
        return [site[0]]
    dtype = DType.BOOL if site.opset >= 10 else site[0].dtype
    return [site[0], site.op("fill", {"shape": site[0].shape, "value": 1, "dtype": dtype})]
