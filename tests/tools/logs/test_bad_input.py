import bz2
import gzip
import json
import lzma

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rerail.tools.coverage.run import compare
from rerail.tools.logs import layouts
from rerail.tools.logs.files import File
from rerail.tools.logs.formats import bodies
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.layouts import table
from rerail.tools.logs.reading import Logs
from rerail.tools.scan.report import report_of
from rerail.tools.scan.run import scan
from tests.texts import CHINESE, CYCLE, GOOD
from tests.tools.scan.logs import LOOPING, chat_reply, found, lines, rerail, scanned
from tests.tools.scan.samples import SAMPLES

CLEAN = lines(chat_reply(GOOD), chat_reply(LOOPING))
seeded = settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))


def skips(report):
    return [(skip["line"], skip["reason"]) for source in report["sources"] for skip in source["skipped_lines"]]


def test_bad_lines_are_located_and_the_rest_is_read(log):
    bad = ['{"choices": [{"mess', "WARN retrying", {"choices": [{"message": 7}]}, '{"a":' * 100_000, {"level": "info"}]
    cut_in_a_character = lines(chat_reply(CHINESE)).encode()[:101]
    report = scanned(log((lines(*bad) + CLEAN).encode() + b'{"text": "caf\xe9"}\n' + cut_in_a_character))
    assert (report["replies"], report["skipped"], found(report, "line")) == (2, 7, [(7,)])
    assert skips(report) == [
        (1, "invalid JSON"),
        (2, "not JSON"),
        (3, "malformed for API replies"),
        (4, "nested too deeply"),
        (5, "no reply in the record"),
        (8, "not UTF-8"),
        (9, "cut off"),
    ]


def test_a_broken_element_of_an_array_spares_the_others(log):
    text = json.dumps([{"output": text} for text in (GOOD, "BROKEN", LOOPING, GOOD)], indent=2)
    report = scanned(log(text.replace('"BROKEN"', "oops")[:-50]))
    assert (report["replies"], found(report, "line"), [line for line, _ in skips(report)]) == (2, [(8,)], [5, 11])


def test_a_reply_that_loops_on_brackets_is_text(log):
    assert found(scanned(log(lines({"response": '{"a":' * 5000}))), "kind") == [("loop",)]


def test_what_python_and_javascript_write_for_json(log):
    report = scanned(log(json.dumps(chat_reply(GOOD + "\ud83d", score=float("nan")))))
    assert (report["replies"], report["fragments"]["kinds"]) == (1, {"replacement character": 1})


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_known_by_content(log, compress):
    packed = compress(CLEAN.encode())
    assert found(scanned(log(packed)), "line") == found(scanned("-", stdin=packed), "line") == [(2,)]


def test_an_archive_is_read_up_to_its_cut(log):
    packed = gzip.compress(lines(*(chat_reply(f"{n} {GOOD[:99]}", id=n) for n in range(300))).encode())
    report = scanned(log(packed[:-300]))
    assert 100 < report["replies"] < 300
    assert skips(report)[-1][1] == "the compressed data is cut off here"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("log", "", "no reply"),
        ("log", CLEAN.encode("utf-16"), "not UTF-8"),
        ("log", "Voilà, c'est écrit.".encode("latin-1"), "not UTF-8"),
        ("log", b"\x1f\x8bnot gzip after all", "Reading it failed"),
        ("log", lines({"messages": [{"role": "user", "content": "Hi"}]}), "no reply"),
        ("log", "2026-03-01 10:00:00 INFO up\n2026-03-01 10:00:01 INFO down\n", "no reply"),
        ("log", "case,score\na,1\nb,2\n", "fields case, score"),
        ("log.jsonl", "nothing of the kind\n", "line 1: not JSON"),
    ],
    ids=range(8),
)
def test_nothing_read_is_not_no_failures(log, name, content, reason):
    result = rerail("scan", log(content, name))
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{name}: " in result.stderr
    assert reason in result.stderr


