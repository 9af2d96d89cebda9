"""A report for an issue or a pull request."""

import re

from rerail.report.document import ONSET_MARK, Block, Command, Excerpt, Heading, Report, Sentence
from rerail.report.words import printable

# Markup anywhere, what would begin a list, and what a forge would turn into a link.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|#&~$@]|^[-+]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\.")


def as_markdown(report: Report) -> str:
    return "\n\n".join([f"# {_escaped(report.title)}", *map(_block, report.blocks)]) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {_escaped(block.text)}"
    if isinstance(block, Sentence):
        return f"**{_escaped(block.text)}**" if block.tone in ("good", "bad") else _escaped(block.text)
    if isinstance(block, Excerpt):
        quote = _fenced(block.before + ONSET_MARK + block.after) if block.before or block.after else ""
        return "\n\n".join(filter(None, [f"**{_escaped(block.title)}**", _escaped(block.detail), quote]))
    if isinstance(block, Command):
        return _fenced(block.text, "sh")
    header, *body = ([_escaped(cell) for cell in row] for row in [block.columns, *block.cells])
    rule = ["--:" if numeric else "---" for numeric in block.numeric]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body])


def _escaped(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", printable(text).strip())


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" + max(["``", *re.findall("`+", text)], key=len)
    return "\n".join([fence + language, printable(text, keep="\n\t"), fence])
