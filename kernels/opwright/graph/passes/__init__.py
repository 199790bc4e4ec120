"""Rewrites that keep a graph's results, up to rounding, and make it faster."""

from collections.abc import Collection, Sequence

from opwright.backends.opencl.plan import MOST_ATTENTION_DEPTH
from opwright.core.call import Backend
from opwright.graph.builder import Builder, Operation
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


def _recognise_opencl_attention(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """OpenCL has kernels for the parts of deeper attention, but not for the whole."""
    is_shallow = operation.name == "matmul" and max(operation.output.shape[-1:], default=0) <= MOST_ATTENTION_DEPTH
    return recognise_attention(rewriter, operation) if is_shallow else None


def passes_for(backend: Backend, passes: Sequence[Rule]) -> Sequence[Rule]:
    """The reference runs a graph as it stands."""
    if backend is Backend.REFERENCE:
        return ()
    replaced: dict[Rule, Rule] = {recognise_attention: _recognise_opencl_attention} if backend is Backend.OPENCL else {}
    return [replaced.get(rule, rule) for rule in passes]


def optimise(builder: Builder, targets: Sequence[Tensor], given: Collection[str], passes: Sequence[Rule]) -> Rewriter:
    rewriter = Rewriter(builder, targets, given)
    for rule in passes:
        rewriter.apply(rule)
    return rewriter
