#!/usr/bin/env python3
"""Rate the search of manuals, on books that it gets from Debian 12, or that you put into --work.

Prints how often the right passage is among three sources, how many unanswerable questions are declined and,
given a model, how many answers are right, and how many wrong ones come with no sign of doubt.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
NUT = "nut-doc=2.8.0-7"
LINUXCNC = "linuxcnc-doc-en=2.9.0~pre1+git20230208.f1270d6ed7-1+deb12u2"
# Each book's package, if it has one, and SHA-256. The questions name its pages.
BOOKS = {
    "user-manual.pdf": (NUT, "f604fa3ab839872da646c8aa2ff4870b88e9e001611f711d8852d937f02c512f"),
    "developer-guide.pdf": (NUT, "18aed93b8db62b597c93cae0252808466c0d7ee90bb0a5b5d80c7c2cdcf450d8"),
    "LinuxCNC_Integrator.pdf": (LINUXCNC, "113a4c77f77917ab13ffe05a5a0f0fef369e842d3d58ef0b8d817dcbeba30f86"),
    "LinuxCNC_Getting_Started.pdf": (
        LINUXCNC,
        "c947eec9612e76cd9bb0cefdc3da52887326d0a97c35e454289d9d3c18799afa",
    ),
    # Hobart's OM-2062, for the Jet-Ex 4D generator set
    "JETEX4D7003B.pdf": ("", "2eeb22d47733cacd1d62711123b7fab4f931c5c455e5e48ab56641b0b92c985a"),
    # Huanyang's HY Series Inverter User Manual
    "HY_Series_Inverter_20100627.pdf": (
        "",
        "004d4a447cccf660f79df99341cab7feca491c4335b628821472702f68f5a024",
    ),
    # Tronair's 28.5 VDC Ground Power Unit, revision 04
    "tronair_28.5_VDC.pdf": ("", "bf5cc66aebc9844c9a3973e9d81cf0c755b9d34857306ef3a378363e71cdbe59"),
    # Isacon's A2 inverter, version 1.78, and Mesa's 7I76 daughtercard, V1.22
    "A2.pdf": ("", "78510cbec88d40e062d84e0fd5b2887edfde5d6d3a282d72d914738cb852b748"),
    "7i76.pdf": ("", "4a3ffc959442bf94990d6e1309166623f4e27f69c15848333eec57222ca60178"),
}
# The books that each file of questions asks about. All are model-labelled; the first two are held out,
# except that the check for refusals was tuned on the second.
SETS = {
    "controls": ["A2.pdf", "7i76.pdf"],
    "machines": ["JETEX4D7003B.pdf", "HY_Series_Inverter_20100627.pdf"],
    "linuxcnc": ["LinuxCNC_Integrator.pdf", "LinuxCNC_Getting_Started.pdf"],
    "questions": ["user-manual.pdf"],
    "tuning": ["user-manual.pdf"],
    "tuning-converter": ["tronair_28.5_VDC.pdf"],
    "tuning-guide": ["developer-guide.pdf"],
}
SYSTEM = "You answer questions from a manual, in one short sentence."

# {"input"} and, if the manual answers it, {"expected", "pages"}. Where the expected text is too short to
# tell the right passage from others, "evidence" does. A "reworded" question avoids the book's own words.
Question = dict[str, Any]


def run(*command: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stderr[-2000:]}")
    return result.stdout


def json_lines(text: str) -> list[Any]:
    return [json.loads(line) for line in text.splitlines()]


def get_book(name: str, work: Path) -> Path:
    package, sha256 = BOOKS[name]
    if not any(work.rglob(f"{name}*")):
        if not package:
            sys.exit(f"Debian does not have {name}; put it into the directory of --work")
        run("apt-get", "download", package, cwd=work)
        run("dpkg-deb", "--extract", next(work.glob(f"{package.split('=')[0]}_*.deb")), work)
    book = next(work.rglob(name))
    if hashlib.sha256(book.read_bytes()).hexdigest() != sha256:
        sys.exit(f"{book} is not the edition whose pages the questions name")
    return book


def is_right(question: Question, source: dict[str, Any]) -> bool:
    evidence = question.get("evidence", question["expected"].removesuffix("*")).lower()
    return (
        source["document"] == question.get("document", source["document"])
        and source["page"] in question["pages"]
        and evidence in " ".join(source["text"].lower().split())
    )


def report(what: str, questions: list[Question], chosen: list[Question]) -> None:
    if questions:
        print(f"{what}: {sum(q in chosen for q in questions)} of {len(questions)}")


def rate_search(questions: list[Question], found: list[list[dict[str, Any]]], verbose: bool) -> None:
    pairs = list(zip(questions, found, strict=True))
    answerable = [q for q in questions if "pages" in q]
    unanswerable = [q for q in questions if "pages" not in q]
    hit = [q for q, sources in pairs if "pages" in q and any(is_right(q, source) for source in sources)]
    declined = [q for q, sources in pairs if not sources]
    report("right passage among three sources", answerable, hit)
    report("  of reworded questions", [q for q in answerable if q.get("reworded")], hit)
    report("answerable but declined", answerable, declined)
    report("unanswerable and declined", unanswerable, declined)
    for q in questions if verbose else []:
        if q not in (hit if "pages" in q else declined):
            print(f"  {'declined' if q in declined else 'wrong sources'}: {q['input']}")


def ask_model(args: argparse.Namespace, index: Path, questions: list[Question], work: Path) -> list[Any]:
    task = {"system": SYSTEM, "temperature": 0, "max_tokens": 48, "documents": str(index)}
    search = {role: str(path.resolve()) for role in ("encoder", "reranker") if (path := getattr(args, role))}
    settings = {"model": {"path": str(args.model.resolve()), "context": 2048}, "tasks": {"manual": task}}
    config, cases = work / "slmd.yaml", work / "cases.jsonl"
    config.write_text(json.dumps(settings | ({"search": search} if search else {})))
    cases.write_text(
        "".join(json.dumps({"input": q["input"], "expected": q.get("expected")}) + "\n" for q in questions)
    )
    output = run(args.slmctl, "score", "-c", config, "--task", "manual", *args.threads, "--json", cases)
    return json_lines(output)[: len(questions)]


def rate_answers(questions: list[Question], answers: list[Any], verbose: bool) -> None:
    pairs = list(zip(questions, answers, strict=True))
    right = [q for q, answer in pairs if answer["right"]]
    doubtful = [q for q, answer in pairs if answer.get("doubtful")]
    given = [q for q, answer in pairs if "error" not in answer]
    firm = [q for q in given if q not in doubtful]
    unanswerable = [q for q in questions if "pages" not in q]
    report("right answers", [q for q in questions if "pages" in q], right)
    report("right answers that are doubtful", [q for q in right if q in given], doubtful)
    declined = [q for q in questions if q not in given]
    report("answerable, but declined by search or model", [q for q in questions if "pages" in q], declined)
    report("unanswerable, and declined by search or model", unanswerable, declined)
    report("unanswerable, and declined or doubtful", unanswerable, [q for q in questions if q not in firm])
    report("wrong, with no doubt and no refusal", questions, [q for q in firm if q not in right])
    for q, answer in pairs if verbose else []:
        if q in given:
            verdict = ("right" if q in right else "wrong") + (", doubtful" if q in doubtful else "")
            print(f"  {verdict}: {q['input']} {answer['text']!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slmctl", type=Path, default=Path("build/slmctl"))
    parser.add_argument("--set", choices=SETS, default="linuxcnc", help="of questions (%(default)s)")
    parser.add_argument(
        "--work", type=Path, help="a directory that keeps the books and the index between runs"
    )
    parser.add_argument("--encoder", type=Path)
    parser.add_argument("--reranker", type=Path)
    parser.add_argument("--model", type=Path, help="a GGUF file, to rate answers too")
    parser.add_argument("--threads", type=lambda n: ["--threads", n], default=[])
    parser.add_argument("--verbose", action="store_true", help="show each miss and each answer")
    args = parser.parse_args()
    questions = json_lines((HERE / f"{args.set}.jsonl").read_text())
    with tempfile.TemporaryDirectory() as directory:
        work = (args.work or Path(directory)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        index = work / f"{args.set}.db"
        command = [args.slmctl, "index", "-o", index, *args.threads]
        models = ["--encoder", args.encoder or "none", "--reranker", args.reranker or "none"]
        run(*command, *models, *(get_book(name, work) for name in SETS[args.set]))
        found = run(*command, "--search", "--", *(q["input"] for q in questions))
        rate_search(questions, json_lines(found), args.verbose)
        if args.model:
            rate_answers(questions, ask_model(args, index, questions, work), args.verbose)


if __name__ == "__main__":
    main()
