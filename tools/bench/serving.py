"""The sections that go through a broker. Each measures one round of one model."""

import json
import statistics
import subprocess
from collections.abc import Callable

import prompts
import servers
from engines import Sizes, recall, remember
from local import Bench
from models import Model
from process import BenchError, say
from results import LLAMA, OURS, Values

SYSTEM_TOKENS = 500
OPENING_TOKENS = 32
ALARM_ANSWER_TOKENS = 64
N_BURST = 32
N_SINGLES = 3
BEST = {"burst_s": min, "alarm_s": min, "batch": max, "single": max}

Server = servers.Slmd | servers.LlamaServer
Drive = Callable[[Server], dict]


def cut(bench: Bench, model: Model, text: str, n_tokens: int) -> str:
    """The most words that have no more tokens."""

    def count(words: list[str]) -> int:
        command = [bench.build / "slmctl", "tokenize", "-m", model.path]
        return len(json.loads(subprocess.check_output(command, input=" ".join(words), text=True)))

    words = text.split(" ")
    while (excess := count(words) - n_tokens) > 0:
        del words[-max(1, excess // 2) :]
    return " ".join(words)


def decode_seconds(final: dict) -> float:
    if final["usage"]["completion_tokens"] < 2:
        raise BenchError("an answer ended at its first token")
    return (final["timing"]["total_ms"] - final["timing"]["ttft_ms"]) / 1000


def daemon(bench: Bench, model: Model, sizes: Sizes) -> Values:
    """A prompt of more than one batch touches all scratch memory. Sampling is left at its defaults."""
    request = {"prompt": prompts.RULES[:750], "raw": True, "max_tokens": min(32, sizes.decode)}
    with servers.slmd(bench.build, model, sizes.threads) as server:
        [final] = server.load([request]).finals
        peak_bytes = server.process.peak_rss_bytes()
        timers = server.telemetry()
    figures = {
        "peak_rss_bytes": peak_bytes,
        "overhead": (timers["sample_seconds_total"] + timers["publish_seconds_total"])
        / decode_seconds(final),
    }
    return {OURS: figures}


def client(bench: Bench, model: Model, sizes: Sizes) -> Values:
    """llama-bench decodes from an empty context, so the prompt is short."""
    request = {"prompt": " ".join(prompts.OPENINGS[1].split()[:8]), "raw": True, "max_tokens": sizes.decode}
    values = {}
    for name in bench.in_turn(OURS, LLAMA):
        if name == OURS:
            with servers.slmd(bench.build, model, sizes.threads) as server:
                load = server.load([request])
            [final] = load.finals
            values[name] = {
                "decode": (load.n_tokens - 1) / load.streaming_seconds,
                "tokens": load.n_tokens,
                "accepted_tokens": final["usage"]["accepted_tokens"],
            }
        else:
            values[name] = {"decode": bench.peers[0].decode(model, sizes).tok_s}
        say(f"  {name}: decode {values[name]['decode']:.1f}")
    return values


def compare(bench: Bench, model: Model, sizes: Sizes, system: str | None, drive: Drive) -> Values:
    """The first time, llama-server tries flash attention on and off. It keeps the best for each figure."""
    program = bench.peers[0].program.with_name("llama-server")
    key = f"{program} {model.name} -t {sizes.threads} -n {sizes.decode} {drive.__name__}"
    values, trials = {}, {}
    for name in bench.in_turn(OURS, LLAMA):
        if name == OURS:
            with servers.slmd(bench.build, model, sizes.threads, system) as server:
                values[name] = drive(server)
        else:
            for choice in sorted(set((recall(key) or {}).values())) or ["off", "on"]:
                with servers.llama_server(program, model, sizes.threads, system, "-fa", choice) as server:
                    trials[choice] = drive(server)
            best = {
                figure: pick(trials, key=lambda choice, figure=figure: trials[choice][figure])
                for figure, pick in BEST.items()
                if figure in trials[choice]
            }
            remember(key, best)
            values[name] = {}
            for figure, choice in best.items():
                values[name] = trials[choice] | values[name] | {figure: trials[choice][figure]}
        say(
            f"  {name}: "
            + ", ".join(f"{what} {values[name][what]:.3g}" for what in BEST if what in values[name])
        )
    return values


def triage(server: Server) -> dict:
    """No alarm comes twice. The first ones bring the system prompt into every slot, and are not timed."""
    settings = {"temperature": 0, "max_tokens": ALARM_ANSWER_TOKENS, "schema": prompts.TRIAGE}
    requests = [settings | {"prompt": text} for text in prompts.ALARMS]
    burst, others = requests[:N_BURST], requests[N_BURST:]
    server.load([others.pop()])
    server.load([others.pop() for _ in range(servers.N_SLOTS)])
    singles, together = [server.load([request]) for request in others[:N_SINGLES]], server.load(burst)
    for final in (final for load in [*singles, together] for final in load.finals):
        if final["usage"]["cached_tokens"] < SYSTEM_TOKENS * 0.95:
            raise BenchError(f"an alarm did not find the system prompt in the cache: {final}")
        if json.loads(final["text"]).keys() != prompts.TRIAGE["properties"].keys():
            raise BenchError(f"an answer does not fit the schema: {final}")
    return {
        "alarm_s": statistics.median(load.seconds for load in singles),
        "burst_s": together.seconds,
        "burst_tokens": together.n_tokens,
        "peak_rss_bytes": server.process.peak_rss_bytes(),
    }


def alarms(bench: Bench, model: Model, sizes: Sizes) -> Values:
    return compare(bench, model, sizes, cut(bench, model, prompts.RULES, SYSTEM_TOKENS), triage)


def serving(bench: Bench, model: Model, sizes: Sizes) -> Values:
    plain = {"temperature": 0, "raw": True, "max_tokens": sizes.decode, "speculate": False}
    single, *batch = [
        plain | {"prompt": cut(bench, model, text, OPENING_TOKENS)} for text in prompts.OPENINGS
    ]

    def streams(server: Server) -> dict:
        return {"single": server.load([single]).decode_tok_s, "batch": server.load(batch).decode_tok_s}

    return compare(bench, model, sizes, None, streams)


def speculation(bench: Bench, model: Model, sizes: Sizes) -> Values:
    values = {}
    with servers.slmd(bench.build, model, sizes.threads) as server:
        for name in ("plain", "drafted") if bench.round % 2 == 0 else ("drafted", "plain"):
            settings = {"temperature": 0, "max_tokens": sizes.decode, "speculate": name == "drafted"}
            [final] = server.load([settings | {"prompt": prompts.QUOTING}]).finals
            values[name] = {"decode": final["timing"]["decode_tok_s"], "text": final["text"]}
    if values["plain"]["text"] != values["drafted"]["text"]:
        raise BenchError(f"speculation changed the answer: {values}")
    return values
