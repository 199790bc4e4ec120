"""The recurrent kernels against the references, with every buffer between unreadable pages."""

import numpy as np
import pytest

from opwright.backends.cpu.kernels.recurrent.products import BLOCK_ROWS, PANEL, TILE_ROWS
from opwright.backends.cpu.target import LANES
from opwright.ops.recurrent.cells import GATES, bias_of
from tests.cpu.harness import run_guarded
from tests.support import random_array, reference

UNITS = (1, LANES - 1, LANES, LANES + 1, PANEL + 3)
BATCHES = (1, 2, TILE_ROWS, TILE_ROWS + 1, 2 * TILE_ROWS + 1)
FUNCTIONS = ("logistic", "tanh", "relu6", {"function": "hard_sigmoid", "a": 0.2, "b": 0.5})
TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def floats(rng, dtype, shapes):
    """Weights are small enough that errors do not grow from step to step."""
    arrays = {port: random_array(rng, shape, dtype) for port, shape in shapes.items()}
    return {
        port: (it / it.shape[-1] ** 0.5).astype(it.dtype) if port.endswith("weights") else it
        for port, it in arrays.items()
    }


def check(operator, call, kernel, inputs):
    ours, wanted = run_guarded(operator, call, kernel, **inputs), reference(operator, call, **inputs)
    for port, expected in wanted.items() if isinstance(wanted, dict) else [(None, wanted)]:
        actual, bound = ours[port] if port else ours, TOLERANCES.get(expected.dtype.name, 0)
        np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol=bound, atol=bound, strict=True)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(("kind", "gates"), [("rnn", "h"), ("gru", "zrn"), ("lstm", "iofc")])
def test_sequences(kind, gates, seed):
    rng, dtype = np.random.default_rng(seed), {13: "float16", 14: "bfloat16"}.get(seed, "float32")
    units, batch, steps, depth = UNITS[seed % 5], pick(rng, *BATCHES), pick(rng, 1, 3, BLOCK_ROWS // 4 + 1), 1 + seed
    params = {"direction": ("forward", "reverse", "bidirectional")[seed % 3], "batch_first": seed % 4 == 1}
    params |= {"clip": pick(rng, None, 0.7)}
    if seed % 2:
        params["activations"] = [pick(rng, *FUNCTIONS) for _ in range(max(len(gates) - 1, 1))]
    if kind != "rnn":
        params["gate_order"] = "".join(rng.permutation(list(gates)))
        params["linear_before_reset" if kind == "gru" else "input_forget"] = pick(rng, False, True)
    directions, rows, order = 1 + (seed % 3 == 2), len(gates) * units, -1 if params["batch_first"] else 1
    state = (*(directions, batch)[::order], units)
    shapes = {"input": (*(steps, batch)[::order], depth), "weights": (directions, rows, depth)}
    shapes |= {"recurrent_weights": (directions, rows, units)}
    optional = {"initial_hidden": state} | pick(
        rng, {"bias": (directions, 2 * rows)}, dict.fromkeys(("bias", "recurrent_bias"), (directions, rows))
    )
    optional |= {"initial_cell": state, "peepholes": (directions, 3 * units)} if kind == "lstm" else {}
    inputs = floats(rng, dtype, shapes | {port: shape for port, shape in optional.items() if rng.random() < 0.7})
    if rng.random() < 0.4:
        inputs["sequence_lengths"] = rng.integers(0, steps + 1, batch, np.int32)
    check(f"{kind}_sequence", {"params": params}, f"{kind}_steps", inputs)


def cell_shapes(rng, seed):
    units, batch, depth, gates = UNITS[seed % 5], pick(rng, *BATCHES), 1 + 3 * seed, GATES[seed % 3 == 0 :]
    width = pick(rng, *UNITS) if seed % 2 else units
    shapes = {"input": (*pick(rng, (), (1,), (6,)), batch, depth)}
    shapes |= {"output_state_in": (batch, width), "cell_state_in": (batch, units)}
    for gate in gates:
        shapes |= {f"input_to_{gate}_weights": (units, depth), f"recurrent_to_{gate}_weights": (units, width)}
        shapes[bias_of(gate)] = (units,)
    if seed % 4 > 1:
        shapes |= {f"cell_to_{gate}_weights": (units,) for gate in gates if gate != "cell"}
    if seed % 2:
        shapes |= {"projection_weights": (width, units)} | pick(rng, {}, {"projection_bias": (width,)})
    return shapes


@pytest.mark.parametrize("seed", range(12))
def test_lstm_with_a_port_for_each_gate(seed):
    rng = np.random.default_rng(seed)
    params = {"activation": pick(rng, "tanh", "relu6"), "cell_clip": pick(rng, 0, 1), "projection_clip": seed % 3 / 2}
    check("lstm", {"params": params}, "lstm_steps", floats(rng, "float32", cell_shapes(rng, seed)))


@pytest.mark.parametrize("seed", range(20))
def test_int8_lstm(seed):
    rng, inputs, infos = np.random.default_rng(seed), {}, {}
    for port, shape in cell_shapes(rng, seed).items():
        if port.endswith("bias"):
            inputs[port] = rng.integers(-9000, 9000, shape, np.int32)
            continue
        is_wide, is_weights = port.startswith("cell_"), port.endswith("weights")
        inputs[port] = random_array(rng, shape, "int16" if is_wide else "int8")
        scale = rng.uniform(0.001, 0.01) / (100 if is_wide else 1) * pick(rng, *[1] * 20, 1e-7, 3000)
        if port == "cell_state_in":
            scale = 2.0 ** -pick(rng, 9, 11, 12, 15)
        point = 0 if is_wide or is_weights else pick(rng, -128, -3, 127)
        infos[port] = {"quantization": {"scale": [scale], "zero_point": [point]}}
    params = {"cell_clip": pick(rng, 0, 2), "projection_clip": pick(rng, 0, 0.2), "hidden_state_scale": 0.007}
    check("qlstm", {"params": params | {"hidden_state_zero_point": seed}, "inputs": infos}, "lstm_steps_int8", inputs)


@pytest.mark.parametrize("convention", ["acl", "tflite"])
@pytest.mark.parametrize("steps", [(), (3,)])
def test_rnn_cell(convention, steps):
    shapes = {"input": (*steps, 5, 7), "weights": (19, 7), "recurrent_weights": (19, 19), "hidden_state": (5, 19)}
    inputs = floats(np.random.default_rng(0), "float32", shapes | {"bias": (19,)})
    check("rnn", {"convention": convention}, "rnn_steps", inputs)


def test_a_nan_stays_in_its_own_batch_item():
    shapes = {"input": (3, 4, 2), "weights": (1, 20, 2), "recurrent_weights": (1, 20, 5)}
    inputs = floats(np.random.default_rng(0), "float32", shapes)
    inputs["input"][1, 2, 0], inputs["input"][0, 1, 0] = np.nan, np.inf
    check("lstm_sequence", {}, "lstm_steps", inputs)
