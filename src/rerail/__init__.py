"""Detect, stop and heal looping, garbled and runaway replies of self-hosted LLMs."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Detector", "Finding", "Incident", "Middleware", "detect", "wrap"]
_MODULES = {"Incident": "guard.healing.failure", "Middleware": "embed.middleware", "wrap": "embed.wrap"}

if TYPE_CHECKING:
    from rerail.embed.middleware import Middleware
    from rerail.embed.wrap import wrap
    from rerail.guard.detection import Detector, Finding, detect
    from rerail.guard.healing.failure import Incident
else:  # on first use, which halves the time that `rerail --help` and each completion take

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'rerail' has no attribute {name!r}")
        return getattr(import_module(f"rerail.{_MODULES.get(name, 'guard.detection')}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
