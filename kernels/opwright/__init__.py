"""Arm Compute Library's tensor operators: describe tensors, validate from metadata, compute."""

from opwright.core.call import Call
from opwright.core.status import OpwrightError, Status
from opwright.core.tensor import TensorInfo
from opwright.formats.loading import load_model, validate_graph
from opwright.graph.model import Model
from opwright.runtime.calls import compute, prepare, validate

__all__ = [
    "Call",
    "Model",
    "OpwrightError",
    "Status",
    "TensorInfo",
    "compute",
    "load_model",
    "prepare",
    "validate",
    "validate_graph",
]
