"""A report as one HTML file, with no script and nothing to fetch."""

from html import escape
from importlib.resources import files

from rerail.report import charts
from rerail.report.document import Block, Command, Excerpt, Heading, Report, Sentence, Table
from rerail.report.words import printable

_LAYOUT = "\n\t"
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
        return f"<article><h3>{_escaped(block.title)}</h3><p>{_escaped(block.detail)}</p>{_quote(block)}</article>"
    if isinstance(block, Command):
        return f"<pre><code>{_escaped(block.text, keep=_LAYOUT)}</code></pre>"
    if block.plot:
        labels = [_escaped(cells[0]) for cells in block.cells]
        return f"<figure>{charts.plot(block.plot, labels)}{_caption(block)}</figure>{_table(block)}"
    return f"<figure>{_table(block)}{_caption(block)}</figure>" if block.spans or block.shares else _table(block)


def _quote(excerpt: Excerpt) -> str:
    if excerpt.shades:
        pieces = (
            f'<span class="shaded" style="--shade: {shade:.0%}">{_escaped(text, keep=_LAYOUT)}</span>'
            for text, shade in excerpt.shades
        )
        return f"<pre>{''.join(pieces)}</pre>"
    before, after = (_escaped(text, keep=_LAYOUT) for text in (excerpt.before, excerpt.after))
    return f"<pre><span>{before}</span><mark>{after}</mark></pre>" if before or after else ""


def _table(table: Table) -> str:
    """On a narrow screen the cells of a row flow like words, and each shows its `data-column`."""
    names = [_escaped(name) for name in table.columns]
    classes = ["figure" if numeric else "text" for numeric in table.numeric]
    head = "".join(f'<th class="{kind}">{name}</th>' for kind, name in zip(classes, names, strict=True))
    rows = [
        "".join(
            f'<td class="{kind}" data-column="{name}">{_escaped(cell)}</td>'
            for kind, name, cell in zip(classes, names, cells, strict=True)
        )
        for cells in table.cells
    ]
    if table.spans or table.shares:
        left, right = (f"<span>{100 * end:g}%</span>" for end in charts.scale(table))
        head += f'<th class="bar"><div>{left}{right}</div></th>'
        rows = [f'{row}<td class="bar">{bar}</td>' for row, bar in zip(rows, charts.bars(table), strict=True)]
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _caption(table: Table) -> str:
    if table.spans:
        return "<figcaption>A dot is the value, and its band the interval. The line marks zero.</figcaption>"
    keys = (f'<span class="series-{at % 4}">■</span> {_escaped(name)}' for at, name in enumerate(table.columns[1:]))
    limit = f" The red line is the limit of {table.plot.limit:g}." if table.plot else ""
    return f"<figcaption>{' '.join(keys)}{limit}</figcaption>"


def _escaped(text: str, keep: str = "") -> str:
    return escape(printable(text, keep))
