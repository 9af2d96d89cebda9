"""Settings with a record of harm, alone or in pairs."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rerail.tools.doctor.files.launch import is_on
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import HINT, LIKELY, Cause, CauseId, Strength

_SMALL_CONTEXTS = {"llamacpp": 1536, "ollama": 2048}  # Ollama cuts a longer prompt without a word
_OVERFLOWS = re.compile(r"gemma|glm-?4(?:\b(?!\.)|-\w+-0414)", re.I)
_PENALTY_LIMITS = {
    "repetition_penalty": 1.25,
    "repeat_penalty": 1.25,
    "frequency_penalty": 0.29,
    "presence_penalty": 1.5,
}


class Rule(NamedTuple):
    cause: CauseId
    strength: Strength
    when: Callable[[Setup], object]  # what it gives takes the place of {} below
    evidence: str
    fix: str


def _flag(name: str, value: str = r"true|1|on") -> Callable[[Setup], object]:
    return lambda s: re.fullmatch(value, s.launch.flags.get(name, ""), re.I | re.S) and s.launch.flags[name]


def _strong_penalty(s: Setup) -> str:
    return ", ".join(f"{n} {s.stated(n):g}" for n, most in _PENALTY_LIMITS.items() if (s.stated(n) or 0) > most)


def _is_reasoning_model(s: Setup) -> bool:
    return "<think>" in s.model.template or "<|channel|>" in s.model.template


def _is_greedy(s: Setup) -> bool:
    undecided = "eos_token_id" in s.model.sampling and "temperature" not in s.model.sampling
    return s.stated("temperature") == 0 or not s.model.sampling.get("do_sample", not undecided)


def _beyond_training(s: Setup) -> str:
    trained = s.model.config.max_position_embeddings
    scaled = s.model.config.factor or re.search(r"rope.scal|rope.freq.scale|yarn", s.launch.script, re.I)
    is_over = 0 < trained < s.context_per_request and not scaled and s.engine != "ollama"  # Ollama lowers it by itself
    return f"{s.context_per_request:,} tokens, and the model was trained to {trained:,}" if is_over else ""


def _other_rope_base(s: Setup) -> str:
    own, given = s.model.config.rope_theta, s.stated("rope_freq_base")
    if overridden := re.search(r"(?:rope_theta\W+|freq_base=float:)(\d+(?:\.\d+)?(?:e\d+)?)", s.launch.script):
        given = float(overridden[1])
    if not given or given == own:
        return ""
    return f"{given:g}, and the model's own is {own:g}" if own else f"{given:g}"


def _lacks(s: Setup, flag: str, *engines: str) -> bool:
    return s.engine in engines and bool(s.launch.program or s.launch.options) and flag not in s.launch.flags


def _has_f16_attention(s: Setup) -> bool:
    types = {tensor.type for name, tensor in s.model.tensors.items() if ".attn_" in name}
    return "F16" in types and bool(_OVERFLOWS.search(s.model.family) or s.model.source.dtype == "bfloat16")


def _lacks_pretokenizer(s: Setup) -> bool:
    return s.model.metadata.get("tokenizer.ggml.model") == "gpt2" and "tokenizer.ggml.pre" not in s.model.metadata


def _pads_with_eos(s: Setup) -> bool:
    """Whether a fresh fine-tune pads with EOS. Many sound published models do so too."""
    is_fresh = s.model.config.unsloth_version or (s.model.path and (s.model.path / "adapter_config.json").exists())
    return bool(is_fresh) and s.model.special.get("pad_token", "") == s.model.special.get("eos_token")


def _oscar_below(s: Setup, **least: float) -> bool:
    """Whether one of OSCAR's variables is below its limit. One that is unset counts, since the defaults are low."""
    values = {s.variable(f"SGLANG_{name}") or "0": limit for name, limit in least.items()}
    return s.is_oscar and any(re.fullmatch(r"\d*\.?\d+", v) and float(v) < limit for v, limit in values.items())


