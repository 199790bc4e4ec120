"""Reading zips and folders as people make them, and writing zips without copying."""

import io
import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from opwright.core.dtypes import Array
from opwright.core.memory import aligned_bytes
from opwright.core.schema import quote
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal

Bytes = bytes | bytearray | memoryview | Array
"""Any contiguous run of bytes."""
Chunks = list[bytes | memoryview]
"""A file in pieces, some of which are views of arrays."""


_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_LITTER = frozenset({"__macosx", ".ds_store", "thumbs.db", "desktop.ini"})
_LOCAL_HEADER = struct.Struct("<26xHH")
_INFLATE_STEP = 1 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error)
_BAD_FIELDS = (EOFError, OSError, OverflowError, RuntimeError, ValueError)


def byte_view(buffer: Bytes) -> memoryview:
    view = memoryview(buffer)  # type: ignore[arg-type]
    return view.cast("B") if view.nbytes else memoryview(b"")


def is_zip(buffer: Bytes) -> bool:
    return bytes(byte_view(buffer)[:4]) in _SIGNATURES


class BufferFile(io.RawIOBase):
    """A buffer as a file. BytesIO would copy it."""

    def __init__(self, buffer: Bytes) -> None:
        self._view, self._position = byte_view(buffer), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, len(self._view))[whence] + offset
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        piece = self._view[self._position :][: None if size is None or size < 0 else size]
        self._position += len(piece)
        return bytes(piece)


class Member(NamedTuple):
    """A file in a zip."""

    path: str
    """Exactly as the zip has it."""
    read: Callable[[], memoryview]
    """Checks the bytes and gives them; a view of the zip if they are not compressed."""
    comment: bytes
    inflated_bytes: int = 0
    """The memory that `read` takes."""


def zip_members(buffer: Bytes, field: str = "file") -> list[Member]:
    try:
        archive = zipfile.ZipFile(BufferFile(buffer))
    except _DAMAGE + _BAD_FIELDS as error:
        raise refusal("zip_format", field, f"{field} is not a whole zip file: {str(error)[:200]}") from None
    entries = archive.infolist()
    check_limit(len(entries), "max_archive_members", field, "has {} members")
    check_limit(sum(entry.file_size for entry in entries), "max_inflated_bytes", field, "would inflate to {} bytes")
    whole = byte_view(buffer)
    return [
        Member(
            it.orig_filename,
            partial(_read_member, archive, it, whole, field),
            it.comment,
            0 if it.compress_type == zipfile.ZIP_STORED else it.file_size,
        )
        for it in entries
    ]


def inflated_bytes(buffer: Bytes) -> int:
    """The memory that reading every member takes, if this is a zip."""
    return sum(member.inflated_bytes for member in zip_members(buffer)) if is_zip(buffer) else 0


class Archive(Mapping[str, memoryview]):
    """Files by their paths, with forward slashes and without the folders that enclose them all.

    A member is read, and checked, each time it is looked up. Names are only keys: nothing is ever extracted.
    """

    def __init__(self, readers: dict[str, Callable[[], memoryview]]) -> None:
        shared = os.path.commonprefix(list(readers))  # noqa: RUF071 (cut at the last slash below)
        self.folder = shared[: shared.rfind("/") + 1]
        """What was taken off the front of every path."""
        self.opened: set[str] = set()
        """The paths that have been looked up."""
        self._readers = {path.removeprefix(self.folder): reader for path, reader in readers.items()}

    def __getitem__(self, path: str) -> memoryview:
        self.opened.add(path)
        return self._readers[path]()

    def __contains__(self, path: object) -> bool:
        return path in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    @classmethod
    def of_zip(cls, buffer: Bytes, field: str = "file") -> Self:
        """Members that are not compressed are views of `buffer`."""
        readers: dict[str, Callable[[], memoryview]] = {}
        for member in zip_members(buffer, field):
            if path := clean_path(member.path):
                if path in readers:
                    raise refusal("repeated_member", field, f"{field} holds {quote(path)} twice")
                readers[path] = member.read
        return cls(readers)

    @classmethod
    def of_folder(cls, folder: Path, field: str = "file") -> Self:
        readers: dict[str, Callable[[], memoryview]] = {}
        for parent, _, names in os.walk(folder):
            for file in (Path(parent, name) for name in sorted(names)):
                if path := clean_path(file.relative_to(folder).as_posix()):
                    readers[path] = partial(read_file, file, field)
            check_limit(len(readers), "max_archive_members", field, "has at least {} files")
        return cls(readers)


def read_file(path: Path, field: str = "file") -> memoryview:
    """A file's bytes in an aligned buffer."""
    try:
        with path.open("rb") as file:
            if not file.seekable():
                return memoryview(file.read())
            buffer = aligned_bytes(os.fstat(file.fileno()).st_size).data
            return buffer[: file.readinto(buffer)]
    except OSError as error:
        code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.INVALID_ARGUMENT
        raise refusal("file_readable", field, f"cannot read {path}: {error.strerror}", code=code) from None


def clean_path(name: str) -> str:
    """Empty for a folder, and for what file managers leave behind."""
    *folders, file = name.replace("\\", "/").split("/")
    if file.startswith("._") or not _LITTER.isdisjoint(part.lower() for part in (*folders, file)):
        return ""
    return file and "/".join([*(folder for folder in folders if folder not in ("", ".")), file])


def check_limit(amount: int, setting: str, field: str, what: str) -> None:
    if amount > (limit := getattr(settings(), setting)):
        message = f"{field} {what.format(amount)}, above the limit of {limit} (OPWRIGHT_{setting.upper()})"
        raise refusal(setting, field, message, f"at most {limit}", amount, code=Code.LIMIT_EXCEEDED)


def _damaged(member: zipfile.ZipInfo, field: str, why: Any) -> OpwrightError:
    return refusal("zip_member", field, f"{quote(member.filename)} in {field} cannot be read: {str(why)[:200]}")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, whole: memoryview, field: str) -> memoryview:
    try:
        with archive.open(member) as file:
            if member.compress_type == zipfile.ZIP_STORED:
                lengths = _LOCAL_HEADER.unpack_from(whole, member.header_offset)
                start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
                content = whole[start : start + member.file_size]
                if zlib.crc32(content) != member.CRC:
                    raise _damaged(member, field, "its checksum is wrong")
                return content
            content, filled = aligned_bytes(member.file_size).data, 0
            while piece := file.read(_INFLATE_STEP):
                content[filled : filled + len(piece)] = piece
                filled += len(piece)
            return content[:filled]
    except _DAMAGE + _BAD_FIELDS as error:
        raise _damaged(member, field, error) from None


class _ChunkFile(io.RawIOBase):
    """Keeps what zipfile writes without copying it. zipfile seeks back only to rewrite a whole member header."""

    def __init__(self) -> None:
        self.chunks: dict[int, bytes | memoryview] = {}
        self._position = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = self._position + offset if whence else offset
        return self._position

    def write(self, chunk: Any) -> int:
        self.chunks[self._position] = chunk
        self._position += len(chunk)
        return len(chunk)


def zip_chunks(files: Mapping[str, Chunks], comments: Mapping[str, bytes] | None = None) -> Chunks:
    """An uncompressed zip. `comments` holds those of the members that have one."""
    sink = _ChunkFile()
    with zipfile.ZipFile(sink, "w") as archive:
        for path, chunks in files.items():
            member = zipfile.ZipInfo(path)
            member.comment = (comments or {}).get(path, b"")
            member.file_size = sum(map(len, chunks))
            with archive.open(member, "w") as file:
                file.writelines(chunks)
    return list(sink.chunks.values())
