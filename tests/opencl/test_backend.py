"""Models on the device, the choice of a device, refusals, batching and the service."""

import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import opwright
from opwright.backends.opencl import device as devices
from opwright.core.settings import settings
from opwright.runtime import placement
from opwright.runtime.api import plan_call
from support.prerequisites import outside_data
from tests.graph.support import Net, refused
from tests.opencl.harness import check, draw
from tests.service.helpers import serving
from tests.support import assert_refused, reference

POOL = {"backend": "opencl", "params": {"kind": "max", "window": 2}}


def test_a_model_falls_back_node_by_node_and_says_so():
    net = Net(x=[2, 20])
    first = net.node("matmul", a="x", b=net.random(20, 6))
    net.node("matmul", a=net.unary("cumsum", first, axis=1), b=net.random(6, 3))
    model, x = net.load(backend="opencl"), draw("float32", 2, 20)
    assert [node.kernel.startswith("opencl") for node in model.describe().nodes] == [True, False, True]
    wanted = net.load(backend="reference").run(x, "*")
    for _ in range(2):
        with ThreadPoolExecutor(4) as threads:
            for found in threads.map(lambda _: model.run(x, "*"), range(4)):
                for name, array in wanted.items():
                    np.testing.assert_allclose(found[name], array, atol=2e-5)
        # A larger call moves the arena under the model.
        check("pool2d", POOL["params"], input=draw("float32", 1, 1, 300, 300))


def test_prepared_calls_keep_their_own_weights():
    x, matrices = draw("float32", 2, 20), draw("float32", 2, 20, 6)
    for run, b in [(opwright.prepare("matmul", {"backend": "opencl"}, {"b": b}), b) for b in matrices] * 2:
        np.testing.assert_allclose(run(a=x), x @ b, atol=1e-5)


def test_a_quantised_mobilenet_is_bit_identical(device):
    if not device.traits.is_gpu:
        pytest.skip("PoCL takes too long to compile a whole model")
    path, x = outside_data("models", "mobilenet_v1_0.25_128_quant.tflite"), draw("uint8", 1, 128, 128, 3)
    found, wanted = (opwright.load_model(path, backend=it).compute(x, "*") for it in ("opencl", "reference"))
    assert all(kernel.startswith("opencl") for kernel in found.kernels)
    np.testing.assert_equal(found.arrays, wanted.arrays)


def test_auto_takes_only_a_gpu_and_only_where_it_wins(device, traits, monkeypatch):
    monkeypatch.setattr(placement, "chosen_device", lambda: device)
    monkeypatch.setattr(settings(), "threads", 1)
    large, image = np.empty((2048, 2048), np.float32), np.empty((8, 64, 112, 112), np.float32)
    for is_gpu in (False, True):
        traits(is_gpu=is_gpu, units=100)
        assert plan_call("matmul", {}, {"a": large, "b": large})[0].kernel.startswith("opencl") == is_gpu
        assert not plan_call("matmul", {}, {"a": large[:8, :128], "b": large[:128, :128]})[0].kernel.startswith(
            "opencl"
        )
        assert not plan_call("pool2d", {"params": POOL["params"]}, {"input": image})[0].kernel.startswith("opencl")


def test_a_call_without_a_kernel_is_refused():
    call = {**POOL, "inputs": {"input": {"shape": [1, 1, 4, 4], "dtype": "float64"}}}
    assert_refused(opwright.validate("pool2d", call), "backend_supports", "backend", "UNSUPPORTED")


def test_failures_give_a_status_and_the_device_goes_on(device, monkeypatch):
    x = draw("float32", 1, 1, 5, 6)
    with monkeypatch.context() as patch:
        patch.setattr(devices, "source_of", lambda launch, traits: "this is not OpenCL")
        assert_refused(refused(opwright.compute, "pool2d", POOL, input=x), "device_build", code="RUNTIME_ERROR")
        patch.setattr(device, "most_buffer_bytes", 16)
        assert_refused(refused(opwright.compute, "pool2d", POOL, input=x), "device_memory", code="LIMIT_EXCEEDED")
    np.testing.assert_array_equal(opwright.compute("pool2d", POOL, input=x), reference("pool2d", POOL, input=x))


def test_no_driver_gives_a_status_and_small_calls_load_none(tmp_path):
    call = {**POOL, "inputs": {"input": {"shape": [1, 1, 4, 4], "dtype": "float32"}}}
    script = f"""
import sys, opwright
opwright.compute("reshape", {{"params": {{"shape": [1]}}}}, input=[[1.0]])
assert "pyopencl" not in sys.modules
print(opwright.validate("pool2d", {call}).model_dump_json())"""
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    environment.pop("OCL_ICD_FILENAMES", None)
    status = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert status["code"] == "UNAVAILABLE"
    assert "driver" in status["description"]


@pytest.mark.parametrize("axis", [1, 0])
def test_only_independent_items_are_batched(axis, monkeypatch):
    from onnx import TensorProto, helper

    def rows(name):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 5])]

    graph = helper.make_graph([helper.make_node("Softmax", ["x"], ["y"], axis=axis)], "g", rows("x"), rows("y"))
    monkeypatch.setattr(settings(), "batch_window_ms", 200)
    model = opwright.load_model(helper.make_model(graph).SerializeToString(), backend="opencl")
    batches, compute_batch, items = [], model._compute_batch, draw("float32", 3, 1, 5)
    monkeypatch.setattr(model, "_compute_batch", lambda x: batches.append(len(x["x"])) or compute_batch(x))
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda x: model.compute({"x": x}), items))
    assert bool(batches) == bool(axis)
    for x, result in zip(items, results):
        assert result.infos["y"].shape == (1, 5)
        np.testing.assert_allclose(result.arrays["y"], np.exp(x) / np.exp(x).sum(axis, keepdims=True), atol=1e-6)


def test_the_service_lists_devices_and_times_transfers(device, tmp_path):
    np.save(body := io.BytesIO(), x := draw("float32", 1, 1, 5, 6))
    with serving(tmp_path) as url, httpx.Client(base_url=url, timeout=300, trust_env=False) as http:
        listed = {entry["name"]: entry for entry in http.get("/v1/backends").json()["backends"]}
        assert [it["name"] for it in listed["opencl"]["devices"] if it["chosen"]] == [device.name]
        answer = http.post("/v1/operators/pool2d/compute", params={"call": json.dumps(POOL)}, content=body.getvalue())
    assert answer.headers["opwright-kernel"] == "opencl_pool"
    assert all(f"{part};dur=" in answer.headers["server-timing"] for part in ("upload", "kernel", "download"))
    np.testing.assert_array_equal(np.load(io.BytesIO(answer.content)), reference("pool2d", POOL, input=x))
