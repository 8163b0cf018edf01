"""How figures are written. A figure that was not measured is None, and shows as a dash."""

import statistics
from collections.abc import Iterable

from results import Case

MIB = 1 << 20
NOTHING = "–"


def number(value: float | None) -> str:
    """Three significant digits, or all those before the point."""
    if value is None:
        return NOTHING
    return f"{value:.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f}"


def times(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.{2 if value >= 0.1 else 3}f}×"


def percent(value: float | None) -> str:
    return NOTHING if value is None else f"{100 * value:.{0 if value >= 0.1 else 1}f}%"


def mebibytes(value: float | None) -> str:
    return NOTHING if value is None else f"{value / MIB:.0f}"


def with_spread(case: Case, who: str, what: str) -> str:
    spread = case.spread(who, what)
    return number(case.median(who, what)) + ("" if spread is None else f" ±{100 * spread:.0f}%")


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.geometric_mean(known) if known else None


def table(head: list[str], rows: list[list[str]]) -> str:
    """In Markdown, padded so that it reads in a terminal too."""
    if not rows:
        return "Not measured."
    widths = [max(len(row[i]) for row in [head, *rows]) for i in range(len(head))]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
