import asyncio
import json
from functools import partial
from itertools import count

import pytest
from aiohttp import web
from typer.testing import CliRunner

from rerail.cli import app
from rerail.proxy.server import listening
from rerail.tools.audit import run
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.tools.audit.toy import VOCABULARY, Toy, fair


@pytest.fixture
def audit(stack, monkeypatch):
    """Runs the command with a fixed seed. A server among the arguments is started, and stands for its URL."""
    monkeypatch.setattr(run, "Settings", partial(run.Settings, seed=1))

    async def command(*arguments, format="json", env=None):
        words = [
            await stack.enter_async_context(listening(each.app)) if hasattr(each, "app") else str(each)
            for each in ("audit", "--context", 512, "--format", format, *arguments)
        ]
        result = await asyncio.to_thread(CliRunner().invoke, app, words, env=env, catch_exceptions=False)
        result.data = json.loads(result.stdout) if format == "json" and result.stdout else None
        return result

    return command


async def test_rounding_is_consistent_and_the_report_says_what_that_excludes(audit):
    result = await audit(Toy(lambda step: 0.05), "--samples", 16)
    assert (result.exit_code, result.data["verdict"]) == (0, "consistent")
    assert (result.data["replies"], result.data["tokens"]) == (16, 16 * 64)
    assert 0 < result.data["drift"]["low"] < result.data["drift"]["mean"] < result.data["drift"]["high"] < 0.002
    text = (await audit(Toy(), "--samples", 16, format="text")).stdout
    assert "excludes a mean KL divergence above" in text and "takes a --reference" in text


@pytest.mark.parametrize(
    ("place", "strikes"),
    [
        ("short", lambda step: True),
        ("long", lambda step: step.position >= 300),
        ("cached", lambda step: step.cached),
        ("load", lambda step: step.running > 1),
    ],
)
async def test_the_place_of_a_drift_is_named_and_the_audit_ends_early(audit, place, strikes):
    result = await audit(Toy(lambda step: 0.7 * strikes(step)))
    assert (result.exit_code, result.data["verdict"], result.data["place"]) == (1, "drift", place)
    assert result.data["replies"] < 48
    assert place != "long" or 300 <= result.data["onset"] < 400


async def test_one_damaged_reply_among_many_is_drift_and_is_shown_from_its_onset(audit):
    steps = count()
    result = await audit(Toy(lambda step: 1.0 if 20 <= next(steps) < 64 else 0), "--samples", 32)
    worst = result.data["worst"]
    assert result.data["verdict"] == "drift" and worst["onset"] == int(min(worst["divergences"], key=int)) + 20
    assert result.data["summary"].endswith("a token in the worst reply.")  # since no interval lies above the limit


async def test_one_odd_token_is_no_drift(audit):
    steps = count()
    assert (await audit(Toy(lambda step: 8 * (next(steps) == 100)), "--samples", 16)).data["verdict"] != "drift"


async def test_long_contexts_are_tested_under_load(audit):
    assert (await audit(Toy(lambda step: 1.5 * (step.position > 220 and step.running > 1)))).data["place"] == "load"


async def test_a_server_that_hangs_is_not_consistent(audit):
    server, requests = Toy(), count()
    answer = server.routes["/v1/completions"]
    server.routes["/v1/completions"] = lambda body: answer(body) if next(requests) < 6 else asyncio.Event().wait()
    data = (await audit(server, "--budget", 2)).data
    assert data["verdict"] == "inconclusive" and data["stopped"].startswith("The budget ran out after")


