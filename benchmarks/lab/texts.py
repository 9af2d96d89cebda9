"""Real prompts and replies from the corpus. Calibration and measurement never share a prompt."""

import json
import lzma
import random
import zlib

from rerail.lab.calibrate import calibrate


def exchanges(corpus, category, *, held_out):
    """Each prompt once, with a reply, in a fixed random order."""
    with lzma.open(corpus / "ordinary.jsonl.xz", "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if row["category"] == category and row["channel"] == "content"]
    replies = {row["prompt"]: row["text"] for row in rows if row["prompt"]}
    pairs = [pair for pair in replies.items() if zlib.crc32(pair[0].encode()) % 2 == held_out]
    return random.Random(0).sample(pairs, len(pairs))


def conversations(model, pairs, length):
    """Of exactly `length` tokens, each made of as many exchanges as that takes."""
    messages = []
    for prompt, reply in pairs:
        messages += [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
        if len(tokens := model.chat(messages, add_generation_prompt=False)) >= length:
            yield tokens[:length]
            messages = []


def fitted(model, corpus, work, category="chat", count=8, length=256, per_head=False):
    """A folder of rotations, fitted on first use to `count` conversations of `length` tokens."""
    folder = work / f"{category}-{count}x{length}{'-heads' if per_head else ''}"
    if not list(folder.glob("v_rotation_*.pt")):
        drawn = conversations(model, exchanges(corpus, category, held_out=False), length)
        calibrate(model, [next(drawn) for _ in range(count)], folder, per_head=per_head)
    return folder
