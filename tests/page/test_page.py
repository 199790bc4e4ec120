"""The page, in Chromium."""

import json
import re

import httpx
import ml_dtypes
import numpy as np
import pytest

from tests.page.actions import (
    AVERAGE,
    MARKUP,
    NHWC,
    RAMP,
    copied,
    drop,
    expect,
    figure,
    give,
    give_input,
    marked,
    press,
    run_shell,
    visit,
    walk,
)
from tests.service.helpers import SCALES, graph, npy, npz, png, serving, zipped
from tests.support import reference


def test_the_files_come_under_a_strict_policy(url):
    answer = httpx.get(url, trust_env=False)
    assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert "unsafe" not in answer.headers["content-security-policy"]
    assert httpx.get(url, headers={"if-none-match": answer.headers["etag"]}, trust_env=False).status_code == 304


def test_operator_journey(page, look, tmp_path, monkeypatch):
    page.goto("/#/operator/softmax")
    page.get_by_label("Search operators").fill("POOL2")
    page.keyboard.press("Enter")
    verdict, window = page.get_by_role("status", name="Verdict"), page.get_by_label("window", exact=True)
    expect(verdict).to_contain_text("float32 [1, 3, 3, 4] NHWC")
    window.fill("0, 3")
    expect(window).to_have_attribute("aria-invalid", "true")
    expect(window).to_have_accessible_description(re.compile("window"))
    look("invalid")
    window.fill("(3, 3)")
    page.get_by_label("padding", exact=True).fill("1")
    page.get_by_label("kind").select_option("avg")
    page.get_by_label("backend").select_option("reference")
    expect(verdict).to_contain_text("[1, 4, 4, 4]")
    expect(verdict).to_contain_text("exclude_padding")
    page.reload()
    expect(page.get_by_label("kind")).to_have_value("avg")

    values, name = RAMP.copy(), f"{MARKUP}.npy"
    values[0, 7, 7, 0], values[0, 0, 7, 0] = np.nan, np.inf
    expected = reference("pool2d", {**AVERAGE, "params": {**AVERAGE["params"], "strides": 2}}, input=values)
    give_input(page, name, npy(values))
    expect(verdict).to_contain_text("it is read as NCHW: N = 1, C = 8, H = 8, W = 3")
    page.get_by_label("layout", exact=True).select_option("NHWC")
    press(page, "Compute")
    source, output = figure(page, "input"), figure(page, "output")
    expect(source).to_contain_text("1 \N{MULTIPLICATION SIGN} NaN")
    pixel = source.locator(".map canvas").evaluate("it => [...it.getContext('2d').getImageData(7, 7, 1, 1).data]")
    assert pixel == [255, 0, 255, 255]
    output.get_by_label("Channel").fill("2")
    cell = output.get_by_role("application").bounding_box()["width"] / 4
    output.get_by_role("application").hover(position={"x": 2.5 * cell, "y": 0.5 * cell})
    expect(output).to_contain_text(f"[0, 0, 2, 2] = {expected[0, 0, 2, 2]!s}")
    assert marked(source) == [[row, column] for row in (0, 1) for column in (3, 4, 5)]
    expect(source.get_by_label("Channel")).to_have_value("2")
    look("operator")

    with page.expect_download() as download:
        press(page, "Download output.npy")
    np.testing.assert_array_equal(np.load(download.value.path()), expected)
    (tmp_path / name).write_bytes(npy(values))
    run_shell(copied(page, "curl"), tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "output.npy"), expected)
    assert not (tmp_path / "pwned").exists()
    monkeypatch.chdir(tmp_path)
    exec(copied(page, "Python"), names := {})
    np.testing.assert_array_equal(names["output"], expected)


@pytest.mark.parametrize("operator", ["conv2d", "depthwise_conv2d", "conv_transpose2d"])
def test_the_marked_window_is_what_an_output_depends_on(page, operator):
    weights = {"shape": [3, 2, 3] if operator == "depthwise_conv2d" else [3, 3, 2, 3], "dtype": "float32"}
    params = {"strides": [2, 1], "dilations": [1, 2], "padding": [[1, 0], [1, 1]]}
    call = {"backend": "reference", "params": params, "inputs": {**NHWC, "weights": weights}}
    ones = np.ones(weights["shape"], np.float32)

    def reaches(row, column):
        (impulse := np.zeros_like(RAMP))[0, row, column] = 1
        return reference(operator, call, input=impulse, weights=ones)[0, 1, 2, 0]

    visit(page, "operator", operator, call)
    press(page, "Compute")
    walk(figure(page, "output"), "Down", "Right", "Right")
    assert marked(figure(page, "input")) == [list(cell) for cell in np.ndindex(8, 8) if reaches(*cell)] != []


