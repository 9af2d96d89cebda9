"""Tiny random models for mechanics, and the real one for symptoms."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from rerail.cli.lab import DEFAULT_MODEL

collect_ignore_glob = [] if find_spec("torch") and find_spec("transformers") else ["*"]

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.lab)


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """On a busy machine, more are slower."""
    import torch

    torch.set_num_threads(1)


def tiny(family, folder):
    """Two random layers with heads of 32 channels, and a token for each byte. Its `name` is its folder."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    from rerail.lab.model import load

    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pieces = specials + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=specials[2])
    wrapped.chat_template = CHATML
    wrapped.save_pretrained(folder)
    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2, "vocab_size": len(pieces)}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 2048}
    config = transformers.AutoConfig.for_model(family, **sizes, **heads, eos_token_id=2, initializer_range=0.15)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return load(str(folder))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    return tiny("qwen3", tmp_path_factory.mktemp("qwen"))


@pytest.fixture(params=["llama", "qwen"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def smollm():
    from rerail.lab.model import load

    return load(DEFAULT_MODEL)
