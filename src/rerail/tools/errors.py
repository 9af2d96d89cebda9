class ToolError(Exception):
    """A command cannot do its job. The message names the cause and the way out."""
