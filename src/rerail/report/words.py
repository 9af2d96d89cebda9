"""Numbers as they are shown."""


def percent(share: float) -> str:
    """Rounded, but never to none or all unless it is."""
    if 0 < share < 0.001:
        return f"{share:.2%}" if share >= 0.0001 else "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.0%}" if share in (0, 1) or 0.1 <= share < 0.99 else f"{share:.1%}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
