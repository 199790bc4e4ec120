"""safetensors, ONNX tensors and torch files, through the service and the command line."""

import contextlib
import io
import json

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from typer.testing import CliRunner

from opwright import OpwrightError, TensorInfo
from opwright.core.arrays import as_array
from opwright.core.dtypes import DType
from opwright.files.inspection import inspect
from opwright.files.outputs import FileFormat, Outputs, file_chunks
from opwright.files.payloads import Files, Inputs, read_payloads
from opwright.files.safetensors import read_safetensors, safetensors_chunks
from opwright.files.tensor_files import TensorArchive
from opwright_service.cli import app
from support.prerequisites import oracle
from tests.service.helpers import zipped
from tests.support import assert_refused, random_array

A, B = np.float32([[1, 2, 3]]), np.float32([[10, 20, 40]])


def saved(arrays):
    return b"".join(safetensors_chunks(arrays))


def pb(array, name=""):
    return numpy_helper.from_array(array, name).SerializeToString()


def payloads(*bare, **named):
    files = Files({name: memoryview(it) for name, it in named.items()}, [*map(memoryview, bare)])
    found = read_payloads(Inputs(["a", "b"], {"a", "b"}.__contains__), {}, files)
    return {name: array.tolist() for name, array in found.arrays.items()}


def test_the_formats_own_library_reads_what_we_write_and_the_reverse():
    library, rng = oracle("safetensors.torch"), np.random.default_rng(0)
    types = [it for it in DType if it.bits >= 8 and it is not DType.FLOAT8_E8M0FNU]
    arrays = {f"/{it}\0": random_array(rng, (3, 1), it) for it in types} | {"": np.float32(3), "none": np.ones((0, 2))}
    tensors = library.load(saved({name: np.asarray(x) for name, x in arrays.items()}))
    for found in ({name: as_array(x, name) for name, x in tensors.items()}, read_safetensors(library.save(tensors))):
        assert found.keys() == arrays.keys()
        for name, x in arrays.items():
            assert (found[name].dtype, found[name].shape, found[name].tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("file_format", FileFormat)
@pytest.mark.parametrize("dtype", ["float6_e2m3fn", "float4_e2m1fn", "int4", "uint2"])
def test_our_own_archives_come_back_in_their_narrow_type(file_format, dtype):
    array = np.array([1, 0, 3]).astype(dtype)
    file = b"".join(file_chunks(Outputs({"a": array}, {"a": TensorInfo.of(array)}), file_format))
    found = TensorArchive(file, "file")["a"]
    assert (found.dtype, found.tolist()) == (array.dtype, [1, 0, 3])


def test_half_a_surrogate_pair_is_no_name():
    header = rb'{"\ud800":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}}'
    with pytest.raises(OpwrightError) as caught:
        read_safetensors(len(header).to_bytes(8, "little") + header)
    assert_refused(caught.value.status, "safetensors_header")


def test_float4_is_packed_and_integers_of_fewer_bits_take_a_byte():
    torch, library = oracle("torch"), oracle("safetensors.torch")
    pairs = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    values = read_safetensors(library.save({"x": pairs}))["x"]
    assert values.tolist() == read_safetensors(saved({"x": values}))["x"].tolist() == [[0.5, 1, 6, -6]]
    assert read_safetensors(saved({"x": np.array([-8, 7]).astype("int4")}))["x"].tolist() == [-8, 7]


@pytest.mark.parametrize("file", [saved({"a": A, "b": B}), pb(A, "a")], ids=["safetensors", "pb"])
def test_no_cut_and_no_changed_byte_raises_anything_but_a_refusal(file):
    for position in range(len(file)):
        with pytest.raises(OpwrightError):
            payloads(file[:position])
        for byte in (0, 1, 0x39, 0x7F, 0xFF):
            with contextlib.suppress(OpwrightError):
                payloads(file[:position] + bytes([byte]) + file[position + 1 :])


def test_every_way_to_give_the_inputs():
    wanted, both = {"a": A.tolist(), "b": B.tolist()}, saved({"b": B, "a": A})
    assert payloads(both) == payloads(a=both, b=both) == payloads(saved({"x": A}), b=pb(B)) == wanted
    assert payloads(pb(A), pb(B)) == payloads(pb(B, "b"), pb(A, "a")) == wanted
    assert payloads(zipped({"set/input_0.pb": pb(B, "b"), "set/input_1.pb": pb(A, "a")})) == wanted
    assert inspect(both).members["b"].statistics.max == inspect(pb(B)).statistics.max == 40


def test_an_onnx_tensor_reads_no_other_file():
    tensor = TensorProto(dims=[1], data_type=TensorProto.UINT8, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="pyproject.toml")
    with pytest.raises(OpwrightError, match="another file"):
        payloads(tensor.SerializeToString())


def test_the_command_line_reads_torch_files_and_writes_safetensors(tmp_path):
    torch = oracle("torch")
    a, b = torch.tensor(A).bfloat16(), torch.tensor(B).bfloat16()
    for name, value in {"inputs": {"a": a, "b": b}, "sum": a + b, "all": {"a": a, "b": b, "actual": a - b}}.items():
        torch.save(value, tmp_path / f"{name}.pt")
    torch.save(io.StringIO(), tmp_path / "object.pt")

    def run(*arguments):
        words = [str(tmp_path / it) if "." in it else it for it in arguments]
        return CliRunner().invoke(app, [*words, "--call", json.dumps({"backend": "reference"})])

    assert run("run", "add", "inputs.pt", "-o", "sum.safetensors").exit_code == 0
    assert oracle("safetensors.torch").load_file(tmp_path / "sum.safetensors")["output"].tolist() == [[11, 22, 43]]
    for actual in ("sum.pt", "sum.safetensors"):
        assert run("explain", "add", "inputs.pt", "--actual", actual).exit_code == 0
    assert [run("explain", it, "all.pt", "--actual", "all.pt").exit_code for it in ("sub", "add")] == [0, 1]
    refused = run("run", "copy", "object.pt")
    assert (refused.exit_code, "weights_only" in refused.output) == (2, True)
    with pytest.raises(OpwrightError) as caught:
        payloads((tmp_path / "inputs.pt").read_bytes())
    assert_refused(caught.value.status, "torch_pickle", says="command line")
