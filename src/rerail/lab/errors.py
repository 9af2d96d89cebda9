from rerail.tools.errors import ToolError


class LabError(ToolError, ValueError):
    """Bad input to the lab. To a program that uses `OscarCache`, it is a `ValueError`."""
