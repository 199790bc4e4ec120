"""Small models in less usual forms, against the answers that LiteRT and ONNX Runtime gave."""

import json

import numpy as np
import pytest

import opwright
from support.prerequisites import outside_data

FOLDERS = sorted(path.parent for path in outside_data("imports").glob("*/case.json"))


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_model_gives_its_engines_answer(folder, backend):
    case = json.loads((folder / "case.json").read_text())
    model = opwright.load_model(folder / case["model"], backend=backend, **case.get("options", {}))
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "expected.npz") as expected:
        results = model.run(dict(inputs))
        assert len(results) == len(expected)
        for name, wanted in expected.items():
            bounds = {"atol": case["tolerance"]["abs"], "rtol": case["tolerance"]["rel"]}
            for actual in (results[case.get("also_called", {}).get(name, name)], model.run(dict(inputs), [name])[name]):
                np.testing.assert_allclose(actual, wanted, **bounds, strict=True, err_msg=case["special"])
