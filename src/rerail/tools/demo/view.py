"""Shows a scene's two replies: side by side if they are recorded, and piece by piece if they are live."""

from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rerail.guard.detection import Finding, detect
from rerail.guard.wire.events import Json
from rerail.report import printable
from rerail.tools.demo.replay import Scene

_SHOWN = 110  # characters at each end of a long passage


class Seen(NamedTuple):
    text: str
    ending: str
    tokens: int  # generated, with those that the guard discarded
    note: Json


def say(text: str) -> None:
    Console().print(Text(printable(text)), end="\n\n")


def prompt_of(request: Json) -> str:
    return str(request["messages"][0]["content"])


def show_heading(title: str, prompt: str = "") -> None:
    Console().print(Text.assemble((title, "bold"), prompt and f"\n> {prompt}\n"))


def show_piece(text: str) -> None:
    print(printable(text, keep="\n\t"), end="", flush=True)


def show_footer(summary: str) -> None:
    Console().print(Text(f"\n[{summary}]\n", "dim"))


def show_scene(title: str, scene: Scene, without: Seen, guarded: Seen) -> None:
    prompt = prompt_of(scene.request)
    table = Table(box=box.ROUNDED, expand=True, show_footer=True, footer_style="dim")
    table.add_column("Without rerail", Text(_ending(without)), ratio=1, overflow="fold")
    table.add_column("With rerail", Text(f"{_ending(guarded)}\n{_outcome(without, guarded)}"), ratio=1, overflow="fold")
    table.add_row(_marked(without, prompt), _marked(guarded, prompt))
    Console().print(Text.assemble((title, "bold"), f"\n> {prompt}"), table, "")


def summary_without(seen: Seen, prompt: str) -> str:
    finding = _finding(seen, prompt)
    return f"{_ending(seen)}; {finding.kind if finding else 'no failure'} detected"


def summary_with(without: Seen, guarded: Seen) -> str:
    return f"{_ending(guarded)}; {_outcome(without, guarded)}"


def _ending(seen: Seen) -> str:
    return printable(f"{seen.tokens} tokens generated, ended with {seen.ending}")


def _outcome(without: Seen, guarded: Seen) -> str:
    if not guarded.note:
        return "the guard saw no failure, and changed nothing"
    how = "by" if guarded.note["action"] == "healed" else "after trying"
    by = f" {how} {', then '.join(retries)}" if (retries := guarded.note["retries"]) else ""
    saved = without.tokens - guarded.tokens
    cost = f"{saved} tokens saved" if saved >= 0 else f"{-saved} tokens more"
    return f"{guarded.note['kind']} {guarded.note['action']}{by}; {cost}"


def _finding(seen: Seen, prompt: str) -> Finding | None:
    return detect(seen.text, prompt=prompt, truncated=seen.ending != "stop")


def _marked(seen: Seen, prompt: str) -> Text:
    finding = _finding(seen, prompt)
    onset = finding.onset if finding else len(seen.text)
    return Text.assemble(_shortened(seen.text[:onset]), (_shortened(seen.text[onset:]), "red"))


def _shortened(text: str) -> str:
    if len(text) > 3 * _SHOWN:
        text = f"{text[:_SHOWN]}\n[… {len(text) - 2 * _SHOWN} characters …]\n{text[-_SHOWN:]}"
    return "\n".join(printable(line) for line in text.split("\n") if line.strip() or not line).replace("\n\n", "\n")
