"""Real processes: signals, workers, metrics and the log."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from opwright_service.monitoring.metrics import MULTIPROCESS_FOLDER
from support.servers import adding_model, service, wait_until
from tests.service.helpers import npy

BODY, COMPUTE = npy(np.ones((1, 1), np.float32)), "/v1/models/{name}/compute"


def total(text, name, /, **labels):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert all(sample.name.startswith("opwright_") for sample in samples)
    return sum(it.value for it in samples if it.name == f"opwright_{name}" and labels.items() <= it.labels.items())


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_workers_share_models_and_metrics_and_drain_on_sigterm(tmp_path):
    with service(tmp_path, "--workers", "2", api_keys="the-secret") as server, server.http("the-secret") as http:
        http.headers["connection"] = "close"
        wait_until(lambda: total(http.get("/metrics").text, "workers") == 2, pause=0.2)
        http.put("/v1/models/adding?backend=reference", content=adding_model(1)).raise_for_status()
        answers = []
        while len(answers) < 20 or len({answer.headers["x-request-id"].split("-")[0] for answer in answers}) < 2:
            answers.append(http.post(COMPUTE.format(name="adding"), content=BODY).raise_for_status())
            assert len(answers) < 2000, "one worker took every request"
        odd = http.get('/v1/models/a"b%0A{', headers={"x-request-id": "from-the-proxy"})
        assert odd.headers["x-request-id"] == "from-the-proxy"
        http.get("/v1/made-up", headers={"x-api-key": "wrong-secret"})
        wait_until(lambda: total(http.get("/metrics").text, "computations_total", name="adding") == len(answers), 30)
        text = http.get("/metrics").text
        assert "made-up" not in text and total(text, "kernel_seconds_total") > 0
        assert total(text, "requests_total", route=COMPUTE, status="200") == len(answers)
        assert total(text, "request_duration_seconds_bucket", route=COMPUTE, le="+Inf") == len(answers)
        assert total(text, "request_duration_seconds_count", route=COMPUTE) == len(answers)
        assert total(text, "received_bytes_total", route=COMPUTE) == len(answers) * len(BODY)

        with socket.create_connection(("127.0.0.1", server.port), 60) as uploading:
            head = f"POST {COMPUTE.format(name='adding')} HTTP/1.1\r\nx-api-key: the-secret\r\nexpect: 100-continue\r\n"
            uploading.sendall(f"{head}content-length: {len(BODY)}\r\n\r\n".encode())
            assert b"100 Continue" in uploading.recv(100)
            server.process.terminate()
            wait_until(lambda: not is_listening(server.port), 30, pause=0.1)
            uploading.sendall(BODY)
            assert uploading.makefile("rb").read().endswith(answers[0].content)
        assert server.process.wait(60) == 0
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [line["path"] for line in lines if line.get("request_id") == "from-the-proxy"] == ['/v1/models/a"b\n{']
    assert sum(line.get("path", "").endswith("/compute") for line in lines) == len(answers) + 1
    assert "secret" not in server.log.read_text()


def test_a_dead_worker_keeps_its_counts_but_not_its_gauges(tmp_path):
    program = (
        "from prometheus_client import generate_latest\n"
        "from opwright_service.monitoring.metrics import Metrics\n"
        "(metrics := Metrics()).count_request('GET', '/healthz', 200, 0.003, 0, 10)\n"
        "metrics.requests_in_flight.inc()\n"
        "print(generate_latest(metrics.of_all_workers()).decode())"
    )
    environment = {**os.environ, MULTIPROCESS_FOLDER: str(tmp_path)}
    _, text = (subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) for _ in range(2))
    assert (total(text, "requests_total"), total(text, "requests_in_flight"), total(text, "workers")) == (2, 1, 1)
    assert [total(text, "request_duration_seconds_bucket", le=le) for le in ("0.0025", "0.005", "60.0")] == [0, 2, 2]
