"""Whether Pydantic and Zod parse slmd's answers for 20 ordinary models each.

It needs what schemas.py does, "pydantic[email]", and a Node.js that finds zod 4.
"""

import argparse
import datetime as dt
import enum
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal
from uuid import UUID

import schemas
import servers
from pydantic import BaseModel, EmailStr, Field, HttpUrl, PositiveInt, ValidationError, create_model


class Severity(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


Item = create_model("Item", name=str, quantity=PositiveInt)
Stop = create_model("Stop", kind=Literal["stop"])
Slow = create_model("Slow", kind=Literal["slow"], percent=int)

# A text, and the same fields for each library.
CASES = [
    (
        "The pump runs at 900 rpm.",
        {"machine": str, "rpm": Annotated[int, Field(ge=0, le=3000)]},
        "machine: z.string(), rpm: z.int().min(0).max(3000)",
    ),
    (
        "Hot oil leaks from the seal, so the line must stop.",
        {"severity": Severity, "stop_line": bool},
        "severity: z.enum(['low', 'high']), stop_line: z.boolean()",
    ),
    (
        "Tank 4 is at 71.5 degrees. Its pressure is unknown.",
        {"temperature": float, "pressure": float | None},
        "temperature: z.number(), pressure: z.number().nullable()",
    ),
    (
        "The fan is running.",
        {"machine": str, "comment": (str | None, None), "running": (bool, True)},
        "machine: z.string(), comment: z.string().optional(), running: z.boolean().default(true)",
    ),
    ("The next service is due on 3 May 2026.", {"due": dt.date}, "due: z.iso.date()"),
    ("The pump tripped on 3 May 2026 at 14:05 UTC.", {"at": dt.datetime}, "at: z.iso.datetime()"),
    ("The night shift starts at 22:00.", {"start": dt.time}, "start: z.iso.time()"),
    ("The repair took 2 hours and 30 minutes.", {"duration": dt.timedelta}, "duration: z.iso.duration()"),
    ("Order 3f2b8c1e-5d4a-4e6f-9a7b-1c2d3e4f5a6b is done.", {"order_id": UUID}, "order_id: z.uuid()"),
    ("Send the report to service@example.com.", {"email": EmailStr}, "email: z.email()"),
    ("The manual is at https://example.com/pump.pdf.", {"url": HttpUrl}, "url: z.url()"),
    (
        "The controller listens on 192.0.2.17, port 502.",
        {"address": IPv4Address, "port": Annotated[int, Field(gt=0, lt=65536)]},
        "address: z.ipv4(), port: z.int().positive().lt(65536)",
    ),
    (
        "Pump P-301 vibrates.",
        {"tag": Annotated[str, Field(pattern=r"^P-\d{3}$")], "fault": Annotated[str, Field(max_length=80)]},
        r"tag: z.string().regex(/^P-\d{3}$/), fault: z.string().max(80)",
    ),
    (
        "The bearing costs 19.99 euros.",
        {"price": Decimal, "currency": Literal["EUR", "USD"]},
        "price: z.number().multipleOf(0.01), currency: z.literal(['EUR', 'USD'])",
    ),
    (
        "Order 4 bearings and 2 seals.",
        {"items": Annotated[list[Item], Field(min_length=1)]},
        "items: z.array(z.object({name: z.string(), quantity: z.int().positive()})).min(1)",
    ),
    (
        "The flow is 12.5 and the level is 80.",
        {"readings": dict[str, float]},
        "readings: z.record(z.string(), z.number())",
    ),
    (
        "The crane stands at x 12.5, y 3.",
        {"position": tuple[float, float]},
        "position: z.tuple([z.number(), z.number()])",
    ),
    (
        "The motor is hot and noisy. Its error code is E42.",
        {"symptoms": set[Literal["hot", "noisy", "leaking"]], "code": int | str},
        "symptoms: z.array(z.enum(['hot', 'noisy', 'leaking'])), code: z.union([z.int(), z.string()])",
    ),
    (
        "Slow the line to 40 percent.",
        {"action": Annotated[Stop | Slow, Field(discriminator="kind")]},
        "action: z.discriminatedUnion('kind', [z.object({kind: z.literal('stop')}), "
        "z.object({kind: z.literal('slow'), percent: z.int()})])",
    ),
    ("The pump consists of a motor and an impeller.", {"machine": Part}, "machine: Part"),
]


def run_zod(statement: str, texts: list[str]) -> list:
    program = f"""const {{z}} = require('zod'), texts = JSON.parse(process.argv[1]);
        const Part = z.object({{name: z.string(), get parts() {{ return z.array(Part).optional(); }}}});
        const models = [{", ".join(f"z.object({{{fields}}})" for _, _, fields in CASES)}];
        console.log(JSON.stringify(models.map((model, i) => {statement})));"""
    return json.loads(subprocess.check_output(["node", "-e", program, json.dumps(texts)]))


def is_parsed(model: type[BaseModel], text: str) -> bool:
    try:
        model.model_validate_json(text)
    except ValidationError:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--build", type=Path, default=Path("build"))
    options = parser.parse_args()
    models = [create_model("Answer", **fields) for _, fields, _ in CASES]
    shapes = [model.model_json_schema() for model in models] + run_zod("z.toJSONSchema(model)", [])
    prompts = [f"Give {' and '.join(fields)} as JSON: {text}" for text, fields, _ in CASES] * 2
    with (
        servers.slmd(options.build, SimpleNamespace(path=options.model), 1) as server,
        ThreadPoolExecutor(servers.N_SLOTS) as clients,
    ):
        answers = list(clients.map(schemas.ask_slmd, [server] * len(shapes), prompts, shapes))
    texts = [text if ending == "stop" else "null" for text, ending in answers]
    verdicts = list(map(is_parsed, models, texts))
    verdicts += run_zod("model.safeParse(JSON.parse(texts[i])).success", texts[len(CASES) :])
    for verdict, (text, ending) in zip(verdicts, answers, strict=True):
        print("parsed" if verdict else "FAILED", ending, text)
    print(f"Pydantic {sum(verdicts[: len(CASES)])}, Zod {sum(verdicts[len(CASES) :])}, of {len(CASES)} each")


if __name__ == "__main__":
    main()
