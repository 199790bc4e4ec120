"""Runs the CPU kernels' tests on an emulated Arm machine: python -m tools.arm [--cpu NAME] [pytest's arguments].

It needs Debian or Ubuntu with `qemu-user`, whose own Python is the version of this one. The first run downloads Python
for arm64 and the packages into .venv-arm. Compiling under emulation is very slow, so a native process does that.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
PACKAGES = ("numba", "ml_dtypes", "pydantic", "pydantic-settings", "pillow", "pytest", "hypothesis")


def install(home: Path) -> None:
    """Unpacks into `home`, and changes nothing in the system."""
    for folder in ("lists/partial", "cache/archives/partial"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    (home / "status").touch()
    apt = ["apt-get", "-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64", "-oDebug::NoLocking=1"]
    apt += [f"-oDir::State::Lists={home}/lists", f"-oDir::State::status={home}/status", f"-oDir::Cache={home}/cache"]
    subprocess.run([*apt, "update"], check=True)
    wanted = (f"python{VERSION}", "libstdc++6", "libgomp1")
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *wanted], check=True)
    for package in home.glob("cache/archives/*.deb"):
        subprocess.run(["dpkg", "--extract", package, home / "root"], check=True)
    platforms = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("_2_28", "_2_27", "2014")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "-c", ROOT / "constraints.txt"]
    subprocess.run([*pip, *platforms, "--target", home / "site", *PACKAGES], check=True)


def pytest_configure(config: Any) -> None:
    """This file is also a plugin of the emulated pytest, from where qemu can start native programs."""
    from opwright.backends.cpu import compiler, target

    assert target.ARM
    command = [os.environ["NATIVE_PYTHON"], "-m", "tools.cross", target.CPU_NAME, "--serve"]
    native = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMBA"))}
    native["PYTHONPATH"] = str(ROOT / "kernels")
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=native)
    config.add_cleanup(server.communicate)

    def compile_natively(variant: compiler.Variant) -> bytes:
        print(variant.name, file=server.stdin, flush=True)
        code = bytes.fromhex(server.stdout.readline())
        assert code, f"{variant.name} did not compile"
        return code

    compiler.Variant.compile = compile_natively


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--cpu", default="neoverse-n1", help="a name that LLVM and qemu know; cortex-a72 lacks SDOT")
    parser.add_argument("--home", type=Path, default=ROOT / ".venv-arm", help="where the Arm files are kept")
    options, arguments = parser.parse_known_args()
    home = options.home.resolve()
    if not (home / "site").is_dir():
        install(home)
    environment = os.environ | {
        "NATIVE_PYTHON": sys.executable,
        "NUMBA_CPU_NAME": options.cpu,
        "PYTHONHOME": f"{home}/root/usr",
        "PYTHONPATH": f"{ROOT}/kernels:{home}/site",
    }
    python = ["qemu-aarch64", "-cpu", options.cpu, "-L", f"{home}/root", f"{home}/root/usr/bin/python{VERSION}"]
    tests = [] if any(it.startswith("tests") for it in arguments) else ROOT.glob("tests/cpu/test_*_kernels.py")
    os.chdir(ROOT)
    os.execvpe(python[0], [*python, "-m", "pytest", "-p", "tools.arm", *sorted(tests), *arguments], environment)


if __name__ == "__main__":
    main()
