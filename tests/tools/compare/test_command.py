import json
import re
from collections import Counter

import pytest

from testbed.dialects import Reply
from tests.texts import ANSWER, CYCLE, GOOD, REST


def reply(text, **options):
    """In few events, which keeps these tests quick."""
    return Reply(text, split=lambda text: re.findall(r".{1,200}", text, re.DOTALL), **options)


FINE = reply(ANSWER)
LOOPS = reply(GOOD + CYCLE * 40, reason="length")


def asked(seen):
    return seen.body["messages"][-1]["content"]


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def counts(arm):
    return arm["replies"], arm["failures"], arm["errors"]


async def test_a_worse_arm_fails_the_gate(serving, compare, home):
    good, bad = await serving(FINE), await serving(*[LOOPS] * 8, FINE)
    result = await compare(good.url, f"{bad.url}/v1", samples=16)
    first, second = result.data["arms"]
    assert (result.exit_code, result.data["verdict"]) == (1, "fail")
    assert (first["url"], counts(first), counts(second)) == (good.url, (16, 0, 0), (16, 8, 0))
    assert first["low"] == 0 < second["low"] < second["rate"] == 0.5 < second["high"]
    assert second["differences"]["failed"]["p"] == pytest.approx(2 / 2**8)
    assert second["rates"]["loop"]["count"] == 8 and second["wasted_tokens"] > 0
    assert "boats come home" in second["examples"][0]["after"]
    assert sorted(seen.raw for seen in good.seen) == sorted(seen.raw for seen in bad.seen) and len(good.seen) == 16
    assert "takes about 7,800" in result.stderr and "Replies: 32 of 32" in result.stderr
    assert files_in(home) == []


async def test_no_difference_comes_with_what_it_excludes(serving, compare):
    server = await serving(FINE)
    result = await compare(server.url, "presense_penalty=0.3", samples=12, format="text")
    assert result.exit_code == 0
    assert re.search(r"No difference found in failures .* excludes a rise of over 26 points", result.stdout)
    assert "gave exactly the same replies" in result.stdout
    assert Counter(seen.body.get("presense_penalty") for seen in server.seen) == {None: 12, 0.3: 12}


