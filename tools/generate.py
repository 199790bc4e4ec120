"""Writes the files that derive from the registry and from the table of speeds: `make generate`."""

import json
from pathlib import Path

from opwright_service.openapi.document import openapi_document
from tools.operator_pages import operator_pages
from tools.speed_chart import speed_chart

ROOT = Path(__file__).resolve().parent.parent


def generated_files() -> dict[Path, str]:
    files = {"openapi/openapi.json": json.dumps(openapi_document(), indent=1) + "\n", **operator_pages()}
    files["docs/performance.svg"] = speed_chart((ROOT / "docs" / "performance.md").read_text(encoding="utf-8"))
    return {ROOT / path: text for path, text in files.items()}


def leftovers(files: dict[Path, str]) -> list[Path]:
    """The pages of operators that are gone."""
    return [path for path in (ROOT / "docs" / "operators").glob("*.md") if path not in files]


def main() -> None:
    files = generated_files()
    for path in leftovers(files):
        path.unlink()
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
