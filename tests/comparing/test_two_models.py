import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import opwright
from opwright_service.cli import app
from support.prerequisites import outside_data
from support.quantized_models import quantized, with_spoiled_scale


@pytest.fixture(scope="module", params=["QDQ", "QOperator"])
def int8(request, small, samples):
    return quantized(small, small.with_name(f"{request.param}.onnx"), samples, request.param)


def worst(table):
    return min(table.layers, key=lambda layer: layer.own_sqnr_db)


def test_a_model_matches_itself(small, samples):
    table = opwright.compare(small, opwright.load_model(small), samples[0]["x"])
    assert table.verdict == "match" and len(table.layers) == 11 and not table.keep_in_higher_precision


def test_layers_are_matched_through_quantisation_and_the_fusion_of_relu(small, int8, samples):
    table = opwright.compare(small, int8, samples)
    assert [it.name for it in table.layers] == ["x", *(f"/block{it}/act" for it in range(5)), "y"]
    assert all(25 < it.sqnr_db < 55 and it.own_sqnr_db > 33 and it.clipped == 0 for it in table.layers)
    ours, theirs = (np.stack([opwright.load_model(it).run(x)["y"] for x in samples]) for it in (small, int8))
    last = table.layers[-1]
    assert last.sqnr_db == pytest.approx(10 * np.log10(np.sum(ours**2) / np.sum((ours - theirs) ** 2)), abs=0.1)
    assert last.max_error == pytest.approx(np.abs(ours - theirs).max(), rel=0.01)
    assert last.own_sqnr_db > last.sqnr_db and table.verdict != "match"


@pytest.mark.parametrize(("scale", "factor"), [("/block2/act_scale", 40), ("/block2/act_scale", 0.2), ("w2_scale", 3)])
def test_a_spoiled_scale_is_first_by_its_own_sqnr(small, int8, samples, scale, factor):
    scale = scale.replace("act", "conv") if int8.stem == "QOperator" else scale
    table = opwright.compare(small, with_spoiled_scale(int8, scale, factor), samples[0])
    if int8.stem == "QOperator" and factor == 40:
        # There the next layer's bias has no scale of its own, so it is truly 40 times too large.
        assert {advice.name for advice in table.keep_in_higher_precision[:2]} == {"/block2/act", "/block3/act"}
        return
    [advice, *_] = table.keep_in_higher_precision
    assert worst(table).name == advice.name == "/block2/act"
    assert (worst(table).clipped > 0.05) == (factor < 1)
    assert all(it.own_sqnr_db > worst(table).own_sqnr_db + 3 for it in table.layers if it.name != advice.name)
    assert table.keep_in_higher_precision[-1].gain_db > 5


def test_a_tflite_model_beside_its_int8_form_takes_either_ones_inputs():
    floats = opwright.load_model(outside_data("models", "vww_96_float.tflite"), std=255)
    integers = opwright.load_model(outside_data("models", "vww_96_int8.tflite"))
    x = floats.picture(outside_data("models", "cat.bmp").read_bytes())
    table = opwright.compare(floats, integers, x)
    assert len(table.layers) >= 30 and min(it.own_sqnr_db for it in table.layers) > 15
    [(name, info)] = integers.inputs.items()
    stored = (np.rint(x / info.scale) + info.zero_point).clip(-128, 127).astype(np.int8)
    again = opwright.compare(floats, integers, {name: stored})
    assert again.layers[-1].sqnr_db == pytest.approx(table.layers[-1].sqnr_db, abs=1)


def test_the_command_takes_many_files_and_writes_a_table_json_and_csv(small, int8, samples, tmp_path):
    files = [str(tmp_path / f"{index}.npy") for index in range(len(samples))]
    for file, sample in zip(files, samples):
        np.save(file, sample["x"])
    words = ["compare", str(small), str(int8), *files]
    shown = CliRunner().invoke(app, [*words, "--csv", str(tmp_path / "layers.csv")])
    assert shown.exit_code == 1 and "own dB" in shown.stdout and "higher precision" in shown.stdout
    layers = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["layers"]
    rows = list(csv.DictReader((tmp_path / "layers.csv").read_text().splitlines()))
    expected = [layer.sqnr_db for layer in opwright.compare(small, int8, samples).layers]
    assert [float(row["sqnr_db"]) for row in rows] == [layer["sqnr_db"] for layer in layers] == expected
