"""`opwright cases`."""

import errno
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from opwright.core.status import refusal
from opwright.files.documents import Document
from opwright.graph.model_payloads import model_inputs
from opwright.ops.registry import operators
from opwright.runtime.api import parse_call
from opwright.testing.case import DOCUMENT, Case, CaseFormat, parse_formats
from opwright.testing.drawing import draw_cases
from opwright.testing.layers import layer_cases
from opwright_service.cli.executors import judging, local_model
from opwright_service.cli.progress import progress
from opwright_service.cli.reports import say
from opwright_service.cli.sources import read_files


def _make_room(output: Path, first: Case, total: int | None, replace: bool) -> None:
    """The same command may run again, but two sets of cases never mix."""
    earlier, own = sorted(output.glob(f"*/{DOCUMENT}")), output / first.name / DOCUMENT
    if replace:
        for document in earlier:
            shutil.rmtree(document.parent)
        return
    again = own in earlier and own.read_bytes() == first.files()[DOCUMENT] and len(earlier) <= (total or len(earlier))
    if earlier and not again:
        message = f"it already holds {len(earlier)} other cases; give another folder, or --replace to delete them"
        raise FileExistsError(errno.EEXIST, message)


def write_cases(
    target: str,
    files: Sequence[str],
    call: Document,
    output: Path,
    *,
    count: int,
    seed: int,
    limits: Document,
    options: Document,
    formats: Sequence[str],
    replace: bool,
) -> None:
    as_onnx = CaseFormat.ONNX in parse_formats(formats)
    cases: Iterator[Case]
    if target not in operators():
        if limits:
            raise refusal("model_flags", "limits", "--limits is for operators; a model's layers are as they are")
        model = local_model(target, options)
        with judging():
            described = {key: call[key] for key in call.keys() - {"outputs"}}
            inputs = model_inputs(model, described, read_files(files)).arrays
            cases = layer_cases(model, inputs, parse_call(call))
    elif files or options:
        raise refusal("model_flags", "target", f"{target} is an operator; input files and --options are for models")
    else:
        # Under another convention, few cases could be stated in ONNX.
        cases = draw_cases(target, {"convention": "onnx"} | call if as_onnx else call, count, seed, limits)
    total = count if target in operators() else None
    written = models = 0
    try:
        with judging():
            for case in progress(cases, total, "Writing"):
                # Only with the first case is it certain that the call gives any.
                if not written:
                    _make_room(output, case, total, replace)
                models += (case.write(output, formats) / "model.onnx").exists()
                written += 1
    except OSError as error:
        raise refusal("output_file", "output", f"cannot write into {output}: {error.strerror}") from None
    say(f"wrote {written} case{'s' * (written != 1)} into {output}")
    if as_onnx and models < written:
        say(f"warning: {written - models} of them have no model.onnx, since ONNX cannot state them", err=True)
