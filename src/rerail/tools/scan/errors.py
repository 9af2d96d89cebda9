class ScanError(Exception):
    """The job cannot be done. The message names the cause and the way out."""


class Unreadable(Exception):
    """One file cannot be read, or no further. The message follows its name."""
