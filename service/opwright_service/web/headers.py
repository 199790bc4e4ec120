"""The headers of a compute answer. Proxies refuse more than 4 KB of them, so each has a share of that."""

from collections.abc import Sequence

from opwright.core.lru import Lru
from opwright.files.documents import json_bytes, plain
from opwright.graph.model import Result
from opwright.ops.contract.operator import Infos
from opwright.runtime.device_times import times_since
from opwright_service.web.exchange import Headers

_MOST_FOR_OUTPUTS = 2200
_MOST_FOR_WARNINGS = 1000
_MOST_FOR_KERNEL = 400
_of_plans: Lru[tuple[Infos, Headers]] = Lru(64)


def compute_headers(kernel: str, outputs: Infos, warnings: Sequence[str] = ()) -> Headers:
    described = json_bytes({name: plain(info) for name, info in outputs.items()})
    if len(described) > _MOST_FOR_OUTPUTS:
        if len(outputs) == 1:
            [(name, info)] = outputs.items()
            described = json_bytes({name[:150]: plain(info.replace(quantization=None))})
            warnings = [*warnings, "Opwright-Outputs has no room for the whole description; compute/json gives it."]
        else:
            described = b"{}"  # The npz holds them.
    if len(kernel) > _MOST_FOR_KERNEL:
        kernel = kernel[:_MOST_FOR_KERNEL].rpartition(",")[0] + ",..."
    headers = [(b"opwright-kernel", kernel.encode()), (b"opwright-outputs", described)]
    return [*headers, (b"opwright-warnings", _warnings(warnings))] if warnings else headers


def model_headers(result: Result) -> Headers:
    """A plan gives the same `infos` each time, and writing them out takes longer than a small model runs."""
    kernel = ",".join(result.kernels)
    # The entry keeps `infos` alive, so its id stays its own.
    return _of_plans.get((id(result.infos), kernel), lambda: (result.infos, compute_headers(kernel, result.infos)))[1]


def _warnings(warnings: Sequence[str]) -> bytes:
    shown = list(warnings)
    text = json_bytes(shown)
    while len(text) > _MOST_FOR_WARNINGS:
        shown.pop()
        text = json_bytes([*shown, f"and {len(warnings) - len(shown)} more, which validate lists"])
    return text


def server_timing(began: float, started: float, ended: float) -> tuple[bytes, bytes]:
    """`read` covers the upload, the wait for a worker and planning. Call it on the thread that computed."""
    text = b"read;dur=%.3f, compute;dur=%.3f" % (1e3 * (started - began), 1e3 * (ended - started))
    if times := times_since(started):
        text += b", upload;dur=%.3f, kernel;dur=%.3f, download;dur=%.3f" % tuple(1e3 * it for it in times)
    return b"server-timing", text


def compute_seconds(headers: Headers) -> float:
    """Read back from `server_timing`, which an answer that was computed has last. Otherwise 0."""
    if headers and headers[-1][0] == b"server-timing":
        return max(float(headers[-1][1].partition(b"compute;dur=")[2].partition(b",")[0]) / 1e3, 1e-6)
    return 0
