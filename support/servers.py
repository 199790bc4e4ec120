"""Real services and a real nginx on loopback, for the trials."""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import httpx
import numpy as np

from opwright.files.npy import npy_bytes
from support.prerequisites import ROOT


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(holds: Callable[[], object], seconds: float = 180, pause: float = 0.02) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(pause)


class Server:
    """A process that answers /readyz, with its log in `folder`."""

    def __init__(self, folder: Path, command: Sequence[str], port: int, **variables: str) -> None:
        self.port, self.url, self.log = port, f"http://127.0.0.1:{port}", folder / f"{port}.log"
        self._command, self._environment = command, {**os.environ, **variables}
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=ROOT, env=self._environment, stdout=log, stderr=log)

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            try:
                return http.get("/readyz").is_success
            except httpx.TransportError:
                return False

        with self.http() as http:
            wait_until(is_ready)

    def http(self, key: str = "") -> httpx.Client:
        headers = {"x-api-key": key} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=180, trust_env=False, verify=False)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        try:
            return self.process.wait(120)
        finally:
            self.process.kill()

    def memory(self, field: str = "VmRSS") -> int:
        return int(re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())[0]) * 1024

    def __enter__(self) -> Self:
        try:
            self.wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def service(folder: Path, *flags: str, **settings: object) -> Server:
    """Services that are given one folder share their store."""
    variables = {f"OPWRIGHT_{name.upper()}": str(value) for name, value in settings.items()}
    port = free_port()
    command = [sys.executable, "-m", "opwright_service", "serve", "--host", "127.0.0.1", "--port", str(port), *flags]
    return Server(folder, command, port, OPWRIGHT_DATA_DIR=str(folder / "data"), OPWRIGHT_MODELS="", **variables)


@contextmanager
def nginx(folder: Path, replicas: Sequence[Server]) -> Iterator[Server]:
    """With the committed configuration, in which only the addresses are changed."""
    port, text = free_port(), (ROOT / "deploy" / "nginx.conf").read_text()
    [line] = re.findall(r"server replica:8000.*", text)
    text = text.replace(line, "\n".join(line.replace("replica:8000", f"127.0.0.1:{it.port}") for it in replicas))
    text = text.replace("listen 8080", f"listen 127.0.0.1:{port}")
    (configuration := folder / "nginx.conf").write_text(text)
    command = [shutil.which("nginx") or "/usr/sbin/nginx", "-e", "stderr", "-p", str(folder), "-c", str(configuration)]
    # Started by root, its workers would become nobody, who cannot enter the folder.
    with Server(folder, [*command, *(["-g", "user root;"] if os.getuid() == 0 else [])], port) as proxy:
        yield proxy


def adding_model(value: float, size: int = 4) -> bytes:
    """y = x + value, with `size` weights. Any answer shows which model gave it, and that it was whole."""
    graph = {
        "inputs": {"x": {"shape": ["batch", 1], "dtype": "float32"}},
        "constants": {"weights": {"shape": [1, size], "dtype": "float32"}},
        "nodes": [{"name": "y", "operator": "add", "inputs": {"a": "x", "b": "weights"}}],
        "outputs": ["y"],
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("graph.json", json.dumps(graph))
        archive.writestr("weights.npy", npy_bytes(np.full((1, size), value, np.float32)))
    return file.getvalue()
