#!/usr/bin/env python3
"""Regenerates tests/recorded/lora/: for some tiny models a random LoRA adapter from llama.cpp's converter,
llama.cpp's logits with it, and PyTorch's gradients, which go through the same converter."""

import argparse
import json
import tempfile
from pathlib import Path
from unittest import mock

import llama_cpp
import numpy as np
import peft
import reference
import torch
import transformers

FIXTURES = reference.ROOT / "tests" / "fixtures"
RECORDED = reference.ROOT / "tests" / "recorded" / "lora"
TRAINED = ("llama", "qwen2", "qwen3", "gemma3", "granite")
SERVED_ONLY = ("phi3", "lfm2", "qwen35")  # fused matrices, convolutions, and the delta rule
RANK, ALPHA = 3, 5
# tests/golden/test_lora.c has these numbers too. The positions are early: llama.cpp lacks Phi-3's window.
POSITIONS = slice(8, 12)
N_SHARED, N_ANSWER_IDS = 9, 6


def adapt(checkpoint: Path) -> peft.PeftModel:
    """PEFT starts with B at zero, which would hide every mistake."""
    torch.manual_seed(1)
    base = transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation="eager"
    )
    model = peft.get_peft_model(base, peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear"))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = (0.1 * torch.randn_like(weight)).half().float()
    return model.eval()


def replace_by_gradients(model: peft.PeftModel, ids: list[int]) -> None:
    """Of the mean loss on the answers of two sequences that start alike."""
    for sequence in (ids[:40], ids[:N_SHARED] + ids[50:70]):
        logits = model(torch.tensor([sequence]), use_cache=False).logits[0, -N_ANSWER_IDS - 1 : -1]
        (torch.nn.functional.cross_entropy(logits, torch.tensor(sequence[-N_ANSWER_IDS:])) / 2).backward()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.grad


def convert(model: peft.PeftModel, checkpoint: Path, output: Path, peer: llama_cpp.LlamaCpp) -> None:
    directory = peer.work / "adapter"
    model.save_pretrained(directory)
    for name in ("README.md", "adapter_config.json"):  # they name the base by its path
        (directory / name).unlink()
    (directory / "adapter_config.json").write_text(json.dumps({"lora_alpha": ALPHA}))
    # Under transformers 5 it takes a dense Granite's layers for Mamba's, and then leaves B unpermuted.
    granite = mock.patch("conversion.granite.GraniteHybridModel.get_attn_layers", return_value=[0, 1])
    with granite, mock.patch("conversion.base.ModelBase.no_mtp", True):  # our Qwen3.5 has no draft layer
        peer.convert_lora(directory, checkpoint, "f16", output)


def record(name: str, slmctl: Path, peer: llama_cpp.LlamaCpp) -> None:
    checkpoint, base, logits = FIXTURES / name, peer.work / f"{name}.gguf", peer.work / "logits.f32"
    adapter, ids = RECORDED / f"{name}.gguf", json.loads((checkpoint / "ids.json").read_text())
    model = adapt(checkpoint)
    convert(model, checkpoint, adapter, peer)
    reference.run(slmctl, "convert", checkpoint, "-q", "f32", "--quiet", "-o", base)
    reference.run(*peer.logits_command, "-m", base, "--ids", checkpoint / "ids.json", "-o", logits, adapter)
    np.fromfile(logits, dtype="<f4").reshape(len(ids), -1)[POSITIONS].tofile(RECORDED / f"{name}-logits.f32")
    if name in TRAINED:
        replace_by_gradients(model, ids)
        convert(model, checkpoint, RECORDED / f"{name}-gradients.gguf", peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    reference.add_slmctl_argument(parser)
    llama_cpp.add_arguments(parser, required=True)
    arguments = parser.parse_args()
    RECORDED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        peer = llama_cpp.LlamaCpp(arguments.llama_source, arguments.llama_bin, Path(work))
        for name in TRAINED + SERVED_ONLY:
            record(name, arguments.slmctl, peer)


if __name__ == "__main__":
    main()
