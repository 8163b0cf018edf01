#!/usr/bin/env python3
"""Write tests/recorded/chats.json: what Jinja makes of some chats with the models' real templates.

The templates are read from llama.cpp's source tree and from the `trl` package. Needs `transformers`.
"""

from dataclasses import dataclass

from jinja2 import TemplateError
from recording import template_directories, write_recording
from transformers.utils.chat_template_utils import render_jinja_template

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
CHATS = {
    "question": [(USER, "Why is pump 3 hot?")],
    "system": [(SYSTEM, "Be brief."), (USER, "Hi")],
    "turns": [
        (SYSTEM, "S"),
        (USER, "1+1?"),
        (ASSISTANT, "2"),
        (USER, "Và 二?"),
        (ASSISTANT, "4"),
        (USER, "Ok"),
    ],
    "blanks": [(SYSTEM, " \tS \n"), (USER, "\n\u3000 a  b\x1c\n"), (ASSISTANT, "\n c\u2003"), (USER, " ")],
    "empty system": [(SYSTEM, ""), (USER, "")],
    "late system": [(USER, "a"), (SYSTEM, "S"), (USER, "b")],
    "two questions": [(USER, "a"), (USER, "b")],
    "reply last": [(USER, "a"), (ASSISTANT, "\nb")],
    "results": [(USER, "a"), (ASSISTANT, "b"), (TOOL, '{"rpm": 900}\n\\ é\x1f'), (TOOL, "done")],
    "think tags": [(USER, "a"), (ASSISTANT, "<think>\nt\n</think>\n\n b "), (USER, "c")],
    "channel": [(USER, "a"), (ASSISTANT, " x<|channel>thought\nt<channel|>y <|channel>t"), (USER, "c")],
}
THOUGHT_CHATS = {"think tags": "</think>", "channel": "<channel|>"}


@dataclass
class Case:
    format: str
    templates: list[str]  # that all render alike
    bos: str = ""
    clues: str | None = (
        None  # stands in for the template, where the format's name alone gives another dialect
    )
    departs: tuple[str, ...] = ()  # chats that we render otherwise; engine/text/chat_format.c says why


LLAMA, LFM, GEMMA = "<|begin_of_text|>", "<|startoftext|>", "<bos>"
CLOSED_THOUGHT = r"<|turn> '<|channel>thought\n<channel|>'"
CASES = [
    Case("smollm2", ["trl/smollm2"]),
    Case("chatml", ["trl/qwen2"], clues="'<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n'"),
    Case("qwen2", ["llama.cpp/Qwen-Qwen2.5-7B-Instruct", "trl/qwen2_5", "trl/qwen2_5_v2"]),
    Case("qwen3", ["llama.cpp/Qwen-Qwen3-0.6B", "trl/qwen3", "trl/qwen3_v2"]),
    Case("qwen3-instruct", ["trl/qwen3_instruct_2507"]),
    Case("qwen3-thinking", ["trl/qwen3_thinking_2507"]),
    Case("llama3", ["llama.cpp/meta-llama-Llama-3.2-3B-Instruct", "trl/llama3_1", "trl/llama3_2"], LLAMA),
    Case("llama3", ["trl/llama3"], LLAMA, "<|start_header_id|>", ("results",)),
    Case("phi3", ["llama.cpp/microsoft-Phi-3.5-mini-instruct", "trl/phi3_5"]),
    Case("phi3", ["trl/phi3"], departs=("empty system",)),
    Case("phi4", ["trl/phi4_mini"]),
    Case("gemma3", ["trl/gemma3"], GEMMA, departs=("late system",)),
    Case("gemma4", ["trl/gemma4", "trl/gemma4_v4", "trl/gemma4_v5"], GEMMA),
    Case("gemma4", ["trl/gemma4_v2"], GEMMA, "<|turn> '<|think|>'", ("results",)),
    Case("gemma4", ["llama.cpp/google-gemma-4-31B-it", "trl/gemma4_v10"], GEMMA, CLOSED_THOUGHT),
    Case("granite", ["llama.cpp/ibm-granite-granite-4.0"]),
    Case("granite", ["llama.cpp/ibm-granite-granite-4.1"], clues="<|start_of_role|> <tool_response>"),
    Case("lfm2", ["llama.cpp/LFM2-8B-A1B", "trl/lfm2", "trl/lfm2_v2"], LFM),
    Case("lfm2.5", ["llama.cpp/LFM2.5-8B-A1B"], LFM),
    Case(
        "lfm2.5",
        ["llama.cpp/LFM2.5-Instruct", "trl/lfm2_2_5_v2", "trl/lfm2_2_5_v4"],
        LFM,
        departs=("think tags",),
    ),
    Case("lfm2.5", ["trl/lfm2_2_5_v3"], LFM, r"List of tools: [ '<|im_start|>assistant\n<think>'"),
]


def render(template: str, case: Case, chat: str, think: bool) -> str | None:
    """None if the template refuses the chat, or silently leaves out a tool's result."""
    messages = [{"role": role, "content": text} for role, text in CHATS[chat]]
    variables = {"bos_token": case.bos, "enable_thinking": think, "date_string": "26 Jul 2024"}
    try:
        prompts, _ = render_jinja_template(
            [messages], chat_template=template, add_generation_prompt=True, **variables
        )
    except TemplateError:
        return None
    return None if chat == "results" and "done" not in prompts[0] else prompts[0]


def render_all(template: str, case: Case) -> dict[str, list[str | None]]:
    """By chat: the prompt with thinking off, then with thinking on if that differs."""
    chats = [chat for chat in CHATS if chat not in case.departs and THOUGHT_CHATS.get(chat, "") in template]
    return {
        chat: list(dict.fromkeys(render(template, case, chat, t) for t in (False, True))) for chat in chats
    }


def main() -> None:
    directories = template_directories(__doc__)
    recordings = []
    for case in CASES:
        sources = [name.split("/") for name in case.templates]
        prompts = [
            render_all((directories[place] / f"{name}.jinja").read_text(), case) for place, name in sources
        ]
        if any(other[chat] != prompts[0].get(chat, other[chat]) for other in prompts for chat in other):
            raise SystemExit(f"{case.templates} do not render alike")
        recordings.append(
            {"format": case.format, "templates": case.templates, "clues": case.clues, "prompts": prompts[0]}
        )
    chats = {name: [list(message) for message in chat] for name, chat in CHATS.items()}
    write_recording("chats.json", {"chats": chats, "recordings": recordings})


if __name__ == "__main__":
    main()
