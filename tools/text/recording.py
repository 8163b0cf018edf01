"""Finding the real chat templates, and writing the files of tests/recorded/."""

import argparse
import json
from pathlib import Path
from typing import Any

DIRECTORY = Path(__file__).resolve().parents[2] / "tests" / "recorded"


def template_directories(description: str) -> dict[str, Path]:
    """From the command line, by the first part of a template's name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("llama_cpp", type=Path, help="llama.cpp's source tree")
    parser.add_argument("trl", type=Path, help="the directory of the installed or unpacked trl package")
    args = parser.parse_args()
    return {"llama.cpp": args.llama_cpp / "models" / "templates", "trl": args.trl / "chat_templates"}


def _format(value: object, indent: str) -> str:
    """With a line for each list of numbers, to keep changes readable."""
    inner = indent + " "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_format(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return "[\n" + ",\n".join(inner + _format(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, separators=(",", ":"))


def write_recording(name: str, content: dict[str, Any]) -> None:
    (DIRECTORY / name).write_text(_format(content, "") + "\n")
