"""What the doctor knows of engines, models and their faults, as tables."""

from importlib.resources import files
from typing import TypeVar

import msgspec

T = TypeVar("T")


def table(name: str, type: type[T]) -> T:
    return msgspec.toml.decode(files(__name__).joinpath(f"{name}.toml").read_bytes(), type=type)
