"""The recurrent builtins against LiteRT's reference kernels."""

import numpy as np
import pytest

import opwright
from support.oracles.tflite_node import Tensor, run_tflite, tflite_model
from tests.graph.support import refused
from tests.support import assert_refused, random_array

RNG = np.random.default_rng(0)
LSTM, OPTIONS = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions"


def floats(*shape, constant=True):
    return Tensor(random_array(RNG, shape, "float32"), constant=constant)


def state(*shape):
    return Tensor(np.zeros(shape, np.float32), variable=True)


def both(builtin, inputs, output, options, **fields):
    model = opwright.load_model(tflite_model(builtin, inputs, [output], options, **fields), backend="reference")
    return model.run(inputs[0].array)["output_0"], run_tflite(builtin, inputs, [output], options, **fields)


@pytest.mark.parametrize("time_major", [False, True])
def test_rnn(time_major):
    inputs = [floats(2, 5, 3, constant=False), floats(4, 3), floats(4, 4), floats(4), state(5 if time_major else 2, 4)]
    fields = {"timeMajor": time_major, "fusedActivationFunction": 4}
    ours, theirs = both(
        "UNIDIRECTIONAL_SEQUENCE_RNN", inputs, floats(1, constant=False), "SequenceRNNOptions", **fields
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("extras", [False, True])
def test_float_lstm(extras):
    width = 2 if extras else 4
    inputs = [floats(2, 5, 3, constant=False), *(floats(4, 3) for _ in range(4)), *(floats(4, width) for _ in range(4))]
    inputs += [floats(4) if extras else None for _ in range(3)] + [floats(4) for _ in range(4)]
    inputs += [floats(2, 4), floats(2)] if extras else [None, None]
    inputs += [state(2, width), state(2, 4), *(floats(4) if extras else None for _ in range(4))]
    fields = {"fusedActivationFunction": 4, "cellClip": 0.8, "projClip": 1.0 * extras}
    ours, theirs = both(LSTM, inputs, floats(1, constant=False), OPTIONS, **fields)
    np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


def test_int8_lstm():
    def quantized(shape, scale, zero_point=0, dtype="int8", **kind):
        return Tensor(
            random_array(RNG, shape, "int8").astype(dtype), {"scale": [scale], "zero_point": [zero_point]}, **kind
        )

    inputs = [quantized((2, 6, 3), 0.02, 5)]
    inputs += [quantized((4, depth), 0.006, constant=True) for depth in (3, 4) for _ in range(4)] + [None] * 3
    inputs += [quantized((4,), 0.00012, 0, "int32", constant=True) for _ in range(4)] + [None] * 2
    inputs += [quantized((2, 4), 0.007, -3, variable=True), quantized((2, 4), 2**-11, 0, "int16", variable=True)]
    inputs[18].array[...], inputs[19].array[...] = -3, 0
    inner = [quantized((0,), 2**-12, 0, "int16") for _ in range(4)] + [quantized((0,), 0.007, -3)]
    fields = {"fusedActivationFunction": 4, "cellClip": 10.0, "intermediates": inner}
    ours, theirs = both(LSTM, inputs + [None] * 4, quantized((2, 6, 4), 0.007, -3), OPTIONS, **fields)
    assert len(np.unique(theirs)) > 10
    np.testing.assert_array_equal(ours, theirs, strict=True)


def lstm_weights():
    return [
        *(floats(4, depth) for depth in (3, 4) for _ in range(4)),
        *[None] * 3,
        *(floats(4) for _ in range(4)),
        None,
        None,
    ]


def test_one_step():
    x, output, tanh = floats(2, 3, constant=False), floats(1, constant=False), {"fusedActivationFunction": 4}
    rnn = both("RNN", [x, floats(4, 3), floats(4, 4), floats(4), state(2, 4)], output, "RNNOptions", **tanh)
    lstm = both("LSTM", [x, *lstm_weights(), state(2, 4), state(2, 4)], output, "LSTMOptions", **tanh)
    for ours, theirs in (rnn, lstm):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("merges", [False, True])
@pytest.mark.parametrize("builtin", ["BIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_LSTM"])
def test_both_directions(builtin, merges, time_major):
    # With merged outputs and the batch first, LiteRT's LSTM looks for a second item's state in the wrong place.
    batch = 1 if merges and not time_major else 2
    x = floats(*(5, batch)[:: 1 if time_major else -1], 3, constant=False)
    if builtin.endswith("RNN"):
        inputs = [
            x,
            *(it for _ in "fb" for it in (floats(4, 3), floats(4, 4), floats(4), state(batch, 4))),
            *[None] * 3,
        ]
    else:
        inputs = [x, *lstm_weights(), *lstm_weights(), *(state(batch, 4) for _ in range(4)), *[None] * 9]
    fields = {"fusedActivationFunction": 4, "timeMajor": time_major, "mergeOutputs": merges}
    arguments = (
        builtin,
        inputs,
        [floats(1, constant=False)] * (2 - merges),
        f"BidirectionalSequence{builtin[23:]}Options",
    )
    ours = opwright.load_model(tflite_model(*arguments, **fields), backend="reference").run(x.array)
    theirs = run_tflite(*arguments, **fields)
    np.testing.assert_allclose([*ours.values()], [theirs] if merges else theirs, atol=1e-5, strict=True)


def test_other_variables_are_refused():
    data = tflite_model("ADD", [floats(2, constant=False), state(2)], [floats(2, constant=False)])
    assert_refused(refused(opwright.load_model, data), "tflite_supported", code="UNSUPPORTED", says="variable")
