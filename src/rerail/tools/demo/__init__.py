"""`rerail demo`: the same requests with and without the guard, through the real proxy."""

from rerail.tools.demo.play import DemoError, show_live, show_recorded

__all__ = ["DemoError", "show_live", "show_recorded"]
