"""The models that the service offers: those in the store, and those in the read-only folder."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple
from weakref import WeakSet

from opwright.core.schema import quote, suggest
from opwright.core.status import Code, OpwrightError, Status, parse, refusal
from opwright.files.archive import inflated_bytes
from opwright.graph.model import Model
from opwright.graph.options import ModelOptions
from opwright.importers.loading import open_model
from opwright.importers.sidecar import sidecar_options
from opwright_service.answers import ModelEntry, ModelList
from opwright_service.models.folder import models_in
from opwright_service.models.store import Store, check_name
from opwright_service.settings import LONG_RUN, ServiceSettings
from opwright_service.web.admission import WorkingMemory

log = logging.getLogger("opwright")
_READ_ONLY = "read-only"
"""The stamp of a model in the read-only folder, which is read once."""
_RETRY_SECONDS = 30
"""The cause of a failed load may pass, as when memory was short or a file server was away."""
_LOADING_BYTES_PER_FILE_BYTE = 4
"""The parsed file, converted constants and packed weights."""


class _Loaded(NamedTuple):
    stamp: Hashable
    model: Model | Status
    retry_at: float = 0

    def stands_for(self, stamp: Hashable) -> bool:
        return self.stamp == stamp and (isinstance(self.model, Model) or time.monotonic() < self.retry_at)


class ModelCache:
    """A request keeps the Model that it was handed, whatever replaces it meanwhile."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._store = store = Store(settings.data_dir, settings.max_models)
        self._settings = settings
        store.check_version()
        store.remove_drafts()
        self._files = models_in(settings.models) if settings.models else {}
        self._loaded: dict[str, _Loaded] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._deleted: WeakSet[Model] = WeakSet()
        self._writing = threading.Lock()

    def names(self) -> list[str]:
        return sorted({*self._files, *self._store.names()})

    def warm(self) -> None:
        """Loads every model. One that is damaged does not stop the others."""
        for name, status in self.listing().damaged.items():
            log.error("The model %s cannot be loaded: %r", name, status.description)

    def get(self, name: str) -> Model:
        stamp = _READ_ONLY if name in self._files else self._store.stamp(name)
        if stamp is None:
            self._loaded.pop(name, None)
            raise self._not_found(name)
        loaded = self._loaded.get(name)
        if loaded is None or not loaded.stands_for(stamp):
            with self._locks.setdefault(name, threading.Lock()):
                loaded = self._loaded.get(name)
                if loaded is None or not loaded.stands_for(stamp):
                    self._forget_removed()
                    loaded = self._loaded[name] = _Loaded(stamp, self._load(name), time.monotonic() + _RETRY_SECONDS)
        if isinstance(loaded.model, Status):
            if name not in self._files and self._store.stamp(name) is None:
                raise self._not_found(name)
            raise OpwrightError(loaded.model)
        return loaded.model

    def reserve(self, name: str) -> Callable[[], Model]:
        """`get` for later, so that a request which is still uploading or waiting outlives a delete."""
        loaded = self._loaded.get(name)

        def get() -> Model:
            try:
                return self.get(name)
            except OpwrightError:
                if loaded and isinstance(loaded.model, Model) and loaded.model in self._deleted:
                    return loaded.model
                raise

        return get

    def _not_found(self, name: str) -> OpwrightError:
        message = f"there is no model {quote(name)}{suggest(name, self.names())}"
        return refusal("unknown_model", "name", message, code=Code.NOT_FOUND)

    def _forget_removed(self) -> None:
        """Frees the models that another process has deleted."""
        for name in set(self._loaded) - set(self.names()):
            self._loaded.pop(name, None)

    def _load(self, name: str) -> Model | Status:
        try:
            with self._settings.time_limit(LONG_RUN):
                model = self._open_file(name) if name in self._files else open_model(*self._store.read(name))
            self._warm(model)
            model.describe()
        except OpwrightError as error:
            return OpwrightError.of(error.status.violations, error.status.code, f"{name} cannot be loaded").status
        except Exception:
            log.exception("Loading the model %s failed", name)
            return Status(ok=False, code=Code.RUNTIME_ERROR, description=f"{name} cannot be loaded; see the log")
        return model

    def _warm(self, model: Model) -> None:
        """Compiling kernels counts against the time limit, so to run out of time here is no fault of the model."""
        try:
            with self._settings.time_limit():
                model.warm()
        except OpwrightError as error:
            if not any(violation.rule == "time_limit" for violation in error.status.violations):
                raise

    def _open_file(self, name: str) -> Model:
        path, *others = self._files[name]
        if others:
            raise refusal("one_model", "name", f"{path.name} and {others[0].name} would have the same name")
        return open_model(path, parse(ModelOptions, sidecar_options(path)))

    def check_writable(self, name: str) -> None:
        check_name(name)
        if name in self._files:
            message = f"the model {name} comes from OPWRIGHT_MODELS, which is read-only"
            raise refusal("model_read_only", "name", message, code=Code.PERMISSION_DENIED)

    def put(self, name: str, file: memoryview, options: ModelOptions, memory: WorkingMemory) -> ModelEntry:
        """The model is loaded, run and described before anything is stored."""
        self.check_writable(name)
        self._store.check_room(name)
        loading_bytes = _LOADING_BYTES_PER_FILE_BYTE * (len(file) + inflated_bytes(file))
        with memory.reserve(loading_bytes), self._settings.time_limit(LONG_RUN):
            entry = self._entry(name, model := open_model(file, options))
        tensors = [*entry.inputs.values(), *(info for node in entry.nodes for info in node.outputs.values())]
        with memory.reserve(loading_bytes + sum(info.nbytes for info in tensors)):
            self._warm(model)
        with self._locks.setdefault(name, threading.Lock()), self._writing:
            self._store.check_room(name)
            self._loaded[name] = _Loaded(self._store.write(name, file, options), model)
        return entry

    def delete(self, name: str) -> None:
        self.check_writable(name)
        if self._store.stamp(name) is None:
            raise self._not_found(name)
        if (loaded := self._loaded.get(name)) and isinstance(loaded.model, Model):
            self._deleted.add(loaded.model)
        self._store.delete(name)
        self._loaded.pop(name, None)

    def entry(self, name: str) -> ModelEntry:
        return self._entry(name, self.get(name))

    def _entry(self, name: str, model: Model) -> ModelEntry:
        options = model.options.replace(labels=None)
        return ModelEntry(**dict(model.describe()), name=name, read_only=name in self._files, options=options)

    def listing(self) -> ModelList:
        models, damaged = [], {}
        for name in self.names():
            try:
                models.append(self.entry(name).as_listed())
            except OpwrightError as error:
                if error.status.code is not Code.NOT_FOUND:
                    damaged[name] = error.status
        return ModelList(models=models, damaged=damaged)
