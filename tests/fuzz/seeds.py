#!/usr/bin/env python3
"""Makes the fuzz targets' models, seeds and dictionaries from the fixtures, examples and readers' source.

Usage: seeds.py SLMCTL DIRECTORY
"""

import json
import math
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

FIXTURES = sorted(path.parent for path in Path("tests/fixtures").glob("*/generation_config.json"))
N_SUBSCRIBED_TASKS = 2  # in request.yaml
JSON_WORDS = [*'{}[],:"é泵', '""', "null", "true", "false", r"\u0000", r"\ud83d\udd27", r"\n"]
JSON_WORDS += ["0", "-1", "0.5", "1e308", "-1e-308", *map(str, (2**32, 2**53 + 1, 2**63 - 1, -(2**63)))]
YAML_WORDS = ["&a ", "*a", "<<: ", "---\n", "- ", ": ", "\n  ", "\n    ", "|-\n", "? ", "!!str ", "0x1f"]
YAML_WORDS += ["{payload}", "{payload.a}", "{topic}", "{node}", "{client}", "{1}", "{{", "$share/"]
YAML_WORDS += [*"~#+\ufeff\xa0"]
MARKUP_WORDS = [
    "<!--",
    "-->",
    "~~",
    "```",
    "|---|",
    "\n# ",
    "\n\n",
    "====",
    "<td>",
    "<tr>",
    "<table>",
    "<li>",
]
# Marks that combine, letters that compose, digits and spaces that are not ASCII, and the sign for a space.
TEXT_WORDS = [*"\u0301\u0323\u0344\u0390\u1100\u1161\u11a7\u11a8\uac00\ufb2c\U0001d160"]
TEXT_WORDS += [*"\u0663\u00bd\x85\u180e\u3000\u2581", "'LL"]
SCHEMA_SOURCES = ["engine/schema/*.c"]


def recorded(name: str) -> dict[str, Any] | list[Any]:
    return json.loads(Path(f"tests/recorded/{name}.json").read_bytes())


def words_in(*patterns: str) -> list[str]:
    """The string literals in C sources that could be a key, a name or a marker."""
    sources = "".join(path.read_text() for pattern in patterns for path in sorted(Path().glob(pattern)))
    return re.findall(r'"([^\s"\\%]{2,60})"', re.sub(r"#include .*", "", sources))


def members(names: list[str]) -> list[str]:
    return [form.format(name) for name in names for form in ('"{}"', '"{}":')] + JSON_WORDS


def gguf_seeds(models: list[Path]) -> Iterator[bytes]:
    for model in models:
        data = model.read_bytes()
        name_end = data.rindex(b"weight") + len(b"weight")
        (n_dims,) = struct.unpack_from("<I", data, name_end)
        yield data[: name_end + 4 + 8 * n_dims + 4 + 8] + b"\0"


def safetensors_seeds() -> Iterator[bytes]:
    """The first tensors of each checkpoint, shrunk."""
    for fixture in FIXTURES:
        data = min(fixture.glob("*.safetensors")).read_bytes()
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        small, end = {"__metadata__": header.pop("__metadata__", {})}, 0
        for name, tensor in list(header.items())[:3]:
            first, last = tensor["data_offsets"]
            n_bytes = (last - first) // math.prod(tensor["shape"]) * 2 ** len(tensor["shape"])
            small[name] = tensor | {"shape": [2] * len(tensor["shape"]), "data_offsets": [end, end + n_bytes]}
            end += n_bytes
        text = json.dumps(small).encode()
        yield struct.pack("<Q", len(text)) + text + bytes(range(end))


def schemas() -> Iterator[Any]:
    yield from (entry["schema"] for entry in recorded("schemas"))
    for request in recorded("tools")["requests"].values():
        for tool in json.loads(request).get("tools", []):
            yield tool.get("function", tool).get("parameters", {})
    yield {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"enum": ["a", "ab", 1, 12]}]}, "maxItems": 3}
    yield {"type": ["number", "string"], "exclusiveMinimum": -0.5, "maximum": 12.25, "minLength": 2}
    yield {"type": "integer", "maximum": 99, "exclusiveMaximum": 5, "anyOf": [{"const": 3}, {"minimum": -2}]}
    yield {"properties": {"ab": {"maxLength": 2}, "b": {"type": "boolean"}}, "items": False, "minItems": 1}
    yield {"type": "integer", "exclusiveMaximum": -1e18}  # its first answer is no double
    yield {"required": ["a"], "additionalProperties": {"type": "integer", "minimum": 7}}
    yield {
        "patternProperties": {"^a": {"prefixItems": [{"multipleOf": 0.5}], "contains": {"pattern": "^é$"}}}
    }
    yield {
        "oneOf": [{"required": ["a"]}, {"$ref": "#b"}],
        "$defs": {"b": {"$anchor": "b", "not": {"const": 1}}},
    }
    yield {
        "if": {"properties": {"b": {"const": True}}},
        "then": {"maxProperties": 2},
        "dependencies": {"a": ["b"]},
    }
    yield {
        "allOf": [{"properties": {"a": {"uniqueItems": True}}}],
        "unevaluatedProperties": {"format": "date"},
    }
    yield {
        "$id": "http://a/b/c",
        "items": {"$ref": "../d#/x"},
        "$defs": {"d": {"$id": "/d", "x": {"nullable": True}}},
    }
    yield {
        "propertyNames": {"enum": ["a", "b"]},
        "additionalProperties": {"items": {"enum": [1, 12]}, "uniqueItems": True},
    }


