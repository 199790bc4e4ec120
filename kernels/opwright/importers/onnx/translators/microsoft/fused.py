"""The operators into which ONNX Runtime's optimisers fuse standard ones. The graph's own passes fuse them again."""

from typing import Any

from opwright.core.dtypes import DType
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, require, require_rank
from opwright.importers.onnx.registry import NO_EFFECT, contributed, standard_signature
from opwright.importers.onnx.translators import (
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    vision,
    windows,
)

_CONV_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip")
_GEMM_ACTIVATIONS = (
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "HardSigmoid",
    "Elu",
    "Selu",
    "Softplus",
    "Softsign",
    "ThresholdedRelu",
)
_TRAINING_OUTPUTS = {1: "mean", 2: "inv_std_var"}

contributed("Gelu", (1, 1))(elementwise.gelu)
contributed("Trilu", (1, 2), extends="Trilu")(movement.trilu)
contributed("GatherND", (2, 2))(indexing.gather_nd)
contributed("GridSample", (2, 2), {"mode": "bilinear"}, extends="GridSample", mode=("bilinear", "nearest", "bicubic"))(
    vision.grid_sample
)
contributed(
    "SimplifiedLayerNormalization",
    (2, 2),
    domain="",
    outputs=(1, 2),
    extends="RMSNormalization",
    refused_outputs={1: "inv_std_var"},
)(normalization.rms_norm)


def _plus(node: NodeContext, tensor: Tensor, other: Tensor | None) -> Tensor:
    return node.op("add", a=tensor, b=other) if other else tensor


@contributed("FastGelu", (1, 2))
@contributed("BiasGelu", (2, 2))
def bias_gelu(node: NodeContext) -> Tensor:
    function = "gelu_tanh" if node.op_type == "FastGelu" else "gelu"
    return node.op("activation", {"function": function}, input=_plus(node, node[0], node.optional(1)))


@contributed("QuickGelu", (1, 1), {"alpha": 1.702})
def quick_gelu(node: NodeContext) -> Tensor:
    return node.op("activation", {"function": "swish", "a": node.get("alpha")}, input=node[0])


def _activated(node: NodeContext, tensor: Tensor, constants: dict[str, float]) -> Tensor:
    """`constants` are the attributes of the standard operator that `activation` names."""
    if not (op_type := node.get("activation")):
        return tensor
    if op_type == "Tanh":
        return node.op("tanh", input=tensor)
    if op_type == "Clip":
        return node.op("clip", {"min": constants.get("alpha"), "max": constants.get("beta")}, input=tensor)
    signature = standard_signature(op_type, 22)
    assert signature
    attributes: dict[str, Any] = dict.fromkeys(("alpha", "beta", "gamma")) | {
        name: constants.get(name, default) for name, default in signature.defaults.items()
    }
    return elementwise.activation(node.substitute(op_type, [tensor], **attributes))


@contributed(
    "FusedConv",
    (2, 4),
    {"activation": "", "activation_params": list[float]},
    extends="Conv",
    activation=_CONV_ACTIVATIONS,
)
def fused_conv(node: NodeContext) -> Tensor:
    constants = dict(zip(("alpha", "beta"), node.get("activation_params", ())))
    return _activated(node, _plus(node, windows.conv(node), node.optional(3)), constants)


@contributed(
    "FusedGemm",
    (2, 3),
    {"activation": "", "activation_alpha": float, "activation_beta": float, "activation_gamma": float},
    extends="Gemm",
    activation=_GEMM_ACTIVATIONS,
)
def fused_gemm(node: NodeContext) -> Tensor:
    given = {name: node.get(f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    return _activated(node, products.gemm(node), {name: it for name, it in given.items() if it is not None})


@contributed(
    "FusedMatMul TransposeMatMul",
    (2, 2),
    {"alpha": 1.0, "transA": 0, "transB": 0, "transBatchA": 0, "transBatchB": 0},
)
def fused_matmul(node: NodeContext) -> Tensor:
    operands, params = {}, {}
    for port, tensor in zip("ab", node.all()):
        if node.flag(f"transBatch{port.upper()}"):
            require_rank(tensor, port.upper(), 3)
            tensor = node.permute(tensor, (*range(1, tensor.rank - 1), 0, tensor.rank - 1))
        operands[port], params[f"transpose_{port}"] = tensor, node.flag(f"trans{port.upper()}") and tensor.rank > 1
    product = node.op("matmul", params, **operands)
    alpha = node.get("alpha")
    return product if alpha == 1 else node.op("mul", a=product, b=node.constant(alpha, product.dtype))


@contributed("SkipLayerNormalization", (3, 5), {"epsilon": 1e-12}, outputs=(1, 4), refused_outputs=_TRAINING_OUTPUTS)
def skip_layer_norm(node: NodeContext) -> list[Tensor | None]:
    total = _plus(node, _plus(node, node[0], node.optional(4)), node[1])
    params = {"axes": [-1], "epsilon": node.get("epsilon")}
    return [node.op("layer_norm", params, input=total, gamma=node[2], beta=node.optional(3)), None, None, total]


@contributed(
    "SkipSimplifiedLayerNormalization", (3, 4), {"epsilon": 1e-12}, outputs=(1, 4), refused_outputs=_TRAINING_OUTPUTS
)
def skip_rms_norm(node: NodeContext) -> list[Tensor | None]:
    total = _plus(node, _plus(node, node[0], node.optional(3)), node[1])
    params = {"axes": [-1], "epsilon": node.get("epsilon")}
    return [node.op("rms_norm", params, input=total, gamma=node[2]), None, None, total]


@contributed(
    "EmbedLayerNormalization",
    (7, 9),
    {"epsilon": 1e-12, "mask_index_type": 1},
    outputs=(1, 3),
    mask_index_type=NO_EFFECT,
)
def embed_layer_norm(node: NodeContext) -> list[Tensor]:
    ids, segments, mask = node[0], node.optional(1), node.optional(7)
    require_rank(ids, "input_ids", 2, 2)
    require(bool(segments) == bool(node.optional(4)), "segment_ids and segment_embedding go together")
    total = node.op("gather", input=node[2], indices=ids)
    total = _plus(
        node, total, node.op("gather", input=node[3], indices=node.optional(8) or node.positions(ids.shape[1]))
    )
    total = _plus(node, total, segments and node.op("gather", input=node[4], indices=segments))
    output = node.op(
        "layer_norm", {"axes": [-1], "epsilon": node.get("epsilon")}, input=total, gamma=node[5], beta=node[6]
    )
    if mask is None:
        return [output, node.op("fill", {"shape": ids.shape[:1], "value": 0, "dtype": DType.INT32}), total]
    kept = node.op("equal", a=mask, b=node.constant(1, mask.dtype))
    return [output, node.sum(node.cast(kept, DType.INT32), 1), total]
