"""Test cases as one zip, drawn within the memory that the service admits."""

import math
from collections.abc import Collection, Iterable
from typing import Any

from opwright.core.settings import settings
from opwright.core.status import Code, refusal
from opwright.files.archive import Chunks, zip_chunks
from opwright.files.documents import Document
from opwright.files.payloads import stated_tensors
from opwright.testing.case import Case
from opwright_service.web.admission import WorkingMemory

_FIRST_ALLOWANCE = 32 << 20
# Drawing widens to 64 bits, and the reference and the text formats hold several such copies.
_DRAWING_BYTES_A_VALUE = 64


def zip_of_cases(cases: Iterable[Case], formats: Collection[Any], call: Document, memory: WorkingMemory) -> Chunks:
    """The size is known only as the cases come, so the reservation doubles whenever they outgrow it."""
    files: dict[str, Chunks] = {}
    remaining, drawing = iter(cases), _DRAWING_BYTES_A_VALUE * _stated_values(call)
    size, limit = 0, settings().max_output_bytes
    while True:
        allowance = max(2 * size, _FIRST_ALLOWANCE)
        with memory.reserve(allowance + drawing):
            while size <= allowance:
                if (case := next(remaining, None)) is None:
                    return zip_chunks(files)
                for name, content in case.files(formats).items():
                    files[f"{case.name}/{name}"] = [content]
                    size += len(content)
                if size > limit:
                    message = f"cases up to {case.name} take {size} bytes, above {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
                    raise refusal("max_output_bytes", "count", message, code=Code.LIMIT_EXCEEDED)


def _stated_values(call: Document) -> int:
    shapes = [spec["shape"] for spec in stated_tensors(call).values() if isinstance(spec.get("shape"), list)]
    return sum(math.prod(min(abs(size), 2**31) for size in shape[:8] if isinstance(size, int)) for shape in shapes)
