"""A tensor, or several by name, from a file of any kind that says what it holds."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.files.archive import Bytes, Member, clean_path, is_zip, zip_members
from opwright.files.element_types import as_described
from opwright.files.names import Knows, match_names
from opwright.files.npy import is_npy, read_npy
from opwright.files.npz import NAMES_MEMBER, npz_members
from opwright.files.onnx_tensor import read_onnx_tensor
from opwright.files.safetensors import is_safetensors, read_safetensors

Content = memoryview | Array
"""The bytes of a file, or a tensor that its archive has no file for."""
TENSOR_SUFFIXES = (".npy", ".pb")


def is_tensor_archive(buffer: Bytes) -> bool:
    return is_zip(buffer) or is_safetensors(buffer)


def is_tensor_file(buffer: Bytes) -> bool:
    """By its first bytes, which cannot tell an ONNX tensor."""
    return is_npy(buffer) or is_tensor_archive(buffer)


def read_tensor(content: Content, field: str = "file") -> Array:
    """From an npy file or an ONNX tensor."""
    if isinstance(content, np.ndarray):
        return content
    found = read_onnx_tensor(content, field)
    return found.array if found else read_npy(content, field)


class TensorArchive(Mapping[str, Content]):
    """The tensors of an npz, another zip or a safetensors file, named as by `match_names`."""

    def __init__(
        self, buffer: Bytes, field: str, knows: Knows | None = None, suffixes: tuple[str, ...] = TENSOR_SUFFIXES
    ) -> None:
        self._tensors: Mapping[str, Member | Array]
        if is_safetensors(buffer):
            arrays = read_safetensors(buffer, field)
            self._tensors = dict(zip(match_names(list(arrays), knows), arrays.values()))
            self._paths = list(self._tensors)
            return
        self._paths = [member.path for member in zip_members(buffer, field) if clean_path(member.path)]
        if any(path.endswith("/data.pkl") for path in self._paths):
            message = f"{field} is a PyTorch pickle, which only the command line reads; save it as safetensors"
            raise refusal("torch_pickle", field, message)
        members = npz_members(buffer, field, knows, suffixes)
        self._tensors = _with_onnx_names(members, knows, field) if knows else members

    def __getitem__(self, name: str) -> Content:
        found = self._tensors[name]
        return _typed(found) if isinstance(found, Member) else found

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def unused_warning(self, used: Iterable[str], what: str) -> list[str]:
        """Names all that it holds but the `used` tensors. What Opwright writes beside its arrays does not count."""
        tensors = ((name, self._tensors[name]) for name in used)
        paths = {found.path if isinstance(found, Member) else name for name, found in tensors}
        paths |= {NAMES_MEMBER, *(f"{path.removesuffix('.npy')}.json" for path in paths)}
        unused = [path for path in self._paths if path not in paths]
        return [f"{what} also holds {len(unused)} files that were not used: {quote(unused)}"] if unused else []


def _typed(member: Member) -> Content:
    """A member of a narrow type is read here, where its comment is at hand."""
    content = member.read()
    if member.comment and is_npy(content) and (array := read_npy(content, member.path)).dtype.name == "void8":
        return as_described(array, member.comment)
    return content


def _with_onnx_names(members: dict[str, Member], knows: Knows, field: str) -> dict[str, Member]:
    """ONNX's test data is called input_0.pb and so on, and holds the tensor's name inside."""
    named: dict[str, Member] = {}
    for name, member in members.items():
        found = read_onnx_tensor(member.read(), field) if member.path.lower().endswith(".pb") else None
        is_free = found and knows(found.name) and found.name not in members and found.name not in named
        named[found.name if found and is_free else name] = member
    return named
