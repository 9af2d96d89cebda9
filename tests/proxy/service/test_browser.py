"""An operator's five jobs, done by clicking in Chromium on a desktop and on a phone."""

import asyncio
import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from rerail.proxy.store import Build, Totals
from rerail.proxy.store.records import ERROR, UNGUARDED
from rerail.report import Command, Excerpt, Rate, Report, Sentence, Table, rate_table, render
from testbed.dialects import Reply
from testbed.incidents import add_failure, facets, incident
from tests.clients import say
from tests.proxy.service.test_dashboard import QUIET
from tests.proxy.service.test_recording import incidents
from tests.texts import GOOD, LOOP, REST, salad
from tests.waiting import until

pytestmark = pytest.mark.real
AWQ, FP8 = (f"Qwen/Qwen3-Coder-30B-A3B-Instruct-{build}" for build in ("AWQ", "FP8"))
HOSTILE = '<img src=x onerror="document.title=1">' + "long" * 30


@pytest.fixture(params=[1280, 390])
async def page(request):
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, complaints = await browser.new_page(viewport={"width": request.param, "height": 800}), []
        page.set_default_timeout(120_000)
        page.on("console", lambda message: complaints.append(message.text))  # of anything that the policy blocks
        yield page
        await browser.close()
    assert not complaints


async def check_fit(page, name):
    """Nothing may stick out or be cut off. Set RERAIL_SCREENSHOTS to a folder to see the pages."""
    width = page.viewport_size["width"]
    if folder := os.environ.get("RERAIL_SCREENSHOTS"):
        await page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
    assert await page.evaluate("document.documentElement.scrollWidth") <= width
    cut_off = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"
    assert not await page.eval_on_selector_all(".row > :first-child, td, pre, h1", cut_off)


async def follow(page, selector):
    async with page.expect_navigation():
        await page.locator(selector).first.click()


def command_counts(*arguments):
    return json.loads(incidents(*arguments, "--format", "json").stdout)["total"]


def fill(store):
    """Twelve days in which AWQ goes bad with a new version, among nine other models that fail now and then."""
    for days, version in ((12, "0.34.1"), (2.9, "0.35.0")):
        store.add_build(Build(AWQ, "a", f"vllm {version}", AWQ), time.time() - days * 86_400)
    for hour in range(0, 288, 3):
        for model in (AWQ, FP8):
            store.count(facets(hour / 24, model=model), Totals(20, drafted=100, accepted=71))
        for number in range(6 if hour < 72 else hour % 2):
            fields = {"kind": "garble", "reason": "neither language nor code", "before": GOOD[-120:]}
            add_failure(store, incident(hour / 24 + 0.01, model=AWQ, after=salad(240, hour + number), **fields))
    for number in range(8):
        store.count(facets(model=f"model-{number}"), Totals(288))
        for _ in range(12):
            add_failure(store, incident(0.02, model=f"model-{number}"))
    for _ in range(10):
        add_failure(store, incident(0.001, model="new-finetune", action="stopped", retries=[]))
    add_failure(store, incident(5, model=FP8, after="a needle, " * 20))
    store.count(facets(1, model=FP8, kind=ERROR, action="status 500"), Totals(7))
    store.count(facets(model=FP8, kind=UNGUARDED, action="mode_off"), Totals(3))


