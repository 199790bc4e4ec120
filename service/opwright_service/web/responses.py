"""Documents and files as responses, and the headers of a compute answer."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from fastapi import Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from opwright.core.status import OpwrightError, SchemaError, Status
from opwright.core.tensor import TensorInfo
from opwright.files.archive import Chunks, byte_view
from opwright.files.documents import json_bytes, long_json_bytes

BINARY = "application/octet-stream"
LONGEST_HEADER_NAME = 2000
"""The most of an output's name, as JSON, that Opwright-Outputs holds."""

_JOINED_BELOW = 1 << 18
# An event loop may copy what the socket does not take at once, so it is handed no more than this.
_LARGEST_WRITE = 1 << 22
# Proxies refuse more than 4 KB of headers, so each has a share of that.
_MOST_FOR_OUTPUTS, _MOST_FOR_WARNINGS, _MOST_FOR_KERNEL = 2200, 1000, 400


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


def compute_headers(
    kernel: str, outputs: Mapping[str, TensorInfo], warnings: Sequence[str], timing: str
) -> dict[str, str]:
    described = b",".join(_described(name, info) for name, info in outputs.items())
    if len(described) > _MOST_FOR_OUTPUTS:
        described = b""  # The file of several outputs describes them itself.
        if len(outputs) == 1:
            [(name, info)] = outputs.items()
            shown = name if len(json_bytes(name)) <= LONGEST_HEADER_NAME else name[:150]
            described = _described(shown, info.replace(quantization=None))
            warnings = [*warnings, "Opwright-Outputs has no room for the whole description; ?format=npz gives it."]
    if len(kernel) > _MOST_FOR_KERNEL:
        kernel = kernel[:_MOST_FOR_KERNEL].rpartition(",")[0] + ",..."
    headers = {"opwright-kernel": kernel, "opwright-outputs": f"{{{described.decode()}}}", "server-timing": timing}
    return headers | {"opwright-warnings": _warnings(warnings)} if warnings else headers


def _warnings(warnings: Sequence[str]) -> str:
    shown = list(warnings)
    text = json_bytes(shown)
    while len(text) > _MOST_FOR_WARNINGS:
        shown.pop()
        text = json_bytes([*shown, f"and {len(warnings) - len(shown)} more, which validate lists"])
    return text.decode()
