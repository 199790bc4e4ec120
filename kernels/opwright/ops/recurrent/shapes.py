"""What the shape rules of recurrent layers share."""

from opwright.core.dtypes import FLOATS
from opwright.core.rules import Rules
from opwright.numerics.activations import Activation, ActivationFunction
from opwright.ops.contract.operator import Arity, Infos, Port

# A step is a dozen NumPy calls, however small its tensors are.
WORK_PER_STEP = 100_000
TANH = Activation.model_construct(function=ActivationFunction.TANH, a=1.0, b=1.0)
LOGISTIC = Activation.model_construct(function=ActivationFunction.LOGISTIC, a=0.0, b=0.0)


def optional(name: str, description: str) -> Port:
    return Port(name, description, Arity.OPTIONAL)


def check_floats(rules: Rules, *but: str) -> None:
    rules.dtype("input", FLOATS)
    for port in rules.inputs:
        if port not in but:
            rules.same_dtype(port, "input")


def check_ranks(rules: Rules, rank: int, *ports: str) -> None:
    """Stops the rule unless these inputs, from which the sizes are read, have this rank."""
    if not all([rules.rank(port, rank) for port in ports if port in rules.inputs]):  # noqa: C419 (all are reported)
        rules.stop_if_broken()


def check_shapes(rules: Rules, sizes: dict[str, int], shapes: dict[str, str]) -> None:
    """`shapes` names each input's axes, such as "batch, units"."""
    for port, names in shapes.items():
        if info := rules.inputs.get(port):
            wanted, actual = [sizes[name] for name in names.split(", ")], list(info.shape)
            message = f"{port} must be [{names}] = {wanted}, not {actual}"
            rules.require(wanted == actual, "recurrent_shape", f"inputs.{port}.shape", message, wanted, actual)


def product_work(inputs: Infos, rows: int) -> int:
    return sum(info.size * (rows if name.endswith("weights") else 1) for name, info in inputs.items())