# fmt: off
RULES = (
    Rule("overflow-fp16", LIKELY, lambda s: s.in_float16 and _OVERFLOWS.search(f"{s.model.family} {s.names}"),
         "The server computes in float16, in which this family overflows to NaN.", "--dtype bfloat16"),
    Rule("overflow-fp16", HINT, lambda s: s.in_float16 and s.model.config.dtype == "bfloat16",
         "The model was saved in bfloat16 and runs in float16, whose range is far smaller.", "--dtype bfloat16"),
    Rule("overflow-fp16", HINT, lambda s: s.in_float16 and s.is_nvfp4,
         "NVFP4 kernels have overflowed in float16.", "--dtype bfloat16"),
    Rule("overflow-fp16", HINT, _has_f16_attention,
         "The GGUF has f16 attention tensors, in a family that was trained in bfloat16.", "Use a BF16 or Q8_0 file."),
    Rule("stop-set", LIKELY, _flag("ignore_eos"),
         "--ignore-eos keeps every reply from ending.", "Drop --ignore-eos."),
    Rule("stop-set", HINT, _pads_with_eos,
         "This fine-tune pads with its EOS token, so training may have masked it.", "Train with another pad token."),
    Rule("checkpoint-mismatch", HINT, _flag("override_kv", r"(?!tokenizer\.[^ ,]+$).+"),
         "The launch overrides the model's metadata: {}.", "Drop --override-kv, unless the publisher asks for it."),
    Rule("sampling", HINT, _flag("generation_config", "vllm"),
         "--generation-config vllm discards the model's sampling defaults.", "--generation-config auto"),
    Rule("sampling", HINT, lambda s: _is_reasoning_model(s) and _is_greedy(s),
         "The defaults ask for no sampling, and reasoning models loop when greedy.", "Use the model card's settings."),
    Rule("sampling", HINT, lambda s: (s.stated("temperature") or 0) >= 1.4 and s.stated("temperature"),
         "The default temperature is {}.", "Use the model card's settings."),
    Rule("sampling", HINT, _strong_penalty,
         "A request that sets no penalty gets {}.", "Use the model card's penalties, or none."),
    Rule("tokenizer", HINT,
         lambda s: (own := s.launch.flags.get("tokenizer")) != s.launch.flags.get("model") and own,
         "The launch takes its tokenizer from elsewhere: {}.", "Use the model's own tokenizer."),
    Rule("tokenizer", HINT, lambda s: s.model.is_byte_level and s.model.tokenizer_class.startswith("LlamaTokenizer"),
         "tokenizer.json is byte-level, but its class is Llama's, which transformers 5 decodes wrongly.",
         'Set "tokenizer_class": "PreTrainedTokenizerFast" in tokenizer_config.json.'),
    Rule("tokenizer", LIKELY, _lacks_pretokenizer,
         "The GGUF does not name its pre-tokenizer, so text is split wrongly.", "Convert the model again."),
    Rule("bos", LIKELY, lambda s: s.model.metadata and "gemma" in s.model.family and s.model.adds_bos is False,
         "The GGUF does not add BOS, without which Gemma loops.",
         "--override-kv tokenizer.ggml.add_bos_token=bool:true"),
    Rule("parser", HINT, lambda s: "<think>" in s.model.template and _lacks(s, "reasoning_parser", "vllm", "sglang"),
         "The model reasons, and the launch names no parser for it.", "Add the family's --reasoning-parser."),
    Rule("parser", HINT, lambda s: "tool_call" in s.model.template and _lacks(s, "tool_call_parser", "sglang"),
         "The model calls tools, and the launch names no parser for them.", "Add the family's --tool-call-parser."),
    Rule("parser", HINT, _flag("special"), "--special writes markers into replies.", "Drop --special."),
    Rule("parser", HINT, _flag("skip_chat_parsing"), "--skip-chat-parsing leaves markup in replies.", "Drop the flag."),
    Rule("parser", HINT, _flag("reasoning_format", "none"),
         "--reasoning-format none leaves reasoning and its tags in the answer.", "--reasoning-format auto"),
    Rule("context-length", LIKELY, _beyond_training,
         "A request may have {}.", "Serve no more than that, or add the publisher's RoPE scaling."),
    Rule("context-length", LIKELY, lambda s: s.model.config.rope_theta and _other_rope_base(s),
         "The launch sets the RoPE base to {}.", "Drop that setting."),
    Rule("context-length", HINT, lambda s: not s.model.config.rope_theta and _other_rope_base(s),
         "The launch sets the RoPE base to {}.", "Drop that setting, unless the publisher asks for it."),
    Rule("context-length", HINT, _flag("rope_freq_scale", r"(?!1(\.0*)?$).+"),
         "The launch scales positions by {}.", "Drop --rope-freq-scale, unless the publisher asks for it."),
    Rule("context-length", LIKELY, lambda s: s.model.config.rope_parameters and not s.model.config.rope_theta,
         "rope_parameters in config.json has no rope_theta, so it falls back to 10,000.", "Copy the source model's."),
    Rule("context-length", HINT,
         lambda s: s.context_per_request <= _SMALL_CONTEXTS.get(s.engine, 0) and s.context_per_request,
         "Each request has only {} tokens of context.", "Raise the context, or run fewer slots."),
    Rule("context-length", HINT, _flag("allow_auto_truncate"),
         "--allow-auto-truncate cuts long prompts silently.", "Drop --allow-auto-truncate."),
    Rule("context-length", HINT, _flag("context_shift"),
         "--context-shift drops the middle of a full context, and goes on.", "--no-context-shift"),
    Rule("parallelism", HINT, _flag("split_mode", "row"), "Splitting by row has garbled output.", "-sm layer"),
    Rule("kv-quantization", LIKELY, lambda s: s.is_oscar and not is_on(s.variable("SGLANG_ENABLE_MIXED_KV_WINDOWS")),
         "The cache has 2 bits and OSCAR's windows are off. With no windows its authors measured a score of 0.",
         "SGLANG_ENABLE_MIXED_KV_WINDOWS=1"),
    Rule("kv-quantization", HINT,
         lambda s: _oscar_below(s, MIXED_KV_PREFIX_TOKENS=64, MIXED_KV_RECENT_TOKENS=256),
         "OSCAR's exact windows are smaller than the published 64 and 256 tokens.",
         "SGLANG_MIXED_KV_PREFIX_TOKENS=64 SGLANG_MIXED_KV_RECENT_TOKENS=256"),
    Rule("kv-quantization", HINT, lambda s: _oscar_below(s, OSCAR_K_CLIP_RATIO=0.85),
         "OSCAR's clipping of keys is off, or far from the published 0.96.",
         "SGLANG_OSCAR_K_CLIP_RATIO=0.96 SGLANG_OSCAR_V_CLIP_RATIO=0.92"),
    Rule("kv-quantization", HINT, lambda s: re.match(r"\D*[1-4]", s.kv_type) and s.kv_type,
         "The KV cache is {}. At 4 bits or fewer, errors grow with the context.", ""),
    Rule("prefix-cache", HINT, lambda s: s.engine in ("vllm", "sglang") and s.caches_prefixes and s.kv_type,
         "Prefixes are shared from a quantized cache ({}), a pair with a record of faults.", ""),
    Rule("speculation", HINT, lambda s: s.speculates and s.is_recurrent,
         "Speculation runs on a model with recurrent layers, whose state is hard to roll back.", ""),
    Rule("speculation", HINT, lambda s: s.speculates and re.search("grammar|schema|structured", s.launch.script),
         "Speculation runs together with a grammar, a pair with a record of faults.", ""),
    Rule("kernels", HINT, lambda s: s.is_nvfp4 and _lacks(s, "enforce_eager", "vllm"),
         "NVFP4 runs in CUDA graphs, whose padding rows have spread NaN.", "--enforce-eager"),
)
# fmt: on


def check(setup: Setup) -> Iterator[Cause]:
    for cause, strength, when, evidence, fix in RULES:
        if found := when(setup):
            yield Cause(cause, strength, evidence.format(found), fix)
