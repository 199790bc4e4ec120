"""A residual addition and a folded batch normalisation in one step."""

from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.numerics.activations import NO_ACTIVATION, FusedActivation
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import real_values, stored_values
from opwright.numerics.quantized import check_real, requantized
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import OUTPUT, Arity, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.elementwise.base import check_alike
from opwright.ops.elementwise.fused import activated, with_resolved_activation
from opwright.ops.registry import register

_MATRIX, _ROW = {"shape": [2, 3], "dtype": "float32"}, {"shape": [3], "dtype": "float32"}


class AddMulAddParams(Params):
    activation: FusedActivation = NO_ACTIVATION
    """Applied to the output, not to the sum."""
    sum: bool = False
    """Whether `sum` is an output too."""


class AddMulAdd(Operator[AddMulAddParams]):
    """activation((x1 + x2) * mul + add). The sum is not rounded on the way."""

    name = "add_mul_add"
    params = AddMulAddParams
    inputs = (
        Port("x1", "The first term."),
        Port("x2", "The second term, of the same shape."),
        Port("mul", "A factor for each index of the last axis."),
        Port("add", "An offset for each index of the last axis."),
    )
    outputs = (OUTPUT, Port("sum", "x1 + x2, if params.sum is set.", Arity.OPTIONAL))
    example = Example({"activation": "relu"}, {"x1": _MATRIX, "x2": _MATRIX, "mul": _ROW, "add": _ROW})

    def infer(self, rules: Rules, params: AddMulAddParams) -> tuple[AddMulAddParams, Infos]:
        first = rules.inputs["x1"]
        row = first.shape[-1:] or (1,)
        check_real(rules, "x1")
        for port, wanted in (("x2", first.shape), ("mul", row), ("add", row)):
            check_real(rules, port)
            check_alike(rules, port, "x1")
            shape = rules.inputs[port].shape
            message = f"{port} must be {list(wanted)} beside x1 {list(first.shape)}, not {list(shape)}"
            rules.require(shape == wanted, "shape", f"inputs.{port}.shape", message, list(wanted), list(shape))
        params = with_resolved_activation(rules, params, first).replace(sum=params.sum or "sum" in rules.stated_outputs)
        return params, {port: requantized(rules, first, port) for port in ("output", "sum")[: 1 + params.sum]}

    def reference(self, node: Node[AddMulAddParams], inputs: Arrays) -> Arrays:
        real = {port: real_values(array, node.inputs[port]) for port, array in inputs.items()}
        total = real["x1"] + real["x2"]
        scaled = (total * real["mul"] + real["add"]).reshape(node.output.shape)
        results = {"output": activated(scaled, node.params.activation, node.output)}
        return results | ({"sum": stored_values(total, node.outputs["sum"])} if node.params.sum else {})

    def error_bound(self, node: Node[AddMulAddParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 8)


register("add_mul_add", AddMulAdd())
