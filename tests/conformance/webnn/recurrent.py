"""GRU and LSTM. A cell is a sequence of one step."""

from tests.conformance.webnn.base import op, reshape

_DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}
_PORTS = {
    "weight": "weights",
    "recurrentWeight": "recurrent_weights",
    "recurrentBias": "recurrent_bias",
    "peepholeWeight": "peepholes",
    "initialHiddenState": "initial_hidden",
    "hiddenState": "initial_hidden",
    "initialCellState": "initial_cell",
    "cellState": "initial_cell",
}


def _sequence(name, params, steps, hiddenSize, direction="forward", returnSequence=False, activations=None, **tensors):
    params = {**params, "direction": _DIRECTIONS[direction], "activations": activations}
    results = op(name, params, **{_PORTS.get(port, port): tensor for port, tensor in tensors.items()})
    sequence = results.pop("output")
    assert (len(sequence), sequence.shape[-1]) == (steps, hiddenSize)
    return [*results.values(), *[sequence] * returnSequence]


def _gru(layout="zrn", resetAfter=True, **rest):
    return _sequence("gru_sequence", {"gate_order": layout, "linear_before_reset": resetAfter}, **rest)


def _lstm(layout="iofg", **rest):
    return _sequence("lstm_sequence", {"gate_order": layout.replace("g", "c")}, **rest)


def _cell(sequence):
    def run(**arguments):
        lifted = {name: reshape(x, 1, *x.shape) if hasattr(x, "shape") else x for name, x in arguments.items()}
        return [reshape(state, *state.shape[1:]) for state in sequence(steps=1, **lifted)]

    return run


MAPPINGS = {"gru": _gru, "gruCell": _cell(_gru), "lstm": _lstm, "lstmCell": _cell(_lstm)}
