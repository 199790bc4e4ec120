"""A model's options that lie in files: the JSON file beside it, and a file of labels."""

from pathlib import Path

from opwright.core.status import refusal
from opwright.files.archive import read_file
from opwright.files.documents import Document, read_json
from opwright.files.labels import labels_text


def with_labels(options: Document, folder: Path) -> Document:
    """Reads the file that `labels` names, if it names one. Never for options that came over HTTP."""
    labels = options.get("labels")
    if isinstance(labels, Path) or (isinstance(labels, str) and "\n" not in labels):
        return {**options, "labels": labels_text(read_file(folder / labels, "labels"), str(labels))}
    return options


def sidecar_options(model: Path) -> Document:
    """From `net.tflite.json` or `net.json` beside `net.tflite`. Letter case counts only where there is a choice."""
    model = model.absolute()
    for stem in (model.name, model.name if model.is_dir() else model.stem):
        if path := _file_called(f"{stem}.json", model):
            return with_labels(read_json(read_file(path), path.name), path.parent)
    return {}


def _file_called(name: str, model: Path) -> Path | None:
    if (exact := model.parent / name) != model and exact.is_file():
        return exact
    alike = [path for path in model.parent.glob("*") if path.name.lower() == name.lower() and path != model]
    if len(alike) > 1:
        message = f"both {alike[0].name} and {alike[1].name} could hold the options of {model.name}"
        raise refusal("one_options_file", "options", message)
    return alike[0] if alike and alike[0].is_file() else None
