"""Matrix products and recurrent layers."""

from typing import Any

from opwright.graph.form import Tensor
from opwright.importers.onnx.block_weights import packed_product
from opwright.importers.onnx.context import NodeContext, require, require_rank, unsupported
from opwright.importers.onnx.registry import ANY, FLAG, translates

# Each function's name in the registry, and its alpha and beta where the node's lists have run out.
_GATE_FUNCTIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("relu", ()),
    "tanh": ("tanh", ()),
    "sigmoid": ("logistic", ()),
    "softsign": ("softsign", ()),
    "softplus": ("soft_relu", ()),
    "affine": ("linear", (1.0, 0.0)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "scaledtanh": ("tanh", (1.0, 1.0)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "elu": ("elu", (1.0,)),
}
_SEQUENCE_INPUTS = (
    "input",
    "weights",
    "recurrent_weights",
    "bias",
    "sequence_lengths",
    "initial_hidden",
    "initial_cell",
    "peepholes",
)


@translates("MatMul")
def matmul(node: NodeContext) -> Tensor:
    return packed_product(node, node[0], node[1]) or node.op("matmul", a=node[0], b=node[1])


@translates("Det")
def det(node: NodeContext) -> Tensor:
    return node.op("det", input=node[0])


@translates("Gemm", alpha=ANY, beta=ANY, transA=ANY, transB=ANY)
def gemm(node: NodeContext) -> Tensor:
    a, b, c = node[0], node[1], node.optional(2) if node.get("beta") else None
    require_rank(b, "B", 2, 2)
    transposes = {"transpose_a": node.flag("transA"), "transpose_b": node.flag("transB")}
    unscaled = node.get("alpha") == 1 and (c is None or node.get("beta") == 1)
    if not a.dtype.is_float:
        if not unscaled:
            raise unsupported(f"alpha and beta other than 1 are not supported for {a.dtype}")
        product = node.op("matmul", transposes, a=a, b=b)
        return node.op("add", a=product, b=c) if c else product
    columns = b.shape[0 if node.get("transB") else 1]
    is_bias = c is None or (c.shape in ((columns,), (1, columns)) and c.rank <= a.rank)
    if unscaled and is_bias and not node.get("transA"):
        params = {"transpose_weights": transposes["transpose_b"], "flattened_axes": 1}
        return node.op("fully_connected", params, input=a, weights=b, bias=c and node.reshape(c, [columns]))
    return node.op("gemm", {**transposes, "alpha": node.get("alpha"), "beta": node.get("beta")}, a=a, b=b, c=c)


def _gate_functions(node: NodeContext) -> list[dict[str, Any]] | None:
    names = node.get("activations")
    if not names:
        return None
    if node.op_type == "RNN" and node.get("direction") != "bidirectional":
        names = names[:1]
    given = [iter(node.get(f"activation_{part}", ())) for part in ("alpha", "beta")]
    functions = []
    for name in names:
        if name.lower() not in _GATE_FUNCTIONS:
            raise unsupported(f"the activation {name[:80]!r} is not supported")
        function, defaults = _GATE_FUNCTIONS[name.lower()]
        constants = {key: next(values, default) for key, values, default in zip("ab", given, defaults)}
        functions.append({"function": function, **constants})
    return functions


@translates(
    "RNN GRU LSTM",
    direction=("forward", "reverse", "bidirectional"),
    layout=FLAG,
    activations=ANY,
    activation_alpha=ANY,
    activation_beta=ANY,
    clip=ANY,
    hidden_size=ANY,
    input_forget=FLAG,
    linear_before_reset=FLAG,
)
def recurrent(node: NodeContext) -> list[Tensor | None]:
    require_rank(node[2], "R", 3, 3)
    units, stated = node[2].shape[2], node.get("hidden_size")
    require(stated in (None, units), f"hidden_size is {stated}, but R has {units} units")
    params = {
        "direction": node.get("direction"),
        "batch_first": node.flag("layout"),
        "activations": _gate_functions(node),
        "clip": node.get("clip"),
        **{name: node.flag(name) for name in ("input_forget", "linear_before_reset") if name in node.attributes},
    }
    results = node.emit(
        f"{node.op_type.lower()}_sequence", params, dict(zip(_SEQUENCE_INPUTS, map(node.optional, range(8))))
    )
    return [results.get(port) for port in ("output", "hidden", "cell")]
