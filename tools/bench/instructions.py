#!/usr/bin/env python3
"""Counts instructions per multiply-add in the inner loops of AArch64 objects, since emulation gives no times.

"Of the least" compares with a loop of nothing but the widest multiplying instruction of the same kind.
"""

import argparse
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from figures import table

# Instruction and destination: the kind of arithmetic, and the products that it makes.
PRODUCTS = [
    (r"(s|u|us|su)dot\tv\d+\.4s", "dot", 16),
    (r"[su]m(ull|lal|lsl)2?\tv\d+\.8h", "int8", 8),
    (r"[su]m(ull|lal|lsl)2?\tv\d+\.4s", "int16", 4),
    (r"ml[as]\tv\d+\.8h", "int16", 8),
    (r"fml[as]\tv\d+\.4s", "float", 4),
]
WIDEST = {"dot": 16, "int8": 8, "int16": 8, "float": 4}
BRANCH = re.compile(r"(?:b|b\.\w+|cbn?z|tbn?z)\t(?:.*, )?([0-9a-f]+) <")


@dataclass
class Loop:
    function: str
    offset: int
    body: list[str]

    def products(self) -> Counter[str]:
        found = Counter()
        for pattern, kind, n_products in PRODUCTS:
            found[kind] += n_products * self.count(pattern)
        return +found

    def work(self) -> tuple[str, int]:
        return self.products().most_common(1)[0]

    def count(self, pattern: str) -> int:
        return sum(re.match(pattern, instruction) is not None for instruction in self.body)


def functions(path: Path) -> Iterator[tuple[str, dict[int, str]]]:
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", path]
    for block in subprocess.check_output(command, text=True).split("\n\n"):
        if name := re.match(r"[0-9a-f]+ <(.*)>:", block):
            lines = re.findall(r"^\s+([0-9a-f]+):\t(.*)", block, re.MULTILINE)
            yield name[1], {int(address, 16): instruction for address, instruction in lines}


def successors(code: dict[int, str], address: int) -> list[int]:
    branch = BRANCH.match(code[address])
    goes_on = not re.match(r"(b|br|ret)(\t|$)", code[address])
    targets = [address + 4] * goes_on + ([int(branch[1], 16)] if branch else [])
    return [target for target in targets if target in code]


def reachable(edges: dict[int, list[int]], start: int, within: range) -> set[int]:
    seen, waiting = {start}, [start]
    while waiting:
        new = {address for address in edges.get(waiting.pop(), []) if address in within} - seen
        seen |= new
        waiting += new
    return seen


def inner_loops(name: str, code: dict[int, str]) -> Iterator[Loop]:
    """The loops that multiply, and hold no other that does. Both sides of a branch inside one count."""
    forward = {address: successors(code, address) for address in code}
    backward, spans = {}, []
    for address, targets in forward.items():
        for target in targets:
            backward.setdefault(target, []).append(address)
            spans += [range(target, address + 4, 4)] * (target <= address)
    found = []
    for span in sorted(spans, key=len):
        if not any(inner[0] in span and inner[-1] in span for inner in found):
            cycle = reachable(forward, span[0], span) & reachable(backward, span[-1], span)
            loop = Loop(name, span[0] - min(code), [code[address] for address in cycle])
            if loop.products():
                found.append(span)
                yield loop


def span_of(values: list[float], style: str) -> str:
    low, high = format(min(values), style), format(max(values), style)
    return low if low == high else f"{low} to {high}"


def describe(name: str, loops: list[Loop]) -> list[str]:
    """Loops of one kind and width."""
    kind, n_products = loops[0].work()
    each = [len(loop.body) / n_products for loop in loops]
    spills = [loop.count(r"(ld|st).*\[sp") for loop in loops]
    ratios = [span_of(each, ".2f"), span_of([value * WIDEST[kind] for value in each], ".1f") + "×"]
    return [name, kind, str(len(loops)), str(n_products), span_of(spills, "d"), *ratios]


def summarize(name: str, loops: list[Loop]) -> Iterator[list[str]]:
    """There is one of the widest loops for each tensor type or so. Most narrower ones take remainders."""
    widest = dict(sorted(loop.work() for loop in loops))
    for work in widest.items():
        yield describe(name, [loop for loop in loops if loop.work() == work])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", nargs="+", type=Path, metavar="OBJECT")
    parser.add_argument("--functions", default="matmul|rows|attend", metavar="PATTERN", help="(%(default)s)")
    parser.add_argument("--all", action="store_true", help="list every loop, and not only the widest")
    arguments = parser.parse_args()
    head = ["Function", "Kind", "Loops", "Multiply-adds", "Spills", "Instructions for each", "Of the least"]
    for path in arguments.objects:
        rows = []
        for name, code in functions(path):
            loops = list(inner_loops(name, code)) if re.search(arguments.functions, name) else []
            each = [describe(f"{name}+{loop.offset:#x}", [loop]) for loop in loops]
            rows += each if arguments.all else summarize(name, loops)
        print(f"{path}\n{table(head, rows)}\n")


if __name__ == "__main__":
    main()
