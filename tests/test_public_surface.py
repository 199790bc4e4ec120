"""What programs may rely on. These lists may grow; nothing leaves them."""

import inspect

import pytest
import typer
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import opwright
import opwright.testing
import opwright_service
from opwright.core.settings import Settings
from opwright_service import Client
from opwright_service.cli import app
from opwright_service.monitoring.metrics import Metrics
from opwright_service.settings import ServiceSettings
from opwright_service.web.queries import query_model
from tests.service.helpers import api_routes

FUNCTIONS = {
    opwright.validate: "operator call",
    opwright.compute: "operator call inputs",
    opwright.explain: "target call actual budget inputs",
    opwright.testing.assert_matches: "target call actual budget inputs",
    opwright.prepare: "operator call constants",
    opwright.cases: "target call count seed limits inputs",
    opwright.check: "operator kernel call count seed limits isolate timeout budget shrink only",
    opwright.testing.assert_kernel: "operator kernel call options",
    opwright.compare: "model other inputs reduce budget",
    opwright.load_model: "source options",
    opwright.validate_graph: "document",
    Client: "url timeout api_key retries options",
    opwright_service.AsyncClient: "url timeout api_key retries options",
}
CLIENT_VERBS = {
    "close": "",
    "operators": "",
    "backends": "",
    "validate": "operator call",
    "compute": "operator call inputs",
    "explain": "operator call actual budget inputs",
    "explain_model": "model inputs actual call budget",
    "cases": "operator call count seed limits",
    "describe": "info axis",
    "inspect": "tensor info",
    "validate_graph": "document",
    "models": "",
    "get_model": "name",
    "put_model": "name source options",
    "delete_model": "name",
    "run": "model inputs outputs",
    "top": "model inputs count",
    "profile": "model inputs",
    "compare": "model other inputs",
}
FIELDS = {
    opwright.Call: "convention backend params inputs outputs tolerance",
    opwright.Diagnosis: "verdict summary causes findings comparisons search warnings layer layers",
    opwright.Status: "ok code description violations warnings outputs params",
    opwright.TensorInfo: "shape dtype layout quantization strides_in_bytes offset_in_bytes padding "
    "file_layout encoding byte_order word_bytes",
    Settings: "threads memory_bytes cache_dir opencl_device batch_window_ms max_output_bytes max_work "
    "max_plans max_inflated_bytes max_archive_members max_graph_nodes max_json_depth",
    ServiceSettings: "host port workers api_keys read_keys allow_open allowed_hosts cors_origins log_requests "
    "data_dir models concurrency max_body_bytes max_json_bytes max_header_bytes max_parts max_cases "
    "max_models max_queue max_queue_seconds max_bytes_in_flight max_working_bytes max_idle_seconds "
    "spare_buffer_bytes max_run_seconds",
}
QUERIES = {
    "GET /healthz": "",
    "GET /readyz": "",
    "GET /v1/backends": "",
    "GET /v1/operators": "",
    "GET /v1/operators/{name}": "",
    "POST /v1/operators/{name}/validate": "",
    "POST /v1/operators/{name}/compute": "call format",
    "POST /v1/operators/{name}/compute/json": "",
    "POST /v1/operators/{name}/explain": "call budget",
    "POST /v1/models/{name}/explain": "call budget",
    "POST /v1/operators/{name}/cases": "count seed limits format",
    "POST /v1/tensors/describe": "axis",
    "POST /v1/tensors/inspect": "info",
    "POST /v1/graphs/validate": "",
    "GET /v1/models": "",
    "GET /v1/models/{name}": "",
    "PUT /v1/models/{name}": "architecture resolution layout dtype signature backend rounding labels "
    "resize keep_aspect resample channel_order mean std",
    "DELETE /v1/models/{name}": "",
    "POST /v1/models/{name}/compute": "call outputs top profile format",
    "POST /v1/models/{name}/compare/{other}": "call",
    "POST /v1/models/{name}/compute/json": "outputs top profile",
}
STANDARD = {
    "GET /metrics",
    "GET /v2",
    "GET /v2/health/live",
    "GET /v2/health/ready",
    "GET /v2/models/{name}",
    "GET /v2/models/{name}/ready",
    "GET /v2/models/{name}/config",
    "GET /v2/models/{name}/stats",
    "POST /v2/models/{name}/infer",
    "POST /v2/repository/index",
    "POST /v2/repository/models/{name}/load",
    "POST /v2/repository/models/{name}/unload",
}
METRICS = {
    "requests_total": "counter method route status",
    "request_duration_seconds_bucket": "histogram route le",
    "request_duration_seconds_count": "histogram route",
    "request_duration_seconds_sum": "histogram route",
    "received_bytes_total": "counter route",
    "sent_bytes_total": "counter route",
    "computations_total": "counter kind name",
    "kernel_seconds_total": "counter kind name",
    "compilations_total": "counter",
    "compilation_seconds_total": "counter",
    "requests_in_flight": "gauge",
    "queue_length": "gauge",
    "bytes_in_flight": "gauge",
    "working_bytes": "gauge",
    "workers": "gauge",
}
COMMANDS = {
    "serve": "--host --port --workers",
    "validate": "--call --url --json",
    "run": "--call --output -o --top --outputs --profile --options --labels --url --json",
    "explain": "--actual --call --budget --options --url --json",
    "cases": "--output -o --call --count -n --seed --limits --format -f --options --replace",
    "compare": "--reduce --csv --budget --options --json",
    "check": "--exec --timeout --budget --junit --engine --shrink",
    "inspect": "--info --url --json",
    "warm": "--processes -j --json",
}


def parameters(function):
    return " ".join(name for name in inspect.signature(function).parameters if name != "self")


def test_exported_names():
    types = {"Call", "Diagnosis", "Model", "OpwrightError", "Status", "TensorInfo"}
    assert set(opwright.__all__) == types | {
        "cases",
        "check",
        "compare",
        "compute",
        "explain",
        "load_model",
        "prepare",
        "validate",
        "validate_graph",
    }
    assert opwright_service.__all__ == ["AsyncClient", "Client"]


def test_functions_and_client_verbs():
    assert {function: parameters(function) for function in FUNCTIONS} == FUNCTIONS
    assert {name: parameters(verb) for name, verb in vars(Client).items() if not name.startswith("_")} == CLIENT_VERBS


@pytest.mark.parametrize("model", FIELDS)
def test_fields_and_settings(model):
    assert set(model.model_fields) >= set(FIELDS[model].split())


def test_routes():
    routes = api_routes()
    assert routes.keys() == QUERIES.keys() | STANDARD
    for route, names in QUERIES.items():
        assert set(query_model(routes[route]).model_fields) >= set(names.split()), route


def test_metrics():
    metrics = Metrics()
    metrics.count_request("GET", "/healthz", 200, 0.1, 0, 1)
    metrics.count_computation("model", "net", 0.1)
    families = text_string_to_metric_families(generate_latest(metrics.of_all_workers()).decode())
    found = {it.name: {family.type, *it.labels} for family in families for it in family.samples}
    assert found == {f"opwright_{name}": set(form.split()) for name, form in METRICS.items()}


def test_commands():
    commands = typer.main.get_command(app).commands
    flags = {
        name: [flag for it in command.params for flag in it.opts if "-" in flag] for name, command in commands.items()
    }
    assert {name: " ".join(found) for name, found in flags.items()} == COMMANDS
