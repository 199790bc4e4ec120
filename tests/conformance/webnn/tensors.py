"""Element-wise operators, reductions, data movement and indexing."""

from tests.conformance.webnn.base import op, permute, reshape

_MASK = {"mask_dtype": "uint8"}
_CLAMPED = {"out_of_range": "clamp"}


def _unary(name):
    return lambda input: op(name, input=input)


def _binary(name, params=None):
    return lambda a, b: op(name, params, a=a, b=b)


def _reduce(kind):
    def run(input, axes=None, keepDimensions=False):
        params = {"kind": kind, "axes": axes, "keep_dims": keepDimensions, "empty_axes_mean_all": False}
        return op("reduce", params, input=input)

    return run


def _arg(name):
    def run(input, axis, keepDimensions=False, outputDataType="int32"):
        return op(name, {"axis": axis, "keep_dims": keepDimensions, "index_dtype": outputDataType}, input=input)

    return run


def _pad(input, beginningPadding, endingPadding, mode="constant", value=0):
    mode = "reflect" if mode == "reflection" else mode
    return op("pad", {"padding": list(zip(beginningPadding, endingPadding)), "mode": mode, "value": value}, input=input)


def _split(input, splits, axis=0):
    parts = op("split", {"axis": axis, "count" if isinstance(splits, int) else "sizes": splits}, input=input)
    return list(parts.values()) if isinstance(parts, dict) else parts


def _concat(inputs, axis):
    return op("concat", {"axis": axis}, **{f"input_{index}": part for index, part in enumerate(inputs)})


def _cumulative_sum(input, axis, exclusive=False, reversed=False):
    return op("cumsum", {"axis": axis, "exclusive": exclusive, "reverse": reversed}, input=input)


def _transpose(input, permutation=None):
    return permute(input, range(input.ndim)[::-1] if permutation is None else permutation)


_SAME_UNARY = ("abs", "ceil", "cos", "erf", "exp", "floor", "log", "neg", "reciprocal", "sign", "sin", "sqrt", "tan")
_COMPARISONS = {
    "equal": "equal",
    "notEqual": "not_equal",
    "greater": "greater",
    "greaterOrEqual": "greater_equal",
    "lesser": "less",
    "lesserOrEqual": "less_equal",
}
_REDUCTIONS = {
    "L1": "l1",
    "L2": "l2",
    "LogSum": "log_sum",
    "LogSumExp": "log_sum_exp",
    "Max": "max",
    "Mean": "mean",
    "Min": "min",
    "Product": "prod",
    "Sum": "sum",
    "SumSquare": "sum_square",
}

MAPPINGS = {
    **{name: _unary(name) for name in (*_SAME_UNARY, "tanh")},
    **{name: _binary(name) for name in ("add", "sub", "mul", "div", "pow")},
    **{theirs: _binary(ours, _MASK) for theirs, ours in _COMPARISONS.items()},
    **{f"logical{name}": _binary(f"logical_{name.lower()}") for name in ("And", "Or", "Xor")},
    **{f"reduce{theirs}": _reduce(ours) for theirs, ours in _REDUCTIONS.items()},
    "identity": _unary("copy"),
    "max": _binary("maximum"),
    "min": _binary("minimum"),
    "logicalNot": lambda a: op("logical_not", input=a),
    "prelu": lambda input, slope: op("prelu", a=input, b=slope),
    "cast": lambda input, type: op("cast", {"dtype": type}, input=input),
    "clamp": lambda input, minValue=None, maxValue=None: op("clip", {"min": minValue, "max": maxValue}, input=input),
    "where": lambda condition, trueValue, falseValue: op("select", condition=condition, x=trueValue, y=falseValue),
    "argMax": _arg("argmax"),
    "argMin": _arg("argmin"),
    "cumulativeSum": _cumulative_sum,
    "concat": _concat,
    "split": _split,
    "pad": _pad,
    "expand": lambda input, newShape: op("expand", {"shape": newShape}, input=input),
    "tile": lambda input, repetitions: op("tile", {"multiples": repetitions}, input=input),
    "reshape": lambda input, newShape: reshape(input, *newShape),
    "transpose": _transpose,
    "reverse": lambda input, axes=None: op("reverse", {"axes": axes}, input=input),
    "slice": lambda input, starts, sizes, strides=None: op(
        "slice", {"starts": starts, "sizes": sizes, "steps": strides}, input=input
    ),
    "triangular": lambda input, **options: op("triangular", options, input=input),
    "gather": lambda axis=0, **inputs: op("gather", {"axis": axis, **_CLAMPED}, **inputs),
    "gatherElements": lambda axis=0, **inputs: op("gather_elements", {"axis": axis, **_CLAMPED}, **inputs),
    "gatherND": lambda **inputs: op("gather_nd", _CLAMPED, **inputs),
    "scatterElements": lambda axis=0, **inputs: op("scatter_elements", {"axis": axis, **_CLAMPED}, **inputs),
    "scatterND": lambda **inputs: op("scatter", _CLAMPED, **inputs),
}
