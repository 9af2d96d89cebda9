"""A real model whose quantizations and faults are switches. Needs the extra `lab`, which loads only on use."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rerail.lab.kv.cache import OscarCache

__all__ = ["OscarCache"]


def __getattr__(name: str) -> object:
    if name != "OscarCache":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from rerail.lab.kv.cache import OscarCache
    except ModuleNotFoundError as error:
        raise ImportError(f"OscarCache needs {error.name}. In a clone of rerail, run: pip install '.[lab]'") from error
    return OscarCache
