"""The guard inside someone else's process. Like `guard`, it needs only the standard library and msgspec."""
