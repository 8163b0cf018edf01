#!/usr/bin/env python3
"""Measures slmd on this machine, and prints a report to paste into an issue. `make bench-quick` runs this.

It downloads one model of 270 MB and writes one of 400 MB with random weights.
It needs 600 MB of free RAM.
"""

import argparse
import platform
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import local
from engines import Ours, Peer, Sizes
from figures import mebibytes, number, table
from models import QWEN3_SMALL, SMOLLM2_135M
from process import BenchError, run, say
from report import speed_cells, speed_head
from results import LLAMA, OURS, PARTS, Case

SMALL = SMOLLM2_135M
LARGER = replace(QWEN3_SMALL, vocabulary=SMALL)
PREFILL_TOKENS, DECODE_TOKENS, DEPTH = 256, 32, 2048


def read_all(pattern: str) -> list[str]:
    """The texts of those files that this machine has and lets us read."""
    texts = []
    for path in sorted(Path("/").glob(pattern)):
        try:
            texts.append(path.read_text(errors="replace").strip("\0\n "))
        except OSError:
            continue
    return texts


def distinct(pattern: str) -> str:
    return ", ".join(dict.fromkeys(read_all(pattern)))


def temperature() -> str:
    readings = [int(text) for text in read_all("sys/class/thermal/thermal_zone*/temp") if text.isdigit()]
    return f"{max(readings) / 1000:.0f} °C" if readings else ""


def first_line(*command: object) -> str:
    try:
        return run(*command).output.partition("\n")[0]
    except (BenchError, OSError):
        return ""


def describe_machine(build: Path, level: str, temperature_before: str) -> str:
    """Nothing here names the machine or its owner."""
    system = re.search(r'^PRETTY_NAME="?([^"\n]*)', distinct("etc/os-release"), re.MULTILINE)
    memory = re.search(r"MemTotal: *(\d+)", distinct("proc/meminfo"))
    facts = {
        "Board": distinct("sys/firmware/devicetree/base/model"),
        "Processor": f"{local.processor()}, at level `{level}`",
        "Highest clock, kHz": distinct("sys/devices/system/cpu/cpufreq/policy*/scaling_max_freq"),
        "Governor": distinct("sys/devices/system/cpu/cpufreq/policy*/scaling_governor"),
        "RAM": memory and f"{mebibytes(1024 * int(memory[1]))} MiB",
        "System": f"{system[1] if system else 'Linux'}, kernel {platform.release()}",
        "Version": f"{first_line(build / 'slmctl', '--version')} {first_line('git', 'describe', '--always')}",
        "Temperature": temperature_before and f"from {temperature_before} to {temperature()}",
        "Power and heat": first_line("vcgencmd", "get_throttled"),  # on a Pi; 0x0 is good
    }
    return "\n".join(f"- {name}: {value}" for name, value in facts.items() if value)


def measure(bench: local.Bench, n_rounds: int) -> list[tuple[Case, int]]:
    """Half the threads show whether memory is the limit. A depth is computed once, for all its runs."""
    full = bench.sizes
    plan = [(SMALL, full), (SMALL, replace(full, depth=DEPTH, repeats=n_rounds)), (LARGER, full)]
    plan += [(LARGER, replace(full, threads=full.threads // 2))] if full.threads > 1 else []
    cases = [(Case(model, sizes.depth, []), sizes.threads) for model, sizes in plan]
    for index in range(n_rounds):
        for (model, sizes), (case, _) in zip(plan, cases, strict=True):
            if index == 0 or not sizes.depth:
                say(f"Round {index + 1} of {n_rounds}: {model.title}, -t {sizes.threads} -d {sizes.depth}")
                model.warm()
                case.rounds.append(local.speed(replace(bench, round=index), model, sizes))
    return cases


def speeds(cases: list[tuple[Case, int]], peers: list[str]) -> str:
    rows = [
        [case.model.label, str(n_threads), str(case.depth), part, *speed_cells(case, part, peers)]
        + [mebibytes(case.median(OURS, "peak_rss_bytes")), number(case.median(OURS, "bandwidth") / 1e9)]
        for case, n_threads in cases
        for part in PARTS
    ]
    return table(
        ["Tokens/s", "Threads", "Depth", "", *speed_head(peers), "Peak RAM, MiB", "Memory, GB/s"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--llama", type=Path, metavar="PATH", help="a llama-bench to compare with")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3, metavar="N", help="(3)")
    parser.add_argument("--build", type=Path, default=Path("build"), metavar="DIR", help="(build)")
    arguments = parser.parse_args()
    peers = [Peer(LLAMA, arguments.llama.expanduser().absolute())] if arguments.llama else []
    SMALL.get(arguments.build)
    LARGER.get(arguments.build)
    machine, before = Ours(arguments.build).describe(SMALL), temperature()
    sizes = Sizes(machine["threads"], PREFILL_TOKENS, DECODE_TOKENS)
    cases = measure(local.Bench(arguments.build, sizes, peers, None), arguments.rounds)
    print(f"\n### slmd's quick benchmark\n\n{describe_machine(arguments.build, machine['cpu'], before)}\n")
    print(speeds(cases, [peer.name for peer in peers]))
    print(f"\nPrompts of {PREFILL_TOKENS} tokens, and {DECODE_TOKENS} tokens decoded.", end=" ")
    print(f"Medians of {arguments.rounds}, ± half the range. † Random weights of the real shapes.")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")
