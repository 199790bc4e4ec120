"""The service's cost over a bare ASGI app, its memory, and its start: `python -m benchmarks.service`.

Both servers run under the same uvicorn settings, on loopback, and are asked in turn over one kept connection each by a
client that is little more than a socket. Every answer is checked before it is timed. Memory is read from Linux's /proc.
"""

import argparse
import io
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter, sleep
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

import opwright
from opwright.core.dtypes import Array
from opwright.files.npy import npy_bytes

ROOT = Path(__file__).resolve().parent.parent
CALL = {"convention": "tflite", "params": {"kind": "max", "window": 3, "strides": 2, "padding": "same_upper"}}
COMPUTE = "/v1/operators/pool2d/compute"
SMALL, LARGE, HUGE = (1, 8, 8, 16), (8, 112, 112, 64), (78, 112, 112, 64)
SERVICE = ("opwright_service", "serve", "--host", "127.0.0.1", "--port")
BARE = ("benchmarks.bare_asgi",)
_BOUNDARY = "-" * 24 + "e1f0c9a7b3d25846"


class Connection:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._answer = memoryview(np.empty(128 << 20, np.uint8).data)
        self.headers = b""

    def close(self) -> None:
        self._socket.close()

    def _receive(self, filled: int) -> int:
        if not (count := self._socket.recv_into(self._answer[filled:])):
            raise ConnectionError("the server closed the connection")
        return filled + count

    def ask(self, request: bytes) -> memoryview:
        self._socket.sendall(request)
        filled = self._receive(0)
        while b"\r\n\r\n" not in (start := bytes(self._answer[: min(filled, 4096)])):
            filled = self._receive(filled)
        self.headers = start[: start.index(b"\r\n\r\n") + 4]
        end = len(self.headers) + int(self.headers.split(b"content-length: ")[1].split(b"\r")[0])
        while filled < end:
            filled = self._receive(filled)
        return self._answer[len(self.headers) : end]


class Server(NamedTuple):
    pid: int
    port: int
    launched: float
    ready_seconds: float


def _is_ready(port: int) -> bool:
    try:
        with closing(Connection(port)) as connection:
            connection.ask(b"GET /readyz HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n")
            return connection.headers.startswith(b"HTTP/1.1 200")
    except ConnectionError:
        return False


