#!/usr/bin/env python3
"""Serves full-size models with random weights over MQTT, under the smallest limit that slmd accepts.

Fails if VmHWM passes that limit. Where the prompts are too short to fill a context, the whole KV pool is
added to VmHWM first.
"""

import argparse
import json
import mmap
import re
import struct
import subprocess
import tempfile
from pathlib import Path

from models import MODELS, Model
from process import BenchError, background, run
from servers import HOST, NODE, PATIENCE_S, mosquitto

MIB = 1 << 20
CONTEXT = 4096
N_ANSWER_TOKENS = 4
PROMPT_TOKENS = CONTEXT - N_ANSWER_TOKENS - 1  # and a BOS


def read_vocabulary(model: Path) -> list[str]:
    key = b"tokenizer.ggml.tokens"
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        data.seek(data.find(key) + len(key))
        _, _, n_tokens = struct.unpack("<IIQ", data.read(16))
        return [data.read(*struct.unpack("<Q", data.read(8))).decode() for _ in range(n_tokens)]


class Trial:
    def __init__(self, args: argparse.Namespace, shape: str, work: Path) -> None:
        self.args, self.config = args, work / "slmd.yaml"
        self.model = MODELS.get(f"{shape}-q4_k_m") or Model(shape, shape)
        self.model.get(args.build)
        self.configure("auto", port=1883)
        self.limit_mib = int(re.search(r"smallest limit .* (\d+)MiB", self.check())[1])

    def configure(self, limit: str, port: int) -> None:
        model = {"path": str(self.model.path.resolve()), "context": CONTEXT, "threads": self.args.threads}
        settings = {"node": NODE, "model": model, "memory": {"limit": limit}, "queue": {"timeout": "60min"}}
        self.config.write_text(
            json.dumps(
                settings | {"mqtt": {"broker": f"tcp://{HOST}:{port}"}, "state": {"directory": "state"}}
            )
        )

    def check(self) -> str:
        return run(self.args.build / "slmd", "-c", self.config, "--check").output

    def tokenize(self, text: str) -> list[int]:
        command = [self.args.build / "slmctl", "tokenize", "-m", self.model.path]
        return json.loads(
            subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
        )

    def spread_prompts(self) -> list[str]:
        """Words at even steps through the vocabulary, and the single characters among which it ends."""
        pieces = [
            re.sub("^[▁Ġ]", " ", token)
            for token in read_vocabulary(self.model.path)
            if re.fullmatch(r"▁\w+|Ġ[A-Za-z]+|[\u3400-\U0001ffff]", token)
        ]
        chosen = [pieces[i * len(pieces) // self.args.ids] for i in range(self.args.ids)]
        prompts = []
        while chosen:
            n_pieces = PROMPT_TOKENS
            while (n_excess := len(self.tokenize("".join(chosen[:n_pieces]))) - PROMPT_TOKENS) > 0:
                n_pieces -= n_excess
            prompts.append("".join(chosen[:n_pieces]))
            del chosen[:n_pieces]
        return prompts

    def ask(self, port: int, *words: str) -> int:
        """Returns the positions that the request took."""
        options = ["--broker", f"{HOST}:{port}", "--node", NODE, "--timeout", 3600, "-n", N_ANSWER_TOKENS]
        usage = json.loads(run(self.args.build / "slmctl", "ask", *options, "--json", *words).output)["usage"]
        return usage["prompt_tokens"] + usage["completion_tokens"]

    def serve(self) -> bool:
        prompts = self.spread_prompts()
        with mosquitto(self.config.parent) as port:
            self.configure(f"{self.limit_mib}MiB", port)
            pool_mib = float(re.search(r"kv_pool +([\d.]+) MiB", self.check())[1])
            with background(self.args.build / "slmd", "-c", self.config) as daemon:
                run("mosquitto_sub", "-h", HOST, "-p", port, "-t", "+/+/status", "-C", 1, "-W", PATIENCE_S)
                self.ask(port, "Why does a pump cavitate?")
                longest = max(self.ask(port, "--raw", prompt) for prompt in prompts)
                peak_mib = daemon.peak_rss_bytes() / MIB
        ids = {token for prompt in prompts for token in self.tokenize(prompt)}
        print(f"  {len(ids)} distinct ids from {min(ids)} to {max(ids)}; up to {longest} positions at a time")
        print(f"  VmHWM {peak_mib:.1f} MiB")
        if longest < PROMPT_TOKENS - 32:  # short of the last page
            peak_mib += pool_mib
            print(f"  with the whole KV pool added, {peak_mib:.1f} MiB")
        return peak_mib <= self.limit_mib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", metavar="SHAPE", help="as build/synth lists them")
    parser.add_argument("--ids", type=int, default=130, help="different tokens to send; %(default)s")
    parser.add_argument("--plan-only", action="store_true", help="print the limits and serve nothing")
    parser.add_argument("--threads", default="auto")
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()
    if args.ids < 1:
        parser.error("--ids must be at least 1")
    for shape in args.shapes:
        with tempfile.TemporaryDirectory() as work:
            trial = Trial(args, shape, Path(work))
            size = f"file {trial.model.path.stat().st_size / MIB:.0f} MiB"
            print(f"{shape}: {size}, limit {trial.limit_mib} MiB for {CONTEXT} tokens", flush=True)
            if not args.plan_only and not trial.serve():
                raise BenchError(f"{shape} passed its limit")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        raise SystemExit(error) from None
