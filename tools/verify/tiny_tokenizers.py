"""Small tokenizers with the structure, markers and turn layout of each family's real one."""

import json
from dataclasses import dataclass
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

CORPUS = """The pump stopped and the operator checked the seal, then the bearing and the motor.
The pressure in the line is 2.5 bar at 14:32, and the temperature is 120 degrees after 2048 seconds.
You are a helpful assistant. The user asks a question and the system answers: restart the pump.
If the alarm is still there, they'll stop the line; don't start it again until it's been checked.

    while (pressure > limit) {
        open(valve);
    }
"""
N_LEARNED = 90  # tokens beyond the alphabet

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN = LLAMA3.replace("{1,3}", "")
GPT4O = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)


def turns(opening: str, closing: str, reply: str, start: str = "") -> str:
    """A chat template that wraps each message; ROLE in `opening` stands for its role."""
    turn = opening.replace("ROLE", "{{ m.role }}") + "{{ m.content }}" + closing
    return (
        start
        + "{% for m in messages %}"
        + turn
        + "{% endfor %}{% if add_generation_prompt %}"
        + reply
        + "{% endif %}"
    )


def chatml(reply: str = "", start: str = "") -> str:
    return turns("<|im_start|>ROLE\n", "<|im_end|>\n", "<|im_start|>assistant\n" + reply, start)


@dataclass(frozen=True)
class Style:
    markers: str  # special tokens, separated by spaces
    ends: str  # those that end generation; the first is the EOS
    template: str
    pattern: str | None = None  # byte-level BPE: the split pattern, or "" for SmolLM's; None: characters
    words: tuple[str, ...] = ()  # added tokens that are not special
    bos: str | None = None  # put before every text
    space_prefix: bool = False
    strips: bool = False  # markers swallow the whitespace after them


CHATML = "<|endoftext|> <|im_start|> <|im_end|>"
CHATML_ENDS = "<|im_end|> <|endoftext|>"
TOOL_TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
QWEN_TOOLS = "{% if tools %}<tool_call>{{ tools | tojson }}</tool_call>{% endif %}"
NO_THOUGHT = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
PHI = "<|endoftext|> <|assistant|> <|system|> <|end|> <|user|>"
STYLES = {
    "smollm": Style(CHATML, CHATML_ENDS, chatml(), ""),
    "qwen2": Style(CHATML, CHATML_ENDS, chatml(start=QWEN_TOOLS), QWEN, TOOL_TAGS[:2]),
    "qwen3": Style(
        CHATML, CHATML_ENDS, chatml(NO_THOUGHT, QWEN_TOOLS), QWEN, (*TOOL_TAGS, "<think>", "</think>")
    ),
    "smollm3": Style(CHATML, CHATML_ENDS, chatml(), LLAMA3),
    "llama3": Style(
        "<|begin_of_text|> <|end_of_text|> <|start_header_id|> <|end_header_id|> <|eom_id|> <|eot_id|>",
        "<|eot_id|> <|end_of_text|> <|eom_id|>",
        turns(
            "<|start_header_id|>ROLE<|end_header_id|>\n\n",
            "<|eot_id|>",
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
            "{{ bos_token }}",
        ),
        LLAMA3,
        bos="<|begin_of_text|>",
    ),
    "lfm2": Style(
        f"<|startoftext|> {CHATML} <|tool_list_start|> <|tool_list_end|> <|tool_call_start|> "
        "<|tool_call_end|> <|tool_response_start|> <|tool_response_end|>",
        CHATML_ENDS,
        chatml(
            start="{{ bos_token }}{% if tools %}<|tool_list_start|>{{ tools }}<|tool_list_end|>{% endif %}"
        ),
        LLAMA3,
        bos="<|startoftext|>",
    ),
    "granite": Style(
        "<|end_of_text|> <|start_of_role|> <|end_of_role|> <tools> </tools>",
        "<|end_of_text|>",
        turns(
            "<|start_of_role|>ROLE<|end_of_role|>{% if m.role == 'tool' %}<tool_response>{% endif %}",
            "<|end_of_text|>\n",
            "<|start_of_role|>assistant<|end_of_role|>",
        ),
        LLAMA3,
        TOOL_TAGS,
    ),
    "phi4": Style(
        f"{PHI} <|tool|> <|/tool|>",
        "<|endoftext|> <|end|>",
        turns(
            "<|ROLE|>", "{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}<|end|>", "<|assistant|>"
        ),
        GPT4O,
        strips=True,
    ),
    "phi3": Style(
        f"<s> </s> {PHI}",
        "<|endoftext|> <|end|>",
        turns(
            "{% if m.role == 'user' %}<|user|>{% else %}<|ROLE|>{% endif %}\n", "<|end|>\n", "<|assistant|>\n"
        ),
        space_prefix=True,
        strips=True,
    ),
    "gemma3": Style(
        "<pad> <eos> <bos> <start_of_turn> <end_of_turn>",
        "<eos> <end_of_turn>",
        turns("<start_of_turn>ROLE\n", "<end_of_turn>\n", "<start_of_turn>model\n", "{{ bos_token }}"),
        words=("\n", "\n\n", "<table>"),
        bos="<bos>",
    ),
    "gemma4": Style(
        '<pad> <eos> <bos> <|turn> <turn|> <|think|> <|channel> <channel|> <|tool_response> <|"|>',
        "<eos> <turn|> <|tool_response>",
        turns("<|turn>ROLE\n", "<turn|>\n", "<|turn>model\n", "{{ bos_token }}"),
        bos="<bos>",
    ),
}


