"""Repeat measurements fairly, and lay them out as a Markdown table."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .sides import Side

COLUMNS = {
    "case": 44,
    "unit": 9,
    "stream": 9,
    "heap": 9,
    "trigger": 9,
    "× heap": 6,
    "target": 6,
    "verdict": 7,
}

# One figure for each side, by its name.
Figures = dict[str, float]


def interleave(
    sides: Sequence[Side], runs: int, measure: Callable[[Side], Sequence[float]]
) -> list[Figures]:
    """Give the medians of each figure that `measure` returns. The sides take turns to go first."""
    samples: defaultdict[int, defaultdict[str, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for run in range(runs):
        first = run % len(sides)
        for side in (*sides[first:], *sides[:first]):
            for position, figure in enumerate(measure(side)):
                samples[position][side.name].append(figure)
    return [
        {name: statistics.median(figures) for name, figures in by_side.items()}
        for by_side in samples.values()
    ]


@dataclass(frozen=True)
class Result:
    label: str
    unit: str
    figures: Figures
    # A ratio to the heap: a ceiling for a time, a floor for a rate.
    target: float | None = None

    def markdown(self) -> str:
        is_time = self.unit == "ms"
        ratio = self.figures["stream"] / self.figures["heap"]
        figures = [
            format(self.figures[name], ".3f" if is_time else ",.0f") if name in self.figures else ""
            for name in ("stream", "heap", "trigger")
        ]
        target = verdict = ""
        if self.target is not None:
            target = f"{'≤' if is_time else '≥'} {self.target:g}"
            met = ratio <= self.target if is_time else ratio >= self.target
            verdict = "met" if met else "missed"
        return line([self.label, self.unit, *figures, f"{ratio:.2f}", target, verdict])


def table_header(columns: dict[str, int] = COLUMNS) -> str:
    rule = ["-" * width for width in columns.values()]
    return f"{line(list(columns), columns)}\n{line(rule, columns)}"


def line(cells: list[str], columns: dict[str, int] = COLUMNS) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, columns.values(), strict=True))
    return f"| {' | '.join(padded)} |"
