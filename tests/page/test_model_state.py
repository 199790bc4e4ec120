"""The Models screen."""

import numpy as np
import pytest
from onnx import parser

from opwright_service import Client
from tests.page.actions import expect, figure, give, press, walk
from tests.service.helpers import model_zip, npy, npz, serving

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


def network(middle):
    text = f"""<ir_version: 8, opset_import: ["" : 17]> net (float[items, 4] x) => (float[items, 4] y)
        <float step = {{0.25}}, int8 zero = {{0}}> {{ {middle} y = Softmax<axis = 1>(inner) }}"""
    return parser.parse_model(text).SerializeToString()


FLOATS = network("inner = Tanh(x)")
COARSE = network("t = Tanh(x) q = QuantizeLinear(t, step, zero) inner = DequantizeLinear(q, step, zero)")


@pytest.fixture
def client(url):
    with Client(url) as opened:
        for name, content in (("floats", FLOATS), ("coarse", COARSE)):
            opened.put_model(name, content, backend="reference")
        yield opened
        for model in opened.models():
            opened.delete_model(model.name)


def test_an_upload_replaces_a_model_only_after_asking(page, client):
    page.goto("/#/models")
    give(page, "Model file", "late.onnx", COARSE)
    page.get_by_label("Name").fill("")
    press(page, "Upload")
    expect(page.get_by_role("alert")).to_contain_text("Give the model a name")
    client.put_model("late", FLOATS, backend="reference")
    page.get_by_label("Name").fill("late")
    with page.expect_event("dialog") as asked:
        press(page, "Upload")
    asked.value.dismiss()
    expect(page.get_by_role("button", name="Upload", exact=True)).to_be_enabled()
    assert len(client.get_model("late").nodes) == 2


def test_a_damaged_model_can_be_deleted(page, tmp_path):
    with serving(tmp_path) as address, Client(address) as client:
        client.put_model("net", model_zip(), backend="reference")
    largest = max((path for path in tmp_path.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-40])
    with serving(tmp_path) as address:
        page.goto(f"{address}/#/models/net")
        expect(page.get_by_text("It cannot be loaded")).to_be_visible()
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Delete")
        expect(page.get_by_text("none yet")).to_be_visible()


def test_free_axes_options_every_item_and_a_refused_input(page, client):
    page.goto("/#/models/floats")
    expect(page.get_by_text("x: float32 [items, 4]")).to_be_visible()
    expect(page.get_by_label("Options")).to_contain_text("backend reference")
    give(page, "File for x", "wide.npy", npy(np.zeros((2, 5), np.float32)))
    expect(page.get_by_role("alert")).to_contain_text("wide.npy was not loaded")
    expect(page.locator(".drop.filled")).to_have_count(0)
    give(page, "File for x", "x.npy", npy(X))
    expect(page.get_by_role("list", name="Top classes")).to_have_count(2)


def test_one_layers_dump_is_judged_as_that_layer_and_its_cause_opens_as_a_call(page, client):
    page.goto("/#/models/floats")
    give(page, "File for x", "x.npy", npy(X))
    give(page, "Layer dumps", "dump.npy", npy(np.tanh(X)))
    page.get_by_label("The tensor that the file holds").select_option("inner")
    expect(page.get_by_text("All 8 values are within the error bound")).to_be_in_viewport()
    give(page, "Layer dumps", "stray.npz", npz(inner=np.tanh(X), other=np.ones(7)))
    expect(page.locator(".notice.bad")).to_contain_text("could not be checked")
    powers = np.exp(np.tanh(X))
    give(page, "Layer dumps", "wrong.npz", npz(inner=np.tanh(X), y=powers / powers.sum(0)))
    expect(page.locator("tbody .verdict")).to_have_text(["match", "differs"])
    page.get_by_label("Filter layers").fill("differs")
    expect(page.locator("tbody tr:visible")).to_have_count(1)
    page.get_by_role("link", name="Open this call").first.click()
    expect(page.get_by_role("heading", name="softmax", level=1)).to_be_visible()
    expect(page.get_by_role("status", name="Verdict")).to_contain_text("Valid")


def test_compare_leads_from_the_chart_to_a_layers_values(page, client, look):
    page.goto("/#/models/floats")
    page.get_by_label("Compare with").select_option("coarse")
    give(page, "File for x", "x.npy", npy(X))
    figure(page, "SQNR along the layers").get_by_role("button", name="inner").click()
    walk(figure(page, "difference"))
    expect(figure(page, "coarse").locator(".readout")).to_have_text("[0, 0] = -0.75")
    expect(figure(page, "floats").locator(".readout")).to_contain_text("[0, 0] = -0.76159")
    look("compare")
