import errno
import fcntl
import io
import json
import math
import os
from unittest.mock import Mock

import numpy as np
import pytest
from starlette.testclient import TestClient

from opwright import OpwrightError
from opwright.core.quota import usable_cores, usable_memory
from opwright.core.settings import Settings
from opwright.graph.model import Model
from opwright.graph.options import ModelOptions
from opwright_service import settings as service_settings
from opwright_service.app import create_app
from opwright_service.models import cache
from opwright_service.models.store import Store
from opwright_service.settings import ServiceSettings
from support.servers import adding_model
from tests.service.helpers import assert_error, npy

GROUPS = {
    "v2, limited above": ("0::/a/b", {"a/cpu.max": "150000 100000", "a/memory.max": "5000000", "a/b/cpu.max": "max 9"}),
    "v2, own namespace": ("0::/", {"cpu.max": "20000 100000", "memory.max": "5000000"}),
    "v1, only its own folder mounted": (
        "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a",
        {"cpu/cpu.cfs_quota_us": "100", "cpu/cpu.cfs_period_us": "100", "memory/memory.limit_in_bytes": "5000000"},
    ),
}


def machine(root, groups, files):
    for path, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text + "\n")
    return usable_cores(root), usable_memory(root)


@pytest.mark.parametrize("case", GROUPS)
def test_a_quota_is_found(tmp_path, monkeypatch, case):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert machine(tmp_path, *GROUPS[case]) == (1, 5_000_000)
    unlimited = {"memory.max": "max", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}
    assert machine(tmp_path / "other", "0::/\n1:cpu:/", unlimited) == (64, usable_memory(tmp_path / "nothing"))


def test_the_defaults_follow_the_quota(monkeypatch):
    monkeypatch.setattr(service_settings, "settings", lambda: Settings(memory_bytes=2400 << 20))
    limits = ServiceSettings()
    assert service_settings.settings().max_output_bytes == limits.max_body_bytes == 800 << 20
    assert limits.max_bytes_in_flight == limits.spare_buffer_bytes == 300 << 20


def put(http, name, value):
    return http.put(f"/v1/models/{name}?backend=reference", content=adding_model(value))


def test_the_store_has_a_limit_and_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with TestClient(create_app(ServiceSettings(data_dir=tmp_path, max_models=1))) as http:
        assert put(http, "a", 1).is_success and put(http, "a", 2).is_success
        assert_error(put(http, "b", 1), 413, "max_models", code="LIMIT_EXCEEDED", says="OPWRIGHT_MAX_MODELS")
        monkeypatch.setattr(os, "fsync", full)
        assert_error(put(http, "a", 3), 503, "store_writable", code="UNAVAILABLE", says="No space")
    assert os.listdir(tmp_path / "models") == ["a.model"]
    with TestClient(create_app(ServiceSettings(data_dir=tmp_path))) as http:
        answer = http.post("/v1/models/a/compute", content=npy(np.zeros((1, 1), np.float32)))
        assert np.load(io.BytesIO(answer.content)).tolist() == [[2] * 4]


def test_only_a_dead_writers_draft_is_removed(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in (".dead.partial", ".live.partial"):
        (models / name).write_bytes(b"PK")
    with (models / ".live.partial").open() as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        Store(tmp_path).remove_drafts()
    assert os.listdir(models) == [".live.partial"]


def test_the_holes_of_an_output_show_no_earlier_request(server):
    x, params = np.full((1, 4, 256, 256), 7, np.float32), {"kind": "max", "window": 1}
    padded = {"params": params, "outputs": {"output": {"padding": {"top": 1, "right": 3, "bottom": 1, "left": 2}}}}
    with server.http() as http:
        for call, given in [({"params": params}, x)] * 3 + [(padded, x * 0)] * 3:
            answer = http.post("/v1/operators/pool2d/compute", params={"call": json.dumps(call)}, content=npy(given))
            assert (np.load(io.BytesIO(answer.content)) == given.flat[0]).all()


@pytest.mark.parametrize(("owner", "step"), [(Store, "read"), (Model, "describe")])
def test_a_load_that_failed_is_tried_again_later(tmp_path, monkeypatch, owner, step):
    Store(tmp_path).write("adding", memoryview(adding_model(1)), ModelOptions(backend="reference"))
    models = cache.ModelCache(ServiceSettings(data_dir=tmp_path))
    with monkeypatch.context() as failing:
        failing.setattr(owner, step, Mock(side_effect=MemoryError))
        models.warm()
    with pytest.raises(OpwrightError, match="cannot be loaded"):
        models.get("adding")
    monkeypatch.setattr(cache, "time", Mock(monotonic=lambda: math.inf))
    assert list(models.get("adding").inputs) == ["x"]
