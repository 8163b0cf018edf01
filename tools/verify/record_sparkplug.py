#!/usr/bin/env python3
"""Records Sparkplug B payloads as pysparkplug writes them, each with the values that went in.

Run it from the repository's root.
"""

import datetime
import json
from importlib.metadata import version
from pathlib import Path

from pysparkplug import DataType, DBirth, DData, Metric, NBirth, NData

TIME = 1767225600000
MOMENT = datetime.datetime.fromtimestamp(TIME / 1000, datetime.UTC)
VALUES = {
    DataType.INT8: -128,
    DataType.INT16: -2,
    DataType.INT32: -(2**31),
    DataType.INT64: -(2**63),
    DataType.UINT8: 255,
    DataType.UINT16: 65535,
    DataType.UINT32: 2**32 - 1,
    DataType.UINT64: 2**64 - 1,
    DataType.FLOAT: 81.3,
    DataType.DOUBLE: 0.1 + 0.2,
    DataType.BOOLEAN: True,
    DataType.STRING: 'Öl "heiß"\n',
    DataType.DATETIME: MOMENT,
    DataType.TEXT: "",
    DataType.BYTES: b"\x00\xff",
    DataType.INT8_ARRAY: (-1, 2),
    DataType.INT32_ARRAY: (-70000, 5),
    DataType.UINT64_ARRAY: (2**64 - 1,),
    DataType.FLOAT_ARRAY: (1.5, -0.1),
    DataType.DOUBLE_ARRAY: (2.5e-9,),
    DataType.BOOLEAN_ARRAY: (True, False, False, True, False, False, False, False, True),
    DataType.STRING_ARRAY: ("a", "bc"),
}

# A name, an alias, a type and a value.
Row = tuple[str, int | None, DataType, object]


def record(kind: type, rows: list[Row]) -> dict[str, str]:
    """Data leaves out the types, and the names that have an alias."""
    is_birth = kind in (NBirth, DBirth)
    metrics = tuple(
        Metric(
            None,
            name if is_birth or alias is None else None,
            datatype,
            value=value,
            alias=alias,
            is_null=value is None,
        )
        for name, alias, datatype, value in rows
    )
    expected = {"timestamp": TIME, "seq": 0, "metrics": [{"name": row[0], "value": row[3]} for row in rows]}
    return {
        "hex": kind(TIME, 0, metrics).encode().hex(),
        "json": json.dumps(expected, ensure_ascii=False, default=lambda v: TIME if v == MOMENT else list(v)),
    }


def alarm(active: bool, text: str) -> list[Row]:
    return [("Alarm/Active", 1, DataType.BOOLEAN, active), ("Alarm/Text", 2, DataType.STRING, text)]


def main() -> None:
    aliased = [(f"Tags/{kind.name}", 100 - i, kind, value) for i, (kind, value) in enumerate(VALUES.items())]
    aliased.append(("Tags/Nothing", 0, DataType.INT32, None))
    named = [(name, None, kind, value) for name, _, kind, value in aliased]
    speed = [("Speed", 3, DataType.INT32, -1450)]
    recording = {
        "source": f"pysparkplug {version('pysparkplug')}",
        "aliased_birth": record(NBirth, aliased),
        "aliased_data": record(NData, aliased),
        "named_birth": record(DBirth, named),
        "named_data": record(DData, named),
        "device_birth": record(DBirth, alarm(False, "") + speed),
        "alarm_raised": record(DData, alarm(True, "Conveyor chain snapped")),
        "speed_changed": record(DData, speed),
        "alarm_ended": record(DData, alarm(False, "")),
    }
    Path("tests/recorded/sparkplug.json").write_text(json.dumps(recording, indent=1) + "\n")


if __name__ == "__main__":
    main()
