#!/usr/bin/env python3
"""Simulates slmd's and llama.cpp's kernels on Arm cores. `make bench-arm` builds the programs and runs this.

qemu lists the instructions that a kernel executes, and llvm-mca times that list with its model of a core.
Every load hits the first-level cache, and every branch is predicted. The list is timed in pieces, which adds
about 3% to the cycles. llama.cpp is compiled for each core, by gcc and by clang, and ratios are against the
faster of the two.

LLVM has no models of the A76 and the A72, so those of the Neoverse N1 and the A57 stand in. For llama.cpp's
kernels, published runs on a Pi 5 take a quarter more cycles than this gives, and on a Pi 4 up to twice as
many. The models of the A55 and the A53 are crude, and have not been checked.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from figures import number, table, times
from process import BenchError, run, say


@dataclass(frozen=True)
class Core:
    target: str  # for the compilers
    level: str
    model: str  # llvm-mca's options
    width: int  # the most instructions in a cycle
    board: str = ""  # with four such cores
    clock_ghz: float = 0
    memory_gb_s: float = 0  # the best that has been published


CORES = {
    "A76": Core("cortex-a76", "dotprod", "-mcpu=neoverse-n1 -dispatch=8", 4, "Pi 5", 2.4, 13.2),
    "A72": Core("cortex-a72", "neon", "-mcpu=cortex-a57 -dispatch=5", 3, "Pi 4", 1.8, 5.5),
    "A55": Core("cortex-a55", "dotprod", "-mcpu=cortex-a55", 2),
    "A53": Core("cortex-a53", "neon", "-mcpu=cortex-a53", 2),
    "N2": Core("neoverse-n2+nosve", "i8mm", "-mcpu=neoverse-n2", 5),
}
COMPILERS = ("gcc", "clang")
# The bytes of 256 weights.
TYPES = {"Q4_0": 144, "Q5_0": 176, "Q8_0": 272, "Q4_K": 144, "Q5_K": 176, "Q6_K": 210}
TYPES |= {"Q5_1": 192, "Q2_K": 84, "Q3_K": 110, "IQ4_NL": 144, "IQ4_XS": 136}
ATTENTION = "attention"
HEAD_SIZE = 128

# One layer of Qwen3 0.6B in Q4_K_M: its weights, and attention's multiply-adds for each position.
LAYER_WEIGHTS = {"Q4_K": 13 << 20, "Q6_K": 2 << 20}
LAYER_ATTENTION = 16 * 2 * HEAD_SIZE
PROMPT_TOKENS = 512
DEPTHS = (0, 2048)

PIECE_INSTRUCTIONS, PIECE_REPEATS = 300, 5

Block = tuple[int, ...]  # the addresses of instructions that run without a branch


@cache
def disassemble(program: Path) -> dict[str, str]:
    """By address, in hexadecimal."""
    listing = run("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", program).output
    return dict(re.findall(r"^ +([0-9a-f]+):\t(.*)", listing, re.MULTILINE))


def instruction(program: Path, address: int) -> str:
    """Branches lead to one label, and calls become branches, as llvm-mca charges them 100 cycles."""
    text = re.sub(r"[0-9a-f]+ <.*>", "start", disassemble(program)[f"{address:x}"])
    return "b start" if re.match(r"(blr?|br|ret)\b", text) else text


def trace(program: Path, level: str, *arguments: object) -> list[Block]:
    """What runs between the two calls of trace_mark."""
    with tempfile.NamedTemporaryFile("r") as log:
        options = ["-cpu", "max,sve=off", "-E", f"SLMD_CPU={level}", "-d", "in_asm,exec,nochain"]
        run("qemu-aarch64", *options, "-D", log.name, program, *arguments)
        text = log.read()
    blocks = {}
    for block in re.findall(r"^IN:.*\n((?:0x.*\n)+)", text, re.MULTILINE):
        addresses = tuple(int(line.partition(":")[0], 16) for line in block.splitlines())
        blocks[addresses[0]] = addresses
    parts = text.split(" trace_mark\n")
    if len(parts) < 3:
        raise BenchError(f"{program} ran no kernel for {arguments[0]}")
    return [blocks[int(start, 16)] for start in re.findall(r"^Trace .*?/(\w+)/", parts[-2], re.MULTILINE)]


def count_pieces(blocks: list[Block]) -> Counter[Block]:
    """Cuts a trace where a loop turns. Most pieces recur, and llvm-mca is too slow to see them all."""
    pieces, piece = Counter(), ()
    for block in blocks:
        if len(piece) >= PIECE_INSTRUCTIONS and block[0] <= piece[-1]:
            pieces[piece] += 1
            piece = ()
        piece += block
    pieces[piece] += 1
    return pieces


@dataclass(frozen=True)
class Engine:
    program: Path
    core: Core

    def time_pieces(self, pieces: list[Block]) -> list[float]:
        """The cycles of each when it is run over and over. Answers are kept beside the program."""
        lines = ["start:"]
        for piece in pieces:
            lines += ["# LLVM-MCA-BEGIN", *(instruction(self.program, at) for at in piece), "# LLVM-MCA-END"]
        source = "\n".join([*lines, ""])
        options = ["-mtriple=aarch64", f"-iterations={PIECE_REPEATS}", "-all-views=false", "-summary-view"]
        command = ["llvm-mca-22", *options, *self.core.model.split()]
        kept = self.program.parent / "cycles" / hashlib.sha256(f"{command}{source}".encode()).hexdigest()
        if not kept.exists():
            report = subprocess.check_output(command, input=source, text=True, stderr=subprocess.DEVNULL)
            kept.parent.mkdir(exist_ok=True)
            kept.write_text(report)
        return [int(total) / PIECE_REPEATS for total in re.findall(r"Total Cycles: *(\d+)", kept.read_text())]

    def product(self, kind: str, n_rows: int, n_cols: int, n_tokens: int) -> float:
        """In cycles for 256 multiply-adds, as are the figures below."""
        counts = count_pieces(trace(self.program, self.core.level, kind, n_rows, n_cols, n_tokens))
        timed = zip(counts.items(), self.time_pieces(list(counts)), strict=True)
        total = sum(n * max(cycles, len(piece) / self.core.width) for (piece, n), cycles in timed)
        return total * 256 / (n_rows * n_cols * n_tokens)

    def decode(self, kind: str) -> float:
        return self.product(kind, 48, 2048, 1)

    def prefill(self, kind: str) -> float:
        if kind == ATTENTION:  # keys, and then values
            return self.product(kind, 256, HEAD_SIZE, 64) / 2
        # llama.cpp takes four tokens at a time, however many there are.
        return self.product(kind, 48, 1024, 128 if self.program.name == "ours" else 4)


Cycles = dict[tuple[str, str], list[float]]  # by part and kind: ours, then llama.cpp's by each compiler


def simulate(directory: Path, core: Core, kinds: list[str]) -> Cycles:
    engines = [Engine(directory / "ours", core)]
    engines += [Engine(directory / compiler / core.target, core) for compiler in COMPILERS]
    cases = [("prefill", kind) for kind in kinds] + [("decode", kind) for kind in kinds if kind != ATTENTION]

    def measure(case: tuple[str, str]) -> list[float]:
        return [getattr(engine, case[0])(case[1]) for engine in engines]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(cases, pool.map(measure, cases), strict=True))


def ratio(figures: list[float]) -> str:
    return times(min(figures[1:]) / figures[0])


def kernel_table(core: Core, cycles: Cycles) -> str:
    rows = []
    for (part, kind), figures in cycles.items():
        rows.append([kind, part, *map(number, figures), ratio(figures), ""])
        if part == "decode" and core.board:
            rows[-1][-1] = times(4 * core.clock_ghz * TYPES[kind] / figures[0] / core.memory_gb_s)
    memory = f"Over a {core.board}'s {core.memory_gb_s} GB/s" if core.board else ""
    return table(["", "", "slmd", *(f"llama.cpp, {name}" for name in COMPILERS), "Ratio", memory], rows)


def model_ratio(cycles: Cycles, depth: int) -> str:
    work = LAYER_WEIGHTS | {ATTENTION: LAYER_ATTENTION * (depth + PROMPT_TOKENS // 2)}
    engines = range(1 + len(COMPILERS))
    return ratio([sum(n * cycles["prefill", kind][i] for kind, n in work.items()) for i in engines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    kinds = [*TYPES, ATTENTION]
    parser.add_argument("directory", type=Path, help="where the programs were built")
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--kernels", nargs="+", choices=kinds, default=kinds)
    arguments = parser.parse_args()
    for name in arguments.cores:
        say(f"Simulating the {name}")
        core = CORES[name]
        cycles = simulate(arguments.directory, core, arguments.kernels)
        print(f"\n== Simulated {name} at level {core.level}: cycles for 256 multiply-adds")
        print(kernel_table(core, cycles))
        if {*LAYER_WEIGHTS, ATTENTION} <= set(arguments.kernels):
            ratios = ", ".join(f"{model_ratio(cycles, depth)} at depth {depth}" for depth in DEPTHS)
            print(f"Prefill of Qwen3 0.6B Q4_K_M, from these kernels alone: {ratios}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"simulate: {error}")
