"""Numbers and text as they are shown."""

from rerail.guard import masking

# Python does not call these printable, but healthy text has them: wide and fixed spaces, the soft hyphen, joiners,
# and the marks of direction that override nothing.
_PART_OF_WRITING = "".join(
    map(chr, [0xA0, 0xAD, 0x61C, 0x1680, *range(0x2000, 0x2010), 0x202F, 0x205F, 0x2060, 0x3000])
)


def printable(text: str, keep: str = "") -> str:
    """Spells out control characters, but for those in `keep`. Ordinary writing looks as it does to its reader."""
    return masking.printable(text, keep + _PART_OF_WRITING)


def percent(share: float) -> str:
    """Rounded, but never to none or all unless it is."""
    if 0 < share < 0.001:
        return f"{share:.2%}" if share >= 0.0001 else "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.0%}" if share in (0, 1) or 0.1 <= share < 0.99 else f"{share:.1%}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
