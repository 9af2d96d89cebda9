"""Who may read replies under /rerail/."""

import asyncio
import os
import re
import shutil
import sys
from subprocess import PIPE, STDOUT

import aiohttp
import pytest

from rerail.proxy.store import marks, schema
from testbed import servers
from testbed.dialects import Reply
from tests.clients import say
from tests.proxy.service.conftest import KeyCheck, Served
from tests.proxy.service.test_dashboard import QUIET
from tests.texts import GOOD, LOOP
from tests.waiting import until

CHAT = "/v1/chat/completions"
PRIVATE = Reply(GOOD + " The patient is Ann." + LOOP)
ENGINES = {
    "every path needs the key": KeyCheck(),
    "the list of models is open": KeyCheck(covers=lambda request: request.path != "/v1/models"),
    "only generation needs the key": KeyCheck(covers=lambda request: request.method == "POST"),
    "it answers 403": KeyCheck(status=403),
    "it checks the body before the key": KeyCheck(covers=lambda request: request.method == "POST", status=422),
}


async def statuses(guard, id, **options):
    """Of every path that shows replies."""
    paths = ("", "incidents", "false-alarms", f"incident?id={id}", "api/incidents", f"api/incidents/{id}")
    return {(await guard.get(path, **options))[0] for path in paths}


async def cause_an_incident(guard, count=1):
    await say("chat", guard.url)
    return (await guard.incidents(count))[0]["id"]


@pytest.mark.parametrize(
    ("options", "headers", "status"),
    [
        ({}, {}, 200),
        ({}, {"Host": "localhost:7245"}, 200),
        ({}, {"Host": "[::1]:7245"}, 200),
        ({}, {"Host": "[::1]"}, 200),
        ({}, {"Host": "attacker.example"}, 403),
        ({"host": "0.0.0.0"}, {}, 401),
        ({"token": "open"}, {}, 401),
        ({"host": "0.0.0.0", "token": "open"}, {"Authorization": "Bearer wröng"}, 401),
        ({"host": "0.0.0.0", "token": "open"}, {"Authorization": "Basic !ö"}, 401),
        ({"host": "0.0.0.0", "token": "open"}, {"Authorization": "Bearer open", "Host": "gpu"}, 200),
        ({"token": "öpen"}, {"Authorization": aiohttp.encode_basic_auth("any", "öpen")}, 200),
    ],
)
async def test_who_may_see_the_pages_of_a_keyless_engine(served, options, headers, status):
    guard = await served(Reply("No messages.", status=400), **options)  # the test listens on loopback for any host
    for path in ("", "metrics", "api/incidents"):
        assert (await guard.get(path, headers=headers))[0] == status
    for path in ("health", "ready"):
        assert (await guard.get(path, headers=headers))[0] == 200


@pytest.mark.parametrize("engine", ENGINES)
async def test_the_replies_of_an_engine_with_a_key_need_the_token(served, http, engine):
    guard = await served(PRIVATE, mode="stop", key_check=ENGINES[engine])
    id = await cause_an_incident(guard)
    async with http.post(guard.url + CHAT, json={"messages": [{"role": "user", "content": "Hi"}]}) as refused:
        assert refused.status >= 400  # and it must not pass for a request that was served without a key
    assert await statuses(guard, id) == {401}
    assert await statuses(guard, id, headers={"Authorization": "Bearer client-key"}) == {401}
    assert await statuses(guard, id, params=guard.token) == {200}
    assert [(await guard.get(path))[0] for path in ("health", "ready", "metrics")] == [200] * 3


@pytest.mark.parametrize("engine", ENGINES)
async def test_an_engine_that_gets_a_key_later_closes_the_pages(served, engine):
    check = KeyCheck(covers=lambda request: False, status=ENGINES[engine].status)
    guard = await served(PRIVATE, mode="stop", key_check=check)
    assert await statuses(guard, await cause_an_incident(guard)) == {200}  # the SDK's key was a dummy
    check.covers = ENGINES[engine].covers
    assert await statuses(guard, await cause_an_incident(guard, 2)) == {401}


async def test_an_engine_that_is_down_stays_as_it_was_last_seen_and_else_closed(served):
    outage = KeyCheck(keys=(), status=503)
    guard = await served(key_check=outage)
    assert (await guard.get(""))[0] == 401
    outage.covers = lambda request: False
    assert (await guard.get(""))[0] == 200
    outage.covers = lambda request: True
    assert "The upstream is unreachable" in (await guard.get(""))[1]


