#!/usr/bin/env python3
"""Records what transformers renders, for tests/unit/test_chat_template.c: small templates of our own that
cover the interpreter, and the CRC-32 of the prompts of real templates, which stay in llama.cpp's tree."""

import sys
import zlib
from pathlib import Path

from recording import write_recording
from transformers.utils.chat_template_utils import render_jinja_template

SAMPLES = [
    "a\n  {% if true %}\n b {# c #}\n  {%- endif %}\n {{ 1 -}} \n {%+ if 1 +%}\n{% endif %}\r\nz\n",
    "{{ 'a\\n\\u00e9\\x41\\q' \"b'\" }}{{ none }}{{ true }}{{ 0.1 }}{{ 7 / 2 }}"
    "{{ [1, 'it\\'s', {'k': none}] }}",
    "{{ 2 + 3 * 4 - -1 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 ~ 2 * 2 }} {{ 'ab' * 2 }} {{ [1] + [2] }}",
    "{{ 1 < 2 and 'b' >= 'a' and not 1 == 2 }} {{ '' or 0 or 'x' }} {{ 'y' if 0 }}"
    "{{ 1 if x else 2 if 1 else 3 }}",
    "{{ 'b' in 'abc' }} {{ 1 not in [1.0] }} {{ 'k' in {'k': 1} }}"
    " {{ {'a': 1, 'b': 2} == {'b': 2, 'a': 1} }}",
    "{{ 'héllo'[1:-1] }} {{ 'héllo'[1] }} {{ [1, 2, 3][::-1] }} {{ [1, 2, 3][-9:2] }}"
    " {{ [1][5] is defined }}",
    "{% for a, b in {'x': 1, 'y': 2}.items() %}{{ loop.index }}{{ a }}{{ b }}"
    "{{ loop.previtem is defined }}{{ loop.last }}{% endfor %}{% for i in range(9, 0, -2) if i != 7 %}"
    "{% if i == 5 %}{% continue %}{% elif i == 1 %}{% break %}{% endif %}{{ i }}{{ loop.revindex }}"
    "{% endfor %}{% for i in [] %}{% else %}e{% endfor %}",
    "{% set n = 1 %}{% set s = namespace(n=1) %}{% for i in 'ab' %}{% set n = n + 1 %}"
    "{% set s.n = s.n + n %}{% endfor %}{{ n }} {{ s.n }}{% set t %} {{ n }} {% endset %}{{ t | trim }}",
    "{% set g = '!' %}{% macro f(n, end='.') %}{{ n }}{{ f(n - 1, end=g) if n else end }}{% endmacro %}"
    "{{ f(2) ~ f(0) }}",
    "{{ ' é\\t'.strip() }}|{{ 'xxaxx'.lstrip('x') }}|{{ 'a,b,,c'.split(',', 2) }}"
    "|{{ 'aXa' | replace('a', 'bb') }}|{{ 'Größe' | upper }}|{{ 'aB cD'.title() }}"
    "|{{ 'aB' | capitalize }}|{{ 'ab'.endswith(('x', 'b')) }}",
    "{{ {'a': [1, 2.5, true], 'é': '\"\\n\\x01', 'c': {} } | tojson }}"
    "{{ {'a': [1]} | tojson(indent=2) }}{{ [1, {'a': 2}] | tojson(separators=(',', ':')) }}",
    "{{ [{'a': 1}, {'a': 2}] | selectattr('a', 'equalto', 2) | map(attribute='a') | list }}"
    "{{ [0, 1, 2] | reject('odd') | join('-') }}{{ '+'.join(['a', 'b'] | map('upper')) }}"
    "{{ [3, 1, 2] | min }}{% for k, v in {'b': 1, 'A': 2} | dictsort %}{{ k }}{% endfor %}"
    "{{ [1, 2] | reverse | first }}",
    "{{ x | default('d') }}{{ '' | default('e', true) }}{{ {'a': 1}.get('b') }}{{ 'é' | length }}"
    "{{ 1 is number }}{{ 'a' is not mapping }}{{ 0 is false }}{{ none is iterable }}{{ tools is none }}",
    "{% filter trim | upper %} a{{ 1 }} {% endfilter %}{{ tools | selectattr('a') | list }}"
    "{{ {'é': 'a\\x7f€🚨'} | tojson(ensure_ascii=true) }}",
]
REAL = ["Qwen3.5-4B", "LFM3", "openbmb-MiniCPM5-1B", "HuggingFaceTB-SmolLM3-3B", "Qwen-QwQ-32B"]
PARAMETERS = {"type": "object", "properties": {"rpm": {"type": "integer", "minimum": 0.5}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "set_speed", "description": "Sets it", "parameters": PARAMETERS},
    }
]
CALL = {
    "type": "function",
    "function": {"name": "set_speed", "arguments": {"rpm": 900, "why": "a<b", "now": True}},
}
CHAT = [
    {"role": "system", "content": "Be brief. "},
    {"role": "user", "content": " Grüße\n"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Faster"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "ok", "name": "set_speed"},
]


def render(template: str, messages: list, **variables: object) -> str:
    prompts, _ = render_jinja_template(
        [messages], chat_template=template, add_generation_prompt=True, **variables
    )
    return prompts[0]


def checksums(template: str) -> list[int]:
    """Of the first four messages without and with thinking, and of all if the template has tools."""
    prompts = [render(template, CHAT[:4], enable_thinking=think) for think in (False, True)]
    with_tools = render(template, CHAT, tools=TOOLS, enable_thinking=False)
    return [zlib.crc32(prompt.encode()) for prompt in prompts + [with_tools] * ("Sets it" in with_tools)]


def main() -> None:
    directory = Path(sys.argv[1]) / "models" / "templates"  # of llama.cpp's source tree
    write_recording(
        "templates.json",
        {
            "samples": {sample: render(sample, CHAT[:2]) for sample in SAMPLES},
            "real": {name: checksums((directory / f"{name}.jinja").read_text()) for name in REAL},
        },
    )


if __name__ == "__main__":
    main()
