#!/usr/bin/env python3
"""Compare `slmctl tokenize` with other tokenizers on 1 MB of mixed text. Exits with 1 on any difference.

Needs `tokenizers`, and what llama.cpp's gguf-py imports (numpy, PyYAML, tqdm).
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import reference
from mixed_text import mixed_text
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

# What was compared, our ids, and theirs.
Comparison = tuple[str, list[int], list[int]]
MODES = {False: "markers as text", True: "markers parsed"}


def run_for_ids(command: list[str | Path], text: str) -> list[int]:
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stderr.decode(errors='replace')[-2000:]}")
    return json.loads(result.stdout)


def our_ids(args: argparse.Namespace, model: Path, text: str, markers: bool) -> list[int]:
    return run_for_ids([args.slmctl, "tokenize", "-m", model, *(["--markers"] if markers else [])], text)


def against_tokenizer_json(args: argparse.Namespace, text: str) -> Iterator[Comparison]:
    model, tokenizer_json = args.model
    theirs = Tokenizer.from_file(str(tokenizer_json))
    for markers, mode in MODES.items():
        ours = our_ids(args, model, text, markers)
        yield f"{model.name} against tokenizer.json, {mode}", ours, reference.encode(theirs, text, markers)


def against_llama_cpp(args: argparse.Namespace, text: str) -> Iterator[Comparison]:
    for name, markers in itertools.product(["gemma-4", "qwen2", "llama-bpe", "phi-3"], MODES):
        model = args.llama_cpp / "models" / f"ggml-vocab-{name}.gguf"
        command = [args.llama_tokenize, "-m", model, "--stdin", "--ids", "--no-bos", "--no-escape"]
        command += ["--log-disable"] if markers else ["--log-disable", "--no-parse-special"]
        their_text, note = make_up_for_llama_cpp(name, markers, text)
        title = f"{name} against llama-tokenize{note}, {MODES[markers]}"
        yield title, our_ids(args, model, text, markers), run_for_ids(command, their_text)


def make_up_for_llama_cpp(name: str, markers: bool, text: str) -> tuple[str, str]:
    """Does to llama.cpp's input, not to ours, what tokenizer.json asks for and llama.cpp leaves out."""
    if name == "qwen2":
        parts = re.split(r"(<\|im_(?:start|end)\|>)", text) if markers else [text]
        return "".join(map(normalizers.NFC().normalize_str, parts)), " (given NFC)"
    if name == "phi-3" and markers:
        # It strips ASCII white space only. Python's \s is Unicode's, with U+001C to U+001F added.
        text = re.sub(r"(<\|(?:end|user)\|>)[^\S\x1c-\x1f]+", r"\1 \n", text)
        return text, " (given ASCII blanks after markers)"
    return text, ""


def revealing_tables(pre: str, text: str) -> tuple[list[str], reference.Merges]:
    """A vocabulary whose ids show the split: every piece is a token, and so is every pair of neighbours."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = reference.splitter(pre)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500_000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    tokens, merges = reference.trained_tables(tokenizer)
    known = set(tokens)
    for left, right in itertools.pairwise(tokenizer.encode(text).tokens):
        if left + right not in known:
            known.add(left + right)
            tokens.append(left + right)
            merges.append((left, right))
    return tokens, merges


def write_vocabulary(path: Path, pre: str, tokens: list[str], merges: reference.Merges) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def against_patterns(args: argparse.Namespace, text: str) -> Iterator[Comparison]:
    """For Phi-4-mini and LFM2, whose vocabularies are not in llama.cpp's tree. LFM2 has used two patterns."""
    sys.path.insert(0, str(args.llama_cpp / "gguf-py"))
    for our_pre, their_pre in [("gpt-4o", "gpt-4o"), ("lfm2", "lfm2"), ("lfm2", "llama-bpe")]:
        tokens, merges = revealing_tables(their_pre, text)
        theirs = reference.encode(reference.byte_tokenizer(their_pre, tokens, merges), text, False)
        with tempfile.TemporaryDirectory() as directory:
            model = Path(directory) / "vocabulary.gguf"
            write_vocabulary(model, our_pre, tokens, merges)
            ours = our_ids(args, model, text, False)
        yield f"{our_pre} against the {their_pre} pattern in tokenizers", ours, theirs


def report(title: str, ours: list[int], theirs: list[int]) -> bool:
    if ours == theirs:
        print(f"equal      {len(ours):7} ids  {title}", flush=True)
        return True
    at = next(i for i, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b)
    near = slice(max(at - 3, 0), at + 8)
    print(f"DIFFERENT  from id {at}  {title}\n  ours   {ours[near]}\n  theirs {theirs[near]}", flush=True)
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slmctl", type=Path, default=Path("build/slmctl"))
    parser.add_argument("--model", type=Path, nargs=2, metavar=("GGUF", "TOKENIZER_JSON"))
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="llama.cpp's source tree")
    parser.add_argument("--llama-tokenize", type=Path, metavar="PROGRAM", help="needs --llama-cpp")
    parser.add_argument("--patterns", action="store_true", help="Phi-4-mini's and LFM2's; needs --llama-cpp")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if (args.llama_tokenize or args.patterns) and not args.llama_cpp:
        parser.error("--llama-tokenize and --patterns need --llama-cpp")
    wanted = [
        (args.model, against_tokenizer_json),
        (args.llama_tokenize, against_llama_cpp),
        (args.patterns, against_patterns),
    ]
    checks = [check for given, check in wanted if given]
    if not checks:
        parser.error("give at least one of --model, --llama-tokenize and --patterns")
    text = mixed_text(1_000_000, args.seed)
    results = [report(*comparison) for check in checks for comparison in check(args, text)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
