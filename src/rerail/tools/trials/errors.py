class TrialError(Exception):
    """The job cannot be done. The message names the cause and the way out."""
