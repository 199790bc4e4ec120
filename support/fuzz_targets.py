"""What is fuzzed. Each target takes bytes, and raises only if Opwright fails otherwise than with a Status."""

import asyncio
import atexit
import contextlib
import gzip
import io
import json
import logging
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx.parser
from fastapi import FastAPI

from opwright import OpwrightError, Status
from opwright.files.npy import npy_bytes
from opwright.graph.options import ModelOptions
from opwright.importers.loading import open_model
from opwright_service.app import create_app
from opwright_service.settings import ServiceSettings
from support.oracles.tflite_node import Tensor, tflite_model
from support.servers import adding_model

# Importers and planning are the same for every back end, and this one compiles nothing.
_OPTIONS = ModelOptions(backend="reference")
_LARGEST_RUN = 1 << 20


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    words: str = ""
    """Parted by spaces. Random bytes would seldom spell them."""


def load_model(data: bytes) -> None:
    """What PUT does."""
    with contextlib.suppress(OpwrightError):
        model = open_model(data, _OPTIONS)
        if sum(info.nbytes for info in model.inputs.values()) < _LARGEST_RUN:
            model.warm()
        model.describe().model_dump_json()


def tflite_seeds() -> list[bytes]:
    def floats(*shape: int, constant: bool = False) -> Tensor:
        return Tensor(np.ones(shape, np.float32), constant=constant)

    def quantized(dtype: str, *shape: int, constant: bool = False) -> Tensor:
        return Tensor(np.ones(shape, dtype), {"scale": [0.25 if dtype == "int32" else 0.5]}, constant)

    def indices(*values: Any) -> Tensor:
        return Tensor(np.array(values, np.int32), constant=True)

    x, steps = floats(1, 4, 4, 2), {"strideW": 1, "strideH": 1}
    weights = [quantized("int8", 2, 1, 1, 2, constant=True), quantized("int32", 2, constant=True)]
    return [
        tflite_model("CONV_2D", [image := quantized("int8", 1, 4, 4, 2), *weights], [image], "Conv2DOptions", **steps),
        tflite_model("MAX_POOL_2D", [x], [x], "Pool2DOptions", filterWidth=2, filterHeight=2, **steps),
        tflite_model("ADD", [x, floats(2, constant=True)], [x], "AddOptions", fusedActivationFunction=1),
        tflite_model("RESHAPE", [x, indices(1, 32)], [floats(1, 32)]),
        tflite_model("PAD", [floats(2, 2), indices([1, 1], [0, 0])], [floats(4, 2)]),
        tflite_model("MEAN", [x, indices(1, 2)], [floats(1, 2)], "ReducerOptions"),
        tflite_model("RESIZE_BILINEAR", [x, indices(4, 4)], [x], "ResizeBilinearOptions"),
        tflite_model("STRIDED_SLICE", [floats(4), *map(indices, (0, 4, 2))], [floats(2)], "StridedSliceOptions"),
    ]


def onnx_seeds() -> list[bytes]:
    bodies = [
        "<float[1,2,1,1] w = {1,2}> { c = Conv<strides=[1,1], pads=[0,0,0,0], group=1>(x, w) y = Relu(c) }",
        '{ p = MaxPool<kernel_shape=[2,2], auto_pad="SAME_UPPER", ceil_mode=0>(x) y = Softmax<axis=1>(p) }',
        "<int64[2] s = {-1,4}, float[4,1] w = {1,2,3,4}> { r = Reshape(x, s) y = Gemm<alpha=2.0, transB=0>(r, w) }",
        "<int64[1] i = {0}> { s = Shape(x) g = Gather<axis=0>(s, i) y = Cast<to=1>(g) }",
        '<float[4] s = {1,1,2,2}> { t = Transpose<perm=[0,1,3,2]>(x) y = Resize<mode="linear">(t, , s) }',
        "<float s = {0.5}, uint8 z = {3}> { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
        "<int64[1] a = {1}, int64[1] b = {3}> { c = Concat<axis=1>(x, x) s = Slice(c, a, b, a) y = ReduceSum(s, a) }",
    ]
    head = '<ir_version: 9, opset_import: ["": 17]> main (float[N,2,4,4] x) => (float[] y) '
    return [onnx.parser.parse_model(head + body).SerializeToString() for body in bodies]


class _Raising(logging.Handler):
    """Keeps the cause of a 500, which the answer leaves out."""

    cause: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.cause = record.exc_info[1] if record.exc_info else None


@cache
def _service() -> tuple[FastAPI, _Raising, asyncio.Runner, Any]:
    folder = tempfile.TemporaryDirectory()
    app, handler = create_app(ServiceSettings(data_dir=Path(folder.name), models=None)), _Raising()
    app.state.service.models.put("adding", memoryview(adding_model(1)), _OPTIONS, app.state.service.working_memory)
    logging.getLogger("opwright").addHandler(handler)
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
    atexit.register((runner := asyncio.Runner(loop_factory=asyncio.new_event_loop)).close)
    return app, handler, runner, folder