def test_a_folder_names_what_it_could_not_read(log, tmp_path):
    log(lines(chat_reply(GOOD)), "deep/a.jsonl"), log("print(1)", "tool.py"), log(LOOPING, ".git/x")
    result = rerail("scan", tmp_path, tmp_path / "deep/a.jsonl")
    assert result.exit_code == 0
    assert "No failure in 1 reply" in result.stdout
    assert "tool.py: It is in no known format" in result.stdout


def test_mistakes_on_the_command_line(log):
    path = log(CLEAN)
    for arguments, message in [
        (["missing"], "no file or folder missing"),
        ([path, "--field", "txt=a"], "NAME is one of text"),
        ([path, "--output", path], "would be overwritten"),
    ]:
        result = rerail("scan", *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True)
    assert path.read_text() == CLEAN


def test_size_has_a_limit(log, monkeypatch):
    monkeypatch.setattr(layouts, "MAX_RECORD", 1000)
    assert "It has a line of over" in rerail("scan", log(LOOPING)).stderr
    assert "It is one document of over" in rerail("scan", log(f"{GOOD}\n" * 3)).stderr


@pytest.mark.parametrize("name", ["chat", "ShareGPT", "CSV"])
def test_a_bom_and_crlf_change_nothing(log, name):
    text = SAMPLES[name][0]
    assert scanned(log(text)) == scanned(log("\ufeff" + text.replace("\n", "\r\n")))


