"""The service's metrics. With several workers, prometheus-client keeps them in files and sums them at each scrape."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, multiprocess

MULTIPROCESS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
_MOST_NAMES = 1000

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "opwright", registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, (), "opwright", registry=registry, multiprocess_mode="livesum")

        answered, whole = (
            "Answered requests. Status 499 is a client that left.",
            "From the headers to the answer's end.",
        )
        self._requests = counter("requests", answered, "method", "route", "status")
        self._seconds = Histogram(
            "request_duration_seconds", whole, ["route"], "opwright", registry=registry, buckets=_BUCKETS
        )
        self._received = counter("received_bytes", "Bytes of request bodies.", "route")
        self._sent = counter("sent_bytes", "Bytes of answers' bodies.", "route")
        self._computations = counter("computations", "Runs of an operator or a model.", "kind", "name")
        self._kernel_seconds = counter("kernel_seconds", "The time of those runs, as in Server-Timing.", "kind", "name")
        self._compilations = counter("compilations", "Kernels that were not in the cache.")
        self._compilation_seconds = counter("compilation_seconds", "The time taken to compile them.")
        self.requests_in_flight = gauge("requests_in_flight", "Requests that are not yet answered.")
        self.queue_length = gauge("queue_length", "Requests that wait for a thread or for memory.")
        self.bytes_in_flight = gauge("bytes_in_flight", "Bytes that large bodies and answers hold.")
        self.working_bytes = gauge("working_bytes", "Bytes that running computations are reckoned to take.")
        gauge("workers", "Worker processes.").set(1)
        self._names: set[tuple[str, str]] = set()
        self._counted_compilations = 0

    def count_request(self, method: str, route: str, status: int, seconds: float, received: int, sent: int) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(route).observe(seconds)
        self._received.labels(route).inc(received)
        self._sent.labels(route).inc(sent)
        self.count_compilations()

    def count_compilations(self) -> None:
        # Importing the compiler would bring in Numba. Until something else has, nothing was compiled.
        times = getattr(sys.modules.get("opwright.backends.cpu.compiler"), "compile_seconds", [])
        if new := times[self._counted_compilations :]:
            self._counted_compilations += len(new)
            self._compilations.inc(len(new))
            self._compilation_seconds.inc(sum(new))

    def count_computation(self, kind: str, name: str, seconds: float) -> None:
        if (kind, name) not in self._names and len(self._names) >= _MOST_NAMES:
            name = "(other)"
        self._names.add((kind, name))
        self._computations.labels(kind, name).inc()
        self._kernel_seconds.labels(kind, name).inc(seconds)

    def of_all_workers(self) -> CollectorRegistry:
        """A worker that has died keeps its counts, but not its gauges."""
        self.count_compilations()
        if not (folder := os.environ.get(MULTIPROCESS_FOLDER)):
            return self._registry
        for path in Path(folder).glob("gauge_livesum_*.db"):
            try:
                os.kill(pid := int(path.stem.rpartition("_")[2]), 0)
            except OSError:
                with suppress(FileNotFoundError):  # Another worker may be scraped at the same moment.
                    multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
        multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return registry

    def model_totals(self, series: str) -> dict[str, float]:
        samples = (sample for family in self.of_all_workers().collect() for sample in family.samples)
        return {it.labels["name"]: it.value for it in samples if it.name == series and it.labels["kind"] == "model"}
