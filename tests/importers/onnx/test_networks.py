import numpy as np
import pytest

import opwright
from support import onnx_models
from support.prerequisites import lacking
from tests.importers.onnx.building import session_of


def fetched(function, *arguments):
    try:
        return function(*arguments)
    except (ImportError, OSError) as error:
        lacking(f"a model from Hugging Face ({type(error).__name__})")


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3"])
def test_classifiers_agree_with_onnx_runtime(name):
    path = fetched(getattr(onnx_models, name))
    model, session = opwright.load_model(path), session_of(path)
    for batch in (1, 2):
        inputs = onnx_models.image_inputs(batch)
        np.testing.assert_allclose(model.run(inputs)["logits"], session.run(None, inputs)[0], rtol=0, atol=2e-4)


@pytest.mark.parametrize("quantized", [False, True])
def test_minilm_agrees_with_onnx_runtime(quantized):
    path = fetched(onnx_models.minilm, quantized)
    model, session = opwright.load_model(path), session_of(path)
    for batch, length in ((1, 7), (3, 33), (1, 128)):
        inputs = onnx_models.text_inputs(batch, length)
        ours, theirs = model.run(inputs)["last_hidden_state"], session.run(None, inputs)[0]
        if quantized:
            ours, theirs = (onnx_models.sentence_embeddings(it, inputs["attention_mask"]) for it in (ours, theirs))
            assert (ours * theirs).sum(axis=1).min() >= 0.995
        else:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-4)
