"""The examples and the paths of CONTRIBUTING.md."""

import json

from typer.testing import CliRunner

from rerail.cli import app
from rerail.guard.engines.identify import ENGINES
from rerail.tools.logs import formats
from testbed.dialects import Reply
from tests.clients import say
from tests.docs.pages import ROOT, blocks, spans
from tests.texts import GOOD, LOOP, REST

PAGE = "CONTRIBUTING.md"


def example(name):
    names = {}
    exec("".join(blocks(PAGE, "python")), names)
    return names[name]


def test_each_path_exists():
    paths = [span for span in spans(PAGE) if "/" in span and " " not in span]
    missing = [path for path in paths if not (ROOT / path).exists() and not (ROOT / "src/rerail" / path).exists()]
    assert paths and not missing


async def test_the_engine_continues_a_reply(guarded, monkeypatch):
    monkeypatch.setitem(ENGINES, "acme", example("Acme"))
    setup = await guarded(Reply(GOOD + LOOP), Reply(REST), posing_as="acme")
    assert (await say("chat", setup.url)).note["action"] == "healed"
    assert setup.seen[-1].body["continue_final_message"] and setup.seen[-1].prefill["content"].startswith(GOOD)


def test_the_log_format_is_scanned(monkeypatch, tmp_path):
    monkeypatch.setattr(formats, "_BY_SHAPE", (*formats._BY_SHAPE, example("AcmeLog")))
    log = tmp_path / "acme.jsonl"
    log.write_text(json.dumps({"acme_turn": 1, "asked": "Tell me.", "said": GOOD + LOOP}) + "\n")
    result = CliRunner().invoke(app, ["scan", str(log), "--workers", "1"])
    assert result.exit_code == 1 and "Acme" in result.stdout
