"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files

from rerail.guard.masking import printable
from rerail.report.charts import as_svg
from rerail.report.document import Block, Excerpt, Heading, Report, Sentence, Table

_STYLE = files("rerail.report").joinpath("page.css").read_text(encoding="utf-8")


def as_page(report: Report) -> str:
    title, blocks = _escaped(report.title), "\n".join(map(_block, report.blocks))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{_STYLE}</style>
</head>
<body>
<main>
<h1>{title}</h1>
{blocks}
</main>
</body>
</html>
"""


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<h2>{_escaped(block.text)}</h2>"
    if isinstance(block, Sentence):
        return f'<p class="{block.tone}">{_escaped(block.text)}</p>'
    if isinstance(block, Excerpt):
        before, after = (_escaped(text, keep="\n\t") for text in (block.before, block.after))
        quote = f"<pre><span>{before}</span><mark>{after}</mark></pre>" if before or after else ""
        return f"<article><h3>{_escaped(block.title)}</h3><p>{_escaped(block.detail)}</p>{quote}</article>"
    return f"<figure>{_table(block)}{as_svg(block)}</figure>" if block.spans or block.shares else _table(block)


def _table(table: Table) -> str:
    classes = [' class="figure"' if numeric else "" for numeric in table.numeric]

    def row(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(classes, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{kind}>{_escaped(cell)}</{tag}>" for kind, cell in pairs) + "</tr>"

    head, body = row("th", table.columns), "\n".join(row("td", cells) for cells in table.cells)
    return f'<div class="table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _escaped(text: str, keep: str = "") -> str:
    return escape(printable(text, keep))
