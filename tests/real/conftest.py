"""Real engines. vLLM and SGLang are slow to start, so each starts once. The others start once a file."""

from pathlib import Path

import pytest

from testbed import install, servers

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


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "real":
            item.add_marker("real")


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