def train_bytes(pattern: str, ignore_merges: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    if pattern == QWEN:
        tokenizer.normalizer = normalizers.NFC()
    first = pre.Split(Regex(pattern), "isolated") if pattern else pre.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre.Sequence(
        [first, pre.ByteLevel(add_prefix_space=False, use_regex=not pattern)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=256 + N_LEARNED, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def train_characters(space_prefix: bool) -> Tokenizer:
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre.Metaspace()
    learner.train_from_iterator(
        CORPUS.splitlines(), trainers.BpeTrainer(vocab_size=N_LEARNED, show_progress=False)
    )
    learned = json.loads(learner.to_str())["model"]
    texts = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"], "\n"]
    vocab = {text: index for index, text in enumerate(texts)}
    merges = [tuple(pair) for pair in learned["merges"]]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    replace = normalizers.Replace(" ", "▁")
    if space_prefix:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), replace])
    else:
        tokenizer.normalizer = replace
        tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(["<unk>"])
    return tokenizer


def build(style: Style) -> Tokenizer:
    if style.pattern is None:
        tokenizer = train_characters(style.space_prefix)
    else:
        tokenizer = train_bytes(style.pattern, ignore_merges=style.pattern == LLAMA3 and bool(style.bos))
    for marker in style.markers.split():
        strips = style.strips and marker not in ("<s>", "<|endoftext|>")
        tokenizer.add_special_tokens([AddedToken(marker, rstrip=strips, normalized=False)])
    tokenizer.add_tokens([AddedToken(word, normalized=False) for word in style.words])
    if style.bos:
        bos = [(style.bos, tokenizer.token_to_id(style.bos))]
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{style.bos} $A", special_tokens=bos)
    return tokenizer


def save(tokenizer: Tokenizer, style: Style, directory: Path, legacy: bool) -> None:
    """`legacy` writes as transformers 4 did: merges as strings, and the template inside the configuration."""
    document = json.loads(tokenizer.to_str())
    bos = "<s>" if style.space_prefix else style.bos  # Phi-3 has one, and does not use it
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": bos,
        "eos_token": style.ends.split()[0],
    }
    if legacy:
        document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
        config["chat_template"] = style.template
    else:
        (directory / "chat_template.jinja").write_text(style.template, encoding="utf-8")
    (directory / "tokenizer.json").write_text(
        json.dumps(document, ensure_ascii=False) + "\n", encoding="utf-8"
    )
    (directory / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
