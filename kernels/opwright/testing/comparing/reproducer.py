"""The script that goes into a bug report. It needs only NumPy and the engine."""

import numpy as np

from opwright.ops.contract.operator import Arrays
from opwright.testing.comparing.statistics import difference
from opwright.testing.engines.sessions import Engine

_OPENING = '''"""Runs the model beside this file, and exits with 1 if its outputs are wrong."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
MODEL = str(HERE / {model!r})
INPUTS, OUTPUTS = {inputs!r}, {outputs!r}
inputs = {{name: np.load(HERE / f"input_{{index}}.npy") for index, name in enumerate(INPUTS)}}

'''
_ONNX_RUNTIME = """import onnxruntime

results = onnxruntime.InferenceSession(MODEL, providers=["CPUExecutionProvider"]).run(OUTPUTS, inputs)
"""
_OPENVINO = """import openvino

results = openvino.Core().compile_model(MODEL, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs).to_tuple()
"""
_LITERT = """from ai_edge_litert.interpreter import Interpreter, OpResolverType

interpreter = Interpreter(MODEL, experimental_op_resolver_type=OpResolverType.KERNELS)
interpreter.allocate_tensors()
for details in interpreter.get_input_details():
    interpreter.set_tensor(details["index"], inputs[details["name"]])
interpreter.invoke()
results = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
"""
_RUNS = {
    "onnxruntime": _ONNX_RUNTIME,
    "openvino": _OPENVINO,
    "litert": _LITERT.replace("KERNELS", "BUILTIN_REF"),
    "litert-xnnpack": _LITERT.replace("KERNELS", "AUTO"),
}
_YOUR_OWN = """from your_engine import run  # Takes the model's bytes and its inputs, and gives its outputs by name.

results = list(run(Path(MODEL).read_bytes(), inputs).values())
"""
_CLOSING = """
for index, (name, result) in enumerate(zip(OUTPUTS, results)):
    expected = np.load(HERE / f"expected_{{index}}.npy")
    # The tolerance is a tenth of the error that was seen.
    np.testing.assert_allclose(result, expected, rtol=0, atol={tolerance:.3g}, err_msg=name, strict=True)
"""


def reproducing_script(engine: Engine, model: str, inputs: Arrays, actual: Arrays, expected: Arrays) -> str:
    alike = [name for name, array in actual.items() if array.shape == expected[name].shape]
    errors = [np.abs(difference(expected[name].astype(np.float64), actual[name])) for name in alike]
    largest = max((float(error[np.isfinite(error)].max(initial=0)) for error in errors), default=0)
    opening = _OPENING.format(model=model, inputs=list(inputs), outputs=list(actual))
    return opening + _RUNS.get(engine.name, _YOUR_OWN) + _CLOSING.format(tolerance=largest / 10)
