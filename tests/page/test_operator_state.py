"""The form, the JSON, the files and the result of the Operator and Explain screens are one state."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.page.actions import AVERAGE, RAMP, copied, expect, figure, give, give_input, press, run_shell, visit, walk
from tests.service.helpers import npy, npz
from tests.support import reference

RIGHT = reference("pool2d", AVERAGE, input=RAMP)


def call_of(page):
    return json.loads(page.get_by_label("The whole call").input_value())


def field(page, path):
    return page.locator(f'[name="{path}"]')


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("cut.npy", npy(RAMP)[:200], "bytes of its shape"),
        ("cut.npz", npz(RAMP)[:200], "cut short"),
        ("two.npz", npz(a=RAMP, b=RAMP), "named after an input"),
        ("notes.txt", b"1 2 3", "choose its encoding"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_refused_file_is_not_shown_as_loaded_and_the_last_one_stays(page, name, content, says):
    visit(page, "operator", "pool2d", AVERAGE)
    give_input(page, "x.npy", npy(RAMP))
    give(page, "File for input", name, content)
    expect(page.get_by_role("alert")).to_contain_text(says)
    expect(page.locator(".drop.filled")).to_contain_text("x.npy")


def test_a_dump_is_never_judged_on_example_values_unawares(page):
    visit(page, "explain", "pool2d", AVERAGE)
    give(page, "Actual output", "y.npy", npy(RIGHT))
    expect(page.get_by_text("judged on the example's values")).to_be_visible()
    give_input(page, "x.npy", npy(RAMP))
    expect(figure(page, "actual")).to_have_count(0)
    page.reload()
    give(page, "Actual output", "y.npy", npy(RIGHT))
    expect(page.get_by_role("alert")).to_contain_text("Give x.npy for input again")
    give_input(page, "x.npy", npy(RAMP))
    press(page, "Explain")
    expect(page.get_by_text("All 192 values are within the error bound")).to_be_in_viewport()


def test_a_stated_layout_stays_and_the_encoding_follows_each_file(page):
    visit(page, "operator", "pool2d", AVERAGE)
    give_input(page, "x.npy", npy(RAMP[0]))
    assert call_of(page)["inputs"]["input"] == {"shape": [8, 8, 3], "dtype": "float32", "layout": "NHWC"}
    for name, content, encoding in (("x.bin", RAMP.tobytes(), "raw"), ("x.hex", b"0", "hex"), ("y.dat", npy(RAMP), "")):
        give_input(page, name, content)
        expect(field(page, "inputs.input.encoding")).to_have_value(encoding)


def test_the_json_and_the_form_follow_each_other(page):
    visit(page, "operator", "pool2d", AVERAGE)
    press(page, "Compute")
    expect(figure(page, "output")).to_be_visible()
    page.get_by_text("Call as JSON").click()
    text, strided = page.get_by_label("The whole call"), AVERAGE["inputs"]["input"] | {"offset_in_bytes": 8}
    text.fill(json.dumps(AVERAGE | {"inputs": {"input": strided}, "tolerance": {"abs": 2}}))
    expect(figure(page, "output")).to_have_count(0)
    expect(field(page, "tolerance")).to_have_value('{"abs":2}')
    field(page, "inputs.input.offset_in_bytes").fill("")
    field(page, "params.window").fill("2x3")
    assert call_of(page) == AVERAGE | {"params": AVERAGE["params"] | {"window": [2, 3]}, "tolerance": {"abs": 2}}
    text.fill('{"params": ')
    expect(field(page, "params.window")).to_be_disabled()
    press(page, "Compute")
    expect(page.get_by_role("alert")).to_contain_text("not finished")
    expect(text).to_have_value('{"params": ')


def test_no_click_and_no_step_back_loses_the_work(page):
    visit(page, "operator", "pool2d", AVERAGE)
    give_input(page, "x.npy", npy(RAMP))
    page.get_by_role("link", name="Explain").click()
    expect(page.get_by_label("Actual output")).to_be_attached()
    field(page, "params.window").fill("2")
    for link in ("pool3d", "pool2d", "Opwright"):
        page.get_by_role("link", name=link, exact=True).click()
    for _ in range(4):
        page.go_back()
    expect(page.get_by_role("button", name="Compute")).to_be_visible()
    expect(field(page, "params.window")).to_have_value("2")
    expect(page.locator(".drop.filled")).to_contain_text("x.npy")


def test_applying_a_cause_keeps_the_tolerance(page):
    visit(page, "explain", "pool2d", AVERAGE | {"tolerance": {"abs": 0.001}})
    give_input(page, "x.npy", npy(RAMP))
    give(page, "Actual output", "y.npy", npy(reference("pool2d", AVERAGE | {"convention": "onnx"}, input=RAMP)))
    page.get_by_role("button", name="Apply to the call").first.click()
    expect(page.get_by_text("All 192 values are within the error bound")).to_be_visible()
    assert call_of(page)["tolerance"] == {"abs": 0.001}


A, B = np.float32([1, 2, 3]), np.float32([10, 20, 30])


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"a": ("both.npz", npz(a=A, b=B))},
        {"a": ("x.npy", npy(A)), "b": ("x.npy", npy(B))},
        {"a": ("output.npy", npy(A)), "b": ("-", npy(B))},
    ],
    ids=["example values", "members", "one name", "the output's name"],
)
def test_copied_commands_run_as_pasted(page, tmp_path, monkeypatch, files):
    vector = {"shape": [3], "dtype": "float32"}
    visit(page, "operator", "sub", {"backend": "reference", "inputs": {"a": vector, "b": vector}})
    for port, (name, content) in files.items():
        give(page, f"File for {port}", name, content)
        (tmp_path / name).write_bytes(content)
    press(page, "Compute")
    with page.expect_download() as download:
        press(page, "Download output.npy")
    shown, before = np.load(download.value.path()), {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert not files or shown.tolist() == (A - B).tolist()
    run_shell(copied(page, "curl"), tmp_path)
    [written] = set(tmp_path.iterdir()) - set(before)
    monkeypatch.chdir(tmp_path)
    exec(copied(page, "Python"), names := {})
    assert np.load(written).tolist() == names["output"].tolist() == shown.tolist()
    assert before == {path: path.read_bytes() for path in before}


def test_an_int8_output_has_a_scale_and_a_warning_when_it_saturates(page):
    stored = {"shape": [40], "dtype": "int8", "quantization": {"scale": 1}}
    visit(page, "operator", "mul", {"backend": "reference", "inputs": {"a": stored, "b": stored}})
    field(page, "outputs.output.quantization.scale").fill("1")
    press(page, "Compute")
    expect(page.get_by_text("at the limits of int8")).to_be_visible()
    field(page, "outputs.output.quantization.scale").fill("100")
    press(page, "Compute")
    expect(figure(page, "output")).to_be_visible()
    expect(page.get_by_text("at the limits of int8")).to_have_count(0)


def test_search_knows_the_frameworks_names(page):
    page.goto("/#/operator/abs")
    names = {"NEPoolingLayer": "pool2d", "LayerNormalization": "layer_norm", "torch.nn.Linear": "fully_connected"}
    for theirs, ours in (names | {"DEPTHWISE_CONV_2D": "depthwise_conv2d"}).items():
        page.get_by_label("Search operators").fill(theirs)
        expect(page.get_by_role("navigation", name="Operators").get_by_role("link").first).to_have_text(ours)


def test_a_dump_without_a_batch_axis_has_a_difference_and_noise_is_drawn_pale(page):
    visit(page, "explain", "pool2d", AVERAGE)
    give_input(page, "x.npy", npy(RAMP))
    give(page, "Actual output", "y.npy", npy(np.nextafter(RIGHT[0], np.float32(np.inf))))
    expect(page.get_by_text("All 192 values are within the error bound")).to_be_visible()
    expect(page.get_by_text("times the noise floor of").first).to_be_visible()
    expect(figure(page, "difference").get_by_role("img", name="Histogram")).to_be_visible()
    script = "it => [...new Set(new Uint32Array(it.getContext('2d').getImageData(0, 0, 8, 8).data.buffer))]"
    assert figure(page, "difference").locator(".map canvas").evaluate(script) == [0xFFEDEAE8]


def test_the_page_decodes_every_value_of_every_small_type_as_ml_dtypes_does(page):
    page.goto("/")
    script = """async () => Object.entries((await import("/page/dtypes.js")).DTYPES)
        .filter(([, it]) => it.table).map(([name, it]) => [name, [...it.table].map(String)])"""
    tables = dict(page.evaluate(script))
    assert len(tables) == 14
    for name, table in tables.items():
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
        values = np.arange(2**bits).astype(f"u{dtype.itemsize}").view(dtype)
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(np.float64(table[: 2**bits]), values.astype(np.float64), name)


def test_safetensors_and_float8_files(page):
    values = np.float32([[0.5, -448, 3]])
    visit(
        page, "operator", "cast", {"backend": "reference", "params": {"dtype": "float8_e5m2"}, "inputs": {"input": {}}}
    )
    give_input(page, "x.safetensors", safetensors.numpy.save({"input": values, "unused": values}))
    press(page, "Compute")
    walk(figure(page, "output"), "Right")
    expect(figure(page, "output").locator(".readout")).to_have_text("[0, 1] = -448")
    give_input(page, "x.npy", npy(values.astype(ml_dtypes.float8_e4m3fn)))
    field(page, "inputs.input.dtype").select_option("float8_e4m3fn")
    press(page, "Compute")
    walk(figure(page, "input"), "Right")
    expect(figure(page, "input").locator(".readout")).to_have_text("[0, 1] = -448")
