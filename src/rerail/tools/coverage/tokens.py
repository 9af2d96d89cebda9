"""Counting with a model's own tokenizer."""

from collections.abc import Callable
from pathlib import Path

from rerail.tools.errors import ToolError

CountTokens = Callable[[str], int]


def counter_for(name: str) -> CountTokens:
    """`name` is a tokenizer.json, a folder with one, or a model on the Hugging Face Hub."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise ToolError(
            "--tokenizer needs the tokenizers library. In a clone of rerail, run: pip install '.[tokenizer]'"
        ) from None
    path = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
    is_file = path.exists() or path.suffix == ".json"
    try:
        tokenizer = Tokenizer.from_file(str(path)) if is_file else Tokenizer.from_pretrained(name)
    except Exception as error:  # it raises nothing narrower
        cause = str(error).strip().partition("\n")[0]
        raise ToolError(f"Cannot load the tokenizer {name} ({cause}). Give the path of its tokenizer.json.") from None
    if hasattr(tokenizer, "compile"):  # from version 1 on; transformers may hold it below that
        tokenizer.truncation = tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
