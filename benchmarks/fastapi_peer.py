"""ONNX Runtime behind FastAPI, written well: `python -m benchmarks.fastapi_peer MODEL THREADS PORT`."""

import io
import sys

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool


def main() -> None:
    model, threads, port = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    app = FastAPI()

    def run(body: bytes) -> bytes:
        np.save(file := io.BytesIO(), session.run(None, {"input": np.load(io.BytesIO(body))})[0])
        return file.getvalue()

    @app.get("/readyz")
    def ready() -> None: ...

    @app.post("/v1/models/net/compute")
    async def compute(request: Request) -> Response:
        return Response(await run_in_threadpool(run, await request.body()))

    uvicorn.run(app, host="127.0.0.1", port=int(port), access_log=False)


if __name__ == "__main__":
    main()
