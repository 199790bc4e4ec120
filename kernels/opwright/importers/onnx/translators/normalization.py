"""Normalisations."""

import math

from onnx import TensorProto

from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, axis_of, require, require_rank
from opwright.importers.onnx.registry import ANY, FLAG, NO_EFFECT, standard_signature, translates
from opwright.importers.onnx.tensors import DTYPES

# Statistics are never kept in less than float32.
_STASH_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)


@translates(
    "BatchNormalization",
    refused_outputs=dict.fromkeys(range(1, 5), "that only training gives"),
    epsilon=ANY,
    momentum=NO_EFFECT,
    spatial=FLAG,
)
def batch_norm(node: NodeContext) -> Tensor:
    source = node[0]
    require_rank(source, "its input", 1)
    # With spatial = 0, each cell of each channel has statistics of its own.
    flat = source.rank == 1 or node.get("spatial") == 0
    image = node.reshape(source, (source.shape[0], math.prod(source.shape[1:]))) if flat else source
    ports = enumerate(("gamma", "beta", "mean", "variance"), 1)
    vectors = {port: node.reshape(node[index], [node[index].info.size]) for index, port in ports}
    return node.reshape(node.op("batch_norm", {"epsilon": node.get("epsilon")}, input=image, **vectors), source.shape)


@translates("InstanceNormalization", epsilon=ANY)
def instance_norm(node: NodeContext) -> Tensor:
    return node.op("instance_norm", {"epsilon": node.get("epsilon")}, input=node[0], gamma=node[1], beta=node[2])


@translates("GroupNormalization", epsilon=ANY, num_groups=ANY, stash_type=_STASH_TYPES)
def group_norm(node: NodeContext) -> Tensor:
    source, groups = node[0], node.get("num_groups")
    require_rank(source, "its input", 2)
    channels = source.shape[1]
    require(groups > 0 and channels % groups == 0, f"num_groups = {groups} does not divide the {channels} channels")

    def for_each_channel(vector: Tensor) -> Tensor:
        if node.opset >= 21 or vector.shape != (groups,):
            return vector
        repeated = node.op("expand", {"shape": (groups, channels // groups)}, input=node.reshape(vector, (groups, 1)))
        return node.reshape(repeated, [channels])

    params = {"groups": groups, "epsilon": node.get("epsilon")}
    return node.op("group_norm", params, input=source, gamma=for_each_channel(node[1]), beta=for_each_channel(node[2]))


def _inner_axes(node: NodeContext) -> list[int]:
    return list(range(axis_of(node.get("axis"), node[0].rank), node[0].rank))


# ONNX Runtime's optimiser writes it into models of earlier opsets too.
@translates(
    "LayerNormalization",
    signature=standard_signature("LayerNormalization", 17),
    axis=ANY,
    epsilon=ANY,
    stash_type=_STASH_TYPES,
)
def layer_norm(node: NodeContext) -> list[Tensor]:
    params = {"axes": _inner_axes(node), "epsilon": node.get("epsilon"), "statistics": node.wants(1) or node.wants(2)}
    results = node.emit("layer_norm", params, {"input": node[0], "gamma": node[1], "beta": node.optional(2)})
    statistics = [results[port] for port in ("mean", "inverse_std") if port in results]
    output = node.cast(results["output"], node[1].dtype)
    return [output, *(node.cast(tensor, DTYPES[node.get("stash_type")]) for tensor in statistics)]


@translates("RMSNormalization", axis=ANY, epsilon=ANY, stash_type=_STASH_TYPES)
def rms_norm(node: NodeContext) -> Tensor:
    result = node.op(
        "rms_norm", {"axes": _inner_axes(node), "epsilon": node.get("epsilon")}, input=node[0], gamma=node[1]
    )
    return node.cast(result, node[1].dtype)


@translates("MeanVarianceNormalization", axes=ANY, epsilon=ANY)
def mean_variance_norm(node: NodeContext) -> Tensor:
    axes = node.get("axes") or list(range(node[0].rank))
    return node.op("mean_stddev_norm", {"axes": axes, "epsilon": node.get("epsilon")}, input=node[0])


@translates("LpNormalization", axis=ANY, p=(1, 2))
def lp_norm(node: NodeContext) -> Tensor:
    return node.op("l2_normalize", node.attributes, input=node[0])


@translates("LRN", size=ANY, alpha=ANY, beta=ANY, bias=ANY)
def local_response_norm(node: NodeContext) -> Tensor:
    source = node[0]
    require_rank(source, "its input", 2)
    image = source if source.rank == 4 else node.reshape(source, (*source.shape[:2], 1, math.prod(source.shape[2:])))
    params = {name: node.get(name) for name in ("size", "alpha", "beta")} | {"kappa": node.get("bias")}
    return node.reshape(node.op("local_response_norm", params, input=image), source.shape)
