"""MobileNet over HTTP with 8 clients: `python -m benchmarks.served_model`.

It stands beside the best rate that the same cores reach in process, and beside FastAPI with ONNX Runtime at its better
thread count. The clients run on those cores too, so they are little more than sockets.
"""

import argparse
import io
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

import opwright
from benchmarks.measuring import onnx_runtime, print_row
from benchmarks.service import Connection
from opwright.core.dtypes import Array
from opwright.core.settings import settings
from opwright.files.npy import npy_bytes
from support.onnx_models import image_inputs, mobilenet_v1
from support.servers import Server, free_port, service

CLIENTS = 8


def rate(calls: list[Callable[[], object]], seconds: float) -> float:
    """Calls a second, with a thread for each of `calls`."""
    started = perf_counter()

    def repeat(call: Callable[[], object]) -> int:
        count = 0
        while perf_counter() < started + seconds:
            call()
            count += 1
        return count

    with ThreadPoolExecutor(len(calls)) as pool:
        return sum(pool.map(repeat, calls)) / (perf_counter() - started)


def served_rate(server: Server, x: Array, expected: Array, seconds: float) -> float:
    body = npy_bytes(x)
    head = f"POST /v1/models/net/compute HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n\r\n"
    request = head.encode() + body

    def ask(connection: Connection) -> memoryview:
        answer = connection.ask(request)
        assert connection.headers.startswith(b"HTTP/1.1 200"), bytes(answer)
        return answer

    with ExitStack() as stack:
        calls = [partial(ask, stack.enter_context(closing(Connection(server.port)))) for _ in range(CLIENTS)]
        for call in calls:
            np.testing.assert_allclose(np.load(io.BytesIO(call())), expected, atol=1e-4 * np.abs(expected).max())
        rate(calls, seconds / 5)
        return rate(calls, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    seconds, threads = parser.parse_args().seconds, settings().threads
    path, inputs = mobilenet_v1(), image_inputs()
    x, expected = inputs["input"], onnx_runtime(path.read_bytes(), 1, inputs)()
    run = partial(opwright.load_model(path).run, inputs)
    run()
    rates = {"in process": max(rate([run] * callers, seconds) for callers in {1, threads, CLIENTS})}
    with tempfile.TemporaryDirectory() as name:
        with service(Path(name)) as server, server.http() as http:
            http.put("/v1/models/net", content=path.read_bytes()).raise_for_status()
            rates["Opwright over HTTP"] = served_rate(server, x, expected, seconds)
        peers = []
        for count in {1, threads}:
            command = [sys.executable, "-m", "benchmarks.fastapi_peer", str(path), str(count), str(port := free_port())]
            with Server(Path(name), command, port) as peer:
                peers.append(served_rate(peer, x, expected, seconds))
        rates["FastAPI with ONNX Runtime"] = max(peers)
    print_row([f"MobileNet v1 1.0 224, float32, {threads} cores", "runs a second", "of in process"], header=True)
    for label, value in rates.items():
        print_row([label, value, f"{value / rates['in process']:.0%}"])


if __name__ == "__main__":
    main()
