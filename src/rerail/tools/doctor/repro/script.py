#!/usr/bin/env python3
"""Reproduces bad output from an LLM server. Written by `rerail doctor`; needs only Python 3.8 or later.

    python3 THIS_FILE [URL] [--model NAME] [--rounds N]

If the server wants a key, set API_KEY. Exits with 1 if a reply is bad, 0 if none is, and 2 if it cannot tell.
The checks are simple ones, so every reply is shown for you to judge as well. The requests are at the end.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import unicodedata
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterator  # noqa: UP035

TEXT_FIELDS = "content text response reasoning reasoning_content thinking arguments partial_json delta".split()  # noqa: SIM905
NOT_TEXT = ("logprobs", "usage", "tools", "instructions")
CUT_SHORT = re.compile(r'"(?:finish_reason|done_reason|stop_reason|reason)": ?"(?:length|max_\w*tokens)"')
ABORTED = re.compile(r'_reason": ?"(?:abort|error|repetition)"|"delta": ?\{\s*"stop_reason": ?null')
CALL = re.compile(r'"(?:tool_use|function_call)"|"tool_calls": ?\[\s*\{')
MARKER = re.compile(
    r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|</?(?:think|tool_call|\w+_of_turn|eos|pad|unk|unused\d+)>|</s>|\[/?INST\]|<function="
    r"|^(?:user|assistant|system)$|\n(?:User|USER|Human|### (?:Human|User|Instruction)):|assistant(?:final|analysis)|Ġ",
    re.M,
)
SMALL_WORDS = re.compile(
    r"the|an?|and|or|of|to|in|is|are|was|be|it|that|this|for|with|on|as|by|at|from|not|if|i|you|we|he|she|they|my|your"
    r"|de|la|le|el|et|y|e|que|en|un|una|di|der|die|das|und|ist|self|return|def|const"
)
ODDITY = re.compile(  # neighbours that prose does not have
    r"(?i:\b(?:the|an?|your|and|or|of|is)\W+(?:(?<!- )and|or|is|of)\b"
    r"|\b(?:the|an?|your)\s+(?:the|an?|in|to|this|can)\b)"
    r"|\b[a-z]+(?:The|You|What|This|I)|[a-z][,?:][A-Za-z]|[a-z]--|[a-z]- |[a-z]\.[A-Z]|â|Ã"
)


def loops(text: str) -> bool:
    """Some stretch has few distinct runs of 12 characters."""
    for size, share in ((60, 0.1), (120, 0.35), (240, 0.4), (600, 0.4), (2400, 0.35)):
        ends = range(len(text), size - 1, -size // 2)
        for end in ends if size > 200 else ends[:1]:  # a short run may be a table's rule, unless the reply ends in it
            if len({text[at : at + 12] for at in range(end - size, end - 11)}) < share * size:
                return True
    return False


def is_garbled(text: str) -> bool:
    """Broken bytes, or a stretch with many scripts, with no small words, with little else, or with odd pairs."""
    for end in range(len(text), min(len(text), 300) - 1, -150):
        stretch = text[max(0, end - 300) : end]
        scripts = {unicodedata.name(letter, "?").split()[0] for letter in stretch if letter.isalpha()}
        words = re.findall(r"[a-z]+", stretch.lower())
        small = sum(bool(SMALL_WORDS.fullmatch(word)) or len(word) < 3 for word in words) / max(len(words), 1)
        is_prose = sum(map(len, words)) > 0.7 * len(stretch) and stretch.count("\n") < 3
        if "\ufffd" in stretch or len(scripts - {"HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA"}) > 3:
            return True
        if len(words) >= 20 and (small > 0.8 or (is_prose and small < 0.12)):
            return True
        if "```" not in text and len(ODDITY.findall(stretch)) >= max(3, len(words) / 12):
            return True
    return False


def fault_in(request: dict[str, Any], raw: str) -> tuple[str, str]:
    """What is wrong with a reply, if anything, and its text."""
    lines = (re.sub("^data:", "", line).strip() for line in raw.split("\n"))
    streamed = request["body"]["stream"]
    events = [json.loads(line) for line in lines if line.startswith("{")] if streamed else [json.loads(raw)]
    text = "".join(piece for event in events for piece in texts_in(event))
    answer = re.sub(r"\A\s*<think>.*?(?:</think>|\Z)", "", text, flags=re.S)
    prompt = json.dumps(request["body"], ensure_ascii=False)
    canaries = (other["canary"] for other in CASE["requests"] if other["canary"] not in prompt)
    faults = {
        "another request's text": any(canary in text for canary in canaries),
        "protocol markup": any(found.isalpha() or found not in prompt for found in MARKER.findall(answer)),
        "a loop": loops(text),
        "garble": (CASE["symptom"] == "garble" and is_garbled(text)) or "Failed to parse input" in raw,
        "the bad reply again": CASE["bad_text"] and CASE["bad_text"] in text,
    }
    if not any(faults.values()) and (not events or ABORTED.search(raw) or any(e.get("error") for e in events)):
        raise OSError(raw[-300:])
    faults["an empty reply"] = not text.strip() and not CALL.search(raw)
    faults["no end"] = CASE["must_end"] and CUT_SHORT.search(raw)
    faults["a wrong answer"] = not all(word in text.lower() for word in request["expected_words"])
    return next((name for name, found in faults.items() if found), ""), text


def texts_in(value: Any, name: str = "") -> Iterator[str]:
    """The generated text in an event or a body, on any of the APIs."""
    if isinstance(value, str) and name in TEXT_FIELDS:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, name)
    elif isinstance(value, dict) and not re.fullmatch(r"response\.(?!.*delta$).*", str(value.get("type"))):
        for key in (key for key in sorted(value, key=lambda key: key == "content") if key not in NOT_TEXT):
            yield from texts_in(value[key], key)


def send(url: str, request: dict[str, Any]) -> str:
    headers = {"Content-Type": "application/json", "X-Rerail-Mode": "off", "anthropic-version": "2023-06-01"}
    post = urllib.request.Request(url, json.dumps(request["body"]).encode(), headers)
    if key := os.environ.get("API_KEY"):
        post.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with urllib.request.urlopen(post, timeout=600) as reply:
            return str(reply.read(500 if request["hangs_up"] else None).decode(errors="replace"))
    except urllib.error.HTTPError as error:
        return json.dumps({"error": f"status {error.code}: {error.read().decode(errors='replace')}"})


def one_round(url: str, model: str, number: int) -> list[tuple[str, str]]:
    requests, salt = CASE["requests"], os.urandom(16).hex()
    for body in (request["body"] for request in requests):
        body.update(model=model, **({"cache_salt": salt} if "cache_salt" in body else {}))
        if number and "seed" in body.get("options", body):
            body.get("options", body)["seed"] += 1
    with ThreadPoolExecutor(CASE["at_once"]) as pool:
        replies = [*zip(requests, pool.map(lambda request: send(url, request), requests))]  # noqa: B905
    judged = replies if CASE["at_once"] > 1 else replies[-1:]  # one at a time, the earlier ones only warm the cache
    return [fault_in(request, raw) for request, raw in judged if not request["hangs_up"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", nargs="?", default=CASE["url"])
    parser.add_argument("--model", default=CASE["model"])
    parser.add_argument("--rounds", type=int, default=CASE["rounds"], help="the most to try")
    options = parser.parse_args()
    url = re.sub(r"(/v1)?/*$", "", options.url) + CASE["path"]
    print(f"The doctor saw: {CASE['finding']!r}")
    for number in range(options.rounds):
        try:
            replies = one_round(url, options.model, number)
        except Exception as error:
            print(f"Cannot tell: {str(error)!a}", file=sys.stderr)
            return 2
        for fault, text in replies:
            shown = repr(text if len(text) < 1200 else text[:400] + " [...] " + text[-800:])
            print(f"Round {number + 1}, {fault or 'sound'}: {shown}", flush=True)
        if any(fault for fault, _ in replies):
            print("Reproduced.")
            return 1
    print(f"Not reproduced in {options.rounds} rounds.")
    return 0


CASE: dict[str, Any] = {}

if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main())
