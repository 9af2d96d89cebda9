"""Runs the demo's requests against the user's own server, and prints each reply as it streams."""

import math
from time import monotonic

from rerail.guard.headers import bearer
from rerail.guard.wire.events import Json
from rerail.proxy.client import Client, new_session
from rerail.report import counted
from rerail.tools.demo.play import ask, guard_before
from rerail.tools.demo.replay import load_recording
from rerail.tools.demo.view import prompt_of, say, show_footer, show_heading, show_piece, summary_with, summary_without
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import connect

_TIMED_TOKENS = 24


async def show_live(url: str, model: str | None, key: str | None, max_tokens: int | None) -> None:
    async with new_session() as session:
        engine = (await connect(session, url, "any", key)).engine
    if not (model := model or next(iter(engine.models), None)):
        raise ToolError(f"{url} lists no model. Name one with --model.")
    changes = {"model": model, "stream": True} | ({"max_tokens": max_tokens} if max_tokens else {})
    requests = {scene.title.lower(): scene.request | changes for scene in load_recording().scenes}
    say(
        f"Live: {model} on {engine.name}. The demo sends {len(requests)} requests, first without the guard and then "
        "with it. They invite failures, but a sound server may have none. A guarded reply pauses while the guard "
        "checks text that looks suspect."
    )
    async with guard_before(url, hold="suspect") as guard:
        guard = guard._replace(headers=bearer(key))
        say(await _forecast(guard, list(requests.values())))
        for number, (kind, body) in enumerate(requests.items(), 1):
            show_heading(f"Request {number} of {len(requests)}, which invites the failure '{kind}'", prompt_of(body))
            show_heading("Without rerail:")
            without = await ask(guard, body, "off", show_piece)
            show_footer(summary_without(without, prompt_of(body)))
            show_heading("With rerail:")
            show_footer(summary_with(without, await ask(guard, body, "heal", show_piece)))
    say(f"To guard this server, run: rerail serve {url}")


async def _forecast(guard: Client, requests: list[Json]) -> str:
    """Times a short reply, and says how long the requests take at that speed."""
    await ask(guard, requests[0] | {"max_tokens": 1}, "off")  # Ollama loads its model at the first request
    began = monotonic()
    timed = await ask(guard, requests[0] | {"max_tokens": _TIMED_TOKENS}, "off")
    seconds_a_token = (monotonic() - began) / max(timed.tokens, 1)
    seconds = seconds_a_token * 2 * sum(body["max_tokens"] for body in requests)
    duration = counted(round(seconds / 60), "minute") if seconds > 90 else counted(math.ceil(seconds), "second")
    return (
        f"At this server's speed it takes up to about {duration}. "
        "A lower --max-tokens makes it shorter, but a loop may then end before it is detected."
    )
