"""Holds a recording of MQTT traffic against an AsyncAPI document, and prints each disagreement.

Usage: check_asyncapi.py DOCUMENT RECORDING

The recording has a JSON object on each line: topic, payload, qos and retained. A channel without an address
is recorded on the topic CHANNEL/MESSAGE. The client "careless" sends what the schemas must refuse.

The document leaves its objects open to later keys. Here they are closed, so that a key which it lacks is a
fault; and so is a key, a message or a channel of the document that the recording never shows.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import yaml

# Only some boards have a sensor.
MAY_BE_UNSEEN = {"#/components/schemas/telemetry/properties/temperature_c"}

Tree = dict[str, Any]


class Checker:
    def __init__(self, document: Tree) -> None:
        self.document = document
        self.unseen: set[str] = set()
        self.touched: set[str] = set()
        self.channels = self.expand(document["channels"], "#/channels")
        self.bindings = {
            operation["channel"]["$ref"].rpartition("/")[2]: operation.get("bindings", {}).get("mqtt", {})
            for operation in document["operations"].values()
        }
        for name, channel in self.channels.items():
            self.unseen.add(f"the channel {name}")
            if self.bindings[name].get("retain"):
                self.unseen.add(f"a retained {name}")
            for kind, message in channel["messages"].items():
                self.unseen.add(f"the message {kind}")
                jsonschema.Draft7Validator.check_schema(message["payload"])
        self.validator = jsonschema.validators.extend(jsonschema.Draft7Validator, {"x-keys": self.touch})

    def expand(self, node: object, path: str) -> object:
        """A copy with references followed, and each object's schema closed and labelled with its path."""
        if isinstance(node, list):
            return [self.expand(item, f"{path}/{i}") for i, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            target = self.document
            for level in node["$ref"].split("/")[1:]:
                target = target[level]
            return self.expand(target, node["$ref"])
        copy = {key: self.expand(value, f"{path}/{key}") for key, value in node.items()}
        if "properties" in node and "additionalProperties" not in node:
            copy |= {"additionalProperties": False, "x-keys": f"{path}/properties"}
            self.unseen |= {f"{path}/properties/{key}" for key in node["properties"]}
        return copy

    def touch(self, _validator: object, path: str, instance: object, _schema: Tree) -> None:
        if isinstance(instance, dict):
            self.touched |= {f"{path}/{key}" for key in instance}

    def find_channel(self, topic: str) -> tuple[str, Tree]:
        """Its name and the messages that the topic may carry, which are none if the topic is unknown."""
        for name, channel in self.channels.items():
            messages, kind = channel["messages"], topic.removeprefix(f"{name}/")
            if channel["address"] is None and kind in messages:
                return name, {kind: messages[kind]}
            if channel["address"] and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", channel["address"]), topic):
                return name, messages
        return "", {}

    def faults_as(self, message: Tree, payload: str) -> list[str]:
        self.touched = set()
        try:
            instance = payload if message.get("contentType") == "text/plain" else json.loads(payload)
        except ValueError:
            return ["not JSON"]
        errors = self.validator(message["payload"]).iter_errors(instance)
        return [f"{'.'.join(map(str, error.path))}: {error.message[-300:]}" for error in errors]

    def check_payload(self, messages: Tree, payload: str) -> list[str]:
        """Nothing if one of the messages fits; otherwise the faults under each."""
        faults = []
        for kind, message in messages.items():
            own = self.faults_as(message, payload)
            if not own:
                self.unseen -= self.touched | {f"the message {kind}"}
                return []
            faults += [f"as {kind}, {fault}" for fault in own]
        return faults

    def check(self, topic: str, payload: str, qos: int, retained: bool) -> Iterator[str]:
        name, messages = self.find_channel(topic)
        if not messages:
            yield "no channel has this address"
            return
        self.unseen -= {f"the channel {name}", f"a retained {name}" if retained else ""}
        if qos != self.bindings[name].get("qos", qos) or (retained and not self.bindings[name].get("retain")):
            yield f"QoS {qos} and retained {retained}, against {self.bindings[name]}"
        faults = self.check_payload(messages, payload)
        if not topic.endswith("/request/careless"):
            yield from faults
        elif not faults:
            yield f"the schemas accept {payload}"


def main() -> int:
    checker = Checker(yaml.safe_load(Path(sys.argv[1]).read_bytes()))
    records = [json.loads(line) for line in Path(sys.argv[2]).read_bytes().splitlines()]
    faults = {f"{record['topic']}: {fault}" for record in records for fault in checker.check(**record)}
    faults |= {f"never seen: {what}" for what in checker.unseen - MAY_BE_UNSEEN}
    print("\n".join(sorted(faults)) or f"{len(records)} messages agree with the document")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
