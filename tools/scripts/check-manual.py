#!/usr/bin/env python3
"""Checks that the manual is short, and that its links resolve. Run it from the repository's root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_WORDS = 16_000


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists():
            yield f"{page}: {link}: no such file"
        elif anchor and anchor not in anchors(target):
            yield f"{page}: {link}: no such heading"


def main() -> int:
    manual = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
    faults = [fault for page in [*manual, Path("CHANGELOG.md")] for fault in broken_links(page)]
    n_words = sum(len(page.read_text(encoding="utf-8").split()) for page in manual)
    if n_words > MAX_WORDS:
        faults.append(f"README.md and docs/*.md have {n_words} words, and may have {MAX_WORDS}")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
