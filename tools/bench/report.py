"""The tables: all are printed, and those that have marks in performance.md are written there."""

import re
from collections import Counter
from pathlib import Path

import chart
from figures import NOTHING, geometric_mean, mebibytes, number, percent, table, times, with_spread
from process import BenchError
from results import LLAMA, OURS, PARTS, Case, Results


def machine(results: Results) -> str:
    setup = results.records[-1]["setup"]
    return (
        f"{setup['processor']}, {setup['threads']} threads at level `{setup['level']}`; "
        f"prompts of {setup['prefill']} tokens, {setup['decode']} tokens decoded."
    )


def speed_and_ratios(case: Case, part: str, peers: list[str]) -> str:
    ratios = "/".join(times(case.ratio(part, peer)) for peer in peers)
    return f"{number(case.median(OURS, part))} ({ratios})"


def summary(results: Results) -> str:
    cases, peers = results.cases("speed"), results.peers()
    rows = [
        [
            case.model.label,
            *(speed_and_ratios(case, part, peers) for part in PARTS),
            percent(case.median(OURS, "bandwidth_share")),
            mebibytes(case.median(OURS, "peak_rss_bytes")),
        ]
        for case in cases
    ]
    if len(cases) > 1:
        means = [
            "/".join(times(geometric_mean(case.ratio(part, peer) for case in cases)) for peer in peers)
            for part in PARTS
        ]
        share = geometric_mean(case.median(OURS, "bandwidth_share") for case in cases)
        rows.append(["Geometric mean", *means, percent(share), ""])
    head = ["Model", "Prefill", "Decode", "Bandwidth used", "Peak RAM, MiB"]
    return f"{machine(results)}\n\n{table(head, rows)}"


def speed_cells(case: Case, part: str, peers: list[str]) -> list[str]:
    cells = [with_spread(case, OURS, part)]
    for peer in peers:
        cells += [with_spread(case, peer, part), times(case.ratio(part, peer))]
    return cells


def speed_head(peers: list[str]) -> list[str]:
    return [OURS, *(title for peer in peers for title in (peer, "Ratio"))]


def speeds(results: Results, part: str) -> str:
    cases, peers = results.cases("speed"), results.peers()
    rows = [[case.model.label, str(len(case.rounds)), *speed_cells(case, part, peers)] for case in cases]
    if len(cases) > 1:
        means = ["Geometric mean", "", ""]
        for peer in peers:
            means += ["", times(geometric_mean(case.ratio(part, peer) for case in cases))]
        rows.append(means)
    return table(["Tokens/s", "Rounds", *speed_head(peers)], rows)


def against_llama(cases: list[Case]) -> str:
    rows = [
        [
            case.model.label,
            part + (f" at {case.depth}" if case.depth else ""),
            *speed_cells(case, part, [LLAMA]),
        ]
        for case in cases
        for part in PARTS
    ]
    return table(["Tokens/s", "", *speed_head([LLAMA])], rows)


def settings(results: Results) -> str:
    def used(case: Case, peer: str, part: str) -> str:
        return f"`{case.rounds[-1][peer][f'{part}_settings']}`" if peer in case.rounds[-1] else NOTHING

    columns = [(peer, part) for peer in results.peers() for part in PARTS]
    rows = [
        [
            case.model.label + (f" at {case.depth}" if case.depth else ""),
            *(used(case, *column) for column in columns),
        ]
        for case in results.cases("speed") + results.cases("depth")
    ]
    return table(["", *(f"{peer}, {part}" for peer, part in columns)], rows)


def start(results: Results) -> str:
    rows = []
    for case in results.cases("start"):
        for who in sorted(
            {who for values in case.rounds for who in values}, key=lambda who: (who != OURS, who)
        ):
            seconds = [with_spread(case, who, cache) for cache in ("warm_s", "cold_s")]
            rows.append([case.model.label, who, *seconds, mebibytes(case.median(who, "peak_rss_bytes"))])
    return table(["", "Engine", "Warm, s", "Cold, s", "Peak RSS, MiB"], rows)


def memory(results: Results) -> str:
    engines = [OURS, *results.peers()]
    rows = [
        [case.model.label, *(mebibytes(case.median(who, "peak_rss_bytes")) for who in engines)]
        for case in results.cases("speed")
    ]
    return table(["Peak RSS, MiB", *engines], rows)


