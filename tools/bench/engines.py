"""Prefill and decode speed, from `slmctl bench` and from a peer's `llama-bench` at its best settings."""

import json
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from models import CACHE, MODELS, QWEN3_SMALL, Model
from process import BenchError, Outcome, run
from results import OURS, PARTS

Settings = dict[str, str]  # option: value
SETTINGS_FILE = CACHE / "settings.json"


@dataclass(frozen=True)
class Sizes:
    threads: int
    prefill: int
    decode: int
    depth: int = 0
    repeats: int = 1


@dataclass
class Speed:
    tok_s: float
    peak_rss_bytes: int
    settings: Settings = field(default_factory=dict)


def recall(key: str) -> dict | None:
    return json.loads(SETTINGS_FILE.read_text()).get(key) if SETTINGS_FILE.exists() else None


def remember(key: str, value: dict) -> None:
    known = json.loads(SETTINGS_FILE.read_text()) if SETTINGS_FILE.exists() else {}
    draft = SETTINGS_FILE.with_suffix(".part")
    draft.write_text(json.dumps(known | {key: value}, indent=1))
    draft.replace(SETTINGS_FILE)


def as_words(settings: Settings) -> list[str]:
    return [word for pair in settings.items() for word in pair]


class Ours:
    name = OURS

    def __init__(self, build: Path, *wrapper: str) -> None:
        self.slmctl = [*wrapper, build / "slmctl"]

    def measure(self, model: Model, sizes: Sizes) -> dict[str, Speed]:
        options = {"-m": model.path, "-t": sizes.threads, "-p": sizes.prefill, "-n": sizes.decode}
        options |= {"-d": sizes.depth, "-r": sizes.repeats}
        report = json.loads(run(*self.slmctl, "bench", *as_words(options), "--no-warmup", "--json").output)
        return {part: Speed(report[f"{part}_tok_s"], report["peak_rss_bytes"]) for part in PARTS}

    def describe(self, model: Model, *options: object) -> dict:
        """The level, the threads and the model's sizes, with nothing measured."""
        return json.loads(
            run(*self.slmctl, "bench", "-m", model.path, *options, "-p", 0, "-n", 0, "--json").output
        )

    def first_token(self, model: Model, sizes: Sizes) -> Outcome:
        return run(*self.slmctl, "run", "-m", model.path, "-t", sizes.threads, "--raw", "-n", 1, "Hello")


class Peer:
    def __init__(self, name: str, program: Path, tunes_all: bool = False) -> None:
        self.name, self.program, self.tunes_all = name, program, tunes_all
        self.help = run(program, "--help").output
        self.fixed = ["-o", "json", *(["--no-warmup"] if self.knows("--no-warmup") else ["-w", "0"])]
        # Each option's likelier value, and its other one.
        choices = {"-fa": ("1", "0"), "-ub": ("512", "128"), "-rtr": ("1", "0")}
        self.choices = {option: values for option, values in choices.items() if self.knows(option)}

    def knows(self, option: str) -> bool:
        return re.search(rf"^\s+{option}\b", self.help, re.MULTILINE) is not None

    def measure(self, model: Model, sizes: Sizes) -> dict[str, Speed]:
        """The first time, this tries the settings, and the best trial is the result."""
        if settings := self.best_settings(model, sizes):
            return self.run_parts(model, sizes, settings)
        best = self.run_parts(model, sizes, {part: self.likely_settings(part) for part in PARTS})
        for option in ["-fa"] if sizes.depth else self.choices:
            other = {option: self.choices[option][1]}
            trials = {part: best[part].settings | other for part in PARTS if option in best[part].settings}
            for part, speed in self.run_parts(model, sizes, trials).items():
                best[part] = max(best[part], speed, key=lambda speed: speed.tok_s)
        remember(self.key(model, sizes, sizes.depth > 0), {part: best[part].settings for part in PARTS})
        return best

    def decode(self, model: Model, sizes: Sizes) -> Speed:
        """The better of flash attention on and off."""
        trials = [
            {"decode": self.likely_settings("decode") | {"-fa": value}} for value in self.choices["-fa"]
        ]
        speeds = [self.run_parts(model, sizes, settings)["decode"] for settings in trials]
        return max(speeds, key=lambda speed: speed.tok_s)

    def first_token(self, model: Model, sizes: Sizes, *more: str) -> Outcome:
        best = self.best_settings(model, sizes)
        settings = best["prefill"] if best else self.likely_settings("prefill")
        options = {"-m": model.path, "-t": sizes.threads, "-p": 0, "-n": 1, "-r": 1} | settings
        return run(self.program, *self.fixed, *as_words(options), *more, until="samples_ts")

    def likely_settings(self, part: str) -> Settings:
        return {
            option: values[0]
            for option, values in self.choices.items()
            if option != "-ub" or part == "prefill"
        }

    def key(self, model: Model, sizes: Sizes, is_deep: bool) -> str:
        """All depths share the settings of the first to be measured."""
        where = "at depth" if is_deep else "from the start"
        return f"{self.program} {model.name} -t {sizes.threads} -p {sizes.prefill} -n {sizes.decode} {where}"

    def best_settings(self, model: Model, sizes: Sizes) -> dict[str, Settings] | None:
        settings = recall(self.key(model, sizes, sizes.depth > 0))
        if settings or not model.large or self.tunes_all:
            return settings
        return recall(self.key(MODELS[f"{QWEN3_SMALL.shape}-{model.quantization}"], sizes, sizes.depth > 0))

    def run_parts(self, model: Model, sizes: Sizes, settings: dict[str, Settings]) -> dict[str, Speed]:
        """Parts whose settings agree share a process, and with it the load and the depth's prefill."""
        parts = list(settings)
        agree = len(parts) == 2 and settings["decode"].items() <= settings["prefill"].items()
        speeds = {}
        for group in [parts] if agree else [[part] for part in parts]:
            options = {"-m": model.path, "-t": sizes.threads, "-r": sizes.repeats} | settings[group[0]]
            options |= {"-p": sizes.prefill * ("prefill" in group), "-n": sizes.decode * ("decode" in group)}
            options |= {"-d": sizes.depth} if sizes.depth else {}
            outcome = run(self.program, *self.fixed, *as_words(options))
            # Not read as JSON: some peers print their remarks in the middle of it.
            lists = re.findall(r'"samples_ts": (\[.*?\])', outcome.output)
            if len(lists) != len(group):
                raise BenchError(f"{self.program} gave {len(lists)} results for {len(group)} tests")
            for part, samples in zip(group, lists, strict=True):
                tok_s = statistics.median(json.loads(samples))
                speeds[part] = Speed(tok_s, outcome.peak_rss_bytes, settings[part])
        return speeds
