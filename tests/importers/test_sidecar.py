import pytest

from opwright import OpwrightError
from opwright.importers.sidecar import sidecar_options


@pytest.mark.parametrize("name", ["UP.JSON", "up.json", "UP.ONNX.Json"])
def test_the_options_file_is_found_in_any_letter_case(tmp_path, name):
    (tmp_path / name).write_text('{"mean": 1}')
    assert sidecar_options(tmp_path / "UP.ONNX") == {"mean": 1}


def test_the_exact_name_wins_and_two_others_are_refused(tmp_path):
    for mean, name in enumerate(("UP.JSON", "up.json")):
        (tmp_path / name).write_text(f'{{"mean": {mean}}}')
    assert sidecar_options(tmp_path / "up.onnx") == {"mean": 1}
    with pytest.raises(OpwrightError, match="both"):
        sidecar_options(tmp_path / "Up.onnx")
