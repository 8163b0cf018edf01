#!/usr/bin/env python3
"""Write tests/recorded/tokens.json: small vocabularies trained here, and what other tokenizers make of some
texts with them and with SmolLM2's. Needs `tokenizers` and `sentencepiece`."""

import argparse
import io
import unicodedata
from pathlib import Path
from typing import Any

import reference
import sentencepiece
from mixed_text import CODE, SENTENCES, mixed_text
from recording import write_recording
from reference import BYTE, CONTROL, NORMAL, USER_DEFINED
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers

TEXTS = [
    "",
    " ",
    "Hello  world,   it's 1234567 o'CLOCK\n\n\n  x\t\t\r\n",
    "a  1 ٣ ½ Ⅷ  2\u180e\u180e b \x85\xa0 ",
    "camelCaseHTTPServer's URLs'LL ǅx e\u0301E\u0301 a//\n/b",
    "x\x00y t\x04h\x04e \x1c",
    "e\u0301 q\u0307\u0323 \u212b \u1100\u1161\u11a8 \uac00\u11a7 \u0958 \U0001d160 \u0344\u0390",
    "<|end|> \u3000\n a<|user|>\x1cb<|endoftext|> c<|im_end|> d<|im_end",
    "<table><tr> <b>PLC_7 PLC_77</s>",
    SENTENCES[0],
    CODE[0],
    *(mixed_text(250, seed) for seed in range(5)),
]
TRAINING = [*TEXTS, *mixed_text(6_000, 99).split("\n")]
WORDS = ["<table>", "<b>", "PLC_7", "PLC_77"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]

Json = dict[str, Any]


def train(tokenizer: Tokenizer, **options: object) -> tuple[list[str], reference.Merges]:
    """Without a split, so that merges cross the edges of pieces and a wrong edge gives wrong ids."""
    trainer = trainers.BpeTrainer(show_progress=False, max_token_length=8, **options)
    tokenizer.train_from_iterator([text.replace("<|", "") for text in TRAINING], trainer)
    return reference.trained_tables(tokenizer)


def record(tokenizer: Tokenizer, name: str, keys: Json, markers: list[AddedToken]) -> Json:
    tokenizer.add_tokens([AddedToken(word, normalized=False) for word in WORDS])
    tokenizer.add_special_tokens(markers)
    return {
        "name": name,
        "keys": keys,
        "added": {word: USER_DEFINED for word in WORDS} | {marker.content: CONTROL for marker in markers},
        **record_ids(tokenizer),
    }


def record_ids(tokenizer: Tokenizer) -> Json:
    plain, parsed = ([reference.encode(tokenizer, text, mode) for text in TEXTS] for mode in (False, True))
    return {"ids": plain, "marker_ids": [b if a != b else None for a, b in zip(plain, parsed, strict=True)]}


def table_of(tokens: list[str], merges: reference.Merges) -> Json:
    types = [BYTE if token in BYTE_TOKENS else NORMAL for token in tokens]
    return {"tokens": tokens, "token_type": types, "merges": [" ".join(pair) for pair in merges]}


def byte_level(tables: Json) -> list[Json]:
    trainee = Tokenizer(models.BPE())
    trainee.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens, merges = train(trainee, vocab_size=700, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    # As in SmolLM2, a byte has no token. As in Llama 3, no merge makes a token.
    tokens = [token for token in tokens if token != "\u0104"] + ["CLOCK", "Hello"]
    tables["bytes"] = table_of(tokens, merges)
    recordings = []
    for pre in ["smollm", "gpt-2", "llama-bpe", "lfm2", "qwen2", "gpt-4o"]:
        names = ["<|end|>", "<|user|>"] if pre == "gpt-4o" else ["<|im_start|>", "<|im_end|>"]
        markers = [AddedToken(name, rstrip=pre == "gpt-4o") for name in names] + [AddedToken("<|endoftext|>")]
        keys = {"model": "gpt2", "pre": pre, "add_bos_token": False}
        pieces = [[len(piece) for piece in reference.pieces(reference.splitter(pre), text)] for text in TEXTS]
        recording = record(reference.byte_tokenizer(pre, tokens, merges), pre, keys, markers)
        recordings.append({**recording, "table": "bytes", "piece_bytes": pieces})
    return recordings


def gemma4(tables: Json) -> Json:
    trainee = Tokenizer(models.BPE())
    trainee.normalizer = normalizers.Replace(" ", "▁")
    tokens, merges = train(trainee, vocab_size=400, limit_alphabet=100)
    tokens += BYTE_TOKENS
    tables["characters"] = table_of(tokens, merges)
    tokenizer = Tokenizer(
        models.BPE({token: i for i, token in enumerate(tokens)}, merges, byte_fallback=True)
    )
    tokenizer.normalizer = trainee.normalizer
    keys = {"model": "gemma4", "bos_token_id": len(tokens) + len(WORDS)}
    markers = [AddedToken("<bos>"), AddedToken("<|im_end|>")]
    return {**record(tokenizer, "gemma4", keys, markers), "table": "characters"}


def score_merges(tables: Json, name: str, space_prefix: bool, words: list[str]) -> Json:
    """`tokenizers` has no scores, so this reference is SentencePiece itself."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text.replace("\0", "") for text in TRAINING), model_writer=model, model_type="bpe",
        vocab_size=900, character_coverage=0.98, byte_fallback=True,
        normalization_rule_name="identity", remove_extra_whitespaces=False, add_dummy_prefix=space_prefix,
        allow_whitespace_only_pieces=True, user_defined_symbols=words, required_chars="<>", minloglevel=2,
    )  # fmt: skip
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = [theirs.id_to_piece(i) for i in range(len(theirs))]
    special = dict.fromkeys(["<unk>", "<s>", "</s>"], CONTROL) | dict.fromkeys(BYTE_TOKENS, BYTE)
    special |= dict.fromkeys(words, USER_DEFINED)
    tables[name] = {
        "tokens": [token.replace("▁", " ") if token in words else token for token in tokens],
        "token_type": [special.get(token, NORMAL) for token in tokens],
        "scores": [theirs.get_score(i) for i in range(len(theirs))],
    }
    keys = {"model": "llama", "add_space_prefix": space_prefix, "bos_token_id": theirs.bos_id()}
    return {"name": name, "table": name, "keys": keys, "added": {}, "ids": theirs.encode(TEXTS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("smollm2", type=Path, help="SmolLM2's tokenizer.json")
    args = parser.parse_args()
    tables: Json = {}
    tokenizers = [
        *byte_level(tables),
        gemma4(tables),
        score_merges(tables, "phi3", True, []),
        score_merges(tables, "gemma3", False, [*WORDS, "▁▁", "▁▁▁", "\n", "\n\n", "\t\t"]),
    ]
    write_recording(
        "tokens.json",
        {
            "texts": TEXTS,
            "nfc": [unicodedata.normalize("NFC", text) for text in TEXTS],
            "patterns": reference.PATTERNS,
            "tables": tables,
            "tokenizers": tokenizers,
            "smollm2": record_ids(Tokenizer.from_file(str(args.smollm2))),
        },
    )


if __name__ == "__main__":
    main()
