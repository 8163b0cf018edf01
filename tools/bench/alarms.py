#!/usr/bin/env python3
"""What the backlog costs: a burst against another build, the rate of intake, and the bytes written."""

import argparse
import asyncio
import json
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from process import background, run
from servers import HOST, NODE, Slmd, free_port, mosquitto, wait_for

N_BURST = 32
N_FLOOD = 20000
N_SINGLE = 20
TASK = {
    "subscribe": "plant/+/alarm",
    "publish": "plant/{1}/triage",
    "system": "You sort the alarms of a bottling line by their severity.",
    "schema": {
        "type": "object",
        "properties": {"severity": {"enum": ["low", "high"]}},
        "required": ["severity"],
    },
    "temperature": 0,
}


def start_delay(port: int, seconds: float) -> int:
    """Returns a port that leads to the other, with that delay each way."""

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(65536):
            asyncio.get_running_loop().call_later(seconds, writer.write, data)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(HOST, port)
        await asyncio.gather(forward(reader, far_writer), forward(far_reader, writer), return_exceptions=True)

    loop, near_port = asyncio.new_event_loop(), free_port()
    loop.run_until_complete(asyncio.start_server(connect, HOST, near_port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return near_port


@contextmanager
def daemon(args: argparse.Namespace, build: Path, delay_s: float = 0) -> Iterator[Slmd]:
    with tempfile.TemporaryDirectory(dir=args.disk) as directory, mosquitto(Path(directory)) as port:
        config = Path(directory) / "slmd.yaml"
        settings = {
            "node": NODE,
            "model": {"path": str(args.model.resolve()), "context": 1024, "threads": args.threads},
            "mqtt": {"broker": f"tcp://{HOST}:{start_delay(port, delay_s) if delay_s else port}"},
            "telemetry": {"interval": "100ms"},
            "tasks": {"triage": TASK},
        }
        config.write_text(json.dumps(settings))
        with background("env", f"XDG_STATE_HOME={directory}", build / "slmd", "-c", config) as process:
            server = Slmd(process, build, port, Path(directory))
            wait_for(process, lambda: server.receive("status").get("status") == "up")
            time.sleep(2)  # the model file is being hashed
            yield server


def send(server: Slmd, count: int) -> None:
    lines = "".join(
        f'{{"pump": {i}, "text": "bearing temperature {60 + i % 40} C and rising"}}\n' for i in range(count)
    )
    command = ["mosquitto_pub", "-h", HOST, "-p", str(server.port), "-t", "plant/l1/alarm", "-q", "1", "-l"]
    subprocess.run(command, input=lines.encode(), check=True)


def answer(server: Slmd, count: int) -> float:
    """Returns the seconds from the first alarm to the last result."""
    address = ["-h", HOST, "-p", server.port]
    with background("mosquitto_sub", *address, "-t", "plant/+/triage", "-C", count, "-W", 600) as listener:
        time.sleep(0.2)
        start = time.monotonic()
        send(server, count)
        if listener.child.wait() != 0:
            raise SystemExit("some results are missing")
        return time.monotonic() - start


def written_bytes(server: Slmd) -> int:
    lines = Path(f"/proc/{server.process.child.pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["write_bytes"])


def measure_burst(args: argparse.Namespace) -> None:
    ratios = []
    for round_number in range(args.rounds):
        seconds = {}
        for build in (args.build, args.against)[:: -1 if round_number % 2 else 1]:
            with daemon(args, build) as server:
                seconds[build] = answer(server, N_BURST)
        ratios.append(seconds[args.build] / seconds[args.against])
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    print(f"burst of {N_BURST}: {statistics.median(ratios):.3f} times as long ({spread})")


def measure_flood(args: argparse.Namespace, delay_s: float) -> None:
    with daemon(args, args.build, delay_s) as server:
        start, start_bytes = time.monotonic(), written_bytes(server)
        send(server, N_FLOOD)
        ask = ["--broker", f"{HOST}:{server.port}", "--node", NODE, "-n", 1, "Hello"]
        wait_for(server.process, lambda: server.receive("telemetry")["task_triage_received_total"] == N_FLOOD)
        rate, n_bytes = N_FLOOD / (time.monotonic() - start), (written_bytes(server) - start_bytes) / N_FLOOD
        asked = run(args.build / "slmctl", "ask", *ask).seconds
        print(
            f"flood, broker {delay_s * 1000:.0f} ms away: {rate:.0f} alarms a second, "
            f"{n_bytes:.0f} bytes written for each; a caller then waits {asked:.1f} s"
        )


def measure_single(args: argparse.Namespace) -> None:
    with daemon(args, args.build) as server:
        start_bytes = written_bytes(server)
        for _ in range(N_SINGLE):
            answer(server, 1)
            time.sleep(1)
        print(f"single alarms: {(written_bytes(server) - start_bytes) / N_SINGLE:.0f} bytes written for each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--against", type=Path, help="another build, for the burst")
    parser.add_argument("--disk", type=Path, default=Path("build"), help="a directory on the disk to measure")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.disk = args.disk.resolve()
    if args.against:
        measure_burst(args)
    measure_flood(args, 0)
    measure_flood(args, 0.05)
    measure_single(args)


if __name__ == "__main__":
    main()
