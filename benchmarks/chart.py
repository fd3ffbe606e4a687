"""A bar chart of CPU per record, as SVG. Each load that compares programs has its own scale."""

from collections.abc import Iterable
from html import escape
from itertools import groupby

from benchmarks.rounds import Result

_WIDTH, _LEFT, _LONGEST_BAR, _ROW = 720, 200, 430, 22


def chart(results: Iterable[Result]) -> str:
    shapes = [_text(12, 26, "CPU per record, whole process tree (shorter is better)", "bold", 15)]
    y = 34
    for name, group in groupby(results, lambda result: result.load.name):
        if len(bars := list(group)) == 1:
            continue
        longest = max(bar.median_cpu_us for bar in bars)
        y += _ROW + 6
        shapes.append(_text(12, y, name, "bold"))
        for bar in bars:
            y += _ROW
            length = max(2.0, _LONGEST_BAR * bar.median_cpu_us / longest)
            colour = "#0b6e99" if bar.contender.name == "Sluicegate" else "#a8b0b8"
            box = f'x="{_LEFT}" y="{y - 12}" width="{length:.0f}" height="15"'
            shapes += [
                _text(24, y, bar.contender.name),
                f'<rect {box} fill="{colour}"/>',
                _text(_LEFT + length + 6, y, f"{bar.median_cpu_us:,.1f} µs"),
            ]
    size = f'width="{_WIDTH}" height="{y + 18}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _text(x: float, y: float, words: str, weight: str = "normal", size: int = 13) -> str:
    style = f'font-size="{size}" font-weight="{weight}" fill="#1f2328"'
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'
