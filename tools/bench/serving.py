"""The sections that go through a broker. Each measures one round of one model."""

import json
import subprocess
from pathlib import Path

import prompts
import servers
from engines import Sizes, recall, remember
from local import Bench
from models import Model
from process import BenchError, say
from results import LLAMA, OURS, Values

SYSTEM_TOKENS = 500
OPENING_TOKENS = 32
ALARM_ANSWER_TOKENS = 16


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


def serve(server: servers.Slmd | servers.LlamaServer, openings: list[str], sizes: Sizes) -> dict:
    """The burst comes first, on a server that has seen nothing."""
    greedy = {"temperature": 0}
    burst = server.load(
        [greedy | {"prompt": text, "max_tokens": ALARM_ANSWER_TOKENS} for text in prompts.ALARMS]
    )
    figures = {"burst_s": burst.seconds, "burst_tokens": burst.n_tokens}
    figures["peak_rss_bytes"] = server.process.peak_rss_bytes()
    plain = greedy | {"raw": True, "max_tokens": sizes.decode, "speculate": False}
    single, *batch = [plain | {"prompt": text} for text in openings]
    return figures | {"single": server.load([single]).decode_tok_s, "batch": server.load(batch).decode_tok_s}


def serve_with_llama(program: Path, model: Model, sizes: Sizes, system: str, openings: list[str]) -> dict:
    """The first time, this tries flash attention on and off. Each figure is the best of the settings kept."""
    key = f"{program} {model.name} -t {sizes.threads} -n {sizes.decode}"
    trials = {}
    for choice in sorted(set((recall(key) or {}).values())) or ["off", "on"]:
        with servers.llama_server(program, model, sizes.threads, system, "-fa", choice) as server:
            trials[choice] = serve(server, openings, sizes)
    for_burst = min(trials, key=lambda choice: trials[choice]["burst_s"])
    for_batch = max(trials, key=lambda choice: trials[choice]["batch"])
    remember(key, {"burst": for_burst, "batch": for_batch})
    return trials[for_burst] | {
        part: max(trial[part] for trial in trials.values()) for part in ("single", "batch")
    }


def serving(bench: Bench, model: Model, sizes: Sizes) -> Values:
    system = cut(bench, model, prompts.RULES, SYSTEM_TOKENS)
    openings = [cut(bench, model, text, OPENING_TOKENS) for text in prompts.OPENINGS]
    values = {}
    for name in (OURS, LLAMA) if bench.round % 2 == 0 else (LLAMA, OURS):
        if name == OURS:
            with servers.slmd(bench.build, model, sizes.threads, system) as server:
                values[name] = serve(server, openings, sizes)
        else:
            program = bench.peers[0].program.with_name("llama-server")
            values[name] = serve_with_llama(program, model, sizes, system, openings)
        say(f"  {name}: burst {values[name]['burst_s']:.1f} s, batch {values[name]['batch']:.1f} tokens/s")
    return values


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
