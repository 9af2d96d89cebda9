"""The remedy for each cause, in each engine's own words."""

import json

from rerail.guard.wire.events import Json
from rerail.tools.doctor.findings import CauseId
from rerail.tools.doctor.restarts.suspects import switches

_WIDER = {
    "vllm": "--max-model-len N",
    "sglang": "--context-length N, and no --allow-auto-truncate",
    "llamacpp": "-c N (shared between the -np slots), --no-context-shift",
    "ollama": "PARAMETER num_ctx N in the Modelfile, or OLLAMA_CONTEXT_LENGTH=N",
}
_LLAMACPP_FLAGS = {"temperature": "--temp", "repetition_penalty": "--repeat-penalty"}

# What to do on any engine, and how some spell it. Where none is listed, the switches that a restart tries are shown.
_FIXES: dict[CauseId, tuple[str, dict[str, str]]] = {
    "stop-set": (
        "Stop at every token that ends a turn, and do not ignore EOS",
        dict.fromkeys(("vllm", "sglang"), "eos_token_id in generation_config.json")
        | {"llamacpp": "no --ignore-eos", "ollama": "PARAMETER stop", "colibri": "COLI_SERVE_ALL_STOPS=1"},
    ),
    "chat-template": (
        "Serve the publisher's chat template",
        dict.fromkeys(("vllm", "sglang"), "drop --chat-template, or give it the publisher's file")
        | {"llamacpp": "--jinja, and no --chat-template", "ollama": "the publisher's TEMPLATE in the Modelfile"},
    ),
    "raw-completion": ("Send the text as a user message to /v1/chat/completions", {}),
    "base-model": ("Serve the instruct checkpoint, or prompt by example with stop strings", {}),
    "bos": (
        "Begin each prompt with one BOS token",
        {"llamacpp": "--override-kv tokenizer.ggml.add_bos_token=bool:true"},
    ),
    "sampling": ("Use the sampling that the model card recommends", {}),
    "overflow-fp16": (
        "Compute in bfloat16 or float32",
        dict.fromkeys(("vllm", "sglang"), "--dtype bfloat16")
        | dict.fromkeys(("llamacpp", "ollama"), "a GGUF with no F16 tensors"),
    ),
    "context-length": (
        "Restore the publisher's RoPE and window settings, and until then keep conversations shorter",
        {
            "vllm": "no --hf-overrides, and --max-model-len below the break",
            "sglang": "no --json-model-override-args, and --context-length below the break",
            "llamacpp": "no --rope-* or --yarn-* flags, and --no-context-shift",
            "ollama": "convert the model again, and check PARAMETER num_ctx",
        },
    ),
    "sliding-window": ("Upgrade; until then keep a full-sized cache", {}),
    "prefix-cache": (
        "Switch off the cache's offload tier, then the prefix cache, and upgrade",
        {
            "vllm": "no --kv-transfer-config, then --no-enable-prefix-caching",
            "sglang": "no --enable-hierarchical-cache, then --disable-radix-cache",
            "llamacpp": "--cache-ram 0, then --no-cache-prompt",
            "ollama": '"keep_alive": 0 in the request',
        },
    ),
    "concurrency": ("Upgrade; until then do not overlap steps, or run one request at a time", {}),
    "speculation": (
        "Restart without speculative decoding",
        {
            "vllm": "no --speculative-config",
            "sglang": "no --speculative-algorithm",
            "llamacpp": "no draft model and no --spec-* flags",
        },
    ),
    "kv-quantization": ("Restart with a 16-bit KV cache", {}),
    "weight-quantization": ("Serve a checkpoint with more bits or smaller groups, or name one with --control", {}),
    "checkpoint-mismatch": ("Serve another producer's build of the same width, with no overrides of its config", {}),
    "corrupt-files": ("Check the download with rerail doctor --model-dir DIR --verify, and fetch what differs", {}),
    "kernels": ("Restart with plainer kernels", {}),
    "parser": (
        "Use the parsers of this model's family",
        {
            "vllm": "--reasoning-parser NAME --enable-auto-tool-choice --tool-call-parser NAME",
            "sglang": "--reasoning-parser NAME --tool-call-parser NAME",
            "llamacpp": "--jinja --reasoning-format deepseek, and no --special",
        },
    ),
    "history": ("Take the bad turns out of the conversation, or run it through rerail serve --clean-history", {}),
    "grammar": (
        "Bound the white space that the grammar allows",
        {
            "vllm": """--structured-outputs-config '{"backend":"xgrammar","disable_any_whitespace":true}'""",
            "sglang": "--constrained-json-disable-any-whitespace",
        },
    ),
    "model": ("No server setting cures it. Put rerail serve in front, or change the prompt or the model", {}),
}


def usual_fix(cause: CauseId, engine: str) -> str:
    what, spellings = _FIXES.get(cause, ("Restart with it switched off", {}))
    how = spellings.get(engine) if spellings else switches(cause, engine)
    return f"{what}: {how}" if how else f"{what}."


def widen_context(engine: str) -> str:
    what = "Give it a context that holds your longest conversation"
    return f"{what}: {_WIDER[engine]}" if engine in _WIDER else f"{what}."


def add_stop(engine: str, token: str, id: int | None, stops: list[str]) -> str:
    number = "its id" if id is None else id
    on_the_server = {
        "vllm": f"Add {number} to eos_token_id in generation_config.json.",
        "sglang": f"Add {number} to eos_token_id in generation_config.json.",
        "llamacpp": f"Start with --override-kv tokenizer.ggml.eos_token_id=int:{'ID' if id is None else id}.",
        "ollama": f"Add to the Modelfile: PARAMETER stop {json.dumps(token)}.",
        "colibri": "Upgrade colibri, whose chat API now stops at <|user|> and <|observation|>; an older one does so "
        "with COLI_SERVE_ALL_STOPS=1, which can cut tool calls short.",
    }.get(engine, f"Add {json.dumps(token)} to the server's stop tokens.")
    return f'{on_the_server} Until then, send "stop": {json.dumps(stops)}, or put rerail serve in front.'


def set_sampling(engine: str, fields: Json) -> str:
    flags = (f"{_LLAMACPP_FLAGS.get(name, '--' + name.replace('_', '-'))} {value}" for name, value in fields.items())
    on_the_server = {
        "vllm": f"start with --override-generation-config '{json.dumps(fields)}'",
        "sglang": f"start with --preferred-sampling-params '{json.dumps(fields)}'",
        "llamacpp": f"start with {' '.join(dict.fromkeys(flags))}",
        "ollama": "put in the Modelfile: "
        + ", ".join(f"PARAMETER {name} {value}" for name, value in fields.items() if name != "repetition_penalty"),
    }.get(engine, "make that the server's default")
    return f"Send {json.dumps(fields)[1:-1]} (or the model card's values), or {on_the_server}."