@pytest.mark.parametrize("name", ["log", "log.csv"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_spreadsheets_table(log, name, delimiter):
    rows = ["Output||", "", "ID| Prompt Tokens |RESPONSE", f'a|12|"{GOOD}"', "||", "", f'b|"40,211"|"{LOOPING}"']
    report = scanned(log(lines(*rows).replace("|", delimiter), name))
    assert (report["replies"], report["skipped"]) == (2, 0)
    assert found(report, "line", "id", "prompt_tokens") == [(7, "b", 40_211)]


def test_odd_counts_and_times_do_not_cost_a_reply(log):
    report = scanned(
        log(lines(chat_reply(LOOPING, id=1.0, prompt_tokens="9000"), chat_reply(GOOD, prompt_tokens="n/a")))
    )
    assert (report["replies"], found(report, "id", "prompt_tokens")) == (2, [(1, 9000)])
    assert "Times such as '03/04/2026'" in rerail("scan", log("date,response\n03/04/2026,Fine.\n")).stdout


def test_broken_rows_of_a_table(log):
    report = scanned(log(f'id,response\na,one,too many\nb,"{LOOPING}"\nc\nd,"cut of', "log.csv"))
    assert (found(report, "id"), [line for line, _ in skips(report)]) == ([("b",)], [2, 4, 5])


@pytest.mark.parametrize("reply", ["Fine", '"Fine, thanks"', '"Two\nlines"'])
def test_an_open_quote_costs_only_its_own_row(log, reply):
    rows = [f'{n},"Cut off' if n in (2, 50) else f"{n},{reply}" for n in range(1, 100)]
    report = scanned(log(lines("id,response", *rows, f"100,{CYCLE.replace(',', '') * 40}"), "log.csv"))
    assert (report["replies"], report["skipped"], found(report, "id")) == (98, 2, [("100",)])


def test_the_search_for_a_closing_quote_has_a_limit(log, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROW", 100)
    report = scanned(log(lines("id,response", '1,"Cut off', *["2,Fine"] * 50, '3,Size 5"'), "log.csv"))
    assert (report["replies"], [line for line, _ in skips(report)]) == (51, [2])


@seeded
@given(st.lists(st.sampled_from(["1,Fine", '2,"Cut', 'a",b,"c', '3,"x"y', "4,5,6", "7"]), max_size=12))
def test_every_line_of_a_table_is_read_or_counted(log, rows):
    (source,) = survives(log(lines("id,response", "0,Fine", *rows), "log.csv")).sources
    assert source.replies + source.skipped == 1 + len(rows)


def test_a_broken_element_of_an_array_on_one_line_spares_the_others(log):
    text = json.dumps([{"id": n, "output": text} for n, text in enumerate([GOOD, "BROKEN", LOOPING])])
    report = scanned(log(text.replace('"BROKEN"', '"cut off')))
    assert (report["replies"], report["skipped"], found(report, "id")) == (2, 1, [(2,)])


@pytest.mark.parametrize("name", ["log.csv", "log.tsv", "log.txt", "log.jsonl"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_wide_characters_are_named_and_not_scanned(log, name, encoding):
    result = rerail("scan", log("id,response\r\n1,Hi.<|im_end|><|im_start|>user more\r\n".encode(encoding), name))
    assert (result.exit_code, "not UTF-8" in result.stderr) == (2, True)


def test_rows_that_were_appended_in_utf16_are_skipped(log):
    report = scanned(log(b"id,response\n1,Fine\n" + "2,Fine\n3,Fine".encode("utf-16-le"), "log.csv"))
    assert (report["replies"], skips(report)) == (1, [(3, "not UTF-8"), (4, "not UTF-8")])


def test_a_reply_that_a_servers_log_cuts_off_is_counted(log):
    report = scanned(log(lines(*(f"INFO Generated response r: output: {text}" for text in ("'Fine.'", "'Cut of")))))
    assert (report["replies"], skips(report)) == (1, [(2, "cut off")])


def test_a_bug_in_a_reader_is_not_blamed_on_the_file(log, monkeypatch):
    monkeypatch.setattr(bodies, "counts_in", None)
    result = rerail("scan", log(CLEAN))
    assert result.exit_code == 2 and "TypeError" in result.stderr


@pytest.mark.parametrize("format", ["text", "json", "markdown", "html"])
def test_an_excerpt_has_no_escapes_and_no_keys(log, format):
    text = f"{GOOD} Use sk-{'a1B2' * 8} \x1b]0;x\x07{CYCLE * 40}"
    shown = rerail("scan", log(lines(chat_reply(text, model="\x1b[2J"))), "--format", format).stdout
    assert "masked" in shown
    assert not any(piece in shown for piece in ("\x1b", "\x07", "a1B2"))


def survives(path):
    """Damage may cost a record, but never a crash, nor the rest of the file."""
    tally = scan(Logs([File(path)], Fields()), workers=1)
    assert not tally.sources[0].problem.startswith("Reading it failed")
    if tally.replies:
        json.dumps(report_of(tally).data)
    return tally


def shortened(name):
    return SAMPLES[name][0].replace(CYCLE, "").replace(GOOD, "Fine.")


@seeded
@given(st.sampled_from(list(SAMPLES)), st.integers(0, 999), st.integers(0, 40), st.binary(max_size=4))
def test_damaged_bytes(log, name, place, lost, noise):
    data = shortened(name).encode()
    at = len(data) * place // 1000
    tally = survives(log(data[:at] + noise + data[at + lost :]))
    assert tally.replies or tally.conclusion.doubts or tally.sources[0].unanswered


def mutations(value):
    yield from (None, 1.5, "x", [], {}, [None], [{}], {"type": 1})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for changed in mutations(value[key]):
            copy = value.copy()
            copy[key] = changed
            yield copy


@pytest.mark.parametrize("name", [name for name, (text, *_) in SAMPLES.items() if text.startswith('{"')])
def test_any_field_may_have_the_wrong_type(log, name):
    damaged = [changed for line in shortened(name).splitlines() for changed in mutations(json.loads(line))]
    path = log(lines(*map(json.dumps, damaged), {"id": "last", "prompt": "Hi", "output": LOOPING}), "log.jsonl")
    assert [finding.id for finding in survives(path).findings if finding.kind == "loop"] == ["last"]
    assert compare(Logs([File(path)], Fields()), None, len, budget=9999).built.requests
