"""What the plans of all recurrent layers share: packed weights, the products of the inputs, and the loop over time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.kernels.recurrent.products import (
    BLOCK_ROWS,
    PANEL,
    TILE_ROWS,
    CentreArgs,
    InputArgs,
    Matrix,
    centre_rows,
    recurrent_inputs,
    sum_type,
)
from opwright.backends.cpu.kernels.recurrent.sequence import SCRATCH_ROWS, SequenceArgs, Strides
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, SCRATCH, Buffer, Code, HostStep, Packing, Plan, Step
from opwright.backends.cpu.planners.gemm.problem import ceil_div
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import Array, DType
from opwright.core.tensor import TensorInfo
from opwright.ops.contract.operator import Arrays, Node
from opwright.ops.recurrent.cells import GATES, bias_of

NO_MATRIX = Matrix(NOWHERE, 0, 0, 0)
_NEGLIGIBLE_BYTES = 16 << 20
# Roughly the vector operations that a gate's activation takes.
_GATE_COST = 40


class Weights(NamedTuple):
    """How some of a node's inputs make one matrix."""

    ports: Iterable[str]
    """Those that the node lacks are passed over."""
    gates: Callable[[Arrays], Iterable[tuple[Array | int, Array | int]]]
    """Each gate's weights, [directions, units, depth], and biases, [directions, units], or what broadcasts to them."""


