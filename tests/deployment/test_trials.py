"""Short, seeded versions of the trials in support/trials."""

import asyncio
import random
import re
import subprocess

import numpy as np
import pytest
import yaml

from opwright import OpwrightError
from opwright.core.settings import Settings, settings
from opwright_service import Client
from opwright_service.settings import ServiceSettings
from support.fuzz_targets import TARGETS
from support.prerequisites import ROOT, program
from support.servers import adding_model, nginx, service
from support.trials import failover, kills, load, schemas


def test_many_clients_get_their_own_answers(server):
    cases = load.make_cases({(1, 8, 8, 16): 8, (1, 40, 40, 16): 1, (1, 56, 56, 48): 1})
    assert asyncio.run(load.trial(server.url, cases, 200, 1000)) == {"right": 1000}


def test_replicas_behind_nginx(server, folder):
    program("nginx")
    with service(folder) as other:
        with Client(server.url, trust_env=False) as one, Client(other.url, trust_env=False) as two:
            for value in (1, 2):
                one.put_model("shared", adding_model(value), backend="reference")
                assert two.run("shared", {"x": np.zeros((1, 1), "f4")})["y"].tolist() == [[value] * 4]
            one.delete_model("shared")
            with pytest.raises(OpwrightError, match="no model"):
                two.get_model("shared")
        with nginx(folder, [other]) as proxy, proxy.http() as http:
            assert http.get("/v1/models", headers={"origin": proxy.url}).status_code == 200
            assert other.stop() == 0
            answer = http.post("/v2/models/shared/infer", content=b"{}")
            assert (answer.status_code, answer.headers["retry-after"], answer.json()["code"]) == (
                503,
                "1",
                "UNAVAILABLE",
            )
        other.start()
        other.wait_until_ready()
        with nginx(folder, [other, server]) as proxy:
            outcome = failover.trial(proxy, [other, server], clients=2, requests_a_phase=20)
    assert outcome.answered >= 80 and outcome.failures == []


def test_kills_during_put(tmp_path):
    counts = kills.trial(tmp_path, 2)
    assert counts["old model"] + counts["new model"] == 2 and counts["drafts left after a start"] == 0


def test_schemathesis(server, tmp_path):
    assert schemas.trial(server, tmp_path, 5, "^/v1/(tensors/|operators/softmax/(validate|compute))")


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_gives_a_result_or_a_status(name, monkeypatch):
    monkeypatch.setattr(settings(), "max_output_bytes", 1 << 22)
    monkeypatch.setattr(settings(), "max_work", 10**7)
    rng, seeds = random.Random(0), TARGETS[name].seeds()
    for _ in range(300):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(0, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 255, ord("9"), rng.randrange(256)])
        TARGETS[name].run(bytes(data[: rng.randrange(8 * len(data))]))


def test_the_scale_profile_publishes_only_nginx_and_shares_the_store():
    command = [program("docker-compose"), "--profile", "scale", "config"]
    services = yaml.safe_load(subprocess.check_output(command, cwd=ROOT))["services"]
    assert "ports" not in services["replica"] and "127.0.0.1" in str(services["nginx"]["ports"])
    assert services["replica"]["volumes"] == services["opwright"]["volumes"]


def test_the_manifests_and_the_manual_name_real_settings():
    known = {f"OPWRIGHT_{name.upper()}" for name in (*Settings.model_fields, *ServiceSettings.model_fields)}
    for path in (ROOT / "deploy" / "kubernetes").iterdir():
        assert all(document["kind"] for document in yaml.safe_load_all(path.read_text()))
        assert set(re.findall(r"OPWRIGHT_\w+", path.read_text())) <= known
    assert {f"OPWRIGHT_{name.upper()}" for name in ServiceSettings.model_fields} <= set(
        re.findall(r"OPWRIGHT_\w+", (ROOT / "docs" / "deployment.md").read_text())
    )
