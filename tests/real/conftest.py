"""Real engines. vLLM and SGLang are slow to start, so each starts once. The others start once a file."""

from pathlib import Path
from typing import NamedTuple

import pytest

from testbed import install, servers

SLOW_ENGINES = ("vllm", "sglang")
THINK_TEMPLATE = Path(__file__).with_name("think.jinja")
# For vLLM and SGLang. The model thinks only when a request says `enable_thinking`.
SHARED_FLAGS = (
    *("--served-model-name", "m"),
    *("--chat-template", THINK_TEMPLATE),
    *("--default-chat-template-kwargs", '{"enable_thinking": false}'),
    *("--reasoning-parser", "qwen3"),
)
NO_PENALTY = "PARAMETER repeat_penalty 1\n"
# The imported template closes a final assistant message. This one leaves it open, and has tools and thinking.
OPEN_TEMPLATE = '''TEMPLATE """{{ if .Tools }}<|im_start|>system
Tools: {{ .Tools }}<|im_end|>
{{ end }}{{ range $i, $m := .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}
{{- if gt (len (slice $.Messages $i)) 1 }}<|im_end|>
{{ else if ne .Role "assistant" }}<|im_end|>
<|im_start|>assistant
{{ if and $.IsThinkSet $.Think }}<think>{{ end }}{{ end }}{{ end }}"""
'''


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """With `--dist loadgroup`, one worker gets all the tests of a slow engine, or else all those of a file."""
    for item in items:
        group = item.nodeid.partition("::")[0]
        if item.path.parent.name == "real":
            item.add_marker("real")
            parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
            group = next((name for name in SLOW_ENGINES if name in (*item.fixturenames, *parameters)), group)
        elif item.path.name == "test_tutorial.py":  # the slowest test would start last, as the smallest groups do
            group = "tests/real/test_conformance.py"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def vllm():
    calling = ("--tool-call-parser", "hermes", "--enable-auto-tool-choice")
    with servers.vllm(*SHARED_FLAGS, *calling, "--tokenizer", install.thinking_tokenizer()) as url:
        yield url


@pytest.fixture(scope="session")
def sglang():
    calling = ("--tool-call-parser", "qwen")
    with servers.sglang(*SHARED_FLAGS, *calling, "--tokenizer-path", install.thinking_tokenizer()) as url:
        yield url


class Served(NamedTuple):
    engine: str
    direct: str  # the engine's URL
    url: str  # the guard's


@pytest.fixture(scope="session", params=SLOW_ENGINES)
def served(request):
    """An engine behind `rerail serve URL`, with no other option."""
    direct = request.getfixturevalue(request.param)
    with servers.rerail(direct) as (url, _):
        yield Served(request.param, direct, url)


@pytest.fixture(scope="module")
def llamacpp():
    with servers.llamacpp("Q8_0") as url:
        yield url


@pytest.fixture(scope="module")
def thinking_llamacpp():
    with servers.llamacpp("Q8_0", "--chat-template-file", THINK_TEMPLATE) as url:
        yield url


@pytest.fixture(scope="module")
def ollama():
    with servers.ollama(m=NO_PENALTY, open=NO_PENALTY + OPEN_TEMPLATE) as url:
        yield url
