"""What the user docs of version 0.1.0 show. Programs are written against it, so it may grow and never shrink."""

import asyncio
import re

import pytest
import typer
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import rerail
from rerail.cli import app
from rerail.proxy.server import listening
from testbed import servers
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.clients import say
from tests.texts import GOOD, LOOP, REST
from tests.waiting import until

REPORT = "--format --output"
FLAGS = {
    "": "--install-completion",
    "serve": "--host --port --mode --engine --hold --keep-sampling --max-reasoning --sensitivity --kind --marker "
    "--clean-history --fallback --fallback-model --fallback-key --timeout --retry-share --db --retention --record "
    "--replica --log-format --token --api-key --on-sick --workers --drain --expose-admin --config",
    "demo": "--model --api-key",
    "scan": f"--field --sensitivity --workers --ray {REPORT}",
    "incidents": f"--db --since --model --kind --limit {REPORT}",
    "coverage": f"--calibration --build --tokens --tokenizer --field {REPORT}",
    "doctor": "--model --request --budget --load --control --model-dir --launch --log --verify --restart --repro "
    f"--private --api-key {REPORT}",
    "compare": "--samples --suite --prompts --field --set --max-tokens --context --concurrency --seed --no-cut "
    f"--max-rate --sensitivity --model --api-key --save --fresh {REPORT}",
    "lab serve": "--model --port --fault --check-slots --max-model-len",
    "lab calibrate": "--model --output --tokens",
    "lab sweep": f"--fault --model --lengths --samples --max-tokens --temperature --field --journal {REPORT}",
}
CONFIG = """
upstream = "UPSTREAM"
host = "127.0.0.1"
port = 7245
mode = "heal"
engine = "vllm"
hold = "suspect"
keep_sampling = false
max_reasoning = 16000
sensitivity = "normal"
kinds = ["loop", "garble", "runaway", "leak"]
markers = ["<|over|>"]
clean_history = true
fallback = "UPSTREAM"
fallback_model = "big"
fallback_key = "other-key"
retry_share = 0.25
timeout = 1800
db = "rerail.db"
retention = 30
record = true
replica = "gpu-1"
log_format = "json"
token = "open"
expose_admin = false
api_key = "engine-key"
on_sick = "exit 0"
workers = 1
drain = 120

[models."glm-4.7*"]
hold = "all"
keep_sampling = true
max_reasoning = 8000
sensitivity = "high"
kinds = ["loop"]
markers = ["<|next|>"]
defaults = { top_p = 0.95 }
overrides = { temperature = 0.7 }

[models."eval-*"]
mode = "observe"
"""
METRICS = {
    "replies_total": {"model", "api"},
    "incidents_total": {"model", "kind", "action"},
    "retries_total": {"change"},
    "retries_refused_total": set(),
    "discarded_tokens_total": set(),
    "saved_tokens_total": set(),
    "in_flight": set(),
    "upstream_sick": set(),
    "draft_acceptance": set(),
    "incidents_unstored": set(),
    "incidents_lost_total": set(),
    "errors_total": set(),
}


def test_the_detector():
    text = "It is Paris. " + "I should check that again. " * 40
    keywords = {"channel": "content", "prompt": "", "model": "", "markers": (), "kinds": ["loop"], "sensitivity": "low"}
    detector = rerail.Detector(**keywords)
    assert detector.suspect_from is None
    finding = detector.feed(text) or detector.finish(truncated=True)
    assert isinstance(finding, rerail.Finding) and finding == rerail.detect(text, truncated=True, **keywords)
    assert finding.kind == "loop" and 0 < finding.onset < finding.at and finding.reason


@pytest.mark.lab
def test_the_cache():
    from transformers import LlamaConfig

    from rerail.lab import OscarCache

    keywords = {"bits": 2, "group": 128, "rotation": "hadamard", "k_clip": 0.96, "v_clip": 0.92, "lloyd_max": False}
    assert OscarCache(LlamaConfig(), prefix=64, recent=256, **keywords).nbytes == 0


