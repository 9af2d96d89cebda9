"""A request that really failed: replayed for a rate, varied for a cause, and shrunk for the bug report."""
