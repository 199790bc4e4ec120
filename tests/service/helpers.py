"""A live service, and the files and answers that its tests deal in."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import time
import zipfile

import httpx
import numpy as np

from opwright import Status
from opwright_service.routes import PROTECTED_ROUTERS, health
from tests.support import assert_refused

POOL = {"convention": "acl", "params": {"kind": "max", "window": 2, "strides": 2}}
IMAGE = np.arange(2 * 4 * 6, dtype=np.float32).reshape(1, 2, 4, 6)
POOLED = IMAGE[:, :, 1::2, 1::2]
SCALES = np.array([1, 2, 3], np.float32)


@contextlib.contextmanager
def serving(folder, command=(sys.executable, "-m", "opwright_service"), **variables):
    """A service in a process of its own, on a free port, with `folder` as its working folder."""
    log = folder / "service.log"
    environment = {**os.environ, "OPWRIGHT_DATA_DIR": str(folder / "data"), **variables}
    with log.open("w") as file:
        arguments = [*command, "serve", "--host", "127.0.0.1", "--port", "0"]
        process = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 300
        while not (
            (found := re.search(r"http://127.0.0.1:\d+", log.read_text()))
            and httpx.get(f"{found[0]}/readyz", timeout=60, trust_env=False).is_success
        ):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield found[0]
    finally:
        process.terminate()
        process.wait(60)


def api_routes():
    """The endpoint of each route but the pages', by its method and path."""
    routes = [route for router in (*PROTECTED_ROUTERS, health.router) for route in router.routes]
    return {f"{min(it.methods)} {it.path.replace('{operator}', '{name}')}": it.endpoint for it in routes}


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), version)
    return file.getvalue()


def npz(*unnamed, save=np.savez, **arrays):
    save(file := io.BytesIO(), *unnamed, **arrays)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def header_only(shape, descr="'<f4'"):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text


def loaded(response):
    assert response.status_code == 200, response.text
    return np.load(io.BytesIO(response.content))


def post_form(http, operator, call, **files):
    return http.post(f"/v1/operators/{operator}/compute", data={"call": json.dumps(call)}, files=files)


def post_body(http, operator, call, content, **arguments):
    query = {"call": json.dumps(call)}
    return http.post(f"/v1/operators/{operator}/compute", params=query, content=content, **arguments)


def assert_error(response, http_status, rule, field=None, code="INVALID_ARGUMENT", says=""):
    assert response.status_code == http_status, response.text[:500]
    assert_refused(Status.model_validate_json(response.content), rule, field, code, says)


def graph():
    """Scales each channel of a picture, and scores each by its mean."""
    return {
        "inputs": {"picture": {"shape": ["batch", 4, 4, 3], "dtype": "float32", "layout": "NHWC"}},
        "constants": {"scales": {"shape": [3], "dtype": "float32"}},
        "nodes": [
            {"name": "scaled", "operator": "mul", "inputs": {"a": "picture", "b": "scales"}},
            {
                "name": "scores",
                "operator": "reduce",
                "params": {"kind": "mean", "axes": [1, 2], "keep_dims": False},
                "inputs": {"input": "scaled"},
            },
        ],
        "outputs": ["scores"],
    }


def model_zip(scales=SCALES):
    return zipped({"net/graph.json": json.dumps(graph()), "net/scales.npy": npy(scales), "__MACOSX/net/._x": b"?"})


def png(colour):
    from PIL import Image

    Image.new("RGB", (9, 7), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
