"""What the commands print, and how they end."""

import json
from collections.abc import Sequence

import typer
from pydantic import BaseModel

from opwright.core.status import OpwrightError, Status
from opwright.core.tensor import TensorInfo
from opwright.files.documents import plain
from opwright.files.inspection import Findings, Inspection
from opwright.graph.description import NodeTime
from opwright.graph.labels import Score

INVALID, UNUSABLE = 1, 2


class Refused(OpwrightError):
    """The input could be read, and the verdict on it is no."""


def printable(text: str) -> str:
    """Names from files may hold control characters, which a terminal must not obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(line: str, *, err: bool = False) -> None:
    typer.echo(printable(line), err=err)


def print_json(answer: BaseModel) -> None:
    typer.echo(json.dumps(plain(answer), indent=2))


def _status_lines(status: Status) -> list[str]:
    lines = [f"{status.code}: {status.description}"]
    lines += [f"  {violation.field} [{violation.rule}]: {violation.message}" for violation in status.violations]
    return lines + [f"warning: {warning}" for warning in status.warnings]


def print_status(status: Status) -> None:
    for line in _status_lines(status):
        say(line)
    if status.params:
        say(f"params: {json.dumps(status.params)}")


def complain(status: Status, about: str = "") -> None:
    lines = _status_lines(status)
    for line in lines[:1] if len(status.violations) == 1 else lines:
        say(about + line, err=True)


def summary(info: TensorInfo) -> str:
    words = [f"{info.dtype} {list(info.shape)}", *filter(None, [info.layout])]
    if info.quantization:
        per_channel = info.quantization.per_channel
        words.append("quantised per channel" if per_channel else f"scale {info.scale:g} zero point {info.zero_point}")
    return " ".join(words)


def _print_findings(findings: Findings, name: str) -> None:
    if findings.info and findings.statistics:
        npy = findings.npy
        form = (
            f" (npy {npy.version}.0, {'Fortran' if npy.fortran_order else 'C'} order, {npy.byte_order}-endian)"
            if npy
            else ""
        )
        say(f"{name}{summary(findings.info)}{form}")
        numbers = plain(findings.statistics).items()
        say("  " + ", ".join(f"{key} {value:{'.6g' if isinstance(value, float) else ''}}" for key, value in numbers))
    for line in _status_lines(findings.status)[findings.status.ok :]:
        say(name + line)


def print_inspection(inspection: Inspection) -> None:
    if not inspection.members:
        _print_findings(inspection, "")
    for name, findings in (inspection.members or {}).items():
        _print_findings(findings, f"{name}: ")


def score_lines(batch: Sequence[Sequence[Score]]) -> list[str]:
    return [
        f"{f'[{item}] ' if len(batch) > 1 else ''}{score.score:8.4f}  {score.index:5}  {score.label or ''}".rstrip()
        for item, scores in enumerate(batch)
        for score in scores
    ]


def profile_lines(rows: Sequence[NodeTime]) -> list[str]:
    lines = [f"{row.seconds * 1e3:9.3f} ms  #{row.index:<4} {row.kernel:28} {row.name}" for row in rows]
    return [*lines, f"{sum(row.seconds for row in rows) * 1e3:9.3f} ms  in all"] if rows else []