def pattern_seeds() -> Iterator[bytes]:
    patterns = [
        r"^P-\d{3}$",
        r"[a-z0-9=,]+",
        r"(?i)^(on|off)$",
        r"^(?!\.)[\w-.]{2,5}?@\S+\b",
        r"^(a*)*\1|é{0}\p{L}",
    ]
    patterns += [r"^(?<unit>°[CF]|\u00b5m|\u{1F527})+$", r"[^\s[:digit:]]{300,}x$|^$"]
    for pattern in patterns:
        yield from (f"{pattern}\0{text}".encode() for text in ("P-101", "a.b@c", "°Cµm"))


def schema_seeds() -> Iterator[bytes]:
    for schema in schemas():
        for steering in (b'{"a": [1.5, "\\u00e9"], "b": true}', b"\1" + bytes(range(3, 256, 23))):
            yield json.dumps(schema, separators=(",", ":")).encode() + b"\0" + steering
    strings = {
        "p-7 at 1,500": {"pattern": r"^P-\d{3}$"},
        'x 2026 in May, 7 pm"""""""""': {"pattern": r"^\d{4}$"},
        "2 hours and 5 min": {"format": "duration"},
        "2026-05-03 14:05": {"format": "date-time"},
        "Sun, May 3rd, 2026 at 2:05:07.5 pm (UTC+2)": {"format": "date-time", "pattern": "Z$"},
        "24.12.25": {"format": "date"},
        "62": {"minLength": 5},
        "north-east": {"enum": ["north", "south", None]},
    }
    for text, schema in strings.items():
        for walk in "\2\3":
            yield f'{json.dumps({"type": "string"} | schema)}\0{walk}"{text}"'.encode()
    calls = [
        "\4call:f{a:{b:[1,true,'north']}}",
        "\5[f(a={'b': (None, 'a\\n')}), f(a='north')]",
        "\6\n<function=f>\n<parameter=a>\nnorth\n</parameter>\n</function>",
        '\7 name="f"><param name="a">12</param>',
        '\7 name="f"><param name="a"><![CDATA[north]]></param>',
    ]
    for call in calls:
        for schema in (
            {},
            {"type": "string"},
            {"type": "integer"},
            {"enum": ["north", [1, 2], {"b": 1}, None]},
        ):
            yield f"{json.dumps(schema)}\0{call}".encode()


def request_seeds() -> Iterator[bytes]:
    requests = [*recorded("tools")["requests"].values(), "Why is pump 3 hot?"]
    requests += re.findall(r"-m '(\{.*\})'", Path("docs/protocol.md").read_text())
    for chat in recorded("chats")["chats"].values():
        requests.append(json.dumps({"messages": [{"role": turn[0], "content": turn[1]} for turn in chat]}))
    for extra in (
        {"task": "plain"},
        {"task": "fixed", "priority": 3},
        {"raw": True},
        {"schema": {"enum": [1]}},
    ):
        requests.append(json.dumps({"id": "a", "prompt": "Hi", "top_p": 0.5} | extra))
    settings = {"max_tokens": 9, "stop": ["a"], "seed": -1, "think": True, "system": "S", "temperature": 1}
    requests.append(json.dumps({"id": 7, "prompt": "Hi", "response_format": {"type": "json_object"}}))
    requests.append(json.dumps({"messages": [{"role": "user", "content": [{"text": "Hi"}]}]} | settings))
    for i, request in enumerate(requests):
        yield bytes([N_SUBSCRIBED_TASKS * len(FIXTURES) + i % len(FIXTURES)]) + request.encode()
    for task in range(N_SUBSCRIBED_TASKS):
        yield bytes([task * len(FIXTURES)]) + b'{"text": "hot", "tags": [1], "source": {"name": "p3"}}'


def input_seeds() -> Iterator[bytes]:
    yield from (bytes.fromhex(case["hex"]) for case in recorded("sparkplug").values() if "hex" in case)
    item = (
        r'{"on": true, "n": 7, "id": "a\u00e9\u0000", "name": "x", "text": ["\ud83d\ude00\n", nan, -1.5e3]}'
    )
    yield f'{{"site": "s", "M": [{item}]}}'.encode()
    yield f'[{{"M": {{"x": {item}}}}}]'.encode()
    yield "hot".encode("utf-16")


