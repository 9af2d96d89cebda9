import socket
import subprocess
import sys
import urllib.request

import pytest
from typer.testing import CliRunner

from rerail.cli import app
from rerail.proxy.client import base_url
from rerail.proxy.settings import load

UPSTREAM = "http://127.0.0.1:9"


def refusal(*arguments, **options):
    result = CliRunner().invoke(app, ["serve", *arguments], **options)
    assert result.exit_code == 2 and len(result.stderr.splitlines()) == 1
    return result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the server to guard"),
        (["localhost:8080"], "write it like http://127.0.0.1:8080"),
        (["http://127.0.0.1:port"], "write it like"),
        (["http://me:secret@127.0.0.1"], "has a password in it"),
        ([UPSTREAM, "--fallback", "nowhere"], "fallback: this is not a server's URL"),
        ([UPSTREAM, "--fallback-model", "big"], "needs a fallback URL"),
        ([UPSTREAM, "--engine", "vlm"], "one of vllm, sglang"),
        ([UPSTREAM, "--kind", "loops"], "unknown kind 'loops'"),
        ([UPSTREAM, "--max-reasoning", "0"], "max_reasoning"),
        ([UPSTREAM, "--port", "70000"], "65535"),
        ([UPSTREAM, "--config", "missing.toml"], "Cannot read missing.toml"),
    ],
)
def test_a_bad_option_gets_one_line(arguments, message):
    line = refusal(*arguments)
    assert message in line and "secret" not in line


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/api/chat"])
def test_an_upstream_may_be_pasted_with_its_endpoint(ending):
    assert str(base_url(f"{UPSTREAM}/team{ending}")) == f"{UPSTREAM}/team"


def test_a_busy_port_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"Port {port} is in use" in refusal(env={"RERAIL_UPSTREAM": UPSTREAM, "RERAIL_PORT": port})


def test_the_guard_is_not_its_own_upstream(unused_tcp_port):
    assert "its own upstream" in refusal(f"http://localhost:{unused_tcp_port}", "--port", str(unused_tcp_port))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("keep_sampeling = true", "nearest known one is 'keep_sampling'"),
        ("[models.glm]\nsensitivty = 'low'", "nearest known one is 'sensitivity'"),
        ("[models.glm-4.7]\nmode = 'stop'", "needs quotes"),
        ("[models.glm]\nsensitivity = 'max'", "low, normal, high"),
        ("mode = 'fix'", "one of off, observe, stop, heal"),
        ("port = 'high'", "port"),
        ("mode = heal", "line 1"),
    ],
)
def test_a_bad_config_file_gets_one_line(tmp_path, text, message):
    (tmp_path / "rerail.toml").write_text(text)
    assert message in refusal(UPSTREAM, "--config", str(tmp_path / "rerail.toml"))


def test_options_win_over_the_file_and_a_model_over_both(tmp_path):
    text = f"upstream = '{UPSTREAM}'\r\nmode = 'stop'\r\nkeep-sampling = true\r\n[models.'a.1']\r\nmode = 'Off'\r\n"
    (tmp_path / "rerail.toml").write_bytes(text.encode("utf-8-sig"))
    settings = load(tmp_path / "rerail.toml", {"mode": "observe"})
    assert [settings.policy(settings.for_model(name)).mode for name in ("a.1", "b")] == ["off", "observe"]
    assert settings.keep_sampling


def test_the_banner_gives_the_base_url():
    command = [sys.executable, "-m", "rerail", "serve", UPSTREAM, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if "base URL" in line).split()[2]
            assert urllib.request.urlopen(url.replace("/v1", "/rerail/health")).status == 200
        finally:
            process.terminate()
