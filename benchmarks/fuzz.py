"""atheris on the importers and on the framing of requests: `python -m benchmarks.fuzz SECONDS [TARGET...]`.

It needs the `fuzz` extra. An input that gives neither a result nor a Status is kept, one for each place that raised.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.measuring import print_row

NAMES = ["tflite", "onnx", "infer", "multipart"]
_WATCHED = ["opwright", "opwright_service", "python_multipart"]
# A mutated size soon asks for gigabytes. With these, it is refused as a larger one would be.
_LIMITS = {"OPWRIGHT_MAX_OUTPUT_BYTES": str(1 << 22), "OPWRIGHT_MAX_WORK": str(10**7)}


def fuzz(name: str, seconds: int, folder: Path) -> None:
    import atheris

    with atheris.instrument_imports(include=_WATCHED):
        from support.fuzz_targets import TARGETS

        (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(TARGETS[name].seeds()):
            TARGETS[name].run(seed)  # Imports what is imported late.
            (corpus / f"seed-{index}").write_bytes(seed)

    def attempt(data: bytes) -> None:
        try:
            TARGETS[name].run(data)
        except Exception as error:
            place = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame[0]][
                -1
            ]
            path = folder / f"found-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not path.exists():
                path.write_bytes(data)

    flags = [f"-max_total_time={seconds}", "-timeout=30", "-print_final_stats=1", f"-artifact_prefix={folder}/found-"]
    if words := TARGETS[name].words.split():
        escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
        (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
        flags.append(f"-dict={folder / 'words'}")
    atheris.Setup([sys.argv[0], str(corpus), *flags], attempt)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int, nargs="?", default=600, help="for each target")
    parser.add_argument("targets", nargs="*", default=NAMES)
    parser.add_argument("--folder", type=Path, help="for the corpus and the findings")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        fuzz(arguments.targets[0], arguments.seconds, arguments.folder)
    base, clean = arguments.folder or Path(tempfile.mkdtemp(prefix="opwright-fuzz-")), True
    print_row(["target", "seconds", "inputs", "findings"], header=True)
    for name in arguments.targets:
        # libFuzzer ends the process that it runs in.
        command = ["-m", "benchmarks.fuzz", str(arguments.seconds), name, "--here", "--folder", str(base / name)]
        ended = subprocess.run([sys.executable, *command], env=os.environ | _LIMITS, capture_output=True)
        output, findings = ended.stderr.decode(errors="replace"), sorted((base / name).glob("found-*"))
        if not (inputs := re.search(r"number_of_executed_units: (\d+)", output)):
            raise SystemExit(output[-3000:])
        print_row([name, arguments.seconds, inputs[1], ", ".join(map(str, findings)) or "none"])
        clean &= not findings
    raise SystemExit(not clean)


if __name__ == "__main__":
    main()