def _post(path: str, headers: dict[bytes, bytes], body: bytes, piece: int) -> None:
    (app, handler, runner, _), sent = _service(), []
    pieces = [body[start : start + piece] for start in range(0, len(body), piece)][::-1] or [b""]

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": pieces.pop(), "more_body": bool(pieces)}

    async def send(message: Any) -> None:
        sent.append(message)

    headers = {b"content-length": b"%d" % len(body), **headers}
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": list(headers.items())}
    runner.get_loop().run_until_complete(app(scope, receive, send))
    if (status := sent[0]["status"]) >= 500:
        raise handler.cause or AssertionError(status)
    if status != 200:
        assert not Status.model_validate_json(b"".join(message["body"] for message in sent[1:])).ok


def infer(data: bytes) -> None:
    """The first byte chooses the headers, and a line end parts the JSON from the tensors."""
    choice, (text, _, tensors) = data[0] if data else 0, data[1:].partition(b"\n")
    body, length = text + tensors, {b"inference-header-content-length": b"%d" % len(text)}
    headers = [length, {}, length | {b"content-encoding": b"gzip"}, {b"content-encoding": b"gzip"}][choice % 4]
    _post("/v2/models/adding/infer", headers, gzip.compress(body) if choice % 4 == 2 else body, 4096)


def infer_seeds() -> list[bytes]:
    x = {"name": "x", "datatype": "FP32", "shape": [2, 1]}
    outputs = [{"name": "y", "parameters": {"binary_data": True, "classification": 2}}]
    binary = json.dumps({"id": "a", "inputs": [x | {"parameters": {"binary_data_size": 8}}], "outputs": outputs})
    plain = json.dumps({"inputs": [x | {"data": [[1], [2.5]]}], "parameters": {"binary_data_output": False}}).encode()
    framed = binary.encode() + b"\n" + bytes(8)
    return [b"\0" + framed, b"\1" + plain, b"\2" + framed, b"\3" + gzip.compress(plain, mtime=0), b"\0\n" + bytes(8)]


def multipart(data: bytes) -> None:
    """The first byte chooses the size of the pieces in which the body arrives, and whether its length is known."""
    choice = data[0] if data else 0
    headers = {b"content-type": b"multipart/form-data; boundary=edge"}
    headers |= {b"transfer-encoding": b"chunked"} if choice % 2 else {}
    _post("/v1/models/adding/compute", headers, data[1:], 1 + 4 * choice)


def multipart_seeds() -> list[bytes]:
    def form(**parts: bytes) -> bytes:
        head = b'--edge\r\nContent-Disposition: form-data; name="%s"; filename="a"\r\n\r\n%s\r\n'
        return b"".join(head % (name.encode(), content) for name, content in parts.items()) + b"--edge--\r\n"

    raw = json.dumps({"inputs": {"x": {"encoding": "raw", "shape": [2, 1], "byte_order": "big"}}}).encode()
    strided = {"shape": [2, 1], "strides_in_bytes": [8, 4], "offset_in_bytes": 4, "encoding": "raw"}
    laid_out = json.dumps({"inputs": {"x": strided}, "outputs": {"y": {"encoding": "hex", "word_bytes": 4}}}).encode()
    np.savez(npz := io.BytesIO(), x=(x := np.ones((2, 1), np.float32)))
    bodies = [
        form(x=npy_bytes(x)),
        form(call=raw, x=bytes(8)),
        form(call=laid_out, x=bytes(16)),
        form(x=npz.getvalue()),
    ]
    return [choice + body for choice in (b"\x03", b"\xfe") for body in bodies]


_JSON_WORDS = "null true false [] {} [[ ]] -1 0, 1e999 NaN 0.5 9223372036854775807 4294967296 \\ud800 "
_INFER_WORDS = (
    'BOOL INT8 UINT64 INT64 FP16 BF16 FP64 BYTES "id": "data": "shape": "outputs": "parameters": "classification": '
    '"binary_data": "binary_data_output": "binary_data_size": "shared_memory_region": "*" "#0" "weights"'
)
_FORM_WORDS = (
    '--edge --edge-- name="call" name="x" filename*= Content-Type: %22 <f2 >f4 |b1 <i8 |V2 True "outputs": "y": '
    '"dtype": "layout": "NHWC" "file_layout": "hex" "word_bytes": "strides_in_bytes": "offset_in_bytes": "data": "npy":'
)
TARGETS = {
    "tflite": Target(load_model, tflite_seeds),
    "onnx": Target(load_model, onnx_seeds),
    "infer": Target(infer, infer_seeds, _JSON_WORDS + _INFER_WORDS),
    "multipart": Target(multipart, multipart_seeds, _JSON_WORDS + _FORM_WORDS),
}