def test_every_operator_has_a_form_and_example_values(page):
    page.goto("/")
    script = """async () => {
        const [{ Session }, { editor }, api] = await Promise.all(
            ["session", "editor", "api"].map((name) => import(`/page/${name}.js`)));
        const failures = [];
        const { operators } = await api.json("GET", "v1/operators");
        for (const entry of operators) {
            const session = new Session(entry);
            session.call.backend = "reference";
            editor(session);
            await api.compute(`${session.path}/compute`, (await session.snapshot()).parts).then(
                ({ tensors }) => Object.values(tensors).forEach((it) => it.problem && failures.push(entry.name)),
                (error) => failures.push(error.message));
        }
        return [operators.length > 100, failures];
    }"""
    assert page.evaluate(script) == [True, []]


def test_files_as_numpy_saves_them(page):
    base = np.array([[0, 1, 2], [3, 4, 5]])
    files = [
        (npy(np.asfortranarray(base / 10).astype(">f4")), "0.1"),
        (npy((base * 2.0**-24).astype(np.float16), (2, 0)), "5.960464477539063e-8"),
        (npy((base * -1.5).astype(ml_dtypes.bfloat16)), "-1.5"),
        (npz(base + 2**60, save=np.savez_compressed), str(2**60 + 1)),
    ]
    visit(page, "operator", "reshape", {"params": {"shape": [-1]}, "inputs": {"input": {}}})
    for content, text in files:
        give_input(page, "x", content)
        press(page, "Compute")
        for viewer, index in (("input", "0, 1"), ("output", "1")):
            walk(figure(page, viewer), "Right")
            expect(figure(page, viewer).locator(".readout")).to_have_text(f"[{index}] = {text}")
        press(page, "Remove")


def test_a_large_tensor_is_drawn_small_and_hides_no_nan(page, tmp_path):
    (values := np.zeros((2500, 2500), np.float32))[1233, 777] = np.nan
    np.save(tmp_path / "large.npy", values)
    visit(page, "operator", "reshape", {"params": {"shape": [2500, 2500]}, "inputs": {"input": {}}})
    page.get_by_label("File for input").set_input_files(tmp_path / "large.npy")
    expect(page.get_by_text("25.0 MB")).to_be_visible()
    press(page, "Compute")
    expect(figure(page, "output")).to_contain_text("NaN")
    script = "it => [it.width, new Uint32Array(it.getContext('2d').getImageData(0, 0, 512, 512).data.buffer)"
    script += ".filter(pixel => pixel === 0xffff00ff).length]"
    assert figure(page, "output").locator(".map canvas").evaluate(script) == [512, 1]


def test_explain_journey(page, look, tmp_path, monkeypatch):
    theirs = reference("pool2d", {**AVERAGE, "convention": "onnx"}, input=RAMP)
    visit(page, "operator", "pool2d", AVERAGE)
    give_input(page, "x.npy", npy(RAMP))
    page.get_by_role("link", name="Explain").click()
    drop(page, "Actual output", tmp_path / "theirs.npy", npy(theirs))
    expect(page.get_by_text("84 of 192 values differ").first).to_be_visible()
    expect(page.locator(".cause").first).to_contain_text("exclude_padding")
    walk(figure(page, "difference"), "Right")
    expect(figure(page, "actual")).to_contain_text(f"[0, 0, 1, 2] = {theirs[0, 0, 1, 2]!s}")
    expect(figure(page, "difference")).to_contain_text("[0, 0, 1, 2] = 1.41666")
    look("explain")

    np.save(tmp_path / "x.npy", RAMP)
    assert json.loads(run_shell(copied(page, "curl"), tmp_path))["verdict"] == "explained"
    monkeypatch.chdir(tmp_path)
    exec(copied(page, "Python"), {"print": (printed := []).append})
    assert printed[0].verdict == "explained"

    page.get_by_role("button", name="Apply to the call").first.click()
    expect(page.get_by_text("All 192 values are within the error bound.")).to_be_visible()
    expect(page.get_by_label("exclude_padding", exact=True)).to_have_value("true")


