"""SmolLM2 from Hugging Face to GGUF. The conda package has no converter, and llama.cpp's own needs torch."""

import json

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

HYPERPARAMETERS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
}


def convert(folder, path):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    for ours, theirs in HYPERPARAMETERS.items():
        getattr(writer, f"add_{ours}")(config[theirs])
    _add_tokenizer(writer, folder)
    _add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    kinds = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    kinds.update((added["content"], gguf.TokenType.CONTROL) for added in tokenizer["added_tokens"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(list(kinds.values()))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    interleaved = np.arange(head).reshape(2, -1).T.ravel()  # llama.cpp's order of a head's rotary pairs
    with SafetensorsLocal(folder / "model.safetensors") as tensors:
        for name, tensor in tensors.items():
            weights = gguf.dequantize(tensor.mmap_bytes(), gguf.GGMLQuantizationType.BF16)
            weights = weights.reshape(tensor.shape)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                weights = weights.reshape(-1, head, tensor.shape[1])[:, interleaved].reshape(tensor.shape)
            precision = np.float16 if weights.ndim == 2 else np.float32
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(precision))
