"""Memory dumps in the text form of Verilog's $readmemh and $writememh."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.tensor import ByteOrder, TensorInfo

# Characters are classed by one table: 0 to 15 are digits.
_UNKNOWN, _AT, _SPACE, _BAD = 16, 17, 18, 19
_DIGITS = b"0123456789abcdef"
_CLASS_OF = {digit: value for value, digit in enumerate(_DIGITS)} | dict.fromkeys(b"xz", _UNKNOWN)
_CLASS_OF |= dict.fromkeys(b" \t\n\f\v", _SPACE) | {ord("@"): _AT}
_CLASSES = bytes(_CLASS_OF.get(bytes([code]).lower()[0], _BAD) for code in range(256))
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_ADDRESS_DIGITS = 15


class Memory(NamedTuple):
    """The part of a dump that the tensor lies in."""

    buffer: Array
    """Bytes, as a raw file of the same byte order would hold them."""
    unwritten: Array | None
    """For each byte, whether it had an x or was skipped by an address."""
    start: int
    """The address of the first byte."""
    line_of: Callable[[int], int | None]
    """The line that gave the byte at an address."""


def word_bytes(info: TensorInfo) -> int:
    return info.word_bytes or info.dtype.itemsize


def hex_length(info: TensorInfo) -> int:
    """The characters that `write_hex` gives."""
    return -(-info.total_size // word_bytes(info)) * (2 * word_bytes(info) + 1)


def write_hex(buffer: Array, info: TensorInfo) -> Array:
    """The text, as bytes, with a word on each line. Zeros fill the last word."""
    width, data = word_bytes(info), buffer.reshape(-1).view(np.uint8)
    words = np.pad(data, (0, -data.size % width)).reshape(-1, width)
    words = words if info.byte_order is ByteOrder.BIG else words[:, ::-1]
    text = np.full((len(words), 2 * width + 1), ord("\n"), np.uint8)
    text[:, :-1] = np.frombuffer(words.tobytes().hex().encode(), np.uint8).reshape(-1, 2 * width)
    return text.reshape(-1)


class _Text:
    """The dump without comments and underscores, on its own lines still, split into words and addresses."""

    def __init__(self, content: bytes, field: str) -> None:
        self.field = field
        text = content.decode(json.detect_encoding(content), "replace").encode()
        self.text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self.text = _COMMENT.sub(self._blank, self.text).replace(b"_", b"")
        self.classes = np.frombuffer(self.text.translate(_CLASSES), np.uint8)
        if self.classes.max(initial=0) == _BAD:
            at = int(self.classes.argmax())
            found = self.text[at : at + 4].decode(errors="replace")[0]
            raise self.error("hex_character", at, f"{found!r} is no hex digit", "0-9, a-f, x or z", found)
        edges = np.flatnonzero(np.diff(self.classes != _SPACE, prepend=False, append=False))
        self.starts, self.ends = edges[::2], edges[1::2]

    def _blank(self, comment: re.Match[bytes]) -> bytes:
        if comment[1] is not None:
            raise self.error("hex_character", comment.start(), "a comment opens with /* and never closes")
        return b" " + b"\n" * comment[0].count(b"\n")

    def line(self, at: int) -> int:
        return self.text.count(b"\n", 0, at) + 1

    def error(self, rule: str, at: int, message: str, expected: Any = None, found: Any = None) -> OpwrightError:
        return refusal(rule, self.field, f"{self.field}, line {self.line(at)}: {message}", expected, found)

    def any_in(self, flags: Array, starts: Array, ends: Array) -> Array:
        """For each stretch of characters, whether one is flagged."""
        flagged = np.flatnonzero(flags)
        return np.asarray(np.searchsorted(flagged, starts) < np.searchsorted(flagged, ends))

    def digits(self, starts: Array, ends: Array, count: int) -> Array:
        """The last `count` digits of each word. As in Verilog, a short one is extended with zeros, or with its x."""
        digits = np.zeros((len(starts), count), np.uint8)
        digits[self.classes[starts] == _UNKNOWN] = _UNKNOWN
        rows, at = np.arange(len(starts)), ends - 1
        for column in reversed(range(count)):
            if not (left := at >= starts).all():
                rows, at, starts = rows[left], at[left], starts[left]
            digits[rows, column] = self.classes[at]
            at -= 1
        return digits

    def words(self) -> tuple[Array, Array, Array]:
        """The start, end and address of each word."""
        marks = self.classes[self.starts] == _AT
        if b"@" not in self.text:
            return self.starts, self.ends, np.arange(len(marks))
        starts, ends = self.starts + marks, self.ends
        wrong = self.any_in(self.classes == _AT, starts, ends)
        wrong |= marks & ((starts == ends) | self.any_in(self.classes == _UNKNOWN, starts, ends))
        wrong |= marks & self.any_in(self.classes != 0, starts, np.maximum(ends - _ADDRESS_DIGITS, starts))
        if wrong.any():
            message = f"an address is @ and then 1 to {_ADDRESS_DIGITS} hex digits, with a space on either side"
            raise self.error("hex_character", starts[wrong.argmax()], message)
        jumps = np.zeros(marks.sum() + 1, np.int64)
        for column in self.digits(starts[marks], ends[marks], _ADDRESS_DIGITS).T:
            jumps[1:] = jumps[1:] * 16 + column
        run, after = np.cumsum(marks), np.append(0, np.flatnonzero(marks) + 1)
        return starts[~marks], ends[~marks], (jumps[run] + np.arange(len(marks)) - after[run])[~marks]


def _check_words(text: _Text, starts: Array, ends: Array, width: int) -> None:
    classes, lengths = text.classes, ends - starts
    if len(starts) > 1 and lengths.min() > 2 and (classes[starts + 1] == _UNKNOWN).all() and not classes[starts].any():
        message = "every word starts with 0x, but in a dump x is a digit that was never written; remove the prefixes"
        raise text.error("hex_character", starts[0], message)
    if (long := lengths > 2 * width).any():
        starts, ends = starts[long], ends[long]
        if (wide := text.any_in(classes != 0, starts, ends - 2 * width)).any():
            found = int((ends - starts)[wide.argmax()])
            message = f"a word has {found} digits, but word_bytes is {width}, which allows {2 * width}"
            raise text.error("hex_word", starts[wide.argmax()], message, 2 * width, found)


def _check_length(text: _Text, starts: Array, ends: Array, addresses: Array, info: TensorInfo) -> None:
    width = word_bytes(info)
    wanted, found = -(-info.least_size // width), int(addresses.max(initial=-1)) + 1
    if found == wanted or (info.is_strided and found > wanted):
        return
    order = f" as {info.file_layout}" if info.file_layout else ""
    message = (
        f"{info.dtype} {list(info.shape)}{order} takes {'at least ' * info.is_strided}{wanted} words of "
        f"{width} byte{'s' * (width > 1)}, but the dump has {found}"
    )
    if found and (first := int(addresses.min())):
        message += f"; it starts at @{first:x}, so if the tensor does too, state offset_in_bytes {first * width}"
    elif found and (digits := int((ends - starts).max())) != 2 * width:
        message += f"; its words have {digits} digits, so word_bytes may be {-(-digits // 2)}"
    at = starts[(addresses >= wanted).argmax()] if found > wanted else starts[-1] if found else 0
    raise text.error("hex_length", at, message, wanted, found)


def read_hex(payload: Array, info: TensorInfo, field: str) -> Memory:
    """`payload` holds the text, as bytes or as one string."""
    text = _Text(str(payload).encode() if payload.dtype.kind == "U" else payload.tobytes(), field)
    width = word_bytes(info)
    starts, ends, addresses = text.words()
    _check_words(text, starts, ends, width)
    _check_length(text, starts, ends, addresses, info)
    first = info.offset // width
    count = max(-(-info.least_size // width) - first, 0)
    if count * width > max(limit := settings().max_output_bytes, len(text.text)):
        message = f"{field} would unfold to {count * width} bytes, above {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
        raise refusal("max_output_bytes", field, message, limit, count * width, code=Code.LIMIT_EXCEEDED)
    inside = np.flatnonzero((addresses >= first) & (addresses < first + count))
    if b"@" in text.text:
        # Of several words at one address, the last stays.
        inside = inside[::-1][np.unique(addresses[inside[::-1]], return_index=True)[1]]
    digits = np.full((count, 2 * width), _UNKNOWN, np.uint8)
    digits[addresses[inside] - first] = text.digits(starts[inside], ends[inside], 2 * width)
    high, low = digits[:, ::2], digits[:, 1::2]
    if info.byte_order is not ByteOrder.BIG:
        high, low = high[:, ::-1], low[:, ::-1]
    unwritten = ((high | low) >= _UNKNOWN).reshape(-1)
    buffer = (high << 4 | low & 15).reshape(-1)

    def line_of(address: int) -> int | None:
        found = starts[addresses == address // width]
        return text.line(found[-1]) if found.size else None

    return Memory(buffer, unwritten if unwritten.any() else None, first * width, line_of)
