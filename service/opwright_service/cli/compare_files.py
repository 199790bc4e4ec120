"""`opwright compare`."""

from collections.abc import Sequence
from pathlib import Path

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opwright.core.status import refusal
from opwright.files.documents import Document
from opwright.graph.model import Model
from opwright.graph.model_payloads import model_inputs
from opwright.importers.loading import load_model
from opwright.importers.sidecar import sidecar_options
from opwright.ops.contract.operator import Arrays
from opwright.testing.comparing.api import compare
from opwright.testing.comparing.table import ModelComparison
from opwright_service.cli.reports import printable, say
from opwright_service.cli.sources import is_named, read_files

_COLUMNS = ("SQNR dB", "own dB", "cosine", "max error", "clipped")
_LONGEST_NAME = 44


def compare_files(
    target: str, other: str, files: Sequence[str], options: Document, reduce: Path | None, budget: float
) -> ModelComparison:
    model = load_model(target, **sidecar_options(Path(target)) | options)
    return compare(model, other, _input_sets(model, files), reduce=reduce, budget=budget)


def _input_sets(model: Model, files: Sequence[str]) -> list[Arrays]:
    """Each file is a whole set of inputs if the model has one input, or if the files are archives of named tensors."""
    are_archives = all(Path(file).suffix.lower() in (".npz", ".safetensors", ".pt", ".pth") for file in files)
    each_alone = files and not any(map(is_named, files)) and (len(model.inputs) == 1 or are_archives)
    sets = []
    for group in [[file] for file in files] if each_alone else [files]:
        payloads = model_inputs(model, {}, read_files(group))
        for warning in payloads.warnings:
            say(f"warning: {warning}", err=True)
        sets.append(payloads.arrays)
    return sets


def print_comparison(comparison: ModelComparison) -> None:
    console, table = Console(highlight=False), Table("layer", "operator", box=SIMPLE_HEAD, pad_edge=False)
    for title in _COLUMNS:
        table.add_column(title, justify="right")
    marked = {advice.name for advice in comparison.keep_in_higher_precision}
    if comparison.diagnosis is not None and comparison.diagnosis.layer:
        marked.add(comparison.diagnosis.layer.tensor or "")
    for it in comparison.layers:
        name = it.name if len(it.name) <= _LONGEST_NAME else f"...{it.name[3 - _LONGEST_NAME :]}"
        numbers = f"{it.sqnr_db:.1f} {it.own_sqnr_db:.1f} {it.cosine:.5f} {it.max_error:.3g} {it.clipped:.1%}".split()
        words = (Text(printable(word)) for word in (name, it.operator))
        table.add_row(*words, *numbers, style="bold red" if it.name in marked else None)
    if not console.is_terminal:
        console.width = 200
    console.print(table)
    for line in comparison.summary.splitlines():
        say(line)


def write_csv(comparison: ModelComparison, path: Path) -> None:
    if path == Path("-"):
        print(comparison.csv(), end="")
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(comparison.csv(), "utf-8")
    except OSError as error:
        raise refusal("output_file", "csv", f"cannot write {path}: {error.strerror}") from None
