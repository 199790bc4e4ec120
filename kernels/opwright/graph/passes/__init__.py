"""Rewrites that keep a graph's results, up to rounding, and make it faster."""

from collections.abc import Collection, Sequence

from opwright.graph.builder import Builder
from opwright.graph.form import Tensor
from opwright.graph.passes.flow import Flow, Rule

PASSES: tuple[Rule, ...] = ()


def optimise(builder: Builder, targets: Sequence[Tensor], given: Collection[str], passes: Sequence[Rule]) -> Flow:
    flow = Flow(builder, targets, given)
    for rule in passes:
        flow.apply(rule)
    return flow
