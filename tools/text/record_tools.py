#!/usr/bin/env python3
"""Write tests/recorded/tools.json: what the models' real templates make of chats with tools.

The templates are read from llama.cpp's source tree and from the `trl` package. Needs `transformers`.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from record_chats import CLOSED_THOUGHT, GEMMA, LFM, LLAMA
from recording import template_directories, write_recording
from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

SET_SPEED = {
    "name": "set_speed",
    "description": 'Set a pump\'s speed, in "rpm".\nGiới hạn: <3000>',
    "parameters": {
        "type": "object",
        "properties": {
            "rpm": {"type": "integer", "description": "Per minute", "minimum": 0},
            "Pump": {"type": "string", "enum": ["P1", "P2"]},
            "ramp": {"type": "number", "maximum": 100.0, "default": 0.1, "minimum": 1e-07},
        },
        "required": ["rpm"],
    },
}
PLAN = {
    "name": "plan.v2",
    "description": "Plan steps",
    "parameters": {
        "type": "object",
        "properties": {
            "steps": {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {"on": {"type": "boolean"}},
                    "required": ["on"],
                    "default": {"on": True},
                },
            },
            "note": {"type": "string", "nullable": True},
            "by": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
        },
    },
}
STOP = {"name": "stop", "description": "Stop", "parameters": {"type": "object", "properties": {}}}
TOOLS = [SET_SPEED, PLAN, STOP]
STEPS = {"steps": [{"on": True}, {"on": False}], "by": {"id": -7}, "note": "é"}


def say(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def use(text: str, *calls: tuple[str, Json, str]) -> list[Json]:
    """The assistant's message with these calls, then their results."""
    made = [
        {"id": f"call_{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments, _) in enumerate(calls)
    ]
    results = [say("tool", call[2]) | {"tool_call_id": f"call_{i}"} for i, call in enumerate(calls)]
    return [say("assistant", text) | {"tool_calls": made}, *results]


ASK, SYSTEM = say("user", "Pump 1 to 900"), say("system", "Be brief.")
SPEED_CALL = ("set_speed", {"rpm": 900, "Pump": "P1", "ramp": 2.5}, '{"ok": true}')
CHATS = {
    "declared": [ASK],
    "system": [SYSTEM, ASK],
    "one call": [SYSTEM, ASK, *use("", SPEED_CALL)],
    "two calls": [ASK, *use("", ("plan.v2", STEPS, "planned"), ("stop", {}, ""))],
    "chain": [ASK, *use("", SPEED_CALL), *use("", ("stop", {}, "stopped"))],
    "answered": [ASK, *use("", SPEED_CALL), say("assistant", "Done."), say("user", "Thanks")],
    "interrupted": [ASK, *use("", SPEED_CALL), say("user", "No, 800")],
    "text and call": [ASK, *use("At once.", SPEED_CALL)],
    "odd values": [ASK, *use("", ("plan.v2", {"note": 'it\'s "a\\b"\r\n', "x": None, "y": False}, "no"))],
}
DECLARATIONS = ("declared", "system")


@dataclass
class Case:
    format: str
    templates: list[str]  # that all render alike
    bos: str = ""
    clues: str | None = None  # stands in for the template, where the format's name gives another dialect
    bare: bool = False  # the maker's examples declare the function without {"type": "function"} around it
    chats: tuple[str, ...] = tuple(CHATS)  # those that the templates can write, and we write alike


def without(*chats: str) -> tuple[str, ...]:
    return tuple(chat for chat in CHATS if chat not in chats)


EARLY_GEMMA = without("text and call", "interrupted", "odd values")
CASES = [
    Case("qwen2", ["llama.cpp/Qwen-Qwen2.5-7B-Instruct", "trl/qwen2_5"]),
    Case("qwen3", ["llama.cpp/Qwen-Qwen3-0.6B", "trl/qwen3"]),
    Case("qwen3-instruct", ["trl/qwen3_instruct_2507"]),
    Case("qwen3-thinking", ["trl/qwen3_thinking_2507"]),
    Case(
        "llama3",
        ["llama.cpp/meta-llama-Llama-3.2-3B-Instruct", "trl/llama3_2"],
        LLAMA,
        chats=without("two calls", "text and call"),
    ),
    Case("phi4", ["trl/phi4_mini"], bare=True, chats=("system",)),
    Case("gemma4", ["trl/gemma4_v5"], GEMMA, chats=without("text and call")),
    Case("gemma4", ["trl/gemma4", "trl/gemma4_v4"], GEMMA, chats=EARLY_GEMMA),
    Case("gemma4", ["llama.cpp/google-gemma-4-31B-it"], GEMMA, CLOSED_THOUGHT, chats=EARLY_GEMMA),
    Case("granite", ["llama.cpp/ibm-granite-granite-4.0"]),
    Case("lfm2", ["trl/lfm2_v2"], LFM, bare=True),
    Case("lfm2", ["llama.cpp/LFM2-8B-A1B"], LFM, bare=True, chats=DECLARATIONS),
    Case("lfm2.5", ["trl/lfm2_2_5_v4"], LFM, bare=True),
    Case("lfm2.5", ["llama.cpp/LFM2.5-8B-A1B"], LFM, bare=True, chats=without("two calls", "odd values")),
]


def tools_of(chat: str, bare: bool) -> list[Json]:
    """One tool is enough where the calls are the point."""
    tools = TOOLS if chat == "system" else [STOP]
    return [tool if bare else {"type": "function", "function": tool} for tool in tools]


def render(template: str, case: Case, chat: str) -> str:
    tools = tools_of(chat, case.bare)
    messages = CHATS[chat]
    if case.format == "phi4":  # its template takes them as a string, in the system message
        messages = [messages[0] | {"tools": json.dumps(tools, ensure_ascii=False)}, *messages[1:]]
    variables = {"bos_token": case.bos, "enable_thinking": False, "date_string": "26 Jul 2024"}
    prompts, _ = render_jinja_template(
        [messages], tools=tools, chat_template=template, add_generation_prompt=True, **variables
    )
    return prompts[0]


def record(case: Case, directories: dict[str, Path]) -> Json:
    sources = [name.split("/") for name in case.templates]
    templates = [(directories[place] / f"{name}.jinja").read_text() for place, name in sources]
    first, *others = ({chat: render(text, case, chat) for chat in case.chats} for text in templates)
    if any(other != first for other in others):
        raise SystemExit(f"{case.templates} do not render alike")
    return {"format": case.format, "templates": case.templates, "clues": case.clues, "prompts": first}


def main() -> None:
    directories = template_directories(__doc__)
    requests = {name: json.dumps({"messages": CHATS[name], "tools": tools_of(name, False)}) for name in CHATS}
    recordings = [record(case, directories) for case in CASES]
    write_recording("tools.json", {"requests": requests, "recordings": recordings})


if __name__ == "__main__":
    main()
