"""Draw comparisons as SVG pictures."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from runner.results import Comparison

LABELS, BARS, ROW = 190, 250, 22
COLUMN = BARS + 60
WIDTH = LABELS + 2 * COLUMN
OURS, THEIRS = "#0969da", "#afb8c1"
BOLD, FAINT, TO_THE_LEFT = 'font-weight="bold"', 'fill="#57606a"', 'text-anchor="end"'

# Each group's rows, and each row's GB/s in each state.
Rates = Mapping[str, Mapping[str, Mapping[str, float]]]


class Wait(NamedTuple):
    label: str
    comparison: Comparison
    instead: str


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 15:.0f}"{style and " " + style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str, words: str, height: int = 16) -> str:
    place = f'x="{x:.0f}" y="{y + 11 - height / 2:.0f}" width="{max(width, 1):.0f}"'
    return f'<rect {place} height="{height}" fill="{colour}"/>' + text(x + width + 5, y, words)


def write(parts: Sequence[str], height: int, path: Path) -> None:
    size = f'width="{WIDTH}" height="{height}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    path.write_text("\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]))


def draw_rates(groups: Rates, path: Path) -> None:
    """Each panel has a scale of its own, so that its longest bar fills it."""
    parts, y = [], 8
    for title, rows in groups.items():
        states = list(next(iter(rows.values())))
        parts.append(text(10, y, title, BOLD))
        for column, state in enumerate(states):
            parts.append(text(LABELS + column * COLUMN, y, f"{state}, GB/s", FAINT))
        for name, rates in sorted(rows.items(), key=lambda row: -row[1][states[0]]):
            y += ROW
            parts.append(text(LABELS - 8, y, name, TO_THE_LEFT))
            colour = OURS if name.startswith("tensorlift") else THEIRS
            for column, state in enumerate(states):
                width = BARS * rates[state] / max(each[state] for each in rows.values())
                parts.append(bar(LABELS + column * COLUMN, y, width, colour, f"{rates[state]:.1f}"))
        y += 2 * ROW
    write(parts, y - 12, path)


def verdict(comparison: Comparison) -> str:
    ratio = comparison.ratio
    if ratio.low <= 1 <= ratio.high:
        return "level"
    digits = 0 if ratio.median >= 10 else 1 if ratio.median >= 2 else 2
    return f"{ratio.median:.{digits}f}\N{MULTIPLICATION SIGN} as fast"


def draw_waits(groups: Mapping[str, Sequence[Wait]], path: Path) -> None:
    """Each row has a scale of its own."""
    parts, y, x = (
        [text(WIDTH - 10, 8, "Shorter is better", f"{FAINT} {TO_THE_LEFT}")],
        8,
        LABELS + 20,
    )
    for title, rows in filter(lambda group: group[1], groups.items()):
        parts.append(text(10, y, title, BOLD))
        y += ROW
        for label, found, instead in rows:
            parts.append(text(x - 8, y + 7, label, TO_THE_LEFT))
            parts.append(text(WIDTH - 10, y + 7, verdict(found), f"{BOLD} {TO_THE_LEFT}"))
            sides = (found.seconds, OURS, "Tensorlift"), (found.rival_seconds, THEIRS, instead)
            for seconds, colour, name in sides:
                width = BARS * seconds / max(found.seconds, found.rival_seconds)
                parts.append(bar(x, y, width, colour, f"{seconds:.2f} s, {name}", 12))
                y += 14
            y += 8
        y += 8
    write(parts, y + 4, path)
