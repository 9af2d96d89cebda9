import shutil

import pytest

from rerail.proxy.store import Totals
from testbed.dialects import Reply
from testbed.incidents import facets, incident
from tests.clients import say
from tests.texts import GOOD, REST

HOSTILE = '<img src=x onerror="document.title=1">'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


async def test_an_empty_dashboard_says_how_to_begin(served):
    guard = await served()
    _, page = await guard.get("")
    assert f"curl {guard.url}/v1/chat/completions" in page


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


@pytest.mark.real
async def test_in_chromium(served):
    from playwright.async_api import async_playwright

    guard = await served(Reply(GOOD + f" Look at {HOSTILE} once more." * 200), Reply(REST))
    await say("chat", guard.url, model=HOSTILE)
    await guard.incidents()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, requested, complaints = await browser.new_page(viewport={"width": 390, "height": 800}), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        await page.goto(f"{guard.url}/rerail")
        assert HOSTILE in await page.inner_text("mark") and await page.locator("img").count() == 0
        assert await page.locator(".attempts li").all_inner_texts() == [
            "as requested: loop",
            "repetition penalty: healed",
        ]
        assert await page.evaluate("document.documentElement.scrollWidth") <= 390
        await page.click("text=7d")
        await page.click("text=Loop in content")
        assert "vllm 0.35.0" in await page.inner_text(".facts")
        await browser.close()
    assert not complaints and all(url.startswith(guard.url) for url in requested)
