"""Records what Pydantic emits, each schema with a value that the library itself accepts.

Usage: record_schemas.py >tests/recorded/schemas.json
"""

import datetime
import enum
import json
import uuid
from decimal import Decimal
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


class Stop(BaseModel):
    kind: Literal["stop"]


class Slow(BaseModel):
    kind: Literal["slow"]
    percent: int = Field(multiple_of=5)


class Order(BaseModel):
    id: uuid.UUID
    at: datetime.datetime
    runtime: datetime.timedelta
    tag: str = Field(pattern=r"^P-\d{3}$")
    action: Stop | Slow = Field(discriminator="kind")
    position: tuple[float, int]
    severities: set[Severity]
    counts: dict[Severity, int]
    price: Decimal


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
    order = Order(
        id=uuid.UUID(int=7),
        at=datetime.datetime(2026, 5, 3, 14, 5, tzinfo=datetime.UTC),
        runtime=datetime.timedelta(hours=1, seconds=1.5),
        tag="P-301",
        action=Slow(kind="slow", percent=45),
        position=(12.5, 3),
        severities={Severity.LOW},
        counts={Severity.HIGH: 2},
        price=Decimal("19.99"),
    )
    entries = [
        entry(f"Pydantic {pydantic.VERSION}", value.model_json_schema(), value.model_dump(mode="json"))
        for value in (triage, triage.part, order)
    ]
    print("[\n" + ",\n".join(entries) + "\n]")


if __name__ == "__main__":
    main()
