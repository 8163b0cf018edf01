"""Holds the tests' own JSON Schema validator to Python's jsonschema.

Usage: SLMD_VERDICTS=verdicts.jsonl build/tests/unit/test_constraint && check_answers.py verdicts.jsonl

Each line is a random schema, its answer or that of another schema, and whether the tests found it valid.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from jsonschema import Draft202012Validator


def main(path: Path) -> int:
    counts: Counter[str] = Counter()
    for line in path.read_bytes().splitlines():
        schema, value, verdict = json.loads(line)
        if Draft202012Validator(schema).is_valid(value) != verdict:
            print(f"disagreement: {line.decode()}", file=sys.stderr)
            counts["disputed"] += 1
        counts["valid" if verdict else "invalid"] += 1
    print(f"{counts['valid']} valid, {counts['invalid']} invalid, {counts['disputed']} disputed")
    return 1 if counts["disputed"] or not counts else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
