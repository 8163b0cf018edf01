"""Holds a Telegraf configuration against slmd's reports, and prints each topic or key that they lack.

Usage: check_telegraf.py CONFIGURATION [TOPIC PAYLOAD]...
"""

import json
import re
import sys
from collections.abc import Iterator

import tomli


def text_keys(value: object, name: str = "") -> Iterator[str]:
    """Telegraf's JSON parser joins the keys of nested objects with underscores."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from text_keys(member, f"{name}_{key}" if name else key)
    elif isinstance(value, str):
        yield name


def faults(consumer: dict, reports: dict[str, str]) -> Iterator[str]:
    for topic_filter in consumer["topics"]:
        pattern = re.escape(topic_filter).replace(r"\+", "[^/]+")
        payloads = [payload for topic, payload in reports.items() if re.fullmatch(pattern, topic)]
        found = {key for payload in payloads for key in text_keys(json.loads(payload))}
        for key in consumer["tag_keys"] + consumer["json_string_fields"]:
            if key not in found:
                yield f"{topic_filter} has no text {key}"


def main() -> int:
    with open(sys.argv[1], "rb") as file:
        consumers = tomli.load(file)["inputs"]["mqtt_consumer"]
    reports = dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
    found = [fault for consumer in consumers for fault in faults(consumer, reports)]
    print(*found, sep="\n", end="")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
