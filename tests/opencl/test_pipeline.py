"""Large batches run in parts, and transfers go round a ring of pinned blocks."""

import numpy as np
import pytest

import opwright
from opwright.backends.opencl import transfers
from opwright.core.settings import settings
from opwright.runtime import device_pipeline
from opwright.runtime.api import shared_plans
from opwright.runtime.staging import copy_from_pinned, copy_to_pinned
from tests.graph.support import Net
from tests.opencl.harness import check, draw, scaled


@pytest.fixture
def splits(monkeypatch):
    """Splits small batches too, and lists the programs that ran so."""
    ran, run = [], device_pipeline.PipelinedProgram.run
    monkeypatch.setattr(device_pipeline, "_LEAST_PART_BYTES", 1)
    monkeypatch.setattr(device_pipeline.PipelinedProgram, "run", lambda *given: ran.append(given[0]) or run(*given))
    shared_plans().clear()
    yield ran
    shared_plans().clear()


@pytest.mark.parametrize("batch", [2, 9, 37])
def test_a_model_gives_the_same_in_parts(splits, batch):
    net = Net(x=[batch, 20])
    net.unary("softmax", net.node("matmul", a="x", b=net.random(20, 6)))
    model, x = net.load(backend="opencl"), draw("float32", batch, 20)
    [(name, wanted)] = net.load(backend="reference").run(x).items()
    out, timed = {name: np.empty_like(wanted)}, model.compute(x, profile=True)
    assert model.run(x, out=out)[name] is out[name]
    for found in (model.run(x), out, timed.arrays):
        np.testing.assert_allclose(found[name], wanted, atol=1e-6)
    assert len(splits) == 3
    assert all(node.seconds > 0 for node in timed.profile)


def test_items_that_depend_on_each_other_or_on_their_place_stay_together(splits):
    x, per_item = draw("float32", 6, 8), draw("float32", 6, 8)
    check("softmax", {"axis": 0}, input=x)
    check("dequantize", {}, {"inputs": {"input": scaled(np.arange(1, 7), [0] * 6, axis=0)}}, input=draw("int8", 6, 8))
    np.testing.assert_array_equal(opwright.prepare("add", {"backend": "opencl"}, {"b": per_item})(a=x), x + per_item)
    assert not splits
    check("add", {}, exact=True, a=x, b=per_item)
    assert splits


def test_weights_that_come_with_the_call_serve_every_part(splits):
    check("matmul", {}, a=draw("float32", 9, 9), b=draw("float32", 9, 9), bias=draw("float32", 9))
    check("conv2d", {}, input=draw("float32", 5, 3, 6, 6), weights=draw("float32", 5, 3, 2, 2))
    assert len(splits) == 2
    check("matmul", {}, a=draw("float32", 4, 3, 9), b=draw("float32", 4, 9, 2))
    assert len(splits) == 2


def test_transfers_larger_than_the_ring(device, monkeypatch):
    monkeypatch.setattr(transfers, "_MOST_BLOCKS", 2)
    monkeypatch.setattr(device, "_transfers", transfers.Transfers(device._cl, device._context))
    monkeypatch.setattr(settings(), "threads", 2)
    sent, back = draw("uint8", 27_000_004)[3:], np.empty(27_000_001, np.uint8)
    with device.held():
        memory = device.allocate(sent.size + 64).after(64)
        device.upload(memory, sent, 1, copy_to_pinned)
        device.download(back, memory, 1, copy_from_pinned)
    assert np.array_equal(back, sent)


def test_a_failed_call_leaves_its_arrays_alone(device):
    back = np.zeros(99, np.uint8)
    with pytest.raises(KeyboardInterrupt), device.held():
        device.download(back, memory := device.holding(back + 1))
        raise KeyboardInterrupt(memory)
    check("softmax", {}, input=draw("float32", 3, 5))
    assert not back.any()
