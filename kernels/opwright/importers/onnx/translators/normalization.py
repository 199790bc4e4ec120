"""Normalisations."""

import math

from onnx import TensorProto

from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, axis_of, require, require_rank
from opwright.importers.onnx.table import ANY, translates
from opwright.importers.onnx.tensors import DTYPES

# Statistics are never kept in less than float32.
_STASH_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)


@translates("BatchNormalization", most_outputs=1, epsilon=ANY, momentum=ANY, spatial=(0, 1), training_mode=(0,))
def batch_norm(site: Site) -> Tensor:
    source = site[0]
    require_rank(source, "its input", 1)
    # With spatial = 0, each cell of each channel has statistics of its own.
    flat = source.rank == 1 or site.get("spatial") == 0
    image = site.reshape(source, (source.shape[0], math.prod(source.shape[1:]))) if flat else source
    ports = enumerate(("gamma", "beta", "mean", "variance"), 1)
    vectors = {port: site.reshape(site[index], [site[index].info.size]) for index, port in ports}
    return site.reshape(site.op("batch_norm", {"epsilon": site.get("epsilon")}, input=image, **vectors), source.shape)


@translates("InstanceNormalization", epsilon=ANY)
def instance_norm(site: Site) -> Tensor:
    return site.op("instance_norm", {"epsilon": site.get("epsilon")}, input=site[0], gamma=site[1], beta=site[2])


@translates("GroupNormalization", epsilon=ANY, num_groups=ANY, stash_type=_STASH_TYPES)
def group_norm(site: Site) -> Tensor:
    source, groups = site[0], site.get("num_groups")
    require_rank(source, "its input", 2)
    channels = source.shape[1]
    require(groups > 0 and channels % groups == 0, f"num_groups = {groups} does not divide the {channels} channels")

    def for_each_channel(vector: Tensor) -> Tensor:
        if site.opset >= 21 or vector.shape != (groups,):
            return vector
        repeated = site.op("expand", {"shape": (groups, channels // groups)}, input=site.reshape(vector, (groups, 1)))
        return site.reshape(repeated, [channels])

    params = {"groups": groups, "epsilon": site.get("epsilon")}
    return site.op("group_norm", params, input=source, gamma=for_each_channel(site[1]), beta=for_each_channel(site[2]))


def _inner_axes(site: Site) -> list[int]:
    return list(range(axis_of(site.get("axis"), site[0].rank), site[0].rank))


@translates("LayerNormalization", axis=ANY, epsilon=ANY, stash_type=_STASH_TYPES)
def layer_norm(site: Site) -> list[Tensor]:
    params = {"axes": _inner_axes(site), "epsilon": site.get("epsilon"), "statistics": site.wants(1) or site.wants(2)}
    results = site.emit("layer_norm", params, {"input": site[0], "gamma": site[1], "beta": site.optional(2)})
    statistics = [results[port] for port in ("mean", "inverse_std") if port in results]
    return [results["output"], *(site.cast(tensor, DTYPES[site.get("stash_type")]) for tensor in statistics)]


@translates("RMSNormalization", axis=ANY, epsilon=ANY, stash_type=_STASH_TYPES)
def rms_norm(site: Site) -> Tensor:
    result = site.op(
        "rms_norm", {"axes": _inner_axes(site), "epsilon": site.get("epsilon")}, input=site[0], gamma=site[1]
    )
    return site.cast(result, site[1].dtype)


@translates("MeanVarianceNormalization", axes=ANY, epsilon=ANY)
def mean_variance_norm(site: Site) -> Tensor:
    axes = site.get("axes") or list(range(site[0].rank))
    return site.op("mean_stddev_norm", {"axes": axes, "epsilon": site.get("epsilon")}, input=site[0])


@translates("LpNormalization", axis=ANY, p=(1, 2))
def lp_norm(site: Site) -> Tensor:
    return site.op("l2_normalize", site.attributes, input=site[0])


@translates("LRN", size=ANY, alpha=ANY, beta=ANY, bias=ANY)
def local_response_norm(site: Site) -> Tensor:
    source = site[0]
    require_rank(source, "its input", 2)
    image = source if source.rank == 4 else site.reshape(source, (*source.shape[:2], 1, math.prod(source.shape[2:])))
    params = {name: site.get(name) for name in ("size", "alpha", "beta")} | {"kappa": site.get("bias")}
    return site.reshape(site.op("local_response_norm", params, input=image), source.shape)
