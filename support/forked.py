"""A service that is forked from a process with the modules already imported, so that fifty starts take little time."""

import multiprocessing
import os
from pathlib import Path

from opwright.backends.cpu.backend import kernels_for
from opwright.ops.registry import operators
from opwright_service.server import serve
from opwright_service.settings import ServiceSettings
from support.servers import Server, free_port

kernels_for(next(iter(operators())))


def _serve(data: Path, port: int, log: Path) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    serve(ServiceSettings(host="127.0.0.1", port=port, data_dir=data, models=None, workers=1))


class _Process:
    """As much of subprocess.Popen as Server uses."""

    def __init__(self, data: Path, port: int, log: Path) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        self._process = context.Process(target=_serve, args=(data, port, log))
        self._process.start()
        self.kill = self._process.kill

    def poll(self) -> int | None:
        return self._process.exitcode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def wait(self, seconds: float) -> int | None:
        self._process.join(seconds)
        return self.poll()


class ForkedService(Server):
    def __init__(self, folder: Path) -> None:
        self._data = folder / "data"
        super().__init__(folder, (), free_port())

    def start(self) -> None:
        self.process = _Process(self._data, self.port, self.log)
