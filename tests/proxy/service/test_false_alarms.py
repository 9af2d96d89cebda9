import json
import re

import pytest

from testbed.dialects import Reply
from tests.clients import say
from tests.proxy.service.test_recording import incidents
from tests.texts import GOOD, LOOP, REST, THOUGHT
from tests.waiting import until

REFRAIN = " All is well on the north side of the hill tonight."


async def test_every_guard_lets_a_marked_pattern_pass_until_the_mark_is_removed(served):
    texts = [GOOD + REFRAIN * 30]
    one, other = [await served(lambda request: Reply(REST if request.prefill else texts[-1])) for _ in range(2)]
    assert (await say("chat", one.url)).note["action"] == "healed"
    (incident,) = await one.incidents()
    assert incidents(incident["id"][:8], "--false-alarm").exit_code == 0
    await until(lambda: one.service.proxy.guard.false_alarms and other.service.proxy.guard.false_alarms)

    right = THOUGHT + (REFRAIN * 40)[18:] + REST
    texts.append(right)
    for guard, stream in ((one, True), (other, True), (other, False)):
        got = await say("chat", guard.url, stream=stream)
        assert (got.content, got.note) == (right, None)
    texts.append(right + LOOP)
    got = await say("chat", other.url)
    assert got.note["action"] == "healed" and got.content.startswith(right)

    await one.incidents(2)
    assert "1 / 5" in await until(lambda: page_with(one, "/ 5"))
    assert json.loads(incidents("--failures", "--format", "json").stdout)["total"] == 1
    (mark,) = json.loads(incidents("--false-alarms", "--format", "json").stdout)["false_alarms"]
    assert mark["id"] == incident["id"] and "false alarm" in incidents().stdout

    assert incidents(mark["id"][:8], "--unmark").exit_code == 0
    await until(lambda: not other.service.proxy.guard.false_alarms)
    texts.append(right)
    assert (await say("chat", other.url)).note["action"] == "healed"
    assert "No false alarm has" in incidents(mark["id"], "--unmark").stderr


async def page_with(guard, text):
    page = (await guard.get(""))[1]
    return text in page and page


@pytest.mark.parametrize("arguments", ["--false-alarm", "--unmark", "a --false-alarm --unmark", "a --false-alarms"])
def test_a_mark_needs_an_id_and_one_action(arguments):
    result = incidents(*arguments.split())
    assert result.exit_code == 2 and "Give an id" in result.stderr


async def test_the_button_works_only_from_the_dashboard(served):
    guard = await served(Reply(GOOD + LOOP), mode="stop")
    await say("chat", guard.url)
    id = (await guard.incidents())[0]["id"]
    key = re.search(r'name="key" value="(\w+)"', (await guard.get(f"incident?id={id}"))[1])[1]

    async def post(headers, **form):
        async with guard.http.post(f"{guard.url}/rerail/false-alarms", data=form, headers=headers) as reply:
            return reply.status, (await guard.incidents())[0]["false_alarm"]

    assert await post({}, mark=id) == await post({}, mark=id, key="wröng") == (403, False)
    for headers in ({"Origin": "http://other.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert await post(headers, mark=id, key=key) == (403, False)
    await guard.get("false-alarms", params={"mark": id, "key": key})
    assert await post({"Origin": guard.url}, mark="", key=key) == (404, False)
    assert await post({"Origin": guard.url}, mark=id, key=key) == (200, True)
    assert await post({}, unmark=id) == (403, True)
    assert await post({"Sec-Fetch-Site": "same-origin"}, unmark=id, key=key) == (200, False)
