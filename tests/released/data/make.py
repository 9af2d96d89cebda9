"""Writes the files beside it by running version 0.1.0. Run it in a checkout of commit 0b019ec:

PYTHONPATH=src:. python PATH/make.py
"""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.doctor.patient import Patient, one_in, when

from rerail.proxy.server import listening
from testbed import servers
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.clients import say
from tests.lab.conftest import tiny
from tests.texts import CHINESE, GOOD, LOOP, REST, salad

HERE = Path(__file__).resolve().parent


async def rerail(command):
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "rerail", *command.split())
    await process.wait()


async def database_and_export():
    upstream = Scripted(Reply(GOOD), Reply(GOOD + LOOP), Reply(REST), Reply(CHINESE + salad(3000)), Reply("好的。"))
    async with listening(upstream.app) as direct:
        options = "--db rerail.db --record --replica gpu-1 --retention 365 --engine vllm"
        with servers.rerail(direct, *options.split()) as (url, _):
            await say("chat", url)
            await say("chat", url, "Tell me more.")
            await say("messages", url, "请说。")
    await rerail("incidents --db rerail.db --limit 0 --output incidents.json")


async def saved_run():
    upstream = Scripted(*[Reply(GOOD + LOOP)] * 3, Reply(GOOD))
    async with listening(upstream.app, 8765) as url:
        await rerail(f"compare {url} --suite chat --samples 10 --save run.jsonl")


async def restarts():
    async with listening(Patient(when(lambda call: one_in(3, call.prompt)), context=1024).app) as url:
        await rerail(f"doctor {url} --launch launch.sh --budget 60")
    shutil.copytree("state/rerail/restarts", HERE / "restarts", dirs_exist_ok=True)


async def sweep():
    tiny("llama", Path("tiny"))
    grid = "--model tiny --fault kv-quantization:prefix=4,recent=4 --samples 2 --max-tokens 12"
    await rerail(f"lab sweep prompts.txt {grid} --journal sweep.jsonl")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"PYTHONPATH": str(Path("src").resolve()), "XDG_STATE_HOME": f"{folder}/state"}
        os.chdir(folder)
        Path("launch.sh").write_text("vllm serve m --kv-cache-dtype fp8 -dcp 2\n")
        Path("prompts.txt").write_text("Tell me a story about the sea.\nWhat is 2 + 2, and why?\n")
        for step in (database_and_export, saved_run, restarts, sweep):
            asyncio.run(step())
        for name in ("rerail.db", "incidents.json", "run.jsonl", "prompts.txt", "sweep.jsonl"):
            shutil.copy(name, HERE)
