"""Records what Pydantic emits, each schema with a value that the library itself accepts.

Usage: record_schemas.py >tests/recorded/schemas.json
"""

import enum
import json
from typing import Any, Literal

import pydantic
from pydantic import BaseModel, ConfigDict, Field


class Severity(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(min_length=1, max_length=20)
    parts: list["Part"] = []


class Triage(BaseModel):
    """What to do about an alarm."""

    severity: Severity = Field(description="How bad it is")
    earlier: Severity | None = None
    kind: Literal["alarm"]
    line: int = Field(ge=1, lt=10, examples=[3])
    load: float = Field(gt=0, le=1)
    tags: list[Literal["pump", "seal"]] = Field(min_length=1, max_length=3)
    readings: dict[str, float]
    code: int | str
    extra: Any = None
    part: Part


def entry(source: str, schema: dict[str, Any], value: dict[str, Any]) -> str:
    return json.dumps({"source": source, "schema": schema, "answer": json.dumps(value)})


def main() -> None:
    triage = Triage(
        severity=Severity.HIGH,
        kind="alarm",
        line=3,
        load=0.25,
        tags=["seal"],
        readings={"bar": 2.5},
        code="E-042",
        part=Part(name="pump", parts=[Part(name="seal")]),
    )
    entries = [
        entry(f"Pydantic {pydantic.VERSION}", value.model_json_schema(), value.model_dump(mode="json"))
        for value in (triage, triage.part)
    ]
    print("[\n" + ",\n".join(entries) + "\n]")


if __name__ == "__main__":
    main()