def manual_seeds() -> Iterator[bytes]:
    text = Path("conf/examples/pump-manual.md").read_text()
    yield from (f"{reader}{text[at : at + 1900]}".encode() for reader in "mtp" for at in (0, 1900))
    yield b'csep=;\nCode;Cause;Limit\nE-1;"Seal\nleaks";2 bar\nE-2;;3-5\n'
    yield b"h<h1>Oil</h1><ol start=3><li>10<sup>7</sup><del>5</del></ol><pre> a\n b</pre><dl><dt>a<dd>b</dl>"
    yield b"h<table><caption>A</caption><tr><th colspan=2>B<th>C<tr><td rowspan=2>1<td>2<td>3<tr><td>4"
    # The control bytes are those of fuzz_manual.c.
    rows = "\1\2Code\t\2Cause\t\2Limit\t\2\n\1E-1\tSeal\t2 bar\n\1E-2\tFan\t10\4\x18\7\xfc7\7\4\4(\n\1"
    contents = "Contents\n1 Oil . . . . . 2\n2 Fan . . . . . 3\n3 Seal . . . . . 4\n"
    page = "Pump\n\n\4@{0} Oil\4(\n\nAdd 3-\n5 litres.\n\n{1}\n\n\n{0}"
    yield "\f".join(["p" + contents, *(page.format(i, rows) for i in range(1, 5))]).encode("latin-1")


def config_seeds() -> Iterator[bytes]:
    for path in [*sorted(Path("conf").rglob("*.yaml")), Path("tests/fuzz/request.yaml")]:
        text = path.read_bytes()
        uncommented = re.sub(rb"(?m)^( *)# ?(?= *[a-z_]+:( |$))", rb"\1", text)
        yield from (re.sub(rb"(?m)^ *#.*\n| +#.*", b"", variant) for variant in (text, uncommented))


def tokenizer_seeds() -> Iterator[bytes]:
    for i, text in enumerate(recorded("tokens")["texts"]):
        for family in range(i % 3, len(FIXTURES), 3):
            yield bytes([family]) + text[:80].encode()


def added_tokens() -> list[str]:
    files = (json.loads((fixture / "tokenizer.json").read_bytes()) for fixture in FIXTURES)
    return [token["content"] for file in files for token in file["added_tokens"]]


def write(directory: Path, name: str, seeds: Iterable[bytes], words: list[str]) -> None:
    (directory / name).mkdir(parents=True)
    for i, seed in enumerate(dict.fromkeys(seeds)):
        (directory / name / str(i)).write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in sorted(set(words)))
    (directory / f"{name}.dict").write_text("".join(f'"{word}"\n' for word in escaped))


def main(slmctl: str, directory: Path) -> None:
    models = [directory / "models" / f"{fixture.name}.gguf" for fixture in FIXTURES]
    (directory / "models").mkdir(parents=True, exist_ok=True)
    for fixture, model in zip(FIXTURES, models, strict=True):
        result = subprocess.run(
            [slmctl, "convert", fixture, "-q", "q4_0", "--calibration", "none", "-o", model],
            capture_output=True,
            check=False,
        )
        if result.returncode:
            sys.exit(result.stderr.decode())

    seeds = directory / "seeds"
    shutil.rmtree(seeds, ignore_errors=True)
    write(
        seeds,
        "gguf",
        gguf_seeds(models),
        words_in("engine/format/gguf.c", "engine/model/*.c", "engine/text/*.c"),
    )
    write(seeds, "safetensors", safetensors_seeds(), members(words_in("engine/format/safetensors.c")))
    write(
        seeds,
        "schema",
        schema_seeds(),
        [*members(words_in(*SCHEMA_SOURCES)), '"$ref":"#"', "#/$defs/", "~1", "%22"],
    )
    write(
        seeds,
        "pattern",
        pattern_seeds(),
        ["(?:", "(?=", "(?<!", "[^", "{2}", "{1,}", "{0,3}", "*?", *(f"\\{c}" for c in "dWsxAzB"), "泵"],
    )
    request_words = words_in("daemon/config/field.c", "daemon/request/parse*.c", *SCHEMA_SOURCES)
    write(seeds, "request", request_seeds(), members(request_words) + added_tokens())
    write(seeds, "input", input_seeds(), JSON_WORDS)
    write(seeds, "manual", manual_seeds(), words_in("tools/slmctl/index/*.c") + TEXT_WORDS + MARKUP_WORDS)
    keys = words_in("daemon/config/*.c", "daemon/util/units.c", "daemon/mqtt/url.c")
    write(
        seeds, "config", config_seeds(), [key.split(".")[-1] or key for key in keys] + YAML_WORDS + JSON_WORDS
    )
    templates = (sample.encode() for sample in recorded("templates")["samples"])
    write(seeds, "template", templates, [*words_in("engine/jinja/*.c"), "messages", "messages[0].content"])
    write(seeds, "tokenizer", tokenizer_seeds(), added_tokens() + TEXT_WORDS)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
