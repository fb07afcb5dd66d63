"""Draw the comparison with the peers as an SVG picture."""

from collections.abc import Mapping
from html import escape
from pathlib import Path

LABELS, BARS, ROW = 190, 250, 22
COLUMN = BARS + 60

# Each group's rows, and each row's GB/s in each state.
Rates = Mapping[str, Mapping[str, Mapping[str, float]]]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 15:.0f}"{style and " " + style}>{escape(words)}</text>'


def draw(groups: Rates, path: Path) -> None:
    """Each panel has a scale of its own, so that its longest bar fills it."""
    parts, y = [], 8
    for title, rows in groups.items():
        states = list(next(iter(rows.values())))
        parts.append(text(10, y, title, 'font-weight="bold"'))
        for column, state in enumerate(states):
            parts.append(text(LABELS + column * COLUMN, y, f"{state}, GB/s", 'fill="#57606a"'))
        for name, rates in sorted(rows.items(), key=lambda row: -row[1][states[0]]):
            y += ROW
            parts.append(text(LABELS - 8, y, name, 'text-anchor="end"'))
            colour = "#0969da" if name.startswith("tensorlift") else "#afb8c1"
            for column, state in enumerate(states):
                x = LABELS + column * COLUMN
                width = BARS * rates[state] / max(each[state] for each in rows.values())
                parts.append(
                    f'<rect x="{x}" y="{y + 3}" width="{width:.0f}" height="16" fill="{colour}"/>'
                )
                parts.append(text(x + width + 5, y, f"{rates[state]:.1f}"))
        y += 2 * ROW
    size = f'width="{LABELS + 2 * COLUMN}" height="{y - 12}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    ]
    lines += [f'<rect {size} fill="white"/>', *parts, "</svg>"]
    path.write_text("\n".join(lines) + "\n")
