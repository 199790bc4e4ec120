"""The engines that a user may have installed, behind one interface. Each is imported only when it runs."""

import importlib
import importlib.util
import os
import re
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.schema import quote, suggest
from opwright.core.status import Code, refusal
from opwright.ops.contract.operator import Arrays

_MOST_WORDS = 24
Session = Callable[[Arrays], Arrays]
"""Gives a model's outputs by name, in the file's order."""


class Engine(NamedTuple):
    name: str
    format: str
    """Of the models that it reads: onnx or tflite."""
    module: str
    package: str
    load: Callable[[bytes], Session]


def _onnx_runtime(model: bytes) -> Session:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = importlib.import_module("onnxruntime")

    def open_session(exact_products: bool) -> Any:
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.x64quantprecision", str(int(exact_products)))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    # Without that setting, uint8 products saturate by design on CPUs that lack VNNI. With it, int8 ones do not load.
    try:
        session = open_session(exact_products=True)
    except runtime.capi.onnxruntime_pybind11_state.NotImplemented:
        session = open_session(exact_products=False)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs)))


def _openvino(model: bytes) -> Session:
    import onnx

    openvino = importlib.import_module("openvino")
    core = openvino.Core()
    # Left to itself, it would round to bfloat16 on CPUs that have the type.
    compiled = core.compile_model(core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    names = [output.name for output in onnx.load_from_string(model).graph.output]
    bfloat16 = openvino.Type.bf16
    is_bfloat16 = [port.element_type == bfloat16 for port in compiled.outputs]

    def sent(array: Array) -> Any:
        """Its Python interface holds the bits of bfloat16 in arrays of float16."""
        if array.dtype != DType.BFLOAT16.numpy:
            return array
        return openvino.Tensor(np.array(array, order="C").view(np.float16), array.shape, bfloat16)

    def run(inputs: Arrays) -> Arrays:
        given = {name: sent(inputs[name]) for port in compiled.inputs for name in port.names & inputs.keys()}
        results = compiled(given)
        return {
            name: results[index].view(DType.BFLOAT16.numpy) if is_bfloat16[index] else results[index]
            for index, name in enumerate(names)
        }

    return run


def _litert(model: bytes, *, reference: bool = True) -> Session:
    litert = importlib.import_module("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_REF if reference else litert.OpResolverType.AUTO
    interpreter = litert.Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()

    def run(inputs: Arrays) -> Arrays:
        for details in interpreter.get_input_details():
            if (shape := np.shape(inputs[details["name"]])) != tuple(details["shape"]):
                interpreter.resize_tensor_input(details["index"], shape)
                interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], inputs[details["name"]])
        interpreter.invoke()
        return {it["name"]: interpreter.get_tensor(it["index"]) for it in interpreter.get_output_details()}

    return run


ENGINES = {
    engine.name: engine
    for engine in (
        Engine("onnxruntime", "onnx", "onnxruntime", "onnxruntime", _onnx_runtime),
        Engine("openvino", "onnx", "openvino", "openvino", _openvino),
        Engine("litert", "tflite", "ai_edge_litert", "ai-edge-litert", _litert),
        Engine("litert-xnnpack", "tflite", "ai_edge_litert", "ai-edge-litert", partial(_litert, reference=False)),
    )
}


def find_engine(name: str) -> Engine:
    if (engine := ENGINES.get(name.lower())) is None:
        message = f"there is no engine {quote(name)}{suggest(name, ENGINES)}"
        raise refusal("unknown_engine", "engine", message, code=Code.NOT_FOUND)
    try:
        installed = importlib.util.find_spec(engine.module) is not None
    except (ImportError, ValueError):
        installed = False
    if not installed:
        message = f"{engine.name} is not installed; install it with: pip install {engine.package}"
        raise refusal("engine_missing", "engine", message, code=Code.UNAVAILABLE)
    return engine


def gist(error: Exception) -> str:
    """An engine's message without its numbers and source paths, so that like failures share it."""
    words = re.sub(r"\b\d+\b", "N", re.sub(r"\S*/\S+", "", str(error))).split()
    return textwrap.shorten(" ".join(words[-_MOST_WORDS:]) or type(error).__name__, 200)
