import contextlib
import io
import stat
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import opwright
from tests.importers.onnx.building import model_of
from tests.support import assert_refused

W = np.arange(12, dtype=np.float32).reshape(3, 4)
X = np.ones((2, 3), np.float32)


def product():
    return model_of("(float[n,3] x) => (float[n,4] y) { p = MatMul(x, w)  y = Relu(p) }", w=W)


def status_of(source):
    with pytest.raises(opwright.OpwrightError) as caught:
        opwright.load_model(source.SerializeToString() if hasattr(source, "graph") else source)
    return caught.value.status


def test_onnx_is_imported_only_when_it_is_needed():
    code = "import sys, opwright; assert 'onnx' not in sys.modules; opwright.onnx_backend.prepare"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_back_end_runs_models_and_nodes():
    backend = opwright.onnx_backend
    np.testing.assert_array_equal(backend.run_model(product(), {"x": X})[0], X @ W)
    np.testing.assert_array_equal(backend.run_node(onnx.helper.make_node("Neg", ["a"], ["b"]), [X]).b, -X)
    assert backend.is_compatible(product()) and not backend.is_compatible(product(), "CUDA")


def test_every_unsupported_node_is_named_at_once():
    text = """(float[2,2] x, string[2] s) => (float[2,2] y) {
        a = Riddle(x)  b = Relu <mystery = 1> (x)  c = Cast <to = 14> (x)  d = Identity(s)
        y = DepthToSpace <blocksize = 1, mode = "RCD"> (x) }"""
    status = status_of(model_of(text))
    assert len(status.violations) == 5
    for says in ("'Riddle_0'", "'mystery'", "complex64", "string", "mode = 'RCD'"):
        assert_refused(status, "onnx_supported", code="UNSUPPORTED", says=says)


def test_missing_operators_are_all_listed_even_in_subgraphs_of_refused_nodes():
    frequent = "".join(f" a{index} = local.Often(x)" for index in range(30))
    text = f"""(float[2] x, bool c) => (float[2] y) {{ {frequent}
        b = A(x)  d = B(x)  e = C(x)  f = D(x)  g = local.Outer <body = h () => (float[] i) {{ i = Inner(x) }}> (x)
        y = If (c) <then_branch = t () => (float[] p) {{ p = E(x) }},
            else_branch = u () => (float[] q) {{ q = F(x) }}> }}"""
    status = status_of(model_of(text))
    assert "A, B, C, D, E, F, Inner, local.Often, local.Outer" in status.description
    assert_refused(status, "onnx_supported", code="UNSUPPORTED", says="and 29 more")


def test_functions_are_inlined_and_nodes_put_in_order():
    text = """(float[2,3] x) => (float[2,3] y) { y = local.Leak <slope = 0.5> (a)  a = Neg(x) }
        <domain: "local", opset_import: ["": 17]>
        Leak <slope> (p) => (q) { q = LeakyRelu <alpha: float = @slope> (p) }"""
    np.testing.assert_array_equal(opwright.onnx_backend.run_model(model_of(text), [X])[0], X / -2)


def test_shape_arithmetic_is_folded_away():
    text = """(float[n,3] x) => (float[3,n] y) {
        s = Shape(x)  t = Gather(s, order)  r = Reshape(x, t)  y = Neg(r) }"""
    model = opwright.load_model(model_of(text, order=np.array([1, 0])).SerializeToString())
    assert {operation.name for operation in model.operations()} <= {"reshape", "neg"}
    assert model.run({"x": np.ones((5, 3), np.float32)})["y"].shape == (3, 5)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(product(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data_comes_from_the_folder_or_the_zip(external, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        for file in external.parent.iterdir():
            archive.write(file, f"model/{file.name}")
    for source in (external, tmp_path / "m.zip"):
        np.testing.assert_array_equal(opwright.load_model(source).run(X)["y"], X @ W)
    assert_refused(status_of(external.read_bytes()), "external_data_missing", says="w.bin")
    external.with_name("w.bin").write_bytes(b"short")
    assert_refused(status_of(external), "external_data_range", says="has 5")


def test_external_data_is_found_behind_links(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(sorted(external.parent.iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(tmp_path / f"blob{number}"))
    for source in (tmp_path / "snapshot" / "m.onnx", tmp_path / "snapshot"):
        np.testing.assert_array_equal(opwright.load_model(source).run(X)["y"], X @ W)


def test_external_data_is_found_beside_the_target_of_a_link(external, tmp_path):
    (tmp_path / "current.onnx").symlink_to(external)
    np.testing.assert_array_equal(opwright.load_model(tmp_path / "current.onnx").run(X)["y"], X @ W)


def test_a_link_in_a_zip_is_not_followed(external):
    link, upload = zipfile.ZipInfo("w.bin"), io.BytesIO()
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(upload, "w") as archive:
        archive.write(external, "m.onnx")
        archive.writestr(link, "w.bin")
    with contextlib.chdir(external.parent):
        assert_refused(status_of(upload.getvalue()), "external_data_range", says="has 5")
        assert_refused(status_of(external.read_bytes()), "external_data_missing")


@pytest.mark.parametrize("location", ["../w.bin", "..\\w.bin", "{folder}/w.bin"])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, location):
    external.with_name("w.bin").rename(tmp_path / "w.bin")
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    external.write_bytes(model.SerializeToString())
    assert_refused(status_of(external), "external_data_inside")


def test_a_damaged_file_loads_or_gives_a_status():
    text = """(float[1,1,3,4] x) => (float[] y) {
        p = MaxPool <kernel_shape = [1,1], pads = [0,0,0,0]> (x)  t = Transpose <perm = [0,1,3,2]> (p)
        k = Constant <value = float {2}> ()  m = Mul(t, k)  y = MatMul(m, w) }"""
    whole, random = model_of(text, w=W).SerializeToString(), np.random.default_rng(0)
    assert_refused(status_of(whole[: len(whole) // 2]), "onnx_format")
    for position in list(range(len(whole))) * 4:
        damaged = bytearray(whole)
        damaged[position] = random.choice([0, 1, 255, random.integers(256)])
        with contextlib.suppress(opwright.OpwrightError):
            opwright.load_model(bytes(damaged))
