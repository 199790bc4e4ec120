import contextlib
import io

import ml_dtypes
import numpy as np
import pytest

from opwright import OpwrightError
from opwright.core.dtypes import WIDE_TYPES
from opwright.core.settings import settings
from opwright.files.archive import Archive
from opwright.files.npy import native, npy_bytes, read_npy
from opwright.files.npz import npz_chunks, read_npz
from tests.service.helpers import npy, npz, zipped
from tests.support import assert_refused, random_array


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_files_are_those_that_numpy_writes_and_reads(dtype, shape):
    x = random_array(np.random.default_rng(0), shape, dtype)
    assert npy_bytes(x) == npy(x)
    assert np.load(io.BytesIO(b"".join(npz_chunks({"a/x": x, "a/y": x.T}))))["a/y"].tobytes() == x.T.tobytes()
    for back in (read_npy(npy(x)), read_npz(npz(x=x, save=np.savez_compressed))["x"]):
        assert (back.dtype, back.shape, back.tobytes()) == (x.dtype, shape, x.tobytes())


def test_reading_copies_nothing_and_native_only_what_it_must():
    x = np.arange(6, dtype=np.int16).reshape(2, 3)
    for file, read in ((npy(x), read_npy), (npz(x=x), lambda buffer: read_npz(buffer)["x"])):
        assert np.shares_memory(read(buffer := np.frombuffer(file, np.uint8)), buffer)
    assert native(x) is x
    plain = native(read_npy(npy(np.asfortranarray(x.astype(">i2")))))
    assert (plain.dtype, plain.flags.c_contiguous, plain.tobytes()) == (x.dtype, True, x.tobytes())
    assert read_npy(npy(np.ones(1, ml_dtypes.bfloat16))).dtype == ml_dtypes.bfloat16


def test_a_zip_and_a_folder_as_people_make_them(tmp_path):
    litter = {"__MACOSX/v1/._a.npy": b"?", "v1/.DS_Store": b"?", "v1/net/": b"", "v1/net/Thumbs.db": b"?"}
    archive = Archive.of_zip(zipped({"./v1/net/a.npy": b"A", "v1\\net\\all\\b.npy": b"B", **litter}))
    assert (archive.folder, dict(archive)) == ("v1/net/", {"a.npy": b"A", "all/b.npy": b"B"})
    (tmp_path / "net").mkdir()
    (tmp_path / "net" / "a.npy").write_bytes(b"A")
    (tmp_path / ".DS_Store").write_bytes(b"?")
    assert dict(Archive.of_folder(tmp_path)) == {"a.npy": b"A"}
    with pytest.raises(OpwrightError, match="twice"):
        Archive.of_zip(zipped({"a/b": b"1", "a\\b": b"2"}))


@pytest.mark.parametrize("setting", ["max_inflated_bytes", "max_archive_members"])
def test_an_archive_is_measured_before_it_is_inflated(monkeypatch, setting):
    monkeypatch.setattr(settings(), setting, 2)
    with pytest.raises(OpwrightError) as caught:
        Archive.of_zip(zipped(dict.fromkeys("abc", b"x")))
    assert_refused(caught.value.status, setting, code="LIMIT_EXCEEDED", says=f"OPWRIGHT_{setting.upper()}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, None])
def test_any_cut_is_refused_and_no_changed_byte_raises_anything_else(save):
    x = np.arange(4, dtype=np.float32)
    file, read = (npz(x=x, save=save), read_npz) if save else (npy(x), read_npy)
    for position in range(len(file)):
        with pytest.raises(OpwrightError):
            read(file[:position])
        for byte in (0, 1, 14, 0x39, 0xFF):
            with contextlib.suppress(OpwrightError):
                found = read(file[:position] + bytes([byte]) + file[position + 1 :])
                assert not save or all(np.array_equal(array, x) for array in found.values())
