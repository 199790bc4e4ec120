"""Any tensor name survives an npz, and a zip of a folder still finds its tensors."""

import io

import numpy as np
import pytest

from opwright import OpwrightError
from opwright.files.npy import npy_bytes
from opwright.files.npz import npz_chunks, npz_members, read_comments, read_npz
from tests.service.helpers import zipped

NUMPY_CAN = [
    ["/relu/Relu_output_0", "relu/Relu_output_0", "//a", "/"],
    ["/net/a", "/net/b"],
    ["../a", "a/../b", "./a", "a", "a/", "a//b", "", " "],
    ["a\\b", "a/b", "A/B", "café", "a:0"],
    ["._a", "__MACOSX/a", "thumbs.db/a", "opwright.names", "a.json"],
]
ONLY_WE_CAN = [["a.npy", "a", "a.NPY"], ["a\0b", "a\0c", "a", "tensor_0"], ["n" * 70_000, "é" * 40_000, "\udc80"]]


def numbered(names):
    return {name: np.array([index]) for index, name in enumerate(names)}


@pytest.mark.parametrize("names", NUMPY_CAN + ONLY_WE_CAN, ids=range(8))
def test_names_and_comments_come_back(names):
    arrays = numbered(names)
    comments = {name: b"%d" % index * (70_000 if index % 2 else 1) for index, name in enumerate(names)}
    file = b"".join(npz_chunks(arrays, comments))
    assert read_npz(file) == read_npz(file, knows=arrays.__contains__) == arrays
    assert read_comments(file) == comments


@pytest.mark.parametrize("names", NUMPY_CAN, ids=range(5))
def test_numpy_and_opwright_read_each_others_names(names):
    arrays, saved = numbered(names), io.BytesIO()
    np.savez(saved, **arrays)
    assert read_npz(saved.getvalue()) == arrays
    assert dict(np.load(io.BytesIO(b"".join(npz_chunks(arrays))))) == arrays


@pytest.mark.parametrize(
    ("paths", "found"),
    [
        (["dumps/x", "dumps/net/y"], ["x", "net/y"]),
        (["./run\\1\\x", "./run\\1\\net\\y"], ["x", "net/y"]),
        (["dumps/net/y", "dumps/net/z"], ["net/y", "dumps/net/z"]),
        (["dumps/relu/out", "dumps/x"], ["/relu/out", "x"]),
        (["relu/out", "/relu/out"], ["relu/out", "/relu/out"]),
        (["other/x", "net/y"], ["other/x", "net/y"]),
    ],
)
def test_a_folder_comes_off_only_where_that_gives_known_names(paths, found):
    litter = {"__MACOSX/dumps/._x.npy": b"?", "dumps/": b"", "dumps/notes.txt": b"?"}
    file = zipped({f"{path}.npy": npy_bytes(np.ones(1)) for path in paths} | litter)
    assert list(npz_members(file, knows={"x", "net/y", "/relu/out"}.__contains__)) == found


def test_two_files_for_one_name_are_refused():
    with pytest.raises(OpwrightError, match="'x' twice"):
        npz_members(zipped({"x.npy": b"", "x.NPY": b""}))
