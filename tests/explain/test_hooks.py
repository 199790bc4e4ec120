"""What operators declare for explain must agree with their references."""

import numpy as np
import pytest

from opwright.backends.reference import run_reference
from opwright.explain import tiles
from opwright.numerics.formula import EXACT
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.operator import Operator
from opwright.ops.registry import operators
from opwright.runtime.api import parse_call
from opwright.runtime.checked_call import CheckedCall
from opwright.testing.drawing import draw_cases


def declaring(hook):
    """One operator for each definition of the hook."""
    owners = {getattr(type(operator), hook): name for name, operator in operators().items()}
    return [name for method, name in owners.items() if method is not getattr(Operator, hook)]


def nodes(name, count=12):
    for case in draw_cases(name, None, count, 0, {"holes": False}):
        node = CheckedCall(operators()[name], parse_call(case.call), case.inputs).resolution.node
        if list(node.outputs) == ["output"] and all(info.size for info in (*node.inputs.values(), node.output)):
            yield node, {port: case.inputs[port].reshape(info.shape) for port, info in node.inputs.items()}


def assert_close(ours, wanted):
    rounding = 2.0 ** {1: -2, 2: -7}.get(wanted.itemsize, -22) if "float" in wanted.dtype.name else 0
    ours, wanted = ours.astype(float), wanted.astype(float)
    np.testing.assert_allclose(ours, wanted, rounding, 1e-12 * np.abs(wanted[np.isfinite(wanted)]).max(initial=0))


@pytest.mark.parametrize("name", declaring("part"))
def test_tiles_make_up_the_whole(name, monkeypatch):
    cut = 0
    for node, inputs in nodes(name):
        monkeypatch.setattr(tiles, "TILE_VALUES", tiles.values_in(node) // 4)
        whole, covered = run_reference(node, inputs)["output"], np.zeros(node.output.shape, bool)
        for part in (parts := tiles.tiles(node)):
            assert_close(run_reference(part.node, tiles.part_inputs(part, inputs))["output"], whole[part.output])
            covered[part.output] = True
        assert covered.all() or not parts
        cut += bool(parts)
    assert cut


@pytest.mark.parametrize("name", [*declaring("formula"), "group_norm", "instance_norm", "layer_norm", "log_softmax"])
def test_a_formula_gives_what_the_reference_does(name):
    checked = 0
    for node, inputs in nodes(name, 24):
        with np.errstate(all="ignore"):
            if not (formula := node.operator.formula(node, inputs)):
                continue
            rows = np.arange(node.output.size // formula.width)[:200]
            ours = formula.gather(formula.index(rows)).evaluate(EXACT)
        ours = round_to_float(ours, node.output.dtype) if node.output.dtype.is_float else ours
        assert_close(ours, formula.take(run_reference(node, inputs)["output"], rows))
        checked += 1
    assert checked
