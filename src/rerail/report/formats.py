"""A report in any of the four formats."""

import json
import re
from typing import Literal

from rerail.report.document import Report
from rerail.report.markdown import as_markdown
from rerail.report.page import as_page

Format = Literal["text", "json", "markdown", "html"]
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")  # json escapes the other controls


def render(report: Report, format: Format, *, terminal: bool = False) -> str:
    """With `terminal`, text takes the width and the colours of standard output."""
    if format == "json":
        text = json.dumps(report.data, ensure_ascii=False, indent=2, default=str)
        return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"
    if format == "markdown":
        return as_markdown(report)
    if format == "html":
        return as_page(report)
    from rerail.report.text import as_text  # loads Rich

    return as_text(report, terminal=terminal)
