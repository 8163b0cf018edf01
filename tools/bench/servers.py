"""slmd behind a Mosquitto, and llama-server, both on loopback and driven by concurrent clients."""

import http.client
import json
import math
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from models import Model
from process import Background, BenchError, background, run

HOST = "127.0.0.1"
NODE = "bench"
N_SLOTS = 4
CONTEXT = 1024
PATIENCE_S = 600


@dataclass
class Load:
    """What the clients saw of requests that were all sent at once."""

    seconds: float
    decode_tok_s: float  # tokens after each first one, over the time in which any request was decoding
    n_tokens: int
    finals: list[dict]  # llama-server's have only `text` and `usage.cached_tokens`
    streaming_seconds: float  # from the first token that a client saw to the end, if there was one request


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_for(process: Background, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        process.check_alive()
        try:
            if is_ready():
                return
        except ConnectionError:
            pass
        time.sleep(0.05)
    raise BenchError(f"{process.child.args[0]} was not ready after {PATIENCE_S} s")


@dataclass
class Slmd:
    process: Background
    build: Path
    port: int
    work: Path
    n_tokens: int = 0  # generated so far

    def receive(self, topic: str) -> dict:
        """The next message on one of the node's topics; empty if none comes soon."""
        command = ["mosquitto_sub", "-h", HOST, "-p", str(self.port), "-t", f"slm/{NODE}/{topic}"]
        answer = subprocess.run([*command, "-C", "1", "-W", "2"], capture_output=True, check=False).stdout
        return json.loads(answer or "{}")

    def telemetry(self) -> dict:
        """The first that counts every answer so far."""
        latest = {}

        def is_current() -> bool:
            latest.update(self.receive("telemetry"))
            return latest.get("completion_tokens_total", -1) >= self.n_tokens

        wait_for(self.process, is_current)
        return latest

    def load(self, requests: list[dict]) -> Load:
        prompts, finals = self.work / "prompts.jsonl", self.work / "finals.jsonl"
        prompts.write_text("".join(json.dumps(request) + "\n" for request in requests))
        counts = ["--clients", len(requests), "--requests", len(requests)]
        files = ["--prompts", prompts, "--finals", finals]
        node = ["--broker", f"tcp://{HOST}:{self.port}", "--node", NODE]
        report = json.loads(run(self.build / "slmctl", "load", *node, *counts, *files, "--json").output)
        self.n_tokens += report["completion_tokens"]
        if report["done"] != len(requests):
            raise BenchError(
                f"slmd answered {report['done']} of {len(requests)} requests: {report['errors']}"
            )
        answers = [json.loads(line) for line in finals.read_text().splitlines()]
        answers = [answer for answer in answers if answer["type"] == "done"]
        streaming_s = (report["latency_ms"]["max"] - report["ttft_ms"]["max"]) / 1000
        return Load(
            report["wall_s"], report["total_decode_tok_s"], report["completion_tokens"], answers, streaming_s
        )


@contextmanager
def mosquitto(work: Path) -> Iterator[int]:
    port, config = free_port(), work / "mosquitto.conf"
    config.write_text(
        f"listener {port} {HOST}\nallow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 100000\n"
    )
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or "mosquitto"

    def listens() -> bool:
        with socket.create_connection((HOST, port)):
            return True

    with background(program, "-c", config) as broker:
        wait_for(broker, listens)
        yield port


@contextmanager
def slmd(
    build: Path, model: Model, threads: int, system: str | None = None, context: int = CONTEXT
) -> Iterator[Slmd]:
    with tempfile.TemporaryDirectory() as directory, mosquitto(Path(directory)) as port:
        config = Path(directory) / "slmd.yaml"
        settings = {
            "node": NODE,
            "model": {"path": str(model.path.resolve()), "context": context, "threads": threads},
            "mqtt": {"broker": f"tcp://{HOST}:{port}"},
            "telemetry": {"interval": "1s"},
            "queue": {"parallel": N_SLOTS},
        }
        config.write_text(json.dumps(settings | ({"generation": {"system": system}} if system else {})))
        with background("env", f"XDG_STATE_HOME={directory}", build / "slmd", "-c", config) as process:
            server = Slmd(process, build, port, Path(directory))
            wait_for(process, lambda: server.receive("status").get("status") == "up")
            wait_for(process, lambda: "sha256" in server.receive("info").get("model", {}))  # takes a core
            yield server


@dataclass
class Stream:
    first: float  # when the first token came
    end: float
    n_tokens: int
    final: dict


def time_decoding(streams: list[Stream]) -> float:
    total, covered = 0.0, -math.inf
    for stream in sorted(streams, key=lambda stream: stream.first):
        total += max(0.0, stream.end - max(stream.first, covered))
        covered = max(covered, stream.end)
    return total


@dataclass
class LlamaServer:
    process: Background
    port: int
    system: str | None

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE_S))

    def is_ready(self) -> bool:
        with self.connect() as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == http.client.OK

    def ask(self, request: dict) -> Stream:
        """Takes a request in slmd's form."""
        body = {key: request[key] for key in ("max_tokens", "temperature")} | {
            "stream": True,
            "cache_prompt": True,
        }
        if request.get("raw"):
            path, body["prompt"] = "/completion", request["prompt"]
        else:
            turns = {"system": self.system, "user": request["prompt"]}
            path = "/v1/chat/completions"
            body["messages"] = [{"role": role, "content": text} for role, text in turns.items()]
        if "schema" in request:
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": request["schema"]}}
        first, timings, text = None, None, ""
        with self.connect() as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            for line in response:
                if line.startswith(b"data: {"):
                    first = first or time.monotonic()
                    event = json.loads(line.removeprefix(b"data: "))
                    timings = event.get("timings", timings)
                    text += "".join(
                        choice["delta"].get("content") or "" for choice in event.get("choices", [])
                    )
        if not timings:
            raise BenchError(f"llama-server did not finish an answer (status {response.status})")
        final = {"text": text, "usage": {"cached_tokens": timings["cache_n"]}}
        return Stream(first, time.monotonic(), timings["predicted_n"], final)

    def load(self, requests: list[dict]) -> Load:
        start = time.monotonic()
        with ThreadPoolExecutor(len(requests)) as clients:
            streams = list(clients.map(self.ask, requests))
        seconds, decoding_s = time.monotonic() - start, time_decoding(streams)
        n_tokens, finals = sum(stream.n_tokens for stream in streams), [stream.final for stream in streams]
        return Load(seconds, (n_tokens - len(streams)) / decoding_s, n_tokens, finals, decoding_s)


@contextmanager
def llama_server(
    program: Path, model: Model, threads: int, system: str | None, *options: str
) -> Iterator[LlamaServer]:
    port = free_port()
    address = ["--host", HOST, "--port", port, "--threads-http", 40]
    sizes = ["-t", threads, "-np", N_SLOTS, "-c", N_SLOTS * CONTEXT]
    with background(program, "-m", model.path, *address, *sizes, *options) as process:
        server = LlamaServer(process, port, system)
        wait_for(process, server.is_ready)
        yield server
