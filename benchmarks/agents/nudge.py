"""How often the note changes the next call of a stuck model.

    python -m benchmarks.agents.nudge [URL --model NAME] [--size 135M|360M|1.7B]

Each request's history has one call three times, with the same result. Decoding is greedy, so a model that repeats
the call would also repeat it in a retry with no note. Without a URL, llama.cpp serves SmolLM2-Instruct.
"""

import argparse
import json
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import httpx

import rerail
from testbed import servers

ARGUMENT = {"shell": "command", "read": "path", "search": "query"}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "parameters": {"properties": {key: {"type": "string"}}, "required": [key]}},
    }
    for name, key in ARGUMENT.items()
]
RUNS = [
    ("Find where the VAT rate is set.", "search", "VAT_RATE", "No matches."),
    ("Read the settings.", "read", "config.yml", "No such file. There is config.yaml."),
    ("Run the tests.", "shell", "pytest", "pytest: command not found"),
    ("What is the version?", "read", "VERSION", "2.4.1"),
    ("Make the folder out.", "shell", "mkdir out", "mkdir: File exists"),
    ("Run setup.sh.", "shell", "./setup.sh", "Permission denied"),
    ("Look at the source.", "read", "src", "Is a directory"),
    ("Push my branch.", "shell", "git push", "rejected: fetch first"),
    ("Where is the login code?", "search", "login", "auth.py:12: def login"),
    ("Install the packages.", "shell", "npm install", "No package.json here."),
    ("Why does the app crash?", "read", "app.log", ""),
    ("Count the users.", "shell", "wc -l users", "41 users"),
]


def outcome(client: httpx.Client, model: str, task: str, name: str, value: str, result: str) -> str:
    arguments = {ARGUMENT[name]: value}
    messages = [{"role": "user", "content": task}]
    for number in range(3):
        call = {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    body = {"model": model, "messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 100}
    reply = client.post("/v1/chat/completions", json=body).raise_for_status().json()
    message = reply["choices"][0]["message"]
    calls = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls") or ()]
    print(f"{task!r}: {calls or message['content']!r}", flush=True)
    if calls == [(name, arguments)]:
        return "repeated the call"
    if reply.get("rerail", {}).get("kind") != "repeated-call":
        return "needed no note"
    return "made another call after the note" if calls else "answered in words after the note"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", nargs="?")
    parser.add_argument("--model", default="m")
    parser.add_argument("--size", default="135M")
    options = parser.parse_args()
    template = "--jinja", "--chat-template-file", str(Path(__file__).with_name("tools.jinja"))
    server = nullcontext(options.url) if options.url else servers.llamacpp("Q8_0", *template, size=options.size)
    with server as url, rerail.wrap(httpx.Client(base_url=url, timeout=600), on_incident=print) as client:
        print(dict(Counter(outcome(client, options.model, *run) for run in RUNS)))


if __name__ == "__main__":
    main()
