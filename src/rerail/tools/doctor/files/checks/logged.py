"""Warnings in the server's log that point to a cause."""

import re
from collections.abc import Iterator

from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import HINT, LIKELY, Cause, CauseId, Strength

_COLIBRI = (
    "Upgrade colibri past v1.1.1, whose API then stops at <|user|> and <|observation|>. Until then, start it with "
    "COLI_SERVE_ALL_STOPS=1, which may cut a tool call short."
)
_RECONVERT = "Upgrade the engine, or serve another producer's build."
# A line's pattern, what it means, and the fix.
# fmt: off
_LINES: tuple[tuple[CauseId, Strength, str, str, str], ...] = (
    ("stop-set", LIKELY, r"(?<!batched )serve mode: filtered \d+ non-EOS",
     "Most tokens that end a turn are no stops", _COLIBRI),
    ("stop-set", HINT, r"filtered \d+ non-EOS stop", "Only the API layer stops at role markers", _COLIBRI),
    ("overflow-fp16", HINT, r"Casting torch.bfloat16 to torch.float16|Falling back to (?:torch.)?float16",
     "A bfloat16 model runs in float16", "--dtype bfloat16, or float32 where the device lacks it."),
    ("overflow-fp16", LIKELY, r"NaNs? (?:detected|in the logits)|probability tensor contains either",
     "The logits were NaN", ""),
    ("overflow-fp16", HINT, r"token repeat limit reached", "Ollama cut a flood of one token, as NaN logits give", ""),
    ("checkpoint-mismatch", LIKELY, r"w1_weight_\w+ must match w3", "Fused weights share one scale", _RECONVERT),
    ("checkpoint-mismatch", LIKELY,
     r"not found in params_dict|weights were not initialized|[Ss]kipp(?:ing|ed) (?:loading )?(?:\w+ )?weights?\b",
     "The loader left weights out", _RECONVERT),
    ("kv-quantization", HINT, r"KV cache scaling factor 1\.0|scaling factors of 1\.0",
     "The fp8 cache has no calibrated scales", "--kv-cache-dtype bfloat16, or calibrate the scales."),
    ("context-length", LIKELY, r"truncating input (?:prompt|messages)", "Ollama cut a prompt silently",
     "Raise OLLAMA_CONTEXT_LENGTH, or the option num_ctx."),
    ("context-length", LIKELY, r"slot context shift|\| context shift|context limit hit - shifting",
     "The middle of a full context was dropped", "Raise the context, and switch shifting off."),
    ("context-length", LIKELY, r"possible training context overflow|model was trained on only",
     "The context is longer than the model's", "Lower -c, or add the publisher's RoPE scaling."),
    ("bos", HINT, r"adding bos token to prompt which already has it|prompt starts with 2 BOS",
     "A prompt had two BOS tokens", "Take the BOS out of the template or the prompt."),
    ("tokenizer", LIKELY, r"missing pre-tokenizer type", "The GGUF splits text wrongly", "Convert the model again."),
    ("concurrency", LIKELY, r"memory leak detected|double free", "Cache slots were lost or freed twice",
     "Upgrade, and keep the memory check on."),
    ("corrupt-files", LIKELY, r"not within the file bounds|incomplete metadata, file not fully|has invalid data",
     "A model file is damaged", "Download it again, and check it with --verify."),
    ("setting-ignored", HINT, r"Unknown vLLM environment variable", "A variable does nothing", "Check its spelling."),
    ("setting-ignored", LIKELY, r"quantized kv cache requested but|flash attention enabled but not supported",
     "Ollama did not apply a setting", "Check OLLAMA_FLASH_ATTENTION and OLLAMA_KV_CACHE_TYPE."),
)
# fmt: on
_LONGEST_QUOTE = 240


def check(setup: Setup) -> Iterator[Cause]:
    text, quoted = setup.log.text, set()
    for cause, strength, pattern, meaning, fix in _LINES:
        found = re.search(pattern, text)
        if not found or (number := setup.log.line_at(found.start())) in quoted:
            continue
        quoted.add(number)
        start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _LONGEST_QUOTE // 2)
        quote = text[start : start + _LONGEST_QUOTE].partition("\n")[0].strip()
        yield Cause(cause, strength, f"{meaning}. Line {number} of the log: {quote}", fix)
