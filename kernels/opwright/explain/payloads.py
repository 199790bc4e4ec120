"""From what was sent (files, a Call and `actual`) to a Diagnosis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.core.call import Call
from opwright.core.dtypes import Array
from opwright.core.status import parse, refusal
from opwright.explain.api import explain_payloads
from opwright.explain.diagnosis import Diagnosis
from opwright.explain.models import EVERY_DUMP
from opwright.files.archive import is_zip
from opwright.files.documents import Document
from opwright.files.npy import is_npy, read_npy
from opwright.files.npz import npz_members
from opwright.files.payloads import Files, is_raw, stated_inputs
from opwright.graph.model import Model
from opwright.graph.model_payloads import model_inputs
from opwright.ops.contract.operator import Arrays, Operator
from opwright.runtime.operator_payloads import operator_payloads

_DUMP_SUFFIXES = (".npy", ".bin", ".raw", ".hex", ".mem")


def explain_operator(operator: Operator[Any], call: Document, files: Files, budget: float) -> Diagnosis:
    """`files` holds `actual` beside the inputs."""
    files, content = _without_actual(files)
    actual = _read_actual(content, call, lambda name: any(port.matches(name) for port in operator.outputs))
    return explain_payloads(operator.name, *operator_payloads(operator, call, files), actual, budget)


def explain_model(model: Model, call: Document, files: Files, budget: float) -> Diagnosis:
    files, content = _without_actual(files)
    actual = _read_actual(content, call, lambda name: name.startswith("#") or name in model.trace.tensors)
    call, arrays = model_inputs(model, call, files)
    return explain_payloads(model, parse(Call, call).replace(inputs={}), arrays, actual, budget)


def _without_actual(files: Files) -> tuple[Files, memoryview]:
    if "actual" not in files.named:
        message = "explain needs the output to judge, as a multipart part called 'actual' beside the inputs"
        raise refusal("missing_actual", "actual", message)
    return Files({name: it for name, it in files.named.items() if name != "actual"}, files.bare), files.named["actual"]


def _read_actual(content: memoryview, call: Document, knows: Callable[[str], bool]) -> Array | Arrays:
    specs = stated_inputs({"inputs": call.get("outputs")})
    if not is_zip(content):
        return _read_dump(content, any(is_raw(specs, name) for name in specs), "actual")
    suffixes = _DUMP_SUFFIXES if any(is_raw(specs, name) for name in specs) else (".npy",)
    actual = {}
    for name, member in npz_members(content, "actual", knows, suffixes).items():
        as_bytes = is_raw(specs, name if name in specs else EVERY_DUMP)
        actual[name] = _read_dump(member.read(), as_bytes, f"actual.{name[:200]}")
    return actual


def _read_dump(content: memoryview, as_bytes: bool, field: str) -> Array:
    return np.frombuffer(content, np.uint8) if as_bytes and not is_npy(content) else read_npy(content, field)
