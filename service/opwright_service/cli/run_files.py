"""`opwright run`: once, or for each of many files."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from opwright.core.status import Code, OpwrightError, refusal
from opwright.files.archive import Chunks
from opwright.files.documents import Document, plain
from opwright.files.outputs import FileFormat, file_chunks
from opwright.ops.registry import operators
from opwright_service.cli import reports
from opwright_service.cli.executors import Local, Outcome, Remote, Runnable, Wanted
from opwright_service.cli.sources import is_named, read_files

_STDOUT = Path("-")
_DEFAULT_TOP = 5
_FORMATS = {f".{it}": it for it in FileFormat}
_READ_ONLY_SUFFIXES = (".pt", ".pth", ".pb")


def run_target(
    executor: Local | Remote,
    target: str,
    options: Document,
    files: Sequence[str],
    wanted: Wanted,
    output: Path | None,
    as_json: bool,
) -> int:
    """Gives the exit status."""
    if target not in operators():
        runnable = executor.model(target, options)
    elif options or wanted.outputs or wanted.top or wanted.profile:
        message = f"{target} is an operator; --top, --outputs, --profile, --options and --labels are for models"
        raise refusal("model_flags", "target", message)
    else:
        runnable = executor.operator(target)
    if runnable.labelled and not (output or wanted.outputs or wanted.top or wanted.profile):
        wanted = wanted._replace(top=_DEFAULT_TOP)
    wanted = wanted._replace(tensors=output is not None or not wanted.top)
    if runnable.inputs == 1 and len(files) > 1 and not any(map(is_named, files)):
        return _run_each(runnable, files, wanted, output, as_json)
    outcome = runnable.run(read_files(files), wanted)
    if output and output.is_dir():
        output = _file_in(output, files[0] if len(files) == 1 else "output", outcome)
    _deliver(outcome, wanted, output, as_json)
    return 0


def _file_in(folder: Path, source: str, outcome: Outcome) -> Path:
    path = folder / (Path(source).stem + (".npy" if len(outcome.outputs.arrays) == 1 else ".npz"))
    if path.resolve() == Path(source).resolve():
        raise refusal("output_file", "output", f"the output would replace its own input, {source}; give another folder")
    return path


def _run_each(runnable: Runnable, files: Sequence[str], wanted: Wanted, folder: Path | None, as_json: bool) -> int:
    """A file that fails is reported, and the others still run."""
    [(stem, count)] = Counter(Path(file).stem for file in files).most_common(1)
    if folder and (count > 1 or folder == _STDOUT or folder.suffix in (".npy", *_FORMATS)):
        why = f"{count} files are called {stem}" if count > 1 else f"-o must name a folder, not {folder}"
        raise refusal("output_file", "output", f"each of the {len(files)} files gets an output of its own, but {why}")
    worst, console = 0, Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty(), disable=not console.is_terminal)
    with bar:
        for file in bar.track(files, description="Running"):
            try:
                outcome = runnable.run(read_files([file]), wanted)
                _deliver(outcome, wanted, folder and _file_in(folder, file, outcome), as_json, file)
            except OpwrightError as error:
                if error.status.code is Code.UNAVAILABLE:
                    raise
                reports.complain(error.status, f"{file}: ")
                worst = max(worst, reports.INVALID if isinstance(error, reports.Refused) else reports.UNUSABLE)
    return worst


def _write(path: Path, chunks: Chunks) -> None:
    try:
        if path == _STDOUT:
            sys.stdout.buffer.writelines(chunks)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(chunks)
    except OSError as error:
        raise refusal("output_file", "output", f"cannot write {path}: {error.strerror}") from None


def _deliver(outcome: Outcome, wanted: Wanted, output: Path | None, as_json: bool, file: str = "") -> None:
    infos = outcome.outputs.infos if wanted.tensors else {}
    if output:
        if len(infos) > 1 and output.suffix.lower() == ".npy":
            raise refusal(
                "output_file", "output", f"there are {len(infos)} outputs, so {output} must end in .npz or .safetensors"
            )
        if output.suffix.lower() in _READ_ONLY_SUFFIXES:
            reports.say(f"warning: {output} is in NumPy's format; PyTorch and others also read .safetensors", err=True)
        _write(output, file_chunks(outcome.outputs, _FORMATS.get(output.suffix.lower())))
    aside = output == _STDOUT
    if as_json:
        scores = [[plain(score) for score in item] for item in outcome.scores]
        document = {
            "file": file,
            "outputs": {name: plain(info) for name, info in infos.items()},
            "kernel": outcome.kernel,
            "warnings": outcome.warnings,
            "top": scores and scores[0],
            "batch": scores if len(scores) > 1 else None,
            "profile": [plain(row) for row in outcome.profile],
        }
        typer.echo(json.dumps({key: value for key, value in document.items() if value}), err=aside)
        return
    for warning in outcome.warnings:
        reports.say(f"warning: {warning}", err=True)
    lines = [f"{name}: {reports.summary(info)}" for name, info in infos.items()]
    lines += reports.score_lines(outcome.scores) + reports.profile_lines(outcome.profile)
    for line in [file, *(f"  {line}" for line in lines)] if file else lines:
        reports.say(line, err=aside)
