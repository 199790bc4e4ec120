"""`opwright explain`, in this process or on a service."""

import os
from pathlib import Path
from urllib.parse import quote

from opwright.core.status import refusal
from opwright.explain.diagnosis import Diagnosis
from opwright.explain.payloads import ExplainRun
from opwright.explain.wording import with_warnings
from opwright.files.archive import Archive, Chunks, zip_chunks
from opwright.files.documents import Document
from opwright.files.npy import npy_chunks
from opwright.files.npz import npz_of_files
from opwright.files.payloads import ALL_INPUTS, Files
from opwright.ops.registry import operators
from opwright.runtime.operator_payloads import operator_payloads
from opwright_service import client
from opwright_service.answers import ModelEntry
from opwright_service.cli.executors import local_model
from opwright_service.cli.sources import read_argument
from opwright_service.cli.torch_files import is_torch_file, read_torch_file


def read_actual(path: str) -> memoryview:
    """A folder stands for a zip of its files."""
    if not os.path.isdir(path):
        return read_argument(path)
    files = Archive.of_folder(Path(path))
    members: dict[str, Chunks] = {}
    for name in files:
        file = Path(path, files.folder, name)
        tensors = read_torch_file(file) if is_torch_file(file) else {}
        if len(tensors) == 1:
            members[f"{files.folder}{name.removesuffix(file.suffix)}.npy"] = npy_chunks(*tensors.values())
        else:
            members[files.folder + name] = [files[name]]
    return memoryview(b"".join(zip_chunks(members)))


def explain_target(
    target: str, options: Document, call: Document, files: Files, actual: memoryview, budget: float, url: str | None
) -> Diagnosis:
    if options and (url or target in operators()):
        raise refusal("options", "options", "--options says how a model file is loaded in this process")
    if url:
        return _on_service(url, target, call, files, actual, budget)
    if "actual" in files.named:
        # A model's input may have this name too.
        files.named[ALL_INPUTS] = memoryview(b"".join(npz_of_files({"actual": [files.named["actual"]]})))
    files.named["actual"] = actual
    return ExplainRun(target if target in operators() else local_model(target, options), call, files).diagnose(budget)


def _on_service(url: str, target: str, call: Document, files: Files, actual: memoryview, budget: float) -> Diagnosis:
    with client.connect(url) as http:
        if target in operators():
            path = f"/v1/operators/{target}"
            call, payloads, unused = operator_payloads(operators()[target], call, files)
            body = client.inputs_body(payloads, call, actual=[actual])
        else:
            path = f"/v1/models/{quote(target, '')}"
            entry = ModelEntry.model_validate_json(client.send(http, "GET", path).content)
            free = [name for name in entry.inputs if name not in files.named]
            if len(files.bare) > len(free):
                raise refusal(
                    "extra_file", "inputs", f"there are more files than the model's {len(entry.inputs)} inputs"
                )
            body, unused = client.inputs_body(files.named | dict(zip(free, files.bare)), call, actual=[actual]), []
        answer = client.send(http, "POST", f"{path}/explain", params={"budget": budget}, **body)
    diagnosis = Diagnosis.model_validate_json(answer.content)
    return with_warnings(diagnosis, unused)
