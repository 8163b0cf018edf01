#!/usr/bin/env python3
"""Measures slmd against other engines on the same files, and reports the ratios.

It goes round by round and keeps every finished case, so it can be stopped, and run again to go on.

In a round the engines run one after the other, with the file in the page cache and no warm-up. A figure is
the median of the rounds, and a ratio the median of each round's ratio. In its first round with a model, a
peer tries flash attention, two batch sizes and repacking, and keeps the best. Models from 1B up take the
settings of Qwen3 0.6B, unless --tune-all is given. The sections:

speed        `slmctl bench` against `llama-bench`: random ids, with no tokenizing and no sampling
             and then the fastest way to read the file, of which decode reaches a share
depth        the same, after 2048 and 8192 tokens
avx2         the same, with both engines held to AVX2
types        decode of the tensor types that only llama.cpp writes
threads      slmd with two threads against one
start        from starting the program to its first token; cold is after evicting the file
daemon       the daemon's peak memory after one streamed answer, and its timers of sampling and publishing
contention   decode on two cores, with one of them busy or with four threads
client       one stream with default settings, by an MQTT client's clock, against `llama-bench`
alarms       slmd through Mosquitto against llama-server, each with four slots that already hold the system
             prompt of 500 tokens: greedy JSON under a schema, for one alarm and then for 32 at once
serving      the same servers: greedy streams with distinct prompts and no speculation
speculation  a greedy answer that repeats a procedure, then the time lost to drafts on free answers
schema       a five-field answer under a schema, against as many tokens decoded one by one
"""

import argparse
import fnmatch
import hashlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import local
import report
import serving
from engines import Ours, Peer, Sizes
from models import (
    CACHE,
    GEMMA3_SMALL,
    MODELS,
    OTHER_TYPES,
    QWEN3_LARGE,
    QWEN3_SMALL,
    SMOLLM2_135M,
    SMOLLM2_360M,
    Model,
)
from process import BenchError, say
from results import LLAMA, Results, Values

ABOVE_AVX2 = ("avx_vnni", "avx512", "avx512_vnni")


@dataclass(frozen=True)
class Section:
    measure: Callable[[local.Bench, Model, Sizes], Values]
    models: list[Model] | None = None  # None: all that were selected
    once: bool = False


# In the order of a round: what is cheap comes early, and `start` uses the settings that `speed` found.
SECTIONS = {
    "client": Section(serving.client, [SMOLLM2_135M, SMOLLM2_360M]),
    "alarms": Section(serving.alarms, [SMOLLM2_360M]),
    "serving": Section(serving.serving, [SMOLLM2_360M]),
    "speculation": Section(serving.speculation, [SMOLLM2_360M]),
    "schema": Section(local.schema, [SMOLLM2_360M, GEMMA3_SMALL]),
    "contention": Section(local.contention, [QWEN3_SMALL]),
    "types": Section(local.types, OTHER_TYPES),
    "threads": Section(local.threads, [SMOLLM2_360M, QWEN3_SMALL]),
    "speed": Section(local.speed),
    "daemon": Section(serving.daemon, once=True),
    "start": Section(local.start, [QWEN3_LARGE]),
    "avx2": Section(local.avx2, [SMOLLM2_360M, QWEN3_SMALL]),
    "depth": Section(local.depth, [QWEN3_SMALL], once=True),
}


