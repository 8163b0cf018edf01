#!/usr/bin/env python3
"""Rate the search of manuals on the Network UPS Tools user manual, which it gets from Debian 12's nut-doc.

Prints how often the right passage is among three sources, how many unanswerable questions are declined, what
ten times the text costs and, given a model, how many answers are right with and without the manual.
"""

import argparse
import hashlib
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PACKAGE = "nut-doc=2.8.0-7"
FOLDER = "usr/share/doc/nut-doc/pdf"
SHA256 = {
    "user-manual.pdf": "f604fa3ab839872da646c8aa2ff4870b88e9e001611f711d8852d937f02c512f",
    "developer-guide.pdf": "18aed93b8db62b597c93cae0252808466c0d7ee90bb0a5b5d80c7c2cdcf450d8",
}
SYSTEM = "You answer questions about Network UPS Tools (NUT), in one short sentence."
N_TIMINGS = 3

# {"input"} and, if the manual answers it, {"expected", "pages"}. Where the expected text is too short to
# tell the right passage from others, "evidence" does.
Question = dict[str, Any]


def run(*command: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stderr[-2000:]}")
    return result.stdout


def json_lines(text: str) -> list[Any]:
    return [json.loads(line) for line in text.splitlines()]


def get_manual(name: str, given: Path | None, work: Path) -> Path:
    manual = given or work / FOLDER / name
    if not given:
        run("apt-get", "download", PACKAGE, cwd=work)
        run("dpkg-deb", "--extract", next(work.glob("*.deb")), work)
        if not manual.exists():
            run("gunzip", f"{manual}.gz")
    if hashlib.sha256(manual.read_bytes()).hexdigest() != SHA256[name]:
        sys.exit(f"{manual} is not the {name} of {PACKAGE}, whose pages the questions name")
    return manual


def is_right(question: Question, source: dict[str, Any]) -> bool:
    evidence = question.get("evidence", question["expected"].removesuffix("*")).lower()
    return source["page"] in question["pages"] and evidence in " ".join(source["text"].lower().split())


def rate_search(slmctl: Path, index: Path, questions: list[Question]) -> None:
    inputs = [q["input"] for q in questions]
    found = json_lines(run(slmctl, "index", "-o", index, "--search", "--max-passages", "8", "--", *inputs))
    answerable = [(q, sources) for q, sources in zip(questions, found, strict=True) if "pages" in q]
    unanswerable = [(q, sources) for q, sources in zip(questions, found, strict=True) if "pages" not in q]
    missed = {
        n: [q for q, sources in answerable if not any(is_right(q, source) for source in sources[:n])]
        for n in (1, 3, 5, 8)
    }
    for n, wrong in missed.items():
        print(f"right passage among {n}: {len(answerable) - len(wrong)} of {len(answerable)}")
    n_bytes = sum(len(source["text"].encode()) for _, sources in answerable for source in sources[:3])
    print(f"text in three sources: {n_bytes // len(answerable)} bytes on average")
    print(f"answerable but declined: {sum(not sources for _, sources in answerable)}")
    print(
        f"unanswerable and declined: {sum(not sources for _, sources in unanswerable)} of {len(unanswerable)}"
    )
    for question in missed[3]:
        print(f"  not among 3: {question['input']}")
    for question, sources in unanswerable:
        if sources:
            print(f"  not declined: {question['input']}")


def cpu_seconds(*command: str | Path) -> float:
    """The least of a few runs, with the command's own children."""
    times = []
    for _ in range(N_TIMINGS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run(*command)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def rate_growth(slmctl: Path, manual: Path, questions: list[Question], work: Path) -> None:
    """On one file of the extracted text, so that neither pdftotext nor the start hides our share."""
    text = run("pdftotext", "-layout", manual, "-")
    inputs = [q["input"] for q in questions]
    start_s = cpu_seconds(slmctl, "--version")
    for factor in (1, 10):
        document, index = work / f"{factor}.txt", work / f"{factor}.db"
        document.write_text(text * factor)
        index_s = cpu_seconds(slmctl, "index", "-o", index, document) - start_s
        search_s = (cpu_seconds(slmctl, "index", "-o", index, "--search", "--", *inputs) - start_s) / len(
            inputs
        )
        print(
            f"{factor:2} x the text: {document.stat().st_size / 1e6:.2f} MB,"
            f" index {index.stat().st_size / 1e6:.2f} MB,"
            f" indexing {index_s * 1e3:.0f} ms, a search {search_s * 1e3:.2f} ms of CPU time"
        )


def rate_answers(args: argparse.Namespace, index: Path, questions: list[Question], work: Path) -> None:
    plain = {"system": SYSTEM, "temperature": 0, "max_tokens": 48}
    tasks = {"with": {**plain, "documents": str(index), "max_passages": 3}, "without": plain}
    config, cases = work / "slmd.yaml", work / "cases.jsonl"
    config.write_text(
        json.dumps({"model": {"path": str(args.model.resolve()), "context": 2048}, "tasks": tasks})
    )
    answerable = [{"input": q["input"], "expected": q["expected"]} for q in questions if "pages" in q]
    cases.write_text("".join(json.dumps(case) + "\n" for case in answerable))
    for task in tasks:
        output = run(args.slmctl, "score", "-c", config, "--task", task, "-t", args.threads, "--json", cases)
        answers = json_lines(output)[: len(answerable)]
        print(
            f"right answers {task} the manual: {sum(a['right'] for a in answers)} of {len(answers)}",
            flush=True,
        )
        for answer in answers if args.verbose else []:
            print(f"  {'right' if answer['right'] else 'wrong'}: {answer['input']} {answer.get('answer')!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slmctl", type=Path, default=Path("build/slmctl"))
    parser.add_argument("--questions", type=Path, default=HERE / "questions.jsonl")
    parser.add_argument(
        "--book", choices=SHA256, default="user-manual.pdf", help="that the questions ask about"
    )
    parser.add_argument("--manual", type=Path, help=f"that file of {PACKAGE}, where apt cannot get it")
    parser.add_argument("--model", type=Path, help="a GGUF file, to rate answers too")
    parser.add_argument("--threads", default="auto")
    parser.add_argument("--verbose", action="store_true", help="show each answer")
    args = parser.parse_args()
    questions = json_lines(args.questions.read_text())
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        manual, index = get_manual(args.book, args.manual, work), work / "manual.db"
        run(args.slmctl, "index", "-o", index, manual)
        print(run(args.slmctl, "index", "-o", index, "--list").split(", from ")[0])
        rate_search(args.slmctl, index, questions)
        rate_growth(args.slmctl, manual, questions, work)
        if args.model:
            rate_answers(args, index, questions, work)


if __name__ == "__main__":
    main()
