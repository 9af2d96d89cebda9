class LabError(ValueError):
    """Bad input to the lab. The message names the cause and the way out."""
