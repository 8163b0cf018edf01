"""The results: a JSON line for each finished case, and the statistics over its rounds."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from models import ALL_MODELS, Model

OURS = "slmd"
LLAMA = "llama.cpp"
PARTS = ("prefill", "decode")

Values = dict[str, dict]  # by who or what was measured, then by measure


def middle(samples: list[float]) -> float | None:
    return statistics.median(samples) if samples else None


@dataclass
class Case:
    """The rounds of one section on one model. What no round measured is None."""

    model: Model
    depth: int
    rounds: list[Values]

    def samples(self, measure: Callable[[Values], float]) -> list[float]:
        found = []
        for values in self.rounds:
            try:
                found.append(measure(values))
            except KeyError:
                continue
        return found

    def median(self, who: str, what: str) -> float | None:
        return middle(self.samples(lambda values: values[who][what]))

    def spread(self, who: str, what: str) -> float | None:
        """Half the range, as a share of the median."""
        samples = self.samples(lambda values: values[who][what])
        return (max(samples) - min(samples)) / 2 / middle(samples) if len(samples) > 1 else None

    def ratio(self, what: str, other: str, who: str = OURS) -> float | None:
        """Taken within each round, as the machine's speed drifts between them."""
        return middle(self.samples(lambda values: values[who][what] / values[other][what]))


class Results:
    """Sees only the lines whose `setup` includes the given one; the others stay in the file."""

    def __init__(self, path: Path, setup: dict) -> None:
        self.path, self.records = path, []
        for line in path.read_text().splitlines() if path.exists() else []:
            try:
                record = json.loads(line)
            except json.JSONDecodeError:
                continue  # cut short
            if setup.items() <= record["setup"].items():
                self.records.append(record)

    def add(self, record: dict) -> None:
        self.records.append(record)
        is_cut = self.path.exists() and self.path.read_bytes()[-1:] not in b"\n"
        with open(self.path, "a") as file:
            file.write("\n" * is_cut + json.dumps(record) + "\n")

    def cases(self, section: str) -> list[Case]:
        rounds: dict[tuple[str, int], list[Values]] = {}
        for record in self.records:
            if record["section"] == section:
                rounds.setdefault((record["model"], record["depth"]), []).append(record["values"])
        order = sorted(rounds, key=lambda key: (list(ALL_MODELS).index(key[0]), key[1]))
        return [Case(ALL_MODELS[name], depth, rounds[name, depth]) for name, depth in order]

    def n_rounds(self, section: str, model: Model, depth: int) -> int:
        return sum(
            len(case.rounds) for case in self.cases(section) if (case.model, case.depth) == (model, depth)
        )

    def peers(self) -> list[str]:
        """Those in the speed section, llama.cpp first."""
        rounds = [values for case in self.cases("speed") for values in case.rounds]
        names = {who for values in rounds for who in values if "prefill" in values[who]}
        return [LLAMA, *sorted(names - {OURS, LLAMA})]
