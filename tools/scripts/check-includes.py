#!/usr/bin/env python3
"""Checks that includes point one way. Run it from the repository's root."""

import graphlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# A part of the daemon may include itself and the rows below its own.
LAYERS = [
    ["daemon"],  # main.c and loop.c
    ["daemon/front"],
    ["daemon/core"],
    ["daemon/request"],
    ["daemon/config"],
    ["daemon/mqtt", "daemon/search", "daemon/store"],
    ["daemon/util"],
    ["engine/engine.h", "engine/encoder.h", "engine/base"],
]
# What the files under a folder may not include, not even through another header.
FORBIDDEN = {
    "daemon/core": r"daemon/mqtt/client\.h|MQTT\w+\.h",
    "tools": r"daemon/(front/.*|core/.*|[^/]*)|tests/.*",
    "engine": r"(daemon|tools|tests)/.*",
}
ROWS = {part: row for row, parts in enumerate(LAYERS) for part in parts}


@cache
def includes(file: str) -> list[str]:
    """Our own headers come as paths from the root, found as the compiler finds them."""
    found = []
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', Path(file).read_text(), re.MULTILINE):
        places = [Path(file).parent / name, Path("engine", name), Path(name)]
        found.append(next((os.path.normpath(place) for place in places if place.is_file()), name))
    return found


def own_includes(file: str) -> list[str]:
    return [header for header in includes(file) if os.path.isfile(header)]


def reached_from(file: str) -> dict[str, str]:
    """Every header that the file brings in, each with a file that includes it."""
    reached, waiting = {}, [file]
    while waiting:
        current = waiting.pop()
        waiting += [header for header in own_includes(current) if header not in reached]
        reached = dict.fromkeys(includes(current), current) | reached
    return reached


def part_of(file: str) -> str:
    """Its folder, two levels deep. Each file at the top of the engine is a part of its own."""
    top, second, *rest = file.split("/")
    return f"{top}/{second}" if rest or top == "engine" else top


def layer_faults(file: str) -> Iterator[str]:
    part = part_of(file)
    if part not in ROWS:
        yield f"{file}: {part} has no row in {Path(__file__).name}"
        return
    for header in own_includes(file):
        if part_of(header) != part and ROWS.get(part_of(header), 0) <= ROWS[part]:
            yield f"{file}: includes {header}, which is not below {part}"


def forbidden_faults(file: str) -> Iterator[str]:
    for folder, pattern in FORBIDDEN.items():
        if file.startswith(f"{folder}/"):
            for header, includer in reached_from(file).items():
                if re.fullmatch(pattern, header):
                    yield f"{includer}: includes {header}, which {folder} may not use"


def cycle_faults(files: list[str]) -> Iterator[str]:
    graph = graphlib.TopologicalSorter()
    for file in files:
        graph.add(part_of(file), *set(map(part_of, own_includes(file))) - {part_of(file)})
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        yield f"a cycle of includes: {' > '.join(reversed(error.args[1]))}"


def main() -> int:
    daemon, engine, tools = (
        [str(path) for path in Path(top).rglob("*.[ch]")] for top in ("daemon", "engine", "tools")
    )
    faults = set(cycle_faults(engine))
    if not (daemon and engine and tools):
        faults.add("there are no sources in daemon, engine or tools")
    for file in daemon:
        faults.update(layer_faults(file))
    for file in daemon + engine + tools:
        faults.update(forbidden_faults(file))
    for fault in sorted(faults):
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
