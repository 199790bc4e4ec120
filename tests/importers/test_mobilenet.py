"""MobileNet v1 from ACL's npy files."""

import numpy as np
import pytest

import opwright
from support.prerequisites import outside_data
from tests.graph.support import refused, zipped
from tests.support import assert_refused

ZIP = outside_data("models", "mobilenet_v1_075_160_model.zip")
CAT = np.load(outside_data("models", "cat_160_nchw.npy"))
EXPECTED = np.load(outside_data("models", "cat_160_expected.npy"))


@pytest.fixture(scope="module")
def weights():
    return {f"{name.rpartition('/')[2]}.npy": array for name, array in np.load(ZIP).items() if not name.endswith("/")}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_cat_is_an_egyptian_cat(layout):
    labels = outside_data("models", "imagenet_labels.txt")
    model = opwright.load_model(ZIP, architecture="mobilenet_v1", resolution=160, layout=layout, labels=labels)
    cat = CAT if layout == "NCHW" else CAT.transpose(0, 2, 3, 1)
    assert model.inputs["input"].shape == cat.shape
    result = model.compute({"input": cat})
    np.testing.assert_allclose(result.arrays["output"], EXPECTED, rtol=0, atol=1e-4)
    assert model.top(result)[0][0].label == "Egyptian cat"
    operators = [operation.name for operation in model.operations()]
    assert operators.count("permute") == (layout == "NCHW")
    assert not {"batch_norm", "activation"} & set(operators)
    arena, peak = model.memory(cat)
    assert arena <= 1.2 * peak
    picture = model.picture(outside_data("models", "cat.bmp").read_bytes())
    assert model.top(model.compute(picture), 1)[0][0].label.endswith(("cat", "tabby"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_gives_the_same_class(dtype):
    model = opwright.load_model(ZIP, dtype=dtype)
    output = model.run(CAT)["output"]
    assert output.dtype.name == dtype and output.argmax() == 286
    np.testing.assert_array_equal(model.run(CAT.astype(output.dtype))["output"], output)


def test_files_as_people_save_them(weights, tmp_path):
    ways = (lambda a: a.astype(">f4"), np.asfortranarray, lambda a: a.T, lambda a: a[None], lambda a: a.astype("f8"))
    files = {f"cnn_data\\model\\{name}": ways[index % 5](array) for index, (name, array) in enumerate(weights.items())}
    model = opwright.load_model(zipped(files | {"__MACOSX/cnn_data/._Conv2d_0_weights.npy": b"\0", "notes.md": "hi"}))
    np.testing.assert_allclose(model.run(CAT)["output"], EXPECTED, rtol=0, atol=1e-4)
    for name, array in weights.items():
        np.save(tmp_path / name, array)
    model = opwright.load_model(tmp_path, resolution=33)
    assert model.run(CAT[..., :33, :33].repeat(2, 0))["output"].shape == (2, 1001)


def test_every_bad_weight_is_named_and_no_other(weights):
    files = dict(weights)
    del files["Conv2d_3_pointwise_weights.npy"]
    files["Conv2d_0_weights.npy"] = files["Conv2d_0_weights.npy"][:5]
    files["Conv2d_7_depthwise_BatchNorm_gamma.npy"] = np.ones(3, np.float32)
    files["Conv2d_9_pointwise_BatchNorm_beta.npy"] = b"\x93NUMPY"
    files["Logits_Conv2d_1c_1x1_biases.npy"] = np.ones(1000, np.float32)
    status = refused(opwright.load_model, zipped(files))
    names = {name for name in weights if files.get(name) is not weights[name]}
    assert {violation.field.removesuffix(".npy") + ".npy" for violation in status.violations} == names
    assert_refused(status, "weight_shape", says="must have [24, 3, 3, 3]")


def test_options_are_checked():
    assert_refused(refused(opwright.load_model, ZIP, dtype="int8"), "dtype_supported", code="UNSUPPORTED")
    assert_refused(refused(opwright.load_model, ZIP, resolutoin=1), "unknown_field", says="did you mean 'resolution'")
    assert_refused(refused(opwright.load_model, ZIP, labels=["a"] * 1000), "label_count", says="background")
    assert_refused(refused(opwright.load_model, ZIP, mean=[1, 2]), "channel_numbers")
