"""The README's chart: speed as a multiple of llama.cpp's, which puts all on one axis."""

import math
from collections.abc import Iterator
from xml.sax.saxutils import escape

from figures import number
from results import LLAMA, OURS, PARTS, Case, Results

WIDTH, LABEL_WIDTH, PANEL_WIDTH, VALUE_WIDTH = 880, 180, 345, 80
TOP, BAR, GAP = 108, 11, 10
OUR_COLOUR, PEER_COLOURS = "#0969da", ["#8c959f", "#d4a72c", "#8250df", "#1a7f37"]
INK, FAINT_INK, GRID = "#1f2328", "#59636e", "#d8dee4"


def text(x: float, y: float, words: str, size: int = 12, colour: str = INK, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{colour}" {more}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def panel(left: int, cases: list[Case], part: str, colours: dict[str, str]) -> Iterator[str]:
    row_height = BAR * len(colours) + GAP
    most = math.ceil(max(case.ratio(part, LLAMA, who) or 0 for case in cases for who in colours))
    unit, bottom = (PANEL_WIDTH - VALUE_WIDTH) / most, TOP + len(cases) * row_height
    for multiple in range(0, most + 1, math.ceil(most / 8)):
        yield box(left + multiple * unit, TOP - 6, 1, bottom - TOP + 2, GRID)
        yield text(left + multiple * unit, bottom + 10, f"{multiple}×", 11, FAINT_INK, 'text-anchor="middle"')
    for row, case in enumerate(cases):
        for i, (who, colour) in enumerate(colours.items()):
            if ratio := case.ratio(part, LLAMA, who):
                y, value = TOP + row * row_height + i * BAR, number(case.median(who, part))
                yield box(left, y, ratio * unit, BAR - 1, colour)
                value, ink = (f"{value} ({ratio:.1f}×)", colour) if who == OURS else (value, FAINT_INK)
                yield text(left + ratio * unit + 4, y + BAR - 2, value, 10, ink)


def draw(results: Results) -> str:
    cases, setup = results.cases("speed"), results.records[-1]["setup"]
    colours = {OURS: OUR_COLOUR} | dict(zip(results.peers(), PEER_COLOURS, strict=False))
    row_height = BAR * len(colours) + GAP
    height = TOP + len(cases) * row_height + 44
    title = f"Speed on the same GGUF file, as a multiple of {LLAMA}'s"
    machine = (
        f"{setup['processor']}, {setup['threads']} threads, {setup['level']}. Labels are tokens per second."
    )
    shapes = [box(0, 0, WIDTH, height, "#ffffff"), text(16, 26, title, 16, more='font-weight="600"')]
    shapes.append(text(16, 45, machine, 12, FAINT_INK))
    for i, (who, colour) in enumerate(colours.items()):
        shapes += [box(16 + 120 * i, 57, 11, 11, colour), text(32 + 120 * i, 67, who)]
    for row, case in enumerate(cases):
        y = TOP + (row + 0.5) * row_height - GAP / 2 + 4
        shapes.append(text(LABEL_WIDTH - 10, y, case.model.label, more='text-anchor="end"'))
    for i, part in enumerate(PARTS):
        left = LABEL_WIDTH + i * PANEL_WIDTH
        shapes.append(
            text(left, TOP - 14, f"{part.title()}, {setup[part]} tokens", 13, more='font-weight="600"')
        )
        shapes += panel(left, cases, part, colours)
    shapes.append(text(16, height - 12, "† Random weights of the real shapes.", 11, FAINT_INK))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif"><title>{title}</title>'
    )
    return "\n".join([head, *shapes, "</svg>\n"])
