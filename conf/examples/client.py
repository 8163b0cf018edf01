"""From a Pydantic model to a typed answer, over MQTT. It needs: pip install paho-mqtt pydantic

Usage: client.py NODE TEXT [HOST [PORT]]
"""

import json
import queue
import sys
import uuid
from typing import Literal, TypeVar

import paho.mqtt.client as mqtt
from pydantic import BaseModel, Field

Answer = TypeVar("Answer", bound=BaseModel)


def ask(
    shape: type[Answer], prompt: str, node: str, host: str = "localhost", port: int = 1883, timeout: int = 60
) -> tuple[Answer, float]:
    """Returns the answer and its certainty. Raises RuntimeError for slmd's errors, or TimeoutError."""
    request_id = uuid.uuid4().hex
    request = {
        "id": request_id,
        "prompt": prompt,
        "schema": shape.model_json_schema(),
        "stream": False,
        "timeout_ms": timeout * 1000,
    }
    finals: queue.Queue[bytes] = queue.Queue()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    # After a reconnection this sends the same bytes again, which slmd knows as a retry.
    client.on_connect = lambda *_: client.subscribe(f"slm/{node}/response/python/{request_id}", qos=1)
    client.on_subscribe = lambda *_: client.publish(f"slm/{node}/request/python", json.dumps(request), qos=1)
    client.on_message = lambda _client, _data, message: finals.put(message.payload)
    client.connect(host, port)
    client.loop_start()
    try:
        final = json.loads(finals.get(timeout=timeout + 5))
    except queue.Empty:
        raise TimeoutError(f"the node {node} did not answer") from None
    finally:
        client.disconnect()
        client.loop_stop()
    if final["type"] == "error":
        raise RuntimeError(f"{final['error']['code']}: {final['error']['message']}")
    if final["finish_reason"] == "length":
        raise RuntimeError(f"incomplete: a text or a list was cut short in {final['text']}")
    return shape.model_validate_json(final["text"]), final["certainty"]


class Setpoint(BaseModel):
    machine: Literal["pump", "fan", "conveyor"]
    rpm: int = Field(ge=0, le=3000)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    node, text, *broker = sys.argv[1:]
    prompt = f"Give the machine and the rpm as JSON: {text}"
    setpoint, certainty = ask(Setpoint, prompt, node, *broker[:1], *map(int, broker[1:]))
    print(f"{setpoint!r}, certainty {certainty:.2f}")