def section_list(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(SECTIONS):
        raise argparse.ArgumentTypeError(f"no section {unknown.pop()}; there are {', '.join(SECTIONS)}")
    return [name for name in SECTIONS if name in text.split(",")]


def model_list(text: str) -> list[Model]:
    chosen = set()
    for pattern in text.split(","):
        if pattern in ("small", "large"):
            chosen |= {name for name, model in MODELS.items() if model.large == (pattern == "large")}
        elif found := fnmatch.filter(MODELS, f"{pattern}*"):
            chosen |= set(found)
        else:
            raise argparse.ArgumentTypeError(f"no model {pattern}; there are {', '.join(MODELS)}")
    return [model for name, model in MODELS.items() if name in chosen]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return int(text)


def count_list(text: str) -> list[int]:
    return sorted(count(word) for word in text.split(","))


def named_program(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not os.access(path, os.X_OK) or name in ("", LLAMA):
        raise argparse.ArgumentTypeError(f"{text} is not a new name, '=' and the path of a llama-bench")
    return name, Path(path).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--peer", type=named_program, action="append", default=[], metavar="NAME=PATH", help="a llama-bench")
    add("--sections", type=section_list, metavar="A,B", help=f"of {', '.join(SECTIONS)} (all)")
    add(
        "--models",
        type=model_list,
        metavar="A,B",
        help="for speed and daemon: names' starts, small, large (all)",
    )
    add("--subject", type=model_list, metavar="MODEL", help="for the other sections, in place of their own")
    add("--rounds", type=count, default=3, help="to have in the end (3)")
    add("--minutes", type=float, default=float("inf"), help="start no case after this time")
    add("--threads", type=count, default=0, help="(the physical cores)")
    add("--prefill", type=count, default=512, metavar="TOKENS", help="(512)")
    add("--decode", type=count, default=128, metavar="TOKENS", help="(128)")
    add("--depths", type=count_list, default=[2048, 8192], metavar="A,B", help="(2048,8192)")
    add("--tune-all", action="store_true", help="try the peers' settings on the large models too")
    add("--results", type=Path, default=CACHE / "results.jsonl", metavar="FILE", help="(%(default)s)")
    add("--any-build", action="store_true", help="count the results of earlier builds of slmd too")
    add("--report", action="store_true", help="measure nothing; report the last setup in the results")
    add("--prepare", action="store_true", help="only build llama.cpp and get the models")
    add("--docs", type=Path, metavar="DIR", help="rewrite performance.md's tables and speed.svg there")
    add("--build", type=Path, default=Path("build"), metavar="DIR", help="where slmd was built (build)")
    arguments = parser.parse_args()
    arguments.sections = arguments.sections or list(SECTIONS)
    arguments.models = arguments.models or list(MODELS.values())
    return arguments


def models_of(section: str, arguments: argparse.Namespace) -> list[Model]:
    own = SECTIONS[section].models
    return (arguments.subject or own) if own else arguments.models


def build_llama(flavour: str, tunes_all: bool) -> Peer:
    script = Path(__file__).with_name("build-llama-cpp.sh")
    directory = subprocess.check_output([script, flavour], text=True).strip()
    return Peer(LLAMA, Path(directory) / "llama-bench", tunes_all)


def prepare(arguments: argparse.Namespace) -> tuple[local.Bench, str]:
    """Also drops the sections that do not apply to this machine, and gives its kernel level."""
    peers = [build_llama("native", arguments.tune_all)]
    peers += [Peer(name, program, arguments.tune_all) for name, program in arguments.peer]
    for model in [
        QWEN3_SMALL,
        *(model for name in arguments.sections for model in models_of(name, arguments)),
    ]:
        model.get(arguments.build)
    threads = ["-t", arguments.threads] if arguments.threads else []
    machine = Ours(arguments.build).describe(QWEN3_SMALL, *threads)
    applies = {"avx2": machine["cpu"] in ABOVE_AVX2, "contention": len(local.two_cores()) == 2}
    arguments.sections = [name for name in arguments.sections if applies.get(name, True)]
    avx2_peer = build_llama("avx2", arguments.tune_all) if "avx2" in arguments.sections else None
    sizes = Sizes(machine["threads"], arguments.prefill, arguments.decode)
    return local.Bench(arguments.build, sizes, peers, avx2_peer), machine["cpu"]


def describe_setup(bench: local.Bench, level: str) -> dict:
    """All that results must share to be put together."""
    programs = b"".join((bench.build / name).read_bytes() for name in ("slmd", "slmctl"))
    return {
        "processor": local.processor(),
        "level": level,
        "threads": bench.sizes.threads,
        "prefill": bench.sizes.prefill,
        "decode": bench.sizes.decode,
        "build": hashlib.sha256(programs).hexdigest()[:12],
    }


def cases_to_do(arguments: argparse.Namespace, results: Results) -> Iterator[tuple[int, str, Model, int]]:
    for index in range(arguments.rounds):
        for section in arguments.sections:
            for model in models_of(section, arguments):
                for depth in arguments.depths if section == "depth" else [0]:
                    if results.n_rounds(section, model, depth) <= index and not (
                        index and SECTIONS[section].once
                    ):
                        yield index, section, model, depth


def measure(bench: local.Bench, arguments: argparse.Namespace, results: Results, setup: dict) -> bool:
    """False if a case failed."""
    cases, start, succeeded = list(cases_to_do(arguments, results)), time.monotonic(), True
    for number, (index, section, model, depth) in enumerate(cases, 1):
        case_start = time.monotonic()
        minutes = (case_start - start) / 60
        if minutes > arguments.minutes:
            break
        where = f"{section}, {model.name}{f', depth {depth}' if depth else ''}"
        say(f"[{number}/{len(cases)}, {minutes:.1f} min] round {index + 1}: {where}")
        # Repeating inside the process spares computing the depth again.
        sizes = replace(bench.sizes, depth=depth, repeats=arguments.rounds if depth else 1)
        try:
            model.warm()
            values = SECTIONS[section].measure(replace(bench, round=index), model, sizes)
        except (BenchError, OSError) as error:
            say(f"  failed: {error}")
            succeeded = False
            continue
        case = {"section": section, "model": model.name, "depth": depth}
        results.add({"setup": setup, **case, "seconds": time.monotonic() - case_start, "values": values})
    return succeeded


def open_results(arguments: argparse.Namespace, setup: dict) -> Results:
    shared = {key: value for key, value in setup.items() if key != "build" or not arguments.any_build}
    return Results(arguments.results, shared)


def main() -> int:
    arguments, succeeded = parse_arguments(), True
    os.environ.pop("SLMD_CPU", None)  # the peers would not be capped
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that servers are stopped
    if arguments.report:
        if not (records := Results(arguments.results, {}).records):
            raise BenchError(f"{arguments.results} holds no results")
        results = open_results(arguments, records[-1]["setup"])
    else:
        bench, level = prepare(arguments)
        if arguments.prepare:
            return 0
        setup = describe_setup(bench, level)
        results = open_results(arguments, setup)
        try:
            succeeded = measure(bench, arguments, results, setup)
        except KeyboardInterrupt:
            say("Stopped. The same command goes on from here.")
    if results.records:
        report.show(results)
        if arguments.docs:
            report.publish(results, arguments.docs)
    return 0 if succeeded else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
