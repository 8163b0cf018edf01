#!/usr/bin/env python3
"""Runs small random models of every family in both engines, from both converters, in every tensor type.

A mistake that our converter and our loader share shows when llama.cpp runs our file, or we run its file.

Phi-3's sliding window is off here, because llama.cpp ignores it. So are unusual values of Gemma 3's
query_pre_attn_scalar and layer_types, which its converter does not read. That converter also ignores
LongRoPE's factor and attention_factor, and assumes Gemma 4's usual pattern of shared keys and values.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import llama_cpp
import reference
import safetensors.torch
import tiny_models
import torch
from sentencepiece import sentencepiece_model_pb2 as sentencepiece

WIDTH = 256  # K-quants have blocks of 256
N_POSITIONS = 256  # llama.cpp rounds its context up to this, and picks LongRoPE's table by the context
MAX_FLOAT_KL = 2e-5
PURE_TYPES = "f16 bf16 q8_0 q5_1 q5_0 q4_1 q4_0 q6_k q5_k q4_k q3_k q2_k iq4_nl iq4_xs"
SHARED_MIXES = ("q8_0", "q4_0", "q4_k_m")
SAMPLE = reference.ROOT / "tests" / "fixtures" / "sample.txt"

# llama.cpp deals Qwen3.5's 16 rotary pairs to the three sections in turn, and does not turn a pair whose
# section is full. So they must be as even as the published ones, which are 11, 11 and 10.
EVEN_SECTIONS = tiny_models.rope(1e7, partial_rotary_factor=0.25, mrope_section=[6, 5, 5])

# The fixtures' cases, less what llama.cpp does not implement: Phi-3's window, and in its converter Gemma 3's
# query scale and period, and a Granite whose two feed-forward widths differ.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {name: (name, {}) for name in tiny_models.cases(WIDTH)} | {
    "phi3": ("phi3", {"sliding_window": 2047}),
    "phi4": ("phi4", {"original_max_position_embeddings": N_POSITIONS}),
    "phi4-long": ("phi4", {}),
    "gemma3": ("gemma3", {"query_pre_attn_scalar": WIDTH // 2, "num_hidden_layers": 7, "layer_types": None}),
    "granite": ("granite", {"intermediate_size": WIDTH}),
    "qwen35": ("qwen35", {"rope_parameters": EVEN_SECTIONS}),
}


def complete_tokenizer(checkpoint: Path) -> None:
    """Adds what llama.cpp's converter insists on: a token for each row, and SentencePiece's own file."""
    path, config_path = checkpoint / "tokenizer.json", checkpoint / "tokenizer_config.json"
    document, config = json.loads(path.read_bytes()), json.loads(config_path.read_bytes())
    vocab = document["model"]["vocab"]
    added = {token["content"]: token for token in document["added_tokens"]}
    vocab |= {text: token["id"] for text, token in added.items()}
    vocab |= {f"filler{index}": index for index in range(len(vocab), tiny_models.N_VOCAB)}
    path.write_text(json.dumps(document))
    if not document["model"]["byte_fallback"]:
        if json.loads((checkpoint / "config.json").read_bytes())["model_type"] == "phi3":
            config_path.write_text(json.dumps(config | {"tokenizer_class": "GPT2Tokenizer"}))
        return
    model = sentencepiece.ModelProto()
    model.trainer_spec.byte_fallback = True
    kinds = model.SentencePiece
    for text, index in sorted(vocab.items(), key=lambda item: item[1]):
        kind = kinds.BYTE if text.startswith("<0x") else kinds.NORMAL
        if text in added:
            kind = (
                kinds.UNKNOWN
                if text == "<unk>"
                else kinds.CONTROL
                if added[text]["special"]
                else kinds.USER_DEFINED
            )
        model.pieces.add(piece=text, score=-index, type=kind)
    (checkpoint / "tokenizer.model").write_bytes(model.SerializeToString())


def make_like_published(checkpoint: Path) -> None:
    """Granite's layer types in their older spelling, and Qwen3.5 with a draft layer."""
    path, weights_path = checkpoint / "config.json", checkpoint / "model.safetensors"
    config = json.loads(path.read_bytes())
    if config["model_type"] == "granitemoehybrid":
        config["layer_types"] = ["attention"] * config["num_hidden_layers"]
    if config["model_type"] == "qwen3_5_text":
        config["mtp_num_hidden_layers"] = 1
        weights = safetensors.torch.load_file(weights_path)
        donor = f"layers.{config['layer_types'].index('full_attention')}."
        drafter = {"layers.0." + name.partition(donor)[2]: weights[name] for name in weights if donor in name}
        drafter["fc.weight"] = torch.zeros(WIDTH, 2 * WIDTH)
        for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            drafter[f"{name}.weight"] = torch.zeros(WIDTH)
        weights |= {f"mtp.{name}": tensor.clone() for name, tensor in drafter.items()}
        safetensors.torch.save_file(weights, weights_path, metadata={"format": "pt"})
    path.write_text(json.dumps(config))


