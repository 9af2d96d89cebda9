"""The context-length buckets that every report shares. K is 1,024 tokens."""

from bisect import bisect_right

BUCKETS = ("0–2K", "2–8K", "8–32K", "32–64K", "64K+")
EDGES = (2_048, 8_192, 32_768, 65_536)  # where each bucket but the first begins


def bucket_of(tokens: int) -> str:
    return BUCKETS[bisect_right(EDGES, tokens)]
