"""The project's speed targets, each judged on the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from figures import MIB, NOTHING, geometric_mean, mebibytes, percent, times
from models import GEMMA4_Q8_0, MODELS, QUICK_MODELS
from results import LLAMA, OURS, PARTS, Case, Results, middle

# No engine can do much better than these shares of the machine's limit, so they count as meeting a ratio.
NEAR_LIMIT = {"prefill": 0.75, "decode": 0.85}
LARGE_VOCABULARY = 262144


@dataclass
class Verdict:
    measure: str
    target: str
    measured: str = NOTHING
    met: bool | None = None

    def row(self) -> list[str]:
        word = {None: "not measured", True: "met", False: "**missed**"}[self.met]
        return [self.measure, self.target, self.measured, word]


def of_models(cases: list[Case]) -> str:
    return "" if len(cases) == len(MODELS) else f" ({len(cases)} of the {len(MODELS)} files)"


def mean_ratio(measure: str, cases: list[Case], part: str, peer: str, least: float) -> Verdict:
    verdict = Verdict(measure, f"{least:g}× {peer}")
    if cases := [case for case in cases if case.ratio(part, peer)]:
        ratio = geometric_mean(case.ratio(part, peer) for case in cases)
        share = geometric_mean(case.share_of_limit(part) for case in cases)
        verdict.measured = f"{times(ratio)}, at {percent(share)} of the limit"
        verdict.met = ratio >= least or share >= NEAR_LIMIT[part]
    return verdict


def each_ratio(measure: str, cases: list[Case], part: str, peer: str, least: float) -> Verdict:
    verdict = Verdict(measure, f"{least:g}× {peer}")
    if cases := [case for case in cases if case.ratio(part, peer)]:
        n_met = sum(mean_ratio(measure, [case], part, peer, least).met for case in cases)
        lowest = min(case.ratio(part, peer) for case in cases)
        verdict.measured = f"{n_met} of {len(cases)} files meet it; the lowest is {times(lowest)}"
        verdict.met = n_met == len(cases)
    return verdict


def bounded(
    measure: str, values: list[float], style: Callable[[float], str], word: str, bound: float
) -> Verdict:
    """`word` is "at least" or "at most", and the worst of the values is judged."""
    verdict = Verdict(measure, f"{word} {style(bound)}")
    if values := [value for value in values if value is not None]:
        worst = min(values) if word == "at least" else max(values)
        verdict.measured = style(worst)
        verdict.met = worst >= bound if word == "at least" else worst <= bound
    return verdict


def avx2_cases(results: Results) -> list[Case]:
    """Where AVX2 is the best level, the native builds are the AVX2 builds."""
    if results.records[-1]["setup"]["level"] == "avx2":
        return [case for case in results.cases("speed") if case.model in QUICK_MODELS]
    return results.cases("avx2")


def speed_verdicts(results: Results) -> Iterator[Verdict]:
    cases = results.cases("speed")
    for peer in results.peers():
        measure = "Prefill, geometric mean" + of_models(
            [case for case in cases if case.ratio("prefill", peer)]
        )
        yield mean_ratio(measure, cases, "prefill", peer, 3 if peer == LLAMA else 2)
        yield each_ratio("Prefill, each model", cases, "prefill", peer, 1.5)
    gemma = [case for case in cases if case.model == GEMMA4_Q8_0]
    yield mean_ratio(f"Prefill, {GEMMA4_Q8_0.label}", gemma, "prefill", LLAMA, 5)
    yield each_ratio("Decode, each model", cases, "decode", LLAMA, 2)
    deep = results.cases("depth")
    for depth in sorted({2048, 8192} | {case.depth for case in deep}):
        there = [case for case in deep if case.depth == depth]
        for part, least in zip(PARTS, (2.5, 2), strict=True):
            yield mean_ratio(f"{part.title()} at depth {depth}", there, part, LLAMA, least)
    for part, least in zip(PARTS, (1.5, 1.4), strict=True):
        yield mean_ratio(f"{part.title()} with AVX2 only", avx2_cases(results), part, LLAMA, least)


def footprint_verdicts(results: Results) -> Iterator[Verdict]:
    def in_mib(n_bytes: float) -> str:
        return f"{mebibytes(n_bytes)} MiB"

    starts = [case.ratio("warm_s", LLAMA) for case in results.cases("start")]
    yield bounded(f"Start to first token, warm, against {LLAMA}", starts, times, "at most", 0.1)
    cases = results.cases("daemon")
    for is_large, most in ((False, 64), (True, 96)):
        group = [
            case for case in cases if (case.median("work", "vocabulary") >= LARGE_VOCABULARY) == is_large
        ]
        measure = (
            "The same with 262,144 tokens of vocabulary" if is_large else "RSS beyond weights and KV cache"
        )
        yield bounded(
            measure, [case.median(OURS, "extra_bytes") for case in group], in_mib, "at most", most * MIB
        )
    overheads = [case.median(OURS, "overhead") for case in cases]
    yield bounded("Sampling and publishing, of a step", overheads, percent, "at most", 0.05)
    for who, what in (("busy", "one of two cores busy"), ("crowded", "more threads than cores")):
        shares = [case.ratio("decode", "one", who) for case in results.cases("contention")]
        yield bounded(f"Decode with {what}, of one thread's", shares, percent, "at least", 0.8)


def serving_verdicts(results: Results) -> Iterator[Verdict]:
    cases = results.cases("serving")
    gains = [
        middle(case.samples(lambda values: values[OURS]["batch"] / values[OURS]["single"])) for case in cases
    ]
    yield bounded("Four streams, against our one", gains, times, "at least", 2)
    for measure, what, word, bound in (
        ("Four streams", "batch", "at least", 2),
        ("Time for a burst of alarms", "burst_s", "at most", 0.25),
        ("Peak RAM in the burst", "peak_rss_bytes", "at most", 1),
    ):
        ratios = [case.ratio(what, LLAMA) for case in cases]
        yield bounded(f"{measure}, against llama-server", ratios, times, word, bound)
    cached = [min(case.samples(lambda values: values[OURS]["least_cached"])) for case in cases]
    yield bounded("Cached tokens of the 500, for the first alarm too", cached, str, "at least", 450)
    cases = results.cases("speculation")
    gains = [case.ratio("decode", "plain", "drafted") for case in cases]
    yield bounded("A quoting answer, with speculation", gains, times, "at least", 1.6)
    costs = [case.median("free", "missed") for case in cases]
    yield bounded("Missed drafts on free text", costs, percent, "at most", 0.03)
    cases = results.cases("schema")
    gains = [case.median(OURS, "speedup") for case in cases if case.model.real]
    yield bounded("A triage schema, against token by token", gains, times, "at least", 1.3)
    shares = [case.median(OURS, "mask_mean_share") for case in cases]
    yield bounded("A schema's mask, of a step", shares, percent, "at most", 0.05)


def verdicts(results: Results) -> list[Verdict]:
    return [*speed_verdicts(results), *footprint_verdicts(results), *serving_verdicts(results)]
