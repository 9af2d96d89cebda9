"""The start that two texts share. Python 3.15 deprecates `os.path.commonprefix`."""

from typing import AnyStr


def shared_length(first: AnyStr, second: AnyStr) -> int:
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))
