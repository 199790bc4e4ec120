import hashlib
import json

import ml_dtypes
import numpy as np
import pytest

from opwright.files import inspection
from opwright.files.archive import Archive
from support.prerequisites import outside_data
from tests.service.helpers import IMAGE, assert_error, loaded, npy, npz, post_body
from tests.support import assert_refused

PADDED = {"shape": [2, 3, 4], "dtype": "F32", "padding": {"top": 1, "right": 2, "bottom": 1, "left": 1}}


def test_describe_gives_acls_numbers(client):
    described = client.describe(PADDED)
    assert (described.strides_in_bytes, described.offset_in_bytes, described.total_size) == ((140, 28, 4), 32, 280)
    assert (described.has_holes, described.dense_axes) == (True, 1)
    assert [client.describe(PADDED, axis).has_holes for axis in (0, 1, 2, -1)] == [True, True, False, False]
    described = client.describe({"shape": [1, 2, 3, 4, 5], "dtype": "QASYMM8", "layout": "ndhwc"})
    assert described.axes == {"N": 0, "D": 1, "H": 2, "W": 3, "C": 4}
    assert described.acl_axes == {"N": 4, "D": 3, "H": 2, "W": 1, "C": 0}
    assert (described.dimensions, described.acl_shape, described.dtype) == (list("NDHWC"), (5, 4, 3, 2), "uint8")


def test_describe_refuses_what_is_no_tensor(http):
    assert_error(http.post("/v1/tensors/describe?axis=3", json=PADDED), 400, "axis_range", "axis")
    assert_error(http.post("/v1/tensors/describe?axis=x", json=PADDED), 422, "int_parsing", "axis")
    assert_error(http.post("/v1/tensors/describe", json={**PADDED, "shape": [2**40] * 2}), 422, "size_overflow")


def test_inspect_compares_a_file_with_what_it_should_be(client):
    found = client.inspect(np.array([[0, np.nan, 2], [-np.inf, 4, np.inf]], ">f2"))
    assert (found.status.ok, found.info.dtype, found.info.shape, found.npy.byte_order) == (
        True,
        "float16",
        (2, 3),
        "big",
    )
    expected = {"min": 0, "max": 4, "mean": 2, "std": (8 / 3) ** 0.5, "count": 6, "zeros": 1, "nan": 1, "inf": 2}
    assert found.statistics.model_dump() == pytest.approx(expected)
    assert client.inspect(IMAGE, {"shape": [2, 4, 6], "dtype": "float32"}).status.ok
    wrong = client.inspect(IMAGE, {"shape": [4, 6, 2]})
    assert_refused(wrong.status, "shape_matches", says="[4, 6, 2]")
    assert wrong.info.shape == IMAGE.shape
    assert client.inspect(bytes(280), {**PADDED, "encoding": "raw"}).statistics.count == 24
    assert client.inspect(npz(a=IMAGE, b=np.arange(3))).members["b"].statistics.max == 2


@pytest.mark.parametrize(
    ("x", "mean", "high"),
    [
        (np.full(3, 1.7e308), 1.7e308, 1.7e308),
        (np.full(3, 5e-324), 5e-324, 5e-324),
        (np.array([2**64 - 1], np.uint64), 2.0**64, 2**64 - 1),
        (np.array([-128, -128], np.int8), -128, -128),
        (np.array([True, False]), 0.5, 1),
        (np.array([1, 2], ml_dtypes.bfloat16), 1.5, 2),
        (np.arange(200_001.0)[::-1], 100_000, 200_000),
        (np.zeros((0, 3)), None, None),
    ],
)
def test_statistics_neither_overflow_nor_round_integers(x, mean, high):
    found = inspection.inspect(npy(x)).statistics
    assert (found.mean, found.max) == (mean, high)


def test_every_outside_file_is_read_as_numpy_reads_it_or_refused(http):
    folder = outside_data("npy")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert set(manifest) == {path.name for path in folder.glob("*.np[yz]")}
    for name, entry in manifest.items():
        content = (folder / name).read_bytes()
        arrays = {name: (content, entry)}
        if "members" in entry:
            archive = Archive.of_zip(content)
            arrays = {
                it: (bytes(archive.get(f"{it}.npy") or archive[it]), known) for it, known in entry["members"].items()
            }
            found = http.post("/v1/tensors/inspect", content=content).json().get("members", {})
            readable = {it.removesuffix(".npy") for it, known in entry["members"].items() if known.get("numeric")}
            assert {it for it, findings in found.items() if findings["status"]["ok"]} == readable, name
        for member, (file, known) in arrays.items():
            response = post_body(http, "reshape", {"params": {"shape": [-1]}}, file)
            if not known.get("numeric"):
                assert_error(response, 400, "npy_pickle" if known.get("expect") == "refuse" else "dtype_real")
                continue
            assert hashlib.sha256(loaded(response).tobytes()).hexdigest() == known["sha256"], (name, member)
            assert http.post("/v1/tensors/inspect", content=file).json()["info"]["shape"] == known["shape"]
