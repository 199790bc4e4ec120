"""What a tensor's file holds, and whether that is what it should."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.settings import settings
from opwright.core.status import Answer, Code, OpwrightError, Status, parse, refusal
from opwright.core.tensor import ByteOrder, Encoding, TensorFields, TensorInfo
from opwright.files import storage
from opwright.files.archive import Bytes, byte_view, inflated_bytes, is_zip
from opwright.files.element_types import is_anonymous
from opwright.files.npy import is_npy, read_header, read_npy
from opwright.files.tensor_files import Content, TensorArchive, is_tensor_archive, read_tensor

_BLOCK = 1 << 16
"""Statistics widen this many values at a time, never the whole tensor."""
_COPIES_TO_REARRANGE, _COPIES_TO_READ_HEX = 2, 12


class Statistics(Answer):
    """Of the stored values. The first four leave out NaN and infinities, and are absent if nothing else is there."""

    min: int | float | None = None
    max: int | float | None = None
    mean: float | None = None
    std: float | None = None
    count: int
    zeros: int
    nan: int
    inf: int


class NpyFormat(Answer):
    version: int
    fortran_order: bool
    byte_order: ByteOrder


class Findings(Answer):
    info: TensorInfo | None = None
    """The stated description if the file fits it, and otherwise the file's own."""
    statistics: Statistics | None = None
    npy: NpyFormat | None = None
    status: Status


class Inspection(Findings):
    """What a file holds, and whether that is what it should."""

    members: dict[str, Findings] | None = None
    """Each array of an npz or a safetensors file. If there is only one, the fields above describe it too."""


def inspect(content: Bytes, expected: Any = None) -> Inspection:
    """A file that cannot be read is refused. One that is not what was expected gets a Status that says how."""
    spec = TensorSpec(**parse(TensorFields, expected or {}, "info").stated())
    if spec.is_bytes or not is_tensor_archive(content):
        return Inspection(**dict(_findings(byte_view(content), spec, "file")))
    members, archive = {}, TensorArchive(content, "file")
    for name in archive:
        try:
            members[name] = _findings(archive[name], spec, f"file.{name[:200]}")
        except OpwrightError as error:
            members[name] = Findings(status=error.status)
    problems = [violation for member in members.values() for violation in member.status.violations]
    if not any(member.info for member in members.values()):
        raise OpwrightError.of(problems) if problems else refusal("npz_member", "file", "the archive holds no arrays")
    if len(members) == 1:
        return Inspection(**dict(*members.values()), members=members)
    fine = Status(
        ok=True,
        code=Code.OK,
        description=f"{'an npz' if is_zip(content) else 'a safetensors file'} with {len(members)} arrays",
    )
    return Inspection(status=OpwrightError.of(problems).status if problems else fine, members=members)


def inspecting_bytes(content: Bytes, expected: Any = None) -> int:
    """The most memory that `inspect` takes beside the file. Statistics take next to none."""
    spec = TensorSpec(**parse(TensorFields, expected or {}, "info").stated())
    inflated = 0 if spec.is_bytes else inflated_bytes(content)
    copies = _COPIES_TO_READ_HEX if spec.encoding is Encoding.HEX else _COPIES_TO_REARRANGE if expected else 0
    return inflated + copies * (inflated + len(content))


def _findings(content: Content, spec: TensorSpec, field: str) -> Findings:
    npy, warnings = None, []
    if spec.is_bytes or (spec.encoding is Encoding.IMAGE and not isinstance(content, np.ndarray)):
        payload = np.frombuffer(content, np.uint8)
    elif isinstance(content, np.ndarray) or not is_npy(content):
        payload = read_tensor(content, field)
    else:
        header, payload = read_header(content, field), read_npy(content, field)
        order = ByteOrder.BIG if header.dtype.str[0] == ">" else ByteOrder.LITTLE
        npy = NpyFormat(version=header.version, fortran_order=header.fortran_order, byte_order=order)
    try:
        info = storage.describe_payload(spec, payload, False, field)
        if reverse := storage.fits_only_reversed(payload, info):
            warnings.append("The file is in Fortran order and fits only with its axes reversed, as ACL reads it.")
        tensor = storage.tensor_in(payload.T if reverse else payload, info, field)
        if tensor.nbytes > max(payload.nbytes, limit := settings().max_output_bytes):
            message = f"{field} would unfold to {tensor.nbytes} bytes, above {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
            raise refusal("max_output_bytes", f"{field}.shape", message, code=Code.LIMIT_EXCEEDED)
        status = Status(ok=True, code=Code.OK, description=f"{info.dtype} {list(info.shape)}", warnings=warnings)
    except OpwrightError as error:
        # Anonymous bytes have no type of their own.
        tensor = payload.view(np.uint8) if is_anonymous(payload.dtype) else payload
        info, status = TensorInfo.of(tensor), error.status
    return Findings(info=info, statistics=statistics(tensor), npy=npy, status=status)


def _blocks(tensor: Array) -> Iterator[Array]:
    dtype = DType.of(tensor.dtype)
    flags: Any = ("external_loop", "buffered", "zerosize_ok")
    block: Any
    for block in np.nditer(tensor, flags, buffersize=_BLOCK):
        yield block.astype(np.float64) if dtype.is_float else block.astype(np.int8) if dtype.is_narrow else block


def statistics(tensor: Array) -> Statistics:
    zeros = nan = finite = 0
    lows, highs = [], []
    with np.errstate(all="ignore"):
        for block in _blocks(tensor):
            usable = block[np.isfinite(block)]
            zeros += block.size - int(np.count_nonzero(block))
            nan += int(np.count_nonzero(np.isnan(block)))
            finite += usable.size
            if usable.size:
                lows.append(usable.min().item() + 0)
                highs.append(usable.max().item() + 0)
        counts = {"count": tensor.size, "zeros": zeros, "nan": nan, "inf": tensor.size - finite - nan}
        if not finite:
            return Statistics(**counts)
        # In units of a power of two near the largest magnitude, so that no sum or square overflows.
        unit = 2.0 ** (math.frexp(max(-min(lows), max(highs)))[1] - 1)
        mean = math.fsum((block[np.isfinite(block)] / unit).sum() for block in _blocks(tensor)) / finite
        mean = min(max(mean, min(lows) / unit), max(highs) / unit)  # Rounding may have carried it outside.
        squares = math.fsum(np.square(block[np.isfinite(block)] / unit - mean).sum() for block in _blocks(tensor))
    return Statistics(min=min(lows), max=max(highs), mean=mean * unit, std=math.sqrt(squares / finite) * unit, **counts)