async def test_a_cure_must_not_cost_right_answers(serving, compare, home):
    (home / "sums.csv").write_text("prompt,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in range(1, 11)))
    server = await serving(lambda seen: reply(f"{int(asked(seen)[7:]) * 2 + seen.body.get('presence_penalty', 0)}."))
    result = await compare(server.url, "presence_penalty=1", "--prompts", "sums.csv", samples=10)
    assert [arm["rates"]["right"]["count"] for arm in result.data["arms"]] == [10, 0]
    assert result.exit_code == 1 and "fewer right answers" in result.data["findings"][1]


@pytest.mark.parametrize(
    ("prompts", "status", "note"), [(10, 2, "come from 1 prompt"), (1, 1, "only for the 1 prompt")]
)
async def test_repeats_of_one_prompt_prove_nothing_about_others(serving, compare, home, prompts, status, note):
    (home / "prompts.txt").write_text("".join(f"Question {n}\n" for n in range(prompts)))
    server = await serving(lambda seen: LOOPS if (seen.body["model"], asked(seen)) == ("b", "Question 0") else FINE)
    result = await compare(server.url, "model=b", "--prompts", "prompts.txt", samples=6 * prompts)
    assert (result.exit_code, result.data["arms"][1]["failures"]) == (status, 6)
    assert note in " ".join(result.data["notes"])


@pytest.mark.parametrize(("limit", "status"), [([], 1), (["--max-rate", "80%"], 0), (["--max-rate", "0.2"], 1)])
async def test_one_arm_is_held_to_its_limit(serving, compare, limit, status):
    assert (await compare((await serving(LOOPS, FINE)).url, *limit, samples=4)).exit_code == status


async def test_errors_strays_and_limits_are_counted_apart(serving, compare):
    errors = Reply("No room.", status=500), reply(GOOD, dies="reset")
    server = await serving(*errors, reply(ANSWER + " Or \ufffd so."), reply(ANSWER, reason="length"))
    result = await compare(server.url, samples=5)
    (arm,) = result.data["arms"]
    assert (result.exit_code, counts(arm)) == (2, (3, 0, 2)) and "status 500: No room." in arm["error_messages"]
    assert (arm["rates"]["strays"]["count"], arm["rates"]["length_limited"]["count"]) == (1, 2)


async def test_a_run_goes_on_where_its_server_died(serving, compare, home, monkeypatch):
    monkeypatch.setattr("rerail.tools.compare.sending.ERRORS_IN_A_ROW", 2)
    server = await serving(LOOPS, FINE, FINE, Reply("Down.", status=503))
    broken = await compare(server.url, "--max-rate", "50%", "--concurrency", 1, samples=8)
    assert broken.exit_code == 2 and "unfinished, at 5 of 8" in broken.stdout and len(files_in(home)) == 1
    server.replies, server.seen = [FINE], []
    resumed = await compare(server.url, "--max-rate", "50%", "--concurrency", 1, samples=8)
    assert (resumed.exit_code, counts(resumed.data["arms"][0]), len(server.seen)) == (0, (8, 1, 0), 5)
    assert "Took 3 replies" in resumed.stderr and files_in(home) == []


async def test_a_saved_run_is_an_arm_and_sets_the_workload(serving, compare, home):
    server = await serving(*[LOOPS] * 6, FINE)
    options = "--suite", "tools", "--set", "top_k=20", "--set", "seed=null", "--api-key", "hush", "--save", "old"
    await compare(server.url, *options, samples=6)
    result = await compare("old", server.url)
    assert [(arm["name"], arm["failures"]) for arm in result.data["arms"]] == [("old", 6), (server.url[7:], 0)]
    assert result.exit_code == 0 and "fewer failures" in result.data["findings"][0]
    assert Counter(seen.raw for seen in server.seen[:6]) == Counter(seen.raw for seen in server.seen[6:])
    assert server.seen[0].body["top_k"] == 20 and "seed" not in server.seen[0].body
    assert not any(secret in (home / "old").read_text() for secret in ("hush", asked(server.seen[0])))
    assert "differ in top_k" in (await compare("old", server.url, "--set", "top_k=5")).stderr
    assert "uncut" in (await compare("73/21504", "old")).stderr
    assert (await compare(server.url, *options, "--fresh", samples=6)).data["arms"][0]["failures"] == 0


async def test_a_bare_server_will_do(serving, compare):
    server = await serving(b'data: {"choices": [{"delta": {"content": "Hello."}}]}\n\ndata: [DONE]\n\n')
    server.pages.clear()
    assert counts((await compare(server.url, samples=2)).data["arms"][0]) == (2, 0, 0)


async def test_failing_replies_are_cut(serving, compare):
    server = await serving(reply(LOOPS.content, hangs=True))
    assert counts((await compare(server.url, samples=1)).data["arms"][0]) == (1, 1, 0)
    assert await server.seen[0].was_aborted()


async def test_a_published_count_meets_only_uncut_length_limited_replies(serving, compare):
    result = await compare("73/21,504", (await serving(LOOPS, LOOPS, FINE)).url, samples=8)
    assert result.exit_code == 1 and not result.data["settings"]["cut"] and "workloads differ" in result.stdout
    assert list(result.data["arms"][1]["differences"]) == ["length_limited"]
    assert result.data["arms"][1]["differences"]["length_limited"]["value"] == pytest.approx(2 / 8 - 73 / 21504)


async def test_guard_arms_count_what_the_client_gets(serving, compare, home):
    replies = {
        "heals": LOOPS,
        "nothing good": reply("," * 3000, reason="length"),
        "runs on": reply(ANSWER + "<|im_end|>\n<|im_start|>user\nThanks!"),
    }
    (home / "prompts.txt").write_text("\n".join(replies))

    def engine(seen):
        prompt = seen.body["messages"][0]["content"]
        return reply(REST) if prompt == "heals" and "repetition_penalty" in seen.body else replies[prompt]

    server = await serving(engine, engine="vllm")
    result = await compare(server.url, "mode=observe", "mode=stop", "mode=heal", "--prompts", "prompts.txt", samples=3)
    assert [(*counts(arm), arm["guard_actions"]) for arm in result.data["arms"]] == [
        (3, 3, 0, {}),
        (3, 3, 0, {}),
        (3, 2, 0, {"stopped": 3}),
        (3, 1, 0, {"stopped": 2, "healed": 1}),
    ]


async def test_a_running_guard_is_told_its_mode(serving, compare):
    guard = await serving(FINE)
    guard.pages["/rerail/health"] = {"status": "ok"}
    result = await compare(guard.url, "mode=heal", samples=1)
    assert {seen.headers["X-Rerail-Mode"] for seen in guard.seen} == {
        "off",
        "heal",
    }
    assert "asked to stay off" in result.stderr


async def test_a_key_goes_only_to_its_server(serving, compare):
    servers = one, two, three = [await serving(FINE) for _ in range(3)]
    arms = one.url, f"{one.url}/v1", "mode=stop", two.url, f"{three.url},key_env=THIRD"
    result = await compare(*arms, samples=1, env={"RERAIL_API_KEY": "k-one", "THIRD": "k-three"})
    heard = [{seen.headers.get("Authorization") for seen in server.seen + server.others} for server in servers]
    assert heard == [{"Bearer k-one"}, {None}, {"Bearer k-three"}]
    assert "k-one" not in result.output and "k-three" not in result.output


async def test_servers_with_several_models_are_asked_for_the_same(serving, compare):
    one, two = await serving(FINE), await serving(FINE)
    one.pages["/v1/models"], two.pages["/v1/models"] = ({"data": [{"id": id} for id in ids]} for ids in ("ab", "ca"))
    result = await compare(one.url, two.url, samples=1)
    assert (one.seen[0].body["model"], two.seen[0].body["model"]) == ("a", "a") and "several models" in result.stderr


async def test_every_format_keeps_text_as_text(serving, compare):
    server = await serving(reply(GOOD + " Then <script>go()</script> comes \x1b[2J again." * 60, hangs=True))
    await compare(server.url, "name=<b>", "--suite", "all", "--save", "run", samples=6)
    text, markdown, page = [(await compare("run", format=format)).stdout for format in ("text", "markdown", "html")]
    assert "By context length" in text and "\x1b" not in text + markdown + page
    assert "| \\<b\\> | 6 | 6 | 100% |" in markdown
    assert "<svg" in page and "<script" not in page and "<b>" not in page


URL = "http://127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["localhost:8080"], "is not an arm"),
        (["top_k=1"], "needs a server"),
        (["9/3"], "is not a count"),
        (["1/3"], "Add a URL"),
        (["notes.txt"], "not a saved comparison"),
        ([URL], "Nothing answers"),
        ([URL, "mode=fix"], "not one of off, observe"),
        ([URL, "api_key=hush"], "key_env=VARIABLE"),
        ([f"{URL},key_env=hush"], "not set"),
        ([URL, "--set", "n=4"], "sets that itself"),
        ([URL, "--suite", "poems"], "no suite poems"),
        ([URL, "--max-rate", "5"], "0.02 or 2%"),
        ([URL, "--prompts", "notes.txt", "--output", "notes.txt"], "overwritten"),
    ],
)
async def test_bad_input_names_its_cause(compare, home, unused_tcp_port, arguments, complaint):
    (home / "notes.txt").write_text("Mine.\n")
    result = await compare(*(argument.format(port=unused_tcp_port) for argument in arguments))
    assert result.exit_code == 2 and complaint in result.stderr and "hush" not in result.output


async def test_saving_never_replaces_another_file(serving, compare, home):
    (home / "notes.json").write_text(notes := json.dumps({"mine": 1}))
    result = await compare((await serving(FINE)).url, "--save", "notes.json", "--fresh")
    assert result.exit_code == 2 and (home / "notes.json").read_text() == notes
