"""Arm Compute Library's tensor operators: describe tensors, validate from metadata, compute."""

from opwright.core.call import Call
from opwright.core.status import OpwrightError, Status
from opwright.core.tensor import TensorInfo
from opwright.runtime.calls import compute, prepare, validate

__all__ = ["Call", "OpwrightError", "Status", "TensorInfo", "compute", "prepare", "validate"]
