"""How many public schemas get a valid answer from slmd, or from llama-server.

DATA is the folder `data` of github.com/guidance-ai/jsonschemabench. The sample comes from the half of its
files that slmd was not tuned on, but for those of seed 17.
It needs: pip install "jsonschema[format]" "paho-mqtt>=2"
"""

import argparse
import hashlib
import http.client
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import Queue
from types import SimpleNamespace
from uuid import uuid4

import servers
from jsonschema import Draft202012Validator, validators
from paho.mqtt import client as mqtt

SETS = ["Glaiveai2K", "Github_easy", "Github_medium", "Snowplow"]
CONTEXT = 4096
MAX_TOKENS = 512

# From a prompt and a schema to the answer's text, and how it ended: "stop", "length" or an error.
Asker = Callable[[str, dict], tuple[str, str]]


def sample(data: Path, n_schemas: int, seed: int) -> list[Path]:
    """The sets take turns, so that a run that is ended early has some of each."""
    samples = []
    for name in SETS:
        files = sorted((data / name).glob("*.json"))
        held_out = [path for path in files if hashlib.sha1(path.name.encode()).digest()[0] % 2 == 0]
        samples.append(random.Random(seed).sample(held_out, n_schemas // len(SETS)))
    return [path for turn in zip(*samples, strict=True) for path in turn]


def request_final(port: int, request: dict) -> dict:
    name, finals = uuid4().hex, Queue()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_subscribe = lambda *_: client.publish(f"slm/{servers.NODE}/request/{name}", json.dumps(request))
    client.on_message = lambda _client, _data, message: finals.put(message.payload)
    client.connect(servers.HOST, port)
    client.subscribe(f"slm/{servers.NODE}/response/{name}/+")
    client.loop_start()
    try:
        return json.loads(finals.get(timeout=servers.PATIENCE_S))
    finally:
        client.disconnect()
        client.loop_stop()


def ask_slmd(server: servers.Slmd, prompt: str, schema: dict) -> tuple[str, str]:
    final = request_final(server.port, {"prompt": prompt, "schema": schema, "max_tokens": MAX_TOKENS})
    if final["type"] == "error":
        return f"{final['error']['message']}: {final.get('text', '')}", final["error"]["code"]
    return final["text"], final["finish_reason"]


def ask_llama(server: servers.LlamaServer, prompt: str, schema: dict) -> tuple[str, str]:
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
        "max_tokens": MAX_TOKENS,
        "temperature": 0,
    }
    with server.connect() as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        response = connection.getresponse()
        reply = json.load(response)
    if response.status != http.client.OK:
        return reply["error"]["message"], "refused"
    [choice] = reply["choices"]
    return choice["message"]["content"], "stop" if choice["finish_reason"] == "stop" else "incomplete"


@contextmanager
def serve(options: argparse.Namespace) -> Iterator[Asker]:
    model = SimpleNamespace(path=options.model)
    if options.llama_server:
        size = ["-c", str(servers.N_SLOTS * CONTEXT)]
        with servers.llama_server(options.llama_server, model, options.threads, "", *size) as server:
            yield partial(ask_llama, server)
    else:
        with servers.slmd(options.build, model, options.threads, context=CONTEXT) as server:
            yield partial(ask_slmd, server)


def is_valid(schema: dict, text: str) -> bool:
    validator = validators.validator_for(schema, default=Draft202012Validator)
    try:
        return validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid(
            json.loads(text)
        )
    except json.JSONDecodeError:
        return False


def judge(ask: Asker, shows_schema: bool, path: Path) -> str:
    schema = json.loads(path.read_text())
    prompt = "Write a short example as JSON."
    if shows_schema:
        prompt += f" It must satisfy this schema:\n{json.dumps(schema, separators=(',', ':'))}"
    text, verdict = ask(prompt, schema)
    if verdict in ("stop", "length"):
        verdict = f"valid, {verdict}" if is_valid(schema, text) else "INVALID"
    print(json.dumps([f"{path.parent.name}/{path.name}", verdict, text]), flush=True)
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--count", type=int, default=160)
    parser.add_argument("--seed", type=int, default=19)
    parser.add_argument("--show-schema", action="store_true", help="put the schema into the prompt too")
    parser.add_argument("--llama-server", type=Path, help="ask this program instead of slmd")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    paths = sample(options.data, options.count, options.seed)
    with serve(options) as ask, ThreadPoolExecutor(servers.N_SLOTS) as clients:
        print(json.dumps(Counter(clients.map(partial(judge, ask, options.show_schema), paths))))


if __name__ == "__main__":
    main()
