"""Draw the ratios of a Markdown page's tables as bars: chart.py PAGE >CHART.svg"""

import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

# The columns to draw, each with its panel's title. Only rates are drawn, so longer is better.
PANELS = {
    "× heap": "Speed over a plain table's, which runs no query",
    "stored × Flink": "Nexmark from stored input: speed over Flink's",
}
LEFT, WIDTH, LINE = 190, 480, 16
LEAST, MOST = 0.25, 16


def ratios(page: str, column: str) -> Iterator[tuple[str, float]]:
    """From the first table that has the column."""
    table = next(block for block in page.split("\n\n") if f"| {column} |" in block)
    header, _, *rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
    for row in rows:
        if "ms" not in row and row[header.index(column)]:
            yield row[1], float(row[header.index(column)])


def place(ratio: float) -> int:
    return LEFT + round(WIDTH * math.log(ratio / LEAST) / math.log(MOST / LEAST))


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def bar(y: int, label: str, ratio: float) -> Iterator[str]:
    start, end = sorted((place(1), place(ratio)))
    colour = "#2b6cb0" if ratio >= 1 else "#c53030"
    yield text(LEFT - 8, y, label, 'text-anchor="end"')
    yield f'<rect x="{start}" y="{y - 10}" width="{end - start + 1}" height="12" fill="{colour}"/>'
    yield text(end + 6, y, f"{ratio:.2f}")


def chart(page: str) -> str:
    parts = []
    y = 0
    for column, title in PANELS.items():
        y += 2 * LINE
        parts.append(text(8, y, f"{title} (logarithmic)", 'font-weight="bold"'))
        y += LINE // 2
        for label, ratio in ratios(page, column):
            y += LINE
            parts.extend(bar(y, label, ratio))
    size = f'width="{LEFT + WIDTH + 60}" height="{y + LINE}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([svg, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    print(chart(Path(sys.argv[1]).read_text()))
