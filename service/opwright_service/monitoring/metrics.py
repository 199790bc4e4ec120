"""The service's metrics, in Prometheus's text format. Only the event loop counts, so nothing is locked."""

import sys
from bisect import bisect_left
from pathlib import Path

from opwright_service.monitoring.counters import Counters

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
_MOST_SUBJECTS = 1000
_LATENCY = "opwright_request_duration_seconds"
_FAMILIES = {
    "opwright_requests_total": ("counter", "Answered requests. Status 499 is a client that left."),
    _LATENCY: ("histogram", "From a request's headers to the end of its answer."),
    "opwright_received_bytes_total": ("counter", "Bytes of request bodies."),
    "opwright_sent_bytes_total": ("counter", "Bytes of answers' bodies."),
    "opwright_computations_total": ("counter", "Runs of an operator or a model."),
    "opwright_kernel_seconds_total": ("counter", "The time of those runs, as in Server-Timing."),
    "opwright_compilations_total": ("counter", "Kernels that were not in the cache."),
    "opwright_compilation_seconds_total": ("counter", "The time taken to compile them."),
    "opwright_requests_in_flight": ("gauge", "Requests that are not yet answered."),
    "opwright_queue_length": ("gauge", "Requests that wait for a thread or for memory."),
    "opwright_bytes_in_flight": ("gauge", "Bytes that large bodies and answers hold."),
    "opwright_working_bytes": ("gauge", "Bytes that running computations are reckoned to take."),
    "opwright_workers": ("gauge", "Worker processes."),
}
_PLAIN = list(_FAMILIES)[6:]
_COMPILATIONS, _COMPILATION_SECONDS, IN_FLIGHT, QUEUE_LENGTH, BYTES_IN_FLIGHT, WORKING_BYTES, _WORKERS = range(7)
_GAUGES = {name for name, (kind, _) in _FAMILIES.items() if kind == "gauge"}


def _compile_seconds() -> list[float]:
    """Importing the compiler would bring in Numba. Until something else has, nothing was compiled."""
    return getattr(sys.modules.get("opwright.backends.cpu.compiler"), "compile_seconds", [])


class Metrics:
    def __init__(self, shared_folder: Path | None = None) -> None:
        self._counters = Counters(shared_folder)
        self._counters.add(*_PLAIN)
        self.values = self._counters.values
        self.values[_WORKERS] = 1
        self._requests: dict[tuple[str, str, int], tuple[int, int]] = {}
        self._routes: dict[str, int] = {}
        self._subjects: dict[tuple[str, str], int] = {}

    def count_request(self, method: str, route: str, status: int, seconds: float, received: int, sent: int) -> None:
        """`route` is a template and `method` one that it takes, so a client cannot make up labels."""
        count, first = self._requests.get((method, route, status)) or self._add_request(method, route, status)
        values = self.values
        values[count] += 1
        values[first] += received
        values[first + 1] += sent
        values[first + 2] += seconds
        values[first + 3 + bisect_left(_BUCKETS, seconds)] += 1
        if values[_COMPILATIONS] != len(_compile_seconds()):
            self.count_compilations()

    def count_compilations(self) -> None:
        seconds = _compile_seconds()
        self.values[_COMPILATIONS], self.values[_COMPILATION_SECONDS] = len(seconds), sum(seconds)

    def _add_request(self, method: str, route: str, status: int) -> tuple[int, int]:
        if route not in self._routes:
            sums = ("opwright_received_bytes_total", "opwright_sent_bytes_total", f"{_LATENCY}_sum")
            self._routes[route] = self._counters.add(
                *(f'{name}{{route="{route}"}}' for name in sums),
                *(f'{_LATENCY}_bucket{{route="{route}",le="{bound}"}}' for bound in (*_BUCKETS, "+Inf")),
            )
        count = self._counters.add(f'opwright_requests_total{{method="{method}",route="{route}",status="{status}"}}')
        return self._requests.setdefault((method, route, status), (count, self._routes[route]))

    def count_computation(self, kind: str, name: str, seconds: float) -> None:
        """`name` is that of an operator or a model that exists, so it needs no escaping."""
        if (kind, name) not in self._subjects and len(self._subjects) >= _MOST_SUBJECTS:
            name = "(other)"
        if (first := self._subjects.get((kind, name))) is None:
            first = self._subjects[kind, name] = self._counters.add(*_computation_series(kind, name))
        self.values[first] += 1
        self.values[first + 1] += seconds

    def computations(self, kind: str, names: list[str]) -> dict[str, list[float]]:
        """The count and the seconds of each."""
        totals = self._counters.totals(_GAUGES)
        return {name: [totals.get(series, 0) for series in _computation_series(kind, name)] for name in names}

    def text(self) -> bytes:
        self.count_compilations()
        lines = {name: [f"# HELP {name} {text}", f"# TYPE {name} {kind}"] for name, (kind, text) in _FAMILIES.items()}
        below = 0.0
        for series, value in self._counters.totals(_GAUGES).items():
            name = series.partition("{")[0]
            family = lines[_LATENCY if name.startswith(_LATENCY) else name]
            if name.endswith("_bucket"):
                # A request is counted in one bucket, but a bucket is published with all below it.
                value = below = below + value
                if "+Inf" in series:
                    family.append(f"{series} {value!r}")
                    series, below = series.replace("_bucket", "_count").replace(',le="+Inf"', ""), 0.0
            family.append(f"{series} {value!r}")
        return "".join(f"{line}\n" for family in lines.values() for line in family).encode()


def _computation_series(kind: str, name: str) -> list[str]:
    labels = f'{{kind="{kind}",name="{name}"}}'
    return [f"opwright_computations_total{labels}", f"opwright_kernel_seconds_total{labels}"]
