"""Each way to install Opwright serves the first request of the README, from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.prerequisites import ROOT, oracle, program
from tests.service.helpers import serving

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Only what the Dockerfile copies, so that this tests its list too."""
    oracle("hatchling")
    folder = tmp_path_factory.mktemp("repository")
    copies = [line.split()[1:-1] for line in (ROOT / "Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    for name in (name for names in copies if not names[0].startswith("--from") for name in names):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    for arguments in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm source"):
        subprocess.run([program("git"), *arguments.split()], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_pools_the_example(repository, tmp_path, way):
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository], check=True)
        [source] = tmp_path.glob("*.whl")
    # One place for both, so that the second finds the kernel that the first compiled.
    shutil.rmtree(site := repository.parent / "site", ignore_errors=True)
    subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source], check=True)
    where = [sys.executable, "-c", "import opwright_service; print(opwright_service.__file__)"]
    found = subprocess.check_output(where, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}, text=True)
    assert found.startswith(str(site))

    image = shutil.copy(ROOT / "examples" / "image.npy", tmp_path)
    form = ["-F", "input=@image.npy", "-F", 'call={"params": {"kind": "max", "window": 3, "strides": 2}}']
    with serving(tmp_path, [sys.executable, site / "bin" / "opwright"], PYTHONPATH=str(site)) as url:
        curl = [program("curl"), "-sSf", "--noproxy", "*", "-D", "-", *form, f"{url}/v1/operators/pool2d/compute"]
        headers = subprocess.check_output([*curl, "-o", "pooled.npy"], cwd=tmp_path, text=True)
    assert "opwright-kernel: pool" in headers
    expected = sliding_window_view(np.load(image), (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))
    np.testing.assert_array_equal(np.load(tmp_path / "pooled.npy"), expected)


def test_compose_publishes_on_loopback_and_mounts_the_models():
    text = subprocess.check_output([program("docker-compose"), "config"], cwd=ROOT, text=True)
    service = oracle("ruamel.yaml").YAML(typ="safe").load(text)["services"]["opwright"]
    # Compose 1 keeps the short form of ports and volumes, and Compose 2 expands it.
    [port] = service["ports"]
    assert "127.0.0.1" in json.dumps(port) and json.dumps(port).count("8000") == 2
    [mount] = [volume for volume in service["volumes"] if str(ROOT / "models") in json.dumps(volume)]
    assert mount.endswith(":/models:ro") if isinstance(mount, str) else mount["read_only"]
    assert service["environment"]["OPWRIGHT_MODELS"] == "/models"
