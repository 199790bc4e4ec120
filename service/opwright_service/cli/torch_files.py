"""Files that torch.save wrote. They are pickles, so only the command line reads them, and only their tensors."""

import importlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opwright.core.arrays import as_array
from opwright.core.dtypes import Array
from opwright.core.status import Code, refusal
from opwright.files.archive import read_file


def is_torch_file(path: Path) -> bool:
    return path.suffix.lower() in (".pt", ".pth")


def read_torch_file(path: Path) -> dict[str, Array]:
    """The tensors of a dict by their keys; those of a list, or a lone one, as arr_0 and so on."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        message = f"reading {path} needs PyTorch (pip install torch); or save the tensors as safetensors"
        raise refusal("torch_missing", "file", message, code=Code.UNSUPPORTED) from None
    file = io.BytesIO(read_file(path))
    try:
        saved: Any = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # An unpickler raises many kinds.
        message = (
            f"{path} is not a file of plain tensors, as torch.load reads with weights_only ({type(error).__name__})"
        )
        raise refusal("torch_pickle", "file", message) from None
    if not isinstance(saved, Mapping):
        listed = saved if isinstance(saved, list | tuple) else [saved]
        saved = {f"arr_{index}": value for index, value in enumerate(listed)}
    for name, value in saved.items():
        if not isinstance(value, torch.Tensor):
            raise refusal("torch_pickle", "file", f"{name!r} in {path} is a {type(value).__name__}, not a tensor")
    return {str(name): as_array(value, f"{path}: {name}") for name, value in saved.items()}
