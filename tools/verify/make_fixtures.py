#!/usr/bin/env python3
"""Regenerates tests/fixtures/<case>/: a tiny checkpoint, token ids, and the logits from transformers."""

import argparse
import json
import shutil
from pathlib import Path

import reference
import tiny_models
from tokenizers import Tokenizer

WIDTH = 64
FIXTURES = reference.ROOT / "tests" / "fixtures"


def record(directory: Path, suffix: str, n_positions: int) -> None:
    ids = tiny_models.random_ids(n_positions)
    logits = reference.transformers_logits(directory, ids)
    (directory / f"ids{suffix}.json").write_text(json.dumps(ids) + "\n")
    logits.astype("<f4").tofile(directory / f"logits{suffix}.f32")
    print(f"{directory.name}{suffix}: {n_positions} positions, logits with deviation {logits.std():.2f}")


def record_tokens(directory: Path) -> None:
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    ids = tokenizer.encode(
        (FIXTURES / "sample.txt").read_text(encoding="utf-8"), add_special_tokens=False
    ).ids
    (directory / "sample-ids.json").write_text(json.dumps(ids) + "\n")


def main() -> None:
    cases = tiny_models.cases(WIDTH)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=cases, help="only this case; may be repeated")
    for name in parser.parse_args().case or cases:
        directory = FIXTURES / name
        shutil.rmtree(directory, ignore_errors=True)
        tiny_models.make(name, WIDTH, directory)
        record(directory, "", tiny_models.N_POSITIONS)
        if cases[name].n_long_positions:
            record(directory, "-long", cases[name].n_long_positions)
        record_tokens(directory)


if __name__ == "__main__":
    main()
