#!/usr/bin/env python3
"""Times LoRA training in `slmctl train` and in PyTorch, in turns, on the same cases and threads.

Both have rank 8 on all seven matrices, batches of 6, Adam, and logits only for the answer. Both count every
token of every case, although slmctl computes the start that a batch shares only once. The task must take its
input as the whole prompt, and have a schema. It needs the packages of tools/verify/requirements.txt."""

import argparse
import json
import re
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import peft
import torch
import transformers

BATCH, RANK, ALPHA = 6, 8, 32
Case = tuple[list[int], list[int]]  # the ids of a prompt and of its answer


def time_slmctl(a: argparse.Namespace) -> tuple[float, float]:
    """Tokens a second, and those that were computed. Interrupts end the tuning, and then its judging."""
    with tempfile.TemporaryDirectory() as scratch:
        cases = Path(scratch, "cases.jsonl")  # few, so that it gets to the tuning soon
        cases.write_text("".join(a.cases.read_text().splitlines(keepends=True)[:140]))
        command = [a.slmctl, "train", "-c", a.config, "--task", a.task, "-t", str(a.threads), cases]
        with subprocess.Popen(
            [*command, "-o", Path(scratch, "adapter.gguf")],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            line = ""
            for line in process.stderr:
                if "Ctrl-C" in line:
                    time.sleep(a.seconds)
                    process.send_signal(signal.SIGINT)
                if found := re.search(r"(\d+) tokens/s, or (\d+)", line):
                    process.kill()
                    return float(found[1]), float(found[2])
    raise SystemExit(f"slmctl did not tune the model: {line}")


def read_cases(a: argparse.Namespace) -> list[Case]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(a.checkpoint)
    cases = []
    for case in map(json.loads, a.cases.read_text().splitlines()):
        chat = [{"role": "user", "content": case["input"]}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        answer = json.dumps(case["expected"]) + tokenizer.eos_token
        cases.append(tuple(tokenizer.encode(text, add_special_tokens=False) for text in (prompt, answer)))
    return cases


def take_step(model: peft.PeftModel, optimizer: torch.optim.Optimizer, batch: list[Case]) -> int:
    width = max(len(prompt + answer) for prompt, answer in batch)
    ids = torch.tensor([(prompt + answer + [0] * width)[:width] for prompt, answer in batch])
    is_answer = torch.tensor([[0 <= i - len(p) < len(a) for i in range(1, width)] for p, a in batch])
    base = model.get_base_model()
    states = base.model(ids[:, :-1], use_cache=False).last_hidden_state
    torch.nn.functional.cross_entropy(base.lm_head(states[is_answer]), ids[:, 1:][is_answer]).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    return sum(len(prompt + answer) for prompt, answer in batch)


def time_pytorch(model: peft.PeftModel, cases: list[Case], seconds: float) -> float:
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 1e-3)
    take_step(model, optimizer, cases[:BATCH])  # to warm up
    start, n_tokens, n_seen = time.monotonic(), 0, 0
    while time.monotonic() - start < seconds:
        n_tokens += take_step(model, optimizer, [cases[(n_seen + i) % len(cases)] for i in range(BATCH)])
        n_seen += BATCH
    return n_tokens / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--slmctl", type=Path, default=Path("build/slmctl"))
    parser.add_argument("--checkpoint", type=Path, required=True, help="of the configuration's model")
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--task", required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=15, help="for each engine in each round")
    parser.add_argument("cases", type=Path)
    a = parser.parse_args()
    torch.set_num_threads(a.threads)
    base = transformers.AutoModelForCausalLM.from_pretrained(a.checkpoint, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear"))
    cases, ratios = read_cases(a), []
    for _ in range(a.rounds):
        (ours, computed), theirs = time_slmctl(a), time_pytorch(model, cases, a.seconds)
        print(f"tokens/s: slmctl {ours:.0f} ({computed:.0f} computed), PyTorch {theirs:.0f}", flush=True)
        ratios.append(ours / theirs)
    print(f"median ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
