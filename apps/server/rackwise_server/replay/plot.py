"""Draws lines as SVG, which a browser shows and which needs no library."""

from collections.abc import Mapping, Sequence
from math import ceil, floor, log10
from xml.sax.saxutils import escape

Line = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 420, 64, 24, 24, 52
_COLOURS = ("#1f6fb2", "#c0392b", "#2e8b57", "#8e5ea2", "#c98a00", "#555555")
_MOST_POINTS = 1000
_LEGEND_ROW = 18


def svg(lines: Mapping[str, Line], x_label: str, y_label: str) -> str:
    """Both axes start at zero."""
    xs, ys = (_ticks(max((each[axis] for line in lines.values() for each in line), default=0)) for axis in (0, 1))
    bottom, right, top = _HEIGHT - _BOTTOM, _WIDTH - _RIGHT, _TOP + _LEGEND_ROW * len(lines)

    def across(x: float) -> float:
        return round(_LEFT + (right - _LEFT) * x / xs[-1], 1)

    def up(y: float) -> float:
        return round(bottom - (bottom - top) * y / ys[-1], 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" '
        'font-size="13"><rect width="100%" height="100%" fill="white"/>',
        _text((_LEFT + right) / 2, _HEIGHT - 12, x_label, "middle"),
        f'<g transform="rotate(-90)">{_text(-(top + bottom) / 2, 18, y_label, "middle")}</g>',
        *(_text(across(x), bottom + 18, f"{x:g}", "middle") for x in xs),
        *(_text(_LEFT - 8, up(y) + 4, f"{y:g}", "end") for y in ys),
        *(f'<path d="M{_LEFT} {up(y)}H{right}" stroke="#dddddd"/>' for y in ys),
    ]
    for index, (name, line) in enumerate(lines.items()):
        stroke, y = f'stroke="{_COLOURS[index % len(_COLOURS)]}" stroke-width="2"', _TOP + _LEGEND_ROW * index
        shown = [*line[: -1 : len(line) // _MOST_POINTS + 1], *line[-1:]]
        points = " ".join(f"{across(each[0])},{up(each[1])}" for each in shown)
        parts.append(f'<polyline points="{points}" fill="none" {stroke}/>')
        parts.append(f'<path d="M{_LEFT} {y - 4}h20" {stroke}/>{_text(_LEFT + 28, y, name, "start")}')
    return "\n".join([*parts, "</svg>\n"])


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _ticks(most: float) -> list[float]:
    """Round numbers from zero, up to the first that is no less."""
    most = most or 1
    power = 10.0 ** floor(log10(most / 8))
    step = next(times * power for times in (1, 2, 5, 10) if most / (times * power) <= 8)
    return [index * step for index in range(ceil(most / step) + 1)]
