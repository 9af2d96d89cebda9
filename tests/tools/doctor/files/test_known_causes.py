"""The tables themselves, and launches whose cause is known."""

import json
import re
from pathlib import Path

import pytest

from rerail.tools.doctor.diagnose import Options, diagnose
from rerail.tools.doctor.files.checks.rules import CHECKS, KNOWN_CAUSES
from rerail.tools.doctor.files.facts import TABLE, Facts
from rerail.tools.doctor.files.launch import NAMES
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.outcome import SYMPTOMS
from rerail.tools.doctor.report import report_of
from rerail.tools.doctor.restarts import suspects
from tests.tools.doctor.files.samples import causes, ids

CASES = [json.loads(line) for line in Path(__file__).with_name("launches.jsonl").read_text("utf-8").splitlines()]


def test_each_known_cause_has_its_symptom_fix_and_source_and_is_only_a_lead():
    assert len(KNOWN_CAUSES) >= 60
    for rule in KNOWN_CAUSES:
        assert rule.fix and rule.symptoms and rule.sources and (rule.when or rule.line) and not rule.is_fault, rule
        assert all(re.fullmatch(r"[\w.-]+/[\w.-]+#\d+|https://\S+", source) for source in rule.sources), rule


def test_the_tables_name_only_what_exists():
    rules, facts, known = [*KNOWN_CAUSES, *CHECKS], Facts(Setup()), suspects.TABLE
    traits = [conditions for alternatives in TABLE.traits.values() for conditions in alternatives]
    for conditions in [*(row.when for row in (*rules, *known.suspect)), *known.variants.values(), *traits]:
        for names, wanted in conditions.items():
            re.compile(wanted.removeprefix("!"))
            assert all(isinstance(facts[name], str) for name in names.split("|"))
    for rule in rules:
        assert all(isinstance(facts[name], str) for name in re.findall(r"\{([\w:-]+)\}", rule.evidence + rule.fix))
        assert {*rule.symptoms} <= {*SYMPTOMS} and {*rule.engines} <= {*NAMES.engines}, rule
        assert rule.suspect in ["", *(suspect.name for suspect in known.suspect)], rule


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_a_known_cause_is_named_first_as_a_lead_with_its_source(saved, case):
    given = {"launch": saved(case["command"])} if "command" in case else {"log": saved(case["log"])}
    report = report_of(await diagnose(Options(**given))).data
    first = report["causes"][0]
    said = f"{first['id']} {first['evidence']} {first['fix']}".lower()
    assert any(word in said for word in case["must_mention"])
    assert (report["verdict"], first["strength"]) == ("inconclusive", "hint")
    assert first["sources"][0].startswith("https://github.com/")


@pytest.mark.parametrize(
    ("image", "log", "is_named"),
    [
        ("latest", None, True),
        ("v0.17.1", None, True),
        ("v0.19.0", None, False),
        ("v0.17.1", "Initializing a V1 LLM engine (v0.24.0) with config", False),
    ],
)
def test_a_cause_is_not_named_for_a_release_that_has_its_fix(tmp_path, image, log, is_named):
    launch = f"docker run vllm/vllm-openai:{image} Qwen/Qwen3.5-27B --kv-cache-dtype fp8 --calculate-kv-scales"
    assert any("dummy pass" in cause.evidence for cause in causes(tmp_path, launch=launch, log=log)) == is_named


def test_a_log_alone_tells_the_model_and_the_settings(tmp_path):
    log = "INFO non-default args: {'model': 'Qwen/Qwen3.5-9B', 'tool_call_parser': 'hermes', "
    log += "'speculative_config': {'method': 'mtp'}}"
    assert ids(tmp_path, log=log) == {"parser", "speculation"}


@pytest.mark.parametrize(
    ("launch", "id"),
    [
        ("vllm serve meta-llama/Llama-3.1-8B", "base-model"),
        ("vllm serve Qwen/QwQ-32B", "parser"),
        ("vllm serve openai/gpt-oss-20b --kv-offloading-backend lmcache", "prefix-cache"),
    ],
)
def test_a_launch_gets_its_lead_without_the_files(tmp_path, launch, id):
    assert id in ids(tmp_path, launch=launch)


@pytest.mark.parametrize(
    "launch",
    [
        "vllm serve Qwen/Qwen3-8B --enable-auto-tool-choice --tool-call-parser hermes",
        "vllm serve Qwen/Qwen3-Next-80B-A3B-Instruct --enable-auto-tool-choice --tool-call-parser hermes",
        "vllm serve Qwen/Qwen3.5-27B --tool-call-parser qwen3_coder",
        "vllm serve deepseek-ai/DeepSeek-R1-Distill-Qwen-7B --dtype half --reasoning-parser deepseek_r1",
        "vllm serve meta-llama/Llama-3.1-8B-Instruct",
        "sglang serve --model-path Qwen/Qwen3-32B --attn-dp-size 1",
        "llama-server -m Llama-3.1-8B-Instruct-Q4_K_M.gguf --dry-multiplier 0 -c 8192",
    ],
)
def test_a_near_miss_is_no_lead(tmp_path, launch):
    assert not causes(tmp_path, launch=launch)
