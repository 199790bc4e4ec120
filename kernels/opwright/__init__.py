"""Arm Compute Library's tensor operators: describe tensors, validate from metadata, compute."""

import importlib
from types import ModuleType

from opwright.core.call import Call
from opwright.core.status import OpwrightError, Status
from opwright.core.tensor import TensorInfo
from opwright.explain.api import explain
from opwright.explain.diagnosis import Diagnosis
from opwright.graph.model import Model
from opwright.importers.loading import load_model, validate_graph
from opwright.runtime.api import compute, prepare, validate
from opwright.testing.checking import check
from opwright.testing.comparing.api import compare
from opwright.testing.generation import cases

__all__ = [
    "Call",
    "Diagnosis",
    "Model",
    "OpwrightError",
    "Status",
    "TensorInfo",
    "cases",
    "check",
    "compare",
    "compute",
    "explain",
    "load_model",
    "prepare",
    "validate",
    "validate_graph",
]


def __getattr__(name: str) -> ModuleType:
    # Importing `onnx` is slow, and most programs never need it.
    if name == "onnx_backend":
        return importlib.import_module("opwright.onnx_backend")
    raise AttributeError(f"module 'opwright' has no attribute {name!r}")
