"""What programs may rely on. These lists may grow; nothing leaves them."""

import inspect

import pytest
import typer

import opwright
import opwright.testing
import opwright_service
from opwright.core.settings import Settings
from opwright_service import Client
from opwright_service.cli import app
from opwright_service.settings import ServiceSettings
from opwright_service.web.app import ROUTES

FUNCTIONS = {
    opwright.validate: "operator call",
    opwright.compute: "operator call inputs",
    opwright.explain: "target call actual budget inputs",
    opwright.testing.assert_matches: "target call actual budget inputs",
    opwright.prepare: "operator call constants",
    opwright.cases: "target call count seed limits inputs",
    opwright.load_model: "source options",
    opwright.validate_graph: "document",
    Client: "url timeout api_key retries options",
    opwright_service.AsyncClient: "url timeout api_key retries options",
}
CLIENT_VERBS = {
    "close": "",
    "operators": "",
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
}
FIELDS = {
    opwright.Call: "convention backend params inputs outputs tolerance",
    opwright.Diagnosis: "verdict summary causes findings comparisons search warnings layer layers",
    opwright.Status: "ok code description violations warnings outputs params",
    opwright.TensorInfo: "shape dtype layout quantization strides_in_bytes offset_in_bytes padding "
    "file_layout encoding byte_order word_bytes",
    Settings: "threads cache_dir max_output_bytes max_work max_plans max_inflated_bytes max_archive_members",
    ServiceSettings: "host port data_dir models concurrency max_body_bytes max_json_bytes max_parts spare_buffer_bytes",
}
QUERIES = {
    "GET /healthz": "",
    "GET /readyz": "",
    "GET /v1/backends": "",
    "GET /v1/operators": "",
    "GET /v1/operators/{name}": "",
    "POST /v1/operators/{name}/validate": "",
    "POST /v1/operators/{name}/compute": "call",
    "POST /v1/operators/{name}/compute/json": "",
    "POST /v1/operators/{name}/explain": "call budget",
    "POST /v1/models/{name}/explain": "call budget",
    "POST /v1/operators/{name}/cases": "count seed limits format",
    "POST /v1/tensors/describe": "axis",
    "POST /v1/tensors/inspect": "info",
    "POST /v1/graphs/validate": "",
    "GET /v1/models": "",
    "GET /v1/models/{name}": "",
    "PUT /v1/models/{name}": "architecture resolution layout dtype backend rounding labels "
    "resize keep_aspect resample mean std",
    "DELETE /v1/models/{name}": "",
    "POST /v1/models/{name}/compute": "call outputs top profile",
    "POST /v1/models/{name}/compute/json": "outputs top profile",
}
COMMANDS = {
    "serve": "--host --port --workers",
    "validate": "--call --url --json",
    "run": "--call --output -o --top --outputs --profile --options --labels --url --json",
    "explain": "--actual --call --budget --options --url --json",
    "cases": "--output -o --call --count -n --seed --limits --format -f --options --replace",
    "check": "--exec --timeout --budget --junit",
    "inspect": "--info --url --json",
}


def parameters(function):
    return " ".join(name for name in inspect.signature(function).parameters if name != "self")


def test_exported_names():
    types = {"Call", "Diagnosis", "Model", "OpwrightError", "Status", "TensorInfo"}
    assert set(opwright.__all__) == types | {
        "cases",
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
    assert {f"{route.method} {route.path}": " ".join(route.query) for route in ROUTES} == QUERIES


def test_commands():
    commands = typer.main.get_command(app).commands
    flags = {
        name: [flag for it in command.params for flag in it.opts if "-" in flag] for name, command in commands.items()
    }
    assert {name: " ".join(found) for name, found in flags.items()} == COMMANDS