async def test_what_is_wrong_since_when_and_in_which_replies(served, page):
    guard = await served()
    fill(guard.service.store)
    await until(lambda: not guard.service.store.waiting)
    await page.goto(f"{guard.url}/rerail")
    assert "new-finetune failed in 10 of 10 replies" in await page.inner_text("#now")
    await follow(page, "nav >> text=7d")
    await check_fit(page, "overview")
    rows = await page.locator("#models .model").all_inner_texts()
    assert len(rows) == 11 and "new-finetune" in rows[0] and AWQ in rows[1]
    assert all(words in rows[-1] for words in (FP8, "7 upstream errors", "3 unguarded"))
    assert await page.inner_text("#failures strong") == str(command_counts("--since", "7d"))

    await follow(page, f".model:has-text('{AWQ}') >> text=Timeline")
    assert AWQ in await page.title() and await page.locator(".timeline time").count() >= 7
    assert "vllm 0.34.1 → vllm 0.35.0" in await page.inner_text(".changes")
    links = await page.locator("a.row, .timeline a").evaluate_all(
        "all => all.map(a => [a.href, a.title || a.innerText])"
    )
    for address, words in links:
        count = words.split(": ")[1].split()[0] if "failed" in words else words.split(" / ")[0].split()[-1]
        assert f"<h1>{count} incident" in (await guard.get(address.partition("/rerail/")[2]))[1]
    await follow(page, ".timeline a.changed + a")
    assert await page.locator("article").count() == 12
    await page.go_back()

    await follow(page, "#by-kind >> text=garble")
    await check_fit(page, "incidents")
    ids = await page.locator("article code").all_inner_texts()
    while await page.locator("text=Older").count():
        await follow(page, "text=Older")
        ids += await page.locator("article code").all_inner_texts()
    assert len(set(ids)) == len(ids) == command_counts("--since", "7d", "--model", AWQ, "--kind", "garble") > 100

    await follow(page, "text=kind: garble")
    await page.select_option("[name=model]", FP8)
    await page.select_option("[name=action]", "healed")
    await page.fill("[name=search]", "NEEDLE")
    await follow(page, "button:text('Show')")
    await page.reload()
    assert await page.inner_text("h1") == "1 incident" and "needle" in await page.inner_text("mark")


async def test_what_the_guard_did_and_what_to_do_next(served, page, tmp_path):
    lines = "".join(f"\n{letter}" for letter in "abcdefghijklmnopqrstuvwxyz")
    replies = Reply(GOOD + lines + f" See {HOSTILE[:38]} now." * 200), Reply("Busy.", status=400), Reply(REST)
    guard = await served(*replies, record=True, db=str(tmp_path / "my own.db"))
    await say("chat", guard.url, model=HOSTILE)
    await guard.incidents()
    await page.goto(f"{guard.url}/rerail/")
    await check_fit(page, "long-name")
    await follow(page, "text=Loop in content")
    await check_fit(page, "incident")
    assert "<img" in await page.inner_text("mark") and await page.locator("img").count() == 0
    assert (await page.locator("mark").bounding_box())["y"] < 700
    first, dropped, last = await page.locator(".attempts li").all_inner_texts()
    assert first == "as requested: loop" and "dropped (status 400)" in dropped and last.endswith(": healed")

    await page.click("#next pre")
    pasted = await page.evaluate("getSelection().toString()")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = await asyncio.create_subprocess_shell(pasted.strip() + " --budget 1", cwd=tmp_path, env=env, stdout=-1)
    report = (await shell.communicate())[0].decode()
    assert "your request" in report.lower() and HOSTILE in report and "vllm 0.35.0" in report

    await follow(page, "text=Mark as a false alarm")
    await until(lambda: guard.service.proxy.guard.false_alarms)
    await follow(page, "nav >> text=Overview")
    assert await page.inner_text("#failures strong") == "0"
    await follow(page, "nav >> text=False alarms")
    await check_fit(page, "false-alarms")
    await follow(page, "text=Remove the mark")
    await until(lambda: not guard.service.proxy.guard.false_alarms)


async def test_a_report_is_whole(page):
    command = "vllm serve org/a-model-with-a-long-name --kv-cache-dtype fp8_e4m3 \\\n  --api-key $KEY"
    blocks = [
        Sentence("12 of 340 replies failed.", "bad"),
        rate_table("Model", {AWQ: Rate(11, 40), FP8: Rate(1, 200), HOSTILE: Rate(0, 100)}),
        Table(
            ["Script", "Traffic", "Calibration"],
            [["Han", "25%", "0%"], ["Latin", "75%", "100%"]],
            shares=[[0.25, 0], [0.75, 1]],
        ),
        Table(["What", "Why"], [["prefix-cache", GOOD[:200]], ["sampling", REST]]),
        Excerpt("log.jsonl:3", "a sentence repeats", GOOD[-120:], LOOP[:240]),
        Command(command),
    ]
    await page.set_content(render(Report(f"Scan of {AWQ}", blocks, {}), "html"))
    await check_fit(page, "report")
    assert await page.locator(f"tr:has-text('{FP8}') svg").is_visible()
    await page.click("code")
    assert (await page.evaluate("getSelection().toString()")).strip() == command
