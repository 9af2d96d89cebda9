class ToolError(Exception):
    """A command cannot do its job. The message names the cause and the way out."""


class KeyRefused(ToolError):
    """A server wants a key, or another one."""
