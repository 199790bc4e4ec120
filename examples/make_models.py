"""Writes float.onnx, its int8 form int8.onnx, and three inputs. One layer was calibrated on too narrow a range."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net (float[N, 16] x) => (float[N, 16] y)'
RANGES = {"hidden": 4.0, "middle": 0.6, "y": 3.0}

random = np.random.default_rng(0)
constants = {f"{name}_weights": random.normal(0, 0.25, (16, 16)).astype(np.float32) for name in RANGES}
constants |= {f"{name}_scale": np.float32(largest / 127) for name, largest in RANGES.items()} | {"zero": np.int8(0)}

floats, integers = "", ""
for source, name in zip(["x", *RANGES], RANGES):
    floats += f"{name} = MatMul({source}, {name}_weights) "
    integers += f"{name}_real = MatMul({source}, {name}_weights) "
    integers += f"{name}_quantized = QuantizeLinear({name}_real, {name}_scale, zero) "
    integers += f"{name} = DequantizeLinear({name}_quantized, {name}_scale, zero) "

for file, nodes in (("float.onnx", floats), ("int8.onnx", integers)):
    model = parser.parse_model(f"{HEADER} {{ {nodes} }}")
    model.graph.initializer.extend(numpy_helper.from_array(it, name) for name, it in constants.items() if name in nodes)
    onnx.save(model, file)
for index in range(3):
    np.save(f"sample{index}.npy", random.standard_normal((32, 16)).astype(np.float32))
