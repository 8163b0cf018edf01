"""The model files: which there are, where they come from, and whether they are in the page cache."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from process import run, say

CACHE = Path(os.environ.get("SLMD_BENCH_CACHE", Path.home() / ".cache/slmd/bench"))
TEST_CACHE = Path(os.environ.get("SLMD_TEST_CACHE", Path.home() / ".cache/slmd/tests"))


@dataclass(frozen=True)
class Model:
    shape: str  # a name for `slmctl pull` if the weights are real, else for `synth`
    title: str
    quantization: str = "q4_k_m"
    real: bool = False
    large: bool = False
    source: "Model | None" = None  # for llama-quantize, where slmctl does not write that type
    vocabulary: "Model | None" = None  # to borrow from, in place of llama.cpp's source tree

    @property
    def name(self) -> str:
        return f"{self.shape}-{self.quantization}{'-borrowed' if self.vocabulary else ''}"

    @property
    def label(self) -> str:
        return f"{self.title} {self.quantization.upper()}{'' if self.real else ' †'}"

    @property
    def path(self) -> Path:
        return CACHE / "models" / f"{self.name}.gguf"

    def get(self, build: Path) -> None:
        """A file has another name until it is whole."""
        if self.path.exists():
            return
        say(f"Getting {self.name}")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.source:
            self.source.get(build)
            draft = self.path.with_suffix(".part")
            run(CACHE / "llama.cpp/native/bin/llama-quantize", self.source.path, draft, self.quantization)
            draft.replace(self.path)
        elif self.real:
            options = ["-q", self.quantization, "--calibration", "none"]  # which changes no speed
            run(build / "slmctl", "pull", self.shape, *options, "-o", self.path)
        else:
            vocabulary = self.vocabulary.path if self.vocabulary else TEST_CACHE / "llama.cpp/models"
            run(build / "synth", self.shape, self.quantization, vocabulary, self.path)

    def warm(self) -> None:
        with open(self.path, "rb") as source, open(os.devnull, "wb") as sink:
            while os.sendfile(sink.fileno(), source.fileno(), None, 1 << 30):
                pass

    def evict(self) -> None:
        with open(self.path, "rb") as file:
            os.fsync(file.fileno())  # pages that are still to be written would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


MODELS = {
    model.name: model
    for model in [
        Model("smollm2-135m", "SmolLM2 135M", real=True),
        Model("smollm2-360m", "SmolLM2 360M", real=True),
        Model("gemma3-270m", "Gemma 3 270M"),
        Model("lfm2.5-350m", "LFM2.5 350M"),
        Model("granite4-350m", "Granite 4.0 350M"),
        Model("qwen3.5-0.8b", "Qwen3.5 0.8B"),
        Model("qwen3-0.6b", "Qwen3 0.6B"),
        Model("qwen3-0.6b", "Qwen3 0.6B", "q4_0"),
        Model("qwen3-0.6b", "Qwen3 0.6B", "q8_0"),
        Model("llama3.2-1b", "Llama 3.2 1B", large=True),
        Model("minicpm5-1b", "MiniCPM5 1B", large=True),
        Model("lfm3-1.7b", "LFM3 1.7B", large=True),
        Model("smollm3-3b", "SmolLM3 3B", large=True),
        Model("gemma4-e2b", "Gemma 4 E2B", large=True),
        Model("gemma4-e2b", "Gemma 4 E2B", "q4_0", large=True),
        Model("gemma4-e2b", "Gemma 4 E2B", "q8_0", large=True),
        Model("gemma4-e4b", "Gemma 4 E4B", large=True),
        Model("qwen3-4b", "Qwen3 4B", large=True),
        Model("phi4-mini", "Phi-4-mini", large=True),
    ]
}
SMOLLM2_135M = MODELS["smollm2-135m-q4_k_m"]
SMOLLM2_360M = MODELS["smollm2-360m-q4_k_m"]
QWEN3_SMALL = MODELS["qwen3-0.6b-q4_k_m"]
QWEN3_LARGE = MODELS["qwen3-4b-q4_k_m"]
GEMMA3_SMALL = MODELS["gemma3-270m-q4_k_m"]
GRANITE_F16 = Model("granite4-350m", "Granite 4.0 350M", "f16")
OTHER_TYPES = [
    replace(GRANITE_F16, quantization=name, source=GRANITE_F16)
    for name in ("q2_k", "q3_k_m", "iq4_xs", "iq4_nl", "q5_1", "q5_k_m")
]
ALL_MODELS = MODELS | {model.name: model for model in OTHER_TYPES}
