"""Small checkpoints, launches and logs. Those of the reports are rebuilt from their descriptions."""

import json

from rerail.tools.doctor import files

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<bos>", "<|user|>", "<|assistant|>", "<|observation|>"]
UP = "model.layers.0.mlp.up_proj"

OSCAR = """\
export SGLANG_ENABLE_MIXED_KV_WINDOWS=1
export SGLANG_MIXED_KV_PREFIX_TOKENS=64 SGLANG_MIXED_KV_RECENT_TOKENS=256
export SGLANG_OSCAR_K_ROTATION_PATH=/zoo/k.pt SGLANG_OSCAR_V_ROTATION_PATH=/zoo/v.pt
export SGLANG_OSCAR_K_CLIP_RATIO=0.96 SGLANG_OSCAR_V_CLIP_RATIO=0.92
export SGLANG_LLOYD_MAX=0
export SGLANG_ENABLE_STRICT_MEM_CHECK_DURING_IDLE=0
python -m sglang.launch_server --model-path /models/GLM-4.7-FP8 --tp 8 \\
  --kv-cache-dtype int2 --kv-cache-quant-group-size 128 --api-key hunter2hunter
"""
OSCAR_LOG = """\
[2026-06-04 10:00:00] server_args=ServerArgs(model_path='/models/GLM-4.7-FP8', tp_size=8, kv_cache_dtype='int2')
[2026-06-04 10:03:00 TP0] UnifiedInt2HPKVPool: Oscar rotation enabled (k_clip=0.9600 v_clip=0.9200 lloyd_max=True)
"""
DCP = """docker run -d --gpus all -e HF_TOKEN=opensesame -p 8000:8000 vllm/vllm-openai /m/GLM-NVFP4 -tp 4 \\
  -dcp 4 --speculative-config.method mtp --speculative-config.num_speculative_tokens 3"""
GEMMA = """root@edge:/llm# VLLM_USE_V1=1 W_LONG_MAX_MODEL_LEN=1 python3 -m vllm.entrypoints.openai.api_server \\
  --model /llm/models/gemma-4-26B-A4B --dtype=float16 --max_model_len 4096 --quantization fp8 -tp=2"""


def safetensors(tensors):
    header, end = {}, 0
    for name, (dtype, size) in tensors.items():
        header[name] = {"dtype": dtype, "shape": [size], "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(end)


def folder(parent, name="tiny-instruct", tensors=None, **changes):
    """A healthy folder. Each keyword is a JSON file, with the fields to change."""
    contents = {
        "config": {
            "model_type": "llama",
            "torch_dtype": "bfloat16",
            "max_position_embeddings": 8192,
            "rope_theta": 1e5,
        },
        "generation_config": {"eos_token_id": 2},
        "tokenizer_config": {"chat_template": CHATML, "eos_token": "<|im_end|>", "bos_token": "<bos>"},
        "tokenizer": {"model": {"vocab": {t: id for id, t in enumerate(TOKENS)}}, "decoder": {"type": "ByteLevel"}},
    }
    (path := parent / name).mkdir()
    for file, content in contents.items():
        (path / f"{file}.json").write_text(json.dumps(content | changes.get(file, {})))
    for number in (1, 2):
        shard = safetensors(tensors or {f"{UP}.weight": ("BF16", 64)})
        (path / f"model-0000{number}-of-00002.safetensors").write_bytes(shard)
    return path


def gguf_file(path, family="llama", **changes):
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(path, family)
    keys = {"chat_template": CHATML, "ggml.tokens": [*TOKENS, "<|done|>"], "ggml.eos_token_id": 0, "ggml.pre": "smollm"}
    keys |= {"ggml.model": "gpt2"} | {f"ggml.{key}" * (key not in keys) or key: value for key, value in changes.items()}
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_rope_freq_base(1e5)
    writer.add_tensor("blk.0.attn_q.weight", np.zeros((8, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def setup_of(tmp_path, model=None, launch=None, log=None):
    paths = [text and tmp_path / name for name, text in (("launch.sh", launch), ("server.log", log))]
    for path, text in zip(paths, (launch, log), strict=True):
        if path:
            path.write_bytes(text.encode())
    return files.read_setup(model, *paths)


def causes(tmp_path, model=None, launch=None, log=None):
    findings = files.check(setup_of(tmp_path, model, launch, log))
    assert not [note for note in findings.not_tested if note.subject == "files"]
    return findings.causes


def ids(tmp_path, model=None, launch=None, log=None):
    return {cause.id for cause in causes(tmp_path, model, launch, log)}
