import json
from html.parser import HTMLParser

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from rerail.cli.output import FormatOption, OutputOption, emit
from rerail.report import Command, Excerpt, Heading, Rate, Report, Sentence, Table, rate_table, render

HOSTILE = "\x1b[2J\x9b\u202e\ud800<script>alert(1)</script> [red]![a](http://x.test/a) | ``` \n# *b* &amp;"


def saying(text, *charts):
    table = Table([text, "N"], [[text, 1200], ["other", None]])
    blocks = [Heading(text), Sentence(text), table, Excerpt(text, text, text, text), Command(text), *charts]
    return Report(text, blocks, {"t": text})


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: found.append(tag)
    parser.feed(html)
    return found


@pytest.mark.parametrize("format", ["text", "json", "markdown", "html"])
def test_control_characters_never_come_out(format):
    assert all(line.isprintable() for line in render(saying(HOSTILE), format).split("\n"))


def test_json_keeps_the_text():
    assert json.loads(render(saying(HOSTILE), "json")) == {"t": HOSTILE}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*HOSTILE.split(" "), *"-+=_~` \n\\", "1.", "    ", "<b>"])).map("".join))
def test_text_never_changes_the_structure(text):
    def structure(text):
        report = saying(text + "x")
        return tags(render(report, "html")), tags(MarkdownIt().enable("table").render(render(report, "markdown")))

    assert structure(text) == structure("plain")


def test_a_page_has_its_charts_inside():
    charts = (
        rate_table("Model", {HOSTILE: Rate(3, 40)}),
        Table(["Script", "A", "B"], [[HOSTILE, "25%", "100%"]], shares=[[0.25, 1.0]]),
    )
    found = tags(render(saying("title", *charts), "html"))
    assert found.count("svg") == 2
    assert not {"script", "link", "img"} & set(found)


def test_a_bar_stands_where_its_value_is_on_the_scale():
    page = render(Report("", [Table(["Arm"], [["a"]], spans=[(0.1, -0.1, 0.3, True)])], {}), "html")
    assert "<span>-10%</span><span>30%</span>" in page and 'cx="50.0%"' in page


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_a_command_keeps_its_lines_and_writing_its_spaces_and_joiners(format, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    command = "vllm serve a/model-with-a-long-name --kv-cache-dtype fp8_e4m3 \\\n  --api-key $KEY"
    writing = "10\xa0km\u3000می\u200cروم 👩\u200d💻"
    shown = render(Report("", [Sentence(writing), Command(command)], {}), format, terminal=True)
    assert command in shown and writing in shown


def test_text_shows_the_onset_and_the_rates():
    blocks = [Excerpt("log:3", "", "good ", "[bad]"), rate_table("Model", {"glm": Rate(1, 2000)})]
    text = render(Report("title", blocks, {}), "text")
    assert "good ▶[bad]" in text
    assert text.splitlines()[-1].split() == ["glm", "2,000", "1", "0.05%", "<0.01%", "to", "0.3%"]


def run(*arguments):
    app = typer.Typer()

    @app.command()
    def command(format: FormatOption = None, output: OutputOption = None):
        emit(saying("title"), format, output)

    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_name_of_the_output_picks_the_format(tmp_path):
    assert run("--output", tmp_path / "a.md").stdout == ""
    assert (tmp_path / "a.md").read_text(encoding="utf-8").startswith("# title")
    run("--output", tmp_path / "b.md", "--format", "json")
    assert json.loads((tmp_path / "b.md").read_text()) == {"t": "title"}


def test_a_missing_folder_is_named(tmp_path):
    result = run("--output", tmp_path / "missing" / "a.md")
    assert result.exit_code == 2
    assert "there is no folder" in result.stderr


def test_a_report_that_cannot_be_written_is_printed(tmp_path):
    result = run("--format", "json", "--output", tmp_path / ("long" * 100))
    assert (result.exit_code, json.loads(result.stdout)) == (2, {"t": "title"})
