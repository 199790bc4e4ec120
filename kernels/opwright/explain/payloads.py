"""From what was sent (files, a Call and `actual`) to a Diagnosis."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opwright.core.call import Call
from opwright.core.dtypes import Array
from opwright.core.status import parse, refusal
from opwright.explain.api import explain_payloads
from opwright.explain.diagnosis import Diagnosis
from opwright.explain.memory import working_bytes
from opwright.explain.models import EVERY_DUMP
from opwright.explain.wording import with_warnings
from opwright.files.documents import Document
from opwright.files.npy import is_npy
from opwright.files.npz import npz_of_files
from opwright.files.payloads import ACTUAL, Files, is_raw, stated_tensors, take_base64
from opwright.files.tensor_files import TENSOR_SUFFIXES, Content, TensorArchive, is_tensor_archive, read_tensor
from opwright.graph.model import Model
from opwright.graph.model_payloads import model_inputs
from opwright.ops.contract.operator import Arrays
from opwright.ops.registry import find_operator
from opwright.runtime.operator_payloads import operator_payloads

_DUMP_SUFFIXES = (*TENSOR_SUFFIXES, ".bin", ".raw", ".hex", ".mem")


class ExplainRun:
    """What `explain` is to judge, read from files. `actual` is among them, or in the call's outputs as `npy`."""

    def __init__(self, target: str | Model, call: Document, files: Files) -> None:
        call, carried = take_base64(call, "outputs")
        files, content = _without_actual(files, carried)
        self._target = target
        self._call: Call | Document
        if isinstance(target, Model):
            call, self._inputs, warnings = model_inputs(target, call, files)
            self._call = parse(Call, call).replace(inputs={})
        else:
            self._call, self._inputs, warnings = operator_payloads(find_operator(target), call, files)
        self._actual, unused = _read_actual(content, call, partial(_is_output, target), self._inputs)
        self._warnings = warnings + ([] if files.holds_actual else unused)

    @property
    def working_bytes(self) -> int:
        dumps = self._actual.values() if isinstance(self._actual, dict) else [self._actual]
        return working_bytes(self._target, self._call, self._inputs, sum(it.nbytes for it in dumps))

    def diagnose(self, budget: float) -> Diagnosis:
        diagnosis = explain_payloads(self._target, self._call, self._inputs, self._actual, budget)
        return with_warnings(diagnosis, self._warnings)


def _is_output(target: str | Model, name: str) -> bool:
    if isinstance(target, Model):
        return name.startswith("#") or name in target.trace.tensors
    return any(port.matches(name) for port in find_operator(target).outputs)


def _without_actual(files: Files, carried: dict[str, memoryview]) -> tuple[Files, memoryview]:
    inputs = dict(files.named)
    content = inputs.pop("actual", None)
    if carried and content is not None:
        raise refusal("repeated_part", "actual", "actual was given twice: as a file, and as npy in the call's outputs")
    if carried:
        content = memoryview(b"".join(npz_of_files({name: [file] for name, file in carried.items()})))
    if holds_actual := content is None:
        archives = filter(is_tensor_archive, files.bare)
        content = next((archive for archive in archives if ACTUAL in TensorArchive(archive, "inputs")), None)
    if content is None:
        message = "explain needs the output to judge, as a multipart part called 'actual' beside the inputs"
        raise refusal("missing_actual", "actual", message)
    return Files(inputs, files.bare, [name for name in files.blank if name != ACTUAL], holds_actual), content


def _read_actual(
    content: memoryview, call: Document, knows: Callable[[str], bool], inputs: Arrays
) -> tuple[Array | Arrays, list[str]]:
    """The dumps, and a warning if there are other files beside them."""
    specs = stated_tensors(call, "outputs")
    if not is_tensor_archive(content):
        return _read_dump(content, any(is_raw(specs, name) for name in specs), "actual"), []
    suffixes = _DUMP_SUFFIXES if any(is_raw(specs, name) for name in specs) else TENSOR_SUFFIXES
    actual, members = {}, TensorArchive(content, "actual", knows, suffixes)
    if ACTUAL in members and not knows(ACTUAL):
        unused = members.unused_warning([ACTUAL, *(members.keys() & inputs.keys())], "actual")
        return _read_dump(members[ACTUAL], any(is_raw(specs, name) for name in specs), "actual"), unused
    for name, member in members.items():
        as_bytes = is_raw(specs, name if name in specs else EVERY_DUMP)
        actual[name] = _read_dump(member, as_bytes, f"actual.{name[:200]}")
    return actual, members.unused_warning(members, "actual")


def _read_dump(content: Content, as_bytes: bool, field: str) -> Array:
    is_bare = as_bytes and isinstance(content, memoryview) and not is_npy(content)
    return np.frombuffer(content, np.uint8) if is_bare else read_tensor(content, field)
