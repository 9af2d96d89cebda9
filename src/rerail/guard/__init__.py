"""The guard itself, with no I/O and no clock. It needs only the standard library and msgspec."""
