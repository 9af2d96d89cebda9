import html
import re
import time

import pytest

from rerail.proxy.dashboard.timeline import timeline
from rerail.proxy.store import Build, Totals, queries
from testbed.dialects import Reply
from testbed.incidents import add_failure, facets, incident
from tests.clients import say
from tests.texts import GOOD, LOOP
from tests.waiting import until

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


async def text_of(guard, path="", containing=""):
    """The words of a page, once they include `containing`. Its queries are no snapshot, so it is then read again."""

    async def words():
        page = (await guard.get(path))[1].partition("</style>")[2]
        text = html.unescape(" ".join(re.sub("<[^>]+>", " ", page).split()))
        return containing in text and text

    return await until(words) and await words()


async def test_an_empty_dashboard_says_how_to_begin(served):
    guard = await served()
    _, page = await guard.get("")
    assert f"curl {guard.url}/v1/chat/completions" in page and "Bearer $API_KEY" in page


async def test_rates_are_shown_by_facet_range_and_model(served):
    guard = await served()
    for days, model, context, healthy, failed in (
        (0, "a", "0–2K", 990, 10),
        (0, "b", "64K+", 30, 10),
        (3, "a", "2–8K", 7, 0),
    ):
        guard.service.store.count(facets(days, model=model, context=context), Totals(healthy))
        guard.service.store.count(
            facets(days, model=model, context=context, kind="loop", action="healed"), Totals(failed)
        )
    guard.service.store.add(incident())
    await guard.incidents()
    day, week, model = [(await guard.get(query))[1] for query in ("", "?range=7d", "?model=b")]
    assert "10 / 1,000" in day and "10 / 40" in day and "0 / 7" not in day
    assert "0 / 7" in week and "10 / 1,000" not in model and "25%" in model


async def test_a_page_without_replies_says_why(served):
    guard = await served(Reply("Out of memory.", status=500))
    guard.service.store.count(facets(3), Totals(5))
    assert "curl" not in await text_of(guard, containing="The last one was on")
    assert "but none for this one" in await text_of(guard, "?model=typo")


async def test_errors_and_unguarded_requests_are_counted_beside_the_failures(served, post):
    guard = await served(
        Reply("Out of memory.", status=500), Reply(GOOD, dies="reset"), Reply("No.", status=404), Reply(GOOD)
    )
    await post(guard.url)
    await post(guard.url)
    await post(guard.url, model="made up")
    await post(guard.url, headers={"X-Rerail-Mode": "off"})
    text = await text_of(guard, containing="1 unguarded")
    assert "m had 2 upstream errors" in text and "made up" not in text
    for line in ("error: status 500 m 1", "error: the reply broke off m 1", "Bad request: status 404", "mode off m 1"):
        assert line in text
    assert await guard.metric("upstream_errors_total", model="m") == 2


async def test_incidents_that_are_no_failures_are_counted_apart(served):
    guard = await served()
    guard.service.store.count(facets(), Totals(1))
    guard.service.store.add(incident(kind="repeated-call", action="observed"))
    text = await text_of(guard, containing="they do not count in the rates repeated-call 1")
    assert "Failures 0 in 1 reply:" in text


async def test_an_incident_says_why_it_had_no_retry(served, caplog):
    guard = await served(Reply(GOOD + LOOP), retry_share=0)
    await say("chat", guard.url)
    await text_of(guard, containing="no retry: refused by --retry-share")
    assert "refused by --retry-share" in caplog.text


async def test_a_new_version_or_checkpoint_is_noticed_between_two_requests(served):
    guard = await served(Reply("Fine."))
    await say("chat", guard.url)
    await text_of(guard, containing="No change of the engine")
    guard.upstream.pages["/version"] = {"version": "0.36.0"}
    guard.upstream.pages["/v1/models"]["data"][0]["root"] = "org/m-AWQ"
    await guard.service.proxy.identify_again()
    await say("chat", guard.url)
    assert "m → org/m-AWQ" in await text_of(guard, containing="vllm 0.35.0 → vllm 0.36.0")


async def test_a_rolling_update_is_one_change_and_a_lone_failure_sets_no_scale(served):
    service = (await served()).service
    seen = [(9, "a", "1"), (9, "b", "1"), (5, "a", "1"), (3.1, "c", "2"), (3, "b", "2"), (2, "d", "2"), (1, "d", "1")]
    for days, replica, version in seen:
        service.store.add_build(Build("m", replica, version, ""), time.time() - days * 86_400)
    service.store.count(facets(2), Totals(99))
    for days in (2, 4):
        add_failure(service.store, incident(days))
    await until(lambda: queries.count(service.database, queries.Selection()) == 2)
    week = timeline(service.database, queries.Selection(queries.moment("7d")), 21_600)
    assert [(change.old, change.new, change.replicas) for change in week.changes] == [
        ("1", "2", ["c", "b"]),
        ("2", "1", ["d"]),
    ]
    assert week.top_rate == 0.01


@pytest.mark.parametrize(
    ("path", "status", "home"),
    [
        ("incident?id=gone", 404, "./"),
        ("no/such", 404, ".././"),
        ("incidents?page=0", 400, "./"),
        ("incidents?until=x", 400, "./"),
    ],
)
async def test_a_dead_link_has_a_way_back(served, path, status, home):
    got, page = await (await served()).get(path)
    assert got == status and f'href="{home}">Back to the overview' in page