@pytest.mark.parametrize("engine", ENGINES)
async def test_a_keyless_guard_does_not_show_the_replies_of_another_in_its_database(served, engine):
    keyed, keyless = await served(PRIVATE, mode="stop", key_check=ENGINES[engine]), await served()
    id = await cause_an_incident(keyed)
    assert await keyless.get("api/incidents") == (200, {"incidents": []})
    assert (await keyless.get(f"api/incidents/{id}"))[0] == (await keyless.get(f"incident?id={id}"))[0] == 404
    marks.add(keyless.service.database, id)
    for path in ("", "incidents", "incidents?search=patient", "false-alarms"):
        assert id not in (await keyless.get(path))[1] and id in (await keyless.get(path, params=keyless.token))[1]
    assert "Ann" in (await keyless.get("", params=keyless.token))[1]


@pytest.mark.parametrize(
    ("engine", "shows_at_start"), [("every path needs the key", True), ("only generation needs the key", False)]
)
async def test_incidents_of_schema_1_need_the_token_once_an_engine_with_a_key_uses_the_database(
    served, engine, shows_at_start
):
    keyless = await served(PRIVATE, mode="stop")
    id = await cause_an_incident(keyless)
    with keyless.service.database.transaction() as connection:
        connection.execute(schema.incidents.update().values(keyed=None))
    marks.add(keyless.service.database, id)
    assert id in (await keyless.get("incidents"))[1] and id in (await keyless.get("false-alarms"))[1]

    keyed = await served(Reply(GOOD + " Nobody has marked this loop." * 80), mode="stop", key_check=ENGINES[engine])
    if not shows_at_start:
        await cause_an_incident(keyed, 2)

    async def is_hidden():
        return (await keyless.get(f"api/incidents/{id}"))[0] == 404

    await until(is_hidden)
    assert id not in (await keyless.get("false-alarms"))[1]
    assert id in (await keyless.get("false-alarms", params=keyless.token))[1]


@pytest.mark.skipif(sys.platform == "win32", reason="workers need POSIX")
async def test_the_printed_address_signs_a_browser_in_to_every_worker(served, tmp_path):
    engine = await served(PRIVATE, key_check=KeyCheck())
    options = ["--port", "0", "--workers", "2", "--mode", "stop", "--record"]
    command = [sys.executable, "-m", "rerail", "serve", engine.service.settings.upstream, *options]
    screen, terminal = os.openpty()
    process = await asyncio.create_subprocess_exec(*command, stdout=terminal, stderr=PIPE)
    os.close(terminal)
    try:
        banner = ""
        while "incidents" not in banner:
            banner += (await asyncio.to_thread(os.read, screen, 4096)).decode()
        address, url, token = re.search(r"((http\S+)/rerail/\?token=(\w+))", banner).group(1, 2, 3)
        jar, connector = aiohttp.CookieJar(unsafe=True), aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(cookie_jar=jar, connector=connector) as browser:
            guard = Served(url, browser, engine.upstream)
            assert (await guard.get(""))[0] == 401
            async with browser.get(address) as page:
                assert page.status == 200
            id = await cause_an_incident(guard)
            assert await asyncio.gather(*(statuses(guard, id) for _ in range(8))) == [{200}] * 8
            assert not jar.filter_cookies(page.url.with_path(CHAT))  # or the engine would get it
    finally:
        process.terminate()
        _, log = await process.communicate()
        os.close(screen)
    assert token.encode() not in log + b"".join(path.read_bytes() for path in tmp_path.iterdir())


async def test_the_token_is_not_printed_into_a_log(served):
    engine = await served(PRIVATE, key_check=KeyCheck())
    command = [sys.executable, "-m", "rerail", "serve", engine.service.settings.upstream, "--port", "0"]
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=STDOUT)
    try:
        banner = await process.stdout.readuntil(b"incidents")
    finally:
        process.terminate()
        await process.communicate()
    assert b"/rerail/\n" in banner and b"token" not in banner


@pytest.mark.real
async def test_chromium_stays_signed_in(served):
    from playwright.async_api import async_playwright

    guard = await served(PRIVATE, mode="stop", key_check=KeyCheck())
    await cause_an_incident(guard)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = await browser.new_page()
        await page.goto(f"{guard.url}/rerail?token={guard.token['token']}")
        await page.click("text=7d")
        await page.click("text=Loop in content")
        assert "token" not in page.url and "Ann" in await page.inner_text("pre")
        assert [cookie["path"] for cookie in await page.context.cookies()] == ["/rerail"]
        await browser.close()


@pytest.mark.real
@pytest.mark.parametrize(("flags", "status"), [((), 200), (("--api-key", "client-key"), 401)])
async def test_on_llamacpp(served, flags, status):
    with servers.llamacpp("Q8_0", *flags) as engine:
        guard = await served(upstream=engine)
        assert (await guard.get("api/incidents"))[0] == status
