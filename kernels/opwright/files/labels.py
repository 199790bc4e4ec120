"""Files of class names, as people write them: plain lines, numbered lines, a table or JSON."""

import csv
import json
import re
from contextlib import suppress

from opwright.core.status import refusal
from opwright.files.archive import Bytes, byte_view

Labels = tuple[str, ...]

_NUMBERED = re.compile(r"""["']?(?P<number>[0-9]{1,6})["']?(?P<mark>\s*[,;:=|]\s*|[.)]\s+|\s+-\s+|\s+)(?P<name>\S.*)""")
_QUOTED = re.compile(r"""'(?P<single>[^']{2,})',?|"(?P<double>(?:[^"]|"")+)",?""")
_REST_OF_A_NUMBER = re.compile(r"((to|or)\s+|-\s*)?[0-9]")
_HEADING = re.compile(r"(class|label|display|category)?[ _]?(id|index|idx|no|number|name|label|class|category)", re.I)
_NAME_HEADING = re.compile(r".*(name|label|class|category)", re.I)
_PRINTED_DICT = re.compile(r"\{(?P<lines>\s*[0-9]+:.*)\}", re.DOTALL)
_EXCEL_HINT = re.compile(r"\Asep=.\r?\n")
_DELIMITERS = ",;\t|"


def labels_text(content: Bytes, field: str) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := str(byte_view(content), "utf-8-sig")):
            return text
    raise refusal("labels_encoding", "labels", f"{field} is not UTF-8 text; save it as UTF-8")


def read_labels(text: str) -> Labels:
    """The name of each class. A class that a numbered list leaves out has an empty one."""
    text = text.removeprefix("\ufeff").rstrip()
    if (labels := _from_json(text)) is not None:
        return labels
    if printed := _PRINTED_DICT.fullmatch(text):
        text = printed["lines"]
    lines = [line.strip() for line in _EXCEL_HINT.sub("", text).splitlines()]
    # A spreadsheet writes an empty row as its delimiters alone.
    filled = [line for line in lines if line.strip(_DELIMITERS)]
    return _from_table(filled) or _from_numbered_lines(filled) or tuple(map(_unquoted, lines))


def _by_number(numbers: list[int], names: list[str]) -> Labels:
    """Empty unless the numbers differ and start from 0 or 1."""
    named = dict(zip(numbers, names))
    if len(named) < len(names) or min(named, default=2) > 1:
        return ()
    return tuple(named.get(index, "") for index in range(max(named) + 1))


def _is_class_number(text: str) -> bool:
    return re.fullmatch("[0-9]{1,6}", text) is not None


def _from_json(text: str) -> Labels | None:
    """A list of names, or an object from numbers to names, which may be the `id2label` of a model's config.

    In Keras's ImageNet index, each name comes after its WordNet id in a list.
    """
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    found = found.get("id2label", found) if isinstance(found, dict) else found
    if isinstance(found, list) and all(isinstance(name, str) for name in found):
        return tuple(found)
    if isinstance(found, dict):
        found = {key: name[-1] if name and isinstance(name, list) else name for key, name in found.items()}
        plain = all(_is_class_number(key) and isinstance(name, str) for key, name in found.items())
        if labels := plain and _by_number([*map(int, found)], [*found.values()]):
            return labels
    if isinstance(found, list | dict):
        raise refusal("labels_format", "labels", "JSON labels must be a list of names, or map class numbers to names")
    return None


def _from_table(lines: list[str]) -> Labels:
    """Rows under a line of headings, such as `index,mid,display_name`."""
    if not (delimiter := next((it for it in _DELIMITERS if lines and it in lines[0]), None)):
        return ()
    try:
        headings, *rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter))
    except csv.Error:
        return ()
    rows = [row for row in rows if any(row)]
    if not any(map(_HEADING.fullmatch, headings)) or {len(row) for row in rows} != {len(headings)}:
        return ()
    columns = [list(column) for column in zip(*rows)]
    numbers = next((column for column in columns if all(map(_is_class_number, column))), None)
    texts = [(heading, column) for heading, column in zip(headings, columns) if column is not numbers and any(column)]
    if not texts:
        return ()
    names = next((column for heading, column in texts if _NAME_HEADING.fullmatch(heading)), texts[-1][1])
    return _by_number([*map(int, numbers)], names) if numbers else tuple(names)


def _from_numbered_lines(lines: list[str]) -> Labels:
    """Empty if the numbers are part of the names, as in `1 star` and `2 stars`, or `0 to 9` and `10 to 19`."""
    matches = [match for match in map(_NUMBERED.fullmatch, lines) if match]
    if not lines or len(matches) < len(lines):
        return ()
    numbers, names = (
        [int(it["number"]) for it in matches],
        [_unquoted(it["name"].removesuffix(it["mark"])) for it in matches],
    )
    has_gaps = max(numbers) - min(numbers) >= len(numbers)
    go_on = [bool(_REST_OF_A_NUMBER.match(name)) for name in names]
    if (has_gaps and any(go_on)) or (all(go_on) and len(set(names)) < len(names)):
        return ()
    if not any(it["mark"].strip(" ") for it in matches):
        repeats_a_unit = len({name.removesuffix("s") for name in names}) <= 0.75 * len(names)
        if repeats_a_unit or numbers != sorted(numbers) or max(numbers) > 2 * len(numbers):
            return ()
    return _by_number(numbers, names)


def _unquoted(name: str) -> str:
    quoted = _QUOTED.fullmatch(name)
    return (quoted["single"] or quoted["double"].replace('""', '"')) if quoted else name


def fitted_labels(labels: Labels, count: int) -> Labels:
    """For a model with `count` classes. If there are that many names, their numbers only counted them, as from 1."""
    named = tuple(filter(None, labels))
    return named if len(named) == count != len(labels) else labels