def daemon(results: Results) -> str:
    rows = [
        [
            case.model.label,
            mebibytes(case.median(OURS, "peak_rss_bytes")),
            percent(case.median(OURS, "overhead")),
        ]
        for case in results.cases("daemon")
    ]
    return table(["", "Peak RSS, MiB", "Sampling and publishing"], rows)


def decode_speeds(cases: list[Case], titles: dict[str, str]) -> str:
    rows = [[case.model.label, *(with_spread(case, who, "decode") for who in titles)] for case in cases]
    return table(["Decode, tokens/s", *titles.values()], rows)


def serving(results: Results) -> str:
    figures = [
        ("alarms", "alarm_s", "One alarm to its JSON result, s"),
        ("alarms", "burst_s", "Burst of 32 alarms, s"),
        ("serving", "single", "One stream, tokens/s"),
        ("serving", "batch", "Four streams together, tokens/s"),
    ]
    rows = [
        [case.model.label, title, *speed_cells(case, what, [LLAMA])]
        for section, what, title in figures
        for case in results.cases(section)
    ]
    for case in results.cases("alarms"):
        peaks = [mebibytes(case.median(who, "peak_rss_bytes")) for who in (OURS, LLAMA)]
        rows.append([case.model.label, "Peak RSS after the burst, MiB", *peaks, ""])
    return table(["", "", OURS, "llama-server", "Ratio"], rows)


def decode_against_llama(cases: list[Case], ours: str) -> str:
    rows = [[case.model.label, *speed_cells(case, "decode", [LLAMA])] for case in cases]
    return table(["Decode, tokens/s", ours, "llama-bench", "Ratio"], rows)


def threads(results: Results) -> str:
    rows = [
        [case.model.label, *(times(case.ratio(part, "one", "two")) for part in PARTS)]
        for case in results.cases("threads")
    ]
    return table(["Two threads against one", "Prefill", "Decode"], rows)


def schema(results: Results) -> str:
    rows = [
        [
            case.model.label,
            times(case.median(OURS, "speedup") if case.model.real else None),
            *(percent(case.median(OURS, f"mask_{which}_share")) for which in ("mean", "worst")),
        ]
        for case in results.cases("schema")
    ]
    return table(["Triage schema", "Against token by token", "Mean mask, of a step", "Worst mask"], rows)


def tables(results: Results) -> dict[str, str]:
    crowds = {
        "one": "One thread",
        "one_busy": "One thread, one core busy",
        "busy": "Two threads, one core busy",
        "crowded": "Four threads, two cores",
    }
    drafts = {"plain": "Quoting, without speculation", "drafted": "With speculation"}
    return {
        "summary": summary(results),
        "prefill": speeds(results, "prefill"),
        "decode": speeds(results, "decode"),
        "depth": against_llama(results.cases("depth")),
        "avx2": against_llama(results.cases("avx2")),
        "settings": settings(results),
        "start": start(results),
        "memory": memory(results),
        "daemon": daemon(results),
        "contention": decode_speeds(results.cases("contention"), crowds),
        "types": decode_against_llama(results.cases("types"), OURS),
        "threads": threads(results),
        "client": decode_against_llama(results.cases("client"), "slmd, at an MQTT client"),
        "serving": serving(results),
        "speculation": decode_speeds(results.cases("speculation"), drafts),
        "schema": schema(results),
    }


def show(results: Results) -> None:
    for name, text in tables(results).items():
        print(f"\n== {name}\n{text}")
    costs = Counter()
    for record in results.records:
        costs[record["section"]] += record["seconds"] / 60
    print("\n† Random weights of the real shapes.")
    print("Minutes spent:", ", ".join(f"{section} {number(minutes)}" for section, minutes in costs.items()))


def publish(results: Results, docs: Path) -> None:
    page = docs / "performance.md"
    known = tables(results)

    def fill(place: re.Match) -> str:
        if place[1] not in known:
            raise BenchError(f"{page} asks for a table {place[1]}; there are {', '.join(known)}")
        return f"<!-- bench:{place[1]} -->\n\n{known[place[1]]}\n\n<!-- /bench -->"

    page.write_text(
        re.sub(r"<!-- bench:(\w+) -->.*?<!-- /bench -->", fill, page.read_text(), flags=re.DOTALL)
    )
    if results.cases("speed"):
        (docs / "speed.svg").write_text(chart.draw(results))