class CrossCheck:
    def __init__(self, variant: str, slmctl: Path, peer: llama_cpp.LlamaCpp) -> None:
        self.variant, self.slmctl, self.peer, self.work = variant, slmctl, peer, peer.work
        self.checkpoint = self.work / variant
        self.case, changes = VARIANTS[variant]
        tiny_models.make(self.case, WIDTH, self.checkpoint, changes)
        complete_tokenizer(self.checkpoint)
        make_like_published(self.checkpoint)
        self.ids = tiny_models.random_ids(N_POSITIONS)
        self.expected = reference.transformers_logits(self.checkpoint, self.ids)
        self.complaints: list[str] = []

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            self.complaints.append(f"{self.variant}: {complaint}")

    def kl(self, command: list[object], model: Path) -> float:
        return reference.distance(
            self.expected, reference.engine_logits(command, model, self.ids, self.work)
        ).mean_kl

    def compare_engines(self, label: str, model: Path) -> None:
        theirs = self.kl(self.peer.logits_command, model)
        prefill, step = (
            self.kl(reference.slmctl_logits(self.slmctl, *mode), model) for mode in ([], ["--step"])
        )
        ratio = max(prefill, step) / theirs
        print(
            f"{self.variant:<10} {label:<22} {theirs:>10.3g} {prefill:>10.3g} {step:>10.3g} {ratio:>6.2f}",
            flush=True,
        )
        self.require(
            ratio <= reference.MAX_RATIO, f"{label}: we are {ratio:.2f} times as far off as llama.cpp"
        )
        if label.endswith("f32"):
            self.require(all(kl <= MAX_FLOAT_KL for kl in (theirs, prefill, step)), f"{label}: too far off")

    def compare_tokens(self, label: str, model: Path) -> None:
        expected = json.loads((SAMPLE.parent / self.case / "sample-ids.json").read_bytes())
        ours = json.loads(
            reference.run(self.slmctl, "tokenize", "-m", model, text=SAMPLE.read_bytes().decode())
        )
        self.require(ours == expected, f"{label}: our token ids are wrong")
        self.require(
            self.peer.tokenize(model, SAMPLE) == expected, f"{label}: llama.cpp's token ids are wrong"
        )

    def run(self) -> list[str]:
        ours = {kind: self.work / f"ours-{kind}.gguf" for kind in reference.OUR_TYPES}
        for kind, model in ours.items():
            reference.run(self.slmctl, "convert", self.checkpoint, "-q", kind, "-o", model)
            self.compare_engines(f"our {kind}", model)
        self.compare_tokens("our file", ours["f32"])

        source, quantized = self.work / "theirs-f32.gguf", self.work / "theirs.gguf"
        # Their converter gives SmolLM3's real vocabulary this name.
        pre = "smaug-bpe" if self.case == "smollm3" else self.peer.key(ours["f32"], "tokenizer.ggml.pre")
        self.peer.convert(self.checkpoint, "f32", source, pre=pre)
        self.compare_engines("llama.cpp's f32", source)
        self.compare_tokens("llama.cpp's file", source)
        for kind in PURE_TYPES.split():
            self.peer.quantize(source, kind, quantized, pure=True)
            self.require(
                kind.upper() in self.peer.tensor_types(quantized).values(), f"no tensor became {kind}"
            )
            self.compare_engines(f"llama.cpp's {kind}", quantized)
        for kind in SHARED_MIXES:
            self.peer.quantize(source, kind, quantized)
            self.compare_engines(f"llama.cpp's mix {kind}", quantized)
            if self.case == "qwen35":  # their file joins the delta rule's matrices, and has the draft layer
                self.peer.quantize(ours["f32"], kind, quantized)
            types = self.peer.tensor_types(ours[kind]).items() ^ self.peer.tensor_types(quantized).items()
            # llama-quantize leaves this one in the type of its input.
            different = sorted(item for item in types if item[0] != "per_layer_model_proj.weight")
            self.require(not different, f"the {kind} mixes differ: {different}")
        return self.complaints


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=VARIANTS, help="only this case; may be repeated")
    reference.add_slmctl_argument(parser)
    llama_cpp.add_arguments(parser, required=True)
    args = parser.parse_args()
    print("mean KL from transformers in float32")
    print(f"{'case':<10} {'file':<22} {'llama.cpp':>10} {'prefill':>10} {'stepwise':>10} {'ratio':>6}")
    complaints = []
    with tempfile.TemporaryDirectory() as scratch:
        peer = llama_cpp.LlamaCpp(args.llama_source, args.llama_bin, Path(scratch))
        for variant in args.case or VARIANTS:
            complaints += CrossCheck(variant, args.slmctl, peer).run()
    reference.conclude(complaints)


if __name__ == "__main__":
    main()