@pytest.mark.parametrize("command", FLAGS)
def test_commands_and_flags(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"])
    assert result.exit_code == 0
    assert set(FLAGS[command].split()) <= set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", result.stdout))


def test_each_option_of_serve_has_its_variable():
    options = typer.main.get_command(app).commands["serve"].params
    variables = {option.opts[0]: option.envvar for option in options}
    for flag in ("upstream", *FLAGS["serve"].split()):
        assert variables[flag] == "RERAIL_" + flag.strip("-").upper().replace("-", "_")


@pytest.mark.parametrize(
    ("command", "variable"),
    [
        ("demo URL", "RERAIL_API_KEY"),
        ("doctor URL", "RERAIL_API_KEY"),
        ("compare URL", "RERAIL_API_KEY"),
        ("doctor OTHER --control URL", "RERAIL_CONTROL_KEY"),
    ],
)
async def test_keys_come_from_variables(stack, command, variable):
    keys = set()

    async def refuse(request):
        keys.add(request.headers.get("Authorization"))
        return web.json_response({"error": {"message": "Bad key."}}, status=401)

    refusing = web.Application()
    refusing.router.add_route("*", "/{path:.*}", refuse)
    url, other = [await stack.enter_async_context(listening(one)) for one in (refusing, Scripted(Reply(GOOD)).app)]
    arguments = command.replace("URL", url).replace("OTHER", other).split()
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, env={variable: "sesame"})
    assert result.exit_code == 2 and "Bearer sesame" in keys


async def test_a_guard_from_a_file_with_every_key(stack, http, tmp_path):
    """One process for all of it, since starting one takes seconds."""
    upstream = Scripted(
        lambda request: Reply(REST if b"repetition_penalty" in request.raw else GOOD + LOOP), engine="sglang"
    )  # which serves all six APIs
    direct = await stack.enter_async_context(listening(upstream.app))
    (tmp_path / "rerail.toml").write_text(CONFIG.replace("UPSTREAM", direct))
    starting = servers.rerail(direct, "--config", str(tmp_path / "rerail.toml"))
    url, _ = await asyncio.to_thread(starting.__enter__)
    stack.push_async_callback(asyncio.to_thread, starting.__exit__, None, None, None)

    async def get(path):
        async with http.get(f"{url}/rerail/{path}", headers={"Authorization": "Bearer open"}) as reply:
            assert reply.status == 200
            return await (reply.json() if reply.content_type == "application/json" else reply.text())

    note = (await say("chat", url)).note
    assert {"kind": "loop", "action": "healed", "retries": ["repetition penalty"]}.items() <= note.items()
    assert note["discarded_tokens"] > 0 and note["reason"]

    assert (await say("chat", url, model="eval-1")).note is None
    await say("chat", url, model="GLM-4.7-AWQ", sampling={"temperature": 0})
    sent = next(request.body for request in upstream.seen if request.body["model"] == "GLM-4.7-AWQ")
    assert (sent["top_p"], sent["temperature"]) == (0.95, 0.7)

    messages = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 20_000}
    for path, fields in {
        "/v1/chat/completions": messages,
        "/v1/messages": messages,
        "/api/chat": messages,
        "/v1/completions": {"prompt": "Hi"},
        "/api/generate": {"prompt": "Hi"},
        "/v1/responses": {"input": "Hi"},
    }.items():
        body = {"model": "m", "stream": True} | fields
        async with http.post(url + path, json=body, headers={"X-Rerail-Mode": "stop"}) as reply:
            assert re.search(r'"rerail": ?\{.*"action": ?"stopped"', await reply.text()), path

    async def stored():
        return (await get("api/incidents?since=1h&model=eval-1&kind=loop&limit=1000"))["incidents"]

    (incident,) = await until(stored)
    assert (incident["rerail_incident"], incident["action"], incident["replica"]) == (1, "observed", "gpu-1")
    assert (await get(f"api/incidents/{incident['id']}"))["request"]["model"] == "eval-1"
    assert "eval-1" in await get("")
    assert (await get("health"), await get("ready")) == ({"status": "ok"}, {"status": "ready"})
    families = text_string_to_metric_families(await get("metrics"))
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    assert {name: labels.get(f"rerail_{name}") for name in METRICS} == METRICS
