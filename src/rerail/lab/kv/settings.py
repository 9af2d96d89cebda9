"""How keys and values are quantized."""

from numbers import Integral, Real
from typing import Literal

import msgspec

from rerail.lab.errors import LabError

Kind = Literal["k", "v"]
KINDS: tuple[Kind, ...] = ("k", "v")
UNQUANTIZED = 16
_PUBLISHED_CLIP = {"k": 0.96, "v": 0.92}
_BITS_A_GROUP = 32  # its lowest value and its step, in float16


class KvSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings that `OscarCache` documents. The defaults are OSCAR's, but for its rotation, which is fitted."""

    bits: int = 2
    group: int = 128
    rotation: str = "hadamard"
    k_clip: float | None = None
    v_clip: float | None = None
    lloyd_max: bool = False
    prefix: int = 64
    recent: int = 256

    def __post_init__(self) -> None:
        if not isinstance(self.bits, Integral) or self.bits not in (2, 4, 8, UNQUANTIZED):
            raise LabError(f"bits must be 2, 4 or 8, or 16 for the rotation alone, not {self.bits!r}.")
        for name, least in (("group", 2), ("prefix", 0), ("recent", 0)):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise LabError(f"{name} must be a whole number from {least} up, not {value!r}.")
        for kind in KINDS:
            if not isinstance(clip := self.clip(kind), Real) or not 0 <= float(clip) <= 1:
                raise LabError(f"{kind}_clip must be from 0 (no clipping) to 1, not {clip!r}.")
        if self.lloyd_max not in (True, False, None):
            raise LabError(f"lloyd_max must be True or False, not {self.lloyd_max!r}.")
        if self.lloyd_max and self.bits != 2:
            raise LabError("The Lloyd-Max levels are for 2 bits. Leave out lloyd_max or bits.")

    def clip(self, kind: Kind) -> float:
        given = self.k_clip if kind == "k" else self.v_clip
        return given if given is not None else _PUBLISHED_CLIP[kind] if self.bits == 2 else 0

    def bits_per_element(self, head_dim: int, tokens: int) -> float:
        """The mean bits in a cache of this many `tokens`, with its scales and with 16-bit windows."""
        if self.bits == UNQUANTIZED or tokens <= self.prefix + self.recent:
            return UNQUANTIZED
        exact = (self.prefix + self.recent) / tokens
        return exact * UNQUANTIZED + (1 - exact) * (self.bits + _BITS_A_GROUP / min(self.group, head_dim))
