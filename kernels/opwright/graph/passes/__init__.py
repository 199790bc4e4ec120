"""Rewrites that keep a graph's results, up to rounding, and make it faster."""

from collections.abc import Collection, Sequence

from opwright.core.call import Backend
from opwright.graph.builder import Builder
from opwright.graph.passes.attention import recognise_attention
from opwright.graph.passes.data_movement import drop_copies, merge_duplicates, merge_permutes, permute_as_view
from opwright.graph.passes.layer_fusion import fold_scale_and_shift, fuse_activation, gemm_as_matmul, merge_padding
from opwright.graph.passes.layout import keep_channels_last
from opwright.graph.passes.pattern_fusion import recognise_gated_activation, recognise_layer_norm
from opwright.graph.passes.rewriter import Rewriter, Rule
from opwright.graph.tensor import Tensor

# Constants are folded as the graph is built, and a Rewriter never holds a dead operation, so neither is a rule here.
PASSES: tuple[Rule, ...] = (
    drop_copies,
    merge_permutes,
    gemm_as_matmul,
    recognise_attention,
    recognise_layer_norm,
    recognise_gated_activation,
    fold_scale_and_shift,
    fuse_activation,
    merge_padding,
    keep_channels_last,
    permute_as_view,
    merge_duplicates,
)


def passes_for(backend: Backend, passes: Sequence[Rule]) -> Sequence[Rule]:
    """The reference runs a graph as it stands, and OpenCL has kernels for attention's parts but not for the whole."""
    if backend is Backend.REFERENCE:
        return ()
    return [rule for rule in passes if not (backend is Backend.OPENCL and rule is recognise_attention)]


def optimise(builder: Builder, targets: Sequence[Tensor], given: Collection[str], passes: Sequence[Rule]) -> Rewriter:
    rewriter = Rewriter(builder, targets, given)
    for rule in passes:
        rewriter.apply(rule)
    return rewriter
