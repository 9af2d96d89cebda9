"""`demo`, `doctor` and `compare` on vLLM and SGLang. They run together, since a batch shares its steps."""

import asyncio
import json
import os
import subprocess
import sys


async def test_demo_doctor_and_compare_run(served, tmp_path):
    def rerail(*arguments):
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "COLUMNS": "200"}
        command = [sys.executable, "-m", "rerail", *arguments]
        return asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)

    prompts = tmp_path / "prompts.csv"
    prompts.write_text("prompt,expected\nWhat is the capital of France?,Paris\nWhat is the capital of Japan?,Tokyo\n")
    workload = ("--prompts", prompts, "--samples", "4", "--max-tokens", "12", "--set", "temperature=0")
    demo, doctor, compare = await asyncio.gather(
        rerail("demo", served.direct, "--max-tokens", "16"),
        rerail("doctor", served.direct, "--budget", "120", "--format", "json"),
        rerail("compare", served.direct, "mode=heal", *workload, "--format", "json"),
    )

    assert demo.returncode == 0, demo.stderr
    assert f"Live: m on {served.engine}" in demo.stdout and demo.stdout.count("With rerail:") == 4

    assert doctor.stdout, doctor.stderr
    report = json.loads(doctor.stdout)  # its verdict is chance: the budget is short, and so small a model does fail
    assert report["setup"]["Engine"].startswith(served.engine) and report["trials"]["replies"] >= 1

    assert json.loads(compare.stdout)["verdict"] == "inconclusive"  # four samples exclude too little
    for arm in json.loads(compare.stdout)["arms"]:
        assert (arm["replies"], arm["rates"]["right"]["count"], arm["errors"]) == (4, 4, 0)
        assert arm["engine"].startswith(served.engine)