async def test_short_own_prompts_leave_the_cache_to_built_in_ones_and_no_error_quotes_them(audit, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("A private one.\nAnother.\n")
    assert (await audit(Toy(lambda step: 0.7 * step.cached), prompts)).data["place"] == "cached"

    async def echo(body):
        raise web.HTTPBadRequest(text=str(body))

    (server := Toy()).routes["/tokenize"] = echo
    result = await audit(server, prompts)
    assert "private" not in result.stdout and "prompts.txt:" in result.data["errors"][0]


def lax(random, chances, tokens):
    """Keeps an n-gram draft that is merely not rare."""
    drafts = [tokens[at] for at in range(2, len(tokens)) if tokens[at - 2 : at] == tokens[-2:]]
    return drafts[-1] if drafts and chances[drafts[-1]] > 0.05 else fair(random, chances, tokens)


def cooled(random, chances, tokens):
    return fair(random, [chance ** (1 / 0.7) for chance in chances], tokens)


def stray(random, chances, tokens):
    return random.randrange(VOCABULARY) if random.random() < 0.15 else fair(random, chances, tokens)


@pytest.mark.parametrize(("draw", "kind"), [(lax, "repeat"), (cooled, "The likeliest"), (stray, "outside")])
async def test_a_biased_sampler_is_drift_although_every_logprob_is_right(audit, draw, kind):
    data = (await audit(Toy(draw=draw))).data
    assert (data["verdict"], data["place"]) == ("drift", None)
    assert any(kind in bias["kind"] and bias["biased"] for bias in data["sampler"])


async def test_what_the_prefill_shares_takes_a_reference_which_gets_only_its_own_key(audit):
    assert (await audit(Toy(weights=0.5), "--samples", 16)).exit_code == 0
    server, reference = Toy(weights=0.5), Toy()
    result = await audit(server, "--reference", reference, env={"RERAIL_API_KEY": "a", "RERAIL_REFERENCE_KEY": "b"})
    assert (result.exit_code, result.data["place"], result.data["other_template"]) == (1, "short", False)
    assert (server.keys, reference.keys) == ({"Bearer a"}, {"Bearer b"})


async def test_another_template_is_named(audit):
    result = await audit(Toy(template="{}!"), "--reference", Toy(), "--samples", 4, format="text")
    assert "Compare their chat templates" in result.stdout


@pytest.mark.parametrize(
    ("reference", "refusal"),
    [(lambda: Toy(shift=1), "different tokenizers"), (lambda: Scripted(engine="generic"), "the same engine")],
)
async def test_a_reference_that_cannot_score_these_tokens_is_refused(audit, reference, refusal):
    result = await audit(Toy(), "--reference", reference())
    assert result.exit_code == 2 and refusal in result.stderr


def with_logprobs(value):
    def change(choice):
        for row in choice.get("logprobs", {}).get("top_logprobs", ()):
            row.update(dict.fromkeys(row, value))
        return choice

    return change


@pytest.mark.parametrize(
    ("server", "way_out"),
    [
        (lambda: Toy(change=lambda choice: choice | {"logprobs": None}), "--max-logprobs"),
        (lambda: Toy(change=lambda choice: choice | {"prompt_logprobs": None}), "--max-logprobs"),
        (lambda: Toy(change=lambda choice: choice | {"prompt_logprobs": []}), "--max-logprobs"),
        (lambda: Toy(change=with_logprobs(1e9)), "--logprobs-mode"),
        (lambda: Scripted(Reply("Hello."), engine="generic"), "serve the model with vLLM"),
    ],
)
async def test_no_logprobs_is_inconclusive_with_the_way_out(audit, server, way_out):
    result = await audit(server())
    assert (result.exit_code, result.data["verdict"], result.data["tokens"]) == (2, "inconclusive", 0)
    assert len(result.data["errors"]) == 3 and way_out in result.data["errors"][0]


async def test_logprobs_that_are_not_numbers_are_drift(audit):
    assert (await audit(Toy(change=with_logprobs(None)), "--samples", 4)).data["verdict"] == "drift"


async def test_errors_too_few_samples_and_a_drift_at_the_limit_are_never_consistent(audit):
    requests = count()

    def sometimes_broken(choice):
        if next(requests) == 9:
            raise web.HTTPInternalServerError(text="out of memory")
        return choice

    runs = {
        "1 request ended in an error": await audit(Toy(change=sometimes_broken), "--samples", 16),
        "too few": await audit(Toy(), "--samples", 4),
    }
    usual = (await audit(Toy(lambda step: 0.1), "--samples", 16)).data["drift"]["mean"]
    runs["past the limit"] = await audit(Toy(lambda step: 0.1), "--samples", 16, "--limit", usual * 1.05)
    for doubt, result in runs.items():
        assert result.exit_code == 2 and doubt in result.data["summary"]


async def test_own_prompts_are_sent_but_stay_out_of_the_report_and_are_not_overwritten(audit, tmp_path):
    log = tmp_path / "log.jsonl"
    chats = [[{"role": "user", "content": f"Private question {n}. " * n}] for n in (1, 2, 60, 70, 5000)]
    log.write_text(
        "".join(json.dumps({"messages": [*c, {"role": "assistant", "content": "Yes."}]}) + "\n" for c in chats)
    )
    result = await audit(server := Toy(), log, "--samples", 16)
    assert result.exit_code == 0 and "Private" not in result.stdout and "log.jsonl" in result.data["worst"]["origin"]
    assert {chat[0]["content"].count("Private") for chat in server.chats} == {1, 2, 60, 70}
    assert "would be overwritten" in (await audit(Toy(), log, "--output", log)).stderr


async def test_the_page_plots_the_drift_and_colours_tokens_which_stay_text(audit):
    page = (await audit(Toy(lambda step: 0.7, words=["<script>"] * 64), format="html")).stdout
    assert page.count("<circle") >= 4 and page.count('class="shaded"') == 64 and "<script>" not in page
    leaky = Toy(lambda step: 0.7, words=["sk-", *["a1B2c3"] * 63])
    assert "a1B2c3" not in (await audit(leaky, format="html")).stdout
