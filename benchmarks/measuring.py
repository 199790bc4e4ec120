"""What the benchmarks share: fair timing, thread counts, peers and tables."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Call = Callable[[], Any]
Arrays = dict[str, NDArray[Any]]


def for_each_thread_count(module: str, measure: Callable[[int, str], None], threads: Sequence[int] = ()) -> None:
    """Runs `measure(threads, only)` in a fresh process for one thread and for all, since libraries fix it at import."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}")
    parser.add_argument("--threads", type=int, nargs="+", default=threads or sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--only", default="", help="a regular expression that picks cases by name")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.threads[0], options.only)
        return
    for count in map(str, options.threads):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        environment |= dict.fromkeys(("OPWRIGHT_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), count)
        environment["ORT_DISABLE_TELEMETRY"] = "1"
        print(f"\n### {module}, {count} thread{'s' * (count != '1')}\n", flush=True)
        command = [sys.executable, "-m", module, "--child", "--threads", count, "--only", options.only]
        subprocess.run(command, env=environment, check=True)


def sample_seconds(call: Call, seconds: float, least: int) -> list[float]:
    times, stop = [], time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < stop:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def median_seconds(
    calls: Mapping[str, Call], seconds: float = 0.03, rounds: int = 3, settle: float = 0.03
) -> dict[str, float]:
    """Warm calls take turns, so that drift hits all alike. One far behind the runner-up is not timed again.

    With several threads, each turn first waits `settle` seconds for another engine's spinning threads to go to sleep.
    """

    def turn(name: str, seconds: float, least: int) -> list[float]:
        if os.environ.get("OPWRIGHT_THREADS") != "1":
            time.sleep(settle)
        calls[name]()
        return sample_seconds(calls[name], seconds, least)

    times = {name: turn(name, 0.002, 3) for name in calls}
    runner_up = sorted(map(min, times.values()))[:2][-1]
    close = [name for name in calls if min(times[name]) < max(3 * runner_up, 0.02)]
    times |= {name: [] for name in close}
    for _ in range(rounds):
        for name in close:
            times[name] += turn(name, seconds, 2)
    return {name: statistics.median(samples) for name, samples in times.items()}


def onnx_runtime(model: bytes, threads: int, inputs: Arrays) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


def openvino(model: bytes, threads: int, inputs: Arrays, precision: str | None = "f32") -> Call:
    """Without a precision, OpenVINO chooses."""
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def print_row(cells: Sequence[object], header: bool = False) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
    if header:
        print("|---" * len(cells) + "|")
