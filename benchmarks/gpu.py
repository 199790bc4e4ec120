"""The opencl back end beside PyTorch with cuDNN, on an NVIDIA card. Data is resident, and results are checked first.

python -m benchmarks.gpu [streaming] [gemm] [attention] [transfers] [mobilenet] [layers] [auto] [batching] [http]
"""

import io
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import torch
from torch.nn import functional

import opwright
from benchmarks.measuring import median_seconds
from opwright.backends.opencl.device import chosen_device
from opwright.core.settings import settings
from opwright.importers.mobilenet import _STRIDES, _shapes
from opwright.runtime import selection
from opwright.runtime.api import plan_call

rng = np.random.default_rng(0)
WIDTHS = (32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024)


def milliseconds(start, finish=lambda: None, repeats=20):
    """The median of seven rounds, by the host's clock. A round starts the work `repeats` times and waits once."""
    rounds = []
    for _ in range(8):
        began = time.perf_counter()
        for _ in range(repeats):
            start()
        finish()
        rounds.append((time.perf_counter() - began) / repeats * 1e3)
    return statistics.median(rounds[1:])


def unsplit():
    """A program that is planned inside this runs its batch as one, so that its kernels can be timed alone."""
    return mock.patch.object(selection, "pipelined_program", return_value=None)


def ours(program, repeats=20):
    with program.device.held():
        return milliseconds(program.launch, program.device.finish, repeats)


def theirs(function, repeats=20):
    return milliseconds(function, torch.cuda.synchronize, repeats)


def require_close(actual, expected, tolerance):
    error = (torch.from_numpy(actual).cuda().float() - expected.float()).abs().max() / expected.float().abs().max()
    assert error <= tolerance, f"off by {error} of the largest value"


def compare(operator, call, peer, tolerance, **inputs):
    """Our milliseconds, PyTorch's, and the bytes read and written."""
    planned, _ = plan_call(operator, {**call, "backend": "opencl"}, inputs)
    with unsplit():
        output = planned.run(inputs)["output"]
    tensors = [torch.from_numpy(it).cuda() for it in inputs.values()]
    require_close(output, peer(*tensors), tolerance)
    nbytes = output.nbytes + sum(it.nbytes for it in inputs.values())
    return ours(planned._program), theirs(partial(peer, *tensors)), nbytes


def streaming():
    block = torch.randn(100 << 20, device="cuda")
    copy = 2 * block.nbytes / theirs(partial(torch.empty_like(block).copy_, block))
    print(f"copy: {copy / 1e6:.0f} GB/s")

    def pool(function, layout):
        if layout == "NCHW":
            return lambda x: function(x, 3, 2, 1)
        return lambda x: function(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)

    def to_space(x):
        return x.view(2, 2, -1, 112, 112, 64).permute(2, 3, 0, 4, 1, 5).reshape(-1, 224, 224, 64)

    window = {"window": 3, "strides": 2, "padding": [[1, 1], [1, 1]]}
    cases = [
        ("pool2d", "NHWC", {"kind": "max", **window}, pool(functional.max_pool2d, "NHWC"), 0),
        ("pool2d", "NHWC", {"kind": "avg", **window}, pool(functional.avg_pool2d, "NHWC"), 1e-3),
        ("pool2d", "NCHW", {"kind": "max", **window}, pool(functional.max_pool2d, "NCHW"), 0),
        ("pool2d", "NCHW", {"kind": "avg", **window}, pool(functional.avg_pool2d, "NCHW"), 1e-3),
        ("batch_to_space", "NHWC", {"block_shape": {"height": 2, "width": 2}}, to_space, 0),
        ("convert_layout", "NHWC", {"layout": "NCHW"}, lambda x: x.permute(0, 3, 1, 2).contiguous(), 0),
        ("convert_layout", "NCHW", {"layout": "NHWC"}, lambda x: x.permute(0, 2, 3, 1).contiguous(), 0),
    ]
    for dtype, batch in ((torch.float16, 256), (torch.float32, 128)):
        values = torch.randn(batch, 112, 112, 64, device="cuda", dtype=dtype).cpu().numpy()
        for operator, layout, params, peer, tolerance in cases:
            x = values if layout == "NHWC" else values.reshape(batch, 64, 112, 112)
            call = {"params": params, "inputs": {"input": {"layout": layout}}}
            own, other, nbytes = compare(operator, call, peer, tolerance, input=x)
            print(
                f"{operator} {params.get('kind', '')} {layout} {x.dtype}: {own:.3f} ms, "
                f"{nbytes / own / copy:.0%} of a copy; PyTorch {other:.3f} ms, {other / own:.2f} x"
            )


