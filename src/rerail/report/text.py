"""A report for a terminal or a text file."""

import io

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from rerail.report.document import ONSET_MARK, Block, Command, Excerpt, Heading, Report, Sentence, Table
from rerail.report.words import printable

_TONES = {"plain": "", "good": "bold green", "bad": "bold red", "note": "dim"}
_RUN_ON = (Sentence, Command)  # follow a sentence with no blank line
_FILE_WIDTH = 10_000  # outside a terminal nothing wraps, for the sake of grep


def as_text(report: Report, *, terminal: bool) -> str:
    console = Console() if terminal else Console(file=io.StringIO(), width=_FILE_WIDTH, color_system=None)
    with console.capture() as captured:
        for previous, block in zip([None, *report.blocks], report.blocks, strict=False):
            run_on = isinstance(previous, Heading) or (isinstance(previous, Sentence) and isinstance(block, _RUN_ON))
            if previous and not run_on:
                console.print()
            console.print(_block(block), soft_wrap=isinstance(block, Command))  # a line break would split it
    return "".join(line.rstrip() + "\n" for line in captured.get().splitlines())


def _block(block: Block) -> RenderableType:
    if isinstance(block, Heading):
        return Text(printable(block.text), "bold underline")
    if isinstance(block, Sentence):
        return Text(printable(block.text), _TONES[block.tone])
    if isinstance(block, Excerpt):
        quote = Text.assemble((printable(block.before), "dim"), (ONSET_MARK + printable(block.after), "red"))
        lines = [Text(printable(block.detail))] if block.detail else []
        lines += [quote] if block.before or block.after else []
        return Group(Text(printable(block.title), "bold"), Padding.indent(Group(*lines), 2))
    if isinstance(block, Command):
        return Text(printable(block.text, keep="\n\t"))
    return _table(block)


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, numeric in zip(table.columns, table.numeric, strict=True):
        drawn.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold")
    for row in table.cells:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    return drawn
