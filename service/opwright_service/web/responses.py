"""Documents and files as responses, and the headers of a compute answer."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fastapi import Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from opwright.core.status import OpwrightError, SchemaError, Status
from opwright.core.tensor import TensorInfo
from opwright.files.archive import Chunks, byte_view
from opwright.files.documents import json_bytes, long_json_bytes
from opwright.files.outputs import FileFormat, Outputs, file_chunks
from opwright.ops.contract.operator import Arrays

BINARY = "application/octet-stream"

_JOINED_BELOW = 1 << 18
# An event loop may copy what the socket does not take at once, so it is handed no more than this.
_LARGEST_WRITE = 1 << 22
# Proxies refuse more than 4 KB of headers, so each has a share of that.
_MOST_FOR_OUTPUTS, _MOST_FOR_WARNINGS, _MOST_FOR_KERNEL = 2200, 1000, 400
_LONGEST_NAME = 2000


class DocumentResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json_bytes(content) if isinstance(content, BaseModel) else long_json_bytes(content)


def verdict_response(judge: Callable[[], Status]) -> Response:
    """Either verdict is an answer. Only a document that breaks its schema is an error."""
    try:
        return DocumentResponse(judge())
    except SchemaError:
        raise
    except OpwrightError as error:
        return DocumentResponse(error.status)


def file_response(chunks: Chunks, headers: Mapping[str, str], media_type: str = BINARY) -> Response:
    """A large file is sent from the arrays' own memory."""
    if (length := sum(map(len, chunks))) < _JOINED_BELOW:
        return Response(b"".join(chunks), 200, headers, media_type)

    async def pieces() -> AsyncIterator[memoryview]:
        while chunks:
            chunk = byte_view(chunks.pop(0))
            for start in range(0, len(chunk), _LARGEST_WRITE):
                yield chunk[start : start + _LARGEST_WRITE]

    return StreamingResponse(pieces(), 200, {**headers, "content-length": str(length)}, media_type)


@lru_cache(256)
def _described(name: str, info: TensorInfo) -> bytes:
    return json_bytes(name) + b":" + json_bytes(info)


class RunReport(NamedTuple):
    """What an answer says of a run, beside its values."""

    kernel: str
    infos: Mapping[str, TensorInfo]
    warnings: Sequence[str]
    timing: str

    def headers(self) -> tuple[dict[str, str], bool]:
        """With whether they hold every warning and, of a single output, its whole description."""
        described, warnings = b",".join(_described(name, info) for name, info in self.infos.items()), [*self.warnings]
        if is_cut := len(described) > _MOST_FOR_OUTPUTS and len(self.infos) == 1:
            [(name, info)] = self.infos.items()
            shown = name if len(json_bytes(name)) <= _LONGEST_NAME else name[:150]
            described = _described(shown, info.replace(quantization=None))
            warnings.append("Opwright-Outputs has no room for the whole description; ?format=npz gives it.")
        elif len(described) > _MOST_FOR_OUTPUTS:
            described = b""  # The file of several outputs describes them itself.
        kernel = self.kernel
        if len(kernel) > _MOST_FOR_KERNEL:
            kernel = kernel[:_MOST_FOR_KERNEL].rpartition(",")[0] + ",..."
        headers = {"opwright-kernel": kernel, "opwright-outputs": f"{{{described.decode()}}}"}
        if warnings:
            fitting = _fitting_warnings(warnings)
            headers["opwright-warnings"], is_cut = json_bytes(fitting).decode(), is_cut or fitting != warnings
        return headers | {"server-timing": self.timing}, not is_cut


def _fitting_warnings(warnings: list[str]) -> list[str]:
    shown, count = warnings, min(len(warnings), _MOST_FOR_WARNINGS // 10)
    while len(json_bytes(shown)) > _MOST_FOR_WARNINGS:
        count -= 1
        shown = [*warnings[:count], f"and {len(warnings) - count} more, which compute/json lists"]
    return shown


def outputs_response(arrays: Arrays, report: RunReport, file_format: FileFormat | None, request: Request) -> Response:
    """A client that accepts a zip gets an npz whenever the headers cannot say it all."""
    (headers, is_whole), outputs = report.headers(), Outputs(arrays, report.infos)
    if is_whole or file_format or "application/zip" not in request.headers.get("accept", ""):
        return file_response(file_chunks(outputs, file_format), headers)
    headers.pop("opwright-warnings")
    return file_response(file_chunks(outputs, FileFormat.NPZ, report.warnings), headers)
