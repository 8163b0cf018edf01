#!/usr/bin/env python3
"""Converts a checkpoint, runs it, and compares token ids and logits with transformers in float32.

Fails if the ids differ, or if an F16 or F32 conversion is too far off. Given llama.cpp, it also fails
if a quantized file is more than 1.1 times as far off as llama.cpp's own file in llama.cpp's engine.
"""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

import huggingface_hub
import llama_cpp
import numpy as np
import reference
from tokenizers import Tokenizer

FLOAT_TYPES = ("f32", "f16")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a directory, or OWNER/REPO to download from Hugging Face")
    parser.add_argument(
        "-q", "--types", nargs="*", default=["f16", "q8_0", "q4_k_m"], choices=reference.OUR_TYPES
    )
    parser.add_argument(
        "--gguf", type=Path, nargs="+", default=[], help="also measure these files of the model"
    )
    parser.add_argument(
        "--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"), help="%(default)s"
    )
    parser.add_argument("--tokens", type=int, default=1024, help="how much of the text; %(default)s")
    parser.add_argument("--max-kl", type=float, default=2e-5, help="for f16 and f32; %(default)s")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep files here; a later run reuses all but ours"
    )
    reference.add_slmctl_argument(parser)
    llama_cpp.add_arguments(parser, required=False)
    args = parser.parse_args()
    if bool(args.llama_source) != bool(args.llama_bin):
        parser.error("--llama-source and --llama-bin go together")
    if not args.text.is_file():
        parser.error(f"there is no {args.text}; name a UTF-8 text with --text")
    return args


def locate(checkpoint: str) -> Path:
    if Path(checkpoint).is_dir():
        return Path(checkpoint).resolve()
    print(f"{checkpoint} is no directory; downloading it into Hugging Face's cache", flush=True)
    try:
        patterns = ["*.json", "*.jinja", "model*.safetensors", "tokenizer.model"]
        return Path(huggingface_hub.snapshot_download(checkpoint, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot download {checkpoint}: {error}") from None


class Verification:
    def __init__(self, args: argparse.Namespace, checkpoint: Path, work: Path) -> None:
        self.args, self.checkpoint, self.work = args, checkpoint, work
        self.peer = args.llama_source and llama_cpp.LlamaCpp(args.llama_source, args.llama_bin, work)
        self.tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        self.text = args.text.read_bytes().decode()
        self.ids = self.tokenizer.encode(self.text).ids[: args.tokens]
        bos = self.tokenizer.token_to_id("<bos>")
        if bos is not None and self.ids[0] != bos:  # Gemma 4 leaves it to the template, and fails without it
            self.ids = [bos, *self.ids[:-1]]
        weights = [(str(path), path.stat().st_mtime) for path in sorted(checkpoint.glob("*.safetensors"))]
        self.stamp = hashlib.sha256(repr(weights).encode()).hexdigest()[:12]
        self.expected = self.expected_logits()

    def expected_logits(self) -> np.ndarray:
        path = self.work / f"{self.stamp}-{hashlib.sha256(repr(self.ids).encode()).hexdigest()[:12]}.npy"
        if not path.exists():
            np.save(path, reference.transformers_logits(self.checkpoint, self.ids))
        return np.load(path)

    def measure(self, label: str, model: Path, engine: str) -> float:
        command = reference.slmctl_logits(self.args.slmctl) if engine == "slmd" else self.peer.logits_command
        result = reference.distance(
            self.expected, reference.engine_logits(command, model, self.ids, self.work)
        )
        size = model.stat().st_size
        print(f"{label:<20} {engine:<10} {size:>12} {result.mean_kl:>10.3g} {result.top1:>7.1%}", flush=True)
        return result.mean_kl

    def peer_file(self, kind: str) -> Path:
        path = self.work / f"{self.stamp}-{kind}.llamacpp.gguf"
        if not path.exists():
            partial = path.with_suffix(".part")
            if kind in FLOAT_TYPES:
                self.peer.convert(self.checkpoint, kind, partial)
            else:
                self.peer.quantize(self.peer_file("f16"), kind, partial)
            partial.rename(path)
        return path

    def check(self, kind: str) -> list[str]:
        """Returns the complaints."""
        model = self.work / f"{kind}.gguf"
        reference.run(self.args.slmctl, "convert", self.checkpoint, "-q", kind, "-o", model)
        complaints = []
        ids = json.loads(reference.run(self.args.slmctl, "tokenize", "-m", model, text=self.text))
        if ids != self.tokenizer.encode(self.text, add_special_tokens=False).ids:
            complaints.append(f"{kind}: the token ids differ from those of tokenizer.json")
        kl = self.measure(f"our {kind}", model, "slmd")
        limit = self.args.max_kl if kind in FLOAT_TYPES else float("inf")
        if self.peer:
            theirs = self.measure(f"llama.cpp's {kind}", self.peer_file(kind), "llama.cpp")
            limit = limit if kind in FLOAT_TYPES else reference.MAX_RATIO * theirs
        if not kl <= limit:
            complaints.append(f"{kind}: the mean KL of {kl:.3g} is above {limit:.3g}")
        return complaints


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        work = (args.keep or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        verification = Verification(args, locate(args.checkpoint), work)
        print(f"{len(verification.ids)} tokens of {args.text}, against transformers in float32")
        print(f"{'file':<20} {'engine':<10} {'bytes':>12} {'mean KL':>10} {'top-1':>7}")
        complaints = [complaint for kind in args.types for complaint in verification.check(kind)]
        for model in args.gguf:
            for engine in ["slmd", "llama.cpp"] if verification.peer else ["slmd"]:
                verification.measure(model.name, model, engine)
    reference.conclude(complaints)


if __name__ == "__main__":
    main()
