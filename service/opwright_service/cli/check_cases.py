"""`opwright check`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic

from opwright.core.status import refusal
from opwright.testing.case import Case
from opwright.testing.examples import with_examples
from opwright.testing.folders import SHRUNK, Folder, find_folders
from opwright.testing.grouping import CheckedCase, Group, group_failures, search_causes
from opwright.testing.junit import junit_xml
from opwright.testing.outcomes import Diagnose, Run, outcome_of
from opwright.testing.report import count_outcomes, summary_lines
from opwright_service.cli.programs import Program
from opwright_service.cli.progress import progress
from opwright_service.cli.reports import INVALID, say

_MOST_LAYERS = 20


def check_cases(
    root: Path,
    *,
    command: str | None,
    engine: str | None,
    timeout: float,
    search_seconds: float,
    shrink_seconds: float,
    junit: Path | None,
) -> int:
    """Gives the exit status."""
    if command is not None and engine:
        raise refusal("exec", "exec", "give --exec or --engine, not both")
    program = None if command is None else Program(command, timeout)
    folders = {}
    for path in find_folders(root):
        name = str(path.relative_to(root)) if path != root else root.resolve().name
        folders[name] = Folder(path, name)
    try:
        with ExitStack() as stack:
            run = stack.enter_context(_engine(engine, timeout)) if engine else None
            checked = [_check(it, program, run) for it in progress(folders.values(), len(folders), "Checking")]
            search_causes(checked, search_seconds)
            groups = group_failures(checked)
            formats = folders[groups[0].members[0].name].formats() if groups else set()
            if program:
                run = partial(_run_on_copy, program, Path(stack.enter_context(tempfile.TemporaryDirectory())), formats)
            if run and shrink_seconds:
                groups = with_examples(groups, run, shrink_seconds, search_seconds)
        for group in groups:
            if group.shrunk:
                _write_anew(group.shrunk, folders[group.members[0].name].path / SHRUNK, formats)
        for line in summary_lines(checked, groups, partial(_locate, folders)):
            say(line)
        if junit:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(junit_xml(root.resolve().name, checked, groups))
    except OSError as error:
        raise refusal("output_file", "output", f"cannot write {error.filename}: {error.strerror}") from None
    passed, _, failed = count_outcomes(checked)
    return 0 if passed and not failed else INVALID


def _engine(name: str, timeout: float) -> AbstractContextManager[Run]:
    from opwright.testing.engines.running import engine_under_test  # Importing `onnx` is slow.

    return engine_under_test(name, timeout)


def _answer(folder: Folder, program: Program | None) -> Diagnose:
    if program:
        folder.remove_actual()
        program.run(folder.path)
    return folder.read_answer()


def _check(folder: Folder, program: Program | None, engine: Run | None) -> CheckedCase:
    began = monotonic()
    outcome = outcome_of(partial(engine, folder.load()) if engine else partial(_answer, folder, program))
    was_drawn, seconds = "origin" in folder.document, monotonic() - began
    return CheckedCase(
        folder.name, folder.operator, folder.size, folder.traits, folder.load, was_drawn, outcome, seconds
    )


def _write_anew(case: Case, path: Path, formats: set[str]) -> Folder:
    shutil.rmtree(path, ignore_errors=True)
    replace(case, name=path.name).write(path.parent, formats)
    return Folder(path, case.name)


def _run_on_copy(program: Program, scratch: Path, formats: set[str], case: Case) -> Diagnose:
    return _answer(_write_anew(case, scratch / Path(case.name).name, formats), program)


def _locate(folders: dict[str, Folder], group: Group) -> Iterator[str]:
    smallest = folders[group.members[0].name]
    yield f"smallest: {smallest.path} ({smallest.described})"
    if layers := sorted(it.name for it in group.members if "layer" in folders[it.name].document):
        yield f"layers: {', '.join(layers[:_MOST_LAYERS])}{', ...' * (len(layers) > _MOST_LAYERS)}"
    if group.shrunk:
        yield f"shrunk: {smallest.path / SHRUNK}"
        yield from group.shrunk.description_lines()
