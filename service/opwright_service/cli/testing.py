"""`opwright cases` and `opwright check`."""

import errno
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from opwright.core.status import refusal
from opwright.files.documents import Document
from opwright.graph.model_payloads import model_inputs
from opwright.ops.registry import operators
from opwright.runtime.api import parse_call
from opwright.testing import checking
from opwright.testing.case import DOCUMENT, Case, parse_formats
from opwright.testing.drawing import draw_cases
from opwright.testing.junit import junit_xml
from opwright.testing.layers import layer_cases
from opwright_service.cli.engines import judging, local_model
from opwright_service.cli.programs import Program
from opwright_service.cli.reports import INVALID, say
from opwright_service.cli.sources import read_files

V = TypeVar("V")
_MOST_GROUPS, _MOST_LAYERS = 8, 20
_SECONDS_BETWEEN_LINES = 5


def _progress(items: Iterable[V], total: int | None, doing: str) -> Iterator[V]:
    """A bar on a terminal, and in a log a line every few seconds."""
    if sys.stderr.isatty():
        yield from track(items, doing, total, console=Console(stderr=True), transient=True)
        return
    told = monotonic()
    for done, item in enumerate(items):
        if monotonic() - told > _SECONDS_BETWEEN_LINES:
            say(f"{doing}: {done}{f' of {total}' if total else ''}", err=True)
            told = monotonic()
        yield item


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
    parse_formats(formats)
    cases: Iterator[Case]
    if target not in operators():
        if limits:
            raise refusal("model_flags", "limits", "--limits is for operators; a model's layers are as they are")
        model = local_model(target, options)
        with judging():
            inputs = model_inputs(
                model, {key: call[key] for key in call.keys() - {"outputs"}}, read_files(files)
            ).arrays
            cases = layer_cases(model, inputs, parse_call(call))
    elif files or options:
        raise refusal("model_flags", "target", f"{target} is an operator; input files and --options are for models")
    else:
        cases = draw_cases(target, call, count, seed, limits)
    total = count if target in operators() else None
    written = 0
    try:
        with judging():
            for case in _progress(cases, total, "Writing"):
                # Only with the first case is it certain that the call gives any.
                if not written:
                    _make_room(output, case, total, replace)
                case.write(output, formats)
                written += 1
    except OSError as error:
        raise refusal("output_file", "output", f"cannot write into {output}: {error.strerror}") from None
    say(f"wrote {written} case{'s' * (written != 1)} into {output}")


def _outcome(folder: checking.Folder, program: Program | None) -> checking.Outcome:
    began = monotonic()
    if program:
        folder.remove_actual()
    failure = program and program.run(folder.path)
    outcome = checking.Outcome(folder, [failure[0]], failure[1]) if failure else checking.judge(folder)
    outcome.seconds = monotonic() - began
    return outcome


def check_cases(root: Path, command: str | None, timeout: float, search_seconds: float, junit: Path | None) -> int:
    """Gives the exit status."""
    program = None if command is None else Program(command, timeout)
    paths = checking.find_folders(root)
    folders = [
        checking.Folder(path, str(path.relative_to(root)) if path != root else root.resolve().name) for path in paths
    ]
    try:
        outcomes = [_outcome(folder, program) for folder in _progress(folders, len(folders), "Checking")]
        checking.search_causes(outcomes, search_seconds)
        groups = checking.group_failures(outcomes)
        for line in _report(outcomes, groups):
            say(line)
        if junit:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(junit_xml(root.resolve().name, outcomes, groups))
    except OSError as error:
        raise refusal("output_file", "output", f"cannot write {error.filename}: {error.strerror}") from None
    return INVALID if groups else 0


def _only_when(conditions: Sequence[str]) -> str:
    return f", only when {' and '.join(conditions)}" if conditions else ""


def _report(outcomes: Sequence[checking.Outcome], groups: Sequence[checking.Group]) -> Iterator[str]:
    failures = [outcome for outcome in outcomes if outcome.reasons]
    if not failures:
        yield f"all {len(outcomes)} cases pass"
        return
    yield f"{len(failures)} of {len(outcomes)} cases fail{_only_when(checking.conditions_of(failures, outcomes))}"
    for group in groups[:_MOST_GROUPS]:
        smallest = group.members[0].folder
        yield ""
        yield f"{len(group.members)} x {group.reason}{_only_when(group.conditions if len(groups) > 1 else ())}"
        yield f"  smallest: {smallest.path} ({smallest.described})"
        if layers := sorted(it.folder.name for it in group.members if "layer" in it.folder.document):
            yield f"  layers: {', '.join(layers[:_MOST_LAYERS])}{', ...' * (len(layers) > _MOST_LAYERS)}"
        yield from (f"  {line}" for line in group.members[0].details.splitlines())
    if rest := groups[_MOST_GROUPS:]:
        yield ""
        yield f"{sum(len(group.members) for group in rest)} more fail for {len(rest)} other reasons; --junit lists all"
