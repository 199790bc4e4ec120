import pytest
from starlette.testclient import TestClient

from opwright import OpwrightError
from opwright_service.app import create_app
from opwright_service.settings import ServiceSettings
from opwright_service.web.access import check_exposure
from support.servers import adding_model
from tests.service.helpers import api_routes, assert_error

FRONT_END = "https://app.example.org"
PREFLIGHT = {"access-control-request-method": "PUT", "access-control-request-headers": "x-api-key"}


def service(folder, **settings):
    return TestClient(create_app(ServiceSettings(data_dir=folder, **settings)))


def test_every_route_but_the_probes_needs_a_key(tmp_path):
    with service(tmp_path, api_keys="one, two") as http:
        asked = [route.split() for route in api_routes()]
        answers = {path: http.request(method, path.format(name="a", other="b")) for method, path in asked}
        open_paths = {path for path, answer in answers.items() if answer.status_code != 401}
        assert open_paths == {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
        assert_error(answers["/metrics"], 401, "api_key", code="UNAUTHENTICATED")
        assert answers["/metrics"].headers["www-authenticate"] == "Bearer"
        assert "key" in answers["/v2"].json()["error"]
        for headers in ({"authorization": "Bearer one"}, {"authorization": "bearer  two"}, {"x-api-key": "two"}):
            assert http.get("/v1/models", headers=headers).status_code == 200
        for key in (b"", b"on", b"one, two", b"ONE", b"\xe9"):
            assert http.get("/v1/models", headers={b"x-api-key": key}).status_code == 401
        assert http.get("/v1/models", headers={"authorization": "Basic one"}).status_code == 401


def test_a_read_key_changes_no_model(tmp_path):
    with service(tmp_path, api_keys="write", read_keys="read") as http:
        reader, path = {"x-api-key": "read"}, "/v1/models/adding"
        assert http.put(f"{path}?backend=reference", content=adding_model(1), headers={"x-api-key": "write"}).is_success
        for method in ("PUT", "DELETE"):
            assert_error(http.request(method, path, headers=reader), 403, "read_key", code="PERMISSION_DENIED")
        answer = http.post(f"{path}/compute/json", json={"inputs": {"x": {"data": [[1]]}}}, headers=reader)
        assert answer.json()["outputs"]["y"]["data"] == [[2] * 4]


def test_a_web_page_cannot_use_a_local_service(tmp_path):
    with service(tmp_path, allowed_hosts="opwright") as http:
        for host in ("localhost:8000", "127.0.0.1", "[::1]:8000", "LOCALHOST.", "opwright:8000"):
            assert http.get("/v1/models", headers={"host": host, "origin": f"http://{host}"}).status_code == 200
    with service(tmp_path) as http:
        for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org:8000", "0.0.0.0"):
            for path in ("/v1/models", "/docs"):
                assert_error(http.get(path, headers={"host": host}), 403, "foreign_host", code="PERMISSION_DENIED")
        for origin in (FRONT_END, "null", "http://localhost:3000"):
            answer = http.post("/v1/tensors/describe", headers={"host": "localhost:8000", "origin": origin})
            assert_error(answer, 403, "foreign_origin", code="PERMISSION_DENIED")


def test_named_front_ends_are_let_in(tmp_path):
    with service(tmp_path, api_keys="key", cors_origins=f"{FRONT_END}/") as http:
        allowed = http.options("/v1/models/a", headers={"origin": FRONT_END, **PREFLIGHT})
        assert allowed.status_code == 200 and allowed.headers["access-control-allow-origin"] == FRONT_END
        assert allowed.headers["access-control-allow-headers"] == "x-api-key"
        refused = http.get("/v1/models", headers={"origin": FRONT_END})
        assert refused.status_code == 401 and "Opwright-Outputs" in refused.headers["access-control-expose-headers"]
        for method in ("OPTIONS", "GET"):
            other = http.request(method, "/healthz", headers={"origin": "https://example.org", **PREFLIGHT})
            assert "access-control-allow-origin" not in other.headers


def test_listening_beyond_loopback_needs_keys_or_consent():
    for host in ("0.0.0.0", "::", "", "server.example.org"):
        with pytest.raises(OpwrightError, match="OPWRIGHT_ALLOW_OPEN"):
            check_exposure(ServiceSettings(host=host, api_keys=" , "))
        check_exposure(ServiceSettings(host=host, allow_open=True))
        check_exposure(ServiceSettings(host=host, read_keys="key"))
    assert "secret" not in repr(ServiceSettings(api_keys="secret"))
