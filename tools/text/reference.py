"""Each family's byte-level tokenizer, assembled from the `tokenizers` library as its tokenizer.json does."""

import json

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

# Written out apart from engine/text/split.c, which they check. The keys are values of tokenizer.ggml.pre.
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {
    "llama-bpe": _LLAMA3,
    "qwen2": _LLAMA3.replace("{1,3}", ""),
    "lfm2": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "gpt-4o": (
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
}
NORMAL, CONTROL, USER_DEFINED, BYTE = 1, 3, 4, 6

Merges = list[tuple[str, str]]


def splitter(pre: str) -> pre_tokenizers.PreTokenizer:
    """Cuts text into pieces, and spells each of their bytes as one character."""
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pre not in PATTERNS)
    if pre == "gpt-2":
        return byte_level
    if pre == "smollm":
        return pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level])
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(PATTERNS[pre]), "isolated"), byte_level])


def pieces(step: pre_tokenizers.PreTokenizer, text: str) -> list[str]:
    return [piece for piece, _ in step.pre_tokenize_str(text)]


def byte_tokenizer(pre: str, tokens: list[str], merges: Merges) -> Tokenizer:
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=pre in ("llama-bpe", "lfm2")))
    tokenizer.pre_tokenizer = splitter(pre)
    if pre == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def trained_tables(tokenizer: Tokenizer) -> tuple[list[str], Merges]:
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(pair) for pair in model["merges"]]


def encode(tokenizer: Tokenizer, text: str, markers: bool) -> list[int]:
    """With no BOS. Without `markers`, the text of a special token stays text."""
    tokenizer.encode_special_tokens = not markers
    return tokenizer.encode(text, add_special_tokens=False).ids
