class Unreadable(Exception):
    """One file cannot be read, or no further. The message follows its name."""
