"""Attention and products with 4-bit weights, beside PyTorch and ONNX Runtime: `python -m benchmarks.attention`.

ONNX Runtime's 4-bit product runs in float32, as ours does, and also with its activations quantised to 8 bits.
"""

import re
import tracemalloc
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import opwright
from benchmarks import measuring
from benchmarks.measuring import Arrays, Call, print_row

# Heads, key heads, queries, keys, depth. All are causal, with the last query at the last key.
ATTENTIONS = [(8, 8, 2048, 2048, 64), (12, 12, 128, 128, 32), (32, 8, 512, 512, 128)]
ATTENTIONS += [(9, 3, 1, 512, 64), (32, 8, 1, 4096, 128)]
# Rows, K, columns.
PRODUCTS = [(1, 576, 1536), (1, 576, 49152), (1, 4096, 4096), (10, 576, 1536), (256, 576, 1536)]
LONG_TOKENS = 16384


def onnx_runtime(operator: str, threads: int, inputs: Arrays, constants: Arrays, **attributes: Any) -> Call:
    node = helper.make_node(operator, [*inputs, *constants], ["output"], **attributes)
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in inputs.items()]
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], operator, ports, [helper.make_empty_tensor_value_info("output")], weights)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return measuring.onnx_runtime(model.SerializeToString(), threads, inputs)


def operands(heads: int, key_heads: int, queries: int, keys: int, depth: int) -> Arrays:
    rng = np.random.default_rng(0)
    shapes = {"query": (heads, queries), "key": (key_heads, keys), "value": (key_heads, keys)}
    return {port: rng.standard_normal((1, *shape, depth), np.float32) for port, shape in shapes.items()}


def report(name: str, calls: dict[str, Call], tolerances: list[float]) -> None:
    ours, *theirs = (np.asarray(call()) for call in calls.values())
    for result, tolerance in zip(theirs, tolerances):
        np.testing.assert_allclose(ours, result, atol=tolerance * np.abs(ours).max())
    print_row([name, *(seconds * 1e3 for seconds in measuring.median_seconds(calls).values())])


def measure_attention(threads: int, only: str) -> None:
    import torch

    torch.set_num_threads(threads)
    print_row(["heads, key heads, queries, keys, depth; ms", "Opwright", "PyTorch", "ONNX Runtime"], header=True)
    for sizes in ATTENTIONS:
        if re.search(only, name := "attention " + ", ".join(map(str, sizes))):
            arrays, causal = operands(*sizes), sizes[2] > 1
            tensors, attend = map(torch.from_numpy, arrays.values()), torch.nn.functional.scaled_dot_product_attention
            calls = {
                "ours": partial(opwright.prepare("attention", {"params": {"causal": causal}}), **arrays),
                "torch": partial(attend, *tensors, is_causal=causal, enable_gqa=True),
                "onnx": onnx_runtime("Attention", threads, arrays, {}, is_causal=int(causal)),
            }
            report(name, calls, [1e-5, 1e-5])


def measure_products(threads: int, only: str) -> None:
    rng = np.random.default_rng(0)
    print_row(["rows x K x columns; ms", "Opwright", "ONNX Runtime", "ONNX Runtime, 8-bit activations"], header=True)
    for rows, depth, columns in PRODUCTS:
        if re.search(only, name := f"4-bit {rows} x {depth} x {columns}"):
            inputs = {"input": rng.standard_normal((rows, depth), np.float32)}
            constants = {
                "weights": rng.integers(0, 256, (columns, depth // 32, 16), np.uint8),
                "scale": rng.random((columns, depth // 32), np.float32),
            }
            attributes = {"domain": "com.microsoft", "K": depth, "N": columns, "bits": 4, "block_size": 32}
            peer = partial(onnx_runtime, "MatMulNBits", threads, inputs, constants, **attributes)
            ours = partial(opwright.prepare("matmul_nbits", constants=constants), **inputs)
            report(name, {"ours": ours, "float": peer(), "bytes": peer(accuracy_level=4)}, [1e-5, 2e-2])


def measure_memory() -> None:
    attend = partial(opwright.compute, "attention", {"params": {"causal": True}})
    attend(**operands(1, 1, 128, 128, 64))
    arrays = operands(8, 8, LONG_TOKENS, LONG_TOKENS, 64)
    tracemalloc.start()
    output = attend(**arrays)
    extra = tracemalloc.get_traced_memory()[1] - output.nbytes
    print(f"Attention over {LONG_TOKENS:,} tokens took {extra / 1e6:.2f} MB beyond its tensors.")


def measure(threads: int, only: str) -> None:
    measure_attention(threads, only)
    print()
    measure_products(threads, only)
    print()
    if re.search(only, "memory"):
        measure_memory()


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.attention", measure)
