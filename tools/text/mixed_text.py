"""Reproducible text that is hard on tokenizers: many scripts, code, emoji, numbers and white space."""

import random
import unicodedata

SENTENCES = [
    "The pump's bearing didn't cool; we'll stop LINE 3, THEY'RE told, and I'd call O'Neil.",
    "Der Druckfühler meldet 4,5 bar; größere Störungen bitte an die Meßwarte.",
    "L'opérateur a fermé la vanne à 14 h 30\u00a0: «\u202fc'est réglé\u202f!\u202f»",
    "Máy bơm số 2 đã dừng vì nhiệt độ quá cao. Cửa Việt",
    "İkinci vana ısındı, İŞÇİ uyarıldı. ǅep ǈ ſ'ſ",
    "Насос № 7 остановлен: давление упало до 0,3 МПа.",
    "Η αντλία σταμάτησε· ΕΛΕΓΞΤΕ τὴν βαλβίδα ᾂ ΐ.",
    "توقفت المضخة رقم ٣ عند الساعة ١٢:٤٥، يُرْجَى الفحص.",
    "המשאבה נֶעֶצְרָה בשעה 12:45.",
    "पंप संख्या ३ ज़्यादा गरम हो गया है, कृपया जाँचें।",
    "மின்சாரம் நிறுத்தப்பட்டது. পাম্প বন্ধ হয়েছে।",
    "ปั๊มน้ำหยุดทำงานเมื่อเวลา ๑๒ นาฬิกา",
    "三号泵的轴承温度过高，请立即检查。（第１２条）",
    "ポンプが停止しました。ﾊﾞﾙﾌﾞを確認してください。",
    "펌프가 멈췄습니다. 밸브를 확인하세요.",
    "ტუმბო გაჩერდა። ፓምፑ ቆሟል Պոմպը կանգ առավ",
]
CODE = [
    "for (size_t i = 0; i < n_rows; i++) {\n\tsum += a[i] * 0x1Fu; /* ok */\n}\n",
    'def parseHTTPReply(self, x: int) -> None:\n        return {"a": [1, 2.5e-3]}\r\n',
    '<table><tr><td class="x">1 &lt; 2</td></tr></table>\n<b>bold</b> </div> <//>',
    "https://example.com/a/b?c=d%20e#f /usr/local/bin//\n/etc C:\\Temp\\new",
    "SELECT * FROM t WHERE a<>b AND c||'x' = 'it''s'; -- $((1<<4)) a <|> b",
    "| a | b |\n|---|---|\n====================\n#### ... !!!???",
]
EMOJI = ["😀", "👩\u200d🔧", "👍🏽", "🇩🇪", "❤\ufe0f", "1\ufe0f\u20e3", "🏳\ufe0f\u200d🌈", "⚠", "\U0001d160"]
SPACES = [*" \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u3000\ufeff", "\r\n", " \n"]
MARKERS = [
    "<|im_start|>",
    "<|im_end|>\n",
    "<|eot_id|>",
    "<|end|> \n",
    "<|user|>",
    "<|turn>",
    "<bos>",
    "<|im_",
]
# First and last code point: controls, Latin, marks, Greek to Arabic, Indic, Hangul jamo, symbols, CJK, emoji.
BLOCKS = [
    (0x01, 0x7F), (0x80, 0x24F), (0x2B0, 0x36F), (0x370, 0x6FF), (0x900, 0xFFF), (0x1100, 0x11FF),
    (0x1E00, 0x1FFF), (0x2000, 0x2BFF), (0x3000, 0x33FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3),
    (0xF900, 0xFFFD), (0x1D400, 0x1D7FF), (0x1F300, 0x1FAFF),
]  # fmt: skip


def _random_word(rng: random.Random) -> str:
    first, last = rng.choice(BLOCKS)
    characters = (chr(rng.randint(first, last)) for _ in range(rng.randint(1, 8)))
    return "".join(c for c in characters if unicodedata.category(c) != "Cn")


def _excerpt(rng: random.Random, sources: list[str]) -> str:
    text = rng.choice(sources)
    start = rng.choice([0, rng.randrange(len(text))])
    return text[start : start + rng.randint(1, 100)]


def _fragment(rng: random.Random) -> str:
    makers = [
        (6, lambda: _excerpt(rng, SENTENCES)),
        (3, lambda: _excerpt(rng, CODE)),
        (1, lambda: unicodedata.normalize("NFD", _excerpt(rng, SENTENCES))),
        (1, lambda: _excerpt(rng, SENTENCES).upper()),
        (6, lambda: _random_word(rng)),
        (2, lambda: rng.choice(EMOJI) * rng.randint(1, 3)),
        (3, lambda: str(rng.randrange(10 ** rng.randint(1, 12)))),
        (6, lambda: " " * rng.choice([1, 1, 1, 2, 3, 4, 8, 40])),
        (4, lambda: rng.choice(SPACES) * rng.choice([1, 1, 2, 3, 35])),
        (1, lambda: rng.choice(MARKERS)),
    ]
    return rng.choices([make for _, make in makers], [weight for weight, _ in makers])[0]()


def mixed_text(n_bytes: int, seed: int) -> str:
    """At least n_bytes of UTF-8."""
    rng = random.Random(seed)
    fragments = []
    while n_bytes > 0:
        fragments.append(_fragment(rng))
        n_bytes -= len(fragments[-1].encode())
    return "".join(fragments)
