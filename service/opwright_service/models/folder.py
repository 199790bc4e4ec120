"""The read-only folder of models."""

from pathlib import Path

from opwright.core.status import refusal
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