@contextmanager
def running(command: tuple[str, ...], **variables: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryFile() as log:
        environment = {**os.environ, "OPWRIGHT_DATA_DIR": data, "OPWRIGHT_MODELS": "", **variables}
        launched = perf_counter()
        process = subprocess.Popen([sys.executable, "-m", *command, str(port)], cwd=ROOT, env=environment, stderr=log)
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(log.read().decode())
                sleep(0.01)
            yield Server(process.pid, port, launched, perf_counter() - launched)
        finally:
            process.terminate()
            process.wait()


def _post(path: str, body: bytes, content_type: str = "application/octet-stream") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: {content_type}\r\ncontent-length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


class Case:
    """One pooling request, and the one that moves as many bytes through the bare app."""

    def __init__(self, shape: tuple[int, ...], multipart: bool = False) -> None:
        self.input = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.expected: Array = np.concatenate(
            [opwright.compute("pool2d", {**CALL, "backend": "reference"}, input=item[None]) for item in self.input]
        )
        body, nbytes = npy_bytes(self.input), self.input.nbytes
        size = f"{nbytes / 1e6:.1f} MB" if nbytes > 1e6 else f"{nbytes / 1024:.0f} KB"
        self.name = f"{size}, {'multipart' if multipart else 'npy as the body'}"
        if multipart:
            part = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="%s"\r\n\r\n'
            before = part % "call" + json.dumps(CALL) + "\r\n" + part % "input"
            body = before.encode() + body + f"\r\n--{_BOUNDARY}--\r\n".encode()
            self.request = _post(COMPUTE, body, f"multipart/form-data; boundary={_BOUNDARY}")
        else:
            self.request = _post(f"{COMPUTE}?call={quote(json.dumps(CALL))}", body)
        self._body = body

    def bare_request(self) -> bytes:
        return _post(f"/{len(npy_bytes(self.expected))}", self._body)

    def check(self, connection: Connection) -> None:
        np.testing.assert_array_equal(np.load(io.BytesIO(connection.ask(self.request))), self.expected, strict=True)


def _seconds(connection: Connection, request: bytes) -> float:
    started = perf_counter()
    connection.ask(request)
    return perf_counter() - started


def _kernel_seconds(case: Case, rounds: int) -> float:
    run, out, times = opwright.prepare("pool2d", CALL), np.empty_like(case.expected), []
    for _ in range(rounds + 1):
        started = perf_counter()
        run(input=case.input, out=out)
        times.append(perf_counter() - started)
    return statistics.median(times[1:])


def time_row(case: Case, service: Server, bare: Server, rounds: int, target: str, with_kernel: bool) -> list[str]:
    kernel, bare_request = _kernel_seconds(case, rounds) if with_kernel else 0, case.bare_request()
    with closing(Connection(service.port)) as ours:
        for _ in range(3):
            case.check(ours)
        with closing(Connection(bare.port)) as theirs:
            pairs = [(_seconds(ours, case.request), _seconds(theirs, bare_request)) for _ in range(rounds)]
    served, moved = map(statistics.median, zip(*pairs))
    against = f"bare app {moved * 1e3:.3f} ms" + (f" + kernel {kernel * 1e3:.3f} ms" if with_kernel else "")
    return [f"time: {case.name}", f"{served * 1e3:.3f} ms", against, f"{served / (moved + kernel):.2f} x", target]


def _status_bytes(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def memory_row(case: Case, warm_up: Case) -> list[str]:
    """The peak of a new service's resident memory over two requests, less what it held before them."""
    with running(SERVICE) as service, closing(Connection(service.port)) as connection:
        warm_up.check(connection)
        before = _status_bytes(service.pid, "VmRSS")
        for _ in range(2):
            case.check(connection)
        grown, tensors = _status_bytes(service.pid, "VmHWM") - before, case.input.nbytes + case.expected.nbytes
    return [
        f"memory: {case.name}",
        f"{grown / 1e6:.1f} MB",
        f"tensors {tensors / 1e6:.1f} MB",
        f"{grown / tensors:.2f} x",
        "1.3 x",
    ]


def start_rows(case: Case) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as cache:
        for name, target in (("the very first start", "answer in 30 s"), ("once compiled", "ready in 3 s")):
            with running(SERVICE, OPWRIGHT_CACHE_DIR=cache) as service, closing(Connection(service.port)) as connection:
                case.check(connection)
                times = f"ready in {service.ready_seconds:.2f} s, answer in {perf_counter() - service.launched:.2f} s"
            yield [f"start: {name}", times, "", "", target]


def rows(tiny: bool, times_only: bool) -> Iterator[list[str]]:
    small = Case(SMALL)
    large, huge = (SMALL, SMALL) if tiny else (LARGE, HUGE)
    few, many = (3, 3) if tiny else (41, 3001)
    with running(SERVICE) as service, running(BARE) as bare:
        yield time_row(small, service, bare, many, "3 x", with_kernel=False)
        yield time_row(Case(SMALL, multipart=True), service, bare, many, "", with_kernel=False)
        yield time_row(Case(large), service, bare, few, "1.2 x", with_kernel=True)
        yield time_row(Case(large, multipart=True), service, bare, few, "", with_kernel=True)
    if times_only:
        return
    for shape in dict.fromkeys((large, huge)):
        for multipart in (False, True):
            yield memory_row(Case(shape, multipart), small)
    yield from start_rows(small)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only see that it runs; the figures mean nothing")
    parser.add_argument("--times-only", action="store_true", help="leave out memory and the start")
    flags = parser.parse_args(arguments)
    print("| work | Opwright | against | ratio | target |\n|---|---|---|---|---|")
    for row in rows(flags.tiny, flags.times_only):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