def gemm():
    a, b = rng.standard_normal((2, 4096, 4096), np.float32).astype(np.float16)
    for flipped, peer in ((False, torch.matmul), (True, functional.linear)):
        own, other, _ = compare("matmul", {"params": {"transpose_b": flipped}}, peer, 2e-3, a=a, b=b)
        rate = 2 * 4096**3 / 1e9
        print(f"gemm, transpose_b {flipped}: {rate / own:.0f} TFLOP/s; cuBLAS {rate / other:.0f}; {other / own:.0%}")


def attention():
    for depth, causal in ((128, False), (128, True), (64, False), (64, True)):
        arrays = torch.randn(3, 2, 2048 // depth, 4096, depth, device="cuda", dtype=torch.float16).cpu().numpy()
        inputs = dict(zip(("query", "key", "value"), arrays))
        peer = partial(functional.scaled_dot_product_attention, is_causal=causal)
        own, other, _ = compare("attention", {"params": {"causal": causal}}, peer, 2e-3, **inputs)
        rate = 4 * 4096 * arrays[0].size / (1 + causal) / 1e9
        print(f"attention, depth {depth}, causal {causal}: {rate / own:.0f} TFLOP/s; PyTorch {rate / other:.0f}")


def pinned_copies(up, down):
    """The milliseconds that CUDA takes to move so many bytes each way, from and to pinned memory."""
    host = torch.ones(max(up, down), dtype=torch.uint8).pin_memory()
    card = host.cuda()
    return theirs(partial(card[:up].copy_, host[:up], True)) + theirs(partial(host[:down].copy_, card[:down], True))


def transfers():
    inputs = dict(zip("ab", rng.standard_normal((2, 4096, 4096), np.float32)))
    run, wanted = opwright.prepare("matmul", {"backend": "opencl"}), inputs["a"][-8:] @ inputs["b"]
    np.testing.assert_allclose((result := run(**inputs))[-8:], wanted, atol=2e-3)
    kernel, pinned = compare("matmul", {}, torch.matmul, 1e-5, **inputs)[0], pinned_copies(2 << 26, 1 << 26)
    for label, out in (("a new output", None), ("out=", result)):
        whole = milliseconds(partial(run, out=out, **inputs), repeats=3)
        print(
            f"matmul float32 4096 with {label}: {whole:.2f} ms, of which the kernel {kernel:.2f}; "
            f"pinned copies {pinned:.2f}, and the transfers add {whole - kernel:.2f}"
        )


def write_mobilenet(folder):
    """MobileNet v1 1.0 with random weights, as ACL's npy files."""
    counts, arrays = {"classes": 1001} | {f"C{index}": width for index, width in enumerate(WIDTHS)}, {}
    for name, labels in _shapes().items():
        shape = [counts.get(label, label) for label in labels]
        if name.endswith("weights"):
            values = rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
        else:
            values = rng.uniform(0.8, 1.2, shape) - name.endswith(("mean", "beta", "biases"))
        arrays[name] = values.astype(np.float32)
        np.save(Path(folder, f"{name}.npy"), arrays[name])
    return arrays


def torch_mobilenet(arrays, dtype):
    """Channels last, with batch norm folded."""
    on_card = {name: torch.from_numpy(array).cuda() for name, array in arrays.items()}

    def folded(name, weights, stride):
        mean, variance, gamma, beta = (
            on_card[f"{name}_BatchNorm_{part}"] for part in ("moving_mean", "moving_variance", "gamma", "beta")
        )
        factor = gamma / torch.sqrt(variance + 0.001)
        weights = (weights * factor[:, None, None, None]).to(dtype, memory_format=torch.channels_last)
        return weights, (beta - mean * factor).to(dtype), stride

    layers = [folded("Conv2d_0", on_card["Conv2d_0_weights"], 2)]
    for block, stride in enumerate(_STRIDES, 1):
        name = f"Conv2d_{block}"
        layers.append(folded(f"{name}_depthwise", on_card[f"{name}_depthwise_depthwise_weights"][:, None], stride))
        layers.append(folded(f"{name}_pointwise", on_card[f"{name}_pointwise_weights"], 1))
    logits = [on_card[f"Logits_Conv2d_1c_1x1_{part}"].to(dtype).squeeze() for part in ("weights", "biases")]

    def run(x, same_upper=False):
        """Timed, it pads both sides, which costs PyTorch no extra pass. The check needs the model's own padding."""
        x = x.permute(0, 3, 1, 2)
        for weights, bias, stride in layers:
            padding = weights.shape[-1] // 2
            if same_upper and stride == 2:
                x, padding = functional.pad(x, (0, 1, 0, 1)), 0
            x = functional.conv2d(x, weights, bias, stride, padding, groups=x.shape[1] // weights.shape[1]).clamp_(0, 6)
        return functional.linear(x.mean((2, 3)), *logits).softmax(-1)

    return run


def load(folder, backend="opencl", dtype="float16"):
    return opwright.load_model(folder, backend=backend, dtype=dtype, layout="NHWC")


def pictures(batch, dtype=np.float16):
    return rng.standard_normal((batch, 224, 224, 3), np.float32).astype(dtype)


def mobilenet(folder, arrays):
    model, whole_batch, peer = load(folder), load(folder), torch_mobilenet(arrays, torch.float16)
    for batch in (256, 1):
        x = pictures(batch)
        resident = torch.from_numpy(x).cuda()
        require_close(model.run(x)["output"], torch_mobilenet(arrays, torch.float32)(resident.float(), True), 2e-2)
        with unsplit():
            whole_batch.run(x)
        own = ours(whole_batch._prepare(x, None)[0].first.program)
        peer(resident)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            peer(resident)
        whole, pinned = milliseconds(partial(model.run, x)), pinned_copies(x.nbytes, batch * 2002)
        print(
            f"mobilenet, batch {batch}: {own:.3f} ms; PyTorch {theirs(graph.replay):.3f}; "
            f"host to host {whole:.3f}; pinned copies {pinned:.3f}"
        )


def layers(folder, arrays):
    model, x = load(folder), pictures(256)
    with unsplit():
        profile = [model.compute(x, profile=True).profile for _ in range(3)][-1]
    print("microseconds at batch 256:", ", ".join(f"{it.name} {it.seconds * 1e6:.0f}" for it in profile if it.seconds))


def _auto_cases(folder):
    """A name, a function from a back end to a call, and that call's kernel."""
    backends = ("auto", "cpu", "opencl")
    for dtype, batches in (("float32", (1, 2, 8, 64)), ("float16", (1, 8))):
        models = {backend: load(folder, backend, dtype) for backend in backends}
        for x in (pictures(batch, dtype) for batch in batches):
            runs = {backend: partial(models[backend].run, x) for backend in backends}
            yield f"mobilenet {dtype}, batch {len(x)}", runs, models["auto"].compute(x).kernels[-1]
    pool, same = {"kind": "max", "window": 3, "strides": 2}, {"padding": "same_upper"}
    calls = [
        *[("matmul", {}, "float32", {"a": (n, n), "b": (n, n)}) for n in (256, 512, 768, 1024, 2048, 4096)],
        *[("matmul", {}, "float16", {"a": (n, n), "b": (n, n)}) for n in (512, 1024, 2048)],
        ("matmul", {}, "float32", {"a": (8, 4096), "b": (4096, 4096)}),
        *[("conv2d", same, "float32", {"input": (n, 64, 56, 56), "weights": (64, 64, 3, 3)}) for n in (1, 4, 32)],
        *[("pool2d", pool, "float32", {"input": (n, 64, 112, 112)}) for n in (1, 32)],
        ("conv2d", {}, "float32", {"input": (8, 256, 28, 28), "weights": (512, 256, 1, 1)}),
        ("fully_connected", {}, "float16", {"input": (64, 2048), "weights": (2048, 2048)}),
        ("add", {}, "float32", {"a": (2048, 2048), "b": (2048, 2048)}),
        ("layer_norm", {}, "float16", {"input": (4096, 1024)}),
        ("attention", {}, "float32", dict.fromkeys(("query", "key", "value"), (1, 12, 512, 64))),
        ("softmax", {}, "float32", {"input": (4096, 4096)}),
        *[("attention", {}, "float16", dict.fromkeys(("query", "key", "value"), (1, 8, n, 64))) for n in (128, 1024)],
    ]
    for operator, params, dtype, shapes in calls:
        inputs = {port: rng.standard_normal(shape, np.float32).astype(dtype) for port, shape in shapes.items()}
        runs = {it: partial(opwright.compute, operator, {"params": params, "backend": it}, **inputs) for it in backends}
        name = f"{operator} {dtype} {list(next(iter(shapes.values())))}"
        yield name, runs, plan_call(operator, {"params": params}, inputs)[0].kernel


def auto(folder, arrays):
    """Whole calls, transfers counted, and the time of auto's choice over that of the better one."""
    for name, runs, kernel in _auto_cases(folder):
        times = median_seconds({backend: runs[backend] for backend in ("cpu", "opencl")})
        picked = "opencl" if kernel.startswith("opencl") else "cpu"
        print(
            f"{name}: cpu {times['cpu'] * 1e3:.3f} ms, opencl {times['opencl'] * 1e3:.3f}; "
            f"auto takes {picked}, {times[picked] / min(times.values()):.2f} x"
        )


def batching(folder, arrays):
    x = {"input": pictures(1)}
    for window in (None, 0, 0.5):
        settings().batch_window_ms = window
        model, rates = load(folder), []
        for size in (1, 2, 4, 8, 16):
            model.run(pictures(size))
        for callers in (1, 4, 16):
            with ThreadPoolExecutor(callers) as threads:
                took = milliseconds(lambda: [*threads.map(model.compute, [x] * 128)], repeats=1)  # noqa: B023
            rates.append(f"{128e3 / took:.0f}/s from {callers}")
        print(f"batch window {window}:", ", ".join(rates))
    settings().batch_window_ms = None


def http(folder, arrays):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "opwright_service", "serve", "--port", str(port)]
    with tempfile.TemporaryDirectory() as data:
        environment = os.environ | {"OPWRIGHT_DATA_DIR": data}
        server = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            transport = httpx.HTTPTransport(retries=7)
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=120)
            x, body, weights = pictures(1), io.BytesIO(), io.BytesIO()
            np.save(body, x)
            np.savez(weights, **arrays)
            query = {"backend": "opencl", "dtype": "float16", "layout": "NHWC"}
            client.put("/v1/models/m", content=weights.getvalue(), params=query).raise_for_status()
            answer = [client.post("/v1/models/m/compute", content=body.getvalue()) for _ in range(20)][-1]
            expected = torch_mobilenet(arrays, torch.float32)(torch.from_numpy(x).cuda().float(), True)
            require_close(np.load(io.BytesIO(answer.raise_for_status().content)), expected, 2e-2)
            print("one request:", answer.headers["server-timing"], answer.headers["opwright-kernel"])
        finally:
            server.terminate()
            server.wait()


def main():
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    device = chosen_device()
    print(f"{device.name}, driver {device.driver}; PyTorch {torch.__version__}; {settings().threads} threads")
    with tempfile.TemporaryDirectory() as folder:
        arrays = write_mobilenet(folder)
        parts = {it.__name__: it for it in (streaming, gemm, attention, transfers)}
        parts |= {it.__name__: partial(it, folder, arrays) for it in (mobilenet, layers, auto, batching, http)}
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
