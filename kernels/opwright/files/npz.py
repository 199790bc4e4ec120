"""Reading and writing npz files, in which a tensor may have any name."""

import itertools
import json
import zipfile
from collections.abc import Collection, Mapping

from opwright.core.dtypes import Array
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.files.archive import Bytes, Chunks, Member, clean_path, zip_chunks, zip_members
from opwright.files.names import Knows, match_names
from opwright.files.npy import is_npy, npy_chunks, read_npy

NAMES_MEMBER = "opwright.names"
"""A JSON object that gives the real name of each array whose name a zip cannot hold."""
NOTES_MEMBER = "opwright.notes"
"""What the writer says of all the arrays together."""
_LONGEST_ZIP_FIELD = 0xFFFF


def npz_members(
    buffer: Bytes, field: str = "file", knows: Knows | None = None, suffixes: tuple[str, ...] = (".npy",)
) -> dict[str, Member]:
    """Each tensor's file, by the name that NumPy gives it or, with `knows`, by the known name that this stands for.

    Beside files with one of the `suffixes`, others are ignored.
    """
    members = [member for member in zip_members(buffer, field) if _is_wanted(member)]
    real_names = next((_read_names(member, field) for member in members if member.path == NAMES_MEMBER), {})
    tensors: dict[str, Member] = {}
    for member in [it for it in members if it.path.lower().endswith(suffixes)] or members:
        stem = member.path.rpartition(".")[0] if member.path.lower().endswith(suffixes) else member.path
        name = real_names.get(stem, stem)
        if name in tensors:
            message = f"{field} holds {quote(name)} twice, as {quote(tensors[name].path)} and {quote(member.path)}"
            raise refusal("repeated_member", field, message)
        tensors[name] = member
    return dict(zip(match_names(list(tensors), knows), tensors.values()))


def _is_wanted(member: Member) -> bool:
    """A tensor may be called like what a file manager leaves behind, so there the content decides."""
    return bool(clean_path(member.path)) or (member.path.endswith(".npy") and is_npy(member.read()))


def _read_names(member: Member, field: str) -> dict[str, str]:
    try:
        names = json.loads(bytes(member.read()))
    except (ValueError, RecursionError):
        names = None
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise refusal("npz_names", field, f"{NAMES_MEMBER} in {field} is not a JSON object of names")
    return names


def read_npz(buffer: Bytes, field: str = "file", knows: Knows | None = None) -> dict[str, Array]:
    """The arrays, named as by `npz_members`. They are views of `buffer` unless it is compressed."""
    members = npz_members(buffer, field, knows)
    return {name: read_npy(member.read(), f"{field}.{name[:200]}") for name, member in members.items()}


def read_comments(buffer: Bytes, field: str = "file") -> dict[str, bytes]:
    """The comment that `npz_chunks` gave each array; empty if it gave none."""
    files = {member.path: member for member in zip_members(buffer, field)}

    def comment(member: Member) -> bytes:
        beside = files.get(f"{member.path.removesuffix('.npy')}.json")
        return member.comment or (bytes(beside.read()) if beside else b"")

    return {name: comment(member) for name, member in npz_members(buffer, field).items()}


def npz_chunks(arrays: Mapping[str, Array], comments: Mapping[str, bytes] | None = None, notes: bytes = b"") -> Chunks:
    return npz_of_files({name: npy_chunks(array) for name, array in arrays.items()}, comments, notes)


def npz_of_files(
    files: Mapping[str, Chunks], comments: Mapping[str, bytes] | None = None, notes: bytes = b""
) -> Chunks:
    """An npz of tensors that are files already. A comment that is too long for a zip lies beside its array as JSON."""
    stand_ins = _stand_ins(files)
    members: dict[str, Chunks] = {NOTES_MEMBER: [notes]} if notes else {}
    zip_comments = {}
    for name, chunks in files.items():
        stem, comment = stand_ins.get(name, name), (comments or {}).get(name, b"")
        members[f"{stem}.npy"] = chunks
        if len(comment) <= _LONGEST_ZIP_FIELD:
            zip_comments[f"{stem}.npy"] = comment
        else:
            members[f"{stem}.json"] = [comment]
    if stand_ins:
        members[NAMES_MEMBER] = [json.dumps({stem: name for name, stem in stand_ins.items()}).encode()]
    return zip_chunks(members, zip_comments)


def _stand_ins(names: Collection[str]) -> dict[str, str]:
    """An unused, plain name for each that cannot be a member's."""
    unused = (stem for index in itertools.count() if (stem := f"tensor_{index}") not in names)
    return {name: next(unused) for name in names if not _fits_zip(f"{name}.json")}


def _fits_zip(path: str) -> bool:
    try:
        return len(path.encode()) <= _LONGEST_ZIP_FIELD and zipfile.ZipInfo(path).filename == path
    except UnicodeEncodeError:
        return False
