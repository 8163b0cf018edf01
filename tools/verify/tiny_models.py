"""Small random checkpoints of every family, made by transformers, with every special feature on."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tiny_tokenizers
import torch
import transformers

N_VOCAB = 384  # more than any of the tokenizers has, so that the last rows are padding
N_POSITIONS = 80  # past two pages of the KV cache and every window
LOGIT_DEVIATION = 2.0
OFFSET_NORMS = ("gemma3_text", "qwen3_5_text")  # these store a norm as its difference from 1


@dataclass(frozen=True)
class Case:
    model_type: str
    tokenizer: str
    settings: dict[str, Any]
    legacy: bool = False  # saved in the form of transformers 4
    sharded: bool = False
    n_long_positions: int = 0  # of a second recording, which takes LongRoPE's long table


def rope(theta: float, kind: str = "default", **fields: object) -> dict[str, Any]:
    return {"rope_type": kind, "rope_theta": theta, **fields}


def cases(width: int) -> dict[str, Case]:
    """`width` is that of the residual stream: 64 for the fixtures, 256 where K-quants need it."""
    head = width // 4
    slide, full, linear = "sliding_attention", "full_attention", "linear_attention"
    n_pairs = head * 3 // 4  # of two heads that turn three quarters of their values
    llama3 = rope(5e5, "llama3", factor=32.0, low_freq_factor=1.0, high_freq_factor=4.0)
    longrope = rope(
        1e4,
        "longrope",
        partial_rotary_factor=0.75,
        short_factor=[1 + i / 16 for i in range(n_pairs)],
        long_factor=[1.5 + i for i in range(n_pairs)],
    )
    return {
        "llama": Case(
            "llama", "smollm", {"rope_parameters": rope(1e5), "tie_word_embeddings": True}, legacy=True
        ),
        "llama3": Case(
            "llama",
            "llama3",
            {"rope_parameters": {**llama3, "original_max_position_embeddings": 64}},
            legacy=True,
            sharded=True,
        ),
        "qwen2": Case("qwen2", "qwen2", {"rope_parameters": rope(1e6), "tie_word_embeddings": True}),
        "qwen3": Case(
            "qwen3",
            "qwen3",
            {"rope_parameters": rope(1e6), "head_dim": 2 * head, "tie_word_embeddings": True},
        ),
        "phi3": Case("phi3", "phi3", {"num_key_value_heads": 4, "sliding_window": 23}),
        "phi4": Case(
            "phi3",
            "phi4",
            {
                "num_attention_heads": 2,
                "num_key_value_heads": 1,
                "rope_parameters": longrope,
                "original_max_position_embeddings": 96,
                "tie_word_embeddings": True,
            },
            n_long_positions=130,
        ),
        "gemma3": Case(
            "gemma3_text",
            "gemma3",
            {
                "num_hidden_layers": 4,
                "intermediate_size": width,
                "num_key_value_heads": 1,
                "head_dim": 2 * head,
                "query_pre_attn_scalar": 3 * head,
                "sliding_window": 19,
                "layer_types": [slide, slide, full, slide],
                "rope_parameters": {slide: rope(5e3), full: rope(1e6, "linear", factor=8.0)},
            },
        ),
        "gemma4": Case(
            "gemma4_text",
            "gemma4",
            {
                "num_hidden_layers": 6,
                "intermediate_size": width,
                "head_dim": head,
                "global_head_dim": 2 * head,
                "sliding_window": 19,
                "layer_types": [slide, slide, full] * 2,
                "num_kv_shared_layers": 3,
                "use_double_wide_mlp": True,
                "hidden_size_per_layer_input": 32 if width < 256 else 256,
                "vocab_size_per_layer_input": N_VOCAB,
                "final_logit_softcapping": 12.0,
            },
        ),
        "lfm2": Case(
            "lfm2",
            "lfm2",
            {
                "num_hidden_layers": 4,
                "layer_types": ["conv", "conv", full, "conv"],
                "intermediate_size": 3 * width // 2 - 3,  # adjusted by transformers to `width`
                "block_multiple_of": 32,
            },
        ),
        "granite": Case(
            "granitemoehybrid",
            "granite",
            {
                "layer_types": [full, full],
                "num_local_experts": 0,
                "num_experts_per_tok": 0,
                "shared_intermediate_size": width,
                "position_embedding_type": "rope",
                "rope_parameters": rope(1e7),
                "tie_word_embeddings": True,
                "rms_norm_eps": 0.02,
                "embedding_multiplier": 0.5,
                "attention_multiplier": 2 / head,
                "residual_multiplier": 0.4,
                "logits_scaling": 4.0,
            },
        ),
        "qwen35": Case(
            "qwen3_5_text",
            "qwen3",
            {
                "num_hidden_layers": 4,
                "layer_types": [linear, linear, full, linear],
                "intermediate_size": width,
                "num_attention_heads": 2,
                "num_key_value_heads": 1,
                "head_dim": 2 * head,
                "linear_num_key_heads": 2,
                "linear_num_value_heads": 4,
                "linear_key_head_dim": max(head, 32),
                "linear_value_head_dim": max(head, 32),
                "rope_parameters": rope(1e7, partial_rotary_factor=0.25, mrope_section=[head // 8] * 2 + [0]),
                "tie_word_embeddings": True,
            },
        ),
        "lfm3": Case(
            "lfm3",
            "lfm2",
            {
                "num_hidden_layers": 4,
                "layer_types": ["conv", full, "conv", slide],
                "intermediate_size": width,
                "head_dim": head,
                "sliding_window": 19,
                "rope_parameters": {
                    slide: rope(5e3),
                    full: rope(1e2, "proportional", partial_rotary_factor=0.5),
                },
            },
        ),
        "smollm3": Case(
            "smollm3",
            "smollm3",
            {
                "num_hidden_layers": 4,
                "intermediate_size": width,
                "rope_parameters": rope(1e3, "yarn", factor=4.0, original_max_position_embeddings=2048),
            },
        ),
        # Llama, with heads that are wider than the stream and an output matrix of its own.
        "minicpm5": Case(
            "llama",
            "smollm",
            {
                "intermediate_size": width,
                "num_key_value_heads": 1,
                "head_dim": 2 * head,
                "rope_parameters": rope(5e6),
            },
        ),
    }


def final_norm(model: torch.nn.Module) -> torch.nn.Module:
    return getattr(model.model, "norm", None) or model.model.embedding_norm


def randomize(model: torch.nn.Module) -> None:
    """Leaves no weight at a value that would hide its being ignored."""
    model_type = model.config.model_type
    for name, tensor in model.state_dict().items():
        if "norm" in name or name.endswith("layer_scalar"):
            tensor.uniform_(0.6, 1.4)
            if model_type == "gemma4_text" and "q_norm" in name:
                tensor.mul_(len(tensor) ** -0.5)  # this family has no attention scale of its own
            if model_type in OFFSET_NORMS and "linear_attn" not in name:
                tensor.sub_(1)
        elif name.endswith("A_log"):
            tensor.uniform_(-4, 0)  # from heads that remember for long to those that soon forget
        elif "embed_tokens" in name:
            # Small, or a tied model would do little but predict its input.
            tensor.normal_(std=0.3 * (tensor.shape[1] ** -0.5 if "gemma" in model_type else 1))
        else:
            tensor.normal_(std=0.5 if name.endswith("bias") else tensor.shape[-1] ** -0.5)


def scale_logits(model: torch.nn.Module, ids: list[int]) -> None:
    weight, offset = final_norm(model).weight, int(model.config.model_type in OFFSET_NORMS)
    for _ in range(3):  # a soft cap makes one step fall short
        deviation = model(torch.tensor([ids])).logits.std()
        weight.copy_((weight + offset) * LOGIT_DEVIATION / deviation - offset)


def random_ids(n_ids: int) -> list[int]:
    return torch.randint(N_VOCAB, (n_ids,), generator=torch.Generator().manual_seed(n_ids)).tolist()


def rewrite_as_legacy(path: Path) -> None:
    config = json.loads(path.read_text())
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = int(scaling.pop("rope_theta"))
    config["rope_scaling"] = None if scaling["rope_type"] == "default" else scaling
    config["torch_dtype"] = config.pop("dtype")
    del config["transformers_version"], config["head_dim"]
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


@torch.no_grad()
def make(name: str, width: int, directory: Path, changes: dict[str, Any] | None = None) -> None:
    """Writes the checkpoint of a case, in BF16, with `changes` to its configuration."""
    case = cases(width)[name]
    style = tiny_tokenizers.STYLES[case.tokenizer]
    tokenizer = tiny_tokenizers.build(style)
    settings = {
        "vocab_size": N_VOCAB,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "bos_token_id": tokenizer.token_to_id(style.bos) if style.bos else None,
        "eos_token_id": [tokenizer.token_to_id(end) for end in style.ends.split()],
        "pad_token_id": None,
    }
    torch.manual_seed(zlib.crc32(name.encode()))
    config = transformers.AutoConfig.for_model(
        case.model_type, **(settings | case.settings | (changes or {}))
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    randomize(model)
    scale_logits(model, random_ids(N_POSITIONS))
    model.to(torch.bfloat16).save_pretrained(directory, max_shard_size="100KB" if case.sharded else "1GB")
    tiny_tokenizers.save(tokenizer, style, directory, case.legacy)
    if case.legacy:
        rewrite_as_legacy(directory / "config.json")
