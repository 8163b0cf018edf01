"""Logits from transformers and from the engines under test, and how far apart they are."""

import argparse
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
OUR_TYPES = ("f32", "f16", "q8_0", "q4_k_m", "q4_0")
MAX_RATIO = 1.1  # of our distance from transformers to llama.cpp's

transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class Distance:
    mean_kl: float
    top1: float  # the share of positions with the same most likely token


def add_slmctl_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slmctl", type=Path, default=ROOT / "build" / "slmctl", metavar="FILE", help="%(default)s"
    )


def conclude(complaints: list[str]) -> None:
    if complaints:
        raise SystemExit("\n".join(f"FAILED {complaint}" for complaint in complaints))
    print("passed")


def run(*command: object, text: str = "") -> str:
    """Runs a program on `text` and returns its output; if it fails, exits with its last words."""
    try:
        result = subprocess.run(
            [str(word) for word in command], input=text.encode(), capture_output=True, check=False
        )
    except OSError as error:
        raise SystemExit(f"cannot run {command[0]}: {error.strerror}") from None
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr.decode(errors='replace')[-2000:]}")
    return result.stdout.decode()


@torch.no_grad()
def transformers_logits(checkpoint: Path, ids: list[int]) -> np.ndarray:
    """In float32 with plain attention: [position][token]."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation="eager", local_files_only=True
    )
    return model.eval()(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def slmctl_logits(slmctl: Path, *options: str) -> list[object]:
    """With as many threads as torch takes, so that OMP_NUM_THREADS governs both."""
    return [slmctl, "logits", "--threads", torch.get_num_threads(), *options]


def engine_logits(command: list[object], model: Path, ids: list[int], scratch: Path) -> np.ndarray:
    """`command` takes the arguments of `slmctl logits`."""
    ids_path, logits_path = scratch / "ids.json", scratch / "logits.f32"
    ids_path.write_text(json.dumps(ids))
    logits_path.unlink(missing_ok=True)
    run(*command, "-m", model, "--ids", ids_path, "-o", logits_path)
    return np.fromfile(logits_path, dtype="<f4").reshape(len(ids), -1)


def distance(expected: np.ndarray, actual: np.ndarray) -> Distance:
    """KL(expected || actual) in nats. A file without the embedding's padding rows is compared on the rest."""
    total, n_same = 0.0, 0
    for want, got in zip(expected[:, : actual.shape[1]], actual, strict=True):
        log_p, log_q = (torch.tensor(row, dtype=torch.float64).log_softmax(0) for row in (want, got))
        total += float((log_p.exp() * (log_p - log_q)).sum())
        n_same += int(want.argmax() == got.argmax())
    return Distance(total / len(expected), n_same / len(expected))
