"""llama.cpp as a second opinion: its converter, quantizer, tokenizer and engine, built by the user."""

import argparse
import importlib
import json
import runpy
import sys
from contextlib import ExitStack, redirect_stderr
from pathlib import Path
from unittest import mock

from reference import run


def add_arguments(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--llama-source", type=Path, required=required, metavar="DIR", help="llama.cpp's source tree"
    )
    parser.add_argument(
        "--llama-bin",
        type=Path,
        required=required,
        metavar="DIR",
        help="where its libllama.so, llama-quantize and llama-tokenize were built, or its installed bin",
    )


class LlamaCpp:
    def __init__(self, source: Path, binaries: Path, work: Path) -> None:
        self.source, self.binaries, self.work = source.resolve(), binaries.resolve(), work
        self.logits_command = [work / "llama_logits"]
        includes = [f"-I{self.source / 'include'}", f"-I{self.source / 'ggml' / 'include'}"]
        libraries = [f"-L{self.binaries}", f"-Wl,-rpath,{self.binaries}", "-lllama"]
        if (prefix := self.binaries.parent).joinpath("include", "llama.h").exists():  # an installed one
            includes = [f"-I{prefix / 'include'}"]
            libraries = [f"-L{prefix / 'lib'}", f"-Wl,-rpath,{prefix / 'lib'}", "-lllama"]
        driver = Path(__file__).with_name("llama_logits.c")
        run("cc", "-O2", "-include", "llama.h", *includes, driver, "-o", *self.logits_command, *libraries)
        sys.path[:0] = [str(self.source), str(self.source / "gguf-py")]
        self.gguf = importlib.import_module("gguf")

    def convert(self, checkpoint: Path, kind: str, output: Path, pre: str | None = None) -> None:
        """Its converter knows real vocabularies only, by a hash; `pre` names the splitting of any other."""
        converter = importlib.import_module("convert_hf_to_gguf")
        arguments = ["convert_hf_to_gguf.py", str(checkpoint), "--outtype", kind, "--outfile", str(output)]
        with ExitStack() as stack:
            stack.enter_context(redirect_stderr(stack.enter_context((self.work / "convert.log").open("w"))))
            stack.enter_context(mock.patch("sys.argv", arguments))
            stack.enter_context(mock.patch("logging.basicConfig"))
            if pre:
                stack.enter_context(
                    mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value=pre)
                )
            converter.main()

    def convert_lora(self, adapter: Path, checkpoint: Path, kind: str, output: Path) -> None:
        script = self.source / "convert_lora_to_gguf.py"
        arguments = [script, adapter, "--base", checkpoint, "--outtype", kind, "--outfile", output]
        with mock.patch("sys.argv", [str(word) for word in arguments]), mock.patch("logging.basicConfig"):
            runpy.run_path(str(script), run_name="__main__")

    def quantize(self, model: Path, kind: str, output: Path, pure: bool = False) -> None:
        run(self.binaries / "llama-quantize", *(["--pure"] if pure else []), model, output, kind)

    def tokenize(self, model: Path, text: Path) -> list[int]:
        options = ["--ids", "--no-bos", "--no-escape", "--no-parse-special", "--log-disable"]
        return json.loads(run(self.binaries / "llama-tokenize", "-m", model, "-f", text, *options))

    def tensor_types(self, model: Path) -> dict[str, str]:
        return {tensor.name: tensor.tensor_type.name for tensor in self.gguf.GGUFReader(model).tensors}

    def key(self, model: Path, name: str) -> object:
        return self.gguf.GGUFReader(model).get_field(name).contents()
