"""Plans TFLite's int8 LSTM."""

from functools import cache

import numpy as np

from opwright.backends.cpu.kernels.recurrent.quantized_cell import (
    Gate,
    Multiplier,
    QuantizedLstmArgs,
    quantized_lstm_steps,
)
from opwright.backends.cpu.plan import NOWHERE, Kernel, Plan
from opwright.backends.cpu.planners.recurrent.sequence import lstm_recurrence, start_lstm_cell, supports_lstm_cell
from opwright.core.dtypes import Array, DType
from opwright.numerics.conversion import every_stored_value
from opwright.numerics.fixed_point import split_multiplier
from opwright.numerics.fixed_point_functions import logistic16, tanh16
from opwright.ops.contract.operator import Node
from opwright.ops.recurrent.cells import GATES
from opwright.ops.recurrent.quantized_cells import (
    GATE_INTEGER_BITS,
    QlstmParams,
    cell_fraction_bits,
    clip_limits,
    real_multipliers,
)


@cache
def _table(tanh_integer_bits: int | None) -> Array:
    """tanh of every int16 or, with None, the logistic function."""
    values = every_stored_value(DType.INT16).astype(np.int64)
    return (logistic16(values) if tanh_integer_bits is None else tanh16(values, tanh_integer_bits)).astype(np.int16)


def _plan(node: Node[QlstmParams], plan: Plan) -> None:
    layer, params, reals, fraction_bits = (
        lstm_recurrence(node),
        node.params,
        real_multipliers(node),
        cell_fraction_bits(node),
    )
    buffers, logistic, tanh = (
        start_lstm_cell(layer, plan),
        plan.table(_table(None)),
        plan.table(_table(GATE_INTEGER_BITS)),
    )

    def multiplier(name: str) -> Multiplier:
        fraction, shift = map(int, split_multiplier(reals.get(name, 0.0)))
        return Multiplier(fraction, max(shift, 0), max(-shift, 0))

    def gate(name: str) -> Gate:
        sources = (multiplier(f"{source}_to_{name}_weights") for source in ("input", "recurrent", "cell"))
        return Gate._make([*sources, tanh if name == "cell" else logistic])

    cell_low, cell_high = clip_limits(params.cell_clip, node.outputs["cell_state"])
    projection_low, projection_high = clip_limits(params.projection_clip, node.output)
    arguments = QuantizedLstmArgs(
        **buffers._asdict(),
        **{f"{name}_gate": gate(name) for name in GATES},  # type: ignore[arg-type]
        has_input_gate="input_gate_bias" in node.inputs,
        has_peepholes=buffers.peepholes != NOWHERE,
        cell_fraction_bits=fraction_bits,
        cell_low=cell_low,
        cell_high=cell_high,
        cell_tanh=plan.table(_table(15 - fraction_bits)),
        to_hidden=multiplier("hidden"),
        hidden_zero_point=params.hidden_state_zero_point or 0,
        from_projection=multiplier("projection_weights"),
        projection_low=projection_low,
        projection_high=projection_high,
    )
    layer.finish(plan, quantized_lstm_steps(), arguments)


KERNELS = [Kernel("lstm_steps_int8", ("qlstm",), supports_lstm_cell, _plan)]
