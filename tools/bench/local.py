"""The sections that need no broker. Each measures one round of one model."""

import json
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from engines import Ours, Peer, Sizes, as_words
from models import Model
from process import BenchError, background, run, say
from results import LLAMA, OURS, PARTS, Values

Engine = TypeVar("Engine")


@dataclass
class Bench:
    build: Path
    sizes: Sizes
    peers: list[Peer]  # llama.cpp first
    avx2_peer: Peer | None
    round: int = 0

    def in_turn(self, *engines: Engine) -> Iterator[Engine]:
        """Each round starts with another."""
        first = self.round % len(engines)
        yield from engines[first:] + engines[:first]


def compare(bench: Bench, model: Model, sizes: Sizes, peers: list[Peer], *wrapper: str) -> Values:
    values = {}
    for engine in bench.in_turn(Ours(bench.build, *wrapper), *peers):
        try:
            speeds = engine.measure(model, sizes)
        except BenchError as error:
            if engine not in bench.peers[1:]:
                raise
            say(f"  left out: {error}")  # a further peer need not know every family
            continue
        values[engine.name] = {"peak_rss_bytes": max(speed.peak_rss_bytes for speed in speeds.values())}
        for part in PARTS:
            values[engine.name][part] = speeds[part].tok_s
            values[engine.name][f"{part}_settings"] = " ".join(as_words(speeds[part].settings))
        say(f"  {engine.name}: " + ", ".join(f"{part} {speeds[part].tok_s:.1f}" for part in PARTS))
    return values


def speed(bench: Bench, model: Model, sizes: Sizes) -> Values:
    values = compare(bench, model, sizes, bench.peers)
    weight_bytes = Ours(bench.build).describe(model)["weight_bytes"]
    bandwidth = float(run(bench.build / "bench-bandwidth", "-m", model.path, "-t", sizes.threads).output)
    values[OURS] |= {
        "bandwidth": bandwidth,
        "bandwidth_share": values[OURS]["decode"] * weight_bytes / bandwidth,
    }
    return values


def types(bench: Bench, model: Model, sizes: Sizes) -> Values:
    ours, llama, values = Ours(bench.build), bench.peers[0], {}
    for engine in bench.in_turn(ours, llama):
        if engine is ours:
            values[OURS] = {"decode": ours.measure(model, replace(sizes, prefill=0))["decode"].tok_s}
        else:
            values[LLAMA] = {"decode": llama.decode(model, sizes).tok_s}
    return values


def threads(bench: Bench, model: Model, sizes: Sizes) -> Values:
    values = {}
    for name, count in bench.in_turn(("one", 1), ("two", 2)):
        speeds = Ours(bench.build).measure(model, replace(sizes, threads=count))
        values[name] = {part: speeds[part].tok_s for part in PARTS}
    return values


def depth(bench: Bench, model: Model, sizes: Sizes) -> Values:
    return compare(bench, model, sizes, bench.peers[:1])


def avx2(bench: Bench, model: Model, sizes: Sizes) -> Values:
    return compare(bench, model, sizes, [bench.avx2_peer], "env", "SLMD_CPU=avx2")


def start(bench: Bench, model: Model, sizes: Sizes) -> Values:
    values = {}
    for engine in bench.in_turn(Ours(bench.build), *bench.peers):
        model.evict()
        cold = engine.first_token(model, sizes)
        model.warm()
        warm = engine.first_token(model, sizes)
        values[engine.name] = {"warm_s": warm.seconds, "peak_rss_bytes": warm.peak_rss_bytes}
        if cold.disk_bytes > model.path.stat().st_size / 2:
            values[engine.name]["cold_s"] = cold.seconds
        else:
            say("  no cold figure: the file stayed in memory, or this system does not count reads")
    if bench.peers[0].knows("--repack"):
        warm = bench.peers[0].first_token(model, sizes, "--repack", "0")
        values[f"{LLAMA} without repacking"] = {"warm_s": warm.seconds, "peak_rss_bytes": warm.peak_rss_bytes}
    return values


def schema(bench: Bench, model: Model, sizes: Sizes) -> Values:
    report = run(bench.build / "bench-schema", "-m", model.path, "-t", sizes.threads, "-r", 3).output
    return {OURS: json.loads(report)}


def processor() -> str:
    """A board with big and little cores has two names."""
    names = re.findall(r"^ *Model name: *(.*)", run("env", "LC_ALL=C", "lscpu").output, re.MULTILINE)
    return " and ".join(names) or platform.machine()


def two_cores() -> list[int]:
    by_core = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings.read_text() if siblings.exists() else cpu, cpu)
    return list(by_core.values())[:2]


def contention(bench: Bench, model: Model, sizes: Sizes) -> Values:
    first, second = two_cores()
    ours = Ours(bench.build, "taskset", "-c", f"{first},{second}")

    def decode(threads: int) -> dict:
        return {"decode": ours.measure(model, replace(sizes, prefill=0, threads=threads))["decode"].tok_s}

    with background("taskset", "-c", second, "sh", "-c", "while :; do :; done"):
        busy, one_busy = decode(2), decode(1)
    return {"busy": busy, "one_busy": one_busy, "one": decode(1), "crowded": decode(4)}
