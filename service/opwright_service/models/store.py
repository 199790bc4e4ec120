"""Uploaded models on disk.

    DATA_DIR/store.json          {"version": 1}
    DATA_DIR/models/NAME.model   a zip of `options.json` and `file`, the upload as it came

Nothing that Opwright derives is stored, so a later release has only to read what users can upload anyway.
One file holds all of a model, so one rename replaces it.
"""

import contextlib
import fcntl
import os
import re
import tempfile
import time
from collections.abc import Hashable
from pathlib import Path

from opwright.core.schema import quote
from opwright.core.status import Code, OpwrightError, parse, refusal
from opwright.files.archive import Archive, Chunks, read_file, zip_chunks
from opwright.files.documents import json_bytes, read_json
from opwright.graph.options import ModelOptions

VERSION = 1
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_SUFFIX = ".model"


def is_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def check_name(name: str) -> None:
    if not is_name(name):
        rule = "up to 128 letters, digits, dots, dashes and underscores, and starts with no dot or dash"
        raise refusal("model_name", "name", f"{quote(name)} cannot name a model: a name has {rule}")


class Store:
    """Nothing is created until the first model is written."""

    def __init__(self, folder: Path, most_models: int = 0) -> None:
        self._most_models = most_models
        self._marker, self._models = folder / "store.json", folder / "models"

    def check_version(self) -> None:
        if os.path.exists(self._marker):
            version = read_json(read_file(self._marker), str(self._marker)).get("version")
            if version != VERSION:
                message = f"the store {self._marker.parent} has version {quote(version)}; this release reads {VERSION}"
                raise refusal("store_version", "OPWRIGHT_DATA_DIR", message, VERSION, code=Code.UNSUPPORTED)

    def _path(self, name: str) -> Path:
        check_name(name)
        return self._models / (name + _SUFFIX)

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._models.glob(f"*{_SUFFIX}") if is_name(path.stem))

    def stamp(self, name: str) -> Hashable | None:
        """Changes whenever the model is replaced, by any process. None if there is no such model."""
        try:
            return _stamp(os.stat(self._path(name)))
        except OSError:
            return None

    def read(self, name: str) -> tuple[memoryview, ModelOptions]:
        field = f"the stored model {name}"
        files = Archive.of_zip(read_file(self._path(name)), field)
        if not ("file" in files and "options.json" in files):
            raise refusal("stored_model", "name", f"{field} lacks its file or its options")
        return files["file"], parse(ModelOptions, read_json(files["options.json"], "options"))

    def check_room(self, name: str) -> None:
        if self.stamp(name) is None and (count := len(self.names())) >= (limit := self._most_models):
            message = f"the store has {count} models, and its limit is {limit} (OPWRIGHT_MAX_MODELS)"
            raise refusal("max_models", "name", message, f"at most {limit}", count + 1, code=Code.LIMIT_EXCEEDED)

    def remove_drafts(self) -> None:
        """Those of writers that died. One that lives holds a lock on its draft from before the first byte."""
        for path in self._models.glob(".*.partial"):
            with contextlib.suppress(OSError), path.open("r+b") as draft:
                if (stat := os.fstat(draft.fileno())).st_size or stat.st_mtime < time.time() - 3600:
                    fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()

    def write(self, name: str, file: memoryview, options: ModelOptions) -> Hashable:
        """Gives the new stamp. Options that were left out stay out."""
        stated = options.model_dump(mode="json", exclude_unset=True)
        try:
            self._models.mkdir(parents=True, exist_ok=True)
            self.remove_drafts()
            if not self._marker.exists():
                _replace(self._marker, [json_bytes({"version": VERSION})])
            return _replace(self._path(name), zip_chunks({"options.json": [json_bytes(stated)], "file": [file]}))
        except OSError as error:
            raise _unwritable(error) from None

    def delete(self, name: str) -> None:
        try:
            self._path(name).unlink(missing_ok=True)
            _sync(self._models)
        except OSError as error:
            raise _unwritable(error) from None


def _stamp(stat: os.stat_result) -> Hashable:
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def _unwritable(error: OSError) -> OpwrightError:
    message = f"the model store (OPWRIGHT_DATA_DIR) cannot be written: {error.strerror}"
    return refusal("store_writable", "OPWRIGHT_DATA_DIR", message, code=Code.UNAVAILABLE)


def _replace(path: Path, chunks: Chunks) -> Hashable:
    descriptor, draft = tempfile.mkstemp(".partial", ".", path.parent)
    try:
        with open(descriptor, "wb") as file:
            with contextlib.suppress(OSError):  # Where nobody can lock, nobody removes drafts.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            file.writelines(chunks)
            file.flush()
            # The file system's own clock is coarse, and inodes are reused: two versions could get one stamp.
            with contextlib.suppress(OSError):
                os.utime(descriptor, ns=(time.time_ns(),) * 2)
            os.fsync(descriptor)
            stamp = _stamp(os.fstat(descriptor))
            os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _sync(path.parent)
    return stamp


def _sync(folder: Path) -> None:
    """A rename lasts through a power cut only once its folder is written."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
