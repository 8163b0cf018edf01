#!/usr/bin/env python3
"""Regenerates the tiny encoders in tests/fixtures, and tests/recorded/encoders.json.

That file has the token ids and results of transformers for them and for the two MiniLM models.
"""

import json
import string
from pathlib import Path
from typing import Any

import reference
import torch
import transformers
from tokenizers import BertWordPieceTokenizer, Tokenizer

FIXTURES = reference.ROOT / "tests" / "fixtures"
REAL = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "minilm-reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
QUESTION = "How often must I grease the bearings?"
TEXTS = [
    "Pump",
    "Grease the bearings every 2000 hours.",
    "E-1042: 85°C ≠ 4 ½\u00a0bar\x0b! Äpfel, Cửa Việt, İ, 한국, 泵的x\u200by [a] " + "a" * 101,
    " ".join(f"Pump {i} leaks." for i in range(70)),
]


def make_tiny(directory: Path, is_cross: bool) -> None:
    characters = string.ascii_lowercase + string.digits
    words = [
        "the",
        "grease",
        "bearing",
        "pump",
        "leak",
        "hour",
        "every",
        "how",
        "often",
        "泵",
        "##ing",
        "##ings",
        "##00",
    ]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *characters, *words]
    tokens += [f"##{c}" for c in characters]
    config = transformers.BertConfig(
        vocab_size=len(tokens) + 3,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=96,
        max_position_embeddings=160,
        num_labels=1,
    )
    torch.manual_seed(is_cross)
    model = (transformers.BertForSequenceClassification if is_cross else transformers.BertModel)(config)
    for name, weight in model.named_parameters():  # by default biases are 0, and would hide a mistake
        torch.nn.init.normal_(weight, mean=float(name.endswith("LayerNorm.weight")), std=0.15)
    model.to(torch.bfloat16).save_pretrained(directory)
    tokenizer = BertWordPieceTokenizer({token: i for i, token in enumerate(tokens)})
    tokenizer.save(str(directory / "tokenizer.json"), pretty=False)


def record(source: str, tokenizer: Tokenizer, is_cross: bool, max_tokens: int) -> list[dict[str, Any]]:
    kind = transformers.BertForSequenceClassification if is_cross else transformers.BertModel
    model = kind.from_pretrained(source, dtype=torch.float32).eval()
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens, strategy="only_second" if is_cross else "longest_first")
    cases = []
    for text in TEXTS:
        texts = [QUESTION, text] if is_cross else [text]
        encoding = tokenizer.encode(*texts)
        with torch.no_grad():
            output = model(torch.tensor([encoding.ids]), token_type_ids=torch.tensor([encoding.type_ids]))[0][
                0
            ]
        values = output if is_cross else torch.nn.functional.normalize(output.mean(0), dim=0)
        cases.append({"texts": texts, "ids": encoding.ids, "values": [round(v, 5) for v in values.tolist()]})
    return cases


def main() -> None:
    recording = {}
    for name, is_cross in (("bert", False), ("bert-cross", True)):
        make_tiny(FIXTURES / name, is_cross)
        tokenizer = Tokenizer.from_file(str(FIXTURES / name / "tokenizer.json"))
        recording[name] = record(str(FIXTURES / name), tokenizer, is_cross, 160)
    for name, repository in REAL.items():
        is_cross = name.endswith("reranker")
        recording[name] = record(
            repository, Tokenizer.from_pretrained(repository), is_cross, 512 if is_cross else 256
        )
    lines = [
        f"{json.dumps(name)}: {json.dumps(cases, separators=(',', ':'))}" for name, cases in recording.items()
    ]
    (reference.ROOT / "tests" / "recorded" / "encoders.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