def test_dumps_are_drawn_as_the_tensors_that_they_hold(page, look, tmp_path):
    values = np.arange(2 * 3 * 5, dtype=np.int16).reshape(1, 2, 3, 5)
    blocks = np.pad(-values, [(0, 0)] * 3 + [(0, 3)]).reshape(1, 2, 3, 2, 4).transpose(0, 1, 3, 2, 4).copy()
    blocks[0, 0, 1, 1, 0] = 77
    info = {"shape": values.shape, "dtype": "int16", "layout": "NHWC"}
    visit(page, "explain", "neg", {"backend": "reference", "inputs": {"input": info}})
    drop(page, "File for input", tmp_path / "X.BIN", values.astype(">i2").tobytes())
    page.get_by_role("group", name="Input input").get_by_label("byte_order").select_option("big")
    output = page.get_by_role("group", name="Output output")
    output.get_by_text("Raw, hex, packed or blocked dumps").click()
    output.get_by_label("file_layout").press_sequentially("NHCWB4")
    give(page, "Actual output", "out.hex", "\n".join(f"{word:04x}" for word in blocks.view("u2").flat).encode())
    expect(page.get_by_text("1 of 30 values differ, by up to 86.")).to_be_visible()
    walk(figure(page, "difference"), "Right")
    for viewer, value in (("expected", -9), ("actual", 77), ("difference", 86)):
        expect(figure(page, viewer).locator(".readout")).to_have_text(f"[0, 0, 1, 4] = {value}")
    look("dumps")

    page.get_by_role("link", name="Operator").click()
    press(page, "Compute")
    for viewer, value in (("input", 15), ("output", -15)):
        walk(figure(page, viewer), "Down")
        expect(figure(page, viewer).locator(".readout")).to_have_text(f"[0, 1, 0, 0] = {value}")
    expect(page.get_by_role("button", name="Download output.hex")).to_be_visible()
    assert copied(page, "curl").endswith("-o output.hex")


def test_models_journey(page, look, tmp_path, monkeypatch):
    document = json.dumps(graph()).replace('"scaled"', json.dumps(MARKUP))
    model, labels = zipped({"graph.json": document, "scales.npy": npy(SCALES)}), ["red", MARKUP, "blue"]
    page.goto("/#/models")
    give(page, "Model file", "my net.zip", model[:100])
    press(page, "Upload")
    expect(page.get_by_role("alert")).to_contain_text("INVALID_ARGUMENT")
    look("upload")
    give(page, "Model file", "my net.zip", model)
    give(page, "Labels file", "labels.txt", "\r\n".join(labels).encode())
    page.get_by_label("Options, as JSON").fill('{"backend": "reference", "std": 255}')
    press(page, "Upload")
    expect(page.get_by_role("heading", name="my_net")).to_be_visible()
    give(page, "File for picture", "green.png", png((0, 255, 0)), "image/png")
    expect(page.get_by_role("listitem").first).to_contain_text(MARKUP)
    expect(page.get_by_role("row").nth(1)).to_contain_text(re.compile(r"mul.*\[1, 4, 4, 3\].*[µm]s.*reference"))
    (tmp_path / "green.png").write_bytes(png((0, 255, 0)))
    best = json.loads(run_shell(copied(page, "curl"), tmp_path))["top"][0]
    assert best["label"] == MARKUP

    press(page, "float32 [1, 4, 4, 3]")
    figure(page, MARKUP).get_by_label("Channel").fill("1")
    walk(figure(page, MARKUP))
    expect(figure(page, MARKUP)).to_contain_text(f"[0, 0, 0, 1] = {best['score']:g}")

    scaled = np.broadcast_to(np.float32([0, best["score"], 0]), (1, 4, 4, 3))
    drop(page, "Layer dumps", tmp_path / "dumps.npz", npz(**{"#0": scaled, "scores": scaled.sum((1, 2))}))
    expect(page.get_by_text("The first dump that is wrong is scores: 1 of 3 values differ")).to_be_visible()
    expect(page.locator("tbody .verdict")).to_have_text(["match", "differs"])
    walk(figure(page, "difference"), "Right")
    expect(figure(page, "actual")).to_contain_text(f"[0, 1] = {best['score'] * 16:g}")
    look("models")
    assert json.loads(run_shell(copied(page, "curl", 1), tmp_path))["layer"]["tensor"] == "scores"
    monkeypatch.chdir(tmp_path)
    exec(copied(page, "Python", 1), {"print": (printed := []).append})
    assert printed[0].layer.tensor == "scores"
    page.reload()
    expect(page.get_by_text(f"Drop an input to see {MARKUP}")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.get_by_text("none yet")).to_be_visible()


def test_it_asks_for_a_key(page, tmp_path):
    key = "a-key-for-the-page-test"
    with serving(tmp_path, OPWRIGHT_API_KEYS=key) as address:
        page.goto(address)
        for attempt in ("wrong", key):
            with page.expect_response("**/v1/operators"):
                page.get_by_label("Your key").fill(attempt)
                page.keyboard.press("Enter")
        expect(page.get_by_role("status", name="Verdict")).to_contain_text("Valid")
        command = copied(page, "curl")
        assert "$OPWRIGHT_API_KEY" in command and key not in command + page.url
