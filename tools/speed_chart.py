"""Draws the table of models in docs/performance.md, so that the figures are written only once."""

from html import escape

_ROW, _LABELS, _UNIT, _TOP = 26, 210, 220, 46
_SERIES = (("one thread", "#2563a8", 3), ("two threads", "#d98324", 6))


def _speed_ups(page: str) -> dict[str, list[float]]:
    section = page.partition("## Models")[2].partition("\n## ")[0]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in section.splitlines() if line[:1] == "|"]
    return {row[0]: [1 / float(row[column]) for _, _, column in _SERIES] for row in rows[2:]}


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def speed_chart(page: str) -> str:
    models = _speed_ups(page)
    width, height = round(_LABELS + _UNIT * max(map(max, models.values()))) + 60, _TOP + _ROW * len(models) + 26
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    parts.append(_text(12, 20, "Speed over the fastest peer", 'font-weight="bold"'))
    for index, (name, colour, _) in enumerate(_SERIES):
        parts.append(_text(_LABELS + 110 * index, 20, f"■ {name}", f'fill="{colour}"'))
    for row, (name, values) in enumerate(models.items()):
        top = _TOP + _ROW * row - 10
        parts.append(_text(_LABELS - 8, top + 14, name, 'text-anchor="end"'))
        for index, (value, (_, colour, _)) in enumerate(zip(values, _SERIES)):
            y, length = top + 11 * index, _UNIT * value
            parts.append(f'<rect x="{_LABELS}" y="{y}" width="{length:.0f}" height="10" fill="{colour}"/>')
            parts.append(_text(_LABELS + length + 4, y + 9, f"{value:.2f}", 'font-size="10"'))
    level = _LABELS + _UNIT
    parts.append(f'<path d="M{level} {_TOP - 16}V{height - 28}" stroke="black" stroke-dasharray="3"/>')
    parts.append(_text(level, height - 12, "as fast", 'text-anchor="middle"'))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])
