"""Matrix products and recurrent layers."""

from typing import Any

from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, require, require_rank, unsupported
from opwright.importers.onnx.table import ANY, translates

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
def matmul(site: Site) -> Tensor:
    return site.op("matmul", a=site[0], b=site[1])


@translates("Gemm", alpha=ANY, beta=ANY, transA=ANY, transB=ANY)
def gemm(site: Site) -> Tensor:
    a, b, c = site[0], site[1], site.optional(2) if site.get("beta") else None
    require_rank(b, "B", 2, 2)
    transposes = {"transpose_a": bool(site.get("transA")), "transpose_b": bool(site.get("transB"))}
    unscaled = site.get("alpha") == 1 and (c is None or site.get("beta") == 1)
    if not a.dtype.is_float:
        if not unscaled:
            raise unsupported(f"alpha and beta other than 1 are not supported for {a.dtype}")
        product = site.op("matmul", transposes, a=a, b=b)
        return site.op("add", a=product, b=c) if c else product
    columns = b.shape[0 if site.get("transB") else 1]
    is_bias = c is None or (c.shape in ((columns,), (1, columns)) and c.rank <= a.rank)
    if unscaled and is_bias and not site.get("transA"):
        params = {"transpose_weights": transposes["transpose_b"], "flattened_axes": 1}
        return site.op("fully_connected", params, input=a, weights=b, bias=c and site.reshape(c, [columns]))
    return site.op("gemm", {**transposes, "alpha": site.get("alpha"), "beta": site.get("beta")}, a=a, b=b, c=c)


def _gate_functions(site: Site) -> list[dict[str, Any]] | None:
    names = site.get("activations")
    if not names:
        return None
    if site.op_type == "RNN" and site.get("direction") != "bidirectional":
        names = names[:1]
    given = [iter(site.get(f"activation_{part}", ())) for part in ("alpha", "beta")]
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
    layout=(0, 1),
    activations=ANY,
    activation_alpha=ANY,
    activation_beta=ANY,
    clip=ANY,
    hidden_size=ANY,
    input_forget=ANY,
    linear_before_reset=ANY,
)
def recurrent(site: Site) -> list[Tensor | None]:
    require_rank(site[2], "R", 3, 3)
    units, stated = site[2].shape[2], site.get("hidden_size")
    require(stated in (None, units), f"hidden_size is {stated}, but R has {units} units")
    params = {
        "direction": site.get("direction"),
        "batch_first": bool(site.get("layout")),
        "activations": _gate_functions(site),
        "clip": site.get("clip"),
        **{name: bool(site.get(name)) for name in ("input_forget", "linear_before_reset") if name in site.attributes},
    }
    results = site.emit(f"{site.op_type.lower()}_sequence", params, dict(zip(_SEQUENCE_INPUTS, site.inputs)))
    return [results.get(port) for port in ("output", "hidden", "cell")]
