"""Model files on this machine, and the options beside them."""

from pathlib import Path
from typing import Any

from opwright.core.status import refusal
from opwright.files.archive import Bytes, byte_view, read_file
from opwright_service.documents import read_json
from opwright_service.models.store import is_name

_SUFFIXES = (".tflite", ".onnx", ".zip")


def models_in(folder: Path) -> dict[str, list[Path]]:
    """The files and folders that are models, by name. More than one under a name is a mistake to report."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise refusal("models_folder", "OPWRIGHT_MODELS", f"cannot read {folder}: {error.strerror}") from None
    found: dict[str, list[Path]] = {}
    for path in paths:
        hidden = path.name.startswith(".") or path.name in ("__MACOSX", "lost+found")
        if not hidden and (path.is_dir() or path.suffix.lower() in _SUFFIXES):
            name = path.name if path.is_dir() else path.stem
            found.setdefault(name if is_name(name) else _as_name(name), []).append(path)
    return found


def _as_name(text: str) -> str:
    return "".join(letter if is_name(f"a{letter}") else "_" for letter in text).lstrip("-")[:128] or "_"


def labels_text(content: Bytes, field: str) -> str:
    try:
        return str(byte_view(content), "utf-8-sig")
    except UnicodeDecodeError:
        raise refusal("labels_encoding", "labels", f"{field} is not UTF-8 text") from None


def with_labels(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Reads the file that `labels` names, if it names one. Never for options that came over HTTP."""
    labels = options.get("labels")
    if isinstance(labels, Path) or (isinstance(labels, str) and "\n" not in labels):
        return {**options, "labels": labels_text(read_file(folder / labels, "labels"), str(labels))}
    return options


def sidecar_options(model: Path) -> dict[str, Any]:
    """From `net.tflite.json` or `net.json` beside `net.tflite`."""
    model = model.absolute()
    for name in (model.name, model.name if model.is_dir() else model.stem):
        if (path := model.parent / f"{name}.json") != model and path.is_file():
            return with_labels(read_json(read_file(path), path.name), path.parent)
    return {}
