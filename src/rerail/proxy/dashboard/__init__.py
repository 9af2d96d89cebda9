"""The page that shows incidents and rates. It has no script, and fetches nothing."""

from rerail.proxy.dashboard.page import RANGES, incident_page, overview_page

__all__ = ["RANGES", "incident_page", "overview_page"]
