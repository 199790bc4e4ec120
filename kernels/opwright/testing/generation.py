"""`opwright.cases`."""

from collections.abc import Mapping
from typing import Any

from opwright.core.arrays import TensorLike
from opwright.core.status import refusal
from opwright.graph.model import Model
from opwright.runtime.api import CallLike, parse_call
from opwright.testing.case import Case
from opwright.testing.drawing import draw_cases
from opwright.testing.layers import layer_cases

DEFAULT_COUNT = 100


def cases(
    target: str | Model,
    call: CallLike = None,
    /,
    count: int = DEFAULT_COUNT,
    seed: int = 0,
    *,
    limits: Mapping[str, Any] | None = None,
    inputs: Mapping[str, TensorLike] | None = None,
) -> list[Case]:
    """Edge cases of an operator, small ones first; or, given a model and its `inputs`, a case for each layer.

    What the partial call states stays fixed, and the rest is drawn within `limits`.
    """
    if isinstance(target, Model):
        return list(layer_cases(target, inputs or {}, parse_call(call)))
    if inputs:
        raise refusal("model_flags", "inputs", f"inputs are for a model; fix those of {target} as data in the call")
    return list(draw_cases(target, call, count, seed, limits))