@dataclass(frozen=True)
class Recurrence:
    """A recurrent node's sizes."""

    node: Node[Any]
    gate_count: int
    steps: int
    batch: int
    units: int
    width: int
    directions: int = 1
    first_reversed: int = 1
    batch_first: bool = False

    @classmethod
    def of_cell(cls, node: Node[Any], gate_count: int, units: int) -> "Recurrence":
        """For the operators whose input is [batch, inputs] or [steps, batch, inputs]."""
        steps, batch = (1, *node.input.shape)[-3:-1]
        return cls(node, gate_count, steps, batch, units, node.output.shape[-1])

    @property
    def gate_stride(self) -> int:
        """A GRU multiplies its third gate apart from the others, so its gates are whole panels."""
        multiple = PANEL if self.gate_count == 3 else LANES
        return ceil_div(self.units, multiple) * multiple

    @property
    def columns(self) -> int:
        return ceil_div(self.gate_count * self.gate_stride, PANEL) * PANEL

    @property
    def is_worth_padding(self) -> bool:
        """The inputs' sums and the weights are padded to whole panels, which must not dwarf a large job."""
        rows = self.steps * self.batch + self.node.input.shape[-1]
        padding = 4 * rows * self.directions * (self.columns - self.gate_count * self.units)
        job = sum(info.nbytes for info in (*self.node.inputs.values(), self.node.output))
        return padding <= max(16 * job, _NEGLIGIBLE_BYTES)

    def packing(
        self, plan: Plan, name: str, info: TensorInfo, ports: Iterable[str], pack: Callable[..., Array]
    ) -> Buffer:
        sources = tuple(port for port in ports if port in self.node.inputs)
        step = HostStep(lambda arrays: {name: pack(arrays)}, sources)
        form = (self.node.operator.name, name, sources, self.node.params.model_dump_json())
        return plan.packing(name, Packing(info, sources, [step], form))

    def matrix(self, plan: Plan, name: str, weights: Weights, depth: int, *, is_projection: bool = False) -> Matrix:
        is_float = self.node.input.dtype.is_float
        units, stride = (self.width, self.width) if is_projection else (self.units, self.gate_stride)
        count = ceil_div(self.width if is_projection else self.columns, PANEL)
        words, panels = depth if is_float else ceil_div(depth, 2), self.directions * count
        panel_bytes = PANEL * (4 + words * (4 if is_float else 2))

        def pack(arrays: Arrays) -> Array:
            shape = (self.directions, count * PANEL)
            values = np.zeros((*shape, words if is_float else 2 * words), np.float32 if is_float else np.int8)
            biases = np.zeros(shape, np.float32 if is_float else np.int32)
            for number, (matrix, bias) in enumerate(weights.gates(arrays)):
                columns = slice(number * stride, number * stride + units)
                values[:, columns, :depth], biases[:, columns] = matrix, bias
            by_word = np.ascontiguousarray(values.reshape(panels, PANEL, words, -1).swapaxes(1, 2))
            return np.hstack([part.reshape(panels, -1).view(np.uint8) for part in (biases, by_word)])

        info = TensorInfo(shape=(panels, panel_bytes), dtype=DType.UINT8)
        return Matrix(self.packing(plan, name, info, weights.ports, pack), count, panel_bytes, words)

    def peepholes(self, plan: Plan, ports: Iterable[str], gates: Callable[[Arrays], Iterable[Array | int]]) -> Buffer:
        """`gates` gives [directions, units] for each of the four."""
        dtype = DType.FLOAT32 if self.node.input.dtype.is_float else DType.INT16
        info = TensorInfo(shape=(self.directions, 4, self.gate_stride), dtype=dtype)

        def pack(arrays: Arrays) -> Array:
            packed = np.zeros(info.shape, dtype.numpy)
            for number, values in enumerate(gates(arrays)):
                packed[:, number, : self.units] = values
            return packed

        return self.packing(plan, "<peepholes>", info, ports, pack) if self.has_any(ports) else NOWHERE

    def has_any(self, ports: Iterable[str]) -> bool:
        return any(port in self.node.inputs for port in ports)

    def _add_input_sums(self, plan: Plan, weights: Weights) -> Buffer:
        source, dtype, depth = INPUT, self.node.input.dtype, self.node.input.shape[-1]
        rows, row, matrix = self.steps * self.batch, depth, self.matrix(plan, "<input weights>", weights, depth)
        if dtype.is_integer:
            dtype, row = DType.INT16, 2 * matrix.depth
            source = plan.temporary("<centred>", TensorInfo(shape=(rows, row), dtype=dtype))
            centring = CentreArgs(INPUT, source, depth, row, self.node.input.zero_point)
            plan.steps.append(Step(centre_rows(), centring, rows, 3 * rows * depth // LANES))
        info = TensorInfo(shape=(rows, self.directions * self.columns), dtype=sum_type(dtype))
        sums, panels = plan.temporary("<input sums>", info), self.directions * matrix.panel_count
        arguments, items = InputArgs(source, sums, matrix, rows, row, panels), ceil_div(rows, BLOCK_ROWS) * panels
        plan.steps.append(Step(recurrent_inputs(dtype), arguments, items, info.size * matrix.depth // LANES))
        return sums

    def _strides(self, width: int, *, directions_inner: bool = False) -> Strides:
        """Of [steps, directions, batch, width]; of [batch, steps, directions, width] with `batch_first`."""
        row = self.directions * width
        if self.batch_first:
            return Strides(row, width, self.steps * row)
        if directions_inner:
            return Strides(self.batch * row, width, row)
        return Strides(self.batch * row, self.batch * width, width)

    def start(self, plan: Plan, from_input: Weights, from_state: Weights, hidden: str, cell: str = "") -> SequenceArgs:
        """Adds the inputs' products, and gives the arguments of the loop. `hidden` and `cell` are the first states."""
        node, lengths, final_hidden = self.node, NOWHERE, Buffer("hidden")
        if has_lengths := "sequence_lengths" in node.inputs:
            info = TensorInfo(shape=(self.batch,), dtype=DType.INT64)
            lengths = self.packing(plan, "<lengths>", info, ["sequence_lengths"], _lengths)
        if "hidden" not in node.outputs:
            final_hidden = plan.temporary("<hidden>", node.inputs[hidden])
        return SequenceArgs(
            input_sums=self._add_input_sums(plan, from_input),
            input_strides=self._strides(self.columns, directions_inner=True),
            output=OUTPUT,
            output_strides=self._strides(self.width),
            initial_hidden=Buffer(hidden) if hidden in node.inputs else NOWHERE,
            has_initial_hidden=hidden in node.inputs,
            final_hidden=final_hidden,
            initial_cell=Buffer(cell) if cell in node.inputs else NOWHERE,
            has_initial_cell=cell in node.inputs,
            final_cell=Buffer(list(node.outputs)[-1]) if cell else NOWHERE,
            state_strides=Strides(0, 1, self.directions) if self.batch_first else Strides(0, self.batch, 1),
            lengths=lengths,
            has_lengths=has_lengths,
            scratch=SCRATCH,
            scratch_row=max(self.columns, ceil_div(self.width, PANEL) * PANEL),
            recurrent=self.matrix(plan, "<recurrent weights>", from_state, self.width),
            steps=self.steps,
            batch=self.batch,
            units=self.units,
            width=self.width,
            gate_stride=self.gate_stride,
            first_reversed=self.first_reversed,
            zero_point=node.output.zero_point,
        )

    def finish(self, plan: Plan, code: Code, arguments: Any) -> None:
        """Adds the loop over time."""
        items = self.directions * ceil_div(self.batch, TILE_ROWS)
        cost = self.directions * self.steps * self.batch * self.columns // LANES * (self.width + _GATE_COST)
        plan.steps.append(Step(code, arguments, items, cost, 4 * SCRATCH_ROWS * arguments.sequence.scratch_row))


def _lengths(arrays: Arrays) -> Array:
    return np.minimum(arrays["sequence_lengths"].astype(np.float64), 2**62).astype(np.int64)


class LstmCell(NamedTuple):
    """The buffers of an LSTM that has a port for each gate's tensors, as `lstm` and `qlstm` do."""

    sequence: SequenceArgs
    peepholes: Buffer
    projection: Matrix


def lstm_recurrence(node: Node[Any]) -> Recurrence:
    return Recurrence.of_cell(node, len(GATES), node.inputs["cell_state_in"].shape[1])


def start_lstm_cell(layer: Recurrence, plan: Plan) -> LstmCell:
    def weights(matrices: list[str], biases: list[str]) -> Weights:
        pairs = list(zip(matrices, biases))
        return Weights([*matrices, *biases], lambda given: [(given.get(w, 0), given.get(b, 0)) for w, b in pairs])

    from_input = weights([f"input_to_{gate}_weights" for gate in GATES], [*map(bias_of, GATES)])
    from_state = weights([f"recurrent_to_{gate}_weights" for gate in GATES], [""] * len(GATES))
    ports, projection = [f"cell_to_{gate}_weights" for gate in GATES], NO_MATRIX
    if "projection_weights" in layer.node.inputs:
        given = weights(["projection_weights"], ["projection_bias"])
        projection = layer.matrix(plan, "<projection>", given, layer.units, is_projection=True)
    sequence = layer.start(plan, from_input, from_state, "output_state_in", "cell_state_in")
    return LstmCell(sequence, layer.peepholes(plan, ports, lambda it: [it.get(port, 0) for port in ports]), projection)


def supports_lstm_cell(node: Node[Any]) -> bool:
    return "forget_layer_norm_weights" not in node.inputs and lstm_recurrence(node).is_worth_padding
